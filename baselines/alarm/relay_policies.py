"""The baselines of ``mtc/AlarmRelay-v0``: rules for the message that a device sends, and the bound on all of them."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from pydantic import Field

from baselines.policy import Bound, Policy, PolicyState
from baselines.task import Task
from mtc_envs.alarm.parameters import MAX_MEMORY, Belief, Blocks
from mtc_envs.alarm.relay import BLOCK_PHASE, HOP, MAX_OBSERVED_HOP, SIGNAL
from mtc_envs.alarm.rules import compute_belief, compute_log_ratio, compute_signal_weights, make_finite_memory_table
from mtc_envs.alarm.table import RelayTable
from mtc_envs.core.parameters import Checked


class TablePolicy(Policy):
    """A relay policy that reads its actions from `table`."""

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.table = self.make_table()

    @abstractmethod
    def make_table(self) -> RelayTable:
        """Return the rule for the policy's `params` and `settings`."""

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        bit_indices = np.arange(self.table.memory)
        received = (observations[:, :SIGNAL] > 0.5) @ (1 << bit_indices)
        signals = (observations[:, SIGNAL] > 0.5).astype(int)
        sent = self.table.get_message(self._decode_hops(observations), received, signals)
        return (sent[:, None] >> bit_indices & 1).astype(np.int8)

    def _decode_hops(self, observations: np.ndarray) -> np.ndarray:
        """Return each device's hop or, where the observed hop saturates, a hop with the same block phase."""
        hops, cycle = np.rint(observations[:, HOP] * MAX_OBSERVED_HOP).astype(int), sum(self.params.blocks)
        if (hops < MAX_OBSERVED_HOP).all():
            return hops
        if cycle % self.table.cycle:
            raise ValueError(
                f"from hop {MAX_OBSERVED_HOP} on, a device observes only its phase in blocks={self.params.blocks}, and "
                f"this policy repeats every {self.table.cycle} hops: give the environment the same blocks as the policy"
            )
        phases = np.rint(observations[:, BLOCK_PHASE] * (cycle - 1)).astype(int)
        return hops + (phases - hops) % cycle


class FiniteMemorySettings(Checked):
    belief: Belief = Field("any", description="Any signal of 1 (eq. 12), or the likelihood ratio (eq. 11)")
    blocks: Blocks | None = Field(None, description="Hops that test for ones, then for zeros; None: the environment's")
    memory: int = Field(MAX_MEMORY, ge=2, le=MAX_MEMORY, description="Upper limit on the bits that the rule uses (K)")


class FiniteMemory(TablePolicy):
    """The paper's algorithm: Cover's test on a belief over the last K − 1 signals."""

    Settings = FiniteMemorySettings

    def make_table(self) -> RelayTable:
        params, blocks = self.params, self.settings.blocks or self.params.blocks
        used_bits = min(self.settings.memory, params.memory)
        table = make_finite_memory_table(used_bits, self.settings.belief, blocks, params.p_detect, params.p_false)
        # Higher bits are ignored on input and 0 on output.
        return RelayTable(np.tile(table.sent, (1, 2 ** (params.memory - used_bits), 1)), table.cycle)


class Latch(TablePolicy):
    """T becomes 1 permanently at the first signal of 1 after the root's."""

    def make_table(self) -> RelayTable:
        received, signal = np.ogrid[: 2**self.params.memory, :2]
        latched = received & 1 | signal
        return RelayTable(np.array([np.zeros_like(latched), latched]))


class CounterSettings(Checked):
    hops: int = Field(6, ge=1, lt=MAX_OBSERVED_HOP, description="Hops after the root whose signals are counted")


class Counter(TablePolicy):
    """The other K − 1 bits count ones over the first hops, and T is the likelihood-ratio test on that count."""

    Settings = CounterSettings

    def make_table(self) -> RelayTable:
        received, signal = np.ogrid[: 2**self.params.memory, :2]
        max_count = min(2 ** (self.params.memory - 1) - 1, self.settings.hops)
        count = np.minimum((received >> 1) + signal, max_count)
        root_row = np.full_like(count, self._compute_estimates(0, max_count)[0])
        rows = [2 * count + self._compute_estimates(hop, max_count)[count] for hop in range(1, self.settings.hops + 1)]
        return RelayTable(np.array([root_row, *rows, np.broadcast_to(received, count.shape)]))

    def _compute_estimates(self, signal_count: int, max_count: int) -> np.ndarray:
        """Return T for each count of ones from 0 to `max_count`, at which the counter saturates."""
        prior, ones = self.params.alarm_probability, np.arange(signal_count + 1)
        binomials = np.array([math.comb(signal_count, k) for k in range(signal_count + 1)], float)
        p_real, p_false = (
            np.bincount(
                np.minimum(ones, max_count), binomials * p**ones * (1 - p) ** (signal_count - ones), max_count + 1
            )
            for p in (self.params.p_detect, self.params.p_false)
        )
        return np.asarray(prior * p_real >= (1 - prior) * p_false)


class Bayes(Bound):
    """The maximum a posteriori estimate from every signal on the path, given which devices are in range.

    Proof: the field, the path, the root's signal and the signals from out of range are independent of θ, so the counts
    of signals and of ones within range are a sufficient statistic for all that a policy can observe. The maximum a
    posteriori estimate from them maximises the probability of a correct T, for all parameters.
    """

    def act(self, simulator: Any) -> np.ndarray:
        params, sequences = simulator.params, simulator.state.sequences
        weights = compute_signal_weights("likelihood", params.p_detect, params.p_false)
        actions = np.zeros((simulator.n_lanes, params.memory), np.int8)
        prior = compute_log_ratio(params.alarm_probability, 1 - params.alarm_probability)
        actions[:, 0] = compute_belief(sequences["in_range_one_count"], sequences["in_range_count"], weights, prior)
        return actions
