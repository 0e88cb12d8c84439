"""Patterns of real logs: changing periods, clock steps, queueing, bursts, and synchronized or drifting timers."""

import numpy as np
import pytest

from baselines import evaluate, predict_log
from baselines.grant.links import LinkIndex, LinkSettings
from baselines.grant.logs.backtest import run_backtest
from baselines.grant.slotted_log import SlottedLog
from baselines.grant.traffic_model import TrafficModel
from mtc_envs.grant import read_log
from tests.grant.predictor.logs import DAY, make_log, make_reports, make_uniform_times


def make_changing_log(rng, position=0.4):
    count = int(1000 * position)
    return {"meter": np.cumsum([1800] * count + [13] * (1000 - count))}


def make_stepping_log(rng):
    steps = np.cumsum(np.where(rng.random(1000) < 0.01, rng.uniform(20, 280, 1000), 0))
    return {"meter": (300 * np.arange(1000) + steps + rng.normal(0, 0.2, 1000))[rng.random(1000) > 0.1]}


def make_queued_log(rng):
    times = {name: 5 * np.arange(800) + rng.uniform(0, 5) + rng.exponential(0.8, 800) for name in "abc"}
    times = {name: values[rng.random(800) > 0.2] for name, values in times.items()}
    return {name: np.append(values, values[rng.random(len(values)) < 0.2] + 0.5) for name, values in times.items()}


def make_bursty_log(rng):
    starts = np.floor(make_uniform_times(rng, 50, DAY))
    return {"shock": (starts[:, None] + np.arange(15)).ravel(), "door": np.floor(make_uniform_times(rng, 40, DAY))}


def make_synchronized_log(rng, spacing=0.0):
    return {f"node-{index}": 60 * np.arange(80) + index * spacing for index in range(10)}


def get_scores(result):
    return result.scores.set_index("policy")


def join_findings(result):
    return " ".join(result.findings)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("make_times", "period", "min_served"),
    [
        (make_changing_log, 13, 1),
        (lambda rng: make_changing_log(rng, position=0.85), 13, 0.99),
        (make_stepping_log, 300, 0.9),
        (make_queued_log, 5, 0.7),
        (make_bursty_log, None, 0.85),
        (make_synchronized_log, 60, 0.4),
    ],
)
def test_the_current_period_is_found_and_di_matches_both_comparators(make_times, period, min_served, seed):
    times = make_times(np.random.default_rng(seed))
    result = predict_log(make_log(times).round(3))
    assert dict(result.periods.to_numpy()) == pytest.approx(dict.fromkeys(times, period) if period else {}, rel=1e-3)
    assert result.links.empty
    assert "predictable" not in join_findings(result)
    scores = get_scores(result)
    assert scores.at["di", "hits"] >= min_served * scores.at["di", "packets"]
    assert scores.at["di", "hits"] >= scores.loc[["last_interval", "previous_slot"], "hits"].max()
    assert scores.at["di", "hits"] >= 0.4 * scores.at["di", "grants"]


@pytest.mark.parametrize("jitter", [0, 4])
def test_independent_timers_have_no_link(jitter):
    rng = np.random.default_rng(0)
    first, second = (period * np.arange(1500) + rng.normal(0, jitter, 1500) for period in (600, 600.001))
    first[700:] += 5
    times = {"a": first[rng.random(1500) > 0.5], "b": 8 + second[rng.random(1500) > 0.5]}
    for slot in (1, 2, 10):
        assert predict_log(make_log(times), slot=slot).links.empty


@pytest.mark.parametrize(("tick", "slot"), [(5, 2), (1, 0.3), (3600, 600)])
def test_a_slot_shorter_than_the_clocks_tick_adds_no_link(tick, slot):
    rng = np.random.default_rng(0)
    times = {name: tick * np.flatnonzero(rng.random(3000) < 0.2) for name in "abc"}
    links = predict_log(make_log(times | {"d": times["a"] + tick}), slot=slot).links
    assert set(zip(links["source"], links["target"], strict=True)) == {("a", "d")}


def test_a_device_that_relays_a_loose_timer_is_linked_to_it():
    sensor = make_reports(np.random.default_rng(0), 600, 5 * DAY, jitter=10, missing=0)
    result = predict_log(make_log({"sensor": sensor, "relay": sensor + 3}), slot=1)
    assert result.links[["source", "target", "lag"]].to_numpy().tolist() == [["sensor", "relay", 3]]


@pytest.mark.parametrize("spacing", [0, 0.001])
def test_the_grant_limit_is_named_and_the_suggested_one_serves_every_packet(spacing):
    log = make_log(make_synchronized_log(None, spacing))
    result = predict_log(log, slot=60)
    assert "--grants 4 is the limit: 100.0% of the later packets were predicted, and --grants 10" in join_findings(
        result
    )
    assert result.devices["missed_grant_limit"].sum() == 6 * 24
    assert get_scores(predict_log(log, slot=60, grants=10)).loc["di"].tolist() == [240] * 3


def test_a_slot_below_the_jitter_is_named_and_the_suggested_one_serves_more():
    log = make_log({"meter": make_reports(np.random.default_rng(0), 300.7, 3 * DAY, jitter=2, missing=0)})
    result = predict_log(log, slot=1)
    assert "Try --slot 20." in join_findings(result)
    assert result.devices.at[0, "missed_slot_edge"] > 0.7 * result.devices.at[0, "later_packets"]
    assert get_scores(predict_log(log, slot=20)).at["di", "hits"] > 0.85 * result.devices.at[0, "later_packets"]


def test_each_miss_has_its_cause_and_a_new_device_gets_a_period():
    times = {"meter": np.append(100 * np.arange(100), 9050), "door": [5, 9555], "new": 9003 + 70 * np.arange(14)}
    devices = predict_log(make_log(times), slot=1).devices.set_index("device")
    misses = devices.filter(like="missed_").stack()
    assert misses[misses > 0].to_dict() == {
        ("door", "missed_no_period"): 1,
        ("meter", "missed_off_schedule"): 1,
        ("new", "missed_new_device"): 2,
    }
    assert devices.loc[["meter", "new"], "next_expected_time"].tolist() == pytest.approx([10_000, 9983])


def test_nothing_is_called_predictable_only_if_no_policy_beats_chance():
    rng = np.random.default_rng(0)
    equal = [make_log({name: make_uniform_times(rng, 500, DAY) for name in "abc"}) for _ in range(10)]
    assert all("Nothing in this log is predictable" in join_findings(predict_log(log, slot=10)) for log in equal)
    unequal = make_log({"a": make_uniform_times(rng, 1000, DAY), "b": make_uniform_times(rng, 50, DAY)})
    assert "only by going to the devices that send most" in join_findings(predict_log(unequal, slot=10))


def test_later_packets_do_not_change_the_outcome_of_earlier_ones():
    times = make_queued_log(np.random.default_rng(0))
    changed = {
        name: np.where(values > 3500, values + 1.7 * index, values)
        for index, (name, values) in enumerate(times.items())
    }
    prefixes = []
    for log in (times, changed):
        slotted = SlottedLog.from_log(read_log(make_log(log)), 1.0)
        model = TrafficModel.from_log(slotted)
        links = model.learn_links(16, 10, LinkSettings())
        backtest = run_backtest(model, LinkIndex.from_links(links, links["probability"], 3, 10), 1)
        prefixes.append(backtest.outcomes[backtest.times < 3490].tolist())
    assert len(set(prefixes[0])) > 2
    assert prefixes[0] == prefixes[1]


@pytest.mark.parametrize(
    ("make_times", "policy"),
    [(make_bursty_log, "di"), (lambda rng: {"meter": np.cumsum([200] * 750 + [130] * 250)}, "calendar")],
)
def test_the_policies_follow_the_same_patterns_on_a_trace(make_times, policy):
    params = {"trace": make_log(make_times(np.random.default_rng(0))), "horizon": 2000}
    baseline, result = (evaluate(name, "mtc/UplinkGrant-v0", params, episodes=50) for name in ("random_access", policy))
    assert result["return"].mean() > baseline["return"].mean() + 1


def make_lossy_synchronized_log(rng):
    return {name: times[rng.random(len(times)) > 0.2] for name, times in make_synchronized_log(rng).items()}


def make_on_off_log(rng):
    return {index: np.flatnonzero(np.cumsum(rng.random(1500) < 0.08) % 4 == 0) for index in range(10)}


@pytest.mark.parametrize("make_times", [make_lossy_synchronized_log, make_on_off_log])
def test_di_does_not_lose_by_chance_when_equal_devices_compete_for_grants(make_times):
    for seed in range(6):
        scores = get_scores(predict_log(make_log(make_times(np.random.default_rng(seed))), slot=1, grants=2))
        best = scores.loc[["last_interval", "previous_slot"]].sort_values("hits").iloc[-1]
        assert scores.at["di", "hits"] >= best["hits"]
        assert scores.at["di", "grants"] <= 1.1 * best["grants"]


def test_di_stops_deferring_to_a_comparator_that_serves_the_unreliable_devices():
    rng = np.random.default_rng(0)
    times = {index: 60 * np.flatnonzero(rng.random(1000) < (0.5 if index < 8 else 1)) for index in range(10)}
    scores = get_scores(predict_log(make_log(times), slot=1, grants=2))
    assert scores.at["last_interval", "hits"] < 0.6 * scores.at["last_interval", "grants"]
    assert scores.at["di", "hits"] > 0.95 * scores.at["di", "grants"] > 550
