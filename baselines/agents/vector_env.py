"""The Gymnasium environments that learners and vector wrappers train on."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from baselines.agents.batches import RandomizedBatch, RowBatch, make_row_batch
from baselines.task import Task
from mtc_envs.core.adapter import SimulatorAdapter
from mtc_envs.core.simulator import validate_seed
from mtc_envs.core.vector_env import add_masks


def build_vector_env(task: Task, n_envs: int, shared: bool, team_weight: float) -> VectorEnv[Any, Any, Any]:
    """Return the vector environment of a task, in Gymnasium's default autoreset mode."""
    if task.is_native:
        return RowVectorEnv(make_row_batch(task, n_envs, shared, team_weight))
    return SyncVectorEnv([lambda: make_external_env(task)] * n_envs)


def make_external_env(task: Task, render_mode: str | None = None) -> gym.Env[Any, Any]:
    """Return one environment of an external task. With ``randomize``, every episode has its own draw."""
    return task.make_env(render_mode) if task.randomize is None else _RandomizedEnv(task)


class RowVectorEnv(SimulatorAdapter, VectorEnv[np.ndarray, Any, np.ndarray]):  # type: ignore[misc]
    """A vector environment with one environment for each row of a batch.

    If a row has a reward for each device, its reward is their sum, and ``info["device_rewards"]`` holds them.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, batch: RowBatch | RandomizedBatch) -> None:
        self.attach_simulator(batch.simulator)
        self._batch, self.num_envs = batch, batch.row_count
        self.single_observation_space, self.single_action_space = batch.observation_space, batch.action_space
        self.observation_space = batch_space(batch.observation_space, self.num_envs)
        self.action_space = batch_space(batch.action_space, self.num_envs)
        self._ended_mask = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise ValueError("reset_mask is not supported in training: an ended episode restarts at the next step")
        seeds = [None] * self.num_envs if seed is None else range(validate_seed(seed), int(seed) + self.num_envs)
        self._ended_mask = np.zeros(self.num_envs, bool)
        return self._batch.reset(seeds, [options] * self.num_envs), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observations, rewards, terminated, truncated = self._batch.step(actions)
        restart_mask, self._ended_mask = self._ended_mask, terminated | truncated
        if restart_mask.any():
            observations = self._batch.restart_rows(restart_mask, observations)
            rewards = np.where(restart_mask, 0.0, rewards.T).T
        info: dict[str, Any] = {}
        if rewards.ndim == 2:
            info, rewards = add_masks({"device_rewards": rewards}, ~restart_mask), rewards.sum(axis=1)
        if self._ended_mask.any():
            info |= add_masks({"metrics": add_masks(self._batch.get_metrics(), self._ended_mask)}, self._ended_mask)
        return observations, rewards, terminated, truncated, info

    def get_attr(self, name: str) -> list[Any]:
        """Return an attribute of each environment, as ``SyncVectorEnv`` does. Only ``params`` can differ."""
        return self._batch.get_row_params() if name == "params" else [getattr(self, name)] * self.num_envs


class _RandomizedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Replaces the wrapped environment at every reset by one with newly drawn `params`."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.make_env())
        self._task, self.params, self._rng = task, task.params, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        episode_seed = int(self._rng.integers(2**32))
        task = self._task.draw(episode_seed, 0)
        self.env.close()
        self.env, self.params = task.make_env(), task.params
        return self.env.reset(seed=episode_seed, options=options)
