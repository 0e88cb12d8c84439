"""``mtc/RandomAccess-v0``: the agent is a base station that sets access class barring and the backoff window."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simulator import Simulator
from mtc_envs.random_access import kernels
from mtc_envs.random_access.parameters import RandomAccessParams
from mtc_envs.random_access.state import (
    BACKOFF_WINDOWS_MS,
    BARRING_FACTORS,
    SIGNAL_COUNT,
    SMOOTHING_RATES,
    CellState,
    allocate_state,
    count_cell_bytes,
)


def _make_nan_pool(name: str) -> Callable[[Any], tuple[Any, Any]]:
    """Return a ``Metric.pool`` that averages `name` over the episodes in which it is defined."""
    return lambda episodes: (np.nan_to_num(episodes[name]), 1.0 * np.isfinite(episodes[name]))


class RandomAccess(Simulator[RandomAccessParams]):
    """Tens of thousands of devices request access to an LTE cell within seconds.

    One step is `raos_per_step` random-access opportunities (RAOs). In each, due reports pass or fail the barring check,
    senders choose preambles, and the base station grants some of those that exactly one device sent.

    ## Action

    ``MultiDiscrete([17, 13])``, held for the step:

    0. The barring factor: 0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95 or 1.
    1. The backoff window: 0, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480 or 960 ms.

    ## Observation

    ``Box(0, 1, (18,))``: six signals of the last step, then their exponential averages at rates 1/4 and 1/32.

    0. Decoded preambles, as a fraction of all preambles.
    1. Collided preambles, likewise; 0 unless `collisions_visible`.
    2. Connected reports, as a fraction of all grants.
    3. Connected alarms, likewise.
    4. The barring factor.
    5. The index of the backoff window, divided by 12.

    ## Reward

    Minus the step's cost, divided by 1,000. A device costs weight × min(1, delay / deadline), or its weight if it
    fails, plus `energy_cost` × its energy. A wait is charged in the step that schedules it.

    ## Start

    An idle cell with a barring factor of 1, and a new burst or window of the trace.

    ## End

    Terminated when every device has connected or failed, and otherwise truncated after `horizon` steps.
    """

    Params = RandomAccessParams
    dynamics = Dynamics(
        kernels.begin_episode,
        kernels.step_cell,
        kernels.write_observation,
        kernels.compute_metrics,
        kernels.write_step_info,
    )
    picture = "mtc_envs.random_access.rendering:CellPicture"
    metrics = (
        Metric("success_rate", "Fraction of devices that connected", better="higher", headline=True),
        # Delays and attempts cover connected devices only, so they have no `better`: failing early lowers them.
        Metric(
            "report_delay_ms",
            "Mean access delay of connected reports; NaN without any",
            "ms",
            pool=_make_nan_pool("report_delay_ms"),
            headline=True,
        ),
        Metric(
            "alarm_delay_ms",
            "Mean access delay of connected alarms; NaN without any",
            "ms",
            pool=_make_nan_pool("alarm_delay_ms"),
        ),
        Metric(
            "alarm_miss_rate",
            "Fraction of alarms that did not connect within their deadline; NaN without alarms",
            better="lower",
            pool=_make_nan_pool("alarm_miss_rate"),
            headline=True,
        ),
        Metric(
            "mean_attempts",
            "Mean preambles sent by a connected device; NaN without any",
            pool=_make_nan_pool("mean_attempts"),
        ),
        Metric("collision_rate", "Fraction of the preambles in the burst's duration that collided", better="lower"),
        Metric("energy_mj", "Mean energy of a device", "mJ", "lower", headline=True),
        Metric("devices", "Devices in the episode"),
        Metric("connected", "Devices that connected"),
        Metric("failed", "Devices that failed after `max_attempts`"),
        Metric("pending", "Devices that were waiting, or had not arrived, at the episode's end"),
    )

    @classmethod
    def spaces(cls, params: RandomAccessParams) -> tuple[spaces.Box, spaces.MultiDiscrete]:
        observation_space = spaces.Box(0, 1, (len(SMOOTHING_RATES) * SIGNAL_COUNT,), np.float32)
        return observation_space, spaces.MultiDiscrete([len(BARRING_FACTORS), len(BACKOFF_WINDOWS_MS)])

    @classmethod
    def get_observation_fields(cls, params: RandomAccessParams) -> list[ArraySpec]:
        signals = {
            "decoded": "Decoded preambles, as a fraction of all preambles",
            "collided": "Collided preambles, likewise; 0 unless `collisions_visible`",
            "reports": "Connected reports, as a fraction of all grants",
            "alarms": "Connected alarms, likewise",
            "barring_factor": "The barring factor",
            "backoff_index": "The index of the backoff window, divided by 12",
        }
        return [
            *(ArraySpec(name, description) for name, description in signals.items()),
            ArraySpec("fast_averages", "Exponential averages of those six signals, at rate 1/4", (SIGNAL_COUNT,)),
            ArraySpec("slow_averages", "The same at rate 1/32", (SIGNAL_COUNT,)),
        ]

    @classmethod
    def get_info_fields(cls, params: RandomAccessParams) -> list[ArraySpec]:
        counts = {
            "arrivals": "Requests that arrived in the step",
            "barred": "Barring checks that a report failed",
            "attempts": "Preambles sent",
            "first_attempts": "Those that were a device's first",
            "decoded": "Preambles decoded",
            "collided": "Preambles that several devices sent in one RAO, even if `collisions_visible` is false",
            "connected_reports": "Reports that connected",
            "connected_alarms": "Alarms that connected",
            "failures": "Devices that failed",
            "backlog": "Devices in backoff after the step",
            "pending": "Devices that have neither connected nor failed, including those yet to arrive",
        }
        return [
            ArraySpec("reward_barring", "Minus the cost of the barring waits scheduled in the step, divided by 1,000"),
            ArraySpec("reward_access_delay", "The same for the time that attempts and backoff take"),
            ArraySpec("reward_failure", "Minus the remaining weight of the devices that failed, divided by 1,000"),
            ArraySpec("reward_energy", "Minus `energy_cost` × `energy_mj`, divided by 1,000"),
            *(ArraySpec(name, description, (), np.int64) for name, description in counts.items()),
            ArraySpec("energy_mj", "Energy of all devices in the step"),
            ArraySpec("barring_factor", "The barring factor of the step"),
            ArraySpec("backoff_ms", "The backoff window of the step"),
        ]

    @classmethod
    def lane_bytes(cls, params: RandomAccessParams) -> int:
        return count_cell_bytes(params)

    def allocate(self) -> CellState:
        return allocate_state(self.params, self.n_lanes)
