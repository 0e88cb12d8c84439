"""The baselines that need no model of the backlog: constant barring, and rules on filtered observations."""

from typing import ClassVar

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from baselines.policy import Policy, PolicyState
from baselines.random_access.actions import find_nearest_actions
from baselines.random_access.features import estimate_log_demand
from mtc_envs.core.parameters import Checked
from mtc_envs.random_access.state import BACKOFF_WINDOWS_MS, BARRING_FACTORS, COLLIDED, DECODED


class BackoffSettings(Checked):
    backoff_ms: float = Field(20.0, description="The backoff window: one of the action's 13 values")

    @field_validator("backoff_ms", "barring_factor", check_fields=False)
    @classmethod
    def _validate_choice(cls, value: float, info: ValidationInfo) -> float:
        choices = BACKOFF_WINDOWS_MS if info.field_name == "backoff_ms" else BARRING_FACTORS
        if not np.isclose(value, choices).any():
            raise ValueError(f"must be one of {', '.join(f'{choice:g}' for choice in choices)}, got {value:g}")
        return value


class StaticSettings(BackoffSettings):
    barring_factor: float = Field(0.5, description="The barring factor: one of the action's 17 values")


class NoBarring(Policy):
    """Every report passes the barring check."""

    Settings: ClassVar[type[Checked]] = BackoffSettings

    @property
    def barring_factor(self) -> float:
        return 1.0

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return find_nearest_actions([self.barring_factor], [self.settings.backoff_ms]).repeat(len(observations), axis=0)


class StaticBarring(NoBarring):
    """Access class barring with a constant factor. The defaults are those of Tello-Oquendo et al."""

    Settings = StaticSettings

    @property
    def barring_factor(self) -> float:
        return float(self.settings.barring_factor)


class FilterSettings(Checked):
    smoothing_rate: float = Field(0.36, gt=0, le=1, description="Rate of the average o of occupied preambles per RAO")
    threshold: float = Field(7.07, ge=0, le=64, description="The o above which reports are barred")
    slope: float = Field(0.105, ge=0, le=10, description="Decrease of the factor per preamble above `threshold`")
    min_factor: float = Field(0.083, ge=0, le=1, description="Lower limit of the factor")
    backoff_ms: float = Field(35.0, ge=0, le=960, description="The window up to `backoff_threshold`")
    backoff_threshold: float = Field(7.6, ge=0, le=64, description="The o above which the window grows")
    backoff_growth: float = Field(0.014, ge=0, le=1, description="Increase of ln(window) per preamble above that")


class OccupancyFilter(Policy):
    """The factor falls linearly with a moving average of the preambles that are observed to be occupied."""

    Settings = FilterSettings
    required_parameters = ("n_preambles",)

    def remember(self, observations: np.ndarray) -> PolicyState:
        return (np.zeros(len(observations)),)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        settings, (occupancy,) = self.settings, memory
        latest_occupancy = self.params.n_preambles * (observations[:, DECODED] + observations[:, COLLIDED])
        occupancy += settings.smoothing_rate * (latest_occupancy - occupancy)
        factors = np.maximum(1 - settings.slope * (occupancy - settings.threshold), settings.min_factor)
        log_growth = settings.backoff_growth * np.maximum(occupancy - settings.backoff_threshold, 0)
        return find_nearest_actions(factors, settings.backoff_ms * np.exp(log_growth))


class InverseDemandSettings(Checked):
    target_load: float = Field(0.68, gt=0, le=10, description="Connections to aim for, as a fraction of the grants")
    latest_weight: float = Field(1.14, ge=-2, le=2, description="Weight of the last step's ln(demand)")
    slow_weight: float = Field(0.0, ge=-2, le=2, description="Weight of the slow average's; the fast one has the rest")
    fast_drop_gain: float = Field(
        7.0, ge=0, le=1e4, description="Decrease of ln(factor) per drop of the decoded fraction"
    )
    slow_drop_gain: float = Field(34.0, ge=0, le=1e4, description="The same for its fast average against the slow one")
    backoff_ms: float = Field(40.0, ge=0, le=960, description="The backoff window")


class InverseDemand(Policy):
    """A log-linear rule on the demand estimates that the agents get as features, with no learning."""

    Settings = InverseDemandSettings

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        settings, (log_demand, drops) = self.settings, estimate_log_demand(observations)
        weights = [settings.latest_weight, 1 - settings.latest_weight - settings.slow_weight, settings.slow_weight]
        pass_rates = settings.target_load * np.exp(
            -log_demand @ weights - drops @ [settings.fast_drop_gain, settings.slow_drop_gain]
        )
        factors = np.maximum((pass_rates - 0.05) / 0.95, BARRING_FACTORS[1])
        return find_nearest_actions(factors, np.full(len(observations), settings.backoff_ms))
