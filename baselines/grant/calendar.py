"""The calendar: in which slots each device's periodic reports are expected. It serves simulated and real devices."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from baselines.grant.periods import group_by_device
from baselines.grant.tracking import APERIODIC_HISTORY, NO_ANCHOR, PERIOD_MODEL, TRACK, update_track
from mtc_envs.core.compilation import compiled

_STOP_PROBABILITY = 1e-3  # a device has stopped once its consecutive lost reports are this improbable
_TIME_ERROR_TICKS = 0.4  # keeps an anchor off a tick's edges, where a slow drift would cause repeated misses


@dataclass(frozen=True)
class Calendar:
    """A `PERIOD_MODEL` and an initial `TRACK` for each device, with times in slots."""

    period_models: np.ndarray
    tracks: np.ndarray

    @classmethod
    def from_periods(cls, periods: np.ndarray, slot: float, resolution: float, tick: float) -> Self:
        """Convert `periods` found at `resolution`, for packet times known to within `tick`. All are in seconds."""
        period_models = np.zeros(len(periods), PERIOD_MODEL)
        period_models["period"] = periods["period"] / slot
        period_models["gate"] = (periods["tolerance"] + tick - resolution) / slot
        period_models["time_error"] = _TIME_ERROR_TICKS * tick / slot
        # A tick above the jitter hides it, and the anchor must then find its phase within the tick from few packets.
        period_models["gain"] = np.where(tick > np.maximum(periods["tolerance"], resolution), 1, periods["gain"])
        max_missing = np.ceil(math.log(_STOP_PROBABILITY) / np.log1p(-np.clip(periods["delivery_ratio"], 0.1, 0.8)))
        period_models["timeout"] = np.maximum((max_missing + 0.5) * period_models["period"], 2)
        return cls(period_models, np.array([NO_ANCHOR] * len(periods), TRACK))

    @classmethod
    def from_frame_clock(
        cls, periods: np.ndarray, slots: np.ndarray, devices: np.ndarray, horizon: int, frame: int
    ) -> Self:
        """Fit devices that follow the cell's frame clock: integer periods, and a phase that never changes.

        `periods` are in slots, and `slots` and `devices` are the packets of many episodes of `horizon` slots.
        """
        period_models, tracks = np.zeros(len(periods), PERIOD_MODEL), np.zeros(len(periods), TRACK)
        period_models["gate"], period_models["timeout"], tracks["lock_duration"] = 0.25, math.inf, math.inf
        period_models["gain"] = 1
        order, bounds = group_by_device(devices, len(periods))
        for device in np.flatnonzero(periods):
            packet_counts = np.bincount(slots[order[bounds[device] : bounds[device + 1]]], minlength=horizon)
            period, phase = (1, 0) if periods[device] == 1 else _find_best_phase(packet_counts, frame)
            period_models["period"][device] = period
            tracks["anchor"][device] = phase + 0.5 - period * 2**20  # before any packet
        return cls(period_models, tracks)

    def select_devices(self, mask: np.ndarray) -> Self:
        """Return a copy in which only the devices in `mask` have a period."""
        period_models = self.period_models.copy()
        period_models["period"][~mask] = 0
        return type(self)(period_models, self.tracks)

    def mask_reports(self, times: np.ndarray, devices: np.ndarray) -> np.ndarray:
        """Return which packets, sorted by `times` in slots, are periodic reports."""
        is_report = np.empty(len(times), bool)
        aperiodic_times = np.full((len(self.tracks), APERIODIC_HISTORY), -math.inf)
        _track_packets(self.period_models, self.tracks.copy(), aperiodic_times, times, devices, is_report)
        return is_report


def _find_best_phase(packet_counts: np.ndarray, frame: int) -> tuple[int, int]:
    """Return the divisor of `frame` and the phase that diverge most from a uniform phase, or (0, 0).

    Episodes that end in mid-frame hide some reports, so `find_cell_periods` can return a multiple of the true period.
    """
    from scipy.special import rel_entr

    best, max_divergence = (0, 0), 1e-9
    for period in np.flatnonzero(frame % np.arange(1, frame + 1) == 0) + 1:
        phases = np.arange(len(packet_counts)) % period
        observed = np.bincount(phases, packet_counts) / packet_counts.sum()
        uniform = np.bincount(phases) / len(packet_counts)
        divergence = np.where(observed > uniform, rel_entr(observed, uniform) + rel_entr(1 - observed, 1 - uniform), 0)
        if divergence.max() > max_divergence:
            best, max_divergence = (int(period), int(divergence.argmax())), divergence.max()
    return best


@compiled
def _track_packets(
    models: np.ndarray,
    tracks: np.ndarray,
    aperiodic_times: np.ndarray,
    times: np.ndarray,
    devices: np.ndarray,
    is_report: np.ndarray,
) -> None:
    for index, device in enumerate(devices):
        is_report[index] = update_track(models[device], tracks[device], aperiodic_times[device], times[index]) > 0
