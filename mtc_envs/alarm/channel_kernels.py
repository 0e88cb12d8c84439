"""The kernels of ``mtc/AlarmChannel-v0``: one slot of the shared channel."""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.alarm.field import Field, Site, draw_device_count, draw_site, find_nearest_device, generate_devices
from mtc_envs.alarm.rules import PackedRules, apply_rule, get_estimate
from mtc_envs.alarm.wave import draw_signals, propagate_wave
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.streams import (
    Bits,
    draw_bernoulli,
    draw_bits,
    draw_integer,
    draw_normal,
    encode_probability,
    episode_key,
    stream,
    uniform,
)

NO_LEARNING, UNBOUNDED_MEMORY = 0, 16  # values of the memory action
ADMIT_PROBABILITIES = 2.0 ** (-np.arange(12) / 2)  # by barring level
LOAD_SCALE = 12  # the observed load is log2(offered load) / LOAD_SCALE
_SMOOTHING_RATE = 0.2
_FIELD, _INITIAL_LOAD, _DRIFT, _INCIDENT, _SITE, _SENDERS, _SIGNALS, _TRAFFIC, _CODES = range(9)  # random streams

CHANNEL_CONFIG = np.dtype(
    [(name, np.int64) for name in ("n_codes", "period", "hold_slots", "horizon", "barring")]
    + [(name, np.float64) for name in ("alarm_rate", "false_alarm_rate", "load_drift")]
    + [(name, np.float64) for name in ("delay_cost", "memory_cost", "log_min_load")]
)
CELL = np.dtype(
    [
        ("key", np.uint64),
        ("slot", np.int64),
        ("n_devices", np.int64),
        ("log_load", np.float64),
        # The most recent incident.
        ("start_slot", np.int64),  # -1 before the first
        ("memory_action", np.int64),
        ("is_real", bool),
        ("is_undelivered", bool),
        ("remaining_slots", np.int64),  # 0 if no incident is active
        ("root_phase", np.int64),
        # The base station's measurements of the last slot.
        ("idle_code_count", np.int64),
        ("delivering_code_count", np.int64),
        ("is_alarm_known", bool),
        ("admit_probability", np.float64),
        ("mean_idle_fraction", np.float64),
        ("mean_admit_probability", np.float64),
        # The outcome of the last slot, for the step info.
        ("slot_delivery_count", np.int64),
        ("slot_signalling_bits", np.float64),
        ("is_alarm_delivered", bool),
        # Sums over the episode.
        ("delivery_count", np.int64),
        ("alarm_count", np.int64),
        ("alarm_slots", np.int64),
        ("learned_fraction_sum", np.float64),
        ("signalling_bits", np.float64),
    ],
    align=True,
)


class ChannelState(NamedTuple):
    """The state of a batch of cells."""

    config: np.ndarray  # (1,) of CHANNEL_CONFIG
    cells: np.ndarray  # (num_envs,) of CELL
    yielding_counts: np.ndarray  # (num_envs, period): devices that yield in the most recent incident, by report phase
    sender_counts: np.ndarray  # (num_envs, n_codes), in the last slot
    delay_histograms: np.ndarray  # (num_envs, horizon + 1): delivered alarms, by delay in slots
    field: Field
    rules: PackedRules  # indexed by the memory action minus 1


@kernel
def begin_episode(state: ChannelState, env_index: int, seed: Bits, episode: int) -> None:
    config, cell = state.config[0], state.cells[env_index]
    cell.key, cell.slot = episode_key(seed, episode), 0
    cell.n_devices = draw_device_count(state.field, stream(cell.key, 0, _FIELD))
    cell.log_load = config.log_min_load * uniform(stream(cell.key, 0, _INITIAL_LOAD))
    cell.start_slot, cell.memory_action, cell.remaining_slots = -1, NO_LEARNING, 0
    cell.is_real, cell.is_undelivered, cell.is_alarm_known = False, False, False
    cell.idle_code_count, cell.delivering_code_count, cell.admit_probability = config.n_codes, 0, 1.0
    cell.mean_idle_fraction, cell.mean_admit_probability = 1 / math.e, 0.25
    cell.delivery_count, cell.alarm_count, cell.alarm_slots = 0, 0, 0
    cell.learned_fraction_sum, cell.signalling_bits = 0.0, 0.0
    cell.slot_delivery_count, cell.slot_signalling_bits, cell.is_alarm_delivered = 0, 0.0, False
    _clear_counts(state.sender_counts[env_index])
    _clear_counts(state.delay_histograms[env_index])


@kernel
def step_slot(state: ChannelState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    config, cell = state.config[0], state.cells[env_index]
    memory_action, is_reserved = int(action[0]), action[1] > 0
    admit_probability = ADMIT_PROBABILITIES[int(action[2]) if config.barring else 0]
    _update_load(config, cell)
    cell.slot_signalling_bits = _sample_incident(state, env_index, memory_action)
    _assign_codes(state, env_index, is_reserved, admit_probability)
    cell.slot_delivery_count = _resolve_codes(state, env_index, admit_probability)
    throughput, delay, signalling = _compute_reward_parts(config, cell)
    return throughput + delay + signalling, False, cell.slot == config.horizon


@kernel
def _compute_reward_parts(config: Any, cell: Any) -> tuple[float, float, float]:
    throughput = cell.slot_delivery_count / (config.n_codes / math.e)
    return throughput, -config.delay_cost * cell.is_undelivered, -config.memory_cost * cell.slot_signalling_bits


@kernel
def _update_load(config: Any, cell: Any) -> None:
    """Add a normal increment to the load's logarithm, and reflect it into [ln min_load, 0]."""
    width = -config.log_min_load
    if width > 0:
        depth = abs(cell.log_load + config.load_drift * draw_normal(stream(cell.key, cell.slot, _DRIFT)))
        cell.log_load = -depth if depth <= width else abs(depth % (2 * width) - width) - width


@kernel
def draw_incident_sample(cell: Any) -> float:
    """Return the uniform sample that decides whether an incident starts in the cell's next step."""
    return uniform(stream(cell.key, cell.slot, _INCIDENT))


@kernel
def _sample_incident(state: ChannelState, env_index: int, memory_action: int) -> float:
    """Start an incident if the slot draws one and none is active. Return its wave's bits per device in the field."""
    config, cell = state.config[0], state.cells[env_index]
    sample = draw_incident_sample(cell)
    if cell.remaining_slots > 0 or sample >= config.alarm_rate + config.false_alarm_rate:
        return 0.0
    cell.start_slot, cell.memory_action, cell.remaining_slots = cell.slot, memory_action, config.hold_slots
    cell.is_real = cell.is_undelivered = sample < config.alarm_rate
    cell.alarm_count += cell.is_real
    return _update_yielding_counts(state.field, state.rules, cell, state.yielding_counts[env_index])


@subroutine
def _update_yielding_counts(field: Field, rules: PackedRules, cell: Any, yielding_counts: np.ndarray) -> float:
    """Run the wave of a new incident, and return its bits per device in the field."""
    _, root, node_count, bit_count = run_incident_wave(field, rules, cell)
    period, learned_count = np.uint32(len(yielding_counts)), 0
    _clear_counts(yielding_counts)
    for node_index in range(node_count):
        node = field.wave[node_index]
        if get_estimate(node):
            learned_count += 1
            sends_reports = node_index > 0 or not cell.is_real  # the root of a real alarm sends none
            yielding_counts[_compute_phase(field.device_ids[node.device], period)] += sends_reports
    cell.root_phase = _compute_phase(field.device_ids[root], period)
    cell.learned_fraction_sum += cell.is_real * learned_count / cell.n_devices
    cell.signalling_bits += bit_count / cell.n_devices
    return float(bit_count / cell.n_devices)


@kernel
def _compute_phase(device_id: np.uint32, period: np.uint32) -> np.uint32:
    """Return `device_id` modulo `period`. In a loop this is several times faster than an integer division."""
    return np.uint32(device_id - period * int((device_id + 0.5) * (1 / period)))


@kernel
def run_incident_wave(field: Field, rules: PackedRules, cell: Any) -> tuple[Site, int, int, int]:
    """Fill `field` with the wave of the most recent incident. Return its site, root, node count and bits sent."""
    generate_devices(field, stream(cell.key, 0, _FIELD))
    site = draw_site(field, stream(cell.key, cell.start_slot, _SITE), cell.is_real & field.model[0].is_site_centred)
    root = find_nearest_device(field, site)
    if cell.memory_action == NO_LEARNING:
        return site, root, 0, 0
    node_count = propagate_wave(field, root, stream(cell.key, cell.start_slot, _SENDERS))
    draw_signals(field, site, cell.is_real, stream(cell.key, cell.start_slot, _SIGNALS))
    return site, root, node_count, apply_rule(field, node_count, rules, cell.memory_action - 1)


@kernel
def _assign_codes(state: ChannelState, env_index: int, is_reserved: bool, admit_probability: float) -> None:
    """Fill `sender_counts`. Due devices are exchangeable, so the first draws of a slot are the yielding devices'."""
    config, cell, sender_counts = state.config[0], state.cells[env_index], state.sender_counts[env_index]
    phase, is_incident_active = cell.slot % config.period, cell.remaining_slots > 0
    is_alarm_sent = is_incident_active & cell.is_real
    due_count = (cell.n_devices - 1 - phase) // config.period + 1 - (is_alarm_sent & (phase == cell.root_phase))
    yielding_count = state.yielding_counts[env_index, phase] if is_incident_active else 0

    traffic_stream, probability = stream(cell.key, cell.slot, _TRAFFIC), math.exp(cell.log_load) * admit_probability
    yielding_sender_count = _count_senders(traffic_stream, 0, yielding_count, probability)
    sender_count = yielding_sender_count + _count_senders(traffic_stream, yielding_count, due_count, probability)

    code_stream = stream(cell.key, cell.slot, _CODES)
    _clear_counts(sender_counts)
    sender_counts[0] = is_alarm_sent
    for sender in range(sender_count):
        min_code = np.int64(is_reserved | (sender < yielding_sender_count))
        code = min_code + draw_integer(draw_bits(code_stream, sender), config.n_codes - min_code)
        sender_counts[np.uint32(code)] += 1


@kernel
def _count_senders(traffic_stream: Bits, start: int, stop: int, probability: float) -> int:
    count, threshold = 0, encode_probability(probability)
    for device in range(start, stop):
        count += draw_bernoulli(draw_bits(traffic_stream, device), threshold)
    return count


@kernel
def _resolve_codes(state: ChannelState, env_index: int, admit_probability: float) -> int:
    """Deliver each code that has exactly one sender, and advance the slot. Return the periodic deliveries."""
    cell, sender_counts = state.cells[env_index], state.sender_counts[env_index]
    idle_count, delivering_count = 0, 0
    for code in range(len(sender_counts)):
        idle_count += sender_counts[code] == 0
        delivering_count += sender_counts[code] == 1
    cell.idle_code_count, cell.delivering_code_count = idle_count, delivering_count
    cell.admit_probability = admit_probability
    idle_fraction = (idle_count - (sender_counts[0] == 0)) / (len(sender_counts) - 1)  # without code 0
    cell.mean_idle_fraction += _SMOOTHING_RATE * (idle_fraction - cell.mean_idle_fraction)
    cell.mean_admit_probability += _SMOOTHING_RATE * (admit_probability - cell.mean_admit_probability)
    cell.slot += 1

    is_alarm_sent = cell.is_real & (cell.remaining_slots > 0)
    is_alarm_received = is_alarm_sent & (sender_counts[0] == 1)
    cell.alarm_slots += cell.is_undelivered
    cell.is_alarm_delivered = cell.is_undelivered & is_alarm_received
    if cell.is_alarm_delivered:
        cell.is_undelivered = False
        state.delay_histograms[env_index, cell.slot - cell.start_slot] += 1
    cell.is_alarm_known = is_alarm_sent & (not cell.is_undelivered)
    cell.remaining_slots -= (cell.remaining_slots > 0) & (not cell.is_undelivered)
    cell.delivery_count += delivering_count - is_alarm_received
    return int(delivering_count - is_alarm_received)


@kernel
def _clear_counts(counts: np.ndarray) -> None:
    for index in range(len(counts)):
        counts[index] = 0


@kernel
def write_observation(state: ChannelState, env_index: int, out: np.ndarray) -> None:
    cell, n_codes = state.cells[env_index], state.config[0].n_codes
    offered_load = -n_codes * math.log(max(cell.mean_idle_fraction, 0.01)) / cell.mean_admit_probability
    out[0], out[1] = cell.idle_code_count / n_codes, cell.delivering_code_count / n_codes
    out[2], out[3] = min(state.sender_counts[env_index, 0], 2) / 2, cell.admit_probability
    out[4], out[5] = min(math.log2(max(offered_load, 1.0)) / LOAD_SCALE, 1.0), cell.is_alarm_known


@kernel
def compute_metrics(state: ChannelState, env_index: int) -> tuple[float, ...]:
    cell = state.cells[env_index]
    delivered_alarm_count = cell.alarm_count - cell.is_undelivered
    return (
        cell.delivery_count / cell.slot,
        cell.alarm_slots / delivered_alarm_count if delivered_alarm_count else math.nan,
        1.0 * cell.alarm_count,
        1.0 * cell.alarm_slots,
        1.0 * cell.is_undelivered,
        cell.learned_fraction_sum / cell.alarm_count if cell.alarm_count else math.nan,
        cell.signalling_bits,
    )


@kernel
def write_step_info(state: ChannelState, env_index: int, out: Any) -> None:
    cell, sender_counts = state.cells[env_index], state.sender_counts[env_index]
    out.reward_throughput, out.reward_delay, out.reward_signalling = _compute_reward_parts(state.config[0], cell)
    out.deliveries, out.signalling_bits = cell.slot_delivery_count, cell.slot_signalling_bits
    out.load, out.admit_probability = math.exp(cell.log_load), cell.admit_probability
    has_incident_started = (cell.slot > 0) & (cell.start_slot == cell.slot - 1)
    out.alarm_started = has_incident_started & cell.is_real
    out.false_alarm_started = has_incident_started & (not cell.is_real)
    out.alarm_delivered, out.alarm_pending = cell.is_alarm_delivered, cell.is_undelivered
    for code in range(len(sender_counts)):
        out.sender_counts[code] = sender_counts[code]
