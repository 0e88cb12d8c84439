"""Whole commands, each in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import format_number, select_size
from benchmarks.synthetic_logs import make_packet_log
from benchmarks.workloads import SIZES
from docs.tables import Row
from mtc_envs.core.tables import write_table

MTC = [sys.executable, "-m", "baselines.cli"]
_TIMEOUT_SECONDS = 60
# A child's peak memory starts from its parent's, so a small process stands between.
_MEASURE_USAGE = f"""
import contextlib, resource, subprocess, sys
with contextlib.suppress(subprocess.TimeoutExpired):
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, timeout={_TIMEOUT_SECONDS})
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class _Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process


def _measure_command(command: list[str], repeats: int = 1, **variables: str) -> _Usage:
    """Return the usage of the fastest of `repeats` runs, each in an empty directory."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-S", "-c", _MEASURE_USAGE, *command], cwd=directory, env=os.environ | variables
            )
            cpu_seconds, peak = map(float, output.split())
            runs.append(
                _Usage(
                    time.perf_counter() - start, cpu_seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
                )
            )
    return min(runs)


def benchmark_startup() -> Iterator[Row]:
    """CPU time from the import to the first step."""
    for env_id in select_size(list(SIZES), list(SIZES)[:1]):
        program = f"import gymnasium as g; e = g.make('mtc_envs:{env_id}'); e.reset(); e.step(e.action_space.sample())"
        cached = _measure_command([sys.executable, "-c", program], 2)
        uncached = _measure_command([sys.executable, "-c", program], NUMBA_CACHE_DIR="cache")
        yield {
            "environment": f"`{env_id}`",
            "cached, s": format_number(cached.cpu_seconds),
            "with nothing cached, s": format_number(uncached.cpu_seconds),
            "MB": format_number(cached.megabytes),
        }


def _describe_command(label: str, arguments: list[str], repeats: int = 1) -> Row:
    usage = _measure_command([*MTC, *arguments], select_size(repeats, 1))
    has_finished = usage.wall_seconds < _TIMEOUT_SECONDS
    seconds = format_number(usage.wall_seconds) if has_finished else f"stopped after {_TIMEOUT_SECONDS}"
    return {"command": label, "seconds": seconds, "MB": format_number(usage.megabytes)}


def benchmark_commands() -> Iterator[Row]:
    """Wall time. The first command of each kind is repeated, since its first run may compile kernels."""
    yield _describe_command("`mtc --help`", ["--help"], 3)
    run = ["run", "robot-energy", "--set", "episodes=100", "--set", "policies.ppo.steps=1e5", "--set", "seeds=4"]
    for workers, repeats in select_size([(2, 2), (1, 1)], [(1, 1)]):
        label = f"`mtc run robot-energy --workers {workers}`: 4 seeds, 100 episodes, 100,000 steps"
        quick_options = select_size([], ["--set", "seeds=1", "--set", "policies.ppo.steps=1"])
        yield _describe_command(label, [*run, *quick_options, "--workers", str(workers)], repeats)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        cases = [(10_000, 20, 2), (1_000_000, 200, 1), (300_000, 30_000, 1)]
        for row_count, device_count, repeats in select_size(cases, cases[:1]):
            write_table(make_packet_log(row_count, device_count), path)
            label = f"`mtc predict`, {row_count:,} rows from {device_count:,} devices"
            yield _describe_command(label, ["predict", str(path), "--slot", "10"], repeats)
