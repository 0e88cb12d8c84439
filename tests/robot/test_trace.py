import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from baselines import evaluate, make_policy
from baselines.task import Task
from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env, run_episode, sample_actions

HEADER = "slot,robot,energy,urgency\n"
CLEAN = HEADER + "1,a,0.1,1\n1,b,0.2,2\n2,a,0.3,3\n2,b,0.4,4\n"


def make_numbered_trace(n_slots):
    """Return a trace of one robot, whose energy in a slot is that slot's number, from 1."""
    return pd.DataFrame({"slot": range(n_slots), "robot": "r", "energy": range(1, n_slots + 1), "urgency": 1})


def make_env_from_csv(directory, text, **params):
    (directory / "trace.csv").write_bytes(text.encode())
    return make_started_env(trace=directory / "trace.csv", **params)


@pytest.mark.parametrize("env_id", [ENERGY, TEAM])
def test_a_saved_episode_replays_exactly_from_a_file_and_from_a_frame(env_id, tmp_path):
    env = make_started_env(env_id, horizon=40, n_robots=12, block_db=25)
    actions = sample_actions(env)
    original = run_episode(env, actions)
    frame = env.simulator.to_trace(tmp_path / "episode.csv")
    for trace in (frame, tmp_path / "episode.csv", str(tmp_path / "episode.csv")):
        np.testing.assert_equal(run_episode(make_started_env(env_id, seed=9, trace=trace), actions), original)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        HEADER + "2,b,0.4,4\n1,a,0.1,1\n2,a,0.3,3\n1,a,0.1,1\n1,b,0.2,2\n",
        "\ufeffHall\r\n\r\nUrgency;ID;Robot;SLOT;Energy\r\n1;x;a;1;0,1\r\n2;;b;1;0,2\r\n\r\n3;;a;2;0,3\r\n4;;b;2;0,4",
    ],
)
def test_order_duplicates_and_spelling_do_not_change_a_trace(tmp_path, text):
    energy, success, urgency = get_conditions(make_env_from_csv(tmp_path, text))
    assert (energy.tolist(), urgency.tolist()) == ([[0.1, 0.2], [0.3, 0.4]], [[1, 2], [3, 4]])
    assert (success == 1).all()


def test_robot_names_are_text(tmp_path):
    env = make_env_from_csv(tmp_path, HEADER + "0,007,1,1\n0,7,1,1\n0,NA,1,1\n0,=1+1,1,1\n")
    env.simulator.to_trace(tmp_path / "again.csv")
    assert set(make_started_env(trace=tmp_path / "again.csv").params.robot_names) == {"007", "7", "NA", "=1+1"}
    assert "'=1+1" in (tmp_path / "again.csv").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "2,b,0.5,4\n", "line 6, column 'energy'.*differs from an earlier row"),
        (CLEAN + "3,a,0.5,4\n", "no row for robot 'b' in slot 3"),
        (CLEAN + "3,b,0.5,4\n", "no row for robot 'a' in slot 3"),
        (CLEAN + "1000000000000,a,1,1\n1000000000000,b,1,1\n", "no row for robot 'a' in slot 3"),
        (CLEAN + "2.5,a,1,1\n", "line 6, column 'slot'.*integer"),
        (CLEAN.replace("0.3", "0"), "line 4, column 'energy'.*not from 1e-12"),
        (CLEAN.replace(",4\n", ",1e13\n"), "line 5, column 'urgency'"),
        (CLEAN.replace("0.3", "high"), "line 4, column 'energy'"),
        ("slot,robot,energy,urgency,success\n0,a,1,1,95\n", "line 2, column 'success'"),
        ("slot,robot,energy\n0,a,1\n", "urgency"),
    ],
)
def test_an_invalid_trace_is_rejected_with_its_location_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        make_env_from_csv(tmp_path, text)


def test_the_extremes_of_a_trace_are_observed_unclipped(tmp_path):
    env = make_env_from_csv(tmp_path, HEADER + "0,a,1e12,1e-12\n0,b,1e-12,1e12\n")
    observation = env.step(np.zeros(2))[0]
    assert observation in env.observation_space
    np.testing.assert_allclose(np.exp(observation[:4]), [1e12 / 0.15, 1e-12 / 0.15, 1e-12, 1e12], rtol=1e-5)


@pytest.mark.parametrize(
    ("purpose", "first", "last"), [("fitting", 1, 70), ("tuning", 1, 70), ("training", 1, 70), ("scoring", 71, 100)]
)
def test_episodes_are_windows_of_the_earlier_slots_for_learning_and_of_the_rest_for_evaluation(purpose, first, last):
    simulator = (
        Task.create(ENERGY, {"trace": make_numbered_trace(100), "horizon": 10})
        .for_purpose(purpose)
        .make_simulator(1000)
    )
    simulator.reset(0)
    slots = simulator.get_conditions().energy[..., 0]
    assert (np.diff(slots) == 1).all()
    assert set(slots[:, 0]) == set(range(first, last - 8))


def test_the_default_horizon_shrinks_to_one_that_both_parts_hold():
    task = Task.create(ENERGY, {"trace": make_numbered_trace(100)})
    assert task.params.horizon == 100
    for purpose in ("training", "scoring"):
        assert task.for_purpose(purpose).make_env().unwrapped.params.horizon == 30


def test_evaluation_parameters_still_fit_on_the_earlier_part():
    task = Task.create(ENERGY, {"trace": make_numbered_trace(100)}).for_purpose("scoring")
    assert task.for_purpose("fitting").params.trace_part == "earlier"


def test_evaluate_uses_the_later_part_by_default():
    params = {"trace": make_numbered_trace(10)}
    assert evaluate("fixed", ENERGY, params, 1)["energy_mj"][0] == pytest.approx(5 * (8 + 9 + 10))
    assert evaluate("fixed", ENERGY, params | {"trace_part": "all"}, 1)["energy_mj"][0] == pytest.approx(5 * 55)


def test_the_theory_s_step_does_not_depend_on_the_evaluated_part():
    trace = make_numbered_trace(100)
    modified = trace.assign(energy=np.where(trace["slot"] < 70, trace["energy"], 1e6))
    steps = [make_policy("omd", ENERGY, {"trace": table}).step_size for table in (trace, modified)]
    assert steps[0] == steps[1]


def test_sizes_that_contradict_a_trace_are_rejected():
    with pytest.raises(ValueError, match="trace has 1 robots"):
        gym.make(ENERGY, trace=make_numbered_trace(10), n_robots=8)
    with pytest.raises(ValueError, match="the trace has only 10 slots"):
        gym.make(ENERGY, trace=make_numbered_trace(10), horizon=11)
    with pytest.raises(ValueError, match="later part of the trace has only 3 slots"):
        evaluate("fixed", ENERGY, {"trace": make_numbered_trace(10), "horizon": 5})
    with pytest.raises(ValueError, match="one slot has no earlier part"):
        evaluate("fixed", ENERGY, {"trace": make_numbered_trace(1)})


def test_a_pickled_environment_no_longer_needs_its_file(tmp_path):
    stored = pickle.dumps(make_env_from_csv(tmp_path, CLEAN))
    (tmp_path / "trace.csv").unlink()
    assert get_conditions(pickle.loads(stored))[2].tolist() == [[1, 2], [3, 4]]
