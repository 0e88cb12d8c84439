import itertools
import json
import shutil
import sys
from pathlib import Path

import pytest

import mtc_envs
from baselines.experiments import jobs
from baselines.experiments.cache import read_output, write_output
from baselines.experiments.config import list_shipped_configs
from baselines.experiments.jobs import JobOutput
from baselines.experiments.plan import read_plan
from baselines.experiments.result_directory import open_result_directory
from tests.experiments.test_policies import DIAL, GAME, TINY_PPO

BASE = GAME + f"seeds: 1\npolicies: {{follow: , ppo: {{{TINY_PPO}}}}}"


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def test_a_second_run_computes_nothing_and_changes_nothing(quick):
    quick.run(BASE)
    before = read_files(quick.out)
    assert "0 computed, 3 reused" in quick.run(BASE).out
    assert not quick.jobs
    assert read_files(quick.out) == before


def test_the_order_of_keys_and_the_label_are_no_part_of_a_job(quick):
    quick.run(GAME + "params: {noise: 0.2, horizon: 5}\npolicies: {follow: {trust: 1, window: 2}}")
    quick.run(GAME + "params: {horizon: 5, noise: 0.2}\npolicies: {other: {window: 2, trust: 1, use: follow}}")
    assert not quick.jobs


@pytest.mark.parametrize(
    ("change", "trainings", "evaluations"),
    [("policies.fitted=", 0, 1), ("seeds=2", 1, 1), ("test_params.noise=0.3", 0, 2), ("sweep.noise=[0.1, 0.2]", 1, 2)],
)
def test_an_addition_computes_only_what_is_new_and_equals_a_fresh_run(quick, change, trainings, evaluations):
    config = BASE + "\nparams: {noise: 0.1}"
    quick.run(config)
    quick.run(config, "--set", change)
    assert (len(quick.trainings), len(quick.jobs)) == (trainings, trainings + evaluations)
    assert not (quick.out / "superseded").exists()
    quick.run(config, "--set", change, "--out", "fresh")
    assert quick.episodes().equals(quick.episodes(directory=quick.root / "fresh"))


@pytest.mark.parametrize(
    ("change", "job_count"),
    [
        ("policies.follow.trust=1", 1),
        ("policies.ppo.gamma=0.5", 2),
        ("episodes=31", 2),
        ("seed=1", 3),
        ("params.noise=0", 3),
    ],
)
def test_a_change_is_recomputed_and_the_earlier_results_are_kept(quick, change, job_count):
    quick.run(BASE)
    before = {name: content for name, content in read_files(quick.out).items() if not name.startswith("jobs/")}
    output = quick.run(BASE, "--set", change)
    assert len(quick.jobs) == job_count
    assert str(Path("superseded", "1")) in output.out
    assert read_files(quick.out / "superseded" / "1") == before
    quick.run(BASE)
    assert not quick.jobs
    assert (quick.out / "episodes.csv").read_bytes() == before["episodes.csv"]


def test_a_removed_agent_leaves_the_results_but_is_kept(quick):
    quick.run(BASE)
    quick.run(GAME + "policies: [follow]")
    assert not (quick.out / "agents").exists()
    assert (quick.out / "superseded/1/agents/ppo/seed-0/weights.npz").is_file()


@pytest.mark.parametrize("parameter", ["target_file", "note"], ids=["annotated", "not annotated"])
def test_a_file_counts_by_its_content_and_not_its_location(quick, parameter):
    config = DIAL + f"params: {{{parameter}: data/target.txt}}\npolicies: [random]"
    quick.write("data/target.txt", "0")
    quick.run(config)
    quick.write("data/target.txt", "1")
    quick.run(config)
    assert len(quick.jobs) == 1
    quick.directory = Path(shutil.move(quick.directory, quick.root / "moved"))
    quick.run(config)
    assert not quick.jobs
    assert json.loads((quick.out / "run.json").read_text())["config"]["params"] == {parameter: "data/target.txt"}


@pytest.mark.parametrize("raw_value", ["~/data/target", "data/target"], ids=["at home", "in the working directory"])
def test_a_file_that_an_untyped_parameter_names_is_tracked_in_any_location(quick, monkeypatch, raw_value):
    monkeypatch.setenv("HOME", str(quick.root))
    (quick.root / "data").mkdir()
    for content in "01":
        (quick.root / "data" / "target").write_text(content)
        quick.run(DIAL + f"params: {{note: {raw_value}}}\npolicies: [random]")
        assert len(quick.jobs) == 1


def test_a_trace_starts_from_the_configs_directory_and_counts_by_content_whatever_its_name(quick):
    config = "env: mtc/RobotEnergy-v0\nparams: {trace: recording}\npolicies: [fixed]"
    example = list_shipped_configs()["robot-trace"]
    recorded = read_plan(example).scenarios[0].params["train"]["trace"].path.read_bytes()
    (quick.root / "recording").write_bytes(recorded)
    assert "there is no file" in quick.get_rejection(config)
    digests = set()
    for ending in (b"", b"\n"):
        quick.write("recording", recorded + ending)
        digests.add(read_plan(quick.directory / "trial.yaml").scenarios[0].params["train"]["trace"].digest)
    assert len(digests) == 2


def test_a_file_that_changes_during_the_run_fails_the_jobs_after_it(quick):
    target = quick.write("target.txt", "0")
    source = f"def overwrite_target():\n    Path({str(target)!r}).write_text('1')\n    return Constant()"
    quick.write("mine.py", f"from rules import Path, Constant\n{source}")
    config = DIAL + "params: {target_file: target.txt}\npolicies: {mine: {use: mine.py:overwrite_target}, random: }"
    quick.run(config, status=1)
    assert "changed during the run" in (quick.out / "failures.txt").read_text()
    assert quick.episodes("random").empty


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (mtc_envs, "__version__", "99.0"),
        (jobs, "_get_library_versions", lambda: {"numpy": "99.0"}),
        (jobs, "_hash_package", lambda module: "edited"),
    ],
    ids=["package", "library", "source"],
)
def test_other_versions_are_never_served_from_stored_results(quick, monkeypatch, owner, name, value):
    quick.run(GAME + "policies: [follow]")
    monkeypatch.setattr(owner, name, value)
    quick.run(GAME + "policies: [follow]")
    assert len(quick.jobs) == 1
    assert (quick.out / "superseded/1/episodes.csv").is_file()


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("env", ["installed_dial:Dial-v0", "register.py:Installed-v0"])
def test_an_edit_to_an_installed_environment_is_recomputed(quick, monkeypatch, env):
    installed = Path(shutil.copy(quick.directory / "dial.py", quick.root / "installed_dial.py"))
    quick.write("register.py", "import gymnasium\ngymnasium.register('Installed-v0', 'installed_dial:Dial')")
    monkeypatch.delitem(sys.modules, "installed_dial", raising=False)
    monkeypatch.syspath_prepend(quick.root)
    for edit in ("", "# edited\n"):
        installed.write_text(installed.read_text() + edit)
        jobs._hash_package.cache_clear()
        quick.run(f"env: {env}\nepisodes: 1\npolicies: [random]")
        assert len(quick.jobs) == 1


def test_a_cached_job_that_is_truncated_or_corrupted_anywhere_is_intact_or_missing(tmp_path):
    output, directory = JobOutput({"a.npy": b"numbers", "logs/b.json": b"[]"}, 1.5), tmp_path / "key"
    write_output(directory, JobOutput({"stale": b""}, 1.0))
    write_output(directory, output)
    assert read_output(directory) == output
    for name, content in read_files(directory).items():
        for index in range(len(content)):
            flipped = content[:index] + bytes([content[index] ^ 0x11]) + content[index + 1 :]
            for corrupted in (content[:index], flipped):
                (directory / name).write_bytes(corrupted)
                assert read_output(directory) in (None, output)
        (directory / name).write_bytes(content)


def test_a_directory_of_a_later_format_is_left_alone(quick):
    quick.run(GAME + "policies: [follow]")
    (quick.out / "jobs" / "published.json").write_text('{"format_version": 2}')
    before = read_files(quick.out)
    assert "later release" in quick.run(GAME + "policies: [random]", status=2).err
    assert read_files(quick.out) == before


class SimulatedKill(BaseException):
    pass


@pytest.mark.parametrize("next_run", ["the same", "another"])
def test_a_kill_at_any_step_of_replacing_results_loses_neither_the_old_nor_the_new(tmp_path, monkeypatch, next_run):
    old = {"run.json": b"old", "episodes.csv": b"old", "agents/a/weights": b"old"}
    new = {"run.json": b"new", "episodes.csv": b"new", "agents/b/weights": b"new"}

    def replace_results(path, files):
        with open_result_directory(path) as directory:
            staging = directory.create_staging_directory()
            for name, content in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(content)
            directory.replace_results(staging, {files["run.json"].decode()})

    def read_results(path):
        return {
            name: content
            for name, content in read_files(path).items()
            if not name.startswith(("jobs/", "superseded/", "."))
        }

    def kill_after(operation, steps_left):
        def run_operation(*arguments, **options):
            if next(steps_left, None) is None:
                raise SimulatedKill
            return operation(*arguments, **options)

        return run_operation

    for steps in itertools.count():
        path, steps_left = tmp_path / str(steps), iter(range(steps))
        replace_results(path, old)
        try:
            with monkeypatch.context() as patch:
                for name in ("replace", "rename", "unlink", "rmdir"):
                    patch.setattr(Path, name, kill_after(getattr(Path, name), steps_left))
                replace_results(path, new)
            break
        except SimulatedKill:
            remaining = read_results(path)
        assert "run.json" not in remaining or remaining in (old, new)
        last = new if next_run == "the same" else {"run.json": b"other"}
        replace_results(path, last)
        assert read_results(path) == last
        if "run.json" in remaining:
            assert remaining in [last, *map(read_results, (path / "superseded").iterdir())]
        assert read_results(path / "superseded" / "1") == old
    assert steps > 10
