"""Q-learning for the grant environments: each device bids its learned gain from a grant."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from pydantic import Field, validate_call
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from baselines.agents.batches import group_rows_by_draw
from baselines.agents.settings import Layers
from baselines.compatibility import IncompatiblePolicyError
from baselines.grant.auction import find_cutoffs
from baselines.learner import Learner, LearnerCallback
from mtc_envs.grant.parameters import CellParams

type RowGroups = list[tuple[CellParams, np.ndarray]]  # each draw of the parameters, with its rows of the batch

_ENV_IDS = ("mtc/UplinkGrant-v0", "mtc/UplinkGrantOnline-v0")
_RANDOM_BID_RANGE = 0.5


class AuctionQ(nn.Module, Learner):
    """Learns Q(s, granted) = V(s) + granted × A(s) for each device from its own reward, and bids the gain A(s).

    The G highest positive bids win. A state's value is V + max(A − price, 0), where the price is the highest gain that
    loses, so a device counts only the part of a future grant's gain that no other device would have had. A target is
    computed once, when its transition is stored. There is one gradient step for each step of the batch.

    Args:
        layers: The hidden layers.
        learning_rate: Adam's step size, which decays linearly to zero.
        gamma: The discount factor.
        batch_size: Rows in a gradient step.
        buffer_size: Transitions kept for replay. A row has one for each of its devices.
        bid_noise: The standard deviation of the noise on a bid in training. It also breaks ties.
        random_bid_prob: The probability that a bid in training is uniform on ±0.5.
    """

    grant_threshold: torch.Tensor

    @validate_call
    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        env_id: str,
        seed: int,
        device: str,
        layers: Layers = (64, 32),
        learning_rate: Annotated[float, Field(gt=0, le=10)] = 3e-3,
        gamma: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        batch_size: Annotated[int, Field(ge=1, le=2**20)] = 1024,
        buffer_size: Annotated[int, Field(ge=1, le=10**8)] = 1_000_000,
        bid_noise: Annotated[float, Field(ge=1e-4, le=1000)] = 0.07,
        random_bid_prob: Annotated[float, Field(ge=0, le=1)] = 0.03,
    ) -> None:
        super().__init__()
        if env_id not in _ENV_IDS or not isinstance(observation_space, spaces.Box):
            raise IncompatiblePolicyError(f"AuctionQ schedules grants, in {' and '.join(_ENV_IDS)} only")
        self._learning_rate, self._gamma, self._batch_size = learning_rate, gamma, batch_size
        self._buffer_size, self._bid_noise, self._random_bid_prob = buffer_size, bid_noise, random_bid_prob
        self._rng = np.random.default_rng(seed)
        self._input_size, self._output_size = observation_space.shape[0], action_space.shape[0]
        self.network = nn.Sequential(*create_mlp(self._input_size, 2 * self._output_size, list(layers)))
        self.register_buffer("grant_threshold", torch.zeros((), dtype=torch.float64))
        self.to(device)

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        _, gains = self.estimate_values(observation)
        return self._encode_bids(gains if deterministic else self._perturb_bids(gains)), None

    @torch.no_grad()
    def estimate_values(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return V and A for a batch of the network's inputs, each of shape (rows, devices in a row)."""
        outputs = self.network(self._convert_array(observations)).cpu().numpy()
        return outputs[:, : self._output_size], outputs[:, self._output_size :]

    def learn(self, envs: VectorEnv[Any, Any, Any], steps: int, callback: LearnerCallback) -> None:
        base: Any = envs.unwrapped
        self.grant_threshold.fill_(base.params.grant_threshold)
        optimizer = torch.optim.Adam(self.parameters(), self._learning_rate, fused=True)
        capacity = max(min(self._buffer_size // self._output_size, steps), envs.num_envs)
        buffer = _ReplayBuffer(capacity, self._input_size, self._output_size, self._output_size)
        transitions, update_count = self._generate_transitions(envs), math.ceil(steps / envs.num_envs)
        for update_index in range(update_count):
            buffer.add_rows(*next(transitions))
            inputs, is_granted, targets = map(self._convert_array, buffer.sample_rows(self._batch_size, self._rng))
            values, gains = self.network(inputs).chunk(2, dim=1)
            loss = nn.functional.mse_loss(values + is_granted * gains, targets)
            optimizer.param_groups[0]["lr"] = self._learning_rate * (1 - update_index / update_count)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            callback((update_index + 1) * envs.num_envs, loss=loss.item())

    def _generate_transitions(self, envs: VectorEnv[Any, Any, Any]) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each step's inputs, grants and targets, without the rows in which it only started an episode."""
        base: Any = envs.unwrapped
        inputs, has_ended = envs.reset()[0], np.zeros(envs.num_envs, bool)
        row_groups, (_, gains) = group_rows_by_draw(base.get_attr("params")), self.estimate_values(inputs)
        while True:
            scores = self._encode_bids(self._perturb_bids(gains))
            is_granted = scores > _find_row_cutoffs(scores, row_groups, use_threshold=True)
            next_inputs, rewards, terminated, truncated, info = envs.step(scores)
            values, gains = self.estimate_values(next_inputs)
            targets = info.get("device_rewards", rewards[:, None])
            if targets.shape != scores.shape and not has_ended.all():
                raise ValueError(
                    "AuctionQ needs a reward for each device: set shaping: per_device, which excludes wrappers, "
                    "normalize_reward and a custom reward. In mtc/UplinkGrantOnline-v0, shared: true gives it too"
                )
            if self._gamma:  # a cell's episode is only ever truncated
                surpluses = np.maximum(gains - _find_row_cutoffs(gains, row_groups, use_threshold=False), 0)
                targets = targets + self._gamma * (values + surpluses)
            yield inputs[~has_ended], is_granted[~has_ended], targets[~has_ended]
            if has_ended.any():
                row_groups = group_rows_by_draw(base.get_attr("params"))
            inputs, has_ended = next_inputs, terminated | truncated

    def _perturb_bids(self, gains: np.ndarray) -> np.ndarray:
        bids = gains + self._bid_noise * self._rng.standard_normal(gains.shape, np.float32)
        is_random = self._rng.random(gains.shape, np.float32) < self._random_bid_prob
        bids[is_random] = self._rng.uniform(-_RANDOM_BID_RANGE, _RANDOM_BID_RANGE, is_random.sum())
        return bids

    def _encode_bids(self, bids: np.ndarray) -> np.ndarray:
        """Return scores in the order of `bids`. A positive bid's is above `grant_threshold`, and never reaches 1."""
        threshold = self.grant_threshold.item()
        return np.maximum(threshold + (1 - threshold) * bids / (1 + np.abs(bids)), -1)

    def _convert_array(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.grant_threshold.device)


class _ReplayBuffer:
    """A ring buffer with an array for each of `column_counts`."""

    def __init__(self, capacity: int, *column_counts: int) -> None:
        self._arrays = [np.zeros((capacity, count), np.float32) for count in column_counts]
        self._capacity, self._added_count = capacity, 0

    def add_rows(self, *batches: np.ndarray) -> None:
        indices = (self._added_count + np.arange(len(batches[0]))) % self._capacity
        for array, rows in zip(self._arrays, batches, strict=True):
            array[indices] = rows
        self._added_count += len(indices)

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> list[np.ndarray]:
        indices = rng.integers(min(self._added_count, self._capacity), size=row_count)
        return [array.take(indices, axis=0) for array in self._arrays]


def _find_row_cutoffs(values: np.ndarray, row_groups: RowGroups, use_threshold: bool) -> np.ndarray:
    """Return, for each of `values`, the highest that loses in its cell, and at least `grant_threshold` or else 0."""
    cutoffs = np.empty_like(values)
    for params, rows in row_groups:
        minimum = params.grant_threshold if use_threshold else 0
        cell_cutoffs = find_cutoffs(values[rows].reshape(-1, params.n_devices), params.n_grants, minimum)
        cutoffs[rows] = cell_cutoffs.repeat(params.n_devices).reshape(-1, values.shape[1])
    return cutoffs
