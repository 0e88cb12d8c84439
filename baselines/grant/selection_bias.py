"""Corrections to the test of a link in a log, whose events start only at packets and so are no uniform sample of time.

In a simulated cell many devices start events, and each one's events are a control for the others. A log may have one.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from baselines.grant.events import Events
from baselines.grant.followers import DeviceTimes, count_followers

_MAX_EMPTY_EVENTS = 64  # enough to detect a deterministic link, too few to link all devices that are idle at night
_GAP_QUANTILE = 0.99  # longer gaps are nights or outages, and are clipped to this quantile


def add_empty_events(events: Events, slots: np.ndarray) -> Events:
    """Add as events some of the empty windows between the packets at `slots`.

    A device that starts every event has zero variance, so its DI is zero even if another always follows it.
    """
    empty_window_count = np.maximum(np.diff(slots) // events.length - 1, 0).sum()
    return replace(events, count=events.count + min(int(empty_window_count), _MAX_EMPTY_EVENTS))


def filter_by_base_rate(
    links: pd.DataFrame, slots: np.ndarray, devices: np.ndarray, length: int, error_rate: float, tick: float
) -> pd.DataFrame:
    """Return the links whose `probability` exceeds the target's base rate, by a Bonferroni-corrected binomial test.

    A device with a dead time after each packet is absent from the events that it starts, so it seems to follow others.
    Packets fall only on the clock's ticks, `tick` slots apart, so the base rate is that of a slot with the most ticks.
    """
    from scipy.special import betainc

    if links.empty:
        return links
    gaps, packet_counts = np.diff(slots), np.bincount(devices)
    n_slots = 1 + np.minimum(gaps, np.quantile(gaps[gaps > 0], _GAP_QUANTILE)).sum()
    max_tick_count = math.ceil(1 / tick - 1e-6)
    base_rate = np.minimum(packet_counts / n_slots * tick * max_tick_count, 1)[links["target"]]
    trials = (
        packet_counts[links["source"]] * (length - 1 - links["lag"]) / length
    )  # the packets that leave room for the lag
    successes = trials * links["probability"]
    p_value = betainc(successes, trials - successes + 1, base_rate)
    return links[p_value * np.count_nonzero(packet_counts) ** 2 * length <= error_rate].reset_index(drop=True)


def filter_by_timer_phase(
    links: pd.DataFrame, sources: DeviceTimes, targets: DeviceTimes, periods: np.ndarray, error_rate: float
) -> pd.DataFrame:
    """Return the links whose targets follow at the lag significantly more often than one period earlier or later.

    Two independent timers keep their offset for many periods, so it looks like a link, but is there in any period.
    `periods` are in slots, and zero for a device that has none.
    """
    from scipy.special import betainc

    source_periods, target_periods = periods[links["source"]], periods[links["target"]]
    shifts = np.where(target_periods > 0, target_periods, source_periods)
    timed_links, is_kept = links[shifts > 0], shifts == 0
    trials, successes, _ = count_followers(timed_links, sources, targets)
    controls = (count_followers(timed_links, sources, targets, sign * shifts[shifts > 0])[1] for sign in (-1, 1))
    p_value = betainc(successes, trials - successes + 1, np.maximum(*controls) / trials)
    is_kept[shifts > 0] = p_value * len(periods) ** 2 * links["lag"].max() <= error_rate
    return links[is_kept].reset_index(drop=True)
