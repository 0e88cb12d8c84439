"""Measurements of time and memory."""

import os
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pkgutil import resolve_name

import cpuinfo

from docs.tables import Row, format_table

_is_quick = False


def run_section(function_path: str, is_quick: bool) -> tuple[str, float]:
    """Return the table of a section, named as ``"module:function"``, and the wall time that it took in seconds."""
    global _is_quick
    _is_quick, start = is_quick, time.perf_counter()
    return format_table(resolve_name(function_path)()), time.perf_counter() - start


def select_size[Size](full: Size, quick: Size) -> Size:
    """Return `quick` under ``--quick``, and otherwise `full`."""
    return quick if _is_quick else full


def measure_cpu_seconds(function: Callable[[], object], is_warm: bool = False) -> float:
    """CPU time of one call: the best of three rounds of at least 0.05 s, or of fewer once 0.4 s are spent.

    Unless `is_warm`, an untimed call first loads and compiles what is needed.
    """
    if not is_warm:
        function()
    times, deadline = list[float](), time.process_time() + select_size(0.4, 0.0)
    while not times or (len(times) < 3 and time.process_time() < deadline):
        call_count, start = 0, time.process_time()
        while (elapsed := time.process_time() - start) < select_size(0.05, 0.005) or not call_count:
            function()
            call_count += 1
        times.append(elapsed / call_count)
    return min(times)


def time_call(function: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """Return the seconds that one call takes by `clock`."""
    start = clock()
    function()
    return clock() - start


def measure_speed_ratios(timers: Sequence[Callable[[], float]], budget_seconds: float) -> list[float]:
    """Return how many times faster each of the other `timers` is than the first. A timer returns its own seconds.

    They take turns, so that a change in the machine's speed affects all alike, for up to nine rounds or until
    `budget_seconds` are spent. A ratio is the median over the rounds.
    """
    rounds = [[timer() for timer in timers]]
    while len(rounds) < 9 and sum(map(sum, rounds)) < select_size(budget_seconds, 0.0):
        rounds.append([timer() for timer in timers])
    return [statistics.median(times[0] / times[index] for times in rounds) for index in range(1, len(timers))]


def measure_peak_megabytes(function: Callable[[], object]) -> str:
    """The most that Python and NumPy hold at once during a call. Kernels allocate nothing of their own."""
    tracemalloc.start()
    try:
        function()
        return format_number(tracemalloc.get_traced_memory()[1] / 1e6)
    finally:
        tracemalloc.stop()


def format_number(value: float) -> str:
    """Return `value` with three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def describe_machine() -> Iterator[Row]:
    libraries = ("numpy", "numba", "gymnasium", "stable-baselines3", "torch")
    yield {
        "processor": f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "libraries": ", ".join(f"{name} {version(name)}" for name in libraries),
    }
