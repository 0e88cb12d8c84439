"""The papers' algorithms, other baselines and Stable-Baselines3 agents, and the tools that compare them.

Names are imported on first use, so that ``mtc --help`` is quick and torch is loaded only for an agent.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from baselines.agents.storage import load_policy as load_policy
    from baselines.agents.vec_env import make_vec_env as make_vec_env
    from baselines.compatibility import IncompatiblePolicyError as IncompatiblePolicyError
    from baselines.evaluation import evaluate as evaluate
    from baselines.grant.information import directed_information as directed_information
    from baselines.grant.logs.predict import predict_log as predict_log
    from baselines.learner import Learner as Learner
    from baselines.registry import make_policy as make_policy
    from baselines.trajectories import record_episodes as record_episodes

_MODULE_BY_NAME = {
    "IncompatiblePolicyError": "baselines.compatibility",
    "Learner": "baselines.learner",
    "directed_information": "baselines.grant.information",
    "evaluate": "baselines.evaluation",
    "load_policy": "baselines.agents.storage",
    "make_policy": "baselines.registry",
    "make_vec_env": "baselines.agents.vec_env",
    "record_episodes": "baselines.trajectories",
    "predict_log": "baselines.grant.logs.predict",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
