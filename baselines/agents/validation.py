"""Checks of an agent that has the user's code or keywords: a dry run before training, and a round trip after it."""

import inspect
import warnings
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np

from baselines.agents.agent import Agent
from baselines.agents.references import Classes
from baselines.agents.settings import AgentSettings
from baselines.agents.storage import deserialize_agent, serialize_agent
from baselines.agents.training import Trainer
from baselines.rollout import make_batch, run_rollout
from baselines.task import Task

_PROBE_ENVS, _PROBE_STEPS = 5, 8
_MIN_EQUAL_FRACTION = 0.9  # rounding on another device may change a few discrete actions


def validate_by_dry_run(algorithm: str, task: Task, settings: AgentSettings, classes: Classes) -> None:
    """Build the agent on the CPU, store it, load it and let it act. Whatever that raises is a mistake in the input."""
    settings = settings.model_copy(update={"n_envs": min(settings.n_envs, 2), "device": "cpu"})
    task = replace(task, randomize=None, size_names=())
    with warnings.catch_warnings(action="ignore"), closing(Trainer(algorithm, task, settings, 0, classes)) as trainer:
        try:
            inspect.signature(trainer.agent.learner.learn).bind(None, None, None)
        except TypeError:
            raise ValueError(f"the learn method of {algorithm} must take (envs, steps, callback)") from None
        trainer.envs.reset()
        trainer.update_statistics()
        _record_actions(deserialize_agent(serialize_agent(trainer.agent), classes, task.params), task)


def validate_round_trip(agent: Agent, task: Task) -> None:
    """Raise a ``ValueError`` if `agent` is deterministic, and acts differently after it is stored and loaded."""
    actions = _record_actions(agent, task)
    if not np.array_equal(actions, _record_actions(agent, task)):
        return
    loaded_actions = _record_actions(deserialize_agent(serialize_agent(agent), agent.spec.classes, task.params), task)
    step_count = min(len(actions), len(loaded_actions))
    if np.isclose(actions[:step_count], loaded_actions[:step_count], atol=1e-3).mean() < _MIN_EQUAL_FRACTION:
        raise ValueError(
            f"{agent.algorithm} acts differently after load_state_dict: its state_dict must hold all that predict "
            "depends on, such as the statistics of a normaliser and anything drawn from the seed"
        )


def _record_actions(agent: Agent, task: Task) -> np.ndarray:
    """Return the actions of the first steps of a few episodes, shape (steps, environments, *action_shape)."""
    with closing(make_batch(task.for_purpose("training"), _PROBE_ENVS)) as batch:
        transitions = islice(filter(None, run_rollout(agent.adapt_to_task(task), batch, 0)), _PROBE_STEPS)
        return np.array([transition.actions for transition in transitions])
