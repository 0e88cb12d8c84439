"""Everything that is derived from an experiment's results: statistics, tables, figures and the HTML page."""

from pathlib import Path

from baselines.experiments.report.comparison import Comparison
from baselines.experiments.report.figures import write_figures
from baselines.experiments.report.formats import format_html, format_latex, format_markdown, print_comparison
from baselines.experiments.report.notes import describe_bold, describe_failures, describe_tuning_edges, list_notes
from baselines.experiments.report.tables import make_differences_table, make_main_table, make_other_metrics_table
from mtc_envs.core.tables import write_table

__all__ = ["Comparison", "print_comparison", "write_page", "write_tables"]


def write_tables(comparison: Comparison, directory: Path) -> None:
    """Write the summary and the differences as CSV, Markdown and LaTeX, and the learning curves as CSV."""
    for name in ("summary", "differences", "curves"):
        write_table(getattr(comparison, name), directory / f"{name}.csv")
    results = comparison.results
    heading, notes = f"{results.name} ({results.env_id})", list_notes(comparison)
    failures = [f"{subject}: {message}" for subject, message in describe_failures(results)]
    documents = {
        "summary": ((make_main_table, make_other_metrics_table), [*notes, describe_bold(comparison)]),
        "differences": ((make_differences_table,), notes),
    }
    for name, (factories, captions) in documents.items():
        tables = [make_table(comparison, case) for case in comparison.cases for make_table in factories]
        footer = [*captions, *describe_tuning_edges(results), *failures]
        (directory / f"{name}.md").write_text(format_markdown(heading, comparison.verdict, tables, footer), "utf-8")
        (directory / f"{name}.tex").write_text(format_latex(heading, tables, captions), "utf-8")


def write_page(comparison: Comparison, directory: Path, all_figures: bool = False) -> None:
    """Write ``report.html``, and its figures as PDF and PNG. `all_figures` removes the limit on their number."""
    sections = write_figures(comparison, directory / "figures", all_figures)
    (directory / "report.html").write_text(format_html(comparison, sections), "utf-8")
