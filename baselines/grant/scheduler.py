"""One slot of a predictive base station for a batch of cells: decode the new packets, then score the devices."""

import math
from typing import NamedTuple

import numpy as np

from baselines.grant.calendar import Calendar
from baselines.grant.intervals import CONTEXT_COUNT, INTERVALS, NO_INTERVALS
from baselines.grant.links import LinkIndex
from baselines.grant.ranking import LinkScores, apply_links, observe_packet, score_device, score_fixed_device
from baselines.grant.scores import get_idle_score
from baselines.grant.tracking import APERIODIC_HISTORY, TRACK, update_track
from mtc_envs.core.bitsets import ONE, count_words, pack_bits
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.simd import WORD, find_lowest_bit, mask_greater
from mtc_envs.grant import NEVER, GrantParams, observation_parts, slots_since_heard
from mtc_envs.grant.observation import encode_age

_CONSTANTS = np.dtype(
    [(name, np.int64) for name in ("deadline", "timing_offset", "frame", "history")] + [("idle_score", float)]
)
_NOT_DUE = np.iinfo(np.int32).max


class _Model(NamedTuple):
    """The fitted model, and the layout of an observation."""

    constants: np.ndarray  # (1,) of _CONSTANTS; `timing_offset` is where the clock or the packet ages begin
    period_models: np.ndarray  # (devices,) of PERIOD_MODEL
    masks: np.ndarray  # (2, words): the bits of `seen`, and those of them that are older than one slot
    new_bits: np.ndarray  # scratch: the indices of the bits of `seen` that are new
    links: LinkScores
    context_scores: np.ndarray  # (devices, contexts); no rows without a trace
    min_scores: np.ndarray  # (contexts,), all the idle score


class SchedulerState(NamedTuple):
    """The policy state of a batch of episodes. Slots count from its creation, in phase with the frame clock."""

    slot: np.ndarray  # (envs,)
    seen: np.ndarray  # (envs, words): the previous observation's `seen`
    tracks: np.ndarray  # (envs, devices, fields) of floats, each row a TRACK
    due: np.ndarray  # (envs, devices padded to words): the device requests no grant before this slot
    upcoming: np.ndarray  # (envs, slots × devices): a ring buffer of the next slots' scores
    aperiodic_times: np.ndarray  # (envs, devices, APERIODIC_HISTORY); empty without a trace, where phases are fixed
    intervals: np.ndarray  # (envs, devices, fields) of floats, each row an INTERVALS; empty without a trace
    last_slots: np.ndarray  # (envs, devices): the slot of each device's latest packet; empty without a trace


class Scheduler:
    """Applies the rule of `baselines.grant.ranking` to observations."""

    def __init__(
        self,
        params: GrantParams,
        calendar: Calendar,
        links: LinkIndex,
        link_scores: np.ndarray,
        context_scores: np.ndarray,
    ) -> None:
        self._params, self._calendar, self._parts = params, calendar, observation_parts(params)
        self._idle_score, self._has_trace = get_idle_score(params), params.trace is not None
        timing = (0, params.trace_history) if self._has_trace else (params.frame, 0)
        bits = np.arange(self._parts.seen.stop)
        self._model = _Model(
            constants=np.array([(params.deadline, self._parts.wasted.stop, *timing, self._idle_score)], _CONSTANTS),
            period_models=calendar.period_models,
            masks=pack_bits(np.array([bits >= 0, bits % params.deadline > 0]), count_words(len(bits))),
            new_bits=np.empty(len(bits), np.uint32),
            links=LinkScores.from_index(links, link_scores, self._idle_score),
            context_scores=context_scores,
            min_scores=np.full(CONTEXT_COUNT, self._idle_score),
        )

    def make_state(self, observations: np.ndarray) -> SchedulerState:
        """Return a state from `observations` alone: the fitted phases or, with a trace, the latest packets."""
        n_envs, n_devices, has_trace = len(observations), self._params.n_devices, self._has_trace
        state = SchedulerState(
            slot=np.zeros(n_envs, np.int64) if has_trace else observations[:, self._parts.clock].argmax(axis=1),
            seen=np.zeros((n_envs, self._model.masks.shape[1]), np.uint64),
            tracks=np.tile(self._calendar.tracks.view(float).reshape(n_devices, -1), (n_envs, 1, 1)),
            due=np.full((n_envs, count_words(n_devices) * WORD), _NOT_DUE, np.int32),
            upcoming=np.full((n_envs, self._model.links.ring_size), self._idle_score),
            aperiodic_times=np.full((n_envs, n_devices, APERIODIC_HISTORY * has_trace), -math.inf),
            intervals=np.tile(NO_INTERVALS, (n_envs, n_devices * has_trace, 1)),
            last_slots=np.full((n_envs, n_devices * has_trace), -NEVER),
        )
        state.due[:, :n_devices] = -1
        if has_trace:
            ages = slots_since_heard(observations, self._params)
            _observe_history(self._model, _view_records(state), observations, ages)
        return state

    def compute_scores(self, observations: np.ndarray, state: SchedulerState) -> np.ndarray:
        """Return scores of shape (envs, devices), and update `state`.

        An observation that is inconsistent with the previous one starts a new episode.
        """
        scores, is_consistent = self._advance_slot(observations, state)
        if not is_consistent.all():
            new_state = self.make_state(observations[~is_consistent])
            scores[~is_consistent] = self._advance_slot(observations[~is_consistent], new_state)[0]
            for array, new_rows in zip(state, new_state, strict=True):
                array[~is_consistent] = new_rows
        return scores

    def _advance_slot(self, observations: np.ndarray, state: SchedulerState) -> tuple[np.ndarray, np.ndarray]:
        scores = np.empty((len(observations), self._params.n_devices), np.float32)
        is_consistent = np.empty(len(observations), bool)
        _advance_batch(self._model, _view_records(state), observations, scores, is_consistent)
        return scores, is_consistent


def _view_records(state: SchedulerState) -> SchedulerState:
    """Return `state` with record views. It stores plain floats, which NumPy copies many times faster than records."""
    return state._replace(tracks=state.tracks.view(TRACK)[..., 0], intervals=state.intervals.view(INTERVALS)[..., 0])


@compiled
def _advance_batch(
    model: _Model, state: SchedulerState, observations: np.ndarray, scores: np.ndarray, is_consistent: np.ndarray
) -> None:
    deadline, n_devices = np.uint32(model.constants[0].deadline), scores.shape[1]
    ring_slots = np.uint32(state.upcoming.shape[1] // n_devices)
    for env_index in range(len(observations)):
        slot, observation = state.slot[env_index], observations[env_index]
        row = int(np.uint32(slot) % ring_slots) * n_devices
        new_count, is_superset = _find_new_packets(model, state.seen[env_index], observation)
        for index in range(new_count - 1, -1, -1):  # each device's oldest first
            device, age = model.new_bits[index] // deadline, int(model.new_bits[index] % deadline) + 1
            if not _observe_packet(model, state, env_index, device, slot - age):
                apply_links(model.links, state.upcoming[env_index], row, device, age)
        current = state.upcoming[env_index, row : row + n_devices]
        for device in range(n_devices):
            scores[env_index, device], current[device] = current[device], model.constants[0].idle_score
        _score_due_devices(model, state, env_index, scores[env_index])
        is_consistent[env_index] = is_superset and _is_timing_consistent(model, state, env_index, observation)
        state.slot[env_index] += 1


@kernel
def _find_new_packets(model: _Model, previous: np.ndarray, observation: np.ndarray) -> tuple[int, bool]:
    """List the new bits of `seen`. Return their count, and whether all unexpired `previous` bits are still set."""
    new_count, carry, missing = 0, np.uint64(0), np.uint64(0)
    for word in range(len(previous)):
        seen = _pack_word(observation, word * WORD) & model.masks[0, word]
        shifted = (previous[word] << ONE | carry) & model.masks[1, word]
        previous[word], carry = seen, previous[word] >> np.uint64(WORD - 1)
        new, missing = seen & ~shifted, missing | shifted & ~seen
        while new:
            model.new_bits[np.uint64(new_count)] = word * WORD + find_lowest_bit(new)
            new_count, new = new_count + 1, new & (new - ONE)
    return new_count, not missing


@kernel
def _pack_word(observation: np.ndarray, start: int) -> np.uint64:
    if start + WORD <= len(observation):
        return mask_greater(observation, start, 0.5)
    word = np.uint64(0)
    for offset in range(len(observation) - start):
        word |= np.uint64(observation[start + offset] > 0.5) << np.uint64(offset)
    return word


@kernel
def _observe_packet(model: _Model, state: SchedulerState, env_index: int, device: int, slot: int) -> bool:
    """Track a packet generated in `slot`, and return whether it is a periodic report."""
    period_model = model.period_models[device]
    track, aperiodic_times = state.tracks[env_index, device], state.aperiodic_times[env_index, device]
    if not state.intervals.size:
        return update_track(period_model, track, aperiodic_times, slot + 0.5) > 0
    state.last_slots[env_index, device], state.due[env_index, device] = slot, -1
    intervals = state.intervals[env_index, device]
    is_report, is_regular = observe_packet(period_model, track, aperiodic_times, intervals, slot + 0.5)
    return is_report or is_regular


@kernel
def _score_due_devices(model: _Model, state: SchedulerState, env_index: int, scores: np.ndarray) -> None:
    slot, due = state.slot[env_index], state.due[env_index]
    for first in range(0, len(due), WORD):
        pending = ~mask_greater(due, first, slot)
        while pending:
            device, pending = first + find_lowest_bit(pending), pending & (pending - ONE)
            period_model, track = model.period_models[device], state.tracks[env_index, device]
            if state.intervals.size:
                intervals, context_scores = state.intervals[env_index, device], model.context_scores[device]
                score, next_slot = score_device(period_model, track, intervals, context_scores, model.min_scores, slot)
            else:
                score, next_slot = score_fixed_device(period_model, track, slot)
            scores[device], due[device] = max(scores[device], score), min(next_slot, _NOT_DUE)


@kernel
def _is_timing_consistent(model: _Model, state: SchedulerState, env_index: int, observation: np.ndarray) -> bool:
    """Return whether the observation's clock, or its ages of the latest packets, match `state`."""
    constants, slot = model.constants[0], state.slot[env_index]
    if constants.frame:
        return observation[constants.timing_offset + np.uint32(slot) % np.uint32(constants.frame)] == 1
    for device, last_slot in enumerate(state.last_slots[env_index]):
        if observation[constants.timing_offset + device * constants.history] != np.float32(
            encode_age(slot - last_slot)
        ):
            return False
    return True


@compiled
def _observe_history(model: _Model, state: SchedulerState, observations: np.ndarray, ages: np.ndarray) -> None:
    """Track the packets of these `ages`, oldest first, except those in `seen`, which the next step tracks."""
    deadline = model.constants[0].deadline
    for env_index in range(len(ages)):
        for device in range(ages.shape[1]):
            for index in range(ages.shape[2] - 1, -1, -1):
                age = ages[env_index, device, index]
                if 0 < age < NEVER and not (age <= deadline and observations[env_index, device * deadline + age - 1]):
                    _observe_packet(model, state, env_index, device, -age)
