import io
import os
import re
import site
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import baselines
from baselines import reproduction
from baselines.experiments import runner
from baselines.experiments.config import QUICK_COMPARISON, Config, list_shipped_configs, parse_yaml
from baselines.experiments.plan import make_plan, read_plan
from baselines.experiments.storage import load_results
from baselines.registry import SUITES, get_suite
from mtc_envs.core.picture import Picture
from mtc_envs.core.registry import get_simulator_class
from tests.core.guessing import Guessing
from tests.experiments.test_policies import DIAL, GAME, TINY_PPO

TRAIN = Path(__file__).parents[2] / "train.py"


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", TRAIN, "--help"]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--scheduler ADDRESS" in output.stdout
    assert not re.search(r"\b(numpy|numba|gymnasium|pandas|torch)\b", output.stderr)


def test_a_clone_finds_its_configs_without_an_editable_install(tmp_path):
    """After a plain ``pip install .``, the clone's packages shadow the installed ones. ``-S`` skips editable hooks."""
    libraries = os.environ | {"PYTHONPATH": os.pathsep.join(site.getsitepackages())}
    command = [sys.executable, "-S", TRAIN, "robot-enrgy"]
    output = subprocess.run(command, cwd=tmp_path, env=libraries, capture_output=True, text=True)
    assert output.returncode == 2
    assert "robot-energy" in output.stderr


def test_run_with_no_config_is_the_quick_comparison_in_one_executor(quick, monkeypatch):
    calls = []
    monkeypatch.setattr(runner, "run_plans", lambda plans, *options: calls.append(plans) or [])
    assert quick.run_command("run").status == 0
    assert [list(plans) for plans in calls] == [[Path("results", name) for name in QUICK_COMPARISON]]


def test_several_configs_get_a_directory_each(quick):
    paths = [
        quick.write("game.yaml", GAME + "policies: [follow]"),
        quick.write("dial.yaml", DIAL + "policies: [random]"),
    ]
    assert quick.run_command("run", *paths, "--out", "both", "--set", "episodes=3").status == 0
    assert [len(quick.episodes(directory=Path("both", name))) for name in ("game", "dial")] == [3, 3]
    assert "same name" in quick.run_command("run", paths[0], paths[0]).err


def test_report_writes_the_same_tables_again_with_no_jobs_and_no_config(project):
    printed = project.run(DIAL + 'policies: {random: , "[red]=x": {use: rules.py:Constant}}', "--workers", 1).out
    before = (project.out / "summary.csv").read_bytes()
    for path in [project.out / "summary.csv", *project.out.glob("jobs/[!.]*/*"), *project.directory.glob("*.*")]:
        path.unlink()
    output = project.run_command("report", project.out)
    assert (project.out / "summary.csv").read_bytes() == before
    assert "[red]=x" in output.out
    assert output.out.partition("Report:")[0] in printed
    assert load_results(project.out).cpu_seconds > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["report", "nowhere"], "no run.json"),
        (["run", "grant", "--workers", 0], "--workers"),
        (["run", "grant", "--workers", 2, "--scheduler", "tcp://127.0.0.1:0"], "not both"),
        (["run", "grant", "--debug", "--workers", 2], "--debug"),
        (["watch", "Guessing-v0", "--set", "reward=project/rules.py:Constnt"], "did you mean 'Constant'"),
        (["run", "grant", "--out", "project/dial.py"], "dial.py"),
        (["list", "UplinkGrant"], "did you mean 'mtc/UplinkGrant-v0'"),
        (["init", "CartPole-v1", "--out", "project/dial.py"], "already exists"),
        (["reproduce", "finite_memory"], "did you mean 'finite-memory'"),
        (["predict", "nothing.csv"], "nothing.csv"),
        (["watch", "Guessing-v0", "--out", "a.mp4"], ".gif"),
        (["watch", "Guessing-v0", "--policy", "ppo"], "trained first"),
        (["watch", "Guessing-v0", "--set", "nois=0"], "did you mean 'noise'"),
        (["watch", "Guessing-v0", "--frames", 10**6], "--frames"),
        (["watch", "Guessing-v0"], "no picture"),
        (["watch", "Guessing-v0", "--policy", "project/rules.py:Broken"], "failed (rules.py, line"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(quick, arguments, words):
    output = quick.run_command(*arguments)
    assert output.status == 2
    assert words in output.err
    assert [path.name for path in quick.root.iterdir()] == ["project"]


def test_list_names_everything_that_can_be_run(project):
    words = set(re.split(r"[\s,]+", project.run_command("list").out))
    assert {*SUITES, *list_shipped_configs(), "ppo", "td3"} <= words
    for env_id in SUITES:
        names = {*get_simulator_class(env_id).Params.model_fields, *get_suite(env_id).get_baselines()}
        assert names <= words
        assert names <= set(project.run_command("list", env_id).out.split())


@pytest.mark.parametrize("env_id", [*SUITES, "CartPole-v1"])
def test_init_gives_a_valid_config_also_with_its_parameters_uncommented(project, env_id):
    text = project.run_command("init", env_id).out
    head, tail = text.split("\nsweep:")
    uncommented = head.replace("\n  # ", "\n  ") + "\nsweep:" + tail.replace("# ppo-tuned", "ppo-tuned")
    plain, full = (
        make_plan(Config.parse(parse_yaml(source)), "new", project.directory) for source in (text, uncommented)
    )
    assert {policy.label for policy in plain.policies} == {*get_suite(env_id).get_baselines(), "ppo"} - {"pretrained"}
    assert (
        plain.env.create_task({}).get_spaces() == full.env.create_task(full.scenarios[0].params["train"]).get_spaces()
    )
    assert "ppo-tuned" in full.searches


def test_init_names_a_custom_environment_from_where_the_config_goes(quick):
    assert (
        "mtc run 'new directory/a.yaml'"
        in quick.run_command("init", "project/dial.py:Dial-v0", "--out", "new directory/a.yaml").out
    )
    assert read_plan(Path("new directory/a.yaml")).env.script.path == quick.directory / "dial.py"


def test_a_run_is_printed_in_an_encoding_that_lacks_its_characters(quick, monkeypatch):
    buffer = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "cp1252", write_through=True))
    quick.run(GAME + "policies: {café λ: {use: follow}}")
    assert "café ?" in buffer.getvalue().decode("cp1252")


def reproduce_paper():
    claims = [reproduction.Claim("[b]delay", 74.3, 74.0), reproduction.Claim("aim", None, 0.5, "in words")]
    return reproduction.Reproduction("A paper", claims, [], {})


def test_reproduce_prints_paper_here_and_difference(project, monkeypatch):
    monkeypatch.setattr(reproduction, "PAPERS", {"one": f"{__name__}:reproduce_paper"})
    lines = [line.split() for line in project.run_command("reproduce", "--out", "out").out.splitlines()]
    assert ["quantity", "paper", "here", "difference", "note"] in lines
    assert ["[b]delay", "74.3", "74", "-0.3"] in lines
    assert ["aim", "0.5", "in", "words"] in lines
    assert Path("out/one/claims.csv").is_file()


def test_predict_passes_its_options_on_and_prints_names_as_text(project, monkeypatch):
    calls, table = [], pd.DataFrame({"device": ["[red]007"] * 12, "period_seconds": 900.25})
    result = SimpleNamespace(
        periods=table, links=table[:0], scores=table[:1], findings=["[b]Little."], save=calls.append
    )
    monkeypatch.setitem(
        vars(baselines), "predict_log", lambda *args, **options: calls.append((args, options)) or result
    )
    output = project.run_command(
        "predict", "a.csv", "--slot", 10, "--grants", 2, "--time-column", "t", "--device-column", "d"
    )
    options = {"time_column": "t", "device_column": "d", "header": True, "skip_invalid_rows": False}
    assert calls == [(([Path("a.csv")], 10, 2), options), Path("results/predict-a")]
    assert all(words in output.out for words in ["Periods (10 of 12)", "[red]007", "[b]Little."])


class CounterPicture(Picture):
    """Red shows the slots that are done, and green the hits."""

    size = (16, 16)

    def draw(self, figure):
        game = self.simulator.state.games[self.lane]
        figure.set_facecolor((10 * game["slot"] / 255, 10 * game["hits"] / 255, 0))


@pytest.fixture
def record_gif(quick, monkeypatch):
    monkeypatch.setattr(Guessing, "picture", f"{__name__}:CounterPicture")

    def record_slots_and_hits(*arguments):
        output = quick.run_command("watch", "Guessing-v0", "--out", "new/a.gif", *arguments)
        assert output.status == 0, output
        with Image.open("new/a.gif") as gif:
            colours = [gif.seek(frame) or gif.convert("RGB").getpixel((8, 8))[:2] for frame in range(gif.n_frames)]
        return np.rint(np.array(colours) / 10).astype(int).tolist()

    return record_slots_and_hits


def test_watch_records_every_step_of_the_policy_with_its_settings(record_gif):
    arguments = ["--policy", "follow", "--set", "policy.trust=1", "--set", "noise=0", "--set", "params.horizon=7"]
    assert record_gif(*arguments) == [[slot, slot] for slot in range(8)]
    assert record_gif(*arguments, "--frames", 3) == [[0, 0], [4, 4], [7, 7]]
    assert record_gif(*arguments, "--frames", 3, "--every", 1) == [[0, 0], [1, 1], [2, 2]]
    assert record_gif(*arguments, "--every", 3) == [[0, 0], [3, 3], [6, 6], [7, 7]]


def test_watch_records_the_first_episode_that_is_evaluated_with_that_seed(quick, record_gif):
    for seed in range(3):
        quick.run(GAME + f"seed: {seed}\npolicies: [fitted, ceiling]")
        for name in ("fitted", "ceiling"):
            assert record_gif("--policy", name, "--seed", seed, "--every", 20)[-1] == [
                20,
                quick.episodes(name)["return"][0],
            ]


def test_a_stored_agent_is_watched_with_its_own_parameters(quick, record_gif):
    quick.run(GAME + f"params: {{horizon: 5}}\nseeds: 1\npolicies: {{ppo: {{{TINY_PPO}}}}}")
    agent = quick.out / "agents" / "ppo" / "seed-0"
    assert record_gif("--policy", agent)[-1] == [5, quick.episodes()["return"][0]]
    assert record_gif("--policy", agent, "--set", "horizon=3")[-1][0] == 3
