"""The report's figures for fast uplink grants."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from baselines.plotting import Case, Chart, add_legend_below, get_line_style, make_column_figure, set_plain_ticks
from mtc_envs.grant.parameters import CellParams

_MARKERS_PER_LINE = 3


def draw_charts(cases: list[Case]) -> Iterator[Chart]:
    """Yield latency against wasted grants, and the distribution of the latency, for each case."""
    for number, case in enumerate(cases, 1):
        suffix = f"-{number}" if len(cases) > 1 else ""
        yield _draw_latency_against_waste(case, f"latency-waste{suffix}")
        if all("latency_counts" in case.tallies.get(policy, {}) for policy in case.uses):
            yield _draw_latency_distribution(case, f"latency-distribution{suffix}")


def _draw_latency_against_waste(case: Case, name: str) -> Chart:
    figure = _make_figure(case)
    axes, entries = figure.subplots(), {}
    for policy in case.uses:
        wasted, latency = case.summary.loc[policy, "wasted"], case.summary.loc[policy, "mean_latency"]
        x_error, y_error = (
            [[abs(interval["mean"] - interval["low"])], [abs(interval["high"] - interval["mean"])]]
            for interval in (wasted, latency)
        )
        style: dict[str, Any] = {"linestyle": "none", "markersize": 6, "elinewidth": 0.6, "clip_on": False}
        entries[case.label(policy)] = axes.errorbar(
            wasted["mean"], latency["mean"], y_error, x_error, **get_line_style(case, policy) | style
        )[0]
    axes.set(xlabel="Wasted grants per episode", ylabel="Mean latency (slots)", title=case.title)
    axes.set_ylim(bottom=0)
    add_legend_below(figure, entries, columns=2)
    caption = "Latency of the delivered packets against wasted grants, with 95% intervals. Lower left is better."
    return Chart(name, caption, figure)


def _draw_latency_distribution(case: Case, name: str) -> Chart:
    figure = _make_figure(case)
    axes, entries = figure.subplots(), {}
    slot_ms = 1000 * case.params.get("slot_seconds", CellParams.model_fields["slot_seconds"].default)
    for index, policy in enumerate(case.uses):
        counts, missed = case.tallies[policy]["latency_counts"], case.tallies[policy]["missed"].sum()
        tail = 1 - np.cumsum(counts) / max(counts.sum() + missed, 1)
        tail = np.where((tail > 1e-12) & (counts.sum() + missed > 0), tail, np.nan)
        latencies, style = np.arange(len(tail) + 1) * slot_ms, get_line_style(case, policy)
        (entries[case.label(policy)],) = axes.step([], [], **style)
        axes.step(latencies, np.append(tail, tail[-1]), where="post", **style | {"marker": None})
        # Each policy's markers have their own horizontal offset, so that equal curves do not hide them.
        positions = (np.arange(_MARKERS_PER_LINE) + (index + 0.5) / len(case.uses)) * len(tail) / _MARKERS_PER_LINE
        style["linestyle"] = "none"
        axes.plot(positions * slot_ms, tail[positions.astype(int)], **style)
    axes.set(xlabel="Latency (ms)", ylabel="Fraction undelivered", title=case.title)
    if any(np.isfinite(line.get_ydata()).any() for line in axes.lines):
        axes.set_yscale("log")
        set_plain_ticks(axes.yaxis)
    add_legend_below(figure, entries, columns=2)
    caption = (
        "The complementary distribution of the packets' latency. Missed packets are never delivered, so each curve "
        "ends at its miss rate. Lower is better."
    )
    return Chart(name, caption, figure)


def _make_figure(case: Case) -> Figure:
    return make_column_figure(2.6 + 0.08 * len(case.uses))
