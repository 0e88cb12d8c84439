"""The figures of ``mtc/RobotBattery-v0`` in a report."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from baselines.plotting import (
    Case,
    Chart,
    Styles,
    add_legend_below,
    make_column_figure,
    set_plain_ticks,
    stagger_markers,
)
from baselines.robot.charts import get_policy_styles, group_sweeps, plot_sweep
from mtc_envs.robot.parameters import BatteryParams

Aggregates = Mapping[str, Mapping[str, np.ndarray]]  # by policy label

_MIN_SAMPLE_COUNT = 30
_AXIS_LABELS = ("mean battery charge (mJ)", "mean transmit power\nof a packet (mW)", "mean age (slots)")
_TIME_AXES = {"episode": "time in the episode (slots)", "outage": "time without harvest (slots)"}


def make_battery_charts(cases: list[Case]) -> Iterator[Chart]:
    for number, case in enumerate(cases, 1):
        # A bound's actions are not those of its score.
        policies = [policy for policy in case.uses if case.tallies.get(policy) and policy not in case.bounds]
        if policies:
            aggregates, styles = {case.label(p): case.tallies[p] for p in policies}, get_policy_styles(case)
            styles = stagger_markers({label: styles[label] for label in aggregates})
            suffix, title = f"-{number}" * (len(cases) > 1), f" ({case.title})" * bool(case.title)
            caption = (
                f"Battery charge, transmit power and age over time, averaged over robots and episodes{title}. "
                "The lower row shows how each policy rations its charge while the harvester is off."
            )
            yield Chart(f"battery-power-and-age{suffix}", caption, _plot_time_series(aggregates, styles))
            caption = f"The tail of the age's distribution over robots and slots{title}."
            max_age = case.params.get("max_age_slots", BatteryParams.model_fields["max_age_slots"].default)
            yield Chart(f"age-tail{suffix}", caption, _plot_age_tail(aggregates, styles, max_age))
    for suffix, title, sweep in group_sweeps(cases, "harvest_mw"):
        yield Chart(f"age-against-harvest{suffix}", f"Mean age against the harvest rate{title}.", _plot_harvest(sweep))


def _plot_time_series(aggregates: Aggregates, styles: Styles) -> Figure:
    figure, lines = make_column_figure(3.9 + 0.16 * np.ceil(len(aggregates) / 4), columns=2), {}
    for row, (name, time_label) in zip(figure.subplots(2, 3), _TIME_AXES.items(), strict=True):
        for label, sums in aggregates.items():
            counts, times, charges, packets, powers, ages = sums[name][:, sums[name][0] >= _MIN_SAMPLE_COUNT]
            means = charges / counts, powers / np.where(packets > 0, packets, np.nan), ages / counts
            for axes, values in zip(row, means, strict=True):
                (lines[label],) = axes.plot(times / counts, values, **styles[label])
        for axes, axis_label in zip(row, _AXIS_LABELS, strict=True):
            axes.set(xlabel=time_label, ylabel=axis_label, xlim=(0, None), ylim=(0, None))
    add_legend_below(figure, lines, columns=4)
    return figure


def _plot_age_tail(aggregates: Aggregates, styles: Styles, max_age: int) -> Figure:
    figure, lines = make_column_figure(2.4 + 0.14 * np.ceil(len(aggregates) / 3)), {}
    axes = figure.subplots()
    for label, sums in aggregates.items():
        counts = sums["age_counts"]
        tail = (counts.sum() - counts.cumsum()) / counts.sum()
        (lines[label],) = axes.plot(np.flatnonzero(tail), tail[tail > 0], **styles[label])
    lines["latency limit"] = axes.axvline(max_age, color="grey", linewidth=0.6)
    axes.set(xlabel="age (slots)", ylabel="probability of a higher age", yscale="log")
    set_plain_ticks(axes.yaxis)
    add_legend_below(figure, lines, columns=3)
    return figure


def _plot_harvest(sweep: list[Case]) -> Figure:
    points, styles = defaultdict(list), dict[str, Any]()
    for case in sweep:
        styles |= get_policy_styles(case)
        for policy in case.uses:
            if policy not in case.bounds:
                mean_age = case.summary["mean"][policy, "mean_age"]
                points[case.label(policy)].append((float(case.params["harvest_mw"]), mean_age))
    figure = plot_sweep(points, {label: styles[label] for label in points})
    figure.axes[0].margins(y=0.15)
    figure.axes[0].set(xlabel="power of an active harvester (mW)", ylabel="mean age (slots)", ylim=(0, None))
    return figure
