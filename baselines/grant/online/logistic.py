"""Supervised rivals: their base class, and one logistic regression for all devices of "a grant is used"."""

from abc import abstractmethod
from typing import Any

import numpy as np
from pydantic import Field

from baselines.grant.online.rules import get_rows
from baselines.grant.regression import compute_sigmoid, fit_logistic
from baselines.grant.scores import encode_scores
from baselines.policy import Policy, PolicyState
from baselines.task import Task
from mtc_envs.core.parameters import Checked
from mtc_envs.grant import statistics

_MAX_SLOTS = 10_000  # of a fitting episode
_MAX_DEVICE_SLOTS = 2**23  # of all fitting episodes
_MAX_FEATURE_VALUES = 2**26  # of all samples
_MAX_LOGISTIC_SAMPLES = 200_000
_MAX_PRODUCT_ROWS = 2


class OnlineLogisticSettings(Checked):
    episodes: int = Field(8, ge=1, le=1000, description="Episodes whose grants are used for fitting")
    products: bool = Field(
        False, description="Whether the products of all pairs of statistics in the latest two rows are features too"
    )
    rows: int = Field(1, ge=1, le=16, description="How many of the device's latest rows are inputs")
    min_probability: float = Field(
        0.15, ge=0, lt=1, description="A device earns a grant if the probability of its use is above this"
    )


class GrantClassifier(Policy):
    """The base class of models from a device's latest `rows` to whether it would use a grant.

    A model is fitted under grants to random devices, and then refitted under its own grants plus random ones.
    """

    is_fitted = True
    is_per_agent = True

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.input_count = statistics.COLUMN_COUNT * settings.rows
        self._max_samples = _MAX_FEATURE_VALUES // self.input_count

    def remember(self, observations: np.ndarray) -> PolicyState:
        earlier_count = self.settings.rows - 1
        return (np.tile(np.zeros_like(get_rows(observations)), earlier_count),) if earlier_count else ()

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return encode_scores(self._compute_priorities(self._build_inputs(observations, memory)), self.params)

    @abstractmethod
    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        """Return a logit for each of `rows`, shape (samples, inputs). It is -inf before the first fit."""

    @abstractmethod
    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        """Fit the model to the result of `_collect_grants`."""

    def _fit_rounds(self) -> None:
        total = self.settings.episodes
        for round_index, episodes in enumerate((-(-total // 4), total)):
            rows, labels = self._collect_grants(episodes, self.seed + round_index * total)
            if len(rows):
                self._fit(rows, labels)

    def _build_inputs(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        """Return shape (num_envs, n_devices, inputs), newest row first, and store all but the oldest in `memory`."""
        rows = get_rows(observations)
        if self.settings.rows == 1:
            return rows
        inputs = np.concatenate([rows, memory[0]], axis=2)
        memory[0][:] = inputs[..., : -statistics.COLUMN_COUNT]
        return inputs

    def _compute_priorities(self, rows: np.ndarray) -> np.ndarray:
        logits = self._compute_logits(rows.reshape(-1, self.input_count))
        return compute_sigmoid(logits.reshape(rows.shape[:2])) - self.settings.min_probability

    def _collect_grants(self, episodes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs of the granted devices, and whether the next observation shows each grant as used."""
        task, rng, rows, labels = self.task.for_purpose("fitting"), np.random.default_rng(seed), [], []
        horizon = min(task.params.horizon, _MAX_SLOTS)
        episodes = max(min(episodes, _MAX_DEVICE_SLOTS // (horizon * task.params.n_devices)), 1)
        draw_count = episodes if task.randomize else 1
        for index in range(draw_count):
            params = task.draw(seed, index).params.model_copy(update={"grant_threshold": -1.0})
            simulator = Task(task.env_id, params).make_simulator(episodes // draw_count)
            observations = simulator.reset(seed + index)
            memory = self.remember(observations)
            for _ in range(min(horizon, params.horizon)):
                inputs = self._build_inputs(observations, memory)
                priorities = self._compute_priorities(inputs)
                scores = np.where(priorities > 0, priorities, rng.uniform(-0.9, -0.1, priorities.shape)).astype(
                    np.float32
                )
                granted = np.arange(len(scores))[:, None], np.argsort(-scores, kind="stable")[:, : params.n_grants]
                rows.append(inputs[granted].reshape(-1, self.input_count))
                observations = simulator.step(scores)[0]
                labels.append(get_rows(observations)[..., statistics.WASTED][granted].ravel() == 0)
        samples = rng.permutation(sum(map(len, labels)))[: self._max_samples]
        return np.concatenate(rows)[samples], np.concatenate(labels)[samples]


class OnlineLogistic(GrantClassifier):
    """A logistic regression from a device's statistics to whether it would use a grant, fitted on other cells."""

    Settings = OnlineLogisticSettings

    def __init__(self, task: Task, settings: OnlineLogisticSettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.weights, self.intercept = np.zeros(self.input_count, np.float32), np.float32(-np.inf)
        self.product_weights = np.zeros((self.input_count, self.input_count), np.float32)
        factor_count = statistics.COLUMN_COUNT * min(settings.rows, _MAX_PRODUCT_ROWS)
        self._pairs = np.triu_indices(factor_count if settings.products else 0)
        self._max_samples = min(_MAX_LOGISTIC_SAMPLES, _MAX_FEATURE_VALUES // (self.input_count + len(self._pairs[0])))
        self._fit_rounds()

    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        logits = rows @ self.weights + self.intercept
        if self.settings.products:
            logits += np.einsum("ij,ij->i", rows @ self.product_weights, rows)
        return logits

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        input_count, (left, right) = self.input_count, self._pairs
        features = np.hstack([rows, rows[:, left] * rows[:, right]]) if self.settings.products else rows
        weights, intercepts = fit_logistic(features, labels[:, None], 1.0)
        self.weights[:], self.intercept = weights[:input_count, 0], np.float32(intercepts[0])
        self.product_weights[self._pairs] = weights[input_count:, 0]
