"""What the Gymnasium, PettingZoo and Stable-Baselines3 adapters of a simulator have in common."""

from functools import cached_property
from typing import Any

import numpy as np

from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.rendering import Renderer
from mtc_envs.core.simulator import Simulator


class SimulatorAdapter:
    """Holds a `simulator`, its `params` and, only with a `render_mode`, a `renderer`."""

    def attach_simulator(
        self,
        simulator: Simulator[Any],
        render_mode: str | None = None,
        step_info: bool = False,
        reward: RewardFunction | None = None,
    ) -> None:
        """Set the adapter's attributes. With `reward`, replace the simulator's reward function."""
        if not isinstance(step_info, bool | np.bool_):
            raise ValueError(f"step_info must be True or False, got {step_info!r}")
        if step_info:
            simulator.require_step_info()
        if reward is not None:
            simulator.set_reward_function(reward)
        self.simulator, self.params, self.step_info = simulator, simulator.params, step_info
        self.render_mode = render_mode
        self.renderer = None if render_mode is None else Renderer(simulator, render_mode)

    def split_observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        """Separate an observation into its named parts.

        Args:
            observation: One observation or a batch, shape (..., observation_size).

        Returns:
            A view of each part, with the leading dimensions of `observation`. The manual lists the parts.

        Raises:
            ValueError: The last dimension is not the observation's size.
        """
        return self.simulator.split_observation(observation)

    def get_step_infos(self) -> list[dict[str, Any]]:
        """Return each environment's step info, with ``metrics`` of zero so that every step has the same keys."""
        arrays, metrics = self.simulator.get_step_info(), dict.fromkeys(self.metric_names, 0.0)
        if self.simulator.n_lanes == 1:  # indexing one row is several times faster than iterating over it
            return [{name: values[0] for name, values in arrays.items()} | {"metrics": metrics}]
        rows = zip(*arrays.values(), strict=False)
        return [dict(zip(arrays, values, strict=False), metrics=metrics.copy()) for values in rows]

    @cached_property
    def metric_names(self) -> list[str]:
        """The keys of ``info["metrics"]``."""
        return list(self.simulator.get_metrics())

    def render(self) -> Any:
        return None if self.renderer is None else self.renderer.render()

    def close(self) -> None:
        if self.renderer is not None:
            self.renderer.close()
