"""The conditions λ = (energy per report, success probability, urgency) under which robots choose reporting rates.

They come from the hall under power control, or from a trace. No action affects them.
"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.elementary import compute_exp, compute_log32
from mtc_envs.core.streams import Bits, draw_bits, draw_integer, stream
from mtc_envs.robot.columns import allocate_columns, get_env_rows, get_rows, select_environments
from mtc_envs.robot.hall import (
    NEPERS_PER_DB,
    TRACE_WINDOW,
    EnergyModel,
    Hall,
    Robots,
    Routes,
    advance_robots,
    allocate_robots,
    build_energy_model,
    build_hall,
    compute_attempt_energy,
    generate_routes,
    reset_robots,
)
from mtc_envs.robot.parameters import ConditionParams
from mtc_envs.robot.trace import ENERGY, SUCCESS, URGENCY, Trace

if TYPE_CHECKING:
    import pandas as pd

REFERENCE_ENERGY_MJ = 0.15
OBSERVATION_BOUND = 30.0  # no valid parameters or trace give a logarithm beyond it

CLOCK = np.dtype([("key", np.uint64), ("slot", np.int64), ("first_row", np.int64)], align=True)
_UNROLL_ROW_COUNT = 128  # the robots that `_unroll_process` advances together


class PowerControl(NamedTuple):
    log_target_mw: float  # ln of the received power at the target SNR
    tx_max_mw: float
    decode_ratio: float  # the decoding SNR over the target SNR
    success_on_target: float
    success_min: float
    energy_model: EnergyModel


class Conditions(NamedTuple):
    """λ, as arrays with robots on the last axis."""

    energy: np.ndarray
    success: np.ndarray
    urgency: np.ndarray


class Channels(NamedTuple):
    """Columns of e and p in the last slot. The hall's `Robots` hold w."""

    energy: np.ndarray
    success: np.ndarray


class RunningSums(NamedTuple):
    """Columns of sums over the elapsed slots."""

    slot_count: np.ndarray
    energy: np.ndarray
    urgency: np.ndarray


class EncodedConditions(NamedTuple):
    """Columns of the robots' observations, in float32: the logarithms of e and w, and of their running means."""

    log_energy: np.ndarray
    log_urgency: np.ndarray
    log_mean_energy: np.ndarray
    log_mean_urgency: np.ndarray


class ConditionProcess(NamedTuple):
    """The state from which kernels generate λ."""

    hall: Hall
    power_control: PowerControl
    trace: np.ndarray  # (3, slots, robots) of λ; no slots unless a trace is replayed
    clocks: np.ndarray  # (num_envs,) of CLOCK
    routes: Routes
    robots: Robots
    channels: Channels


class ConditionObserver(NamedTuple):
    """What the robots have observed of λ."""

    sums: RunningSums
    encoded: EncodedConditions


def allocate_process(params: ConditionParams, num_envs: int) -> ConditionProcess:
    hall, trace, row_count = build_hall(params), params.parsed_trace, num_envs * params.n_robots
    decode_ratio = 10 ** ((params.snr_decode_db - params.snr_target_db) / 10)
    power_control = PowerControl(
        log_target_mw=NEPERS_PER_DB * (params.noise_dbm + params.snr_target_db),
        tx_max_mw=10 ** (params.tx_max_dbm / 10),
        decode_ratio=decode_ratio,
        success_on_target=max(math.exp(-decode_ratio), params.success_min),
        success_min=params.success_min,
        energy_model=build_energy_model(params),
    )
    return ConditionProcess(
        hall=hall,
        power_control=power_control,
        trace=trace.get_part(params.replayed_part).copy() if trace else np.empty((3, 0, params.n_robots)),
        clocks=np.zeros(num_envs, CLOCK),
        routes=generate_routes(params, hall, params.layout_seed, num_envs),
        robots=allocate_robots(row_count),
        channels=allocate_columns(Channels, row_count),
    )


def allocate_observer(row_count: int) -> ConditionObserver:
    return ConditionObserver(
        allocate_columns(RunningSums, row_count), allocate_columns(EncodedConditions, row_count, np.float32)
    )


@kernel
def reset_process(process: ConditionProcess, env_index: int, key: Bits) -> None:
    """Start the episode that `key` identifies. λ is zero until the first slot."""
    clock, window_count = process.clocks[env_index], max(process.trace.shape[1] - process.hall.horizon + 1, 1)
    clock.key, clock.slot = key, 0
    clock.first_row = draw_integer(draw_bits(stream(key, 0, TRACE_WINDOW), 0), window_count)
    reset_robots(process.hall, process.robots, env_index, key)
    for row in get_env_rows(process.hall.robot_count, env_index):
        process.channels.energy[row] = process.channels.success[row] = process.robots.urgency[row] = 0.0


@kernel
def advance_process(process: ConditionProcess, start: int, stop: int) -> None:
    """Advance the environments from `start` to `stop` to their next slot, and set each robot's λ."""
    hall, trace, robots, channels = process.hall, process.trace, process.robots, process.channels
    for clock in process.clocks[start:stop]:
        clock.slot += 1
    if trace.shape[1]:
        for env_index in range(start, stop):
            t = process.clocks[env_index].first_row + process.clocks[env_index].slot - 1
            for i, row in enumerate(get_env_rows(hall.robot_count, env_index)):
                channels.energy[row], channels.success[row] = trace[ENERGY, t, i], trace[SUCCESS, t, i]
                robots.urgency[row] = trace[URGENCY, t, i]
    else:
        advance_robots(hall, process.routes, robots, process.clocks, start, stop)
        _control_power(process.power_control, robots.log_loss, channels, get_rows(hall.robot_count, start, stop))


@kernel
def _control_power(control: PowerControl, log_losses: np.ndarray, channels: Channels, rows: range) -> None:
    """Target the mean SNR within the power limit, under Rayleigh fading, and retry until the report is delivered."""
    for row in rows:  # two short loops are faster than one long chain of operations
        channels.energy[row] = compute_exp(control.log_target_mw + log_losses[row])
    for row in rows:
        required_mw = channels.energy[row]
        success = max(compute_exp(-control.decode_ratio / control.tx_max_mw * required_mw), control.success_min)
        success = success if required_mw > control.tx_max_mw else control.success_on_target
        attempt_mj = compute_attempt_energy(control.energy_model, min(required_mw, control.tx_max_mw))
        channels.energy[row], channels.success[row] = attempt_mj / success, success


@kernel
def observe_conditions(observer: ConditionObserver, energy: np.ndarray, urgency: np.ndarray, rows: range) -> None:
    """Add the last slot's `energy` and `urgency` to the running sums, and encode the observations."""
    sums, encoded, per_reference = observer.sums, observer.encoded, 1 / REFERENCE_ENERGY_MJ
    for row in rows:
        sums.slot_count[row] += 1
        sums.energy[row] += energy[row]
        sums.urgency[row] += urgency[row]
    for row in rows:
        per_slot = 1 / sums.slot_count[row]
        encoded.log_energy[row], encoded.log_urgency[row] = energy[row] * per_reference, urgency[row]
        encoded.log_mean_energy[row] = sums.energy[row] * per_slot * per_reference
        encoded.log_mean_urgency[row] = sums.urgency[row] * per_slot
    for column in encoded:  # with only float32 in a loop, a vector holds twice as many rows
        for row in rows:
            column[row] = compute_log32(column[row])


@kernel
def get_encoded_conditions(encoded: EncodedConditions, row: int) -> tuple[Any, Any, Any, Any]:
    return (
        encoded.log_energy[row],
        encoded.log_urgency[row],
        encoded.log_mean_energy[row],
        encoded.log_mean_urgency[row],
    )


def get_encoded_condition_fields(shape: tuple[int, ...]) -> list[ArraySpec]:
    """Return the observation's fields for `EncodedConditions`."""
    return [
        ArraySpec("log_energy", f"ln(e / {REFERENCE_ENERGY_MJ} mJ) in the last slot", shape),
        ArraySpec("log_urgency", "ln w in the last slot", shape),
        ArraySpec("log_mean_energy", "The same for the mean of e so far", shape),
        ArraySpec("log_mean_urgency", "The same for the mean of w so far", shape),
    ]


def get_condition_info_fields(n_robots: int) -> list[ArraySpec]:
    """Return the step info's fields that `record_conditions` writes."""
    return [
        ArraySpec("slot", "Number of elapsed slots", (), np.int64),
        ArraySpec("energy", "e: energy per delivered report, mJ", (n_robots,)),
        ArraySpec("success", "p: probability that an attempt survives fading", (n_robots,)),
        ArraySpec("urgency", "w: urgency, mW", (n_robots,)),
    ]


@kernel
def record_conditions(process: ConditionProcess, env_index: int, out: Any) -> None:
    out.slot = process.clocks[env_index].slot
    for i, row in enumerate(get_env_rows(process.hall.robot_count, env_index)):
        out.energy[i], out.success[i] = process.channels.energy[row], process.channels.success[row]
        out.urgency[i] = process.robots.urgency[row]


@compiled
def _unroll_process(process: ConditionProcess, from_start: bool, out: np.ndarray) -> None:
    """Write the λ of the next slots, or of the first, into `out`, shape (3, num_envs, slots, robots)."""
    d, channels = process.hall.robot_count, process.channels
    if from_start:
        for env_index, clock in enumerate(process.clocks):
            reset_process(process, env_index, clock.key)
    block_size = 1 + _UNROLL_ROW_COUNT // d
    for start in range(0, len(process.clocks), block_size):
        stop = min(start + block_size, len(process.clocks))
        for t in range(out.shape[2]):
            advance_process(process, start, stop)
            for env_index in range(start, stop):
                for i, row in enumerate(get_env_rows(d, env_index)):
                    out[ENERGY, env_index, t, i] = channels.energy[row]
                    out[SUCCESS, env_index, t, i] = channels.success[row]
                    out[URGENCY, env_index, t, i] = process.robots.urgency[row]


class ConditionsMixin:
    """A simulator's access to λ as arrays, for solvers, bounds and traces. It runs on a copy of ``state.process``."""

    params: Any
    state: Any
    require_episode: Any

    def get_conditions(self, env_indices: Any = slice(None)) -> Conditions:
        """Return λ of the selected environments' whole episodes, past and future, shape (num_envs, slots, robots)."""
        return Conditions(*self._unroll_copy(env_indices, True, self.params.horizon))

    def get_next_conditions(self) -> Conditions:
        """Return λ of each episode's next slot, or of its last slot if it has ended, shape (num_envs, robots)."""
        process = self.state.process
        values = np.reshape([*process.channels, process.robots.urgency], (3, -1, self.params.n_robots))
        running_mask = process.clocks["slot"] < self.params.horizon
        values[:, running_mask] = self._unroll_copy(running_mask, False, 1)[:, :, 0]
        return Conditions(*values)

    def to_trace(self, path: str | Path | None = None, env_index: int = 0) -> pd.DataFrame:
        """Export a whole episode as a trace that replays it exactly.

        Args:
            path: A CSV file to write, if any.
            env_index: The environment's index in the batch.

        Returns:
            A row for each slot and robot, with the columns slot, robot, energy (mJ), success and urgency (mW).

        Raises:
            ResetNeeded: `reset` has not been called.
        """
        from mtc_envs.core.tables import write_table

        table = Trace(self.params.robot_names, np.array(self.get_conditions([env_index]))[:, 0]).to_dataframe()
        if path is not None:
            write_table(table, Path(path))
        return table

    def _unroll_copy(self, env_indices: Any, from_start: bool, slot_count: int) -> np.ndarray:
        self.require_episode()
        process = self.state.process
        indices, d = np.atleast_1d(np.arange(len(process.clocks))[env_indices]), self.params.n_robots
        copies = {
            name: select_environments(getattr(process, name), d, indices) for name in ("routes", "robots", "channels")
        }
        out = np.empty((3, len(indices), slot_count, d))
        _unroll_process(process._replace(clocks=process.clocks[indices], **copies), from_start, out)
        return out


def compute_max_conditions(params: ConditionParams) -> tuple[float, float]:
    """Return the maxima of e and w: those of the model, or of the replayed part of a trace."""
    if params.parsed_trace:
        values = params.parsed_trace.get_part(params.replayed_part)
        return float(values[ENERGY].max()), float(values[URGENCY].max())
    attempt_mj = params.airtime_s * (params.circuit_mw + 10 ** (params.tx_max_dbm / 10) / params.amp_efficiency)
    return attempt_mj / params.success_min, params.urgency_range[1] * params.urgent_factor
