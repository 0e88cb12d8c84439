"""The parameters of the hall, of rate control, and of the environments that combine them."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from mtc_envs.core.parameters import Parameters, Purpose
from mtc_envs.core.trace_parameters import TraceParameters, TracePart
from mtc_envs.robot.costs import STALENESS_MEASURES, CostModel
from mtc_envs.robot.trace import MAX_ROBOTS, Trace, read_trace

MAX_ROBOT_SLOTS = 10**8
MAX_AGE_SLOTS = 10_000
MAX_LOAD = 200  # beyond it, the staleness of reports that almost never arrive overflows

SideLength = Annotated[float, Field(ge=1, le=10_000)]
UrgencyValue = Annotated[float, Field(ge=1e-6, le=1e6)]


class RateParams(Parameters):
    """The range of a robot's rate, and how staleness is measured."""

    staleness: Literal["aoi", "voi", "aoii"] = Field(
        "aoi", description="Staleness φ: age (`aoi`), squared age (`voi`) or age of incorrect information (`aoii`)"
    )
    rate_min: float = Field(2.0, ge=1e-4, le=1e4, description="Lowest reporting rate, Hz")
    rate_max: float = Field(20.0, ge=1e-4, le=1e4, description="Highest reporting rate, Hz")
    rate_ref: float = Field(5.0, ge=1e-4, le=1e4, description="r: the rate at which staleness is 1, Hz")
    change_rate: float = Field(2.0, ge=1e-4, le=1e4, description="ν: changes of a robot's status for `aoii`, Hz")

    @model_validator(mode="after")
    def _validate_rate_range(self) -> Self:
        if self.rate_min >= self.rate_max:
            raise ValueError(f"rate_min ({self.rate_min:g}) must be below rate_max ({self.rate_max:g})")
        return self

    def get_encoding(self) -> dict[str, Any]:
        return {"rate_min": self.rate_min, "rate_max": self.rate_max}

    @property
    def cost_model(self) -> CostModel:
        measure, log_range = STALENESS_MEASURES.index(self.staleness), math.log(self.rate_max / self.rate_min)
        return CostModel(measure, self.rate_ref, self.change_rate, self.rate_min, self.rate_max, log_range)


class RateProblem(RateParams):
    """The convex problem's constraints: a shared capacity, and an energy budget for each robot."""

    capacity_per_robot: float = Field(
        7.0, gt=0, le=1e4, description="x₀: the rates may sum to this times the number of robots, Hz"
    )
    budget_mw: float = Field(0.9, ge=1e-9, le=1e9, description="b: each robot's mean radio power over an episode, mW")
    fit_penalty: float = Field(4.0, ge=0, le=1e6, description="ρ: the cost of each unit spent over budget")

    @model_validator(mode="after")
    def _validate_capacity(self) -> Self:
        if not self.rate_min < self.capacity_per_robot <= self.rate_max:
            raise ValueError(
                f"capacity_per_robot ({self.capacity_per_robot:g}) must be above rate_min ({self.rate_min:g}) "
                f"and at most rate_max ({self.rate_max:g})"
            )
        return self


class HallParams(Parameters):
    """The parameters of every robot environment: geometry, propagation, the radio's energy, and urgency."""

    n_robots: int = Field(8, ge=1, le=MAX_ROBOTS, description="d: robots in the hall; a trace sets it")
    horizon: int = Field(
        500, ge=1, le=10_000_000, description="T: slots in an episode; a shorter trace lowers the default"
    )
    slot_s: float = Field(1.0, ge=1e-6, le=86_400, description="Length of a slot, s")
    dynamics: Literal["mobile", "stationary", "adversarial"] = Field(
        "mobile", description="`stationary` has independent slots; `adversarial` inverts every urgent flag each slot"
    )

    layout_seed: int = Field(0, ge=0, lt=2**64, description="Seed of the robots' routes, which all episodes share")
    hall_m: tuple[SideLength, SideLength] = Field((120.0, 60.0), description="Length and width of the hall, m")
    ap_height_m: float = Field(8.0, ge=0, le=1000, description="Height of the central access point, m")
    robot_height_m: float = Field(1.5, ge=0, le=1000, description="Height of a robot's antenna, m")
    speed_mps: float = Field(1.5, ge=0, le=1000, description="Speed of the robots, m/s")

    carrier_ghz: float = Field(3.5, ge=0.01, le=1000, description="Carrier frequency, GHz")
    shadow_db: float = Field(4.0, ge=0, le=50, description="Standard deviation of shadowing, dB")
    shadow_corr_m: float = Field(10.0, ge=1e-3, le=1e6, description="Distance over which shadowing decorrelates, m")
    block_db: float = Field(15.0, ge=0, le=200, description="Extra loss while a robot is blocked, dB")
    block_prob: float = Field(0.15, ge=0, le=1, description="Fraction of slots in which a robot is blocked")
    block_persistence: float = Field(0.9, ge=0, le=1, description="Correlation of blockage from slot to slot")

    tx_max_dbm: float = Field(23.0, ge=-50, le=50, description="Highest transmit power, dBm")
    circuit_mw: float = Field(50.0, ge=1e-3, le=1e5, description="Power of the radio's circuits while it sends, mW")
    amp_efficiency: float = Field(0.3, ge=0.01, le=1, description="Efficiency of the power amplifier")
    airtime_s: float = Field(0.001, ge=1e-6, le=1, description="τ: length of one attempt, s")

    urgency_range: tuple[UrgencyValue, UrgencyValue] = Field(
        (0.25, 1.0), description="Range of a robot's base urgency, drawn log-uniformly for each episode, mW"
    )
    urgent_factor: float = Field(8.0, ge=1, le=1e6, description="Factor on urgency during an urgent task")
    urgent_prob: float = Field(0.3, ge=0, le=1, description="Fraction of slots with an urgent task")
    urgent_persistence: float = Field(0.95, ge=0, le=1, description="Correlation of the urgent flag from slot to slot")

    @property
    def robot_names(self) -> list[str]:
        return [str(i) for i in range(self.n_robots)]

    @model_validator(mode="after")
    def _validate_urgency_range(self) -> Self:
        if self.urgency_range[0] > self.urgency_range[1]:
            raise ValueError(f"urgency_range must be (lowest, highest), got {self.urgency_range}")
        return self

    def require_episode_size(self) -> None:
        """Raise a ``ValueError`` if an episode has more than ``MAX_ROBOT_SLOTS`` robot-slots."""
        if (size := self.n_robots * self.horizon) > MAX_ROBOT_SLOTS:
            raise ValueError(f"n_robots × horizon must be at most {MAX_ROBOT_SLOTS:,}, got {size:,}")


class ConditionParams(TraceParameters, HallParams):
    """The source of each slot's energy per report, success probability and urgency: power control, or a trace."""

    noise_dbm: float = Field(-90.0, ge=-200, le=50, description="Noise and interference, dBm")
    snr_target_db: float = Field(20.0, ge=-50, le=100, description="Mean SNR that power control aims at, dB")
    snr_decode_db: float = Field(5.0, ge=-50, le=100, description="SNR that an attempt needs, dB")
    success_min: float = Field(0.25, ge=1e-3, le=1, description="Floor of an attempt's success probability")

    max_age_s: float = Field(0.5, gt=0, le=1e6, description="Oldest report with which a robot counts as available, s")
    battery_j: float = Field(10_000.0, gt=0, le=1e12, description="Energy that a battery holds for the radio, J")

    trace: Any = Field(None, description="Recorded conditions, as a path or a DataFrame, to replace the simulated hall")
    trace_part: TracePart = None

    _parsed_trace: Trace | None = PrivateAttr(None)

    @property
    def parsed_trace(self) -> Trace | None:
        """The whole trace, whichever part is replayed."""
        return self._parsed_trace

    @property
    def robot_names(self) -> list[str]:
        return self._parsed_trace.robot_names if self._parsed_trace else super().robot_names

    def is_single_episode(self) -> bool:
        return self._parsed_trace is not None and self._parsed_trace.values.shape[1] <= self.horizon

    def for_purpose(self, purpose: Purpose) -> Self:
        """Also shorten a default `horizon` to fit both parts of a trace."""
        params = super().for_purpose(purpose)
        if params is self or self._parsed_trace is None:
            return self
        return params.model_copy(update={"horizon": self._fit_split_horizon(self._parsed_trace, params.replayed_part)})

    def _fit_split_horizon(self, trace: Trace, part: str) -> int:
        """Return the horizon for one part. The default is the same for both, so that training matches evaluation."""
        parts = (part,) if "horizon" in self.model_fields_set else ("earlier", "later")
        return min(self._fit_horizon(trace, part) for part in parts)

    def _fit_horizon(self, trace: Trace, part: str) -> int:
        n_slots = trace.get_part(part).shape[1]
        if n_slots == 0:
            raise ValueError("a trace of one slot has no earlier part to train on: set trace_part='all'")
        if "horizon" in self.model_fields_set and n_slots < self.horizon:
            if part == "all":
                raise ValueError(f"horizon is {self.horizon}, but the trace has only {n_slots} slots")
            raise ValueError(
                f"horizon is {self.horizon}, but the {part} part of the trace has only {n_slots} slots: "
                "lower horizon, or set trace_part='all'"
            )
        return min(self.horizon, n_slots)

    @model_validator(mode="after")
    def _read_trace(self) -> Self:
        if self.trace is not None:
            self._parsed_trace = trace = read_trace(self.trace, self)
            robot_count, part = len(trace.robot_names), self.replayed_part
            if "n_robots" in self.model_fields_set and self.n_robots != robot_count:
                raise ValueError(f"n_robots is {self.n_robots}, but the trace has {robot_count} robots: omit n_robots")
            fit_horizon = self._fit_horizon if part in ("all", self.trace_part) else self._fit_split_horizon
            vars(self).update(n_robots=robot_count, horizon=fit_horizon(trace, part))
        self.require_episode_size()
        return self


class EnergyParams(RateProblem, ConditionParams):
    """The parameters of ``mtc/RobotEnergy-v0``."""

    deadline_attempts: int = Field(3, ge=1, le=1000, description="K: attempts within which a report is on time")
    regret: bool = Field(False, description="Add the three regrets to the metrics. Evaluation enables this")
    regret_window: int = Field(50, ge=1, le=10_000_000, description="Slots in a window of the periodic benchmark")

    @property
    def capacity(self) -> float:
        """C: the maximum sum of the rates, in Hz."""
        return self.n_robots * self.capacity_per_robot

    def for_purpose(self, purpose: Purpose) -> Self:
        params = super().for_purpose(purpose)
        return params.model_copy(update={"regret": True}) if purpose == "scoring" else params


class TeamParams(RateParams, ConditionParams):
    """The parameters of ``mtc/RobotTeam-v0``."""

    collision_window_s: float = Field(
        0.02, ge=0, le=1000, description="v: the time in which another robot's report destroys an attempt, s"
    )

    @model_validator(mode="after")
    def _validate_load(self) -> Self:
        load = self.collision_window_s * (self.n_robots - 1) * self.rate_max
        if load > MAX_LOAD:
            raise ValueError(
                f"collision_window_s × (n_robots - 1) × rate_max must be at most {MAX_LOAD}, got {load:g}: "
                "no report would be delivered"
            )
        return self


class BatteryParams(HallParams):
    """The parameters of ``mtc/RobotBattery-v0``."""

    n_robots: int = Field(8, ge=1, le=MAX_ROBOTS, description="Robots in the hall")
    horizon: int = Field(500, ge=1, le=10_000_000, description="Slots in an episode")
    slot_s: float = Field(0.1, ge=1e-6, le=86_400, description="Length of a slot, s")
    layout_seed: int | None = Field(  # type: ignore[assignment]
        None, ge=0, lt=2**64, description="Seed of routes that all episodes share; by default each has new routes"
    )
    staleness: Literal["aoi", "voi", "aoii"] = Field(
        "aoi", description="Age (`aoi`), squared age (`voi`) or age of incorrect information (`aoii`)"
    )
    change_rate: float = Field(2.0, ge=1e-4, le=1e4, description="Changes of a robot's status for `aoii`, Hz")
    bandwidth_action: bool = Field(False, description="Add a third action, which weights a sender's part of the band")

    tx_min_dbm: float = Field(-10.0, ge=-60, le=50, description="Lowest transmit power, dBm")
    payload_bits: int = Field(256, ge=1, le=10**7, description="Size of a packet, bits")
    bandwidth_per_robot_khz: float = Field(16.0, ge=1e-3, le=1e6, description="The band's width over `n_robots`, kHz")
    noise_dbm_per_hz: float = Field(-141.0, ge=-250, le=0, description="N₀: density of noise and interference, dBm/Hz")

    battery_mj: float = Field(2.0, ge=1e-9, le=1e12, description="Capacity of a battery, mJ")
    harvest_mw: float = Field(0.75, ge=0, le=1e6, description="Power of a harvester while it is on, mW")
    harvest_prob: float = Field(0.4, ge=0, le=1, description="Fraction of slots in which a harvester is on")
    harvest_persistence: float = Field(0.97, ge=0, le=1, description="Correlation of a harvester from slot to slot")

    max_age_slots: int = Field(10, ge=1, le=MAX_AGE_SLOTS, description="Latency limit: the highest age without penalty")
    age_cap_slots: int = Field(40, ge=1, le=MAX_AGE_SLOTS, description="Age at which the age stops increasing")
    violation_cost: float = Field(2.0, ge=0, le=1e9, description="Cost of a slot with an age above `max_age_slots`")
    history: bool = Field(False, description="Store every slot for the report's figures. Evaluation enables this")

    @property
    def robot_action_size(self) -> int:
        return 3 if self.bandwidth_action else 2

    def get_encoding(self) -> dict[str, Any]:
        names = "tx_min_dbm", "tx_max_dbm", "max_age_slots", "bandwidth_action"
        return {name: getattr(self, name) for name in names}

    def for_purpose(self, purpose: Purpose) -> Self:
        return self.model_copy(update={"history": True}) if purpose == "scoring" else self

    @model_validator(mode="after")
    def _validate_joint_limits(self) -> Self:
        if self.tx_min_dbm >= self.tx_max_dbm:
            raise ValueError(f"tx_min_dbm ({self.tx_min_dbm:g}) must be below tx_max_dbm ({self.tx_max_dbm:g})")
        if self.max_age_slots >= self.age_cap_slots:
            raise ValueError(
                f"max_age_slots ({self.max_age_slots}) must be below age_cap_slots ({self.age_cap_slots}), "
                "or no age could exceed it"
            )
        if self.airtime_s > self.slot_s:
            raise ValueError(f"airtime_s ({self.airtime_s:g}) must be at most slot_s ({self.slot_s:g})")
        self.require_episode_size()
        return self
