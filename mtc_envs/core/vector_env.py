"""The Gymnasium vector environment that ``gym.make_vec`` returns: all environments step in one compiled call."""

import functools
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mtc_envs.core.adapter import SimulatorAdapter
from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.rendering import FRAMES_PER_SECOND, RENDER_MODES


class SimulatorVectorEnv(SimulatorAdapter, VectorEnv[np.ndarray, Any, np.ndarray]):
    """A batch of environments.

    Args:
        simulator: The simulator's class as ``"module:Class"``. The registered id supplies it.
        num_envs: The number of environments.
        max_episode_steps: The number of steps after which an episode is truncated.
        autoreset_mode: Any of Gymnasium's three modes.
        render_mode: ``"rgb_array"``, ``"human"`` or None.
        step_info: Whether every ``info`` holds the reward's parts and the step's events.
        reward: A function that replaces the reward. It takes the step info as arrays with leading dimension
            `num_envs` and returns an array of shape (num_envs,).
        num_threads: The number of threads among which the batch is divided. The results do not depend on it.
        **params: The problem's parameters.

    Raises:
        ValueError: A parameter is invalid. For an unknown one, the error is also a ``TypeError``.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012

    def __init__(
        self,
        simulator: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        step_info: bool = False,
        reward: RewardFunction | None = None,
        num_threads: int = 1,
        **params: Any,
    ) -> None:
        simulator_class = resolve_name(simulator)
        batch = simulator_class(simulator_class.Params.parse(params), num_envs, max_episode_steps)
        batch.set_thread_count(num_threads)
        self.attach_simulator(batch, render_mode, step_info, reward)
        self.num_envs = self.simulator.n_lanes
        self.single_observation_space = self.simulator.observation_space
        self.single_action_space = self.simulator.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self._resets_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observations = self.simulator.reset(seed, options, (options or {}).get("reset_mask"))
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        if self.renderer is not None:
            self.renderer.record_reset(options)
        return observations, self._get_step_info() if self.step_info else {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._resets_next_step and self.simulator.ended_mask.any():
            raise ResetNeeded("an episode has ended: call reset(), with options={'reset_mask': ...} for a subset")
        step, autoreset = self.simulator.step, self._resets_next_step
        result = step(actions, autoreset) if self.renderer is None else self.renderer.run_step(step, actions, autoreset)
        observations, rewards, terminated, truncated, ended_count = result
        info = self._get_step_info() if self.step_info else {}
        if ended_count:
            ended_mask = terminated | truncated
            info["metrics"], info["_metrics"] = add_masks(self.simulator.get_metrics(), ended_mask), ended_mask.copy()
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                final_observations = np.full(self.num_envs, None, object)
                for env_index in np.flatnonzero(ended_mask):
                    final_observations[env_index] = observations[env_index]
                info = add_masks({"final_obs": final_observations, "final_info": info}, ended_mask)
                observations = self.simulator.reset(mask=ended_mask)
                if self.renderer is not None:
                    self.renderer.record_reset()
                if self.step_info:
                    info |= self._get_step_info()
        return observations, rewards, terminated, truncated, info

    def render(self) -> Any:
        if self.renderer is None or self.render_mode == "human":
            return None
        return tuple(self.renderer.render(env_index) for env_index in range(self.num_envs))

    def close(self, **kwargs: Any) -> None:
        SimulatorAdapter.close(self)
        VectorEnv.close(self, **kwargs)

    def _get_step_info(self) -> dict[str, Any]:
        """Return the step info, with ``metrics`` that are masked out, so that every step has the same keys."""
        info: dict[str, Any] = self.simulator.get_step_info()
        names = self.metric_names
        masks = np.zeros((len(info) + len(names) + 1, self.num_envs), bool)
        masks[: len(info)] = True
        mask_rows = iter(masks)
        info.update(zip(_get_mask_keys(*info), mask_rows, strict=False))
        metrics = dict(zip(names, np.zeros((len(names), self.num_envs)), strict=False))
        metrics.update(zip(_get_mask_keys(*names), mask_rows, strict=False))
        info["metrics"], info["_metrics"] = metrics, next(mask_rows)
        return info


def add_masks(values: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Return `values` with Gymnasium's ``_key`` entries, each a copy of `mask`."""
    masks = mask[None].repeat(len(values), axis=0)
    return values | dict(zip(_get_mask_keys(*values), masks, strict=False))


@functools.cache
def _get_mask_keys(*names: str) -> list[str]:
    """Zip these before an array, and not strictly: reaching the end of an array raises a costly ``IndexError``."""
    return ["_" + name for name in names]
