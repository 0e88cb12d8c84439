"""Figures with one panel for each case, their axis labels and legends, and the style of each policy."""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from baselines.experiments.results import Results
from baselines.plotting import COLUMN_INCHES, add_legend_below, get_series_style, make_column_figure
from mtc_envs.core.metrics import RETURN, Metric

MAX_PANELS = 6
_MAX_LABEL_LENGTH = 60
_LABEL_WIDTH = 30  # characters along two inches
_LEGEND_CHARACTERS = 62  # across one journal column, handles included
_HANDLE_CHARACTERS = 9
_LEGEND_LINE_INCHES = 0.16


def assign_styles(results: Results) -> dict[str, dict[str, Any]]:
    """Return each label's line style. Agents, custom policies and the reference get the first, clearest ones."""
    ranked = sorted(
        results.policies,
        key=lambda policy: (policy.kind != "agent", policy.kind != "own", policy.label != results.reference),
    )
    return {policy.label: get_series_style(index) for index, policy in enumerate(ranked)}


def format_axis_label(name: str, description: str, unit: str = "") -> str:
    """Return the first clause of `description`, or `name` in words if that is too long, followed by the unit.

    A description such as ``"τ: length of one attempt, s"`` may begin with a symbol and end with the unit.
    """
    clause = re.sub(r"^\S{1,2}: | \(.*?\)", "", description)
    clause = re.split(r"[;:]|\. ", clause)[0]
    if not unit and (match := re.fullmatch(r"(.*), (?:in )?(\S+)", clause)):
        clause, unit = match.groups()
    text = (clause if 0 < len(clause) <= _MAX_LABEL_LENGTH else name).replace("`", "").replace("_", " ")
    return text[:1].upper() + text[1:] + (f" ({unit})" if unit else "")


def format_metric_label(metric: Metric) -> str:
    if metric.name == RETURN.name:
        return "Return per episode"
    return format_axis_label(metric.name, metric.description, metric.unit)


def paginate_panels[Item](
    name: str, items: Sequence[Item], page_size: int = MAX_PANELS
) -> Iterator[tuple[str, Sequence[Item]]]:
    """Yield each figure's name and its items."""
    for number, start in enumerate(range(0, len(items), page_size), start=1):
        yield f"{name}-{number}" if len(items) > page_size else name, items[start : start + page_size]


def make_panel_figure(
    titles: Sequence[str], x_label: str, y_label: str, group_size: int = 1
) -> tuple[Figure, list[Axes]]:
    """Return a figure of one journal column for a single panel, and of two for more.

    Each `group_size` consecutive panels share their y-axis.
    """
    column_count = 1 if len(titles) == 1 else 2 if group_size == 2 or len(titles) in (2, 4) else 3
    row_count = math.ceil(len(titles) / column_count)
    figure = make_column_figure(0.3 + 2.0 * row_count, columns=min(column_count, 2))
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(titles))]
    for index, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set_title(textwrap.fill(title, 36 if column_count == 3 else 54))
        axes.set_xlabel(textwrap.fill(x_label, _LABEL_WIDTH if column_count == 3 else 50))
        axes.set_ylabel("" if index % column_count else textwrap.fill(y_label, _LABEL_WIDTH))
        if index % group_size:
            axes.sharey(panels[index - index % group_size])
    return figure, panels


def fit_limits_to_means(axes: Axes) -> None:
    """Clip a very wide interval, as two training runs can give, so that it does not flatten the panel."""
    lowest, highest = axes.dataLim.intervaly
    axes.relim()  # includes lines and markers, but not error bars
    low, high = axes.dataLim.intervaly
    padding = high - low if high > low else math.inf
    if lowest <= highest:
        axes.update_datalim([(0, max(lowest, low - padding)), (0, min(highest, high + padding))], updatex=False)
    axes.autoscale_view()


def add_legend(figure: Figure, entries: Mapping[str, Any]) -> None:
    """Add a legend below, in as many columns as its labels allow, and increase the figure's height to match."""
    width = round(_LEGEND_CHARACTERS * figure.get_figwidth() / COLUMN_INCHES)
    wrapped = {textwrap.fill(label, width - _HANDLE_CHARACTERS): artist for label, artist in entries.items()}
    column_count = max(1, min(len(entries), width // (max(map(len, entries)) + _HANDLE_CHARACTERS)))
    line_count = math.ceil(sum(label.count("\n") + 1 for label in wrapped) / column_count)
    figure.set_figheight(figure.get_figheight() + line_count * _LEGEND_LINE_INCHES)
    add_legend_below(figure, wrapped, column_count)
