"""The report's tables, independent of their format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from baselines.experiments.report.comparison import Comparison
from baselines.experiments.report.number_format import choose_decimals, format_parts
from baselines.experiments.report.statistics import Interval
from baselines.experiments.report.summaries import CaseSummary, PolicySummary
from baselines.experiments.report.verdict import classify_difference, select_best
from baselines.experiments.results import format_value
from mtc_envs.core.metrics import RETURN, Metric

CellStyle = Literal["", "best", "win", "loss", "failed"]

MAX_DETAILED_CASES = 4  # with more, an overview replaces the table of each case
_MAX_UNDECLARED_HEADLINES = 4
_ARROWS = {"higher": "↑", "lower": "↓", None: ""}
_COLUMN_PADDING = 3
_REFERENCE, _NOT_APPLICABLE = "ref.", "n/a"


@dataclass(frozen=True)
class Cell:
    mean: str
    margin: str = ""
    style: CellStyle = ""

    def __str__(self) -> str:
        return f"{self.mean} ± {self.margin}" if self.margin else self.mean


@dataclass(frozen=True)
class Column:
    """`subheading` has the unit, and an arrow for the better direction. Widths are in characters."""

    heading: str
    subheading: str
    cells: Sequence[Cell]

    @property
    def margin_width(self) -> int:
        return max(len(cell.margin) for cell in self.cells)

    @property
    def width(self) -> int:
        mean_width = max(len(cell.mean) for cell in self.cells)
        return max(len(self.heading), len(self.subheading), mean_width + self._suffix_width)

    @property
    def _suffix_width(self) -> int:
        return self.margin_width and self.margin_width + len(" ± ")

    def align_cells(self) -> list[str]:
        """Return the cells padded to `width`, with their ± signs aligned."""
        width, suffix_width = self.width, self._suffix_width
        return [(" " * (width - suffix_width - len(cell.mean)) + str(cell)).ljust(width) for cell in self.cells]


@dataclass(frozen=True)
class Table:
    """`index_heading` is the heading of the column of row `labels`."""

    title: str
    index_heading: str
    labels: Sequence[str]
    columns: Sequence[Column]

    def iterate_rows(self) -> Iterator[tuple[str, list[Cell]]]:
        for index, label in enumerate(self.labels):
            yield label, [column.cells[index] for column in self.columns]

    def split_columns(self, max_width: int) -> list[Self]:
        """Return the fewest tables of at most `max_width` characters that hold all columns, about equally wide."""
        available = max_width - min(max(map(len, (self.index_heading, *self.labels))), max_width // 2)
        widths = [column.width + _COLUMN_PADDING for column in self.columns]
        group_count = len(_group_columns(widths, available))
        candidates = (_group_columns(widths, limit) for limit in range(available + 1))
        groups = next(groups for groups in candidates if len(groups) == group_count)
        return [replace(self, columns=[self.columns[index] for index in group]) for group in groups]


def list_headline_metrics(comparison: Comparison) -> list[Metric]:
    """Return the verdict's metric, and then the other metrics of the main table."""
    results = comparison.results
    declared = {metric.name for metric in results.metrics}
    headlines = [metric for metric in results.reported_metrics if metric.headline]
    undeclared = [metric for metric in results.reported_metrics if metric.name not in declared]
    candidates = dict.fromkeys([comparison.metric, *headlines, *undeclared[:_MAX_UNDECLARED_HEADLINES]])
    return [metric for metric in candidates if not _is_rescaled_verdict(comparison, metric)]


def make_main_table(comparison: Comparison, case: CaseSummary) -> Table:
    """Return policies against the headline metrics, with the paired difference beside the verdict's metric."""
    columns = [_make_mean_column(comparison, case, metric) for metric in list_headline_metrics(comparison)]
    if reference := comparison.results.reference:
        column = _make_difference_column(comparison, case, comparison.metric)
        subheading = f"from {reference if len(reference) <= column.width else _REFERENCE}"
        columns.insert(1, replace(column, heading="difference", subheading=subheading))
    return _make_policy_table(case, "", columns)


def make_other_metrics_table(comparison: Comparison, case: CaseSummary) -> Table:
    """Return policies against the metrics that `make_main_table` omits."""
    headlines = list_headline_metrics(comparison)
    metrics = [metric for metric in comparison.results.reported_metrics if metric not in headlines]
    return _make_policy_table(
        case, "other metrics", [_make_mean_column(comparison, case, metric) for metric in metrics]
    )


def make_differences_table(comparison: Comparison, case: CaseSummary) -> Table:
    """Return each policy minus the reference, on every metric. With no reference it has no columns."""
    results = comparison.results
    metrics = dict.fromkeys(
        [*list_headline_metrics(comparison), *results.reported_metrics] if results.reference else []
    )
    columns = [_make_difference_column(comparison, case, metric) for metric in metrics]
    return _make_policy_table(case, f"paired differences from {results.reference}", columns)


def make_overview_tables(comparison: Comparison) -> list[Table]:
    """Return cases against policies on the verdict's metric: the means, and the paired differences."""
    cases, metric, reference = comparison.cases, comparison.metric, comparison.results.reference
    has_tests = len(comparison.results.scenarios[0].params) > 1
    index_heading = ", ".join([*cases[0].values, *["condition"] * has_tests])
    labels = [", ".join([*map(format_value, case.values.values()), *[case.condition] * has_tests]) for case in cases]

    def transpose_columns(title: str, rows: Sequence[Column], excluded_label: str | None = None) -> Table:
        columns = [
            Column(policy.label, f"({policy.kind})" if policy.is_oracle else "", [row.cells[index] for row in rows])
            for index, policy in enumerate(comparison.results.policies)
            if policy.label != excluded_label
        ]
        return Table(title, index_heading, labels, columns)

    title = f"{metric.name} {_format_subheading(metric)}".strip()
    tables = [transpose_columns(title, [_make_mean_column(comparison, case, metric) for case in cases])]
    if reference:
        rows = [_make_difference_column(comparison, case, metric) for case in cases]
        tables.append(transpose_columns(f"{title}: paired difference from {reference}", rows, reference))
    return tables


def _group_columns(widths: Sequence[int], max_width: int) -> list[list[int]]:
    """Return the indices of `widths` in consecutive groups that fit in `max_width`. A wider column is its own group."""
    groups: list[list[int]] = []
    for index, width in enumerate(widths):
        if not groups or sum(widths[member] for member in groups[-1]) + width > max_width:
            groups.append([])
        groups[-1].append(index)
    return groups


def _is_rescaled_verdict(comparison: Comparison, metric: Metric) -> bool:
    """Return whether `metric` is a return that is proportional to the verdict's metric, and so redundant."""
    if metric.name != RETURN.name or comparison.metric.name == RETURN.name:
        return False
    for case in comparison.cases:
        estimates = [summary.estimates for summary in case.standings.values() if summary.evaluations]
        returns, values = ([item[name].value for item in estimates] for name in (RETURN.name, comparison.metric.name))
        if not np.allclose(np.outer(returns, values), np.outer(values, returns), atol=0):
            return False
    return True


def _make_policy_table(case: CaseSummary, subtitle: str, columns: Sequence[Column]) -> Table:
    labels = [
        f"{summary.name} ({summary.status})" if summary.status not in ("ok", "failed") else summary.name
        for summary in case.standings.values()
    ]
    return Table(": ".join(filter(None, (case.title, subtitle))), "policy", labels, columns)


def _format_subheading(metric: Metric) -> str:
    return " ".join(filter(None, (metric.unit and f"({metric.unit})", _ARROWS[metric.better])))


def _make_mean_column(comparison: Comparison, case: CaseSummary, metric: Metric) -> Column:
    """Only the verdict's metric has a best: a degenerate policy can lead on any other, as by sending nothing."""
    summaries = case.standings.values()
    best = _list_best_policies(case, metric) if metric == comparison.metric else []
    intervals = [summary.interval(metric.name) for summary in summaries]
    cells = _make_cells(case, intervals, ["best" if summary in best else "" for summary in summaries])
    return Column(metric.name, _format_subheading(metric), cells)


def _list_best_policies(case: CaseSummary, metric: Metric) -> list[PolicySummary]:
    """Return the policy with the best mean and those that tie with it, or none if all do. Oracles take no part."""
    means = {summary: summary.interval(metric.name).mean for summary in case.standings.values()}
    candidates = [summary for summary, mean in means.items() if not (summary.policy.is_oracle or np.isnan(mean))]
    if (leader := select_best(candidates, metric)) is None:
        return []
    best = [
        summary
        for summary in candidates
        if means[summary] == means[leader]
        or classify_difference(summary.compute_difference(leader, metric.name), metric) == "tie"
    ]
    return best if len(best) < len(candidates) else []


def _make_difference_column(comparison: Comparison, case: CaseSummary, metric: Metric) -> Column:
    intervals, styles = [], list[CellStyle]()
    for summary in case.standings.values():
        intervals.append(comparison.compute_difference(case, summary, metric.name))
        outcome = classify_difference(intervals[-1], metric) if metric.better and not summary.policy.is_oracle else None
        styles.append("win" if outcome == "win" else "loss" if outcome == "loss" else "")
    cells = _make_cells(case, intervals, styles, signed=True)
    cells[list(case.standings).index(str(comparison.results.reference))] = Cell(_REFERENCE)
    return Column(metric.name, _format_subheading(metric), cells)


def _make_cells(
    case: CaseSummary, intervals: Sequence[Interval], styles: Sequence[CellStyle], signed: bool = False
) -> list[Cell]:
    decimals, cells = choose_decimals(intervals), []
    for summary, interval, style in zip(case.standings.values(), intervals, styles, strict=True):
        if summary.evaluations:
            cells.append(Cell(*format_parts(interval, decimals, signed), style))
        else:
            cells.append(Cell(_NOT_APPLICABLE) if summary.incompatibility else Cell("failed", style="failed"))
    return cells
