import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.grant import NEVER, GrantParams, UplinkGrant, observation_parts, slots_since_heard
from tests.grant.cell.model import ReferenceCell


def make_replay(times, devices="a", batch_size=1, **cell):
    return UplinkGrant(
        GrantParams.parse({"trace": pd.DataFrame({"time": times, "device": devices}), **cell}), batch_size
    )


@pytest.mark.parametrize(
    "cell",
    [{}, {"periods": (), "reach": 0.2, "slot_seconds": 0.001}, {"periods": (), "event_rate": 0, "slot_seconds": 0.7}],
)
def test_a_saved_episode_replays_exactly(tmp_path, cell):
    simulated = gym.make("mtc/UplinkGrant-v0", **cell).unwrapped
    simulated.reset(seed=5)
    simulated.simulator.to_trace(tmp_path / "episode.csv")
    replayed = gym.make("mtc/UplinkGrant-v0", trace=tmp_path / "episode.csv", slot_seconds=cell.get("slot_seconds", 1))
    replayed.reset(seed=5)
    shared = observation_parts(simulated.params).wasted.stop
    for action in np.random.default_rng(0).uniform(-1, 0.7, (200, 32)):
        (first, *outcome), (second, *same_outcome) = simulated.step(action), replayed.step(action)
        np.testing.assert_array_equal(first[:shared], second[:shared])
        np.testing.assert_equal(outcome, same_outcome)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 3)), max_size=150), st.integers(0, 100), st.integers(1, 5)
)
def test_an_episode_is_a_window_of_the_log_and_observes_earlier_packets(rows, start, history):
    rows = [*rows, (0, 0), (0, 1), (399, 2), (400, 3)]
    params = {"slot_seconds": 4, "horizon": 20, "trace_history": history, "n_preambles": 1, "trace_part": "all"}
    simulator = make_replay(*zip(*rows, strict=True), **params)
    observation = simulator.reset(0, {"start": start})[0]
    packets = {(time // 4 - start, device) for time, device in rows}
    assert set(map(tuple, np.argwhere(simulator.get_arrivals()))) == {
        packet for packet in packets if 0 <= packet[0] < 20
    }

    model = ReferenceCell(simulator.params, simulator.get_arrivals(), simulator.state.cells["key"][0])
    for device, received in model.received.items():
        received += sorted(slot for slot, sender in packets if sender == device and slot < 0)
    for action in np.random.default_rng(start).uniform(-1, 0.7, (20, 4)):
        ages = [
            [model.slot - slot for slot in received[::-1]] + [NEVER] * history for received in model.received.values()
        ]
        assert slots_since_heard(observation, simulator.params).tolist() == [row[:history] for row in ages]
        observation, reward, *_ = simulator.step_single(action)
        assert reward == pytest.approx(model.step(action))


def test_the_time_since_a_packet_is_exact_up_to_a_day_of_millisecond_slots():
    day = 86_400_000
    ages = np.unique([*np.geomspace(1, day, 2000).astype(int), *np.arange(500) + 33_000_000, day])
    simulator = make_replay([0, 100_000], batch_size=len(ages), slot_seconds=0.001, horizon=1, trace_history=1)
    observations = simulator.reset(0, {"start": ages})
    assert observations.min() >= 0 and observations.max() <= 1
    np.testing.assert_array_equal(slots_since_heard(observations, simulator.params).ravel(), ages)


@pytest.mark.parametrize(
    ("part", "starts"), [(None, range(61)), ("all", range(91)), ("earlier", range(61)), ("later", range(70, 91))]
)
def test_random_starts_cover_every_window_that_fits_the_part(part, starts):
    simulator = make_replay(range(100), batch_size=2000, horizon=10, trace_part=part)
    simulator.reset(0)
    assert set(simulator.cell_state.cells["start"]) == set(starts)


def test_an_episode_longer_than_the_earlier_part_holds_none_of_the_later():
    simulator = make_replay(range(100), horizon=200, trace_part="earlier")
    simulator.reset(0)
    assert np.flatnonzero(simulator.get_arrivals()).tolist() == list(range(70))


def test_only_evaluation_uses_the_later_part():
    params = make_replay(range(10)).params
    scoring = params.for_purpose("scoring")
    assert scoring.trace_part == "later" and GrantParams.parse(scoring.get_overrides()).trace_part == "later"
    for purpose in "fitting", "tuning", "training":
        assert params.for_purpose(purpose).trace_part == scoring.for_purpose(purpose).trace_part == "earlier"
        assert params.for_purpose(purpose).for_purpose("scoring").trace_part == "earlier"


@pytest.mark.parametrize("outliers", [[0], [0, 9.5e8, 2.1e9], [1.7e9 - 7200]])
def test_outlying_timestamps_do_not_empty_the_episodes(outliers):
    simulator = make_replay([*outliers, *1.7e9 + np.arange(2000) / 20], batch_size=100, slot_seconds=0.001)
    simulator.reset(0)
    assert all(simulator.get_arrivals(env_index).sum() == 4 for env_index in range(100))


def test_ordinary_gaps_are_replayed_like_any_other_time():
    hours = np.arange(24 * 14)
    simulator = make_replay(hours[hours % 24 < 12], batch_size=2000, horizon=1)
    simulator.reset(0)
    assert np.mean(simulator.cell_state.cells["start"] % 24 >= 12) == pytest.approx(13 * 12 / (13 * 24 + 12), abs=0.04)


def test_the_start_option_applies_to_one_reset():
    simulator = make_replay(range(10_000), batch_size=3)
    simulator.reset(0, {"start": 7})
    simulator.reset(options={"start": 9}, mask=np.array([False, True, False]))
    assert simulator.cell_state.cells["start"].tolist() == [7, 9, 7]
    simulator.reset()
    assert len(set(simulator.cell_state.cells["start"])) == 3


@pytest.mark.parametrize("start", [69, 100, 70.5, "70", True, [70, 71], float("nan")])
def test_a_start_outside_the_part_is_rejected(start):
    with pytest.raises(ValueError, match="start must be a slot from 70 to 99"):
        make_replay(range(100), trace_part="later").reset(0, {"start": start})


def test_the_trace_sets_the_number_of_devices():
    assert make_replay([0, 1, 2], ["b", "a", "b"]).action_space.shape == (2,)
    with pytest.raises(ValueError, match="the trace has 2 devices"):
        make_replay([0, 1], ["b", "a"], n_devices=32)
