import json
import os
import random
import sys

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import baselines
from mtc_envs.core.streams import derive_seed

DIAL = "env: dial.py:Dial-v0\nepisodes: 4\n"
GAME = "env: Guessing-v0\nepisodes: 30\n"
TINY_PPO = "steps: 64, n_envs: 4, n_steps: 16, batch_size: 64, n_epochs: 1, checkpoints: 1"


def test_an_experiment_uses_the_same_episodes_as_evaluate(quick):
    quick.run(GAME + "seed: 3\npolicies: [random, fitted]")
    for name in ("random", "fitted"):
        expected = baselines.evaluate(name, "Guessing-v0", episodes=30, seed=3)
        assert_frame_equal(quick.episodes(name)[list(expected)], expected, check_dtype=False)


def test_a_policys_rows_do_not_depend_on_its_label_or_on_other_policies(quick):
    quick.run(DIAL + "seeds: 1\npolicies: {a: {use: rules.py:Noisy}}")
    alone = quick.episodes("a")
    quick.run(DIAL + "seeds: 1\npolicies: {random: , b: {use: rules.py:Noisy}, c: {use: rules.py:Noisy, setting: 1}}")
    assert alone["miss"].nunique() == 4
    assert alone["miss"].tolist() == quick.episodes("b")["miss"].tolist() == quick.episodes("c")["miss"].tolist()


@pytest.mark.parametrize("env", ["dial.py:Dial-v0", "dial:Dial-v0", "./envs/../dial.py:Dial-v0"])
def test_custom_policy_and_environment_are_found_beside_the_config(quick, env):
    quick.write("envs/notes.txt", "")
    quick.run(
        f"env: {env}\nepisodes: 4\nseeds: 1\nparams: {{target: 1}}\npolicies: {{mine: {{use: rules.py:Constant}}}}"
    )
    rows = quick.episodes("mine")
    assert rows["miss"].tolist() == [-0.75] * 4
    assert np.allclose(rows["return"], rows["luck"] - 0.75**2)
    assert "dial" not in sys.modules


def test_custom_package_registers_its_environment_by_entry_point(quick):
    quick.write("lab/__init__.py", "import gymnasium\ngymnasium.register('Lab-v0', 'lab.bench:Bench')")
    config = "env: lab:Lab-v0\nepisodes: 1\npolicies: [random]"
    misses = []
    for target in (0, 100):
        quick.write("lab/bench.py", f"from dial import Dial\ndef Bench():\n    return Dial({target})")
        quick.run(config)
        misses.append(quick.episodes()["miss"].item())
    assert misses[0] - misses[1] == pytest.approx(100)


@pytest.mark.parametrize(
    "source",
    [
        "def Mine(action_space, params, offset):\n"
        "    return Constant(action_space.high[0] - params['target'] + offset)",
        "def Mine(**settings):\n    return Constant(0.75 + settings['offset'])",
        """
class Mine(Policy):
    class Settings(Checked):
        offset: float = 0

    def act(self, observations, memory):
        return np.full((len(observations), 1), 0.75 + self.settings.offset)""",
    ],
    ids=["injected arguments", "any settings", "subclass"],
)
def test_custom_policy_gets_its_settings_and_injected_arguments(quick, source):
    imports = "import numpy as np\nfrom rules import Constant\nfrom baselines.policy import Policy, Checked\n"
    quick.write("my-policy.py", imports + source)
    quick.run(DIAL + "seeds: 1\nparams: {target: 0.25}\npolicies: {mine: {use: my-policy.py:Mine, offset: 0.125}}")
    assert quick.episodes("mine")["miss"].tolist() == [0.625] * 4


@pytest.mark.parametrize("parameters", ["n=1, flip=True", "n: int = 1, flip: 'bool | None' = None"])
def test_custom_code_gets_1e1_as_an_integer_and_no_as_false(quick, parameters):
    factory = f"def make({parameters}):\n    return {{}}(len(range(n)) * (-1 if flip else 1))\n"
    quick.write("mine.py", "from rules import Constant\n" + factory.format("Constant"))
    quick.write("world.py", "from dial import Dial, gym\n" + factory.format("Dial") + "gym.register('World-v0', make)")
    params = "params: {n: 1e1, flip: off, max_episode_steps: 1e2}"
    quick.run(
        "env: world.py:World-v0\nepisodes: 1\nseeds: 1\n"
        f"{params}\npolicies: {{a: {{use: mine.py:make, n: 3e1, flip: no}}}}"
    )
    assert quick.episodes()["miss"].item() == 30 - 10


def test_custom_annotations_may_name_what_only_a_type_checker_imports(quick):
    factory = "def make(action_space: spaces.Box, level: Path):\n    return Constant(float(level.read_text()))"
    quick.write("mine.py", "from rules import Constant\n" + factory)
    quick.write("level.txt", "1")
    quick.run(DIAL + "policies: {mine: {use: mine.py:make, level: level.txt}}")
    assert quick.episodes("mine")["miss"].mean() == 0.5


def test_an_edit_that_keeps_a_files_size_and_time_is_detected(quick, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for setting in (0, 1):
        os.utime(quick.write("mine.py", f"from rules import Constant\nmine = Constant({setting})"), (1e9, 1e9))
        quick.run(DIAL + "policies: {mine: {use: mine.py:mine}}")
        assert quick.episodes("mine")["miss"].mean() == setting - 0.5


def test_a_run_in_which_nothing_was_evaluated_says_so(quick):
    assert "Nothing was evaluated." in quick.run(DIAL + "policies: {a: {use: rules.py:Broken}}", status=1).out


def test_files_of_one_name_and_a_librarys_name_do_not_mix(quick):
    for name, setting in {"a/hand": 0.5, "b/hand": 1.0, "random": 0.0}.items():
        quick.write(f"{name}.py", (quick.directory / "rules.py").read_text() + f"\nmine = Constant({setting})")
    quick.run(DIAL + "policies: {a: {use: a/hand.py:mine}, b: {use: b/hand.py:mine}, c: {use: random.py:mine}}")
    assert quick.episodes().groupby("policy")["miss"].mean().to_dict() == {"a": 0, "b": 0.5, "c": -0.5}
    assert sys.modules["random"] is random


def test_custom_policy_is_evaluated_again_if_an_environment_variable_that_it_reads_changed(quick, monkeypatch):
    quick.write("mine.py", "import os\nfrom rules import Constant\nmine = Constant(float(os.environ['DIAL']))")
    for setting in (0.0, 1.0):
        monkeypatch.setenv("DIAL", str(setting))
        quick.run(DIAL + "seeds: 1\npolicies: {random: , mine: {use: mine.py:mine}}")
        assert quick.episodes("mine")["miss"].mean() == setting - 0.5
    assert [job.policy.use for job in quick.jobs] == ["mine.py:mine"]
    assert quick.episodes("mine", quick.out / "superseded" / "1")["miss"].mean() == -0.5


@pytest.mark.parametrize(
    ("policy", "source", "words"),
    [
        ("use: gone.py:Constant", "", "no file"),
        ("use: rules.py", "", "rules.py:Name"),
        ("use: rules.py:Constnt", "", "did you mean 'Constant'"),
        ("use: rules.py:Constant, seting: 1", "", "did you mean 'setting'"),
        ("use: rules.py:FromFile", "", "'path'"),
        ("use: mine.py:Mine", "class Mine: ...", "predict"),
        ("use: mine.py:Mine", "class Mine:\n    def predict(self, observation): ...", "episode_start"),
        ("use: mine.py:Mine, gain: high", "def Mine(gain: float): ...", "gain: should be a number, got 'high'"),
        ("use: mine.py:Mine", "Mine = 5", "not a policy"),
        ("use: mine.py:Mine", "\nclass Mine(:", "mine.py, line 2"),
        ("use: mine.py:Mine", "\n\nimport no_such_library", "mine.py, line 3"),
        ("use: mine.py:Mine", "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_custom_policy_that_cannot_be_constructed_is_rejected_before_any_work(quick, policy, source, words):
    quick.write("mine.py", source)
    assert words in quick.get_rejection(DIAL + f"policies: {{random: , mine: {{{policy}}}}}")


@pytest.mark.parametrize(
    "source", ["def mine(seed):\n    return Constant(seed / 2**32)", "mine = Constant(random.random())"]
)
def test_custom_policy_runs_once_for_each_seed_on_the_same_episodes(quick, source):
    quick.write("mine.py", "import random\nfrom rules import Constant\n" + source)
    quick.run(DIAL + "seeds: 3\npolicies: {mine: {use: mine.py:mine}}")
    runs = [rows for _, rows in quick.episodes().groupby("seed")]
    assert len({rows["miss"].mean() for rows in runs}) == 3
    assert len({tuple(rows["luck"]) for rows in runs}) == 1
    if "seed" in source:
        assert runs[0]["miss"].mean() == pytest.approx(derive_seed(0, "fitting") % 2**32 / 2**32 - 0.5)


def test_agents_train_once_for_each_seed_and_are_stored_as_they_were_evaluated(quick):
    quick.run(GAME + f"seeds: 2\npolicies: {{random: , ppo: {{{TINY_PPO}}}}}")
    rows = quick.episodes()
    assert rows.groupby("policy")["seed"].unique().map(list).to_dict() == {"random": [0], "ppo": [0, 1]}
    directories = [quick.out / "agents" / "ppo" / f"seed-{seed}" for seed in (0, 1)]
    assert (directories[0] / "weights.npz").read_bytes() != (directories[1] / "weights.npz").read_bytes()
    returns = quick.episodes("ppo").query("seed == 1")["return"].tolist()
    episodes = baselines.evaluate(baselines.load_policy(directories[1]), "Guessing-v0", episodes=30)
    assert episodes["return"].tolist() == returns

    quick.run(GAME + "policies: {old: {use: ../results/trial/agents/ppo/seed-1}}", "--out", "again")
    assert not quick.trainings
    assert quick.episodes("old", quick.root / "again")["return"].tolist() == returns
    output = quick.run(DIAL + "policies: {old: {use: ../results/trial/agents/ppo/seed-1}}", status=2)
    assert "trained on Guessing-v0" in output.err


def test_any_label_gives_its_agent_a_distinct_directory_inside_the_results(quick):
    labels = ["../../up", "a/b", "A/b", "=1+1", ".", "..", "con", "<b>&", "PPO", "ppo", "学習"]
    policies = ", ".join(f"{json.dumps(label)}: {{use: ppo, {TINY_PPO}}}" for label in labels)
    quick.run(GAME + f"seeds: 1\npolicies: {{{policies}}}")
    assert len(quick.trainings) == 1
    stored = [path for path in quick.root.rglob("agent.json") if path.parents[1].name != "jobs"]
    assert {path.parents[2] for path in stored} == {quick.out / "agents"}
    assert len({path.parents[1].name.lower() for path in stored}) == len(labels)
