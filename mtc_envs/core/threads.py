"""Running a compiled loop over a batch in several threads.

A thread shares the state's per-environment arrays and has private copies of all others, so that kernels can use scratch
arrays without knowing about threads. It claims chunks of its own range of environments, and then of the others' ranges,
so a worker that starts late or has expensive environments delays nobody.

Waking a thread through the operating system, as a contended GIL also does, takes about as long as stepping hundreds of
environments. Threads therefore spin briefly, without the GIL, before they block. Numba's own threading layers are not
used: OpenMP's aborts after ``fork``, and its work queue aborts when two Python threads call it.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.intrinsics import CACHE_LINE_BYTES, add_atomic, load_atomic

MAX_THREAD_COUNT = 1024
_CHUNKS_PER_THREAD = 32
_MIN_CHUNK_SIZE = 16  # fewer environments would share most cache lines of their outputs with another thread
_SPIN_COUNT = 2**19  # a few tenths of a millisecond
_POLL_SECONDS = 5e-5
_PADDING_BYTES = 2 * CACHE_LINE_BYTES  # processors fetch cache lines in pairs
_NEXT, _STOP, _CHUNK_SIZE, _IS_BUSY, _RESULT = range(5)


class Schedule(NamedTuple):
    """One thread's view of one call of a loop."""

    ranges: np.ndarray  # (threads, padded columns) of int64; no rows if there is only one thread
    started_count: np.ndarray  # (1,): the calls that the calling thread has started
    call_index: int
    thread_index: int  # 0 in the calling thread


SERIAL_SCHEDULE = Schedule(np.zeros((0, 0), np.int64), np.zeros(1, np.int64), 0, 0)


@kernel
def begin_work(schedule: Schedule) -> None:
    """Call before the first `claim_range`. The caller has released the GIL, so spinning workers may now take it."""
    if len(schedule.ranges):
        add_atomic(schedule.ranges[schedule.thread_index], _IS_BUSY, 1)
        if schedule.thread_index == 0:
            add_atomic(schedule.started_count, 0, 1)


@subroutine
def claim_range(schedule: Schedule, previous_stop: int, batch_size: int) -> tuple[int, int]:
    """Return the start and stop of this thread's next environments. The range is empty when none are left."""
    thread_count = len(schedule.ranges)
    if thread_count == 0:
        return previous_stop, batch_size
    for offset in range(thread_count):
        row = schedule.ranges[(schedule.thread_index + offset) % thread_count]
        if load_atomic(row, _NEXT) < row[_STOP]:
            start = add_atomic(row, _NEXT, row[_CHUNK_SIZE])
            if start < row[_STOP]:
                return start, min(start + row[_CHUNK_SIZE], row[_STOP])
    return batch_size, batch_size


@subroutine
def end_work(schedule: Schedule, result: int) -> int:
    """Return the loop's result: `result` for a single thread; otherwise the threads' sum, or -1 if one is still busy.

    The calling thread spins until the workers have finished, and a worker until the next call starts.
    """
    if len(schedule.ranges) == 0:
        return result
    schedule.ranges[schedule.thread_index, _RESULT] = result
    add_atomic(schedule.ranges[schedule.thread_index], _IS_BUSY, -1)
    spin_count = total = 0
    if schedule.thread_index:
        while spin_count < _SPIN_COUNT and load_atomic(schedule.started_count, 0) <= schedule.call_index + 1:
            spin_count += 1
        return -1
    for row in schedule.ranges:
        while load_atomic(row, _IS_BUSY):
            spin_count += 1
            if spin_count > _SPIN_COUNT:
                return -1
        total += row[_RESULT]
    return total


class BatchRunner:
    """Divides a batch among two or more threads.

    Args:
        batch_size: The number of environments.
        thread_count: The number of threads, including the caller's.
        states: The first arguments of every loop: nested tuples of arrays and scalars.
        probe_states: The same for a batch of another size. An array whose shape differs there is per-environment.
    """

    def __init__(self, batch_size: int, thread_count: int, states: tuple[Any, ...], probe_states: Any) -> None:
        self._thread_states = [_make_thread_state(states, probe_states) for _ in range(thread_count)]
        boundaries = batch_size * np.arange(thread_count + 1) // thread_count
        range_size = batch_size // thread_count
        self._initial_ranges = ranges = np.zeros((thread_count, _PADDING_BYTES // 8), np.int64)
        ranges[:, _NEXT], ranges[:, _STOP] = boundaries[:-1], boundaries[1:]
        ranges[:, _CHUNK_SIZE] = max(range_size // _CHUNKS_PER_THREAD, min(range_size // 8, _MIN_CHUNK_SIZE), 1)

    def run(self, loop: Callable[..., int], *arguments: Any) -> int:
        """Call ``loop(*states, schedule, *arguments)`` in every thread, and return the sum of their results."""
        pool, ranges, errors = (
            _get_pool(len(self._thread_states) - 1),
            self._initial_ranges.copy(),
            list[BaseException](),
        )
        call_index, total = pool.started_count.item(), -1
        try:
            for index, queue in zip(range(1, len(ranges)), pool.queues, strict=False):
                schedule = Schedule(ranges, pool.started_count, call_index, index)
                queue.put((loop, self._thread_states[index], schedule, arguments, errors))
            total = loop(*self._thread_states[0], Schedule(ranges, pool.started_count, call_index, 0), *arguments)
        finally:
            if total < 0:
                ranges[:, _NEXT] = ranges[:, _STOP]  # after an exception, no worker may start another chunk
                while ranges[1:, _IS_BUSY].any():
                    time.sleep(_POLL_SECONDS)
                total = int(ranges[:, _RESULT].sum())
        if errors:
            raise errors[0]
        return total


def validate_thread_count(thread_count: Any) -> int:
    """Return `thread_count` as an int, or raise a ``ValueError`` unless it is from 1 to ``MAX_THREAD_COUNT``."""
    if not isinstance(thread_count, int | np.integer) or not 1 <= thread_count <= MAX_THREAD_COUNT:
        raise ValueError(f"num_threads must be an integer from 1 to {MAX_THREAD_COUNT:,}, got {thread_count!r}")
    return int(thread_count)


class _WorkerPool:
    """The workers of one calling thread, which all its batches share. They exit after it does."""

    def __init__(self) -> None:
        self.process_id = os.getpid()
        self.queues: list[SimpleQueue[Any]] = []
        self.started_count = _copy_with_padding(np.zeros(1, np.int64))

    def start_worker(self) -> None:
        queue: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=_run_worker, args=(queue,), name="mtc-worker", daemon=True).start()
        weakref.finalize(self, queue.put, None)
        self.queues.append(queue)


_THREAD_LOCAL = threading.local()


def _get_pool(worker_count: int) -> _WorkerPool:
    """Return this thread's pool, with at least `worker_count` workers. A forked child has none of its parent's."""
    pool = getattr(_THREAD_LOCAL, "pool", None)
    if pool is None or pool.process_id != os.getpid():
        pool = _THREAD_LOCAL.pool = _WorkerPool()
    while len(pool.queues) < worker_count:
        pool.start_worker()
    return pool


def _run_worker(queue: SimpleQueue[Any]) -> None:
    while job := queue.get():
        _run_job(*job)
        del job  # an idle worker must not keep a batch's memory


def _run_job(loop: Callable[..., int], states: Any, schedule: Schedule, arguments: Any, errors: list[Any]) -> None:
    try:
        loop(*states, schedule, *arguments)
    except Exception as error:
        errors.append(error)
        schedule.ranges[schedule.thread_index, _IS_BUSY] = 0


def _make_thread_state(state: Any, probe_state: Any) -> Any:
    if isinstance(state, np.ndarray):
        return _copy_with_padding(state) if state.shape == probe_state.shape else state
    if isinstance(state, tuple):
        return getattr(type(state), "_make", tuple)(map(_make_thread_state, state, probe_state, strict=True))
    return state


def _copy_with_padding(array: np.ndarray) -> np.ndarray:
    """Return a copy that shares no cache line with another allocation."""
    buffer = np.empty(array.nbytes + 3 * _PADDING_BYTES, np.uint8)
    offset = _PADDING_BYTES + -buffer.ctypes.data % _PADDING_BYTES
    copy = np.ndarray(array.shape, array.dtype, buffer, offset, order="F" if np.isfortran(array) else "C")
    copy[...] = array
    return copy
