"""The sizes at which environments are timed, and loops of steps with random actions that are drawn beforehand."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

import baselines
from baselines.registry import get_suite
from benchmarks.measurement import measure_cpu_seconds, select_size

BATCH_SIZE = 256
RELAY, GRANT, ONLINE = "mtc/AlarmRelay-v0", "mtc/UplinkGrant-v0", "mtc/UplinkGrantOnline-v0"
RANDOM_ACCESS, ENERGY = "mtc/RandomAccess-v0", "mtc/RobotEnergy-v0"
_ACTION_COUNT = 8


def get_field_params(device_count: int) -> dict[str, float]:
    """Return the parameters of an alarm field with `device_count` devices at the default density."""
    return {"field_size": math.sqrt(device_count / 0.8)}


# Parameters by the number of devices: small, default and large.
SIZES: dict[str, dict[int, dict[str, Any]]] = {
    "mtc/AlarmChannel-v0": {n: get_field_params(n) for n in (200, 2000, 20_000)},
    RELAY: {n: get_field_params(n) for n in (200, 2000, 20_000)},
    GRANT: {n: {"n_devices": n} for n in (8, 32, 512)},
    ONLINE: {n: {"n_devices": n, "horizon": 500} for n in (8, 32, 128)},
    RANDOM_ACCESS: {n: {"n_devices": n, "horizon": 250} for n in (1000, 30_000, 100_000)},
    ENERGY: {n: {"n_robots": n} for n in (2, 8, 256)},
    "mtc/RobotTeam-v0": {n: {"n_robots": n} for n in (2, 8, 256)},
    "mtc/RobotBattery-v0": {n: {"n_robots": n} for n in (2, 8, 256)},
}


def get_step_count(env_id: str) -> int:
    """Return the steps in which an environment pays its usual share of resets: about an episode, or several fields."""
    return select_size({RELAY: 6000, GRANT: 201, ONLINE: 250, RANDOM_ACCESS: 251}.get(env_id, 501), 20)


@dataclass(frozen=True)
class Workload:
    """A call takes `step_count` steps of `batch_size` environments, and continues where the previous call ended."""

    env: Any
    step: Callable[[Any], object]
    actions: list[Any]
    step_count: int
    batch_size: int

    def __call__(self) -> None:
        step = self.step
        for action in itertools.islice(itertools.cycle(self.actions), self.step_count):
            _result = step(action)  # like a user's loop, it holds the previous result during a step

    def measure_rate(self) -> float:
        """Return the environment steps for each second of CPU time."""
        return self.step_count * self.batch_size / measure_cpu_seconds(self, is_warm=True)


def make_workload(env: Any, step_count: int) -> Workload:
    """Return the workload of an environment of any of the four interfaces, which is seeded and stepped once."""
    step, batch_size = env.step, getattr(env, "num_envs", 1)
    if isinstance(env, gym.vector.VectorEnv):
        env.reset(seed=0)
        space = env.action_space
    elif isinstance(env, gym.Env):
        env.reset(seed=0)
        space = env.action_space

        def step(action: Any) -> None:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    elif hasattr(env, "possible_agents"):
        env.reset(seed=0)
        space = env.action_space(env.agents[0])

        def step(action: Any) -> None:
            env.step(action)
            if not env.agents:
                env.reset()

    else:
        env.seed(0)
        env.reset()
        space = batch_space(env.action_space, batch_size)
    space.seed(0)
    actions = [space.sample() for _ in range(_ACTION_COUNT if batch_size > 1 else 16 * _ACTION_COUNT)]
    if hasattr(env, "possible_agents"):  # all agents take the same action
        actions = [dict.fromkeys(env.agents, action) for action in actions[:_ACTION_COUNT]]
    step(actions[-1])
    return Workload(env, step, actions, step_count, batch_size)


class ConstantPolicy:
    """Repeats the action that the paper's algorithm takes on an observation of zeros."""

    def __init__(self, env_id: str, params: dict[str, Any]) -> None:
        policy = baselines.make_policy(str(get_suite(env_id).paper), env_id, params)
        self._actions = policy.predict(np.zeros((BATCH_SIZE, *policy.observation_space.shape), np.float32))[0]

    def predict(self, observation: np.ndarray, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        return self._actions[: len(observation)], None
