"""``mtc/AlarmRelay-v0``: the agent is each device in turn, along one learning sequence."""

from typing import Any, NamedTuple

import numpy as np
import pydantic
from gymnasium import spaces

from mtc_envs.alarm.field import Field, allocate_field, is_in_range
from mtc_envs.alarm.parameters import MAX_MEMORY, FieldParams
from mtc_envs.alarm.wave import draw_signal, generate_wave
from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simulator import Simulator
from mtc_envs.core.streams import Bits, draw_bits, draw_integer, episode_key, stream, uniform

MAX_OBSERVED_HOP = 64  # later hops differ only in their block phase
SIGNAL, IS_ROOT, BLOCK_PHASE, HOP = range(-4, 0)  # indices in the observation, after the received bits
_FIELD, _ALARM, _LAST_DEVICE, _SIGNALS = range(4)  # random streams

RELAY_CONFIG = np.dtype(
    [("memory", np.int64), ("cycle", np.int64), ("episodes_per_field", np.int64), ("alarm_probability", np.float64)]
)
SEQUENCE = np.dtype(
    [
        ("field_key", np.uint64),
        ("node_count", np.int64),  # of the field's wave; 0 before the first field
        ("signal_stream", np.uint64),
        ("is_real", bool),
        ("last_node", np.int64),
        ("last_hop", np.int64),
        # The device that acts next.
        ("hop", np.int64),
        ("received", np.int64),
        ("signal", bool),
        ("correct", np.float64),  # NaN until the last device has acted
        # The devices so far, excluding the root, that are in range of the site, and their signals of 1.
        ("in_range_count", np.int64),
        ("in_range_one_count", np.int64),
    ],
    align=True,
)


class RelayParams(FieldParams):
    """The parameters of ``mtc/AlarmRelay-v0``."""

    memory: int = pydantic.Field(7, ge=2, le=MAX_MEMORY, description="Bits that a device receives and sends (K)")
    alarm_probability: float = pydantic.Field(0.5, ge=0, le=1, description="Probability that the alarm is real (θ = 1)")
    episodes_per_field: int = pydantic.Field(
        64, ge=1, le=10**9, description="Consecutive episodes that share a field and the tree of its wave"
    )

    def get_encoding(self) -> dict[str, Any]:
        return {"memory": self.memory, "the sum of blocks": sum(self.blocks)}

    def make_config(self) -> np.ndarray:
        """Return the values that kernels read, as an array of one ``RELAY_CONFIG``."""
        values = self.memory, sum(self.blocks), self.episodes_per_field, self.alarm_probability
        return np.array([values], RELAY_CONFIG)


class RelayState(NamedTuple):
    """The state of a batch of learning sequences."""

    config: np.ndarray  # (1,) of RELAY_CONFIG
    sequences: np.ndarray  # (num_envs,) of SEQUENCE
    trees: np.ndarray  # (num_envs, nodes): 2 × the index of the parent node, plus 1 if the device is in range
    paths: np.ndarray  # (num_envs, hops): whether each device is in range, from the last device back to the root
    field: Field


@kernel
def draw_episode(config: Any, seed: Bits, episode: int) -> tuple[Bits, Bits, bool]:
    """Return an episode's field key, its signal stream, and whether its alarm is real."""
    key, first_key = episode_key(seed, episode), episode_key(seed, episode - episode % config.episodes_per_field)
    is_real = uniform(stream(key, 0, _ALARM)) < config.alarm_probability
    return stream(first_key, 0, _FIELD), stream(key, 0, _SIGNALS), is_real


@kernel
def begin_episode(state: RelayState, env_index: int, seed: Bits, episode: int) -> None:
    sequence, tree, path = state.sequences[env_index], state.trees[env_index], state.paths[env_index]
    field_key, sequence.signal_stream, sequence.is_real = draw_episode(state.config[0], seed, episode)
    if sequence.node_count == 0 or field_key != sequence.field_key:
        sequence.field_key, sequence.node_count = field_key, _build_tree(state.field, field_key, tree)
    sequence.last_node = draw_integer(stream(episode_key(seed, episode), 0, _LAST_DEVICE), sequence.node_count)
    node_index, hop_count = sequence.last_node, 0
    while node_index > 0:
        node_index, path[hop_count] = tree[node_index] >> 1, tree[node_index] & 1
        hop_count += 1
    sequence.last_hop, sequence.hop, sequence.received, sequence.signal = hop_count, 0, 0, True
    sequence.correct, sequence.in_range_count, sequence.in_range_one_count = np.nan, 0, 0


@subroutine
def _build_tree(field: Field, key: Bits, tree: np.ndarray) -> int:
    site, node_count = generate_wave(field, key)
    for node_index in range(node_count):
        node = field.wave[node_index]
        tree[node_index] = 2 * node.sender + is_in_range(field, node.device, site)
    return node_count


@kernel
def step_device(state: RelayState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    sequence = state.sequences[env_index]
    sequence.received = pack_message(action)
    if sequence.hop == sequence.last_hop:
        sequence.correct = 1.0 * ((sequence.received & 1) == sequence.is_real)
        return sequence.correct, True, False
    sequence.hop += 1
    in_range = state.paths[env_index, sequence.last_hop - sequence.hop]
    bits = draw_bits(sequence.signal_stream, sequence.hop)
    sequence.signal = draw_signal(state.field.model[0], bits, sequence.is_real & in_range)
    sequence.in_range_count += in_range
    sequence.in_range_one_count += in_range & sequence.signal
    return 0.0, False, False


@kernel
def pack_message(bits: np.ndarray) -> int:
    """Return the integer whose bit i is ``bits[i]``."""
    message = 0
    for bit in range(len(bits)):
        message |= (bits[bit] > 0) << bit
    return message


@kernel
def encode_observation(config: Any, received: Any, signal: Any, hop: int, out: np.ndarray) -> None:
    """Write one device's observation to ``out[:K + 4]``. From Python, array arguments fill one column each."""
    for bit in range(config.memory):
        out[bit] = (received >> bit) & 1
    size = config.memory + 4
    out[size + SIGNAL], out[size + IS_ROOT] = signal, hop == 0
    out[size + BLOCK_PHASE], out[size + HOP] = hop % config.cycle / (config.cycle - 1), min(hop / MAX_OBSERVED_HOP, 1.0)


@kernel
def write_observation(state: RelayState, env_index: int, out: np.ndarray) -> None:
    sequence = state.sequences[env_index]
    encode_observation(state.config[0], sequence.received, sequence.signal, sequence.hop, out)


@kernel
def compute_metrics(state: RelayState, env_index: int) -> tuple[float, ...]:
    sequence = state.sequences[env_index]
    return sequence.correct, 1.0 * sequence.is_real, 1.0 * sequence.last_hop


@kernel
def write_step_info(state: RelayState, env_index: int, out: Any) -> None:
    sequence = state.sequences[env_index]
    out.reward_correct, out.alarm, out.estimate = sequence.correct == 1, sequence.is_real, sequence.received & 1
    out.acted_count, out.path_length = sequence.hop + (not np.isnan(sequence.correct)), sequence.last_hop + 1


class AlarmRelay(Simulator[RelayParams]):
    """Devices relay K bits each, so that the last one can estimate whether an alarm is real.

    An episode is one learning sequence, from the root to a reached device drawn uniformly. A step is one device on it.

    ## Action

    ``MultiBinary(K)``: the bits sent. Bit 0 is the estimate T; the policy defines the meaning of the others.

    ## Observation

    ``Box(0, 1, (K + 4,))``: the K bits received, the device's private signal, whether it is the root, its phase in the
    `blocks` from 0 to 1, and min(hop / 64, 1).

    ## Reward

    1 at the last device if its T equals the state θ; otherwise 0.

    ## Start

    The alarm is real with `alarm_probability`; otherwise the root was triggered falsely. The root's signal is 1 and it
    receives zeros. A field is used for `episodes_per_field` consecutive episodes, and a seed always starts a new one.

    ## End

    Terminated when the last device has acted.
    """

    Params = RelayParams
    dynamics = Dynamics(begin_episode, step_device, write_observation, compute_metrics, write_step_info)
    picture = "mtc_envs.alarm.rendering:RelayPicture"
    metrics = (
        Metric(
            "correct",
            "Whether the last device's estimate is correct; NaN if truncated before it acts",
            better="higher",
            headline=True,
        ),
        Metric("alarm", "Whether the alarm was real"),
        Metric("hops", "Hops from the root to the last device", "hops"),
    )

    @classmethod
    def spaces(cls, params: RelayParams) -> tuple[spaces.Box, spaces.MultiBinary]:
        return spaces.Box(0, 1, (params.memory + 4,), np.float32), spaces.MultiBinary(params.memory)

    @classmethod
    def get_observation_fields(cls, params: RelayParams) -> list[ArraySpec]:
        return [
            ArraySpec("received", "The K bits received; bit 0 is the sender's estimate", (params.memory,)),
            ArraySpec("signal", "The device's private signal"),
            ArraySpec("is_root", "1 at the root"),
            ArraySpec("block_phase", "The hop's phase in the `blocks`, from 0 to 1"),
            ArraySpec("hop", "min(hop / 64, 1)"),
        ]

    @classmethod
    def get_info_fields(cls, params: RelayParams) -> list[ArraySpec]:
        return [
            ArraySpec("reward_correct", "1 if the last device has acted and its estimate is correct"),
            ArraySpec("alarm", "Whether the alarm is real", (), bool),
            ArraySpec("estimate", "The estimate T of the device that acted; false at a reset", (), bool),
            ArraySpec("acted_count", "Devices that have acted so far", (), np.int64),
            ArraySpec("path_length", "Devices on the episode's path", (), np.int64),
        ]

    @classmethod
    def lane_bytes(cls, params: RelayParams) -> int:
        return SEQUENCE.itemsize + 5 * params.device_capacity

    def allocate(self) -> RelayState:
        shape = (self.n_lanes, self.params.device_capacity)
        return RelayState(
            config=self.params.make_config(),
            sequences=np.zeros(self.n_lanes, SEQUENCE),
            trees=np.zeros(shape, np.int32),
            paths=np.zeros(shape, bool),
            field=allocate_field(self.params),
        )
