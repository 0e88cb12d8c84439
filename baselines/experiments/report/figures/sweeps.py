"""Each policy's metrics against a swept parameter, or against the test conditions."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from baselines.experiments.report.comparison import Comparison
from baselines.experiments.report.figures import panels
from baselines.experiments.report.summaries import CaseSummary
from baselines.experiments.report.tables import list_headline_metrics
from baselines.experiments.results import format_values, is_number, to_cells
from baselines.plotting import Chart, set_plain_ticks, to_slug, vary_marker_sizes
from mtc_envs.core.metrics import Metric

_MAX_TICKS = 8
_MIN_LOG_SCALE_RATIO = 25
_MAX_TICK_CHARACTERS = 36  # across one panel, without rotation

Series = Mapping[Any, CaseSummary]  # the cases of one panel, by their value on the x-axis


def draw_sweep_charts(comparison: Comparison) -> Iterator[Chart]:
    """Yield the verdict's metric against each swept parameter, and other headlines against the one with most values."""
    cases, condition_count = comparison.cases, len(comparison.results.scenarios[0].params)
    cells = {name: to_cells([case.values[name] for case in cases]) for name in cases[0].values}
    varied = [name for name in cells if len(set(cells[name])) > 1]
    if not varied:
        return
    longest = max(varied, key=lambda name: len(set(cells[name])))
    # The verdict's metric comes first, since the report draws only the first figures.
    plots = [(parameter, comparison.metric) for parameter in varied]
    plots += [(longest, metric) for metric in list_headline_metrics(comparison) if metric != comparison.metric]
    for parameter, metric in plots:
        series = defaultdict[tuple[Any, ...], dict[Any, CaseSummary]](dict)
        titles = {}
        for index, case in enumerate(cases):
            key = (*(cells[name][index] for name in varied if name != parameter), case.condition)
            series[key][cells[parameter][index]] = case
            others = format_values({name: value for name, value in case.values.items() if name != parameter})
            titles[key] = ", ".join(filter(None, (others, case.condition if condition_count > 1 else "")))
        name = f"sweep-{to_slug(parameter, 25)}-{to_slug(metric.name, 25)}"
        x_label = panels.format_axis_label(parameter, comparison.results.parameter_descriptions.get(parameter, ""))
        titled_series = [(titles[key], series[key]) for key in series]
        yield from _draw_charts(comparison, name, parameter, x_label, metric, titled_series, condition_count)


def draw_test_charts(comparison: Comparison) -> Iterator[Chart]:
    """Yield the verdict's metric under each condition, with a panel for each scenario, if there are tests."""
    series = defaultdict[int, dict[Any, CaseSummary]](dict)
    for case in comparison.cases:
        series[case.scenario][case.condition] = case
    if len(series[0]) > 1:
        titled_series = [(format_values(comparison.results.scenarios[index].values), series[index]) for index in series]
        x_label = "Evaluation condition"
        yield from _draw_charts(comparison, "tests", "the condition", x_label, comparison.metric, titled_series, 1)


def _draw_charts(
    comparison: Comparison,
    name: str,
    x_name: str,
    x_label: str,
    metric: Metric,
    titled_series: Sequence[tuple[str, Series]],
    group_size: int,
) -> Iterator[Chart]:
    styles = panels.assign_styles(comparison.results)
    page_size = panels.MAX_PANELS // group_size * group_size or panels.MAX_PANELS
    for page_name, page in panels.paginate_panels(name, titled_series, page_size):
        titles = [title for title, _ in page]
        figure, all_axes = panels.make_panel_figure(titles, x_label, panels.format_metric_label(metric), group_size)
        legend: dict[str, Any] = {}
        for axes, (_, series) in zip(all_axes, page, strict=True):
            legend |= _draw_panel(axes, series, metric.name, styles)
        if not legend:
            continue
        _choose_y_scale(all_axes)
        panels.add_legend(figure, legend)
        direction = f"; {metric.better} is better" if metric.better else ""
        caption = f"Mean {metric.name} against {x_name}, with 95% intervals{direction}."
        summaries = (summary for _, series in page for case in series.values() for summary in case.standings.values())
        if labels := dict.fromkeys(summary.label for summary in summaries if summary.incompatibility):
            caption += f" No point is drawn where a policy is not applicable ({', '.join(labels)})."
        yield Chart(page_name, caption, figure)


def _draw_panel(axes: Axes, series: Series, metric: str, styles: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Draw one series, and return its legend entries."""
    is_numeric = all(map(is_number, series))
    x_values = sorted(series) if is_numeric else list(series)
    summaries = series[x_values[0]].standings
    nested_styles, legend = vary_marker_sizes(styles), {}
    for index, (label, summary) in enumerate(summaries.items()):
        means, margins = np.transpose([series[value].standings[label].interval(metric) for value in x_values])
        if not np.isfinite(means).any():
            continue
        x: Any = x_values
        style = nested_styles[label]
        if not is_numeric:  # categories have no order to join with a line, so policies stand side by side in each
            x = np.arange(len(x_values)) + 0.7 * ((index + 0.5) / len(summaries) - 0.5)
            style = styles[label] | {"linestyle": "none", "markersize": 5}
        legend[summary.name] = axes.errorbar(x, means, margins, elinewidth=0.7, **style).lines[0]
    panels.fit_limits_to_means(axes)
    (_format_numeric_axis if is_numeric else _format_category_axis)(axes, x_values)
    return legend


def _format_numeric_axis(axes: Axes, values: Sequence[float]) -> None:
    """Use a logarithmic scale if that spreads the values more evenly."""
    positions = np.array(values, float)
    if positions[0] > 0 and _compute_gap_ratio(np.log(positions)) < _compute_gap_ratio(positions) / 2:
        axes.set_xscale("log")
        set_plain_ticks(axes.xaxis)
        positions = np.log(positions)
    labels = [f"{value:g}" for value in values]
    widths = np.array([len(label) + 1 for label in labels]) * np.ptp(positions) / _MAX_TICK_CHARACTERS
    if len(values) <= _MAX_TICKS and (np.diff(positions) > (widths[1:] + widths[:-1]) / 2).all():
        axes.set_xticks(values, labels)
        axes.set_xticks([], minor=True)


def _format_category_axis(axes: Axes, names: Sequence[str]) -> None:
    needs_rotation = max(map(len, names)) * len(names) > _MAX_TICK_CHARACTERS
    options: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if needs_rotation else {}
    axes.set_xticks(range(len(names)), [textwrap.fill(name, 20, max_lines=3) for name in names], **options)
    axes.set_xticks(np.arange(len(names) - 1) + 0.5, minor=True)
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.tick_params(axis="x", which="both", length=0)
    axes.xaxis.grid(False)
    axes.xaxis.grid(True, which="minor")


def _choose_y_scale(all_axes: Sequence[Axes]) -> None:
    """Use a logarithmic scale where one policy's outlier would otherwise flatten all the others."""
    low, high = min(axes.dataLim.y0 for axes in all_axes), max(axes.dataLim.y1 for axes in all_axes)
    if low > 0 and high > _MIN_LOG_SCALE_RATIO * low:
        for axes in all_axes:
            axes.set_yscale("log")
            set_plain_ticks(axes.yaxis, (1, 2, 5) if high < 1000 * low else (1,))


def _compute_gap_ratio(values: np.ndarray) -> float:
    gaps = np.diff(values)
    return gaps.max() / gaps.min()
