"""The rate-control environments' figures in a report."""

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
    get_line_style,
    make_column_figure,
    set_plain_ticks,
    stagger_markers,
    vary_marker_sizes,
)
from baselines.robot.regret import compute_mean_curves

_CURVE_LABELS = {
    "static_regret": "static regret (mW·slots)",
    "dynamic_regret": "dynamic regret (mW·slots)",
    "fit": "fit: energy over budget\n(mW·slots)",
}
_WINDOW = "collision_window_s"
# Neither is a bound on the quantities in these figures.
_ROLES = {"hindsight": "bound on score", "nash": "equilibrium"}


def get_policy_label(case: Case, policy: str) -> str:
    use = case.uses[policy]
    role = None if use == "hindsight" and policy in case.oracles else _ROLES.get(use)  # a custom reward has no bound
    return f"{policy} ({role})" if role else case.label(policy)


def get_policy_styles(case: Case) -> dict[str, dict[str, Any]]:
    """Return the line style of each of the case's policies, by label."""
    return {get_policy_label(case, policy): get_line_style(case, policy) for policy in case.uses}


def group_sweeps(cases: list[Case], parameter: str) -> Iterator[tuple[str, str, list[Case]]]:
    """Yield each group of cases that differ in `parameter` alone, after suffixes for its file name and its caption."""
    sweeps = defaultdict(list)
    for case in cases:
        if parameter in case.values:
            others = [f"{name}={value}" for name, value in case.values.items() if name != parameter]
            sweeps[", ".join(others if case.condition == "train" else [*others, case.condition])].append(case)
    for number, (title, sweep) in enumerate(sweeps.items(), 1):
        yield (f"-{number}" if len(sweeps) > 1 else ""), (f" ({title})" if title else ""), sweep


def plot_sweep(points: Mapping[str, list[tuple[float, float]]], styles: Styles) -> Figure:
    """Plot a line through each label's (x, y) `points`."""
    figure, styles = make_column_figure(2.4 + 0.14 * np.ceil(len(points) / 2)), vary_marker_sizes(styles)
    axes = figure.subplots()
    lines = {label: axes.plot(*np.transpose(sorted(line)), **styles[label])[0] for label, line in points.items()}
    add_legend_below(figure, lines, columns=2)
    return figure


def plot_regret_curves(curves: Mapping[str, Mapping[str, np.ndarray]], styles: Styles) -> Figure:
    """Plot static regret, dynamic regret and fit against the slot, with a line for each label."""
    figure, lines = make_column_figure(2.3 + 0.16 * np.ceil(len(curves) / 4), columns=2), {}
    styles = stagger_markers(styles)
    for axes, (name, axis_label) in zip(figure.subplots(1, len(_CURVE_LABELS)), _CURVE_LABELS.items(), strict=True):
        for label, curve in curves.items():
            (lines[label],) = axes.plot(curve["slots"], curve[name], **styles[label])
        axes.set(xlabel="time (slots)", ylabel=axis_label)
    add_legend_below(figure, lines, columns=4)
    return figure


def make_energy_charts(cases: list[Case]) -> Iterator[Chart]:
    for number, case in enumerate(cases, 1):
        curves = {
            get_policy_label(case, policy): compute_mean_curves(case.tallies[policy])
            for policy in case.uses
            if case.tallies.get(policy)
        }
        if curves:
            caption = (
                f"Regret and fit, averaged over episodes{f' ({case.title})' if case.title else ''}. Static regret is "
                "negative where a policy beats the optimal constant rates so far. The score is a weighted sum of cost "
                "and fit, so the policy with the best score need not be best in any panel."
            )
            figure = plot_regret_curves(curves, get_policy_styles(case))
            yield Chart("regret-and-fit" + (f"-{number}" if len(cases) > 1 else ""), caption, figure)


def make_team_charts(cases: list[Case]) -> Iterator[Chart]:
    """Yield the price of anarchy, for each group of cases that differ in the collision window alone."""
    cases = [case for case in cases if "social_optimum" in case.uses.values()]
    for name_suffix, caption_suffix, sweep in group_sweeps(cases, _WINDOW):
        caption = (
            f"Each policy's mean cost divided by that of the social optimum{caption_suffix}. "
            "For the Nash equilibrium this ratio is the price of anarchy."
        )
        yield Chart(f"price-of-anarchy{name_suffix}", caption, _plot_cost_ratios(sweep))


def _plot_cost_ratios(sweep: list[Case]) -> Figure:
    points, styles = defaultdict(list), dict[str, Any]()
    for case in sweep:
        scores = case.summary["mean"].xs("score", level=1)
        optimum = next(scores[policy] for policy, use in case.uses.items() if use == "social_optimum")
        styles |= get_policy_styles(case)
        for policy in case.uses:
            window_ms = 1000 * float(case.params[_WINDOW])
            points[get_policy_label(case, policy)].append((window_ms, scores[policy] / optimum))
    figure = plot_sweep(points, styles)
    axes = figure.axes[0]
    axes.set(xlabel="collision window (ms)", ylabel="cost / optimal cost", yscale="log")
    set_plain_ticks(axes.yaxis, (1, 2, 5) if axes.get_ylim()[1] < 1000 else (1,))
    return figure
