"""Environment ids and their simulators. A simulator's module is imported when it is first used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import gymnasium as gym

if TYPE_CHECKING:
    from mtc_envs.core.array_specs import RewardFunction
    from mtc_envs.core.parallel_env import SimulatorParallelEnv
    from mtc_envs.core.simulator import Simulator

SIMULATORS: dict[str, str] = {}
TEAMS: dict[str, str] = {}


def register(env_id: str, simulator: str, team: str | None = None) -> None:
    """Register a simulator with Gymnasium, for ``gym.make`` and ``gym.make_vec``.

    Args:
        env_id: The id, such as ``"Sensor-v0"``.
        simulator: The ``Simulator`` subclass, as ``"module:Class"``.
        team: The ``TeamSimulator`` subclass that `parallel_env` uses for the same id, as ``"module:Class"``.
    """
    SIMULATORS[env_id] = simulator
    if team is not None:
        TEAMS[env_id] = team
    gym.register(
        env_id,
        entry_point="mtc_envs.core.env:SimulatorEnv",
        vector_entry_point="mtc_envs.core.vector_env:SimulatorVectorEnv",
        kwargs={"simulator": simulator},
        # The adapters make both checks themselves, at a fraction of the wrappers' cost.
        order_enforce=False,
        disable_env_checker=True,
    )


def parallel_env(
    env_id: str,
    *,
    render_mode: str | None = None,
    step_info: bool = False,
    reward: RewardFunction | None = None,
    **params: Any,
) -> SimulatorParallelEnv:
    """Make a PettingZoo environment in which every device is an agent.

    Args:
        env_id: An id that is registered with a team.
        render_mode: ``"rgb_array"``, ``"human"`` or None.
        step_info: Whether every agent's ``info`` holds the team's reward parts and events.
        reward: A function that replaces the rewards. It takes the step info as arrays with leading dimension 1, and
            returns shape (1, n_agents), or (1,) for a reward that all agents share.
        **params: The problem's parameters, as for ``gym.make``.

    Returns:
        A ``pettingzoo.ParallelEnv``.

    Raises:
        ValueError: The id has no team, or a parameter is invalid.
    """
    from mtc_envs.core.parallel_env import SimulatorParallelEnv

    team = _look_up_id(env_id, TEAMS, "multi-agent environment")
    return SimulatorParallelEnv(team, strip_package_prefix(env_id), render_mode, step_info, reward, params)


def strip_package_prefix(env_id: str) -> str:
    """Return `env_id` without the ``"mtc_envs:"`` that makes Gymnasium import this package."""
    return env_id.removeprefix("mtc_envs:")


def is_native(env_id: str) -> bool:
    """Return whether the id belongs to a simulator, as opposed to any other Gymnasium environment."""
    return strip_package_prefix(env_id) in SIMULATORS


def get_simulator_class(env_id: str) -> type[Simulator[Any]]:
    """Return the simulator that is registered as `env_id`, or raise a ``ValueError``."""
    return resolve_name(_look_up_id(env_id, SIMULATORS, "environment"))


def _look_up_id(env_id: str, class_paths: dict[str, str], kind: str) -> str:
    from mtc_envs.core.parameters import describe_unknown_name

    if strip_package_prefix(env_id) not in class_paths:
        raise ValueError(describe_unknown_name(kind, env_id, class_paths))
    return class_paths[strip_package_prefix(env_id)]
