"""Jobs in the command's own process, where a debugger can reach them."""

import asyncio
import signal
from bdb import BdbQuit
from dataclasses import replace
from typing import Self

from baselines.experiments.dependencies import Dependency
from baselines.experiments.jobs import Job, JobError, JobOutput, ProgressCallback


class InlineExecutor:
    """Runs one job at a time. Its outputs are never cached, since a debugger can change what a job computes."""

    def __init__(self) -> None:
        self._is_interrupted = False

    async def __aenter__(self) -> Self:
        # The event loop's handler would defer Ctrl-C until the job has ended.
        self._previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        return self

    async def __aexit__(self, *error: object) -> None:
        signal.signal(signal.SIGINT, self._previous_handler)
        if self._is_interrupted:
            raise KeyboardInterrupt from None

    async def run_job(self, job: Job, report_progress: ProgressCallback) -> JobOutput:
        if self._is_interrupted:
            raise asyncio.CancelledError
        try:
            output = job.compute_output(report_progress, None)
        except BdbQuit, SystemExit, KeyboardInterrupt:  # pdb's quit command raises one of the first two
            self._is_interrupted = True
            raise asyncio.CancelledError from None
        except Exception as error:
            raise JobError.from_exception(error) from None
        return replace(output, dependencies=frozenset({Dependency("untracked", "--debug")}))
