"""``mtc/UplinkGrantOnline-v0``: every episode is a new cell, which the scheduler learns while it serves it."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.bitsets import ONE, pop_bit
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.simulator import TeamSimulator
from mtc_envs.core.streams import Bits, episode_key
from mtc_envs.grant import dynamics as cell_dynamics
from mtc_envs.grant import step_info
from mtc_envs.grant.costs import write_device_rewards
from mtc_envs.grant.parameters import OnlineParams
from mtc_envs.grant.replay import count_earlier
from mtc_envs.grant.simulator import CellSimulator
from mtc_envs.grant.state import CellState, allocate_arrays, allocate_cells, count_bytes, get_cell_layouts
from mtc_envs.grant.statistics import (
    BACKLOG,
    COLUMN_COUNT,
    COLUMNS,
    FRESH,
    RECEIVED,
    WASTED,
    Statistics,
    advance_statistics,
    get_statistics_layouts,
    observe_packet,
    reset_statistics,
    update_backlogs,
    warm_up_statistics,
    write_predictions,
)
from mtc_envs.grant.traffic import Event, allocate_traffic, draw_layout, redraw_layout

_MAX_WARM_UP_SLOTS = 2**30  # the statistics hold slots as int32


class OnlineState(NamedTuple):
    cell: CellState
    statistics: Statistics
    rewards: np.ndarray  # (num_envs, devices): of the last slot
    periods: np.ndarray  # the parameter `periods`
    log: np.ndarray  # (2, packets): the trace's slots and devices, in order of time
    warm_up_count: int  # how many of those packets before an episode's start the statistics observe


@subroutine
def begin(state: OnlineState, env_index: int, seed: Bits, episode: int) -> None:
    cell, statistics, constants = state.cell, state.statistics, state.cell.constants[0]
    draw_layout(constants, cell.traffic, state.periods, episode_key(seed, episode))
    cell_dynamics.begin(cell, env_index, seed, episode)
    reset_statistics(statistics, env_index, cell.classes, constants.deadline)
    start, slots, devices = cell.cells[env_index].start, state.log[0], state.log[1]
    stop = count_earlier(slots, start)
    first = max(stop - state.warm_up_count, count_earlier(slots, start - _MAX_WARM_UP_SLOTS))
    warm_up_statistics(statistics, env_index, slots[first:stop], devices[first:stop], start, constants.deadline)
    prepare_slot(state, env_index)
    state.rewards[env_index] = 0


@kernel
def step(state: OnlineState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    result = cell_dynamics.step(state.cell, env_index, action)
    state.rewards[env_index] = 0
    write_device_rewards(state.cell, env_index, state.rewards[env_index])
    update_backlogs(
        state.statistics, env_index, state.cell.groups[env_index], state.cell.cells[env_index].last_collisions
    )
    observe_transmissions(state, env_index)
    prepare_slot(state, env_index)
    return result


@kernel
def observe_transmissions(state: OnlineState, env_index: int) -> None:
    """Give the statistics the outcome of each grant and each successful preamble of the last slot."""
    cell, statistics, slot = state.cell, state.statistics, state.cell.cells[env_index].slot - 1
    for index, group in enumerate(cell.groups[env_index]):
        devices = group.granted | group.accessed
        while devices:
            device, devices = pop_bit(devices, index)
            bit, row, delay = ONE << np.uint64(device & 63), statistics.rows[env_index, device], 0
            if group.accessed & bit:
                delay = cell.constants[0].ra_delay
                statistics.devices[env_index, device].handshake_end = slot + delay
            if group.wasted & bit:
                row[WASTED], row[BACKLOG] = 1, 0
            elif group.received & bit:
                age = cell.queue_heads[env_index, device].latency - delay
                is_aperiodic = observe_packet(statistics, env_index, device, slot - age, slot)
                row[RECEIVED], row[FRESH] = is_aperiodic, is_aperiodic and age == 0
                row[BACKLOG] *= age > 0  # a queue is sent in order, so it holds nothing older
            else:
                row[BACKLOG] = 1  # a transmission with an error


@subroutine
def prepare_slot(state: OnlineState, env_index: int) -> None:
    """Bring the statistics to the cell's current slot."""
    constants, cell = state.cell.constants[0], state.cell.cells[env_index]
    advance_statistics(state.statistics, env_index, cell.slot, constants.deadline)
    write_predictions(state.statistics, env_index, constants, cell.slot, cell.last_collisions)


@kernel
def observe(state: OnlineState, env_index: int, out: np.ndarray) -> None:
    rows = state.statistics.rows[env_index]
    for index in range(len(out)):
        out[index] = rows.flat[index]


@kernel
def measure(state: OnlineState, env_index: int) -> tuple[float, ...]:
    return cell_dynamics.measure(state.cell, env_index)


@kernel
def record(state: OnlineState, env_index: int, out: Any) -> None:
    step_info.record(state.cell, env_index, out)
    write_device_rewards(state.cell, env_index, out.agent_rewards)


class UplinkGrantOnline(CellSimulator[OnlineParams], TeamSimulator[OnlineParams]):
    """The cell of ``mtc/UplinkGrant-v0`` with a new layout in every episode, observed through running statistics.

    ``gym.make`` gives one controller all the devices. In ``mtc_envs.parallel_env`` each device is an agent.

    ## Action
    A score from -1 to 1 for each device. The G highest above `grant_threshold` get a grant.

    ## Observation
    A row of ``mtc_envs.grant.statistics.COLUMNS`` for each device, flattened. All values are from 0 to 1, and the
    row's width depends on no parameter. ``split_observation`` returns the columns by name.

    ## Reward
    A device gets 1 - latency / D for each delivered packet, -`miss_cost` for each that is late or dropped, and
    -`waste_cost` for each wasted grant. The single controller gets the sum.

    ## Start
    Positions, event sources, periods and phases are drawn, and the statistics are empty. With a `trace`, they have
    observed the packets before the episode's start.

    ## End
    Truncated after `horizon` slots.
    """

    Params = OnlineParams
    dynamics = Dynamics(begin, step, observe, measure, record)
    agent_name = "device"
    state: OnlineState

    @classmethod
    def spaces(cls, params: OnlineParams) -> tuple[Box, Box]:
        return _make_spaces(params.n_devices)

    @classmethod
    def agent_spaces(cls, params: OnlineParams) -> tuple[Box, Box]:
        return _make_spaces(1)

    @classmethod
    def lane_bytes(cls, params: OnlineParams) -> int:
        state_bytes = count_bytes(get_cell_layouts(params, 0) | get_statistics_layouts(params))
        return state_bytes + (4 * COLUMN_COUNT + 16) * params.n_devices

    @classmethod
    def get_observation_fields(cls, params: OnlineParams) -> list[ArraySpec]:
        return COLUMNS

    @classmethod
    def get_info_fields(cls, params: OnlineParams) -> list[ArraySpec]:
        agent_rewards = ArraySpec("agent_rewards", "The device's own reward", (params.n_devices,))
        return [*super().get_info_fields(params), agent_rewards]

    def allocate(self) -> OnlineState:
        params, n = self.params, self.params.n_devices
        cell = allocate_cells(params, self.n_lanes, allocate_traffic(params), 0)
        log = np.array(
            [cell.trace.slots, np.searchsorted(cell.trace.bounds, np.arange(len(cell.trace.slots)), "right") - 1]
        )
        return OnlineState(
            cell=cell,
            statistics=Statistics(
                sums=np.zeros((4, n), np.float32), **allocate_arrays(get_statistics_layouts(params), self.n_lanes)
            ),
            rewards=np.zeros((self.n_lanes, n)),
            periods=np.array(params.periods if params.has_simulated_traffic else (), np.int64),
            log=np.ascontiguousarray(log[:, np.argsort(log[0], kind="stable")]),
            warm_up_count=params.trace_warm_up * n,
        )

    @property
    def cell_state(self) -> CellState:
        return self.state.cell

    def agent_rewards(self) -> np.ndarray:
        return self.state.rewards.copy()

    def combine_rewards(self, agent_rewards: np.ndarray) -> np.ndarray:
        return agent_rewards.sum(axis=1)

    def get_events(self, env_index: int = 0) -> list[Event]:
        cell = self.cell_state
        redraw_layout(cell.constants, cell.traffic, self.state.periods, cell.cells["key"][env_index])
        return super().get_events(env_index)


def _make_spaces(device_count: int) -> tuple[Box, Box]:
    return Box(0, 1, (device_count * COLUMN_COUNT,), np.float32), Box(-1, 1, (device_count,), np.float32)
