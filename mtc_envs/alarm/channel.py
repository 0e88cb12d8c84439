"""``mtc/AlarmChannel-v0``: the agent is the base station."""

import math
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator, model_validator

from mtc_envs.alarm import channel_kernels as kernels
from mtc_envs.alarm.field import allocate_field
from mtc_envs.alarm.parameters import MAX_MEMORY, Belief, FieldParams
from mtc_envs.alarm.rules import Rule, UnboundedRule, make_finite_memory_table, pack_rules
from mtc_envs.alarm.table import RelayTable
from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simulator import Simulator


class ChannelParams(FieldParams):
    """The parameters of ``mtc/AlarmChannel-v0``."""

    alarm_rate: float = Field(0.005, ge=0, le=1, description="Probability of a real alarm in a slot with no incident")
    false_alarm_rate: float = Field(0.005, ge=0, le=1, description="Probability of a false alarm, at a uniform site")
    hold_slots: int = Field(10, ge=1, le=1_000_000, description="Slots that an incident lasts from its delivery")
    load_drift: float = Field(
        0.05, ge=0, le=100, description="Standard deviation of a step of ln(load); 0 gives a constant full load"
    )
    min_load: float = Field(0.05, gt=0, le=1, description="Minimum fraction of due devices that have a report")
    barring: bool = Field(True, description="False ignores the barring level, as in the paper")
    delay_cost: float = Field(20.0, ge=0, le=1e9, description="Cost of a slot that leaves an alarm undelivered")
    memory_cost: float = Field(0.3, ge=0, le=1e9, description="Cost of a wave's bits, per device in the field")
    belief: Belief = Field("any", description="A device's belief: any signal of 1 (eq. 12), or likelihood (eq. 11)")
    relay_table: RelayTable | Path | None = Field(
        None, description="A tabulated rule or its file, which replaces the paper's rule at the table's K"
    )
    horizon: int = Field(500, ge=1, le=1_000_000, description="Slots in an episode")

    @field_validator("relay_table", mode="before")
    @classmethod
    def _load_table(cls, value: Any) -> RelayTable | None:
        if isinstance(value, str | PathLike):
            return RelayTable.load(value)
        if not isinstance(value, RelayTable | None):
            raise ValueError(f"must be a RelayTable or the path of its CSV file, got {type(value).__name__}")
        return value

    @model_validator(mode="after")
    def _validate_incident_rates(self) -> Self:
        if self.alarm_rate + self.false_alarm_rate > 1:
            raise ValueError(
                f"alarm_rate + false_alarm_rate must be at most 1, got {self.alarm_rate} + {self.false_alarm_rate}"
            )
        return self

    def get_encoding(self) -> dict[str, Any]:
        return {"barring": self.barring}

    def make_rules(self) -> list[Rule]:
        """Return the rule for each K from 2 to 16, then the rule with unbounded memory."""
        tables = {
            memory: make_finite_memory_table(memory, self.belief, self.blocks, self.p_detect, self.p_false)
            for memory in range(2, MAX_MEMORY + 1)
        }
        if isinstance(self.relay_table, RelayTable):
            tables[self.relay_table.memory] = self.relay_table
        return [*tables.values(), UnboundedRule(self.belief)]


class AlarmChannel(Simulator[ChannelParams]):
    """A base station receives periodic reports on C shared codes, and rare alarms on code 0.

    One step is one slot. Due devices send on random codes, and a code with exactly one sender delivers. An incident
    propagates a wave of learning through the field, and devices whose estimate becomes 1 do not report on code 0.

    ## Action

    ``MultiDiscrete([17, 2, 12])``:

    0. The devices' memory if a wave starts now: 0 is no learning, i from 1 to 15 is K = i + 1, 16 is unbounded.
    1. Whether code 0 is closed to all periodic reports in this slot.
    2. The barring level b: a periodic report is admitted with probability 2^(−b/2).

    ## Observation

    ``Box(0, 1, (6,))``, of the last slot:

    0. The fraction of codes that were idle.
    1. The fraction that delivered.
    2. Code 0: 0 idle, 0.5 delivered, 1 collided.
    3. The admit probability used.
    4. log2 of the estimated offered load, divided by 12. The estimate is −C ln(idle) / admit, from moving averages.
    5. Whether a delivered alarm is active.

    ## Reward

    Periodic deliveries divided by C/e, minus `delay_cost` if an alarm is still undelivered, minus `memory_cost` times
    the bits per device of a wave that ran in this slot.

    ## Start

    A new field, a load whose logarithm is uniform, and no incident.

    ## End

    Truncated after `horizon` slots.
    """

    Params = ChannelParams
    dynamics = Dynamics(
        kernels.begin_episode,
        kernels.step_slot,
        kernels.write_observation,
        kernels.compute_metrics,
        kernels.write_step_info,
    )
    picture = "mtc_envs.alarm.rendering:ChannelPicture"
    metrics = (
        Metric("throughput", "Periodic reports delivered", "per slot", "higher", headline=True),
        Metric(
            "alarm_delay",
            "`alarm_slots` per delivered alarm; NaN in an episode that delivers none",
            "slots",
            "lower",
            pool=lambda episodes: (episodes["alarm_slots"], episodes["alarms"] - episodes["undelivered_alarms"]),
            headline=True,
        ),
        Metric("alarms", "Real alarms that began"),
        Metric("alarm_slots", "Slots in which an alarm was sent, up to and including its delivery", "slots", "lower"),
        Metric("undelivered_alarms", "Alarms still undelivered at the horizon", better="lower", headline=True),
        Metric(
            "learned_share",
            "Fraction of devices that yield to a real alarm; NaN in an episode with none",
            pool=lambda episodes: (np.nan_to_num(episodes["learned_share"]) * episodes["alarms"], episodes["alarms"]),
        ),
        Metric("signalling_bits", "Bits that a device sent in the episode's waves", "bits", "lower", headline=True),
    )

    @classmethod
    def spaces(cls, params: ChannelParams) -> tuple[spaces.Box, spaces.MultiDiscrete]:
        action_sizes = [kernels.UNBOUNDED_MEMORY + 1, 2, len(kernels.ADMIT_PROBABILITIES)]
        return spaces.Box(0, 1, (6,), np.float32), spaces.MultiDiscrete(action_sizes)

    @classmethod
    def get_observation_fields(cls, params: ChannelParams) -> list[ArraySpec]:
        return [
            ArraySpec("idle_fraction", "Fraction of codes that were idle in the last slot"),
            ArraySpec("delivering_fraction", "Fraction of codes that delivered"),
            ArraySpec("alarm_code", "Code 0: 0 idle, 0.5 delivered, 1 collided"),
            ArraySpec("admit_probability", "Admit probability in the last slot"),
            ArraySpec("log_offered_load", "log2 of the estimated reports per slot before barring, divided by 12"),
            ArraySpec("alarm_known", "1 while a delivered alarm is active"),
        ]

    @classmethod
    def get_info_fields(cls, params: ChannelParams) -> list[ArraySpec]:
        return [
            ArraySpec("reward_throughput", "`deliveries` divided by C/e"),
            ArraySpec("reward_delay", "Minus `delay_cost` if `alarm_pending`"),
            ArraySpec("reward_signalling", "Minus `memory_cost` times `signalling_bits`"),
            ArraySpec("deliveries", "Periodic reports delivered in the slot", (), np.int64),
            ArraySpec("signalling_bits", "Bits per device of a wave that ran in the slot"),
            ArraySpec("load", "Probability that a due device had a report"),
            ArraySpec("admit_probability", "Probability that a report was admitted"),
            ArraySpec("alarm_started", "Whether a real alarm began in the slot", (), bool),
            ArraySpec("false_alarm_started", "Whether a false alarm began in the slot", (), bool),
            ArraySpec("alarm_delivered", "Whether an alarm was delivered for the first time", (), bool),
            ArraySpec("alarm_pending", "Whether an alarm is still undelivered after the slot", (), bool),
            ArraySpec("sender_counts", "Senders on each code, including an alarm", (params.n_codes,), np.int32),
        ]

    @classmethod
    def lane_bytes(cls, params: ChannelParams) -> int:
        return kernels.CELL.itemsize + 4 * (params.period + params.n_codes + params.horizon + 1)

    def allocate(self) -> kernels.ChannelState:
        params, config_dtype = self.params, kernels.CHANNEL_CONFIG
        values = dict(params, n_codes=params.n_codes, log_min_load=math.log(params.min_load) * (params.load_drift > 0))
        return kernels.ChannelState(
            config=np.array([tuple(values[name] for name in config_dtype.names or ())], config_dtype),
            cells=np.zeros(self.n_lanes, kernels.CELL),
            yielding_counts=np.zeros((self.n_lanes, params.period), np.int32),
            sender_counts=np.zeros((self.n_lanes, params.n_codes), np.int32),
            delay_histograms=np.zeros((self.n_lanes, params.horizon + 1), np.int32),
            field=allocate_field(params),
            rules=pack_rules(params.make_rules(), params),
        )
