"""Learning curves in the verdict's metric, with the other policies as horizontal lines."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import EngFormatter

from baselines.experiments.report.comparison import Comparison
from baselines.experiments.report.figures import panels
from baselines.experiments.report.number_format import format_interval
from baselines.experiments.report.statistics import Estimate, Interval
from baselines.experiments.report.summaries import CaseSummary, PolicySummary
from baselines.experiments.results import TRAIN, Run, format_values, get_counts
from baselines.plotting import Chart
from mtc_envs.core.metrics import RETURN, Metric

_CAPTION = (
    "{metric} during training, on the first {count:,} evaluation episodes{direction}: thin for each run, thick for "
    "their mean, with a 95% band over episodes and runs. The horizontal lines are the other policies on the same "
    "episodes. The tables use all episodes and pair them, so they resolve smaller differences than the band does."
)
_VALIDATION_CAPTION = (
    "Mean return on validation episodes during training: thin for each run, thick for their mean. The horizontal "
    "lines, and the marker with its 95% interval at the end of a curve, are on the evaluation episodes."
)
_MARKER_COUNT = 3  # on a horizontal line


def draw_learning_charts(comparison: Comparison) -> Iterator[Chart]:
    """Yield charts with a panel for each scenario in which an agent trained."""
    styles = panels.assign_styles(comparison.results)
    trained_cases = [
        case
        for case in comparison.cases
        if case.condition == TRAIN and any(map(_list_curve_runs, case.standings.values()))
    ]
    for name, cases in panels.paginate_panels("learning", trained_cases):
        episode_count = _count_curve_episodes(cases)
        metric = comparison.metric if episode_count else RETURN
        titles = [format_values(case.values) for case in cases]
        figure, all_axes = panels.make_panel_figure(titles, "Training steps", panels.format_metric_label(metric))
        legend: dict[str, Any] = {}
        for axes, case in zip(all_axes, cases, strict=True):
            legend |= _draw_panel(axes, case, metric, styles, comparison.results.reference, episode_count)
        panels.add_legend(figure, legend)
        caption = _VALIDATION_CAPTION
        if episode_count:
            direction = f" ({metric.better} is better)" if metric.better else ""
            caption = _CAPTION.format(metric=f"Mean {metric.name}", count=episode_count, direction=direction)
        yield Chart(name, caption, figure)


def _list_curve_runs(summary: PolicySummary) -> list[Run]:
    return [run for run in summary.runs if run.curve and run.failure is None]


def _count_curve_episodes(cases: Sequence[CaseSummary]) -> int | None:
    """Return the number of evaluation episodes that all curves share, or None for curves on validation episodes."""
    runs = [run for case in cases for summary in case.standings.values() for run in _list_curve_runs(summary)]
    return min((run.curve_counts.shape[-1] for run in runs if run.curve_counts is not None), default=None)


def _estimate_runs(counts: Sequence[np.ndarray], episode_count: int | None) -> Interval:
    """Pool runs' counts, each of shape (2, episodes), over the first `episode_count` episodes."""
    if not len(counts):
        return Interval()
    return Estimate.from_ratio(*np.stack([array[:, :episode_count] for array in counts], axis=1)).compute_interval()


def _compute_curve(runs: Sequence[Run], episode_count: int | None) -> pd.DataFrame:
    """Return the ``mean`` and ``margin`` of runs by training step. Each run gives its nearest checkpoint."""
    steps = [steps for steps, _ in runs[0].curve]
    counts = [
        run.curve_counts[np.abs(np.subtract.outer(steps, [step for step, _ in run.curve])).argmin(axis=1)]
        for run in runs
        if run.curve_counts is not None
    ]
    if counts:
        return pd.DataFrame([_estimate_runs(point, episode_count) for point in zip(*counts, strict=True)], steps)
    means = pd.concat([pd.Series(dict(run.curve), dtype=float) for run in runs], axis=1).mean(axis=1, skipna=False)
    return pd.DataFrame({"mean": means, "margin": np.nan})


def _draw_panel(
    axes: Axes,
    case: CaseSummary,
    metric: Metric,
    styles: Mapping[str, dict[str, Any]],
    reference: str | None,
    episode_count: int | None,
) -> dict[str, Any]:
    """Draw one scenario, and return its legend entries."""
    levels, curves = pd.Series(dtype=float), {}
    for label, summary in case.standings.items():
        counts = [get_counts(result, metric.name) for result in summary.evaluations]
        levels[label] = _estimate_runs(counts, episode_count).mean
        curves[label] = [_compute_curve([run], episode_count)["mean"] for run in _list_curve_runs(summary)]
    sign = -1 if metric.better == "lower" else 1
    signed_curves = {label: [sign * curve for curve in group] for label, group in curves.items()}
    cutoff = _find_cutoff(sign * levels, signed_curves, reference)
    legend, clipped = {}, []
    for index, (label, summary) in enumerate(case.standings.items()):
        if curves[label]:
            legend[summary.name] = _draw_agent(axes, summary, curves[label], styles[label], episode_count)
        elif sign * levels[label] < cutoff:
            clipped.append(f"{summary.name}\N{NO-BREAK SPACE}{format_interval(Interval(levels[label]))}")
        elif np.isfinite(levels[label]):
            # Each line has its markers at other positions, so that policies which tie do not hide each other.
            positions = (np.arange(_MARKER_COUNT) + (index + 0.5) / len(levels)) / _MARKER_COUNT
            style: dict[str, Any] = styles[label] | {"linewidth": 0.9, "markevery": slice(1, -1)}
            legend[summary.name] = axes.axhline(levels[label], **style)
            legend[summary.name].set_data([0, *positions, 1], [levels[label]] * (_MARKER_COUNT + 2))
    panels.fit_limits_to_means(axes)
    if np.isfinite(cutoff):
        best = (sign * axes.dataLim.intervaly).max()
        bottom, top = sorted([sign * cutoff, sign * (cutoff + 1.05 * (best - cutoff))])
        axes.set_ylim(bottom, top)
    if clipped:
        side, y, alignment = ("below", 0.02, "bottom") if sign > 0 else ("above", 0.98, "top")
        note = textwrap.fill(f"{side} the axis: {', '.join(clipped)}", 42, max_lines=4, break_on_hyphens=False)
        options: dict[str, Any] = {"ha": "right", "va": alignment, "fontsize": 6, "color": "0.25", "in_layout": False}
        axes.text(0.99, y, note, transform=axes.transAxes, **options)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=6)
    return legend


def _draw_agent(
    axes: Axes,
    summary: PolicySummary,
    run_curves: Sequence[pd.Series],
    style: dict[str, Any],
    episode_count: int | None,
) -> Any:
    for run_curve in run_curves if len(run_curves) > 1 else ():
        axes.plot(run_curve, color=style["color"], linewidth=0.5, alpha=0.4)
    curve = _compute_curve(_list_curve_runs(summary), episode_count)
    if episode_count:
        low, high = (np.column_stack([curve.index, curve["mean"] + sign * curve["margin"]]) for sign in (-1, 1))
        band = PolyCollection([np.concatenate([low, high[::-1]])], facecolor=style["color"], alpha=0.15, linewidth=0)
        # Two runs give a very wide band at some checkpoints, so only the last one extends the axis.
        axes.add_collection(band, autolim=False)
        axes.update_datalim([low[-1], high[-1]])
    else:
        axes.errorbar(1.04 * curve.index[-1], *summary.interval(RETURN.name), elinewidth=0.8, zorder=3, **style)
    return axes.plot(curve["mean"], linewidth=1.6, markevery=max(1, len(curve) // 8), zorder=3, **style)[0]


def _find_cutoff(levels: pd.Series, curves: Mapping[str, Sequence[pd.Series]], reference: str | None) -> float:
    """Return the lowest value to show, where higher is better, so that very weak policies do not flatten the rest."""
    all_curves = [curve for group in curves.values() for curve in group]
    trained_mask = np.array([bool(group) for group in curves.values()])
    relevant_levels = levels[(levels >= levels.median()) | (levels.index == reference) | trained_mask]
    visible = pd.concat([relevant_levels, *(curve.iloc[len(curve) // 4 :] for curve in all_curves)])
    low, span = visible.min(), visible.max() - visible.min()
    has_outliers = span > 0 and pd.concat([levels, *all_curves]).min() < low - 2 * span
    return low - span / 2 if has_outliers else -np.inf
