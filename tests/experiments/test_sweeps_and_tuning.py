import json
from dataclasses import replace

import pandas as pd
import pytest

from baselines.evaluation import get_episode_seeds
from baselines.experiments.storage import load_results
from mtc_envs.core.metrics import Metric
from tests.experiments import guessing_suite
from tests.experiments.test_policies import DIAL, GAME, TINY_PPO


def get_tuned_settings(project, label):
    return [run.settings for run in load_results(project.out).runs if run.policy == label]


def test_a_sweep_evaluates_every_combination(quick):
    quick.run(GAME + "sweep: {noise: [0, 1], horizon: [5, 7]}\npolicies: {follow: {trust: 1}}")
    returns = quick.episodes().groupby(["noise", "horizon"])["return"].mean()
    assert returns.to_dict() == {(0, 5): 5, (0, 7): 7, (1, 5): 0, (1, 7): 0}


def test_under_test_params_a_policy_is_not_refitted_but_a_bound_is_rebuilt(quick):
    quick.run(GAME + "params: {noise: 0}\ntest_params: {noise: 0.75, horizon: 2000}\npolicies: [fitted, ceiling]")
    accuracy = quick.episodes().groupby(["policy", "condition"])["accuracy"].mean()
    assert accuracy["fitted"].to_dict() == {"train": 1, "test": pytest.approx(0.25, abs=0.01)}
    assert accuracy["ceiling"].to_dict() == {"train": 1, "test": 0.75}


@pytest.mark.parametrize(
    "change", ["params.trace_part=all", "sweep.trace_part=[null, earlier]", "test_params.trace_part=earlier"]
)
def test_evaluating_on_the_training_part_of_a_trace_is_rejected(quick, change):
    output = quick.run_command("run", "robot-trace", "--set", change)
    assert (output.status, quick.jobs) == (2, [])
    assert "evaluated on their training data" in output.err


@pytest.mark.parametrize(
    ("policies", "reference"),
    [("{a: {use: fitted}, fitted: }", "fitted"), ("{follow: , a: {use: fitted}}", "a"), ("[follow]", None)],
)
def test_the_reference_is_the_papers_algorithm_if_it_is_there(quick, policies, reference):
    quick.run(GAME + f"policies: {policies}")
    assert load_results(quick.out).reference == reference


def test_tuning_finds_the_best_setting_of_each_case(quick):
    tune = "tune: {trials: 24, episodes: 2, setting: {low: -1.0, high: 1}}"
    quick.run(
        DIAL + f"seeds: 1\nsweep: {{target: [-0.6, 0.7]}}\npolicies: {{mine: {{use: rules.py:Constant, {tune}}}}}"
    )
    assert [item["setting"] for item in get_tuned_settings(quick, "mine")] == pytest.approx([-0.6, 0.7], abs=0.1)
    assert quick.episodes()["miss"].abs().max() < 0.1
    trials = pd.read_csv(quick.out / "tuning.csv")
    assert trials.groupby("case")["chosen"].agg(["size", "sum"]).to_numpy().tolist() == [[24, 1]] * 2


def test_tuning_never_uses_an_evaluation_episode(quick):
    seed_logger = """
        from dial import Dial, gym

        class SeedLogger(Dial):
            def reset(self, *, seed=None, options=None):
                print("seed", seed)
                return super().reset(seed=seed)

        gym.register("SeedLogger-v0", SeedLogger)
    """
    quick.write("seed_logger.py", seed_logger)
    policy = "use: rules.py:Constant, tune: {trials: 2, episodes: 5, setting: [0, 1]}"
    printed = quick.run(
        f"env: seed_logger.py:SeedLogger-v0\nepisodes: 5\nseeds: 1\npolicies: {{mine: {{{policy}}}}}"
    ).out
    seeds = [int(line.split()[1]) for line in printed.splitlines() if line.startswith("seed ")]
    assert seeds[10:] == [seed % 2**32 for seed in get_episode_seeds(0, 5)]
    assert seeds[:5] == seeds[5:10]
    assert not set(seeds[:10]) & set(seeds[10:])


def test_the_untuned_settings_stay_when_no_trial_beats_them(quick):
    quick.run(GAME + "policies: {follow: {trust: 1, tune: {trials: 6, trust: {low: 0, high: 0.5}}}}")
    assert get_tuned_settings(quick, "follow")[0]["trust"] == 1


def test_tuning_lowers_a_verdict_that_is_better_lower_and_pools_it(quick, monkeypatch):
    errors = Metric("errors", "", better="lower", pool=lambda table: (20 - table["return"], 20))

    def compute_study(policy, task, seeds):
        return {"errors": [-1.0] * len(seeds)}

    monkeypatch.setattr(
        guessing_suite,
        "SUITE",
        replace(guessing_suite.SUITE, verdict="errors", study=compute_study, study_metrics=(errors,)),
    )
    quick.run(GAME + "params: {noise: 0}\npolicies: {follow: {tune: {trials: 8, trust: [0, 1]}}}")
    assert get_tuned_settings(quick, "follow")[0]["trust"] == 1
    assert pd.read_csv(quick.out / "tuning.csv").query("chosen == 1")["errors"].item() == 0


def test_a_range_is_of_integers_only_if_the_setting_is(quick):
    quick.run(GAME + "policies: {follow: {tune: {trials: 5, trust: {low: 0, high: 1}, window: {low: 1, high: 4e1}}}}")
    changes = [json.loads(item) for item in pd.read_csv(quick.out / "tuning.csv")["changes"]][1:]
    assert all(type(item["window"]) is int and 0 < item["trust"] < 1 for item in changes)


def test_more_trials_repeat_none(quick):
    config = GAME + "policies: {follow: {tune: {trials: 12, episodes: 5, trust: {low: 0, high: 1}}}}"
    quick.run(config)
    quick.run(config, "--set", "policies.follow.tune.trials=16")
    assert [job.purpose for job in quick.jobs].count("tuning") == 4


def test_a_failed_trial_loses_and_a_policy_fails_only_if_all_do(quick):
    limited = "def make_limited(setting=2):\n    assert setting <= 0.5\n    return Constant(setting)"
    quick.write("limited.py", f"from rules import Constant\n{limited}")
    policies = {
        "some": {"use": "limited.py:make_limited", "tune": {"trials": 8, "episodes": 1, "setting": [0.5, 0.75]}},
        "all": {"use": "limited.py:make_limited", "tune": {"trials": 3, "episodes": 1, "setting": [0.75]}},
    }
    quick.run(DIAL + f"seeds: 1\npolicies: {json.dumps(policies)}", status=1)
    assert get_tuned_settings(quick, "some") == [{"setting": 0.5}]
    (failure,) = load_results(quick.out).failures
    assert (failure.policy, failure.failure[:29]) == ("all", "tuning failed: AssertionError")


def test_an_agent_is_tuned_on_other_seeds_than_it_is_then_trained_with(quick):
    tune = (
        "tune: {trials: 3, episodes: 5, policy_layers: [[4], [8, 8]], learning_rate: {low: 1e-4, high: 1, log: true}}"
    )
    quick.run(GAME + f"seeds: 2\npolicies: {{ppo: {{{TINY_PPO}, {tune}}}}}")
    trials, finals = quick.trainings[:3], quick.trainings[3:]
    assert len({job.seed for job in trials}) == 1
    assert len({job.seed for job in [trials[0], *finals]}) == 3
    best = pd.read_csv(quick.out / "tuning.csv")["accuracy"].idxmax()
    assert finals[0].policy.settings == finals[1].policy.settings == trials[best].policy.settings


def test_a_custom_policy_is_tuned_with_another_seed_than_any_of_its_runs(quick):
    quick.write(
        "mine.py",
        "from rules import Constant\ndef make(seed, level=0):\n    print('seed', seed)\n    return Constant()",
    )
    output = quick.run(DIAL + "seeds: 2\npolicies: {mine: {use: 'mine.py:make', tune: {trials: 1, level: [0, 1]}}}")
    seeds = [line for line in output.out.splitlines() if line.startswith("seed ")]
    assert len(set(seeds)) == len(seeds) == 3
