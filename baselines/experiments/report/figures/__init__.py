"""The report's figures, as files and as images for the page."""

import io
import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from matplotlib import rc_context

from baselines.experiments.report.comparison import Comparison
from baselines.experiments.report.figures.learning import draw_learning_charts
from baselines.experiments.report.figures.panels import assign_styles
from baselines.experiments.report.figures.sweeps import draw_sweep_charts, draw_test_charts
from baselines.experiments.report.summaries import CaseSummary
from baselines.fonts import resolve_missing_glyphs
from baselines.plotting import COLUMN_INCHES, Case, Chart, to_slug, use_journal_style
from baselines.registry import get_suite

MAX_SECTION_FIGURES = 12  # a figure takes one to three seconds, and a sweep can have thousands of cases


@dataclass(frozen=True)
class RenderedFigure:
    """A figure as the page shows it."""

    name: str
    caption: str
    svg: bytes
    is_wide: bool


@dataclass(frozen=True)
class FigureSection:
    """One section of figures. Some are missing if it has an `error_message`, or `is_truncated` at the limit."""

    title: str
    figures: Sequence[RenderedFigure]
    error_message: str = ""
    is_truncated: bool = False


def write_figures(comparison: Comparison, directory: Path, all_figures: bool = False) -> list[FigureSection]:
    """Draw the figures as PDF and PNG into `directory`, which holds no earlier ones.

    A section has at most `MAX_SECTION_FIGURES`, unless `all_figures` is set.
    """
    limit = None if all_figures else MAX_SECTION_FIGURES
    charts_by_title = {
        "Learning curves": draw_learning_charts(comparison),
        "Sweeps": draw_sweep_charts(comparison),
        "Tests": draw_test_charts(comparison),
        "The problem's own figures": _draw_suite_charts(comparison),
    }
    directory.mkdir(parents=True, exist_ok=True)
    with use_journal_style():
        sections = [_render_section(title, charts, directory, limit) for title, charts in charts_by_title.items()]
    captions = {figure.name: figure.caption for section in sections for figure in section.figures}
    (directory / "captions.json").write_text(json.dumps(captions, indent=2, ensure_ascii=False) + "\n", "utf-8")
    return [section for section in sections if section.figures or section.error_message]


def _render_section(title: str, charts: Iterator[Chart], directory: Path, limit: int | None) -> FigureSection:
    figures: list[RenderedFigure] = []
    try:
        for chart in charts:
            if len(figures) == limit:
                return FigureSection(title, figures, is_truncated=True)
            figures.append(render_chart(chart, directory))
    except Exception as error:  # an error in a figure must not cost the tables of a long experiment
        error_message = f"Some figures could not be drawn ({type(error).__name__}: {error})."
        warnings.warn(f"{title}: {error_message}", RuntimeWarning, stacklevel=1)
        return FigureSection(title, figures, error_message)
    return FigureSection(title, figures)


def render_chart(chart: Chart, directory: Path) -> RenderedFigure:
    """Save a chart as PDF and PNG in `directory`, and return it as a page shows it."""
    base_name = to_slug(chart.name, 70)  # it may contain the name of a test
    name, copy_number = base_name, 1
    while (directory / f"{name}.pdf").exists():
        copy_number += 1
        name = f"{base_name}-{copy_number}"
    resolve_missing_glyphs(chart.figure)
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "mtc"}):  # the same results give the same bytes
        chart.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    chart.figure.set_layout_engine("none")  # one layout serves all three formats
    replace(chart, name=name).save(directory)
    return RenderedFigure(
        name, chart.caption, svg.getvalue(), is_wide=chart.figure.get_figwidth() > 1.5 * COLUMN_INCHES
    )


def _draw_suite_charts(comparison: Comparison) -> Iterator[Chart]:
    evaluated = [case for case in comparison.cases if any(summary.evaluations for summary in case.standings.values())]
    if evaluated:
        yield from get_suite(comparison.results.env_id).draw([_make_chart_case(comparison, case) for case in evaluated])


def _make_chart_case(comparison: Comparison, case: CaseSummary) -> Case:
    results = comparison.results
    evaluated = {label: summary for label, summary in case.standings.items() if summary.evaluations}
    intervals = {
        (label, metric): summary.interval(metric)
        for label, summary in evaluated.items()
        for metric in summary.estimates
    }
    table = pd.DataFrame(
        [(interval.mean, interval.low, interval.high) for interval in intervals.values()],
        index=pd.MultiIndex.from_tuples(intervals, names=["policy", "metric"]),
        columns=["mean", "low", "high"],
    )
    return Case(
        values=case.values,
        condition=case.condition,
        params=results.scenarios[case.scenario].params[case.condition],
        summary=table,
        tallies={label: summary.sum_tallies() for label, summary in evaluated.items()},
        uses={label: summary.policy.use for label, summary in evaluated.items()},
        bounds=frozenset(policy.label for policy in results.policies if policy.kind == "bound"),
        styles={
            label: {"color": style["color"], "marker": style["marker"]}
            for label, style in assign_styles(results).items()
        },
        oracles=frozenset(policy.label for policy in results.policies if policy.kind == "oracle"),
    )
