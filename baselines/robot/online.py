"""The shared parts of the rate-control policies, which observe a slot's conditions only after acting in it."""

from typing import Any

import numpy as np
from pydantic import Field

from baselines.policy import Policy, PolicyState
from baselines.robot.mirror import Mirror
from mtc_envs.core.compilation import kernel
from mtc_envs.core.parameters import Checked
from mtc_envs.robot.conditions import REFERENCE_ENERGY_MJ


@kernel
def decode_conditions(log_energy: Any, log_urgency: Any) -> tuple[Any, Any]:
    """Return e and w from their entries in an observation."""
    return REFERENCE_ENERGY_MJ * np.exp(np.float64(log_energy)), np.exp(np.float64(log_urgency))


class MirrorSettings(Checked):
    mirror: Mirror = Field("entropic", description="The mirror map: `entropic` or `euclidean`")
    lazy: bool = Field(True, description="Sum the gradients, as the paper does; otherwise step from the last rates")


class ForecastSettings(Checked):
    mean_weight: float = Field(
        0.0, ge=0, le=1, description="Weight of the running means of e and w against the last slot's values"
    )


def forecast_conditions(log_conditions: np.ndarray, mean_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Return forecasts of e and w, each (batch, robots): weighted means of the last values and the running means.

    `log_conditions` is (4, batch, robots): the observed logarithms of e, w and their running means.
    """
    values = np.exp(log_conditions[:2], dtype=float)
    if mean_weight:
        values = (1 - mean_weight) * values + mean_weight * np.exp(log_conditions[2:], dtype=float)
    return REFERENCE_ENERGY_MJ * values[0], values[1]


def resolve_start_rate(start_rate: float | None, default: float, low: float, high: float) -> float:
    """Return `start_rate`, validated against the range from `low` to `high`, or `default` if it is None."""
    if start_rate is None:
        return default
    if not low <= start_rate <= high:
        raise ValueError(f"start_rate must be from {low:g} to {high:g} Hz under these params, got {start_rate:g}")
    return start_rate


class OnlinePolicy(Policy):
    """A policy whose state depends on the episode so far. An observation's last entry is the elapsed fraction."""

    needs_history = True

    def predict(
        self,
        observation: np.ndarray,
        state: PolicyState | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, PolicyState | None]:
        """Also reset the state where an observation is the first of an episode, and require it elsewhere."""
        progress: Any = np.asarray(observation)[..., -1]
        start_mask = progress == 0
        if episode_start is not None:
            start_mask = start_mask | np.reshape(np.asarray(episode_start, bool), progress.shape)
        result = super().predict(observation, state, start_mask, deterministic)
        if state is None and self.needs_history and np.any((progress > 0) & (progress < 1)):
            raise ValueError("this policy is stateful: pass the state that the previous call of predict returned")
        return result
