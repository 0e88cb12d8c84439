"""The alarm environments' figures in an experiment's report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from baselines.alarm.delays import estimate_survival
from baselines.plotting import Case, Chart, add_legend_below, get_line_style, make_column_figure, set_plain_ticks

_COST_LABELS = {
    "false_throughput_cut": "Throughput lost\nto a false alarm (%)",
    "misled_share": "Devices that yield\nto a false alarm (%)",
    "throughput_cut": "Throughput lost\nto a real alarm (%)",
}


def plot_channel_charts(cases: list[Case]) -> Iterator[Chart]:
    for case_number, case in enumerate(cases, 1):
        suffix = f"-{case_number}" if len(cases) > 1 else ""
        if any(case.summary.loc[(policy, "alarms"), "mean"] > 0 for policy in case.uses):
            yield _plot_delay_against_throughput(case, f"alarm-delay{suffix}")
            yield _plot_delay_tail(case, f"alarm-delay-tail{suffix}")


def plot_relay_charts(cases: list[Case]) -> Iterator[Chart]:
    for condition in dict.fromkeys(case.condition for case in cases):
        yield _plot_protocols([case for case in cases if case.condition == condition], condition)


def _plot_delay_against_throughput(case: Case, name: str) -> Chart:
    figure = make_column_figure(_compute_height(case, columns=2))
    axes = figure.add_subplot(xlabel="Throughput (periodic reports per slot)", ylabel="Mean alarm delay (slots)")
    entries = {policy: _plot_means(axes, [case], policy, "throughput", "alarm_delay") for policy in case.uses}
    axes.margins(0.08)
    axes.set(title=case.title, ylim=(0.9, max(2.0, 1.3 * axes.get_ylim()[1])), yscale="log")
    set_plain_ticks(axes.yaxis, (1, 2, 5))
    add_legend_below(figure, entries, columns=2)
    return Chart(name, "Alarm delay against throughput, with 95% intervals. Lower right is better.", figure)


def _plot_delay_tail(case: Case, name: str) -> Chart:
    figure = make_column_figure(_compute_height(case, columns=2))
    axes = figure.add_subplot(xlabel="Time since the alarm began (slots)", ylabel="Fraction of alarms undelivered")
    entries, max_delay, min_fraction = {}, 3, 0.1
    for index, policy in enumerate(case.uses):
        counts = case.tallies[policy]
        tail = estimate_survival(counts["delivered"], counts["cut_off"])[1:]
        slots = np.arange(1, len(tail) + 1)
        style, markers = get_line_style(case, policy), [index % len(tail)] if len(tail) else []
        (entries[policy],) = axes.step(slots, tail, where="post", markevery=markers, **style)
        max_delay, min_fraction = max(max_delay, len(tail)), min(min_fraction, tail[tail > 0].min(initial=1.0))
    axes.set(title=case.title, xlim=(0.9, max_delay), ylim=(min_fraction / 2, 1.2), xscale="log", yscale="log")
    set_plain_ticks(axes.xaxis, (1, 3))
    set_plain_ticks(axes.yaxis)
    add_legend_below(figure, entries, columns=2)
    caption = (
        "The tail of the alarm delay: a Kaplan–Meier estimate, which accounts for alarms censored by the horizon. "
        "A policy with no curve left no alarm waiting beyond its first slot."
    )
    return Chart(name, caption, figure)


def _plot_protocols(cases: Sequence[Case], condition: str) -> Chart:
    figure = make_column_figure(_compute_height(cases[0], columns=4), columns=2)
    cases_by_policy: dict[str, list[Case]] = {}
    for case in cases:
        for policy in case.uses:
            if np.isfinite(case.summary.loc[(policy, "delay_cut"), "mean"]):  # NaN for a policy without a table
                cases_by_policy.setdefault(policy, []).append(case)
    for axes, (cost, label) in zip(
        figure.subplots(1, len(_COST_LABELS), sharey=True), _COST_LABELS.items(), strict=True
    ):
        entries = {
            policy: _plot_means(axes, cases_by_policy[policy], policy, cost, "delay_cut") for policy in cases_by_policy
        }
        _annotate_cases(axes, cases, cost)
        axes.margins(0.2, 0.1)
        axes.locator_params(nbins=5)
        axes.set_xlabel(label)
        axes.xaxis.set_major_formatter(_format_percent)
        axes.yaxis.set_major_formatter(_format_percent)
    figure.axes[0].set_ylabel("Alarm delay reduction (%)")
    add_legend_below(figure, entries, columns=4)
    caption = (
        f"Each rule on the whole field{'' if condition == 'train' else f', under the condition {condition}'}, with 95% "
        "intervals. The outlines of a rule's points grow along the sweep. Higher is better, and so is misleading "
        "fewer devices. A negative loss to a false alarm is no merit: on an overloaded channel, misled devices leave "
        "code 0 so empty that it delivers for the rest."
    )
    return Chart(f"protocols-{condition}", caption, figure)


def _annotate_cases(axes: Axes, cases: Sequence[Case], cost: str) -> None:
    """Label the points of the paper's rule with the swept values."""
    for case in cases:
        policy = next((policy for policy, use in case.uses.items() if use == "finite_memory"), None)
        if policy and case.values:
            means = case.summary.loc[policy, "mean"]
            text = ", ".join(f"{'K' if name == 'memory' else name}={value}" for name, value in case.values.items())
            axes.annotate(text, (means[cost], means["delay_cut"]), (6, -9), textcoords="offset points", fontsize=6)


def _plot_means(axes: Axes, cases: Sequence[Case], policy: str, x: str, y: str) -> Any:
    """Plot each case's mean and intervals, connected in order, with outlines of increasing size."""
    (x_mean, x_low, x_high), (y_mean, y_low, y_high) = (
        np.array([case.summary.loc[(policy, metric), ["mean", "low", "high"]] for case in cases], float).T
        for metric in (x, y)
    )
    style = get_line_style(cases[0], policy)
    # The means alone set the axes' limits: an interval over few training runs can be far wider than their spread.
    bars = np.array([[(x_low, y_mean), (x_high, y_mean)], [(x_mean, y_low), (x_mean, y_high)]]).transpose(0, 3, 1, 2)
    intervals = LineCollection(list(bars.reshape(-1, 2, 2)), colors=style["color"], linewidths=0.8, alpha=0.35)
    axes.add_collection(intervals, autolim=False)
    if len(cases) == 1:
        style.update(linestyle="none", markersize=6)
        return axes.plot(x_mean, y_mean, **style)[0]
    sizes = np.linspace(4, 10, len(cases)) ** 2
    axes.scatter(x_mean, y_mean, sizes, "none", marker=style["marker"], edgecolors=style["color"], linewidths=0.7)
    style["linewidth"] = 0.8
    return axes.plot(x_mean, y_mean, **style)[0]


def _compute_height(case: Case, columns: int) -> float:
    """Return the figure's height in inches, including the legend."""
    return 2.4 + 0.15 * -(-len(case.uses) // columns)


def _format_percent(fraction: float, position: int) -> str:
    return f"{round(100 * fraction, 6) + 0:g}"
