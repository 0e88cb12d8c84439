"""The parameters of the grant environments."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import Field, ImportString, PrivateAttr, model_validator

from mtc_envs.core.packet_log import MAX_DEVICES, PacketLog
from mtc_envs.core.parameters import Checked
from mtc_envs.core.trace_parameters import LogParameters, TracePart

MAX_FRAME = 100_000
MAX_SOURCES = 1000
MAX_ONLINE_DEVICES = 4096
MAX_LINK_COUNTS = 2**28
MAX_DEVICE_SLOTS = 10**9
MAX_EXPOSURES = 10**7


class DeviceClass(Checked):
    """A group of devices with the same requirements."""

    fraction: float = Field(gt=0, le=1, description="Fraction of the devices")
    deadline: int | None = Field(None, ge=1, description="Latency in slots at which a packet is missed; by default D")
    weight: float = Field(1.0, ge=1e-6, le=1e6, description="Factor of a packet's reward and of its `miss_cost`")


class CellParams(LogParameters):
    """What both environments share. With a `trace`, `n_devices` is its number of devices, and `log` its packets."""

    n_devices: int = Field(32, ge=1, le=MAX_DEVICES, description="Devices in the cell (M); a trace sets it")
    n_grants: int = Field(4, ge=0, le=MAX_DEVICES, description="Maximum number of grants in a slot (G)")
    horizon: int = Field(200, ge=1, le=10_000_000, description="Slots in an episode")

    periods: tuple[Annotated[int, Field(ge=1, le=MAX_FRAME)], ...] = Field(
        (20, 40), max_length=1000, description="Reporting periods in slots, one drawn for each device; may be empty"
    )

    n_sources: int = Field(3, ge=0, le=MAX_SOURCES, description="Points in the unit square where events start")
    event_rate: float = Field(0.015, ge=0, le=1, description="Probability that a source fires in a slot")
    reach: float = Field(
        0.5, ge=1e-6, le=1e6, description="Distance at which the probability of a hit has fallen to 1/e"
    )
    hit_prob: float = Field(0.9, ge=0, le=1, description="Probability that an event hits a device at its source")
    speed: float = Field(0.05, ge=1e-6, le=1e6, description="Distance that an event travels in a slot")
    jitter_prob: float = Field(0.1, ge=0, le=1, description="Probability that a device reacts one slot late")
    burst_len: int = Field(2, ge=1, le=1000, description="Slots in which a device that was hit may generate packets")
    burst_prob: float = Field(0.7, ge=0, le=1, description="Probability of a packet in each of them after the first")

    poisson_rate: float = Field(0.0, ge=0, le=100, description="Poisson arrivals per device and slot")
    beta_rate: float = Field(0.0, ge=0, le=1, description="Probability that a Beta burst starts in a slot")
    beta_len: int = Field(40, ge=1, le=10_000_000, description="Activation period of a Beta burst, in slots")
    beta_prob: float = Field(1.0, ge=0, le=1, description="Probability that a device takes part in a Beta burst")
    mmpp_rate: float = Field(0.0, ge=0, le=1, description="Probability that the MMPP's background turns on in a slot")
    mmpp_len: float = Field(20.0, ge=1, le=1e7, description="Mean number of slots for which the background stays on")
    mmpp_coupling: float = Field(
        0.3, ge=0, le=1, description="Upper limit of a device's probability per slot of an alarm while it is on"
    )
    mmpp_alarm_len: float = Field(3.0, ge=1, le=1e7, description="Mean length of a device's alarm, in slots")
    mmpp_packet_rate: float = Field(1.0, ge=0, le=100, description="Poisson arrivals per slot during an alarm")
    traffic: ImportString[Callable[..., Any]] | None = Field(
        None,
        description="A function, or its import path, to replace the simulated traffic: it takes a NumPy random "
        "generator and returns an episode's arrivals, shape (horizon, n_devices)",
    )

    n_preambles: int = Field(6, ge=1, le=100_000, description="Preambles for random access")
    ra_delay: int = Field(3, ge=0, le=100_000, description="Slots that the handshake of random access takes")
    max_backoff: int = Field(4, ge=1, le=100_000, description="Maximum backoff after a collision, in slots")
    packet_error_rate: float = Field(0.0, ge=0, le=1, description="Probability that a data transmission fails")
    max_attempts: int | None = Field(
        None, ge=1, le=1000, description="Collided or failed attempts after which a packet is dropped; no limit if null"
    )
    transmit_energy_mj: float = Field(0.2, ge=0, le=1e6, description="Energy to send a preamble or a packet, in mJ")
    receive_energy_mj: float = Field(0.05, ge=0, le=1e6, description="Energy to listen in one slot, in mJ")

    deadline: int = Field(10, ge=1, le=1000, description="Latency in slots at which a packet is missed (D)")
    grant_threshold: float = Field(0.5, ge=-1, le=1, description="Only scores above this can earn a grant")
    waste_cost: float = Field(0.1, ge=0, le=1e6, description="Penalty for a grant to a device with no packet")
    miss_cost: float = Field(1.0, ge=0, le=1e6, description="Penalty for a packet that is late or dropped")
    device_classes: Annotated[tuple[DeviceClass, ...], Field(min_length=1, max_length=1000)] | None = Field(
        None, description="Groups of devices, each with a `fraction`, a `deadline` of at most D and a `weight`"
    )

    trace: Any = Field(None, description="A packet log, as a path or a DataFrame, to replace the simulated traffic")
    slot_seconds: float = Field(
        1.0, ge=1e-6, le=1e6, description="Length of a slot, for a trace and for latencies in ms"
    )
    trace_part: TracePart = None

    _log: PacketLog | None = PrivateAttr(None)

    @property
    def log(self) -> PacketLog | None:
        """The whole trace, whichever part is replayed."""
        return self._log

    @property
    def has_simulated_traffic(self) -> bool:
        """Whether the traffic models generate the packets, as opposed to `trace` or `traffic`."""
        return self.trace is None and self.traffic is None

    def is_single_episode(self) -> bool:
        return self._log is not None and self._log.get_last_slot(self.slot_seconds) < self.horizon

    @model_validator(mode="after")
    def _read_trace(self) -> Self:
        if self.trace is not None:
            self._log = self.read_trace_log()
            self._log.validate_slot(self.slot_seconds)
            device_count = len(self._log.names)
            if "n_devices" in self.model_fields_set and self.n_devices != device_count:
                raise ValueError(
                    f"n_devices is {self.n_devices}, but the trace has {device_count} devices: omit n_devices"
                )
            vars(self)["n_devices"] = device_count
        return self

    @model_validator(mode="after")
    def _validate_joint_limits(self) -> Self:
        if self.trace is not None and self.traffic is not None:
            raise ValueError("trace and traffic both replace the simulated traffic: set only one")
        if self.device_classes is not None:
            if abs((total := sum(device_class.fraction for device_class in self.device_classes)) - 1) > 0.02:
                raise ValueError(f"device_classes: the fractions must sum to 1, got {total:g}")
            if (longest := max(device_class.deadline or 0 for device_class in self.device_classes)) > self.deadline:
                raise ValueError(
                    f"device_classes: a deadline of {longest} needs deadline={longest}, got {self.deadline}"
                )
        for name, limit in (("horizon", MAX_DEVICE_SLOTS), ("n_sources", MAX_EXPOSURES), ("deadline", MAX_EXPOSURES)):
            if self.n_devices * getattr(self, name) > limit:
                raise ValueError(f"n_devices × {name} must be at most {limit:,}")
        return self


class GrantParams(CellParams):
    """The parameters of ``mtc/UplinkGrant-v0``."""

    layout_seed: int = Field(0, ge=0, lt=2**63, description="Fixes the positions, periods and phases")
    trace_history: int = Field(
        4, ge=1, le=64, description="With a trace, how many of each device's last packets have their age observed"
    )

    @property
    def frame(self) -> int:
        """Slots after which the periodic traffic repeats."""
        return math.lcm(*self.periods)

    def get_encoding(self) -> dict[str, Any]:
        has_trace = self.trace is not None
        return {
            "grant_threshold": self.grant_threshold,
            "deadline": self.deadline,
            "the least common multiple of periods": None if has_trace else self.frame,
            "trace_history": self.trace_history if has_trace else None,
            "slot_seconds": self.slot_seconds if has_trace else None,
        }

    @model_validator(mode="after")
    def _validate_frame(self) -> Self:
        if self.frame > MAX_FRAME:
            raise ValueError(f"periods: their least common multiple must be at most {MAX_FRAME:,}")
        return self


class OnlineParams(CellParams):
    """The parameters of ``mtc/UplinkGrantOnline-v0``. By default the resources scale with `n_devices`."""

    n_devices: int = Field(32, ge=1, le=MAX_ONLINE_DEVICES, description="Devices in the cell (M); a trace sets it")
    n_grants: int = Field(
        4, ge=0, le=MAX_DEVICES, description="Maximum number of grants in a slot (G); if omitted, M / 8 and at least 1"
    )
    n_preambles: int = Field(
        6, ge=1, le=100_000, description="Preambles for random access; if omitted, 6 M / 32 and at least 1"
    )
    horizon: int = Field(2000, ge=1, le=10_000_000, description="Slots in an episode")
    grant_threshold: float = Field(0.0, ge=-1, le=1, description="Only scores above this can earn a grant")
    max_lag: int = Field(10, ge=1, le=256, description="Longest lag of a link in the statistics, in slots")
    trace_warm_up: int = Field(
        256, ge=0, le=10**6, description="With a trace, the statistics first observe the last M × this many packets"
    )

    def get_encoding(self) -> dict[str, Any]:
        return {"grant_threshold": self.grant_threshold}

    @model_validator(mode="after")
    def _scale_resources(self) -> Self:
        if self.n_devices > MAX_ONLINE_DEVICES:
            raise ValueError(f"the trace has {self.n_devices:,} devices; the limit is {MAX_ONLINE_DEVICES:,}")
        if self.n_devices**2 * self.max_lag > MAX_LINK_COUNTS:
            raise ValueError(f"n_devices² × max_lag must be at most {MAX_LINK_COUNTS:,}")
        for name, count in (("n_grants", self.n_devices // 8), ("n_preambles", 6 * self.n_devices // 32)):
            if name not in self.model_fields_set:
                vars(self)[name] = max(count, 1)
        return self
