"""The strongest rival: one small network for all devices, from the latest rows of statistics to "a grant is used"."""

import numpy as np
from pydantic import Field

from baselines.grant.online.logistic import GrantClassifier
from baselines.grant.perceptron import Network, compute_activations, fit_network
from baselines.task import Task
from mtc_envs.core.parameters import Checked

_LAYERS = (64, 32)


class OnlineNetworkSettings(Checked):
    episodes: int = Field(16, ge=1, le=1000, description="Episodes whose grants are used for fitting")
    steps: int = Field(2000, ge=1, le=1_000_000, description="Gradient steps in each of the two fits")
    rows: int = Field(4, ge=1, le=16, description="How many of the device's latest rows are inputs")
    min_probability: float = Field(
        0.18, ge=0, lt=1, description="A device earns a grant if the probability of its use is above this"
    )


class OnlineNetwork(GrantClassifier):
    """A small supervised network from a device's statistics to whether it would use a grant, fitted on other cells."""

    Settings = OnlineNetworkSettings

    def __init__(self, task: Task, settings: OnlineNetworkSettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.network: Network = []
        self._fit_rounds()
        # In float32, equal rows round differently by their index in the batch, which would then decide their tie.
        self.network = [(weights.astype(float), biases.astype(float)) for weights, biases in self.network]

    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        return compute_activations(self.network, rows)[-1] if self.network else np.full(len(rows), -np.inf)

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self.network = fit_network(rows, labels[:, None], _LAYERS, self.settings.steps, self.seed)
