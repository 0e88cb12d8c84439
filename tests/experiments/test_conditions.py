"""The config keys `reward`, `randomize` and `tests`."""

import numpy as np
import pandas as pd
import pytest

import baselines
from baselines.experiments.config import list_shipped_configs
from baselines.experiments.plan import read_plan
from baselines.experiments.report import Comparison, write_page, write_tables
from tests.experiments.test_policies import DIAL, GAME, TINY_PPO

MISSES = "def compute_reward(info):\n    return 3 * (1 - info['reward_hit'])"
REWARD = "reward: misses.py:compute_reward\n"
SHORT_PPO = "steps: 1536, n_envs: 8, n_steps: 32, batch_size: 256, learning_rate: 0.003, gamma: 0, checkpoints: 0"
ROBOTS = "env: mtc/RobotEnergy-v0\nparams: {horizon: 5, n_robots: 2}\nepisodes: 3\nseeds: 1\n"


def get_statuses(comparison):
    return {case.condition: {label: item.status for label, item in case.standings.items()} for case in comparison.cases}


def test_a_custom_reward_decides_evaluation_tuning_and_the_verdict(quick):
    quick.write("misses.py", MISSES)
    policies = "policies: {follow: {tune: {trials: 8, trust: [0, 1]}}, fitted: , ceiling: }"
    output = quick.run(GAME + REWARD + "params: {noise: 0}\n" + policies)
    means = quick.episodes().groupby("policy")[["return", "accuracy"]].mean()
    assert means.loc[["follow", "fitted"]].to_numpy().tolist() == [[60, 0], [0, 1]]
    comparison = Comparison.load(quick.out)
    assert comparison.verdict.startswith("The best alternative beats the paper's algorithm: on return, follow")
    assert comparison.cases[0].standings["ceiling"].name == "ceiling (oracle)"
    assert "custom reward misses.py:compute_reward" in output.out


def test_an_agent_trains_on_the_custom_reward_and_an_edit_recomputes_every_job(quick):
    config = GAME + REWARD + f"params: {{noise: 0}}\nseeds: 1\npolicies: {{ppo: {{{SHORT_PPO}}}}}"
    for source, expected_accuracy in [(MISSES, 0), (MISSES.replace("1 - ", ""), 1)]:
        quick.write("misses.py", source)
        quick.run(config)
        assert len(quick.jobs) == 2
        assert quick.episodes()["accuracy"].mean() == expected_accuracy
    assert quick.directory / "misses.py" in [file.path for file in quick.trainings[0].input_files]


def test_a_custom_reward_reaches_a_worker_process(project):
    project.write("ones.py", "import numpy as np\ndef get(info):\n    return np.ones(len(info['agent_rewards']))")
    config = "env: mtc/RobotTeam-v0\nparams: {horizon: 7}\nepisodes: 2\nreward: ones.py:get\npolicies: [random]"
    project.run(config, "--workers", 1)
    assert project.episodes()["return"].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("config", "source", "expected"),
    [
        (GAME + "reward: misses.py", MISSES, "reward: expected file.py:function"),
        (GAME + "reward: gone.py:get", MISSES, "no file"),
        (GAME + "reward: misses.py:compute_rewards", MISSES, "did you mean 'compute_reward'"),
        (GAME + REWARD, "compute_reward = 1", "misses.py:compute_reward is not a function"),
        (GAME + REWARD, MISSES.replace("reward_hit", "reward_hits"), "did you mean 'reward_hit'"),
        (GAME + REWARD, "def compute_reward(info):\n    return 1.0", "misses.py:compute_reward failed"),
        (GAME + REWARD, "def compute_reward(): ...", "takes 0 positional arguments"),
        (GAME + "params: {reward: 'misses.py:compute_reward'}", MISSES, "top-level key"),
        (DIAL + REWARD, MISSES, "step info"),
        (GAME + "randomize: {nois: [0, 1]}", "", "did you mean 'noise'"),
        (GAME + "randomize: {noise: {low: 0, high: 2}}", "", "randomize: noise"),
        (GAME + "randomize: {noise: 0.5}", "", "list of choices"),
        (DIAL + "randomize: {size: [1, 2]}", "", "changes the observation space"),
        (GAME + "tests: {train: {noise: 0}}", "", "reserved"),
        (GAME + "tests: {busy: {}}", "", "busy: expected at least one parameter"),
        (GAME + "tests: {noise: 0.5}", "", "tests.noise"),
        (GAME + "tests: {busy: {nois: 0}}", "", "tests.busy: unknown parameter 'nois'"),
        (GAME + "test_params: {noise: 0}\ntests: {test: {noise: 1}}", "", "already used by test_params"),
    ],
)
def test_an_invalid_reward_randomize_or_test_is_rejected_before_any_job(quick, config, source, expected):
    quick.write("misses.py", source)
    assert expected in quick.get_rejection(config + "\npolicies: [random]")


def test_randomize_changes_training_and_not_evaluation(quick):
    policies = f"policies: {{ppo: {{{SHORT_PPO}}}, follow: {{trust: 1}}}}"
    quick.run(GAME + "params: {noise: 0}\nrandomize: {noise: {low: 0.9, high: 1}}\nseeds: 1\n" + policies)
    assert quick.episodes().groupby("policy")["accuracy"].mean().to_dict() == {"ppo": 0, "follow": 1}


def test_a_factory_gets_the_reward_and_randomize_if_it_names_them(quick):
    quick.write("misses.py", MISSES)
    source = """
        import baselines
        def make(env_id, params, reward, randomize):
            print(reward.__name__, randomize)
            return baselines.make_policy("random", env_id, params)
    """
    quick.write("mine.py", source)
    output = quick.run(GAME + REWARD + "randomize: {noise: [0, 1]}\nseeds: 1\npolicies: {mine: {use: 'mine.py:make'}}")
    assert "compute_reward {'noise': [0, 1]}" in output.out


def test_a_randomized_trace_that_a_test_evaluates_in_full_is_rejected(quick):
    trace = read_plan(list_shipped_configs()["robot-trace"]).scenarios[0].params["train"]["trace"]
    quick.write("a.csv", trace.path.read_bytes())
    config = "env: mtc/RobotEnergy-v0\nparams: {trace: a.csv}\npolicies: [fixed]\n"
    quick.write("b.csv", trace.path.read_bytes())
    config += "randomize: {trace: [a.csv, b.csv]}\ntests: {whole: {trace: b.csv, trace_part: all}}"
    assert "tests.whole: with this trace" in quick.get_rejection(config)


def test_each_named_test_is_a_condition_in_every_output(quick, tmp_path):
    tests = "test_params: {horizon: 3}\ntests: {'../=noisy': {noise: 1}, 007: {horizon: 7}}\n"
    quick.run(GAME + "params: {noise: 0}\n" + tests + "policies: [fitted, random]")
    comparison = Comparison.load(quick.out)
    expected = {"train": 20, "test": 3, "../=noisy": 0, "007": 7}
    assert {case.condition: case.standings["fitted"].interval("return").mean for case in comparison.cases} == expected
    write_tables(comparison, tmp_path)
    write_page(comparison, tmp_path)
    for name in ("summary.csv", "differences.csv"):
        assert set(pd.read_csv(tmp_path / name, dtype=str)["condition"]) == set(expected)
    assert "Condition ../=noisy, with no refit: <code>noise=1" in (tmp_path / "report.html").read_text("utf-8")
    assert (tmp_path / "figures/tests.pdf").is_file()


def test_at_another_size_a_policy_is_rebuilt_or_not_applicable_and_never_fails(quick):
    source = """
        from rules import Constant
        def make_sized(observation_space):
            return Constant(observation_space.shape[0])
    """
    quick.write("mine.py", source)
    policies = (
        f"random: , sized: {{use: 'mine.py:make_sized'}}, opaque: {{use: 'rules.py:Constant'}}, ppo: {{{TINY_PPO}}}"
    )
    config = DIAL + f"seeds: 1\nreference: random\ntests: {{large: {{size: 3}}}}\npolicies: {{{policies}}}"
    output = quick.run(config)
    comparison = Comparison.load(quick.out)
    expected = {"random": "ok", "sized": "ok", "opaque": "not applicable", "ppo": "not applicable"}
    assert get_statuses(comparison) == {"train": dict.fromkeys(expected, "ok"), "large": expected}
    assert quick.episodes("sized").groupby("condition")["miss"].mean().to_dict() == {"train": 0.5, "large": 2.5}
    assert comparison.summary.query("status == 'not applicable'")["mean"].isna().all()
    assert not comparison.results.failures and not (quick.out / "failures.txt").exists()
    assert comparison.verdicts[1].challenger is None
    assert "not applicable in large: opaque, ppo" in comparison.verdict
    assert "ppo is not applicable (n/a) in large: " in output.out
    quick.run(config)
    assert not quick.jobs


def test_under_another_encoding_only_a_policy_that_reads_the_parameters_is_evaluated(quick):
    source = """
        import numpy as np
        class BySpace:
            def __init__(self, action_space):
                self.shape = action_space.shape
            def predict(self, observation, state=None, episode_start=None, deterministic=True):
                return np.zeros((len(observation), *self.shape)), state
        def make_by_params(action_space, params):
            return BySpace(action_space)
    """
    quick.write("mine.py", source)
    policies = "fixed: , by_space: {use: 'mine.py:BySpace'}, by_params: {use: 'mine.py:make_by_params'}"
    policies += ", omd: {start_rate: 3}"
    quick.run(ROBOTS + f"tests: {{fast: {{rate_max: 100}}, floor: {{rate_min: 4}}}}\npolicies: {{{policies}}}")
    comparison = Comparison.load(quick.out)
    statuses = get_statuses(comparison)
    assert statuses["fast"] == {"fixed": "ok", "by_space": "not applicable", "by_params": "ok", "omd": "ok"}
    assert "rate_max changes from 20.0 to 100.0" in comparison.cases[1].standings["by_space"].incompatibility
    assert "start_rate must be from 4" in comparison.cases[2].standings["omd"].incompatibility
    expected = baselines.evaluate("fixed", "mtc/RobotEnergy-v0", {"horizon": 5, "n_robots": 2, "rate_max": 100}, 3)
    np.testing.assert_allclose(quick.episodes("fixed").query("condition == 'fast'")["return"], expected["return"])


TRAINED_POLICIES = """
    import gymnasium as gym
    import numpy as np
    from baselines.policy import Policy
    def train(env_id, params):
        print("training at", params.rate_max)
        gym.make(env_id, **params.get_overrides()).reset()
    class Subclass(Policy):
        def __init__(self, task, settings, seed):
            super().__init__(task, settings, seed)
            train(task.env_id, task.params)
        def act(self, observations, memory):
            return np.zeros((len(observations), 2))
    class Plain:
        def __init__(self, env_id, params):
            train(env_id, params)
        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            return np.zeros((len(observation), 2)), state
"""


@pytest.mark.parametrize("name", ["Plain", "Subclass"])
def test_a_custom_policy_that_runs_episodes_is_never_trained_on_a_test(quick, name):
    quick.write("mine.py", TRAINED_POLICIES)
    tests = "tests: {fast: {rate_max: 100}, short: {horizon: 3}}\n"
    output = quick.run(ROBOTS + tests + f"policies: {{mine: {{use: 'mine.py:{name}'}}}}")
    statuses = {condition: labels["mine"] for condition, labels in get_statuses(Comparison.load(quick.out)).items()}
    assert statuses == {"train": "ok", "fast": "not applicable", "short": "ok"}
    assert "training at 20" in output.out and "training at 100" not in output.out


@pytest.mark.parametrize("entry", ["reward: ones.py:get", "randomize: {horizon: [4, 5]}"])
def test_a_factory_that_would_train_without_the_reward_or_randomize_fails(quick, entry):
    quick.write("mine.py", TRAINED_POLICIES)
    quick.write("ones.py", "def get(info):\n    return [1] * len(next(iter(info.values())))")
    quick.run(ROBOTS + entry + "\npolicies: {mine: {use: 'mine.py:Plain'}}", status=1)
    (run,) = Comparison.load(quick.out).results.failures
    assert f"declare {entry.partition(':')[0]} among its parameters" in run.failure
