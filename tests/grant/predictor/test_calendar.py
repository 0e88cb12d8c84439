from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines.grant.calendar import Calendar
from baselines.grant.periods import PERIOD, find_periods
from baselines.grant.tracking import APERIODIC_HISTORY, find_next_report, update_track
from tests.grant.predictor.logs import DAY, make_reports, make_uniform_times

SPAN = 14 * DAY


class Schedule(NamedTuple):
    slots: np.ndarray
    is_report: np.ndarray


def estimate_period(times, resolution=1e-6):
    times = np.unique(np.round(times / resolution) * resolution)
    return find_periods(times, np.zeros(len(times), int), 1, resolution)["period"][0]


def track_device(period, times, last_slot, tick=1e-6):
    """Return one device's schedule in slots of 10 s."""
    calendar = Calendar.from_periods(np.array([(period, 1.5, 1, 0.6, 0, 0, 0)], PERIOD), 10, 1e-6, tick)
    times = (np.sort(times) // tick + 0.5) * tick / 10
    is_report = calendar.mask_reports(times, np.zeros(len(times), int))
    model, track = calendar.period_models.view(np.recarray)[0], calendar.tracks.view(np.recarray)[0]
    aperiodic_times, slots, next_slot = np.full(APERIODIC_HISTORY, -np.inf), [], 0
    for time in [*times.tolist(), last_slot]:
        while (due := find_next_report(model, track, next_slot)) <= min(time, last_slot):
            slots.append(due)
            next_slot = due + 1
        update_track(model, track, aperiodic_times, time)
        next_slot = int(time) + 1
    return Schedule(np.array(slots), is_report)


@pytest.mark.parametrize("resolution", [1e-6, 1])
@pytest.mark.parametrize("wander", [False, True])
@pytest.mark.parametrize(("period", "events"), [(5, 0), (17.3, 0.3), (900.2, 0), (900.2, 5), (3694, 1), (DAY, 2)])
def test_a_period_is_found_among_missing_reports_and_event_packets(period, events, wander, resolution):
    rng, span = np.random.default_rng(0), min(1000 * period, 40 * DAY)
    for _ in range(5):
        times = make_reports(rng, period, span, wander=wander)
        times = np.append(times, make_uniform_times(rng, int(events * len(times)), span))
        assert estimate_period(times, resolution) == pytest.approx(period, abs=0.2, rel=0)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(2, DAY), st.floats(0, 0.6), st.integers(0, 1000))
def test_the_period_found_is_never_a_multiple_or_a_fraction_of_the_true_one(period, missing, seed):
    times = make_reports(np.random.default_rng(seed), period, 200 * period, jitter=period / 1000, missing=missing)
    assert estimate_period(times) == pytest.approx(period, rel=1e-3)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize(
    ("period", "jitter", "resolution"),
    [(2.5, 0, 1), (3.3, 0, 1), (4.5, 0, 1), (2, 0.3, 1e-3), (3, 0.3, 1e-3), (3, 0.3, 1)],
)
def test_a_period_near_its_jitter_or_the_clocks_tick_is_not_reported_as_a_multiple(period, jitter, resolution, missing):
    rng = np.random.default_rng(0)
    for _ in range(5):
        times = make_reports(rng, period, 400 * period, jitter, missing)
        assert estimate_period(times, resolution) == pytest.approx(period, rel=2e-3)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("period", "count", "wander"), [(2, 600, True), (3, 600, True), (2, 90, False), (3, 50, True)])
def test_a_period_near_its_jitter_is_found_in_few_reports_or_when_the_jitter_accumulates(
    period, count, wander, missing
):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_period(make_reports(rng, period, count * period, 0.3, missing, wander), 1e-3) for _ in range(8)
    ]
    assert [estimate for estimate in estimates if estimate] == pytest.approx(
        [period] * np.count_nonzero(estimates), rel=0.05
    )
    assert np.count_nonzero(estimates) >= (7 if missing else 8)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("period", [72, 80, 90, 103.7])
def test_a_period_between_one_and_two_ticks_is_found(period, missing):
    times = make_reports(np.random.default_rng(0), period, 1000 * period, 0.3, missing)
    assert estimate_period(times, resolution=60) == pytest.approx(period, rel=2e-3)


@pytest.mark.parametrize(("count", "missing"), [(25, 0), (60, 0), (200, 0.1), (200, 0.2)])
@pytest.mark.parametrize("period", [66, 72, 78])
def test_a_period_slightly_above_one_tick_is_not_reported_as_the_tick(period, count, missing):
    rng = np.random.default_rng(0)
    estimates = [estimate_period(make_reports(rng, period, count * period, 0.3, missing), 60) for _ in range(3)]
    assert all(estimate == pytest.approx(period, rel=0.02) or (count == 25 and not estimate) for estimate in estimates)


@pytest.mark.parametrize("jitter", [0, 0.3])
@pytest.mark.parametrize("missing", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("period", [1.3, 1.5, 1.7, 1.9])
def test_a_period_under_two_ticks_with_heavy_loss_is_not_reported_as_its_alias(period, missing, jitter):
    times = make_reports(np.random.default_rng(0), period, 1000 * period, jitter, missing)
    assert estimate_period(times, resolution=1) in (0, pytest.approx(period, rel=0.01))


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("before", "after"), [(3600, 11), (11, 3600), (60, 120), (60, 30), (60, 66)])
def test_the_period_after_a_change_is_reported(before, after, missing):
    rng = np.random.default_rng(0)
    for count in (80, 500):
        times = np.cumsum([before] * 500 + [after] * count) + rng.normal(0, 0.2, 500 + count)
        assert estimate_period(times[rng.random(len(times)) >= missing]) == pytest.approx(after, abs=0.05)


@pytest.mark.parametrize(("spacing", "count", "probability"), [(0.02, 3, 0.7), (2, 3, 0.7), (0.1, 3, 1), (1, 12, 1)])
def test_reports_that_are_repeated_or_sent_in_batches_have_their_period(spacing, count, probability):
    rng = np.random.default_rng(0)
    times = make_reports(rng, 600.3, 2 * DAY, jitter=0.05, missing=0.1)[:, None] + spacing * np.arange(count)
    is_sent = (rng.random(times.shape) < probability) | (np.arange(count) == 0)
    assert estimate_period(times[is_sent]) == pytest.approx(600.3, abs=0.01)


def test_a_burst_at_the_end_of_a_log_is_no_change_of_period():
    assert estimate_period(np.append(600.0 * np.arange(100), 59_500 + 2.0 * np.arange(20))) == pytest.approx(600)


APERIODIC = {
    "even bursts": lambda rng, n: (
        make_uniform_times(rng, n // 20 + 5, 30 * SPAN)[:, None] + 120 * np.arange(20)
    ).ravel(),
    "poisson": lambda rng, n: make_uniform_times(rng, n, SPAN),
    "bursts": lambda rng, n: (
        make_uniform_times(rng, n // 5, SPAN)[:, None] + rng.exponential(20, (n // 5, 5)).cumsum(1)
    ).ravel(),
    "by day": lambda rng, n: rng.integers(14, size=n) * DAY + rng.normal(DAY / 2, 7200, n),
    "repeats": lambda rng, n: (make_uniform_times(rng, n // 3, SPAN)[:, None] + [0, 5, 10]).ravel(),
    "dead time": lambda rng, n: np.cumsum(60 + rng.exponential(SPAN / n, n)),
    "heavy tail": lambda rng, n: np.cumsum(rng.lognormal(3, 2, n)),
}


@pytest.mark.parametrize("resolution", [1e-6, 1, 60])
@pytest.mark.parametrize("kind", APERIODIC)
def test_a_device_without_a_period_is_given_none(kind, resolution):
    rng = np.random.default_rng(0)
    assert not any(estimate_period(APERIODIC[kind](rng, n), resolution) for n in (10, 40, 200, 3000) for _ in range(10))


def test_a_daily_report_is_found_among_events_that_also_keep_daily_hours():
    rng = np.random.default_rng(0)
    for _ in range(10):
        by_day = rng.integers(30, size=200) * DAY + rng.normal(DAY / 2, 7200, 200)
        assert estimate_period(np.append(make_reports(rng, DAY, 30 * DAY, missing=0.2), by_day)) == pytest.approx(
            DAY, abs=1
        )


@pytest.mark.parametrize(("packets", "missing"), [(10, 0), (100, 0), (300, 0.25)])
def test_a_device_that_sends_at_every_tick_has_the_tick_as_its_period(packets, missing):
    assert estimate_period(make_reports(np.random.default_rng(0), 60, 60 * packets, 0, missing), resolution=60) == 60


def test_one_burst_in_a_long_log_is_no_period():
    assert not find_periods(np.append(np.arange(20.0), 1000), np.arange(21) // 20, 2, 1)["period"].any()


def test_grants_count_from_the_last_report_and_not_from_an_event_packet():
    schedule = track_device(100, [5, 105, 150, 305, 333], last_slot=55)
    assert schedule.slots.tolist() == [10, 20, 30, 40, 50]
    assert schedule.is_report.tolist() == [False, True, False, True, False]


def test_a_device_that_restarts_is_followed_in_its_new_phase():
    schedule = track_device(100, np.append(5 + 100 * np.arange(10), 1045 + 100 * np.arange(10)), last_slot=199)
    assert schedule.slots[-5:].tolist() == [154, 164, 174, 184, 194]


def test_packets_from_a_slot_on_change_no_grant_up_to_that_slot():
    rng = np.random.default_rng(0)
    times = np.append(make_reports(rng, 37.3, 3000), make_uniform_times(rng, 40, 3000))
    expected = track_device(37.3, times, last_slot=300).slots
    assert len(expected) > 50
    for slot in range(0, 300, 7):
        changed = track_device(
            37.3, np.append(times[times < 10 * slot], 10 * slot + make_uniform_times(rng, 9, 50)), 300
        ).slots
        assert changed[changed <= slot].tolist() == expected[expected <= slot].tolist()


def test_a_device_that_stops_gets_no_more_grants():
    assert len(track_device(100, 5 + 100 * np.arange(10), last_slot=10**9).slots) < 20


@pytest.mark.parametrize("period", [900.2, 1199.7, 3694])
def test_the_phase_within_a_slot_is_followed_from_integer_slots_alone(period):
    times = make_reports(np.random.default_rng(0), period, 1000 * period)
    schedule = track_device(period, times, int(times[-1] // 10), tick=10)
    assert np.isin(times // 10, schedule.slots).mean() >= 0.85
    assert np.isin(schedule.slots, times // 10).mean() >= 0.45
