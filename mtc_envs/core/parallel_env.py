"""The PettingZoo parallel environment that ``mtc_envs.parallel_env`` returns."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from mtc_envs.core.adapter import SimulatorAdapter
from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.rendering import FRAMES_PER_SECOND, RENDER_MODES
from mtc_envs.core.simulator import TeamSimulator


class SimulatorParallelEnv(SimulatorAdapter, ParallelEnv[str, np.ndarray, Any]):
    """One episode at a time, in which all agents act at every step and finish together.

    The arguments are those of ``mtc_envs.parallel_env``, after the simulator's class as ``"module:Class"``.
    """

    simulator: TeamSimulator[Any]

    def __init__(
        self,
        simulator: str,
        env_id: str,
        render_mode: str | None,
        step_info: bool,
        reward: RewardFunction | None,
        params: Mapping[str, Any],
    ) -> None:
        simulator_class = resolve_name(simulator)
        self.attach_simulator(simulator_class(simulator_class.Params.parse(params)), render_mode, step_info, reward)
        self.metadata = {"name": env_id, "render_modes": RENDER_MODES, "render_fps": FRAMES_PER_SECOND}
        self.possible_agents = [f"{self.simulator.agent_name}_{index}" for index in range(self.simulator.n_agents)]
        self.agents: list[str] = []
        self.state_space = self.simulator.observation_space
        self._agent_spaces: dict[str, tuple[spaces.Box, spaces.Space[Any]]] = {}
        self._joint_observation = np.zeros(self.state_space.shape, np.float32)

    def observation_space(self, agent: str) -> spaces.Box:
        return self._get_spaces(agent)[0]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._get_spaces(agent)[1]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, dict[str, Any]]]:
        observations = self._distribute_observation(self.simulator.reset(seed, options)[0])
        self.agents = self.possible_agents.copy()
        if self.renderer is not None:
            self.renderer.record_reset(options)
        return observations, self._distribute_info({})

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, np.ndarray], dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]]:
        agents = self.agents
        if not agents:
            raise ResetNeeded("no episode is running: call reset() before step()")
        joint_action, step = self._join_actions(actions), self.simulator.step_single
        result = step(joint_action) if self.renderer is None else self.renderer.run_step(step, joint_action)
        joint_observation, _, terminated, truncated, info = result
        rewards = dict(zip(agents, self.simulator.get_agent_rewards()[0].tolist(), strict=True))
        if terminated or truncated:
            self.agents = []
        observations, infos = self._distribute_observation(joint_observation), self._distribute_info(info)
        return observations, rewards, dict.fromkeys(agents, terminated), dict.fromkeys(agents, truncated), infos

    def state(self) -> np.ndarray:
        """Return the concatenation of all agents' observations."""
        return self._joint_observation.copy()

    def _get_spaces(self, agent: str) -> tuple[spaces.Box, spaces.Space[Any]]:
        """Each agent has separate spaces, so that it can be seeded. There may be thousands, so they are made lazily."""
        if agent not in self._agent_spaces:
            if agent not in self.possible_agents:
                raise KeyError(agent)
            self._agent_spaces[agent] = self.simulator.agent_spaces(self.params)
        return self._agent_spaces[agent]

    def _join_actions(self, actions: Mapping[str, Any]) -> np.ndarray:
        shape = self.action_space(self.agents[0]).shape
        try:
            rows = np.array([actions[agent] for agent in self.agents], np.float64)
        except KeyError as error:
            raise ValueError(f"every agent must act at every step, but {error} has no action") from None
        except TypeError, ValueError:
            raise ValueError(f"each agent's action must be numbers of shape {shape}") from None
        if rows.shape[1:] != shape:
            raise ValueError(f"each agent's action must have shape {shape}, got {rows.shape[1:]}")
        if len(actions) > len(rows):
            raise ValueError(f"there is no agent {next(name for name in actions if name not in self.agents)!r}")
        return rows.ravel()

    def _distribute_observation(self, joint_observation: np.ndarray) -> dict[str, np.ndarray]:
        self._joint_observation = joint_observation.copy()
        return dict(zip(self.possible_agents, joint_observation.reshape(len(self.possible_agents), -1), strict=True))

    def _distribute_info(self, info: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Give every agent the whole team's info."""
        if self.step_info:
            info = self.get_step_infos()[0] | info
        if not info:
            return {agent: {} for agent in self.possible_agents}
        return {agent: info | {"metrics": dict(info["metrics"])} for agent in self.possible_agents}
