"""Jobs on this machine's cores."""

import asyncio
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, Self

from baselines.experiments.executors.worker import Worker
from baselines.experiments.jobs import Job, JobError, JobOutput, ProgressCallback


class _Request(NamedTuple):
    sort_key: tuple[int, ...]  # unique, so the other fields are never compared
    job: Job
    report_progress: ProgressCallback
    future: asyncio.Future[JobOutput]


class LocalExecutor:
    """Up to `worker_count` processes, by default one for each core. They start as jobs arrive."""

    def __init__(self, worker_count: int | None = None, job_timeout: float | None = None) -> None:
        self._worker_count, self._job_timeout = worker_count or os.process_cpu_count() or 1, job_timeout
        self._workers: dict[Worker, asyncio.Task[None]] = {}
        self._threads = ThreadPoolExecutor(self._worker_count)
        self._queue = asyncio.PriorityQueue[_Request]()
        self._request_ids, self._unfinished_count = itertools.count(), 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        for worker, task in self._workers.items():
            task.cancel()
            worker.close()
        self._threads.shutdown()
        for worker in self._workers:
            worker.release_process()

    async def run_job(self, job: Job, report_progress: ProgressCallback) -> JobOutput:
        future: asyncio.Future[JobOutput] = asyncio.get_running_loop().create_future()
        sort_key = (*(-part for part in job.priority), next(self._request_ids))
        self._queue.put_nowait(_Request(sort_key, job, report_progress, future))
        self._unfinished_count += 1
        if len(self._workers) < min(self._worker_count, self._unfinished_count):
            worker = Worker()
            self._workers[worker] = asyncio.create_task(self._serve_requests(worker))
        try:
            return await future
        finally:
            self._unfinished_count -= 1

    async def _serve_requests(self, worker: Worker) -> None:
        loop = asyncio.get_running_loop()
        # All initial jobs are queued by the time the process has started. If it cannot start, each job reports that.
        with suppress(JobError, OSError):
            await loop.run_in_executor(self._threads, worker.start_process)
        while True:
            _, job, report_progress, future = await self._queue.get()
            report_progress(0.0)
            try:
                output = await loop.run_in_executor(
                    self._threads, worker.run_job, job, report_progress, self._job_timeout
                )
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(output)
