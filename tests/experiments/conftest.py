import shutil
from pathlib import Path

import pytest

from baselines.experiments import report
from baselines.experiments.executors import local
from baselines.registry import SUITES
from tests.experiments.project import Project, RecordingExecutor


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    """A user's directory, with the samples in it. Commands run in another, with real workers and a real report."""
    shutil.copytree(Path(__file__).parent / "samples", tmp_path / "project")
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, capsys)
    yield project
    project.kill_processes()


@pytest.fixture
def quick(project, monkeypatch):
    """The same, but jobs run in this process and are recorded, and no report is drawn. The coin game has a suite."""
    monkeypatch.setattr(local, "LocalExecutor", lambda workers, job_timeout: RecordingExecutor(project.jobs))
    monkeypatch.setattr(report, "write_tables", lambda comparison, directory: None)
    monkeypatch.setattr(report, "write_page", lambda comparison, directory, all_figures=False: None)
    monkeypatch.setitem(SUITES, "Guessing-v0", "tests.experiments.guessing_suite:SUITE")
    return project
