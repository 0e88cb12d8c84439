"""A child process that runs jobs one at a time. It opens no port, and exits when its parent does.

Every job runs in one, on a cluster too: a crash then costs one job, and no two jobs share global generators.
"""

import ctypes
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

from baselines.experiments.dependency_recorder import DependencyRecorder
from baselines.experiments.jobs import Job, JobError, JobOutput, ProgressCallback, WorkerLostError

# Sums in BLAS depend on the number of threads, and the jobs already fill the cores.
_THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
_REPORT_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1


class Worker:
    """The parent's side. The process starts when it is first needed, and again if it has exited."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._is_closed = threading.Lock(), False

    def start_process(self) -> subprocess.Popen[bytes]:
        """Return the process once it is ready for a job."""
        with self._lock:
            if self._is_closed:
                raise WorkerLostError("the worker is closed")
            if self._process is not None:
                return self._process
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve_jobs; serve_jobs()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _THREAD_LIMITS | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the parent, which then kills its workers
            )
        self._receive_message(process)
        return process

    def run_job(
        self, job: Job, report_progress: ProgressCallback = lambda _: None, timeout: float | None = None
    ) -> JobOutput:
        """Return a job's output, or raise a `JobError`. A job whose process is lost is retried once.

        A job that runs for more than `timeout` seconds is killed, and is not retried.
        """
        with suppress(WorkerLostError):
            return self._run_with_timeout(job, report_progress, timeout)
        return self._run_with_timeout(job, report_progress, timeout)

    def close(self) -> None:
        """Kill the process, even in the middle of a job. Any thread may call this."""
        with self._lock:
            self._is_closed = True
            if self._process is not None:
                self._process.kill()
                self._process.wait()

    def release_process(self) -> None:
        """Kill the process and close its pipes. No other thread may be reading them."""
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _run_with_timeout(self, job: Job, report_progress: ProgressCallback, timeout: float | None) -> JobOutput:
        if timeout is None:
            return self._run_once(job, report_progress)
        process, expired = self.start_process(), threading.Event()

        def kill_job() -> None:
            expired.set()
            with suppress(ProcessLookupError):
                if sys.platform == "win32":
                    process.kill()
                else:  # the job's own child processes could hold the pipe open
                    os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(timeout, kill_job)
        timer.start()
        try:
            return self._run_once(job, report_progress)
        except WorkerLostError:
            if expired.is_set():
                raise JobError(f"the job was killed after exceeding --job-timeout of {timeout:g} s") from None
            raise
        finally:
            timer.cancel()
            timer.join()
            if expired.is_set():
                self.release_process()

    def _run_once(self, job: Job, report_progress: ProgressCallback) -> JobOutput:
        process = self.start_process()
        with suppress(OSError):  # if the process is gone, the response reports it
            _send_message(process.stdin, job)
        while isinstance(response := self._receive_message(process), float):
            report_progress(response)
        if isinstance(response, JobError):
            raise response
        return response

    def _receive_message(self, process: subprocess.Popen[bytes]) -> Any:
        assert process.stdout is not None
        try:
            return pickle.load(process.stdout)
        except EOFError, pickle.UnpicklingError:
            self.release_process()
            status = process.wait()
            cause = f"status {status}" if status >= 0 else f"the signal {signal.strsignal(-status)!r}"
            raise WorkerLostError(f"the worker process exited with {cause}: it crashed, or ran out of memory") from None


def serve_jobs() -> None:
    """Run in the child: read jobs from standard input, and write responses to standard output."""
    if sys.platform == "linux":  # this works even while compiled code holds the GIL and blocks `_read_requests`
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a policy's output must not corrupt the responses
    sys.stdout = sys.stderr
    jobs, recorder = queue.SimpleQueue[Job](), DependencyRecorder()
    threading.Thread(target=_read_requests, args=(requests, jobs), daemon=True).start()
    with suppress(BrokenPipeError):
        _send_message(responses, "ready")
        while True:
            _send_message(responses, _handle_job(jobs.get(), responses, recorder))
    os._exit(0)


def _read_requests(requests: IO[bytes], jobs: queue.SimpleQueue[Job]) -> None:
    """Queue jobs until standard input closes, which happens however the parent exits."""
    try:
        while True:
            jobs.put(pickle.load(requests))
    finally:
        os._exit(0)


def _handle_job(job: Job, responses: IO[bytes], recorder: DependencyRecorder) -> JobOutput | JobError:
    last_report_time = 0.0

    def send_progress(fraction: float) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time > _REPORT_SECONDS:
            last_report_time = time.monotonic()
            _send_message(responses, float(fraction))

    try:
        return job.compute_output(send_progress, recorder)
    except (Exception, SystemExit) as error:
        return JobError.from_exception(error)


def _send_message(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe is not None
    pipe.write(pickle.dumps(message))
    pipe.flush()
