"""The strongest rival: a small network from the observation to "a packet is queued", for each device."""

from typing import Any

import numpy as np
from pydantic import Field

from baselines.grant.collection import MAX_LOGGED_SLOTS, CollectionSettings, collect_packets
from baselines.grant.logistic import MAX_PRODUCTS, Logistic, LogisticSettings, count_slot_products
from baselines.grant.perceptron import compute_activations, fit_network
from baselines.grant.regression import compute_sigmoid
from baselines.grant.scores import encode_scores
from baselines.policy import Policy, PolicyState
from baselines.task import Task
from mtc_envs.grant import observation_parts

MAX_INPUTS = 16_384

_LAYERS = (128,)
_MAX_DEVICE_SLOTS = 2**25  # of all fitting episodes
_MAX_INITIAL_EPISODES = 100  # of the logistic regression that requests the grants while logging


class NetworkSettings(CollectionSettings):
    episodes: int = Field(500, ge=1, le=100_000, description="Episodes whose received packets are used for fitting")
    steps: int = Field(1000, ge=1, le=1_000_000, description="Gradient steps")
    min_probability: float = Field(
        0.22, ge=0, lt=1, description="A device earns a grant if the probability of its use is above this"
    )


class QueueNetwork(Policy):
    """A small supervised network from the whole observation to whether each device has a queued packet."""

    Settings = NetworkSettings
    is_fitted = True

    def __init__(self, task: Task, settings: NetworkSettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        (input_count,) = self.observation_space.shape or ()
        if input_count > MAX_INPUTS:
            raise ValueError(f"network would need {input_count:,} inputs; the limit is {MAX_INPUTS:,}")
        affordable_episodes = MAX_PRODUCTS // max(count_slot_products(self.params) * self.params.horizon, 1)
        initial_episodes = min(settings.episodes, _MAX_INITIAL_EPISODES, max(affordable_episodes, 1))
        logistic = Logistic(task, LogisticSettings(episodes=initial_episodes), seed)
        features, is_queued = collect_queues(task, settings.episodes, seed + 2 * initial_episodes, logistic)
        self.network = fit_network(features, is_queued, _LAYERS, settings.steps, seed)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        logits = compute_activations(self.network, observations)[-1]
        return encode_scores(compute_sigmoid(logits) - self.settings.min_probability, self.params)


def collect_queues(task: Task, episodes: int, seed: int, policy: Policy) -> tuple[Any, np.ndarray]:
    """Return the observations under the grants of `policy`, as a CSR array, and the labels of `QueueLog`."""
    max_slots = max(_MAX_DEVICE_SLOTS // task.params.n_devices, 1)
    if task.params.trace is not None:  # a trace's observations are dense
        max_slots = min(max_slots // 4 + 1, MAX_LOGGED_SLOTS)
    log = QueueLog(observation_parts(task.params).seen, task.params.deadline)
    collect_packets(task, episodes, seed, policy, log.add_slot, max_slots)
    return log.get_samples()


class QueueLog:
    """Labels observations in hindsight: a received packet was queued from its generation until its reception."""

    def __init__(self, seen_columns: slice, deadline: int) -> None:
        self._seen_columns, self._deadline = seen_columns, deadline
        self._observations: list[Any] = []
        self._is_queued: list[np.ndarray] = []
        self._last_seen = np.zeros((1, 1, deadline), bool)

    def add_slot(self, observations: np.ndarray) -> None:
        from scipy import sparse

        seen = (observations[:, self._seen_columns] > 0).reshape(len(observations), -1, self._deadline)
        is_new = seen.copy()
        is_new[..., 1:] &= ~self._last_seen[..., :-1]
        episodes, devices, waits = np.unravel_index(np.flatnonzero(is_new), seen.shape)
        for wait, is_queued in enumerate(reversed(self._is_queued[-self._deadline :])):
            is_queued[episodes[waits >= wait], devices[waits >= wait]] = True
        self._last_seen = seen
        self._observations.append(sparse.csr_array(observations))
        self._is_queued.append(np.zeros(seen.shape[:2], bool))

    def get_samples(self) -> tuple[Any, np.ndarray]:
        """Return the observations and labels by slot and episode, without the last D slots, whose labels may change."""
        from scipy import sparse

        count = max(len(self._is_queued) - self._deadline, 1)
        return sparse.vstack(self._observations[:count], format="csr"), np.concatenate(self._is_queued[:count])
