"""The ``VecEnv`` wrappers that an agent's settings put between an environment and the algorithm that trains on it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from baselines.agents.batches import group_rows_by_draw
from baselines.agents.space_adapter import SpaceAdapter
from baselines.registry import ActionDecoder
from baselines.task import Task
from mtc_envs.core.registry import get_simulator_class


class AdaptedVecEnv(VecEnvWrapper):
    """A ``VecEnv`` whose observations are features, and whose actions are the network's outputs."""

    def __init__(self, venv: VecEnv, adapter: SpaceAdapter) -> None:
        super().__init__(venv, adapter.feature_space, adapter.output_space)
        self._adapter = adapter

    def reset(self) -> Any:
        return self._adapter.encode_observations(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self._adapter.decode_actions(actions))

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        if self._adapter.feature_space is not self._adapter.observation_space and dones.any():
            final_features = self._adapter.encode_observations(_get_terminal_observations(dones, infos))
            for index, features in zip(np.flatnonzero(dones), final_features, strict=True):
                infos[index]["terminal_observation"] = features
        return self._adapter.encode_observations(observations), rewards, dones, infos


class ShapedVecEnv(VecEnvWrapper):
    """Adds each step's change in ``potential(observations, params)`` to its reward, in training only.

    See Ng, Harada and Russell, "Policy Invariance Under Reward Transformations".
    """

    def __init__(self, venv: VecEnv, potential: Callable[[np.ndarray, Any], np.ndarray], task: Task) -> None:
        super().__init__(venv)
        self._potential, self._task = potential, task

    def reset(self) -> Any:
        observations: Any = self.venv.reset()
        self._draws = _group_rows_by_params(self.venv, self._task)
        self._potentials = self._compute_potentials(observations)
        return observations

    def step_wait(self) -> Any:
        result: Any = self.venv.step_wait()
        observations, rewards, dones, infos = result
        previous_potentials = self._potentials
        if dones.any():
            next_observations = observations.copy()
            next_observations[dones] = _get_terminal_observations(dones, infos)
            next_potentials = self._compute_potentials(next_observations)
            self._draws = _group_rows_by_params(self.venv, self._task)
            self._potentials = self._compute_potentials(observations)
        else:
            self._potentials = next_potentials = self._compute_potentials(observations)
        return observations, (rewards + next_potentials - previous_potentials).astype(np.float32), dones, infos

    def _compute_potentials(self, observations: np.ndarray) -> np.ndarray:
        if len(self._draws) == 1:
            return self._potential(observations, self._draws[0][0])
        potentials = np.empty(self.num_envs)
        for params, rows in self._draws:
            potentials[rows] = self._potential(observations[rows], params)
        return potentials


class DecodedVecEnv(VecEnvWrapper):
    """A ``VecEnv`` with a row for each agent, whose actions are the outputs that `decoder` takes for a whole team."""

    def __init__(self, venv: VecEnv, decoder: ActionDecoder, task: Task) -> None:
        super().__init__(venv, action_space=decoder.output_space)
        self._decoder, self._task = decoder, task

    def reset(self) -> Any:
        self._observations: Any = self.venv.reset()
        self._update_draws()
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        decoded = np.empty((self.num_envs, *(self.venv.action_space.shape or ())))
        for params, rows, observation_size in self._draws:
            observations = self._observations[rows].reshape(-1, observation_size)
            team_actions = self._decoder.decode(actions[rows].reshape(len(observations), -1), observations, params)
            decoded[rows] = team_actions.reshape(-1, *decoded.shape[1:])
        self.venv.step_async(decoded)

    def step_wait(self) -> Any:
        self._observations, rewards, dones, infos = self.venv.step_wait()
        if dones.any():
            self._update_draws()
        return self._observations, rewards, dones, infos

    def _update_draws(self) -> None:
        get_spaces = get_simulator_class(self._task.env_id).spaces
        groups = _group_rows_by_params(self.venv, self._task)
        self._draws = [(params, rows, get_spaces(params)[0].shape[0]) for params, rows in groups]


class ActionMaskVecEnv(VecEnvWrapper):
    """Serves a batch's action masks, shape (num_envs, mask_size), through the calls that sb3-contrib makes."""

    def __init__(self, venv: VecEnv, get_masks: Callable[[], Any]) -> None:
        super().__init__(venv)
        self._get_masks = get_masks

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "action_masks" or self.venv.has_attr(attr_name)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            return self.venv.env_method(method_name, *args, indices=indices, **kwargs)
        masks = self._get_masks()
        return [masks[index] for index in self._get_indices(indices)]


def _group_rows_by_params(venv: VecEnv, task: Task) -> list[tuple[Any, Any]]:
    """Return each draw of the parameters with the index of its rows."""
    if task.randomize is None:
        return [(task.params, slice(None))]
    return group_rows_by_draw(venv.get_attr("params"))


def _get_terminal_observations(dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
    return np.array([infos[index]["terminal_observation"] for index in np.flatnonzero(dones)])
