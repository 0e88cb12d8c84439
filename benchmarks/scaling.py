"""How the rates of batches change with the number of environments and of threads."""

import gc
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest.mock import patch

import gymnasium as gym

import baselines
from benchmarks.measurement import format_number, measure_speed_ratios, select_size, time_call
from benchmarks.workloads import (
    BATCH_SIZE,
    ONLINE,
    RANDOM_ACCESS,
    RELAY,
    SIZES,
    ConstantPolicy,
    Workload,
    make_workload,
)
from docs.tables import Row
from mtc_envs.core.simulator import Simulator

LARGE_BATCH_SIZE = 4096
# The others have their defaults. At its default size, a step of 4,096 random-access cells takes a tenth of a second.
_PARAMS: dict[str, dict[str, Any]] = {
    ONLINE: {"horizon": 250},
    RANDOM_ACCESS: {"n_devices": 2000, "burst_start_ms": 0, "burst_duration_ms": 600, "horizon": 9},
}
_time_wall_clock = partial(time_call, clock=time.perf_counter)


def _make_warm_workload(env_id: str, batch_size: int, thread_count: int = 1, is_sb3: bool = False) -> Workload:
    """Return a round of steps that has run once. Both sides of a ratio take the same steps, if not whole episodes."""
    params = _PARAMS.get(env_id, {})
    if is_sb3:
        env: Any = baselines.make_vec_env(env_id, batch_size, params=params, num_threads=thread_count)
    else:
        env = gym.make_vec(env_id, batch_size, num_threads=thread_count, **params)
    workload = make_workload(env, select_size({RELAY: 200, ONLINE: 10, RANDOM_ACCESS: 10}.get(env_id, 67), 5))
    workload()
    return workload


def benchmark_batch_sizes() -> Iterator[Row]:
    for env_id in SIZES:
        small, large = _make_warm_workload(env_id, BATCH_SIZE), _make_warm_workload(env_id, LARGE_BATCH_SIZE)
        (ratio,) = measure_speed_ratios([partial(time_call, small), partial(time_call, large)], 1.5)
        yield {
            "environment": f"`{env_id}`",
            "rate at 4,096 over rate at 256": f"{ratio * LARGE_BATCH_SIZE / BATCH_SIZE:.2f}",
            "MB at 4,096": format_number(1e-6 * LARGE_BATCH_SIZE * large.env.simulator.lane_bytes(large.env.params)),
        }


def _measure_serial_fraction(function: Callable[[], object]) -> float:
    """Return the fraction of a call's thread CPU time that is spent outside the loops that threads would share."""
    loop_seconds, run_loop = 0.0, Simulator._run_loop

    def run_timed_loop(*arguments: Any) -> int:
        nonlocal loop_seconds
        start = time.thread_time()
        result = run_loop(*arguments)
        loop_seconds += time.thread_time() - start
        return result

    with patch.object(Simulator, "_run_loop", run_timed_loop):
        total_seconds = time_call(function, time.thread_time)
    return 1 - loop_seconds / total_seconds


def _describe_speedup(one_thread: Callable[[], object], two_threads: Callable[[], object]) -> str:
    gc.freeze()  # a full collection of the libraries' objects takes longer than a round, and would hit only one side
    (ratio,) = measure_speed_ratios([partial(_time_wall_clock, one_thread), partial(_time_wall_clock, two_threads)], 1)
    return f"{ratio:.2f} ({_measure_serial_fraction(one_thread):.0%})"


def _time_in_threads(workloads: list[Workload]) -> float:
    with ThreadPoolExecutor(len(workloads)) as executor:
        return _time_wall_clock(lambda: list(executor.map(Workload.__call__, workloads)))


def _time_in_processes(workloads: list[Workload]) -> float:
    """Return the wall time of the slowest of simultaneous forked processes. The parent's batches do not advance."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(len(workloads)), context.Queue()

    def run_child(workload: Workload) -> None:
        workload()  # copies the pages that are shared with the parent
        barrier.wait()
        results.put(_time_wall_clock(workload))

    children = [context.Process(target=run_child, args=(workload,)) for workload in workloads]
    for child in children:
        child.start()
    seconds = max(results.get(timeout=60) for _ in children)
    for child in children:
        child.join()
    return seconds


def _describe_separate_batches(env_id: str) -> Row:
    """Two batches at once, against one of them twice."""
    first, *pair = (_make_warm_workload(env_id, LARGE_BATCH_SIZE) for _ in range(3))
    timers = [partial(_time_wall_clock, first), partial(_time_in_processes, pair), partial(_time_in_threads, pair)]
    process_ratio, thread_ratio = measure_speed_ratios(timers, 1.5)
    return {"two Python threads": f"{2 * thread_ratio:.2f}", "two processes": f"{2 * process_ratio:.2f}"}


def benchmark_threads() -> Iterator[Row]:
    """Wall-clock speed on two cores, as a multiple of the speed on one."""
    for env_id in SIZES:
        row = {"environment": f"`{env_id}`"}
        for name, is_sb3 in (("`make_vec`", False), ("`make_vec_env`", True)):
            row[name] = _describe_speedup(*(_make_warm_workload(env_id, LARGE_BATCH_SIZE, n, is_sb3) for n in (1, 2)))
        # `evaluate` runs batches of 256 one after another, so more episodes would give the same ratio.
        episodes = select_size(LARGE_BATCH_SIZE if env_id == RELAY else BATCH_SIZE, BATCH_SIZE)
        params = _PARAMS.get(env_id, {})
        evaluate = partial(baselines.evaluate, ConstantPolicy(env_id, params), env_id, params)
        evaluate(1)
        row["`evaluate`"] = _describe_speedup(*(partial(evaluate, episodes, num_threads=count) for count in (1, 2)))
        yield row | dict(_describe_separate_batches(env_id))
