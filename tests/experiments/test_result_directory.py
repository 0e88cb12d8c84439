"""Commands lose no file, and leave no stale one among new results."""

import errno
import json
import os
import shutil

import pytest
from filelock import SoftFileLease

from baselines.experiments import report, result_directory
from baselines.experiments.report import write_tables
from baselines.experiments.result_directory import RESULT_FILES, open_result_directory
from baselines.experiments.storage import load_results
from baselines.output_directory import MANIFEST, list_files
from tests.experiments.test_policies import DIAL, GAME, TINY_PPO

RANDOM = GAME + "policies: [random]"
PPO = f"ppo: {{{TINY_PPO}}}"


@pytest.fixture
def quick(quick, monkeypatch):
    monkeypatch.setattr(report, "write_tables", write_tables)
    return quick


def remove_manifest(directory):
    """Convert to the layout of release 0.1.0, which listed its files in jobs/published.json."""
    files = list(json.loads((directory / MANIFEST).read_text())["files"])
    (directory / MANIFEST).unlink()
    published = directory / "jobs/published.json"
    published.write_text(json.dumps(json.loads(published.read_text()) | {"files": files}))


def test_a_users_file_with_the_name_of_a_result_is_rejected_before_any_job(quick):
    quick.out.mkdir(parents=True)
    (quick.out / "summary.csv").write_text("mine")
    assert "summary.csv exists and was not written by mtc" in quick.run(RANDOM, status=2).err
    assert not quick.jobs
    assert (quick.out / "summary.csv").read_text() == "mine"


def test_an_edited_table_stops_report_and_is_kept_by_run(quick):
    quick.run(RANDOM)
    (quick.out / "summary.tex").write_text("edited")
    assert "summary.tex was edited" in quick.run_command("report", quick.out).err
    quick.run(RANDOM)
    assert (quick.out / "superseded/1/summary.tex").read_text() == "edited"


def test_report_keeps_the_edits_in_a_directory_without_a_manifest(quick):
    quick.run(RANDOM)
    expected = (quick.out / "summary.tex").read_text()
    remove_manifest(quick.out)
    (quick.out / "summary.tex").write_text("edited")
    assert quick.run_command("report", quick.out).status == 0
    assert (quick.out / "summary.tex").read_text() == expected
    assert (quick.out / "superseded/1/summary.tex").read_text() == "edited"
    assert {name for name in list_files(quick.out) if "/" not in name} <= {MANIFEST, *RESULT_FILES}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_no_stale_file_remains_after_the_job_cache_is_deleted(quick, has_manifest):
    others = "broken: {use: rules.py:Broken}, tuned: {use: rules.py:Constant, tune: {trials: 2, setting: [0, 1]}}"
    quick.run(DIAL + f"seeds: 2\npolicies: {{{PPO}, {others}}}", status=1)
    (quick.out / "agents/notes.txt").write_text("mine")
    if not has_manifest:
        remove_manifest(quick.out)
    shutil.rmtree(quick.out / "jobs")
    quick.run(DIAL + f"seeds: 1\npolicies: {{{PPO}}}")
    for name in ("agents/ppo/seed-1", "tuning.csv", "failures.txt"):
        assert not (quick.out / name).exists()
        assert (quick.out / "superseded/1" / name).exists()
    assert (quick.out / "agents/notes.txt").read_text() == "mine"


def test_an_agent_in_the_runs_own_directory_stays_usable_and_is_never_overwritten(quick):
    quick.run(GAME + f"seeds: 1\npolicies: {{{PPO}}}")
    expected = quick.episodes()["return"].tolist()
    stored = "old: {use: ../results/trial/agents/ppo/seed-0}"
    assert "would overwrite the input" in quick.run(GAME + f"policies: {{{stored}, {PPO}}}", status=2).err
    assert not quick.jobs
    for _ in range(2):
        quick.run(GAME + f"policies: {{{stored}}}")
        assert quick.episodes()["return"].tolist() == expected


def test_results_and_tables_survive_an_error_while_drawing(quick, monkeypatch):
    def fail_drawing(results, directory):
        raise OSError("drawing failed")

    monkeypatch.setattr(report, "write_page", fail_drawing)
    quick.run(RANDOM, status=2)
    assert len(load_results(quick.out).episodes()) == 30
    assert "random" in (quick.out / "summary.csv").read_text()


def test_watch_and_init_do_not_overwrite_a_users_file(quick):
    (quick.root / "mine.gif").write_text("mine")
    (quick.root / "link.yaml").symlink_to("elsewhere.yaml")
    assert "not written by mtc" in quick.run_command("watch", "Guessing-v0", "--out", "mine.gif").err
    assert quick.run_command("init", "Guessing-v0", "--out", "link.yaml").status == 2
    assert (quick.root / "mine.gif").read_text() == "mine"


def test_without_flock_a_live_lock_is_respected_and_an_abandoned_one_expires(tmp_path, monkeypatch):
    def reject_flock(descriptor, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", reject_flock)
    monkeypatch.setattr(result_directory, "LEASE_SECONDS", 1.0)
    lease_path = tmp_path / "jobs/.lease"
    with open_result_directory(tmp_path):
        host = SoftFileLease(lease_path).owner.hostname
        record = lease_path.read_text()
        assert f"pid={os.getpid()}" in record
        with pytest.raises(ValueError, match="another run is writing"), open_result_directory(tmp_path):
            pass
    lease_path.write_text(record.replace(f"host={host}", "host=another-node"))
    (tmp_path / "jobs/.lock").write_text("1\nanother-node\n")
    with open_result_directory(tmp_path):
        assert "another-node" not in lease_path.read_text()
