"""``mtc/UplinkGrant-v0``: a base station gives fast uplink grants to devices whose queues it cannot see."""

import numpy as np
from gymnasium import spaces

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.grant.dynamics import begin, measure, observe, step
from mtc_envs.grant.observation import get_observation_fields, observation_parts
from mtc_envs.grant.parameters import GrantParams
from mtc_envs.grant.simulator import CellSimulator
from mtc_envs.grant.state import CellState, allocate_cells, count_bytes, get_cell_layouts
from mtc_envs.grant.step_info import record
from mtc_envs.grant.traffic import build_traffic


class UplinkGrant(CellSimulator[GrantParams]):
    """The closed loop around Ali, Saad and Rajatheva, "A Directed Information Learning Framework for Event-Driven
    M2M Traffic Prediction". M devices generate periodic reports and bursts of event packets, or replay a `trace`.

    ## Action
    A score from -1 to 1 for each device. The G highest above `grant_threshold` get a grant; ties go to the lower
    index. A granted device sends its oldest packet at once. Other devices with a packet try random access: one that
    is alone on its preamble sends after `ra_delay` slots, and the rest back off. A packet is dropped at age D.

    ## Observation
    | part | size | meaning |
    |---|---|---|
    | `seen` | M × D | whether a device's packet of 1 to D slots ago has been received, in time or not |
    | `wasted` | M | whether its grant in the last slot was wasted |
    | `clock` | frame | without a trace: the slot within the frame, one-hot |
    | `recency` | M × `trace_history` | with a trace: the ages of its last packets received, also before the start |
    | `collisions` | 1 | the last slot's collisions, divided by `n_preambles` |

    ``split_observation`` separates the parts, and ``slots_since_heard`` decodes `recency`.

    ## Reward
    1 - latency / D for each packet that leaves with a latency below D, -`miss_cost` for each that is late or dropped,
    and -`waste_cost` for each grant to a device with no packet. `device_classes` set other deadlines and weights.

    ## Start
    The queues hold the packets of slot 0. A trace is replayed from ``options["start"]``, in slots from its first row,
    or else from a random slot.

    ## End
    Truncated after `horizon` slots.
    """

    Params = GrantParams
    dynamics = Dynamics(begin, step, observe, measure, record)
    state: CellState

    @classmethod
    def spaces(cls, params: GrantParams) -> tuple[spaces.Box, spaces.Box]:
        size = observation_parts(params).collisions.stop
        return spaces.Box(0, 1, (size,), np.float32), spaces.Box(-1, 1, (params.n_devices,), np.float32)

    @classmethod
    def lane_bytes(cls, params: GrantParams) -> int:
        state_bytes = count_bytes(get_cell_layouts(params, _get_history(params)))
        return state_bytes + 4 * observation_parts(params).collisions.stop + 8 * params.n_devices

    @classmethod
    def get_observation_fields(cls, params: GrantParams) -> list[ArraySpec]:
        return get_observation_fields(params)

    def allocate(self) -> CellState:
        return allocate_cells(self.params, self.n_lanes, build_traffic(self.params), _get_history(self.params))

    @property
    def cell_state(self) -> CellState:
        return self.state


def _get_history(params: GrantParams) -> int:
    return 0 if params.trace is None else params.trace_history
