"""The figures of ``mtc/RandomAccess-v0`` in an experiment's report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from baselines.plotting import Case, Chart, add_legend_below, get_line_style, make_column_figure, set_plain_ticks
from mtc_envs.random_access.parameters import RandomAccessParams
from mtc_envs.random_access.state import DELAY_BIN_COUNT, DELAY_BINS_PER_OCTAVE

# By metric: the axis label, the factor to its unit, and the axis scale.
_PANELS = {
    "success_rate": ("Success probability (%)", 100, "linear"),
    "report_delay_ms": ("Mean report delay (s)", 1e-3, "log"),
    "alarm_miss_rate": ("Missed alarms (%)", 100, "linear"),
    "collision_rate": ("Collision probability (%)", 100, "linear"),
    "mean_attempts": ("Mean attempts", 1, "linear"),
    "energy_mj": ("Energy per device (mJ)", 1, "linear"),
}
_MARKER_SPACING = 0.25  # as a fraction of the axes' diagonal


def plot_charts(cases: list[Case]) -> Iterator[Chart]:
    """Yield the metrics against each sweep of `n_devices`, and the delays and time series of one of its cases."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        is_load_swept = isinstance(case.values.get("n_devices"), int | float)
        other_values = [f"{name}={value}" for name, value in case.values.items() if name != "n_devices"]
        title = ", ".join(other_values + ["test"] * (case.condition == "test")) if is_load_swept else case.title
        groups.setdefault(title, []).append(case)
    for number, (title, group) in enumerate(groups.items(), 1):
        suffix = f"-{number}" if len(groups) > 1 else ""
        if len(group) > 1:
            group.sort(key=lambda case: case.values["n_devices"])
            yield _plot_load_sweep(group, title, f"access-by-load{suffix}")
        # The overload case of TR 37.868 has 30,000 devices.
        case = min(group, key=lambda case: abs(case.values["n_devices"] - 30_000)) if len(group) > 1 else group[0]
        yield _plot_delay_distribution(case, f"access-delay{suffix}")
        yield _plot_time_series(case, f"access-over-time{suffix}")


def _plot_load_sweep(cases: Sequence[Case], title: str, name: str) -> Chart:
    figure, entries = make_column_figure(4.6, columns=2), {}
    figure.suptitle(title)
    policies = dict.fromkeys(policy for case in cases for policy in case.uses)
    for axes, (metric, (label, factor, scale)) in zip(figure.subplots(2, 3).flat, _PANELS.items(), strict=True):
        has_values = False
        for policy in policies:
            evaluated = [case for case in cases if policy in case.uses]
            device_counts = [case.values["n_devices"] for case in evaluated]
            rows = [case.summary.loc[(policy, metric), ["mean", "low", "high"]] for case in evaluated]
            (mean, low, high), style = factor * np.array(rows, float).T, get_line_style(evaluated[0], policy)
            (entries[evaluated[0].label(policy)],) = axes.plot(device_counts, mean, **style)
            high = np.minimum(high, 100) if label.endswith("(%)") else high
            axes.vlines(device_counts, np.maximum(low, mean / 10), high, color=style["color"], linewidth=0.6)
            has_values |= np.isfinite(mean).any()
        if not has_values:  # such as the alarms' metric in a scenario without alarms
            axes.set_visible(False)
            continue
        axes.set(xlabel="Devices in the burst", ylabel=label, xscale="log", yscale=scale)
        set_plain_ticks(axes.xaxis)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        if scale == "log":
            set_plain_ticks(axes.yaxis)
    add_legend_below(figure, entries, columns=4)
    caption = (
        "Access against the load, with 95% intervals. Delay and attempts cover connected devices only, so read them "
        "beside the success probability. A collision is a preamble that several devices sent during the burst."
    )
    return Chart(name, caption, figure)


def _plot_delay_distribution(case: Case, name: str) -> Chart:
    figure, entries = make_column_figure(2.4 + 0.08 * len(case.uses)), {}
    axes = figure.add_subplot(xlabel="Access delay (s)", ylabel="Devices connected (%)", xscale="log")
    bin_ends = 2 ** (np.arange(1, DELAY_BIN_COUNT + 1) / DELAY_BINS_PER_OCTAVE) / 1000
    max_delay = max(bin_ends[case.tallies[policy]["delays"] > 0].max(initial=0.1) for policy in case.uses)
    mask = (bin_ends >= 0.01) & (bin_ends <= 1.5 * max_delay)
    for policy in case.uses:
        percentages = 100 * np.cumsum(case.tallies[policy]["delays"]) / case.tallies[policy]["devices"]
        (entries[case.label(policy)],) = axes.plot(bin_ends[mask], percentages[mask], **_get_curve_style(case, policy))
    axes.set(title=case.title, ylim=(-2, 102))
    set_plain_ticks(axes.xaxis)
    add_legend_below(figure, entries, columns=2)
    caption = "The distribution of the access delay over all devices. Each curve ends at its success probability."
    return Chart(name, caption, figure)


def _plot_time_series(case: Case, name: str) -> Chart:
    timing = {key: case.params[key] for key in ("raos_per_step", "rao_period_ms") if key in case.params}
    params = RandomAccessParams.model_construct(**timing)
    figure, entries = make_column_figure(2.6 + 0.04 * len(case.uses), columns=2), dict[str, Any]()
    figure.suptitle(case.title)
    attempt_axes, connection_axes, factor_axes = figure.subplots(1, 3, sharex=True)
    step_count = 2 * max(_count_busy_steps(case.tallies[policy]["attempts"]) for policy in case.uses)
    step_count = min(step_count, *(len(case.tallies[policy]["attempts"]) for policy in case.uses))
    seconds = (np.arange(step_count) + 0.5) * params.raos_per_step * params.rao_seconds
    for policy in case.uses:
        sums = {key: values[:step_count] for key, values in case.tallies[policy].items()}
        rao_count, style = sums["running_episodes"][0] * params.raos_per_step, _get_curve_style(case, policy)
        if not entries:
            for axes in (attempt_axes, connection_axes):
                entries["arrivals"] = axes.fill_between(seconds, sums["arrivals"] / rao_count, color="#DDDDDD")
        attempt_axes.plot(seconds, sums["attempts"] / rao_count, **style)
        connection_axes.plot(seconds, sums["connections"] / rao_count, **style)
        factors = sums["barring_factor"] / np.where(sums["running_episodes"], sums["running_episodes"], np.nan)
        (entries[case.label(policy)],) = factor_axes.plot(seconds, factors, **style)
    attempt_axes.set(xlabel="Time (s)", ylabel="Attempts per RAO", ylim=(0, None))
    connection_axes.set(xlabel="Time (s)", ylabel="Connections per RAO", ylim=(0, None))
    factor_axes.set(xlabel="Time (s)", ylabel="Barring factor", ylim=(0, 1.05))
    add_legend_below(figure, entries, columns=5)
    caption = "Arrivals, attempts and connections per random-access opportunity, and the barring factor: episode means."
    return Chart(name, caption, figure)


def _count_busy_steps(attempts: np.ndarray) -> int:
    """Return the number of steps that hold 70% of the attempts."""
    return int(np.searchsorted(np.cumsum(attempts), 0.7 * attempts.sum())) + 1


def _get_curve_style(case: Case, policy: str) -> dict[str, Any]:
    """Stagger the markers, so that curves that coincide can be told apart."""
    offset = _MARKER_SPACING * list(case.uses).index(policy) / len(case.uses)
    return get_line_style(case, policy) | {"markevery": (offset, _MARKER_SPACING), "linewidth": 1}
