"""The baselines of ``mtc/AlarmChannel-v0``: learning, reservation or both, with or without access barring."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from baselines.policy import Policy, PolicyState
from baselines.task import Task
from mtc_envs.alarm.channel_kernels import ADMIT_PROBABILITIES, LOAD_SCALE, NO_LEARNING, UNBOUNDED_MEMORY
from mtc_envs.alarm.parameters import MAX_MEMORY
from mtc_envs.core.parameters import Checked

_IDLE, _DELIVERING, _ADMIT, _OFFERED_LOAD, _ALARM_KNOWN = 0, 1, 3, 4, 5  # indices in the observation
_SENDERS_PER_COLLISION = (1 - 1 / math.e) / (1 - 2 / math.e)  # the mean, at a Poisson load of 1 on each code


class BarringSettings(Checked):
    barring: bool = Field(False, description="Admit about C reports per slot, based on the estimated offered load")
    load_smoothing: float | None = Field(
        None, gt=0, le=1, description="Rate of an average of sender counts that replaces the observed load estimate"
    )


class FiniteMemorySettings(BarringSettings):
    memory: int = Field(7, ge=2, le=MAX_MEMORY, description="Bits that a device sends (K)")


class HybridSettings(FiniteMemorySettings):
    reserve_below: float = Field(
        12.0, ge=0, le=2**LOAD_SCALE, description="Estimated reports per slot up to which it reserves; 4096: always"
    )
    reserve_every: int | None = Field(
        None, ge=1, description="Also reserve once in this many slots, to limit the delay"
    )


class NoLearning(Policy):
    """Devices never learn of an alarm, which contends with all their reports."""

    Settings: ClassVar[type[Checked]] = BarringSettings
    required_parameters = ("code_length",)
    is_code_reserved = False

    @property
    def memory_action(self) -> int:
        return NO_LEARNING

    def remember(self, observations: np.ndarray) -> PolicyState:
        """With `load_smoothing`, return the estimate of the offered load, and the number of elapsed slots."""
        if self.settings.load_smoothing is None:
            return ()
        return 2 ** (LOAD_SCALE * observations[:, _OFFERED_LOAD].astype(float)), np.zeros(len(observations), np.int64)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return self._build_actions(self._estimate_log_load(observations, memory))

    def _estimate_log_load(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        """Return log2 of the offered load. The average of sender counts is their plain mean in the first slots."""
        if self.settings.load_smoothing is None:
            return LOAD_SCALE * observations[:, _OFFERED_LOAD]
        offered_load, slot_count = memory
        collided_fraction = 1 - observations[:, _IDLE] - observations[:, _DELIVERING]
        senders_per_code = observations[:, _DELIVERING] + _SENDERS_PER_COLLISION * collided_fraction
        report_count = self.params.n_codes * senders_per_code - observations[:, _ALARM_KNOWN]
        rate = (slot_count > 0) * np.maximum(self.settings.load_smoothing, 1 / np.maximum(slot_count, 1))
        offered_load += rate * (report_count / observations[:, _ADMIT] - offered_load)
        slot_count += 1
        return np.log2(offered_load.clip(1, 2**LOAD_SCALE))

    def _build_actions(self, log_load: np.ndarray) -> np.ndarray:
        actions = np.zeros((len(log_load), 3), np.int64)
        actions[:, 0], actions[:, 1] = self.memory_action, self.is_code_reserved
        if self.settings.barring:
            log_overload = log_load - np.log2(self.params.n_codes)
            actions[:, 2] = np.rint(2 * log_overload).clip(0, len(ADMIT_PROBABILITIES) - 1)
        return actions


class AlwaysReserve(NoLearning):
    """Code 0 is closed to periodic reports in every slot."""

    is_code_reserved = True


class FiniteMemory(NoLearning):
    """The paper's algorithm: devices learn of an alarm from K bits, and then avoid code 0."""

    Settings = FiniteMemorySettings

    def __init__(self, task: Task, settings: FiniteMemorySettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        table = self.params.relay_table
        if table and table.memory != settings.memory and "memory" not in settings.get_overrides():
            raise ValueError(
                f"relay_table has {table.memory} bits, so the default memory={settings.memory} would leave it unused: "
                f"set memory={table.memory} to use it, or memory={settings.memory} for the paper's rule"
            )

    @property
    def memory_action(self) -> int:
        return int(self.settings.memory - 1)


class Hybrid(FiniteMemory):
    """Reserves code 0 at a low load, and uses the paper's rule at a high one.

    No incident can start while a delivered alarm is active, so the reservation then maximises throughput alone. Reports
    on code 0 collide with that alarm but relieve the other codes, which is a net gain above about C admitted reports.
    """

    Settings = HybridSettings

    def remember(self, observations: np.ndarray) -> PolicyState:
        return *np.zeros((2, len(observations)), np.int64), *super().remember(observations)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        slot_count, slots_since_delivery = memory[:2]  # the latter is 0 unless a delivered alarm is active
        slot_count += 1
        is_alarm_known = observations[:, _ALARM_KNOWN] > 0
        slots_since_delivery[:] = (slots_since_delivery + 1) % self.params.hold_slots * is_alarm_known
        log_load = self._estimate_log_load(observations, memory[2:])
        actions, offered_load = self._build_actions(log_load), 2**log_load
        admitted_load = offered_load * (ADMIT_PROBABILITIES[actions[:, 2]] if self.params.barring else 1)
        is_load_low = offered_load <= self.settings.reserve_below
        actions[is_load_low, 0] = NO_LEARNING
        is_scheduled = slot_count % self.settings.reserve_every == 0 if self.settings.reserve_every else False
        is_below_capacity = admitted_load < self.params.n_codes
        actions[:, 1] = np.where(slots_since_delivery > 0, is_below_capacity, is_load_low | is_scheduled)
        return actions


class InfiniteMemory(NoLearning):
    """The paper's comparator: devices forward every signal since the root."""

    @property
    def memory_action(self) -> int:
        return UNBOUNDED_MEMORY
