"""The parameters of ``mtc/RandomAccess-v0``."""

import math
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from mtc_envs.core.packet_log import PacketLog
from mtc_envs.core.parameters import Purpose
from mtc_envs.core.trace_parameters import LogParameters, TracePart

MAX_DEVICES = 10_000_000
MAX_EPISODE_RAOS = 8_000_000  # a request stores its arrival in 23 bits

# The traffic models of TR 37.868.
_TR_BURST = {"burst_start_ms": (0.0, 0.0), "alarm_fraction": 0.0}
TRAFFIC_MODELS = {
    1: _TR_BURST | {"burst_duration_ms": (60_000.0, 60_000.0), "burst_shape": (1.0, 1.0)},
    2: _TR_BURST | {"burst_duration_ms": (10_000.0, 10_000.0), "burst_shape": (3.0, 4.0)},
}
_MAX_HORIZON = 1_000_000
_DRAIN_MS = 60_000  # from the burst's end to the default horizon, at least: the default report_deadline_ms
_BURST_FIELDS = ("traffic_model", "n_devices", "burst_start_ms", "burst_duration_ms", "burst_shape")


def _expand_number(value: Any) -> Any:
    return (value, value) if isinstance(value, Real) else value


def _validate_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"must be a number, or (low, high) with low at most high, got {bounds}")
    return bounds


type Range[T] = Annotated[tuple[T, T], BeforeValidator(_expand_number), AfterValidator(_validate_order)]
BetaParameter = Annotated[float, Field(ge=0.1, le=100)]


class RandomAccessParams(LogParameters):
    """The cell and its traffic. A (low, high) range is sampled once per episode, and a number fixes the value."""

    traffic_model: Literal[1, 2] | None = Field(
        None,
        description="Takes the defaults of the burst's start, duration and shape from TR 37.868, without alarms: "
        "1 is uniform over 60 s, and 2 is Beta(3, 4) over 10 s",
    )
    n_devices: Range[Annotated[int, Field(ge=1, le=MAX_DEVICES)]] = Field(
        (10_000, 60_000), description="Devices in the burst, each with one request; log-uniform"
    )
    burst_start_ms: Range[Annotated[float, Field(ge=0, le=1e8)]] = Field(
        (0.0, 2000.0), description="Start of the burst; uniform"
    )
    burst_duration_ms: Range[Annotated[float, Field(ge=0, le=1e8)]] = Field(
        (5000.0, 15_000.0), description="Duration of the burst; uniform"
    )
    burst_shape: tuple[BetaParameter, BetaParameter] = Field(
        (3.0, 4.0), description="α and β of the Beta distribution of arrivals within the burst"
    )
    alarm_fraction: float = Field(0.05, ge=0, le=1, description="Probability that a request is an alarm")

    n_preambles: int = Field(54, ge=1, le=64, description="Contention-based preambles, of a cell's 64")
    rao_period_ms: int = Field(5, ge=1, le=160, description="Time between RAOs")
    grants_per_rar: int = Field(3, ge=1, le=64, description="Uplink grants in each subframe of the RAR window")
    rar_window_ms: int = Field(5, ge=1, le=80, description="Subframes in the RAR window")
    max_attempts: int = Field(10, ge=1, le=200, description="Preambles after which a device fails")
    harq_error_prob: float = Field(0.1, ge=0, le=1, description="Error probability of a Msg3 or Msg4 transmission")

    barring_time_ms: float = Field(4000.0, ge=1, le=512_000, description="Mean wait of a barred report")
    raos_per_step: int = Field(16, ge=1, le=5120, description="RAOs for which an action is held")
    horizon: int = Field(
        1000,
        ge=1,
        le=_MAX_HORIZON,
        description="Maximum steps in an episode; if omitted, at least until 60 s after the burst",
    )
    collisions_visible: bool = Field(False, description="Whether the base station observes collided preambles")

    report_deadline_ms: float = Field(60_000.0, ge=1, le=1e9, description="Delay at which a report costs 1")
    alarm_deadline_ms: float = Field(1000.0, ge=1, le=1e9, description="Delay at which an alarm costs `alarm_weight`")
    alarm_weight: float = Field(5.0, ge=0, le=1e6, description="Cost of an alarm that fails or misses its deadline")
    energy_cost: float = Field(0.005, ge=0, le=1e6, description="Cost per mJ")
    transmit_power_w: float = Field(0.5, ge=0, le=1000, description="A device's power while it transmits")
    receive_power_w: float = Field(0.08, ge=0, le=1000, description="A device's power while it receives")

    trace: Any = Field(None, description="A packet log, as a path or a DataFrame, whose rows replace the burst")
    trace_part: TracePart = None

    _log: PacketLog | None = PrivateAttr(None)

    @property
    def log(self) -> PacketLog | None:
        """The whole trace, whichever part is replayed."""
        return self._log

    @property
    def grants_per_rao(self) -> int:
        """The maximum number of devices that one RAO can connect."""
        return self.grants_per_rar * self.rar_window_ms

    @property
    def episode_rao_count(self) -> int:
        """The number of RAOs up to the horizon."""
        return self.horizon * self.raos_per_step

    @property
    def rao_seconds(self) -> float:
        """The time between RAOs on a trace's clock."""
        return self.rao_period_ms / 1000

    def is_single_episode(self) -> bool:
        return self._log is not None and self._log.get_last_slot(self.rao_seconds) < self.episode_rao_count

    def for_purpose(self, purpose: Purpose) -> Self:
        """Require `trace_part` for a trace of one episode, since a split would leave only the tail of its burst."""
        if self.trace_part is None and self.is_single_episode():
            raise ValueError(
                "trace fits in one episode, so holding out its later 30% would cut a burst in two: set trace_part to "
                "'all' to learn and evaluate on all of it, or to 'later' to split it anyway"
            )
        return super().for_purpose(purpose)

    def get_encoding(self) -> dict[str, Any]:
        return {"collisions_visible": self.collisions_visible}

    @model_validator(mode="after")
    def _apply_traffic_model(self) -> Self:
        if self.traffic_model is not None:
            vars(self).update(TRAFFIC_MODELS[self.traffic_model] | self.get_overrides())
        return self

    @model_validator(mode="after")
    def _extend_default_horizon(self) -> Self:
        """Otherwise the devices that a short episode cuts off would lower `success_rate` and raise the return."""
        if self.trace is None and "horizon" not in self.model_fields_set:
            episode_ms = self.burst_start_ms[1] + self.burst_duration_ms[1] + _DRAIN_MS
            horizon = math.ceil(episode_ms / (self.raos_per_step * self.rao_period_ms))
            if horizon > _MAX_HORIZON:
                raise ValueError(
                    f"burst_start_ms and burst_duration_ms need a horizon of {horizon:,}, and the limit is "
                    f"{_MAX_HORIZON:,}: shorten the burst or raise raos_per_step"
                )
            vars(self)["horizon"] = max(self.horizon, horizon)
        return self

    @model_validator(mode="after")
    def _validate_episode_length(self) -> Self:
        if self.episode_rao_count > MAX_EPISODE_RAOS:
            raise ValueError(
                f"horizon × raos_per_step gives {self.episode_rao_count:,} RAOs; the limit is {MAX_EPISODE_RAOS:,}"
            )
        episode_ms = self.episode_rao_count * self.rao_period_ms
        if self.trace is None and self.burst_start_ms[0] >= episode_ms:
            raise ValueError(
                f"burst_start_ms must be before the episode's end at horizon × raos_per_step × rao_period_ms = "
                f"{episode_ms:,} ms, got {self.burst_start_ms[0]:,g}"
            )
        return self

    @model_validator(mode="after")
    def _read_trace(self) -> Self:
        if self.trace is not None:
            fields = type(self).model_fields
            if names := [name for name in _BURST_FIELDS if getattr(self, name) != fields[name].default]:
                raise ValueError(f"trace replaces the burst, so {names[0]} would have no effect: leave it out")
            self._log = self.read_trace_log(max_devices=MAX_DEVICES)
            self._log.validate_slot(self.rao_seconds)
            if not len(self._log.seconds):
                raise ValueError("trace has no access request: every row is marked no_packet")
        return self
