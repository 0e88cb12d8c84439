"""The job cache: a directory for each finished job, which is reused while all that the job read is unchanged."""

import asyncio
import hashlib
import json
import shutil
from pathlib import Path

from baselines.experiments.dependencies import Dependency, DependencyValidator
from baselines.experiments.executors import Executor
from baselines.experiments.jobs import Files, Job, JobOutput
from baselines.experiments.progress import ProgressTracker

_RECORD = ".job.json"


class JobCache:
    """Returns a job's files from `directory`, or else from `executor`.

    Attributes:
        cpu_seconds: The cost of each requested job, by key.
        computed_keys: The keys of the jobs that were not in the cache.
        untracked_reasons: Why some outputs could not be cached.
    """

    def __init__(self, directory: Path, executor: Executor, progress: ProgressTracker) -> None:
        self._directory, self._executor, self._progress = directory, executor, progress
        self._running: dict[str, asyncio.Task[JobOutput]] = {}
        self._validator = DependencyValidator()
        self.cpu_seconds: dict[str, float] = {}
        self.computed_keys, self.untracked_reasons = set[str](), set[str]()

    @property
    def live_log_directory(self) -> Path:
        """Where running jobs write their TensorBoard logs, until the results are stored."""
        return self._directory.absolute() / "tensorboard"

    async def get_files(self, job: Job, title: str) -> Files:
        """Return the job's files, or raise a ``JobError``. Concurrent requests for one job share its computation."""
        try:
            output = read_output(self._directory / job.key)
            if output is None or not self._validator.is_current(output.dependencies, job.script_roots):
                if job.key not in self._running:
                    self._running[job.key] = asyncio.create_task(self._compute_output(job, title))
                output = await self._running[job.key]
        finally:
            self._progress.count_finished_job()
        self.cpu_seconds[job.key] = output.cpu_seconds
        return output.files

    async def _compute_output(self, job: Job, title: str) -> JobOutput:
        try:
            with self._progress.track_job(title) as report_progress:
                output = await self._executor.run_job(job, report_progress)
            reasons = {dependency.name for dependency in output.dependencies if dependency.kind == "untracked"}
            self.untracked_reasons |= reasons
            if not reasons:
                write_output(self._directory / job.key, output)
            self.computed_keys.add(job.key)
            return output
        finally:
            del self._running[job.key]


def read_output(directory: Path) -> JobOutput | None:
    """Return the output in a job's directory, or None if it is missing or corrupt."""
    try:
        record = json.loads((directory / _RECORD).read_bytes())
        files = {name: (directory / name).read_bytes() for name in record["files"]}
        dependencies = frozenset(Dependency(*fields) for fields in record["dependencies"])
        output = JobOutput(files, record["cpu_seconds"], dependencies)
        return output if _hash_output(output) == record["sha256"] else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def write_output(directory: Path, output: JobOutput) -> None:
    """Write a job's directory under a temporary name, and rename it."""
    record = {
        "files": list(output.files),
        "cpu_seconds": output.cpu_seconds,
        "dependencies": sorted(output.dependencies),
        "sha256": _hash_output(output),
    }
    temporary_path = directory.with_name(f".partial-{directory.name}")
    for path in (temporary_path, directory):
        shutil.rmtree(path, ignore_errors=True)
    write_files(temporary_path, {**output.files, _RECORD: json.dumps(record).encode()})
    temporary_path.rename(directory)


def write_files(directory: Path, files: Files) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def _hash_output(output: JobOutput) -> str:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in output.files.items()}
    return hashlib.sha256(repr((digests, output.cpu_seconds, sorted(output.dependencies))).encode()).hexdigest()
