"""The rollout loop: one episode in each environment of a batch. All evaluation and recording goes through it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from baselines.policy import Oracle
from baselines.task import Task
from mtc_envs.core.adapter import SimulatorAdapter

MAX_EXTERNAL_STEPS = 1_000_000
# An external environment's metrics that would collide with the columns of an evaluation.
_RENAMED_METRICS = {"return": "reported_return", "episode": "reported_episode"}


class Transition(NamedTuple):
    """One step of a batch, in the task's own observations, actions and rewards."""

    observations: Any  # before the step
    actions: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    running_mask: np.ndarray  # the environments that took the step


class EpisodeBatch(VectorEnv[Any, Any, Any], ABC):
    """A vector environment that runs one episode in each environment. One that has ended waits for the others.

    Attributes:
        returns: The sum of the task's rewards so far, shape (num_envs,). A policy's wrappers do not affect it.
        running_mask: Whether each episode is still running, shape (num_envs,).
        transition: The last step.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    transition: Transition

    def __init__(self, task: Task, num_envs: int) -> None:
        self.task, self.num_envs = task, num_envs
        self.single_observation_space, self.single_action_space = task.get_spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.returns, self.running_mask = np.zeros(self.num_envs), np.ones(self.num_envs, bool)
        self._observations = self._reset_episodes(seed)
        return self._observations, {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observations, rewards, terminated, truncated = self._step_episodes(actions)
        self.transition = Transition(self._observations, actions, rewards, terminated, truncated, self.running_mask)
        self._observations, self.running_mask = observations, self.running_mask & ~(terminated | truncated)
        self.returns += rewards
        return observations, rewards, terminated, truncated, {}

    @abstractmethod
    def get_metrics(self) -> dict[str, np.ndarray]:
        """Return the metrics of the finished episodes, each of shape (num_envs,)."""

    @abstractmethod
    def _reset_episodes(self, first_seed: int) -> Any: ...

    @abstractmethod
    def _step_episodes(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]: ...


class NativeBatch(SimulatorAdapter, EpisodeBatch):  # type: ignore[misc]
    """Episodes of a simulator."""

    def __init__(self, task: Task, num_envs: int, render_mode: str | None = None, thread_count: int = 1) -> None:
        super().__init__(task, num_envs)
        self.attach_simulator(task.make_simulator(num_envs), render_mode)
        self.simulator.set_thread_count(thread_count)

    def get_metrics(self) -> dict[str, np.ndarray]:
        return self.simulator.get_metrics()

    def _reset_episodes(self, first_seed: int) -> np.ndarray:
        observations = self.simulator.reset(first_seed)
        if self.renderer is not None:
            self.renderer.record_reset()
        return observations

    def _step_episodes(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        result = self.simulator.step(actions)[:4]
        if self.renderer is not None:
            self.renderer.record_step(actions)
        return result


class ExternalBatch(EpisodeBatch):
    """Episodes of any Gymnasium environment. The numbers in the last ``info["metrics"]`` are an episode's metrics."""

    def __init__(self, task: Task, num_envs: int, render_mode: str | None = None) -> None:
        super().__init__(task, num_envs)
        self.env: Any = SyncVectorEnv([lambda: _SingleEpisode(task.make_env(render_mode))] * num_envs)

    def get_metrics(self) -> dict[str, np.ndarray]:
        rows = [env.metrics for env in self.env.envs]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}

    def render(self) -> Any:
        return self.env.render()[0]

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()

    def _reset_episodes(self, first_seed: int) -> Any:
        self._step_count = 0
        # Many environments pass their seed to a generator that takes 32 bits.
        return self.env.reset(seed=[(first_seed + index) % 2**32 for index in range(self.num_envs)])[0]

    def _step_episodes(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        self._step_count += 1
        if self._step_count > MAX_EXTERNAL_STEPS:
            raise ValueError(
                f"an episode of {self.task.env_id} exceeded {MAX_EXTERNAL_STEPS:,} steps: set max_episode_steps"
            )
        observations, rewards, *_ = self.env.step(actions)
        terminated, truncated = np.array([env.end_flags for env in self.env.envs], bool).T & self.running_mask
        return observations, rewards, terminated, truncated


class _SingleEpisode(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps an episode's end from ``SyncVectorEnv``, which would start another, and ignores all later steps."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.end_flags = [False, False]  # terminated, truncated
        return self.env.reset(seed=seed)[0], {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        reward: SupportsFloat = 0.0
        if not any(self.end_flags):
            self._observation, reward, *self.end_flags, info = self.env.step(action)
            if any(self.end_flags):
                self.metrics = _extract_metrics(info.get("metrics"))
        return self._observation, reward, False, False, {}


def _extract_metrics(metrics: Any) -> dict[str, float]:
    values: Mapping[str, Any] = metrics if isinstance(metrics, Mapping) else {}
    numbers = {name: value for name, value in values.items() if isinstance(value, Real | np.bool_)}
    return {_RENAMED_METRICS.get(name, name): float(value) for name, value in numbers.items()}


def make_batch(task: Task, num_envs: int, render_mode: str | None = None, thread_count: int = 1) -> EpisodeBatch:
    """Return a batch of `num_envs` environments of `task`. Only a batch of one can have a `render_mode`."""
    if render_mode is not None and num_envs != 1:
        raise ValueError(f"render_mode needs a batch of one, got {num_envs} environments")
    task.validate_thread_count(thread_count)
    if task.is_native:
        return NativeBatch(task, num_envs, render_mode, thread_count)
    return ExternalBatch(task, num_envs, render_mode)


def run_rollout(policy: Any, batch: EpisodeBatch, first_seed: int) -> Iterator[Transition | None]:
    """Run one episode in each environment of `batch`.

    Args:
        policy: An ``Oracle``, or an object with Stable-Baselines3's batched ``predict``. If it has a method
            ``wrap_env(envs)``, it acts in the vector environment that this returns.
        batch: The environments.
        first_seed: Environment i is reset with the seed ``first_seed + i``.

    Yields:
        None after the reset, then each step's transition.

    Raises:
        TypeError: ``predict`` does not return a pair.
    """
    envs = policy.wrap_env(batch) if hasattr(policy, "wrap_env") else batch
    observations, _ = envs.reset(seed=first_seed)
    yield None
    policy_state, episode_start = None, np.ones(batch.num_envs, bool)
    while batch.running_mask.any():
        if isinstance(policy, Oracle):
            actions = policy.act(batch.simulator)  # type: ignore[attr-defined]
        else:
            result = policy.predict(observations, state=policy_state, episode_start=episode_start, deterministic=True)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError("predict must return (actions, state), with None as the state if it keeps none")
            actions, policy_state = result
            episode_start = np.zeros(batch.num_envs, bool)
        observations = envs.step(actions)[0]
        yield batch.transition
