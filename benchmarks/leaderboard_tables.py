"""The leaderboard's table rows and figure."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from matplotlib.axes import Axes

from baselines.experiments.report import Comparison
from baselines.experiments.report.number_format import format_interval
from baselines.experiments.report.verdict import PairedComparison, Verdict, classify_difference, select_best
from baselines.experiments.tuning import Budget
from baselines.plotting import COLOURS, make_column_figure, use_journal_style
from docs.tables import Row
from mtc_envs.core.metrics import Metric

_OUTCOMES = {"win": "wins", "tie": "ties", "loss": "**loses**", "undecided": "undecided"}
_ROLES = ("paper's algorithm", "strongest rival", "best agent", "bound or oracle")


def describe_verdict(title: str, comparison: Comparison, verdict: Verdict) -> Row:
    """Return one case's row in the table of verdicts."""
    metric, agent = comparison.metric, verdict.case.standings[str(verdict.challenger)]
    return {
        "task": f"{title} ({metric.name} {'↓' if metric.better == 'lower' else '↑'})",
        "best agent": f"{format_interval(agent.interval(metric.name))} (`{agent.label}`)",
        "against the paper's algorithm": describe_difference(verdict.reference),
        "against the strongest rival": describe_difference(verdict.rival),
        "gap closed": describe_gap(verdict, metric),
    }


def describe_gap(verdict: Verdict, metric: Metric) -> str:
    """Return the fraction of the gap from the best baseline to the best bound or oracle that the agent closes."""
    summaries = verdict.case.standings.values()
    baseline = select_best((summary for summary in summaries if summary.policy.kind == "baseline"), metric)
    oracle = select_best((summary for summary in summaries if summary.policy.is_oracle), metric)
    if baseline is None or oracle is None:
        return "–"
    gap = oracle.compute_difference(baseline, metric.name)
    if classify_difference(gap, metric) != "win":
        return f"no gap to the {oracle.policy.kind}"
    gain = verdict.case.standings[str(verdict.challenger)].compute_difference(baseline, metric.name)
    return f"{round(100 * gain.mean / gap.mean)}% of {abs(gap.mean):.3g} ({oracle.policy.kind})"


def describe_difference(paired: PairedComparison | None) -> str:
    """Return the outcome, the interval and the opponent."""
    if paired is None:
        return "–"
    sign = "+" if paired.difference.mean > 0 else ""
    return f"{_OUTCOMES[paired.outcome]}: {sign}{format_interval(paired.difference)} (`{paired.opponent}`)"


def describe_policies(comparison: Comparison) -> Iterator[Row]:
    """Yield a row for each policy: the verdict metric in every case, and the other headline metrics in the first."""
    verdict_name, first_case = comparison.metric.name, comparison.cases[0]
    other_names = [
        m.name for m in comparison.results.reported_metrics if m.headline and m.name not in (verdict_name, "return")
    ]
    settings = {run.policy: run.settings for run in comparison.results.runs}
    searches = {label: policy.get("tune", {}) for label, policy in comparison.results.config["policies"].items()}
    for label, summary in first_case.standings.items():
        row = {"policy": summary.name}
        for case in comparison.cases:
            column = verdict_name if case is first_case else f"{verdict_name}, {case.title}"
            row[column] = format_interval(case.standings[label].interval(verdict_name))
        row |= {name: format_interval(summary.interval(name)) for name in other_names}
        row["tuned to"] = ", ".join(
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in settings[label].items()
            if name in searches[label] and name not in Budget.model_fields
        )
        if edges := ", ".join(comparison.tuning_edges.query("policy == @label")["setting"]):
            row["tuned to"] += f" (**at the edge of the search range: {edges}**)"
        budgets = [f"{searches[label].get('trials', Budget().trials)} trials"] if searches[label] else []
        budgets += [f"{settings[label]['steps']:,} steps"] if summary.policy.kind == "agent" else []
        row["budget"] = ", ".join(budgets)
        yield row


def draw_verdicts(comparisons: Mapping[str, Comparison], path: Path) -> None:
    """Save a figure with a panel for the first case of each comparison, by title."""
    row_count = math.ceil(len(comparisons) / 2)
    with use_journal_style():
        figure = make_column_figure(1.55 * row_count, columns=2)
        panels = list(figure.subplots(row_count, 2, sharey=True).flat)
        for title, comparison in comparisons.items():
            _draw_panel(panels.pop(0), title, comparison)
        for axes in panels:
            axes.remove()
        figure.get_layout_engine().set(hspace=0.08, wspace=0.05)  # type: ignore[union-attr, call-arg]
        figure.savefig(path)


def _draw_panel(axes: Axes, title: str, comparison: Comparison) -> None:
    metric, verdict = comparison.metric, comparison.verdicts[0]
    opponents = [paired.opponent if paired else None for paired in (verdict.reference, verdict.rival)]
    oracle = select_best((summary for summary in verdict.case.standings.values() if summary.policy.is_oracle), metric)
    labels = [*opponents, verdict.challenger, oracle.label if oracle else None]
    for row, (label, color) in enumerate(zip(labels, COLOURS, strict=False)):
        if label is not None:
            mean, margin = verdict.case.standings[label].interval(metric.name)
            axes.errorbar(mean, row, xerr=margin, fmt="o", color=color, capsize=2)
            text = f"{mean:#.4g}".removesuffix(".")
            axes.annotate(text, (mean, row), (0, 4), textcoords="offset points", ha="center", fontsize=7)
    axes.set_yticks(range(len(_ROLES)), _ROLES)
    axes.set(ylim=(len(_ROLES) - 0.5, -0.8), xlabel=f"{metric.name} ({metric.better} is better)")
    axes.set_title(title, loc="left", fontweight="bold")
    axes.margins(x=0.15)
