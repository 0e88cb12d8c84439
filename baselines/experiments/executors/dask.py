"""Jobs on a Dask cluster. The user's files are sent with them, so its workers need no shared disk."""

import copy
import logging
import threading
import warnings
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from distributed import Client, KilledWorker, get_worker
from rich.console import Console

from baselines.atomic import write_atomically
from baselines.experiments.executors.worker import Worker
from baselines.experiments.jobs import Files, Job, JobError, JobOutput, ProgressCallback, WorkerLostError, get_versions
from baselines.experiments.user_files import InputFile

CONNECT_TIMEOUT_SECONDS = 15

_thread = threading.local()
_copy_lock = threading.Lock()


class DaskExecutor:
    """The workers of the scheduler at `address`. Dask runs a job again if the worker that had it is lost."""

    def __init__(self, address: str, console: Console, job_timeout: float | None = None) -> None:
        self._address, self._console, self._job_timeout = address, console, job_timeout
        self._topic = f"mtc-started-{uuid4().hex}"
        self._progress_callbacks: dict[str, ProgressCallback] = {}
        self._uploads: dict[str, Any] = {}

    async def __aenter__(self) -> Self:
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # the jobs' failures report the cause
        try:
            self._client = await Client(
                self._address, asynchronous=True, set_as_default=False, timeout=CONNECT_TIMEOUT_SECONDS
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {self._address}: {error}") from None
        self._client.subscribe_topic(self._topic, self._report_start)
        if not await self._client.nthreads():
            self._console.print("The scheduler has no workers yet: the jobs wait for them.")
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.close()

    async def run_job(self, job: Job, report_progress: ProgressCallback) -> JobOutput:
        name = f"{type(job).__name__.lower()}-{uuid4().hex}"  # Dask learns how long each kind of task takes
        self._progress_callbacks[name] = report_progress
        try:
            file_contents = {input_file.digest: self._upload_file(input_file) for input_file in job.input_files}
            arguments = job, file_contents, self._job_timeout, self._topic
            return await self._client.submit(_run_on_worker, *arguments, key=name, priority=job.priority[0])
        except JobError:
            raise
        except KilledWorker:
            raise WorkerLostError("every Dask worker that ran the job was lost: it may need more memory") from None
        except (Exception, CancelledError) as error:
            raise WorkerLostError(f"the cluster could not run the job: {type(error).__name__}: {error}") from None
        finally:
            del self._progress_callbacks[name]

    def _report_start(self, event: tuple[float, str]) -> None:
        _, name = event
        if report_progress := self._progress_callbacks.get(name):
            report_progress(0.0)

    def _upload_file(self, input_file: InputFile) -> Any:
        """Submit the files as a task: unlike scattered data, it survives a lost worker and reaches new ones."""
        if input_file.digest not in self._uploads:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                files = list(input_file.read_files().items())
                self._uploads[input_file.digest] = self._client.submit(dict, files, pure=False)
        return self._uploads[input_file.digest]


def _run_on_worker(job: Job, file_contents: Mapping[str, Files], timeout: float | None, topic: str) -> JobOutput:
    """Run a job from one thread of a Dask worker, in a child process that belongs to that thread."""
    local_versions = get_versions(job.env)
    differences = [
        f"{name} {local_versions.get(name)}, not {expected}"
        for name, expected in job.versions.items()
        if local_versions.get(name) != expected
    ]
    if differences:
        raise WorkerLostError(f"a Dask worker has {'; '.join(differences)}: install the same versions everywhere")
    job = copy.deepcopy(job)
    for input_file in job.input_files:
        input_file.root = _write_local_copy(input_file.digest, file_contents[input_file.digest])
    if not hasattr(_thread, "worker"):
        _thread.worker = Worker()
    get_worker().log_event(topic, get_worker().get_current_task())
    return _thread.worker.run_job(job, timeout=timeout)


def _write_local_copy(digest: str, files: Files) -> Path:
    root = Path(get_worker().local_directory).resolve() / f"mtc-{digest[:32]}"
    with _copy_lock:
        for name, content in files.items():
            if not (root / name).exists():
                with write_atomically(root / name) as temporary_path:
                    temporary_path.write_bytes(content)
    return root
