"""The self-contained HTML report of a prediction. It has no script, and Jinja escapes all text from the log."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from baselines.grant.logs.backtest import OUTCOMES, Backtest
from baselines.grant.slotted_log import SlottedLog
from baselines.pages import load_page_template

MAX_TIMELINE_DEVICES = 40
MAX_TABLE_ROWS = 200

_BIN_COUNT = 480


class Timeline(NamedTuple):
    """The packets of the most active devices, counted in bins of time."""

    names: list[str]
    counts: np.ndarray  # (devices, kinds, bins); the kinds are a training packet, a hit and a miss
    split: float  # where the held-out part begins, in bins
    ticks: list[str]  # evenly spaced from the first bin to the last


def make_timeline(slotted: SlottedLog, backtest: Backtest) -> Timeline:
    """Count the packets of the most active devices, with `di`'s outcomes in the held-out part."""
    log, count = slotted.log, slotted.training_count
    packet_counts = np.bincount(log.device, minlength=len(log.names))
    shown = np.sort(np.argsort(-packet_counts, kind="stable")[:MAX_TIMELINE_DEVICES])
    rows = np.full(len(log.names), -1, np.int8)
    rows[shown] = np.arange(len(shown))
    start, stop = log.seconds[0], log.seconds[-1]
    margin = len(log.seconds) // 1000
    if 10 * (log.seconds[-1 - margin] - log.seconds[margin]) < stop - start:  # outliers would hide all other packets
        start, stop = log.seconds[margin], max(log.seconds[-1 - margin], log.seconds[margin] + slotted.slot_seconds)
    counts = np.zeros((len(shown), 3, _BIN_COUNT), np.int64)
    later_seconds, is_hit = backtest.times * slotted.slot_seconds, backtest.outcomes == OUTCOMES.index("hit")
    parts = [(log.seconds[:count], log.device[:count])]
    parts += [(later_seconds[mask], backtest.devices[mask]) for mask in (is_hit, ~is_hit)]
    for kind, (seconds, devices) in enumerate(parts):
        is_shown = rows[devices] >= 0
        bins = np.clip((seconds[is_shown] - start) / (stop - start) * _BIN_COUNT, 0, _BIN_COUNT - 1).astype(int)
        np.add.at(counts[:, kind], (rows[devices[is_shown]], bins), 1)
    times = log.time_axis.convert_seconds(np.linspace(start, stop, 5))
    ticks = (
        [f"{round(time, max(3 - int(np.log10(np.ptp(times))), 0)):.13g} {log.time_axis.unit}" for time in times]
        if log.time_axis.unit
        else list(times.strftime("%Y-%m-%d %H:%M:%S"))
    )
    split = (log.seconds[count] - start) / (stop - start) * _BIN_COUNT
    return Timeline([log.names[device] for device in shown], counts, split, ticks)


def write_report(
    path: Path, title: str, findings: list[str], tables: dict[str, pd.DataFrame], timeline: Timeline
) -> None:
    """Write the page. `tables` are keyed by the stem of their CSV file."""
    page = load_page_template("report.html", __package__, format_value=_format_value).render(
        title=title,
        findings=findings,
        tables=tables,
        max_rows=MAX_TABLE_ROWS,
        timeline=timeline,
        bin_count=_BIN_COUNT,
        rows=list(zip(timeline.names, map(_make_paths, timeline.counts), strict=True)),
    )
    path.write_text(page, "utf-8", errors="replace")


def _make_paths(counts: np.ndarray) -> list[str]:
    """Return an SVG path for each kind of packet: a bar in each bin, of total height 10, divided among the kinds."""
    heights = 10 * counts / np.maximum(counts.sum(axis=0), 1)
    tops = 10 - heights.cumsum(axis=0)
    return [
        "".join(f"M{index}.5 {abs(top[index]):.3g}v{height[index]:.3g}" for index in np.flatnonzero(height))
        for top, height in zip(tops, heights, strict=True)
    ]


def _format_value(value: object) -> str:
    if value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 100 else f"{value:,.2f}".removesuffix(".00")
    if isinstance(value, pd.Timestamp):
        return value.isoformat(" ", "seconds")
    return f"{value:,}" if isinstance(value, int) else str(value)
