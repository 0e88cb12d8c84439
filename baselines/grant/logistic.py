"""A supervised rival: for each device, a logistic regression from the observation to "a packet is generated now"."""

from typing import Any

import numpy as np
from pydantic import Field

from baselines.grant.collection import MAX_LOGGED_SLOTS, CollectionSettings, add_backlog, collect_packets
from baselines.grant.regression import compute_sigmoid, fit_logistic
from baselines.grant.scores import encode_scores
from baselines.policy import Policy, PolicyState
from baselines.task import Task
from mtc_envs.core.compilation import compiled

MAX_WEIGHTS = 50_000_000
MAX_PRODUCTS = 4_000_000_000  # multiplications in one pass over the history

_MAX_INITIAL_EPISODES = 20  # under random grants, before the refit under its own grants
_MAX_DENSE_DEVICES = 64  # with more, skipping an observation's zeros is faster than a matrix product


class LogisticSettings(CollectionSettings):
    inverse_penalty: float = Field(1.0, ge=1e-6, le=1e6, description="Inverse strength of the L2 penalty (C)")
    min_probability: float = Field(
        0.1, ge=0, lt=1, description="A device earns a grant if the probability of its use is above this"
    )


class Logistic(Policy):
    """A logistic regression for each device, from the whole observation to whether it generates a packet."""

    Settings = LogisticSettings
    is_fitted = True

    def __init__(self, task: Task, settings: LogisticSettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._validate_size()
        initial_episodes, self.backlog_probability = min(settings.episodes, _MAX_INITIAL_EPISODES), 0.0
        self._fit(initial_episodes, seed, None)
        self.backlog_probability = self._fit(settings.episodes, seed + initial_episodes, self)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        logits = np.tile(self.intercepts, (len(observations), 1))
        if self.params.n_devices > _MAX_DENSE_DEVICES and self.params.trace is None:
            _add_weights(np.flatnonzero(observations != 0), observations, self.weights, logits)
        else:
            logits += observations @ self.weights
        probability = add_backlog(compute_sigmoid(logits), self.backlog_probability)
        return encode_scores(probability - self.settings.min_probability, self.params)

    def _fit(self, episodes: int, seed: int, policy: Policy | None) -> float:
        """Fit to the packets received under the grants of `policy`, and return their `backlog_probability`."""
        from scipy import sparse

        slots = []

        def store_nonzeros(observations: np.ndarray) -> None:
            nonzero = np.flatnonzero(observations != 0)
            bounds = np.searchsorted(nonzero, np.arange(len(observations) + 1) * observations.shape[1])
            slots.append(
                (observations.take(nonzero), (nonzero % observations.shape[1]).astype(np.int32), np.diff(bounds))
            )

        received, backlog_probability = collect_packets(self.task, episodes, seed, policy, store_nonzeros)
        values, columns, row_lengths = map(np.concatenate, zip(*slots, strict=True))
        shape = len(row_lengths), *(self.observation_space.shape or ())
        features = sparse.csr_array((values, columns, np.append(0, row_lengths.cumsum()).astype(np.int32)), shape)
        targets = received.transpose((1, 0, 2)).reshape((-1, self.params.n_devices)).toarray()
        weights, intercepts = fit_logistic(features, targets, self.settings.inverse_penalty)
        self.weights, self.intercepts = weights.astype(np.float32), intercepts.astype(np.float32)
        return backlog_probability

    def _validate_size(self) -> None:
        params, (n_features,) = self.params, self.observation_space.shape or ()
        if n_features * params.n_devices > MAX_WEIGHTS:
            raise ValueError(
                f"logistic would need {n_features * params.n_devices:,} weights; the limit is {MAX_WEIGHTS:,}"
            )
        if min(self.settings.episodes * params.horizon, MAX_LOGGED_SLOTS) * count_slot_products(params) > MAX_PRODUCTS:
            raise ValueError(
                f"logistic: episodes={self.settings.episodes:,} with {params.n_devices:,} devices exceeds "
                f"{MAX_PRODUCTS:,} multiplications per pass; reduce episodes"
            )


def count_slot_products(params: Any) -> int:
    """Return the multiplications that a logged slot adds to a pass of the fit. Only a trace's features are dense."""
    return 0 if params.trace is None else int(params.n_devices**2 * params.trace_history)


@compiled
def _add_weights(nonzero: np.ndarray, observations: np.ndarray, weights: np.ndarray, logits: np.ndarray) -> None:
    """Add ``observations @ weights`` to `logits`, given the sorted flat indices of the `nonzero` observations."""
    row, n_features = 0, len(weights)
    for index in nonzero:
        while index >= (row + 1) * n_features:
            row += 1
        feature = index - row * n_features
        value, feature_weights, row_logits = observations[row, feature], weights[feature], logits[row]
        for device in range(len(row_logits)):
            row_logits[device] += value * feature_weights[device]
