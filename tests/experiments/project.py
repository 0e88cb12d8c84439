"""A user at a terminal: writes a config, types a command, reads the results."""

import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd
import psutil
import pytest

import tests.experiments.guessing_suite  # noqa: F401
from baselines.cli import main
from baselines.experiments.agent_specs import TrainJob
from baselines.experiments.dependency_recorder import DependencyRecorder
from baselines.experiments.jobs import JobError


class RecordingExecutor:
    def __init__(self, jobs):
        self._jobs, self._recorder = jobs, DependencyRecorder()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        pass

    async def run_job(self, job, progress):
        self._jobs.append(job)
        try:
            return replace(job.compute_output(progress, self._recorder), cpu_seconds=1.0)
        except Exception as error:
            raise JobError.from_exception(error) from None


@dataclass
class CommandOutput:
    status: int
    out: str
    err: str


class Project:
    def __init__(self, root, capsys):
        self.root, self.directory, self.out = root, root / "project", root / "results" / "trial"
        self.jobs, self._capsys, self._processes = [], capsys, []

    def write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def run_command(self, *arguments):
        self.jobs.clear()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandOutput(exit_info.value.code, *self._capsys.readouterr())

    def run(self, config, *arguments, status=0):
        output = self.run_command("run", self.write("trial.yaml", config), *arguments)
        assert output.status == status, output
        return output

    def get_rejection(self, config, *arguments):
        """Return the message for a config that is rejected before any work."""
        output = self.run(config, *arguments, status=2)
        assert not self.jobs
        assert not self.out.exists()
        assert output.err.count("\n") == 1
        return output.err

    def episodes(self, policy=None, directory=None):
        table = pd.read_csv((directory or self.out) / "episodes.csv")
        return table if policy is None else table[table["policy"] == policy].reset_index(drop=True)

    @property
    def trainings(self):
        return [job for job in self.jobs if isinstance(job, TrainJob)]

    def start_process(self, module, *arguments, cwd=None):
        """Start ``python -m module``, with its output in `log`."""
        log = self.root / f"process-{len(self._processes)}.log"
        with log.open("wb") as output:
            command = [sys.executable, "-m", module, *map(str, arguments)]
            process = psutil.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        process.log = log
        self._processes.append(process)
        return process

    def kill_processes(self):
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def wait_until(condition, timeout=180):
    """Return the first true value of `condition()`. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def has_exited(process):
    try:
        # A zombie's other threads hold its files, and so its locks, for a moment longer.
        return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)
    except psutil.NoSuchProcess:
        return True
