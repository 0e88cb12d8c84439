"""Baselines of the coin game whose returns are known in closed form."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

import tests.core.guessing  # noqa: F401
from baselines.policy import Bound, Policy
from baselines.registry import Suite
from mtc_envs.core.parameters import Checked


class Follow(Policy):
    """Follows the hint with probability `trust`, and otherwise says the opposite."""

    class Settings(Checked):
        trust: float = Field(0.5, ge=0, le=1)
        window: int = Field(1, ge=1, le=50)
        script: Literal["none"] | Path = "none"

    def __init__(self, task, settings, seed):
        super().__init__(task, settings, seed)
        self._rng = np.random.default_rng(seed)

    def act(self, observations, memory):
        return observations[:, 0].astype(int) ^ (self._rng.random(len(observations)) >= self.settings.trust)


class Fitted(Policy):
    """Follows the hint if the hints that it was made for are mostly right, and otherwise says the opposite."""

    def act(self, observations, memory):
        return observations[:, 0].astype(int) ^ (self.params.noise > 0.5)


class Ceiling(Bound):
    """Reports the best expected accuracy of the parameters that it was made for."""

    def act(self, simulator):
        return np.zeros(simulator.n_lanes)

    def override_metrics(self, simulator, columns):
        return columns | {"accuracy": np.full(simulator.n_lanes, max(self.params.noise, 1 - self.params.noise))}


SUITE = Suite({"follow": Follow, "fitted": Fitted, "ceiling": Ceiling}, paper="fitted", verdict="accuracy")
