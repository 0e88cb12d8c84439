"""Fitting a calendar and links, to a log or to the packets that a base station observed in a simulated cell."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from baselines.grant.calendar import Calendar
from baselines.grant.events import Events
from baselines.grant.followers import DeviceTimes
from baselines.grant.intervals import CONTEXT_COUNT, INTERVALS, NO_INTERVALS, make_hit_rates, update_hit_rates
from baselines.grant.links import LinkSettings, learn_links
from baselines.grant.periods import find_cell_periods, find_periods
from baselines.grant.ranking import observe_packet
from baselines.grant.selection_bias import add_empty_events, filter_by_base_rate, filter_by_timer_phase
from baselines.grant.slotted_log import SlottedLog, mask_distinct
from baselines.grant.tracking import APERIODIC_HISTORY, find_next_report
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.grant import GrantParams

MIN_HIT_RATE = 0.1  # a period whose grants would be used less often earns none
MIN_PROBABILITY = 0.25  # the same for a prediction that rests on less evidence than a fitted period


class DeviceStates(NamedTuple):
    """What has been learned about each device of a log, up to some packet."""

    period_models: np.ndarray  # (devices,) of PERIOD_MODEL
    tracks: np.ndarray  # (devices,) of TRACK
    aperiodic_times: np.ndarray  # (devices, APERIODIC_HISTORY)
    intervals: np.ndarray  # (devices,) of INTERVALS
    hit_rates: np.ndarray  # (devices, contexts)
    trial_counts: np.ndarray  # (devices, contexts)

    @classmethod
    def from_calendar(cls, calendar: Calendar) -> Self:
        """Return the states before any packet."""
        n_devices = len(calendar.tracks)
        aperiodic_times = np.full((n_devices, APERIODIC_HISTORY), -math.inf)
        intervals = np.array([NO_INTERVALS] * n_devices, INTERVALS)
        return cls(
            calendar.period_models, calendar.tracks.copy(), aperiodic_times, intervals, *make_hit_rates(n_devices)
        )


class LogFit(NamedTuple):
    """The part of a `TrafficModel` that only a log has."""

    slotted: SlottedLog
    periods: np.ndarray  # (devices,) of PERIOD, in seconds
    states: DeviceStates  # after the training part, for exact times
    times: np.ndarray  # of the model's aperiodic packets, in slots


@dataclass(frozen=True)
class TrafficModel:
    """A calendar, and the distinct aperiodic packets, sorted by slot, from which links are learned."""

    calendar: Calendar
    hit_rates: np.ndarray  # (devices, contexts); no rows for a simulated cell
    slots: np.ndarray
    devices: np.ndarray
    end_slots: np.ndarray | int  # where the recording ends: one for a log, and one for each packet of episodes
    log_fit: LogFit | None = None

    @classmethod
    def from_episodes(cls, packets: Any, params: GrantParams) -> Self:
        """Fit to the `packets` observed in a simulated cell, as `collect_packets` returns them."""
        horizon = packets.shape[1]
        stride = math.ceil(horizon / params.frame) * params.frame  # concatenated episodes keep the frame's phase
        episodes, offsets, devices = (axis.astype(np.int64) for axis in packets.coords)
        slots = episodes * stride + offsets
        periods = find_cell_periods(slots, devices, params.n_devices)
        calendar = Calendar.from_frame_clock(periods, offsets, devices, horizon, params.frame)
        mask = ~calendar.mask_reports(slots + 0.5, devices)
        hit_rates = np.zeros((0, CONTEXT_COUNT), np.float32)
        return cls(calendar, hit_rates, slots[mask], devices[mask], (episodes * stride + horizon)[mask])

    @classmethod
    def from_trace(cls, params: GrantParams) -> Self:
        """Fit to the training part of a trace, for a policy that observes only the slot of a packet."""
        assert params.log is not None
        slotted = SlottedLog.from_log(params.log, params.slot_seconds, train_on_all=params.trace_part == "all")
        return cls.from_log(slotted, observes_slots=True)

    @classmethod
    def from_log(cls, slotted: SlottedLog, observes_slots: bool = False) -> Self:
        """Fit to the training part of a log, for exact packet times or, with `observes_slots`, for their slots."""
        log, count, slot_seconds = slotted.log, slotted.training_count, slotted.slot_seconds
        slots, devices, times = slotted.slots[:count], log.device[:count], slotted.compute_times(0, count)
        periods = find_periods(log.seconds[:count], devices, len(log.names), slotted.resolution)
        starts = periods["start"] / slot_seconds
        calendar = Calendar.from_periods(periods, slot_seconds, slotted.resolution, slotted.resolution)
        states = DeviceStates.from_calendar(calendar)
        is_report, is_regular, is_scheduled = _train_devices(states, starts, times, devices)
        calendar, hit_rates = calendar.select_devices(is_scheduled), states.hit_rates
        if observes_slots:
            calendar = Calendar.from_periods(periods, slot_seconds, slotted.resolution, slot_seconds)
            calendar = calendar.select_devices(is_scheduled)
            slot_states = DeviceStates.from_calendar(calendar)
            _train_devices(slot_states, starts, slots + 0.5, devices)
            hit_rates = slot_states.hit_rates
        rows = np.flatnonzero(~(is_report & is_scheduled[devices] | is_regular))
        rows = rows[mask_distinct(slots[rows], devices[rows])]
        log_fit = LogFit(slotted, periods, states, times[rows])
        return cls(calendar, hit_rates, slots[rows], devices[rows], int(slots.max(initial=0)) + 1, log_fit)

    def learn_links(self, event_length: int, max_lag: int, settings: LinkSettings) -> pd.DataFrame:
        """Return the result of `learn_links` for events of `event_length` slots, corrected for a log's biases."""
        events = Events.from_packets(self.slots, self.devices, self.end_slots, len(self.calendar.tracks), event_length)
        rule, error_rate = settings.rule, settings.false_discovery_rate
        if rule != "tested" or self.log_fit is None:
            return learn_links(events, max_lag, rule, error_rate)
        links = learn_links(add_empty_events(events, self.slots), max_lag, rule, error_rate)
        tick = self.log_fit.slotted.compute_tick()
        links = filter_by_base_rate(links, self.slots, self.devices, event_length, error_rate, tick)
        if links.empty:
            return links
        periods = self.log_fit.states.period_models["period"]
        return filter_by_timer_phase(links, *self.group_training_packets(), periods, error_rate)

    def group_training_packets(self) -> tuple[DeviceTimes, DeviceTimes]:
        """Return the aperiodic packets, and all packets, of a log's training part."""
        assert self.log_fit is not None
        slotted, n_devices = self.log_fit.slotted, len(self.calendar.tracks)
        times, devices = slotted.compute_times(0, slotted.training_count), slotted.log.device[: slotted.training_count]
        aperiodic_packets = DeviceTimes.from_packets(self.log_fit.times, self.devices, n_devices)
        return aperiodic_packets, DeviceTimes.from_packets(times, devices, n_devices)


@kernel
def learn_from_packet(states: DeviceStates, device: int, time: float) -> tuple[bool, bool]:
    """Update a device's hit rates and state, and return the result of `observe_packet`."""
    model, track, intervals = states.period_models[device], states.tracks[device], states.intervals[device]
    update_hit_rates(model, track, intervals, states.hit_rates[device], states.trial_counts[device], time)
    return observe_packet(model, track, states.aperiodic_times[device], intervals, time)


def _train_devices(
    states: DeviceStates, starts: np.ndarray, times: np.ndarray, devices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Update `states`. Return the masks of `observe_packet`, and which devices' calendars hit enough after `starts`."""
    masks, counts = np.empty((2, len(times)), bool), np.zeros((2, len(starts)))
    _learn_from_packets(states, starts, times, devices, masks, counts)
    grant_counts, hit_counts = counts
    return masks[0], masks[1], hit_counts >= MIN_HIT_RATE * np.maximum(grant_counts, 1)


@compiled
def _learn_from_packets(
    states: DeviceStates,
    starts: np.ndarray,
    times: np.ndarray,
    devices: np.ndarray,
    masks: np.ndarray,
    counts: np.ndarray,
) -> None:
    for index, device in enumerate(devices):
        model, track, time = states.period_models[device], states.tracks[device], times[index]
        due = np.floor(states.intervals[device].last_time)
        while starts[device] - 1 < due < np.floor(time):
            due = find_next_report(model, track, due + 1)
            counts[0, device] += due <= time
            counts[1, device] += due == np.floor(time)
        masks[0, index], masks[1, index] = learn_from_packet(states, device, time)
