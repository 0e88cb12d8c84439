import bisect
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from baselines import predict_log
from baselines.grant.intervals import CONTEXT_COUNT
from baselines.grant.logs import backtest
from tests.grant.predictor.logs import (
    BUILDING_PERIODS,
    DAY,
    make_building_log,
    make_followers,
    make_log,
    make_reports,
    make_uniform_times,
)

SHIPPED = Path(__file__).parents[3] / "configs" / "data" / "building.csv"
LINK_STATISTICS = ["delay_seconds", "samples", "held_out_samples", "held_out_hit_rate"]


def get_scores(result):
    return result.scores.set_index("policy")


def is_reported_unpredictable(result):
    return any("Nothing in this log is predictable" in finding for finding in result.findings)


def test_the_shipped_log_gives_the_periods_and_links_that_it_was_made_with():
    pd.testing.assert_frame_equal(pd.read_csv(SHIPPED), make_building_log())
    result = predict_log(SHIPPED, slot=10)
    assert dict(result.periods.to_numpy()) == pytest.approx(BUILDING_PERIODS, abs=0.1)
    links = result.links.set_index(["source", "target", "lag"])["probability"].to_dict()
    assert links == pytest.approx(
        {("door", "hall", 2): 0.9, ("hall", "lift", 3): 0.6, ("door", "lift", 5): 0.54}, abs=0.07
    )
    assert not is_reported_unpredictable(result)
    assert result.links["delay_seconds"].tolist() == pytest.approx([20, 30, 50])
    assert result.links["held_out_hit_rate"].tolist() == pytest.approx([0.9, 0.6, 0.54], abs=0.07)
    assert (result.links["samples"] + result.links["held_out_samples"])[0] == pytest.approx(400, abs=15)
    devices = result.devices.set_index("device").loc[list(BUILDING_PERIODS)]
    assert devices["jitter_seconds"].tolist() == pytest.approx([0.3] * 6, abs=0.05)
    assert devices["loss"].tolist() == pytest.approx([0.4] * 6, abs=0.05)


def test_the_manual_shows_what_the_shipped_log_gives():
    assert "\n".join(predict_log(SHIPPED).findings) in (SHIPPED.parents[2] / "docs" / "logs.md").read_text("utf-8")


@pytest.mark.parametrize("wander", [False, True])
@pytest.mark.parametrize("decimals", [0, 3])
def test_the_calendar_serves_85_percent_of_real_reports_with_45_percent_of_its_grants_used(decimals, wander):
    rng = np.random.default_rng(0)
    periods = [900.2, 1199.7, 3694, 900.2, 3694]
    log = make_log({f"d{i}": make_reports(rng, period, 14 * DAY, wander=wander) for i, period in enumerate(periods)})
    calendar = get_scores(predict_log(log.round(decimals), slot=10)).loc["calendar"]
    assert calendar["hits"] >= 0.85 * calendar["packets"]
    assert calendar["hits"] >= 0.45 * calendar["grants"]


@pytest.mark.parametrize(("offset", "slot"), [(0, 10), (5, 10), (1.7e9, 1), (0.1, 0.1)])
def test_exact_reports_on_the_edges_of_slots_are_all_served(offset, slot):
    log = make_log({"a": offset + 60 * np.arange(500), "b": offset + 30 + 90 * np.arange(333)})
    calendar = get_scores(predict_log(log, slot=slot)).loc["calendar"]
    assert calendar["hits"] == calendar["packets"] == calendar["grants"]


@pytest.mark.parametrize("decimals", [0, 3])
def test_jittered_reports_on_the_wall_clock_are_not_split_by_the_edges_of_slots(decimals):
    rng = np.random.default_rng(0)
    log = make_log({period: np.arange(0, DAY, period) + rng.normal(0, 0.5, DAY // period) for period in (60, 300)})
    result = predict_log(log.round(decimals), slot=10)
    assert get_scores(result).at["calendar", "hits"] >= 0.98 * get_scores(result).at["calendar", "packets"]
    assert "before the log" in result.findings[1]


@pytest.mark.parametrize(("events", "probability"), [(30, 1), (200, 0.5)])
def test_a_link_is_found_when_its_source_starts_every_event(events, probability):
    rng = np.random.default_rng(0)
    door = make_uniform_times(rng, events, 30 * DAY)
    links = predict_log(make_log({"door": door, "hall": make_followers(rng, door, 20, probability)}), slot=10).links
    assert links[["source", "target", "lag"]].to_numpy().tolist() == [["door", "hall", 2]]
    assert links.at[0, "probability"] == pytest.approx(probability, abs=0.1)


@pytest.mark.parametrize("hours_awake", [24, 8])
def test_independent_devices_with_a_dead_time_after_each_packet_have_no_links(hours_awake):
    rng = np.random.default_rng(0)
    times = {name: np.cumsum(120 + rng.exponential(200, 6000)) for name in "ab"}
    assert predict_log(
        make_log({name: t[t % DAY < 3600 * hours_awake] for name, t in times.items()}), slot=10
    ).links.empty


@pytest.mark.parametrize("grants", [1, 2, 9])
def test_the_comparators_equal_a_slot_by_slot_count(grants):
    rng = np.random.default_rng(0)
    a, b = (np.floor(make_uniform_times(rng, 1500, 30_000)) for _ in "ab")
    log = make_log(
        {
            "a": a,
            "b": b,
            "c": make_followers(rng, a, 2, 0.9),
            "d": make_followers(rng, a, 2, 0.5),
            "e": make_followers(rng, b, 1, 0.7),
        }
    )
    log = log.assign(time=log["time"].astype(int) - int(log["time"].min())).drop_duplicates().sort_values("time")
    result, sent = predict_log(log, slot=1, grants=grants), set(log.itertuples(index=False, name=None))
    slots = range(log["time"].iloc[len(log) * 7 // 10], log["time"].max() + 1)
    most_frequent = log.loc[log["time"] < slots.start, "device"].mode()[0]
    times = {device: group.tolist() for device, group in log.groupby("device")["time"]}

    def repeats_interval(device, slot):
        index = bisect.bisect_left(times[device], slot)
        return 2 * times[device][index - 1] - times[device][index - 2] == slot

    choices = {
        "previous_slot": lambda t: [device for device in "abcde" if (t - 1, device) in sent][:grants],
        "last_interval": lambda t: [device for device in "abcde" if repeats_interval(device, t)][:grants],
        "round_robin": lambda t: {"abcde"[(t * grants + j) % 5] for j in range(grants)},
        "most_frequent": lambda t: [most_frequent],
    }
    for policy, choose in choices.items():
        granted = {(t, device) for t in slots for device in choose(t)}
        expected = [len(granted), len(granted & sent), np.count_nonzero(log["time"] >= slots.start)]
        assert get_scores(result).loc[policy].tolist() == expected


@pytest.mark.parametrize("grants", [1, 2, 9])
def test_the_grants_of_links_equal_a_slot_by_slot_count(grants, monkeypatch):
    monkeypatch.setattr(backtest, "_DI_MIN_RATES", np.full(CONTEXT_COUNT, np.inf))
    rng = np.random.default_rng(0)
    a, b = (np.floor(make_uniform_times(rng, 1500, 30_000)) for _ in "ab")
    followers = {"c": (a, 2, 0.9), "d": (a, 2, 0.5), "e": (b, 1, 0.7)}
    log = make_log({"a": a, "b": b} | {name: make_followers(rng, *spec) for name, spec in followers.items()})
    log = log.assign(time=log["time"].astype(int) - int(log["time"].min())).drop_duplicates().sort_values("time")
    monkeypatch.setattr(backtest, "_run_policy", record_results(backtest._run_policy, recorded := []))
    result, sent = predict_log(log, slot=1, grants=grants), set(log.itertuples(index=False, name=None))
    slots, links = range(log["time"].iloc[len(log) * 7 // 10], log["time"].max() + 1), list(result.links.itertuples())
    sources = {(time, "abcde"[device]) for time, device in recorded[-1]}
    granted = {
        (slot, device)
        for slot in slots
        for device in [*dict.fromkeys(link.target for link in links if (slot - link.lag, link.source) in sources)][
            :grants
        ]
    }
    assert len(links) >= 3
    assert len(sources) > 0.98 * len(sent)
    assert get_scores(result).loc["di", ["grants", "hits"]].tolist() == [len(granted), len(granted & sent)]


def record_results(run_policy, recorded):
    """Wrap `run_policy` to append the slot and device of every aperiodic packet to `recorded`."""

    def run_and_record(model, policy, times, devices):
        results, required_grants = run_policy(model, policy, times, devices)
        slots = np.append(model.slots, times[results.is_aperiodic].astype(int))
        recorded.append(list(zip(slots.tolist(), np.append(model.devices, devices[results.is_aperiodic]), strict=True)))
        return results, required_grants

    return run_and_record


def test_a_packet_in_the_same_slot_predicts_nothing():
    times = np.floor(make_uniform_times(np.random.default_rng(0), 2000, 10 * DAY) / 10) * 10
    result = predict_log(make_log({"a": times, "b": times + 1}), slot=10)
    assert get_scores(result).at["di", "hits"] < 20
    assert is_reported_unpredictable(result)


def test_patterns_that_end_with_the_earlier_part_are_called_unpredictable():
    rng = np.random.default_rng(0)
    door = make_uniform_times(rng, 1000, 10 * DAY)
    hall = np.append(door[:700] + 20, rng.uniform(door[700], door[-1], 300))
    result = predict_log(make_log({"door": door, "hall": hall}), slot=10)
    assert len(result.links) == 1
    assert is_reported_unpredictable(result)


@pytest.mark.parametrize("packets", [100, 5000])
def test_independent_bursty_devices_have_no_period_and_no_link(packets):
    rng = np.random.default_rng(0)

    def bursts():
        return (
            make_uniform_times(rng, packets // 3, DAY)[:, None] + rng.exponential(10, (packets // 3, 3)).cumsum(1)
        ).ravel()

    results = [predict_log(make_log({f"d{i}": bursts() for i in range(5)}), slot=10) for _ in range(20)]
    assert all(result.periods.empty for result in results)
    assert sum(not result.links.empty for result in results) <= 1


def test_a_slot_is_chosen_and_named_and_the_links_are_found_with_it():
    result = predict_log(make_building_log())
    assert f"A slot is {result.slot:g} s, chosen from the log" in result.findings[1]
    assert result.links.iloc[0][["source", "target"]].tolist() == ["door", "hall"]
    assert result.links.at[0, "lag"] * result.slot == 20


def test_the_chosen_slot_reaches_a_link_among_many_reports():
    rng = np.random.default_rng(0)
    door, meters = make_uniform_times(rng, 100, DAY), {f"m{i}": make_reports(rng, 300.2 + i, DAY) for i in range(60)}
    links = predict_log(make_log(meters | {"door": door, "hall": door + 30})).links
    assert links.iloc[0][["source", "target"]].tolist() == ["door", "hall"]


def test_the_chosen_slot_is_much_shorter_than_the_period():
    assert predict_log(make_log({"a": 900.2 * np.arange(200)})).slot < 900.2 / 5


def test_an_outlier_timestamp_decades_away_changes_little_and_costs_nothing():
    log = make_building_log().assign(time=lambda frame: frame["time"] + 1.7e9)
    clean = predict_log(log, slot=1)
    tracemalloc.start()
    result = predict_log(pd.concat([log, make_log({"heat": [0.0, 4e9]})]), slot=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert dict(result.periods.to_numpy()) == pytest.approx(BUILDING_PERIODS, abs=0.1)
    assert get_scores(result).loc["calendar"].tolist() == pytest.approx(
        get_scores(clean).loc["calendar"].tolist(), rel=0.1
    )
    assert get_scores(result)["grants"].tolist() == pytest.approx(get_scores(clean)["grants"].tolist(), rel=0.1)


def test_an_outlier_timestamp_in_the_future_does_not_make_noise_predictable():
    rng = np.random.default_rng(0)
    log = make_log({name: make_uniform_times(rng, 500, 5000) for name in "abcdefgh"})
    assert is_reported_unpredictable(predict_log(pd.concat([log, make_log({"a": [4e8]})]), slot=1))


def test_saved_files_keep_names_as_text(tmp_path):
    names = {"door": "=cmd()", "hall": "007", "lift": "$a_{$", "power": "NA"}
    log = make_building_log().replace({"device": names}).rename(columns={"time": "when", "device": "who"})
    predict_log(log, slot=10, time_column="when", device_column="who").save(tmp_path / "new")
    periods, links, scores = (
        pd.read_csv(tmp_path / "new" / f"{name}.csv", dtype=str, keep_default_na=False)
        for name in ("periods", "links", "scores")
    )
    assert list(periods) == ["device", "period_seconds"]
    assert "NA" in periods["device"].tolist()
    assert list(links) == ["source", "target", "lag", "di_bits", "probability", *LINK_STATISTICS]
    assert links.iloc[0, :3].tolist() == ["'=cmd()", "007", "2"]
    assert list(scores) == ["policy", "grants", "hits", "packets"]
    assert Image.open(tmp_path / "new" / "links.png").width > 500


def test_an_empty_result_is_saved_too(tmp_path):
    predict_log(make_log({"a": [0, 7], "b": [3]})).save(tmp_path)
    assert pd.read_csv(tmp_path / "links.csv").empty
    assert (tmp_path / "links.png").exists()


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (make_building_log(), {"slot": 0}, "slot"),
        (make_building_log(), {"slot": np.nan}, "slot"),
        (make_building_log(), {"grants": 0}, "grants"),
        (make_building_log(), {"slot": 1e6}, "cannot be split"),
        (make_log({"a": [5], "b": [5]}), {}, "cannot be split"),
    ],
)
def test_what_cannot_be_evaluated_is_rejected_with_the_cause(log, options, cause):
    with pytest.raises(ValueError, match=cause):
        predict_log(log, **options)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc")), max_size=80),
    st.sampled_from([0.001, 1, 7.3, 1e5]),
    st.sampled_from([None, 0.5, 20]),
)
def test_any_small_log_gives_consistent_scores(rows, unit, slot):
    log = pd.DataFrame([(0, "a"), (1e5, "b"), *rows], columns=["time", "device"])
    result = predict_log(log.assign(time=log["time"] * unit), slot=slot)
    scores, devices = result.scores, result.devices
    assert (devices["hits"] + devices.filter(like="missed_").sum(axis=1)).tolist() == devices["later_packets"].tolist()
    assert devices[["grants", "hits", "later_packets"]].sum().tolist() == get_scores(result).loc["di"].tolist()
    assert (scores["hits"] <= scores[["grants", "packets"]].min(axis=1)).all()
    assert scores["packets"].between(1, len(log)).all()


@pytest.mark.parametrize("slot", [6, 10, 90])
def test_the_reported_periods_do_not_depend_on_a_slot_that_the_clocks_tick_does_not_divide(slot):
    rng, periods = np.random.default_rng(0), {"a": 100, "b": 198}
    times = {name: make_reports(rng, period, DAY, jitter=0, missing=0.1) // 60 * 60 for name, period in periods.items()}
    log = pd.concat(pd.DataFrame({"time": seconds, "device": name}) for name, seconds in times.items())
    assert dict(predict_log(log, slot=slot).periods.to_numpy()) == pytest.approx(periods, rel=2e-3)
