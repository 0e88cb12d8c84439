"""Reading packet logs in each format, and replaying traces."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.environments import measure_adapter_rates
from benchmarks.measurement import format_number, measure_cpu_seconds, select_size, time_call
from benchmarks.synthetic_logs import make_packet_log, make_robot_trace
from benchmarks.workloads import ENERGY, GRANT, ONLINE, RANDOM_ACCESS
from docs.tables import Row
from mtc_envs.core.tables import write_table
from mtc_envs.grant import read_log


def _write_timestamps(log: pd.DataFrame, path: Path) -> None:
    times = np.datetime64("2024-01-01") + (1000 * log["time"].to_numpy()).astype("timedelta64[ms]")
    write_table(log.assign(time=times), path)


def _write_gzip(log: pd.DataFrame, path: Path) -> None:
    log.to_csv(path, index=False, compression={"method": "gzip", "compresslevel": 1})


# By label: the file's suffix, its writer, and the rows of the large file.
_FORMATS: dict[str, tuple[str, Callable[[pd.DataFrame, Path], object], int]] = {
    "CSV": ("csv", write_table, 1_000_000),
    "CSV with timestamps": ("csv", _write_timestamps, 1_000_000),
    "gzipped CSV": ("csv.gz", _write_gzip, 1_000_000),
    "JSON Lines": ("jsonl", partial(pd.DataFrame.to_json, orient="records", lines=True), 1_000_000),
    "Parquet": ("parquet", pd.DataFrame.to_parquet, 1_000_000),
    "xlsx": ("xlsx", partial(pd.DataFrame.to_excel, index=False), 50_000),
}


def benchmark_formats() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        for label, (suffix, write_log, large_row_count) in _FORMATS.items():
            row, path = {"format": label}, Path(directory, f"log.{suffix}")
            for column, row_count in (("small", 10_000), ("large", select_size(large_row_count, 20_000))):
                log = make_packet_log(row_count, 200)
                write_log(log, path)
                seconds = measure_cpu_seconds(partial(read_log, path), is_warm=column == "large")
                row[column] = f"{format_number(len(log) / seconds)} ({format_number(row_count)} rows)"
            yield row


def _make_trace_params(env_id: str, row_count: int, device_count: int) -> dict[str, Any]:
    if env_id == ENERGY:
        return {"trace": make_robot_trace(row_count, device_count), "horizon": 100}
    log = make_packet_log(row_count, device_count)
    if env_id == RANDOM_ACCESS:
        return {"trace": log, "trace_part": "all"}
    return {"trace": log, "slot_seconds": 10}


def benchmark_traces() -> Iterator[Row]:
    for env_id, device_counts in {
        GRANT: (20, 200),
        ONLINE: (20, 50),
        RANDOM_ACCESS: (1000, 30_000),
        ENERGY: (8, 64),
    }.items():
        for row_count, device_count in zip((10_000, select_size(1_000_000, 100_000)), device_counts, strict=True):
            params = _make_trace_params(env_id, row_count, device_count)
            rates = measure_adapter_rates(env_id, params)
            yield {
                "environment": f"`{env_id}`",
                "rows": f"{row_count:,}",
                "devices": f"{device_count:,}",
                "seconds to make": format_number(time_call(partial(gym.make, env_id, **params))),
            } | {name: format_number(rate) for name, rate in rates.items()}
