"""``mtc benchmark`` on a suite of coin games, in which every policy's accuracy is known in closed form."""

import json

import pandas as pd
import pytest
from scipy import stats

from baselines.benchmark import report
from baselines.benchmark.suite import BenchmarkSuite
from baselines.experiments.report.figures import render_chart
from tests.experiments.guessing_suite import SUITE

POLICIES = """
import gymnasium as gym
import numpy as np
import baselines

class Follow:
    def __init__(self, seed, trust: float = 1.0):
        self.rng, self.trust = np.random.default_rng(seed), trust

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return observation[:, 0].astype(int) ^ (self.rng.random(len(observation)) >= self.trust), state

def decline(params):
    if params.horizon == 10:
        raise baselines.IncompatiblePolicyError("<b>too short</b>")
    return Follow(0)

def decline_odd_seeds(params, seed):
    return decline(params) if seed % 2 else Follow(0)

def merge(options):
    assert options == {"common": 1, "own": 2}
    return Follow(0)

def crash(params):
    if params.horizon == 10:
        raise KeyError("<b>")
    return Follow(0)

def train(env_id, steps, factor=1):
    env = gym.make(env_id)
    for _ in range(steps * factor // 20):
        env.reset()
        for _ in range(20):
            env.step(0)
    return Follow(0)

class Learner(Follow, baselines.Learner):
    def __init__(self, params, factor=1, max_horizon=20):
        assert params.horizon <= max_horizon
        super().__init__(0)
        self.factor = factor

    def learn(self, envs, steps, callback):
        envs.reset()
        for steps_done in range(0, steps * self.factor, envs.num_envs):
            callback(steps_done)
            envs.step(envs.action_space.sample())

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
"""


def make_environment(params, **entries):
    sizes = {"steps": {"full": 640, "quick": 320}, "episodes": {"full": 400, "quick": 100}}
    anchors = {"zero": "random", "one": "follow", "oracle": "ceiling"}
    settings = {"follow": {"trust": 0.9}, "fitted": {}}
    return {"env": "Guessing-v0", "params": params, "metric": "accuracy", "anchors": anchors, **sizes} | {
        "settings": settings,
        **entries,
    }


@pytest.fixture
def run_benchmark(quick, monkeypatch):
    tests = {"noisy": {"params": {"noise": 0.3}, "zero": "random", "one": "fitted"}}
    environments = {"long": make_environment({}, tests=tests), "short": make_environment({"horizon": 10})}
    suite = {"version": 7, "seed": 0, "runs": {"full": 3, "quick": 2}, "environments": environments}
    monkeypatch.setattr(BenchmarkSuite, "load", lambda: BenchmarkSuite.parse(suite))
    monkeypatch.setattr(report, "render_chart", lambda chart, directory: {"name": "", "caption": "", "svg": b""})
    quick.write("mine.py", POLICIES)

    def run_benchmark(*arguments, status=0):
        output = quick.run_command("benchmark", *arguments, "--out", quick.out)
        assert output.status == status, output
        return " ".join((output.out + output.err).split())

    return run_benchmark


def read_results(project):
    return pd.read_csv(project.out / "scores.csv"), json.loads((project.out / "benchmark.json").read_bytes())


def test_scores_are_normalised_by_each_tasks_anchors_and_a_second_run_resumes(run_benchmark, quick):
    text = run_benchmark("project/mine.py:Follow", "--set", "trust=0.7", "--set", "short.trust=1")
    scores, record = read_results(quick)
    assert list(scores) == ["task", "seed", "score"]
    assert list(scores["seed"]) == [0, 1, 2] * 3
    # Accuracy above 0.5 is proportional to trust - 0.5, and the rival's trust is 0.9, or 1 in the test.
    expected = {"long": 0.2 / 0.4, "long-noisy": 0.2 / 0.5, "short": 0.5 / 0.4}
    assert scores.groupby("task")["score"].mean().to_dict() == pytest.approx(expected, abs=0.05)
    assert record["tasks"]["long"]["oracle"] == {"kind": "bound", "score": pytest.approx(1.25, abs=0.05)}
    value, low, high = record["interquartile_mean"].values()
    assert low < value == pytest.approx(stats.trim_mean(scores["score"], 0.25)) and value < high
    assert f"Interquartile mean {value:.3f} (95% interval {low:.3f} to {high:.3f} from 3 runs)" in text
    assert "over all 3 tasks of suite v7, full." in text
    assert [job.policy.label for job in quick.jobs].count("follow") == 2  # not under the test
    run_benchmark("project/mine.py:Follow", "--set", "trust=0.7", "--set", "short.trust=1")
    assert not quick.jobs
    assert not (quick.out / "superseded").exists()


def test_an_anchor_scores_exactly_0_or_1_with_no_interval_and_earlier_scores_are_kept(run_benchmark, quick):
    run_benchmark("random", "--quick")
    assert list(read_results(quick)[0]["score"]) == [0, 0, 0]
    text = run_benchmark("follow", "--quick", "--tasks", "long", "short", "--set", "trust=0.9")
    assert list(read_results(quick)[0]["score"]) == [1, 1]
    assert "1.000 (one run, so no interval) over 2 of 3 tasks of suite v7, quick. Not selected: long-noisy." in text
    assert list(pd.read_csv(quick.out / "superseded/1/scores.csv")["score"]) == [0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["project/mine.py:decline"], 0, "Not applicable: short."),
        (["project/mine.py:decline_odd_seeds"], 1, "Failed: short."),
        (["project/mine.py:merge", "--set", "options.common=1", "--set", "long.options.own=2"], 1, "Failed: short."),
        (["project/mine.py:crash"], 1, "Failed: short."),
        (["project/mine.py:Learner", "--set", "short.max_horizon=1"], 1, "Failed: short."),
    ],
)
def test_a_task_with_no_score_is_left_out_and_named(run_benchmark, quick, arguments, status, expected):
    assert f"(2 identical runs) over 2 of 3 tasks of suite v7, quick. {expected}" in run_benchmark(
        *arguments, "--quick", status=status
    )
    scores, record = read_results(quick)
    assert set(scores["task"]) == {"long", "long-noisy"}
    assert record["tasks"]["short"]["score"]["mean"] is None
    assert "<b>" not in (quick.out / "report.html").read_text("utf-8")


def test_stable_baselines_rejection_of_a_space_is_not_applicable(run_benchmark, quick):
    assert "No score (suite v7, quick). Not applicable: long, long-noisy, short." in run_benchmark(
        "sb3_contrib:TQC", "--quick"
    )
    assert read_results(quick)[0].empty


@pytest.mark.parametrize(
    "arguments", [["project/mine.py:train"], ["project/mine.py:Learner", "--set", "checkpoints=1"]]
)
def test_steps_beyond_the_budget_fail_the_task_and_a_learning_curve_is_exempt(run_benchmark, arguments):
    text = run_benchmark(*arguments, "--quick", "--tasks", "long,short", "--set", "short.factor=2", status=1)
    assert "Failed on short: 2 of 2 runs: StepBudgetError" in text
    assert "over 1 of 3 tasks" in text


def test_the_output_says_whether_an_agent_was_aided(run_benchmark, quick, monkeypatch):
    monkeypatch.setitem(SUITE.features, "inverted", lambda observations: 1 - observations)
    arguments = "project/mine.py:Learner", "--quick", "--tasks", "short"
    assert "Unaided:" in run_benchmark(*arguments)
    assert "Aided:" in run_benchmark(*arguments, "--set", "features=inverted")
    assert read_results(quick)[1]["tasks"]["short"]["aids"] == {"features": "inverted"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pop"], "unknown policy 'pop'"),
        (["ppo", "--tasks", "lung"], "unknown task 'lung': did you mean 'long'"),
        (["ppo", "long"], "expected one learner"),
        (["project/mine.py:Learner", "--set", "max_horizon=1"], "a dry run of project/mine.py:Learner failed"),
    ],
)
def test_bad_input_is_rejected_before_any_work(run_benchmark, quick, arguments, message):
    assert message in run_benchmark(*arguments, status=2)
    assert not quick.out.exists()


def test_a_users_file_is_never_overwritten(run_benchmark, quick):
    quick.out.mkdir(parents=True)
    (quick.out / "scores.csv").write_text("mine")
    assert "was not written by mtc" in run_benchmark("random", status=2)
    assert not quick.jobs


def test_the_figures_show_the_scores(run_benchmark, quick, monkeypatch):
    charts = []
    monkeypatch.setattr(
        report, "render_chart", lambda *arguments: charts.append(arguments[0]) or render_chart(*arguments)
    )
    run_benchmark("project/mine.py:decline", "--quick")
    scores, (by_task, profile) = read_results(quick)[0], (chart.figure.axes[0] for chart in charts)
    assert list(by_task.lines[0].get_xdata()) == pytest.approx(list(scores.query("task == 'long'")["score"]))
    assert [text.get_text() for text in by_task.texts] == ["not applicable"]
    assert list(profile.lines[0].get_ydata()) == [1, 0.5, 0, 0]
    assert all((quick.out / name).is_file() for name in report.OUTPUT_FILES)
