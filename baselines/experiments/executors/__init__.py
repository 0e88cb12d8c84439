"""Where jobs run: in child processes (`local`), on a cluster (`dask`), or in the command's process (`inline`)."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from baselines.experiments.jobs import Job, JobOutput, ProgressCallback


class Executor(AbstractAsyncContextManager[Any, None], Protocol):
    """Runs jobs while inside ``async with``."""

    async def run_job(self, job: Job, report_progress: ProgressCallback) -> JobOutput:
        """Return a job's output, or raise a ``JobError``."""
