"""The examples and the tutorial run, at a small size."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from baselines.cli import main
from baselines.experiments import report
from baselines.experiments.executors import local
from baselines.experiments.plan import read_plan
from baselines.experiments.report import Comparison
from docs.tables import DOCS
from tests.experiments.project import RecordingExecutor

EXAMPLES = DOCS.parent / "examples"


@pytest.fixture
def run_small(tmp_path, monkeypatch):
    """Return a function that runs a config in this process, with few and short episodes."""
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "examples"))
    monkeypatch.setattr(local, "LocalExecutor", lambda workers, job_timeout: RecordingExecutor([]))

    def run_config(name):
        assignments = ["seeds=2", "episodes=8", "params.horizon=10"]
        plan = read_plan(Path(name))
        for label in (policy.label for policy in plan.policies if policy.kind == "agent"):
            assignments += [f"policies.{label}.{setting}" for setting in ("steps=1000", "n_envs=4", "checkpoints=1")]
        for label in plan.searches:
            assignments += [f"policies.{label}.tune.trials=2", f"policies.{label}.tune.episodes=4"]
        with pytest.raises(SystemExit, match="0"):
            main(["run", name, *(f"--set={assignment}" for assignment in assignments)])
        return Comparison.load(Path("results", Path(name).stem))

    return run_config


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.yaml")))
def test_an_example_config_runs(name, run_small, monkeypatch):
    monkeypatch.setattr(report, "write_page", lambda comparison, directory, all_figures=False: None)
    comparison = run_small(name)
    assert set(comparison.summary["status"]) == {"ok"}
    assert not comparison.curves.empty


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_the_minari_example_stores_episodes_with_their_step_info(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset(runpy.run_path(EXAMPLES / "minari_dataset.py")["DATASET_ID"])
    assert dataset.total_steps == 4 * 500
    parts = [values[1:] for name, values in dataset[0].infos.items() if name.startswith("reward_")]
    assert sum(parts) == pytest.approx(dataset[0].rewards)


def test_the_tutorial_leads_to_the_files_that_it_names(run_small, monkeypatch):
    text = (DOCS / "tutorial.md").read_text("utf-8")
    for code, name in re.findall(r"^```\w+\n(# (\w+\.\w+)\n.*?)^```", text, re.DOTALL | re.MULTILINE):
        Path(name).write_text(code, "utf-8")
    assert set(run_small("altruism.yaml").summary["status"]) == {"ok"}
    monkeypatch.syspath_prepend(Path.cwd())
    runpy.run_path("inspect_agent.py")
    paths = re.findall(r"`(results/altruism/[\w/.-]+)`", text)
    assert len(paths) > 3
    assert [path for path in paths if not Path(path).exists()] == []
