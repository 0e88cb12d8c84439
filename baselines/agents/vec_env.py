"""The Stable-Baselines3 adapter: a ``VecEnv`` directly on the batched simulator."""

import inspect
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from baselines.agents.batches import RandomizedBatch, RowBatch, make_row_batch
from baselines.agents.settings import validate_team_weight
from baselines.agents.vector_env import make_external_env
from baselines.task import Task
from mtc_envs.core.adapter import SimulatorAdapter
from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.rendering import FRAMES_PER_SECOND
from mtc_envs.core.simulator import validate_batch_size, validate_seed


def make_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    shared: bool = False,
    team_weight: float = 0.0,
    step_info: bool = False,
    reward: RewardFunction | None = None,
    randomize: Mapping[str, Any] | None = None,
    render_mode: str | None = None,
    num_threads: int = 1,
) -> VecEnv:
    """Make a monitored Stable-Baselines3 ``VecEnv``.

    Args:
        env_id: A Gymnasium id.
        n_envs: The number of environments.
        seed: Without `randomize`, environment i runs the episodes of ``gym.make`` seeded ``seed + i``.
        params: The keyword arguments of ``gym.make``. Unless they name a ``trace_part``, the earlier part of a trace
            is replayed, since ``evaluate`` uses the later one.
        shared: Whether each agent of a team is presented as an environment, so that one policy learns from them all.
        team_weight: With `shared`, the fraction of the other agents' rewards that is added to each agent's.
        step_info: Whether every ``info`` holds the reward's parts and the step's events.
        reward: A function of the step info that replaces the reward, as in ``gym.make``.
        randomize: For each parameter that is drawn at random, a list of values or a range such as
            ``{"low": 0.1, "high": 1, "log": True}``. ``get_attr("params")`` returns each environment's current draw.
        render_mode: ``"rgb_array"``, ``"human"`` or None.
        num_threads: The number of threads that step a native environment. The results do not depend on it.

    Returns:
        A ``VecEnv`` of `n_envs` environments or, with `shared`, of as many as they have agents.

    Raises:
        ValueError: An argument is invalid.
    """
    task = Task.create(env_id, params, reward, randomize)
    if getattr(task.params, "trace_part", None) is None:
        task = task.for_purpose("training")
    if task.is_native and isinstance(params, Mapping):
        step_info = step_info or params.get("step_info", False)
    validate_team_weight(team_weight, shared)
    venv = build_vec_env(
        task, n_envs, shared, team_weight, render_mode=render_mode, step_info=step_info, thread_count=num_threads
    )
    if seed is not None:
        venv.seed(seed)
    return use_float_bits(CopyableMonitor(venv))


def build_vec_env(
    task: Task,
    n_envs: int,
    shared: bool = False,
    team_weight: float = 0.0,
    *,
    render_mode: str | None = None,
    step_info: bool = False,
    minimal_infos: bool = False,
    thread_count: int = 1,
) -> VecEnv:
    """Return the unmonitored ``VecEnv`` of a task."""
    validate_batch_size(n_envs)
    task.validate_thread_count(thread_count)
    if render_mode is not None and task.randomize is not None:
        raise ValueError("render_mode cannot be combined with randomize")
    if task.is_native or shared:
        batch = make_row_batch(task, n_envs, shared, team_weight)
        batch.set_thread_count(thread_count)
        return NativeVecEnv(batch, render_mode, step_info, minimal_infos)
    if step_info:
        raise ValueError(f"step_info needs a native environment, and {task.env_id} is not one")
    return DummyVecEnv([lambda: make_external_env(task, render_mode)] * n_envs)


def use_float_bits(venv: VecEnv) -> VecEnv:
    """Declare MultiBinary actions as float32 and return `venv`: RecurrentPPO computes its loss in the space's dtype."""
    if isinstance(venv.action_space, spaces.MultiBinary):
        venv.action_space = _FloatMultiBinary(venv.action_space.n)
    return venv


class _FloatMultiBinary(spaces.MultiBinary):
    def __init__(self, n: Any) -> None:
        super().__init__(n)
        self.dtype = cast(Any, np.dtype(np.float32))

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        return spaces.MultiBinary(self.n, self.np_random).sample(mask, probability)


@batch_space.register
def _batch_float_bits(space: _FloatMultiBinary, n: int = 1) -> spaces.Space[Any]:
    """Gymnasium would make a float32 ``Box``, whose samples are not bits."""
    return batch_space(spaces.MultiBinary(space.n), n)


class CopyableMonitor(VecMonitor):
    """A ``VecMonitor`` that visits only the episodes that ended, and that can be copied and pickled."""

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.episode_returns += rewards
        self.episode_lengths += 1
        (indices,) = dones.nonzero()
        if len(indices):
            seconds = round(time.time() - self.t_start, 6)
            returns, lengths = self.episode_returns[indices].tolist(), self.episode_lengths[indices].tolist()
            for index, episode_return, length in zip(indices.tolist(), returns, lengths, strict=False):
                infos[index]["episode"] = {"r": episode_return, "l": length, "t": seconds}
            self.episode_returns[indices] = self.episode_lengths[indices] = 0
            self.episode_count += len(indices)
        return observations, rewards, dones, infos

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the wrapper's table of its class's members, which cannot be pickled."""
        return vars(self) | {"class_attributes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, class_attributes=dict(inspect.getmembers(type(self))))
        self.episode_returns, self.episode_lengths = np.array(self.episode_returns), np.array(self.episode_lengths)


class NativeVecEnv(SimulatorAdapter, VecEnv):
    """An ended episode restarts in the same step; its info holds ``metrics`` and ``terminal_observation``.

    With `minimal_infos`, as in training, it reports no metrics, and running episodes share one empty info.
    """

    def __init__(
        self,
        batch: RowBatch | RandomizedBatch,
        render_mode: str | None = None,
        step_info: bool = False,
        minimal_infos: bool = False,
    ) -> None:
        self._batch, self._minimal_infos = batch, minimal_infos
        self.attach_simulator(batch.simulator, render_mode, step_info)
        super().__init__(batch.row_count, batch.observation_space, batch.action_space)
        self.metadata = cast(Any, self.metadata | {"render_fps": FRAMES_PER_SECOND})

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return super().seed(None if seed is None else validate_seed(seed))

    def reset(self) -> np.ndarray:
        observations = self._batch.reset(self._seeds, self._options)
        if self.renderer is not None:
            self.renderer.record_reset(next(filter(None, self._options), None))
        self._reset_seeds()
        self._reset_options()
        if self.step_info:
            self.reset_infos = self._batch.get_step_infos()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        step = self._batch.step
        result = step(self._actions) if self.renderer is None else self.renderer.run_step(step, self._actions)
        observations, rewards, terminated, truncated = result
        dones = terminated | truncated
        if self.step_info:
            infos = self._batch.get_step_infos()
        else:
            infos = [{}] * self.num_envs if self._minimal_infos else [{} for _ in range(self.num_envs)]
        (row_indices,) = dones.nonzero()
        if len(row_indices):
            self._add_final_infos(infos, row_indices, observations, terminated)
            observations = self._batch.restart_rows(dones, observations)
            if self.renderer is not None:
                self.renderer.record_reset()
        return observations, rewards.astype(np.float32), dones, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.renderer.render(index) if self.renderer else None for index in range(self.simulator.n_lanes)]

    def render(self, mode: str | None = None) -> np.ndarray | None:
        return None if self.render_mode == "human" else VecEnv.render(self, mode)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute of each environment. Only ``params`` can differ between them."""
        if attr_name == "params":
            row_params = self._batch.get_row_params()
            return [row_params[index] for index in self._get_indices(indices)]
        value = self._get_env_methods().get(attr_name) or getattr(self, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r}: parameters are fixed when the environments are made")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Call a method of each environment. None of those that exist changes an environment's state."""
        row_indices, methods = self._get_indices(indices), self._get_env_methods()
        if method_name == "get_wrapper_attr":
            return self.get_attr(*args, *kwargs.values(), indices=row_indices)  # type: ignore[misc]
        if method_name == "render":
            images = self.get_images()
            return [images[index * len(images) // self.num_envs] for index in row_indices]
        if method_name not in methods:
            raise AttributeError(
                f"cannot call {method_name!r} on single environments of a native batch, "
                f"only render, get_wrapper_attr, {', '.join(methods)}"
            )
        return [methods[method_name](*args, **kwargs) for _ in row_indices]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _get_env_methods(self) -> dict[str, Any]:
        methods: dict[str, Any] = {"split_observation": self.split_observation, "has_wrapper_attr": self.has_attr}
        if hasattr(self, "action_space") and not isinstance(self.action_space, spaces.Box):
            methods["action_masks"] = self._get_action_mask
        return methods

    def _get_action_mask(self) -> np.ndarray:
        """Return sb3-contrib's mask for one environment. Every action is valid at every step."""
        is_binary = isinstance(self.action_space, spaces.MultiBinary)
        return np.ones(spaces.flatdim(self.action_space) * (2 if is_binary else 1), bool)

    def _add_final_infos(
        self, infos: list[dict[str, Any]], row_indices: np.ndarray, observations: np.ndarray, terminated: np.ndarray
    ) -> None:
        indices, is_terminated = row_indices.tolist(), terminated[row_indices].tolist()
        if self._minimal_infos:
            for index in indices:
                infos[index] = infos[index].copy()
        for index, is_terminal, observation in zip(
            indices, is_terminated, observations.take(row_indices, axis=0), strict=False
        ):
            info = infos[index]
            info["terminal_observation"], info["TimeLimit.truncated"] = observation, not is_terminal
        if not self._minimal_infos:
            metrics = self._batch.get_metrics()
            metric_rows = np.array(list(metrics.values())).take(row_indices, axis=1).T.tolist()
            for index, values in zip(indices, metric_rows, strict=False):
                infos[index]["metrics"] = dict(zip(metrics, values))  # noqa: B905 - the keyword would double the cost
