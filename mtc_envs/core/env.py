"""The Gymnasium environment that ``gym.make`` returns: a batch of one."""

import sys
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from mtc_envs.core.adapter import SimulatorAdapter
from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.dynamics import NO_STEP_LIMIT
from mtc_envs.core.rendering import FRAMES_PER_SECOND, RENDER_MODES

_GYMNASIUM_PACKAGES = ("gymnasium", "gymnasium.utils", "gymnasium.wrappers")


class SimulatorEnv(SimulatorAdapter, gym.Env[np.ndarray, Any]):
    """One environment. `params` holds its validated parameters, and `simulator` its hidden state.

    Args:
        simulator: The simulator's class as ``"module:Class"``. The registered id supplies it.
        render_mode: ``"rgb_array"``, ``"human"`` or None.
        step_info: Whether every ``info`` holds the reward's parts and the step's events.
        reward: A function that replaces the reward. It takes the step info as arrays with leading dimension 1 and
            returns an array of shape (1,), so that the same function serves a batch.
        **params: The problem's parameters.

    Raises:
        ValueError: A parameter is invalid. For an unknown one, the error is also a ``TypeError``.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012

    def __init__(
        self,
        simulator: str,
        render_mode: str | None = None,
        step_info: bool = False,
        reward: RewardFunction | None = None,
        **params: Any,
    ) -> None:
        simulator_class = resolve_name(simulator)
        self.attach_simulator(simulator_class(simulator_class.Params.parse(params)), render_mode, step_info, reward)
        self.observation_space = self.simulator.observation_space
        self.action_space = self.simulator.action_space
        if simulator_class.picture is None:
            self.metadata = {"render_modes": []}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if (step_limit := self._find_time_limit()) != self.simulator.episode_state.step_limit:
            self.simulator.set_step_limit(step_limit)
        observations = self.simulator.reset(None if seed is None else [seed], options)
        if seed is not None:
            super().reset(seed=int(seed))
        if self.renderer is not None:
            self.renderer.record_reset(options)
        return observations[0], self.get_step_infos()[0] if self.step_info else {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        step = self.simulator.step_single
        result = step(action) if self.renderer is None else self.renderer.run_step(step, action)
        if self.step_info:
            return *result[:4], self.get_step_infos()[0] | result[4]
        return result

    def _find_time_limit(self) -> int:
        """Return the limit of the ``TimeLimit`` wrapper that is resetting this environment, if there is one.

        The simulator must truncate at the same step to report ``info["metrics"]``. Gymnasium passes
        ``max_episode_steps`` to the wrapper alone, so the call stack is the only link to it.
        """
        frame: Any = sys._getframe(2)
        while frame and frame.f_globals.get("__package__", "") in _GYMNASIUM_PACKAGES:
            if frame.f_code is TimeLimit.reset.__code__:
                wrapper = frame.f_locals["self"]
                wrapped = wrapper.env
                while isinstance(wrapped, OrderEnforcing | PassiveEnvChecker):
                    wrapped = wrapped.env
                return wrapper._max_episode_steps if wrapped is self else NO_STEP_LIMIT
            frame = frame.f_back
        return NO_STEP_LIMIT
