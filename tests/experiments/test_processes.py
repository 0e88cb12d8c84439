"""Real workers, real signals and a real Dask cluster, all on this machine."""

import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from baselines.experiments import jobs, progress
from baselines.experiments.executors import local
from baselines.experiments.storage import load_results
from tests.experiments.project import has_exited, wait_until
from tests.experiments.test_policies import DIAL, TINY_PPO

TIMEOUT_FAILURE = "the job was killed after exceeding --job-timeout of 3 s"
TUNED = "{use: rules.py:Constant, tune: {trials: 12, episodes: 2, setting: {low: -1.0, high: 1}}}"


@pytest.fixture
def gate(project):
    (project.root / "gate").mkdir()
    yield project.root / "gate"
    (project.root / "gate" / "open").touch()


def format_waiting_policy(gate, sleep_seconds=0):
    return f"{{use: rules.py:Waiting, gate: {json.dumps(str(gate))}, sleep_seconds: {sleep_seconds}}}"


def wait_for_worker(gate):
    """Return the process that waits at the gate, and its parent."""
    marker = wait_until(lambda: next(gate.glob("*.arrived"), None))
    marker.unlink()
    return [psutil.Process(int(pid)) for pid in marker.stem.split("-")]


def test_results_are_identical_for_any_number_of_workers(project):
    policies = f"random: , noisy: {{use: rules.py:Noisy}}, tuned: {TUNED}, ppo: {{{TINY_PPO}}}"
    for workers in (1, 2):
        project.run(DIAL + f"seeds: 2\npolicies: {{{policies}}}", "--workers", workers, "--out", workers)
    for name in ("episodes.csv", "summary.csv", "tuning.csv", "agents/ppo/seed-1/weights.npz"):
        assert Path("1", name).read_bytes() == Path("2", name).read_bytes()
    children = [child for child in psutil.Process().children() if not has_exited(child)]
    assert not [child for child in children if "serve_jobs()" in " ".join(child.cmdline())]


def test_policies_that_raise_exit_or_crash_fail_alone(project):
    broken = ", ".join(f"{how}: {{use: rules.py:Broken, how: {how}}}" for how in ("raise", "exit", "crash"))
    output = project.run(DIAL + f"seeds: 1\npolicies: {{{broken}, random: }}", "--workers", 1, status=1)
    failures = {run.policy: run.failure for run in load_results(project.out).failures}
    assert "RuntimeError: the [bold]policy[/bold] failed (rules.py, line" in failures["raise"]
    assert "SystemExit: enough" in failures["exit"]
    assert "status 3" in failures["crash"]
    assert set(project.episodes()["policy"]) == {"random"}
    assert "[bold]policy[/bold]" in output.out
    assert "Traceback (most recent" in (project.out / "failures.txt").read_text()


def test_a_hanging_job_is_named_and_fails_alone_at_the_timeout(project, gate, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.05)
    config = DIAL + f"seeds: 1\npolicies: {{slow: {format_waiting_policy(gate)}, random: }}"
    output = project.run(config, "--workers", 1, "--job-timeout", 3, status=1)
    assert "0 of 2 jobs done; running: evaluating slow" in output.err
    assert [(run.policy, run.failure) for run in load_results(project.out).failures] == [("slow", TIMEOUT_FAILURE)]
    assert len(list(gate.glob("*.arrived"))) == 1
    assert len(project.episodes("random")) == 4


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_result(quick, gate, signal_number):
    slow = format_waiting_policy(gate, sleep_seconds=300 if sys.platform == "linux" else 0)
    config = DIAL + f"seeds: 1\npolicies: {{random: , slow: {slow}}}"
    command = quick.start_process("baselines.cli", "run", quick.write("trial.yaml", config), "--workers", 1)
    worker, _ = wait_for_worker(gate)
    wait_until(lambda: list((quick.out / "jobs").glob("[!.]*/.job.json")))

    assert "another run is writing" in quick.run(config, status=2).err
    processes = [command, *command.children(recursive=True)]
    assert worker in processes
    assert not [connection for process in processes for connection in process.net_connections("inet")]

    command.send_signal(signal_number)
    wait_until(lambda: all(map(has_exited, processes)))
    assert "Traceback" not in command.log.read_text()
    (gate / "open").touch()
    quick.run(config)
    assert [job.policy.use for job in quick.jobs] == ["rules.py:Waiting"]
    quick.run(config, "--out", "whole")
    assert (quick.out / "episodes.csv").read_bytes() == Path("whole/episodes.csv").read_bytes()


def test_a_dask_cluster_with_no_shared_files_and_a_killed_worker_gives_the_local_result(quick, gate, monkeypatch):
    pytest.importorskip("distributed")
    local_only = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    scheduler_file = quick.root / "scheduler.json"
    quick.start_process("dask", "scheduler", "--port", 0, "--scheduler-file", scheduler_file, *local_only)
    address = json.loads(
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}") and scheduler_file.read_text()
        )
    )["address"]

    quick.write("target.txt", "0.125")
    quick.write("setting.txt", "0.5")
    quick.write("mine.py", "from rules import FromFile")
    policies = f"slow: {format_waiting_policy(gate)}, random: , mine: {{use: mine.py:FromFile, path: setting.txt}}"
    policies += f", tuned: {TUNED}, broken: {{use: rules.py:Broken}}"
    config = DIAL + f"seeds: 1\nparams: {{target_file: target.txt}}\npolicies: {{{policies}}}"
    command = quick.start_process("baselines.cli", "run", quick.write("trial.yaml", config), "--scheduler", address)
    wait_until(lambda: "no workers yet" in command.log.read_text())
    workers = []
    for number in range(2):
        node_directory = quick.root / f"node-{number}"
        node_directory.mkdir()
        options = ["--nthreads", 1, "--no-nanny", "--local-directory", node_directory, *local_only]
        workers.append(quick.start_process("dask", "worker", address, *options, cwd=node_directory))

    child, killed_worker = wait_for_worker(gate)
    assert killed_worker in workers
    quick.directory = quick.directory.rename(quick.root / "out of reach")
    killed_worker.kill()
    assert wait_for_worker(gate)[1] != killed_worker
    (gate / "open").touch()
    assert command.wait(180) == 1, command.log.read_text()
    wait_until(lambda: has_exited(child))

    quick.run(config, "--out", "local", status=1)
    assert quick.episodes("mine")["miss"].tolist() == [0.375] * 4
    assert [run.policy for run in load_results(quick.out).failures] == ["broken"]
    for name in ("episodes.csv", "tuning.csv"):
        assert (quick.out / name).read_bytes() == Path("local", name).read_bytes()

    (gate / "open").unlink()
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.05)
    hanging = DIAL + f"seeds: 1\npolicies: {{slow: {format_waiting_policy(gate)}}}"
    output = quick.run(hanging, "--scheduler", address, "--job-timeout", 3, "--out", "hanging", status=1)
    assert "running: evaluating slow" in output.err
    assert [run.failure for run in load_results("hanging").failures] == [TIMEOUT_FAILURE]

    monkeypatch.setattr(jobs, "_get_library_versions", lambda: {"numpy": "1.0"})
    quick.run(DIAL + "policies: [random]", "--scheduler", address, "--out", "other", status=1)
    assert "not 1.0: install the same versions" in Path("other/failures.txt").read_text()


@pytest.mark.parametrize(("commands", "status"), [("p setting + 1\nsetting = 1\ncontinue\n", 0), ("quit\ny\n", 130)])
def test_debug_stops_at_a_breakpoint_and_caches_nothing(project, commands, status):
    source = "from rules import Constant\ndef make(setting=41):\n    breakpoint()\n    return Constant(setting)"
    project.write("mine.py", source)
    config = project.write("trial.yaml", DIAL + "seeds: 1\npolicies: {mine: {use: 'mine.py:make'}}")
    command = [sys.executable, "-m", "baselines.cli", "run", config, "--debug"]
    process = subprocess.run(command, input=commands, capture_output=True, text=True, timeout=180)
    assert (process.returncode, "Traceback" in process.stderr) == (status, False), process.stderr
    assert not list(project.out.glob("jobs/*/.job.json"))
    if status == 0:
        assert "(Pdb) 42" in process.stdout
        assert project.episodes()["miss"].tolist() == [0.5] * 4


def test_long_jobs_run_first(monkeypatch):
    order = []
    monkeypatch.setattr(local.Worker, "start_process", lambda worker: None)
    monkeypatch.setattr(local.Worker, "run_job", lambda worker, job, *options: order.append(job.priority))

    async def run_jobs():
        async with local.LocalExecutor(1) as executor:
            priorities = [(0, 500), (2, 5), (1, 3), (2, 9)]
            await asyncio.gather(*(executor.run_job(SimpleNamespace(priority=item), float) for item in priorities))

    asyncio.run(run_jobs())
    assert order == [(2, 9), (2, 5), (1, 3), (0, 500)]
