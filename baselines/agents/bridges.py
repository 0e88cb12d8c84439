"""Conversion between Gymnasium's ``VectorEnv`` and Stable-Baselines3's ``VecEnv``, so that wrappers of both kinds mix.

Gymnasium's wrappers need an extra step between two episodes, which a ``VecEnv`` does not have. If all episodes end
together, `VecEnvBridge` takes that step itself. Otherwise it presents the step as a terminated episode of length one
with a reward of zero. `VectorEnvBridge` is the exact inverse.
"""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

type AnyEnvs = VecEnv | VectorEnv[Any, Any, Any]


def convert_to_vec_env(envs: AnyEnvs, is_training: bool = True) -> VecEnv:
    """Return `envs` as a ``VecEnv``. Unless `is_training`, each of its steps is exactly one step of `envs`."""
    return envs if isinstance(envs, VecEnv) else VecEnvBridge(envs, is_training)


def convert_to_vector_env(envs: AnyEnvs) -> VectorEnv[Any, Any, Any]:
    """Return `envs`, which is a ``VectorEnv`` or a wrapped `VecEnvBridge`, as a ``VectorEnv``."""
    return VectorEnvBridge(envs) if isinstance(envs, VecEnv) else envs


def get_single_spaces(envs: AnyEnvs) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Return one environment's observation space and action space."""
    if isinstance(envs, VecEnv):
        return envs.observation_space, envs.action_space
    return envs.single_observation_space, envs.single_action_space


class VecEnvBridge(VecEnv):
    """A ``VectorEnv`` as a ``VecEnv``. `info` is the last that it returned."""

    def __init__(self, env: VectorEnv[Any, Any, Any], is_training: bool) -> None:
        self.env, self.is_training = env, is_training
        self.info: dict[str, Any] = {}
        super().__init__(env.num_envs, *get_single_spaces(env))

    def __getattr__(self, name: str) -> Any:
        if name not in ("params", "simulator", "split_observation"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env.unwrapped, name)

    def reset(self) -> Any:
        observations, self.info = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._ended_mask = np.zeros(self.num_envs, bool)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, self.info = self.env.step(self._actions)
        rewards = np.where(self._ended_mask, 0, rewards).astype(np.float32)
        dones, self._ended_mask = terminated | truncated | self._ended_mask, terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(dones):
            infos[index]["terminal_observation"] = _copy_row(observations, index)
            infos[index]["TimeLimit.truncated"] = bool(truncated[index] and not terminated[index])
        if self.is_training and self._ended_mask.all():
            observations, self._ended_mask = self.env.step(self._actions)[0], ~self._ended_mask
        return copy.deepcopy(observations), rewards, dones, infos  # a wrapper may reuse its buffer

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        base: Any = self.env.unwrapped
        values = base.get_attr(attr_name) if hasattr(base, "get_attr") else [getattr(base, attr_name, None)]
        return self._select_rows(values, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r} through a Gymnasium vector wrapper")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"cannot call {method_name!r} through a Gymnasium vector wrapper")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._select_rows([False], indices)

    def _select_rows(self, values: Sequence[Any], indices: VecEnvIndices) -> list[Any]:
        return [values[index % len(values)] for index in self._get_indices(indices)]


class VectorEnvBridge(VectorWrapper):
    """A wrapped `VecEnvBridge` as a ``VectorEnv``."""

    def __init__(self, venv: VecEnv) -> None:
        assert isinstance(venv.unwrapped, VecEnvBridge)
        self.venv, self._bridge = venv, venv.unwrapped
        self._next_observations: Any = None
        super().__init__(self._bridge.env)
        self.single_observation_space, self.single_action_space = get_single_spaces(venv)
        self.observation_space = batch_space(venv.observation_space, venv.num_envs)
        self.action_space = batch_space(venv.action_space, venv.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.venv.seed(seed)
        self.venv.set_options(options)
        self._ended_mask = np.zeros(self.num_envs, bool)
        return copy.deepcopy(self.venv.reset()), self._bridge.info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        truncated = np.zeros(self.num_envs, bool)
        if self._bridge.is_training and self._ended_mask.all():
            self._ended_mask = np.zeros(self.num_envs, bool)
            return self._next_observations, np.zeros(self.num_envs), truncated.copy(), truncated, {}
        self._next_observations, rewards, dones, infos = self.venv.step(np.asarray(actions))
        rewards, self._ended_mask = np.where(self._ended_mask, 0.0, rewards), dones & ~self._ended_mask
        observations = copy.deepcopy(self._next_observations)
        for index in np.flatnonzero(self._ended_mask):
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
            if self._bridge.is_training:  # evaluation never reads an episode's last observation
                _assign_row(observations, index, infos[index]["terminal_observation"])
        return observations, rewards, self._ended_mask & ~truncated, truncated, self._bridge.info


def _copy_row(observations: Any, index: Any) -> Any:
    if isinstance(observations, dict):
        return {key: _copy_row(values, index) for key, values in observations.items()}
    return np.array(observations[index])


def _assign_row(observations: Any, index: Any, row: Any) -> None:
    if isinstance(observations, dict):
        for key, values in observations.items():
            _assign_row(values, index, row[key])
    else:
        observations[index] = row
