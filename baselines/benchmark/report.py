"""A benchmark's output: the terminal's table, ``scores.csv``, ``benchmark.json``, the figures and the page."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_json
from rich.console import Console

from baselines.benchmark.figures import draw_profile, draw_scores
from baselines.benchmark.plans import LEARNER, BenchmarkPlan, get_learner
from baselines.benchmark.scores import OK, BenchmarkResult, TaskScore
from baselines.experiments.agent_specs import TrainableSpec
from baselines.experiments.report.figures import render_chart
from baselines.experiments.report.formats import load_template, make_plain_text
from baselines.experiments.results import format_values
from baselines.output_directory import OutputDirectory, hash_file
from baselines.plotting import use_journal_style
from baselines.terminal import make_text_table
from mtc_envs.core.tables import write_table

FORMAT_VERSION = 1
SCORES, RECORD, PAGE = "scores.csv", "benchmark.json", "report.html"
OUTPUT_FILES = (
    SCORES,
    RECORD,
    PAGE,
    *(f"figures/{name}.{suffix}" for name in ("scores", "profile") for suffix in ("pdf", "png")),
)
_HEADER = ("task", "score", "bound or oracle", "0 is", "1 is", "steps", "aided")
_FULL_TABLE_WIDTH = 115  # characters; a narrower terminal gets the columns up to the bound's


def describe_suite(plan: BenchmarkPlan) -> str:
    return f"suite v{plan.suite.version}, {'quick' if plan.is_quick else 'full'}"


def print_benchmark(result: BenchmarkResult, console: Console) -> None:
    """Print each task's score, what limits a comparison of the scores, and their aggregate."""
    console.print()
    console.rule(
        make_plain_text(f"{result.plan.use}: {describe_suite(result.plan)}", "bold"), align="left", style="dim"
    )
    header = _HEADER if console.width >= _FULL_TABLE_WIDTH else _HEADER[:3]
    console.print(make_text_table(header, [_format_row(result, item)[: len(header)] for item in result.task_scores]))
    for status, text in _describe_exclusions(result):
        console.print(make_plain_text(text, "red" if status == "failed" else "dim"))
    console.print(make_plain_text("\n".join(_list_notes(result))), end="\n\n")
    console.print(make_plain_text(_describe_aggregate(result), "bold"), soft_wrap=True)


def write_benchmark(result: BenchmarkResult, output: OutputDirectory) -> Path | None:
    """Write the files. If they replace other scores, return the directory in which the earlier files are kept."""
    rows = [(item.task.name, seed, score) for item in result.scored_tasks for seed, score in enumerate(item.scores)]
    with output.stage_files(obsolete=OUTPUT_FILES, keep_edited=True) as staging:
        write_table(pd.DataFrame(rows, columns=["task", "seed", "score"]), staging / SCORES)
        (staging / RECORD).write_bytes(to_json(_make_record(result), indent=2, inf_nan_mode="null") + b"\n")
        (staging / PAGE).write_text(_format_page(result, staging / "figures"), "utf-8")
        existing = [name for name in OUTPUT_FILES if (output.path / name).is_file()]
        is_changed = SCORES in existing and hash_file(output.path / SCORES) != hash_file(staging / SCORES)
        return output.back_up(existing) if is_changed else None


def _format_row(result: BenchmarkResult, item: TaskScore) -> list[str]:
    anchors, (mean, margin) = item.task.anchors, item.interval
    score = f"{mean:z6.3f}" + ("" if math.isnan(margin) else f" ± {margin:.3f}") if item.status == OK else item.status
    oracle = f"{item.oracle.score:.3f} ({item.oracle.kind})" if item.oracle else ""
    steps = result.plan.steps.get(item.task.group) if item.status == OK else None
    aided = "yes" if item.aids and item.status == OK else ""
    return [item.task.name, score, oracle, anchors.zero, anchors.one, f"{steps:,}" if steps else "", aided]


def _describe_aggregate(result: BenchmarkResult) -> str:
    """Return the headline, which names every task that it omits."""
    plan, aggregate, task_count = result.plan, result.aggregate, len(result.plan.suite.tasks)
    omitted = {
        status: [item.task.name for item in result.task_scores if item.status == status]
        for status in ("failed", "not applicable")
    }
    omitted["not selected"] = [task.name for task in plan.suite.tasks if task not in plan.tasks]
    omissions = "".join(f" {status.capitalize()}: {', '.join(names)}." for status, names in omitted.items() if names)
    if aggregate is None:
        return f"No score ({describe_suite(plan)}).{omissions}"
    scored_count, run_count = len(result.scored_tasks), len(result.scored_tasks[0].scores)
    coverage = f"all {task_count}" if scored_count == task_count else f"{scored_count} of {task_count}"
    interval = f"95% interval {aggregate.low:z.3f} to {aggregate.high:z.3f} from {run_count} runs"
    if run_count == 1:
        interval = "one run, so no interval"
    elif all(len(set(item.scores)) == 1 for item in result.scored_tasks):
        interval = f"{run_count} identical runs"
    return (
        f"Interquartile mean {aggregate.value:z.3f} ({interval}) "
        f"over {coverage} tasks of {describe_suite(plan)}.{omissions}"
    )


def _describe_exclusions(result: BenchmarkResult) -> Iterator[tuple[str, str]]:
    """Yield a status and a sentence for each distinct reason why tasks have no score."""
    names: dict[tuple[str, str], list[str]] = {}
    for item in result.task_scores:
        if item.status != OK:
            names.setdefault((item.status, item.reason), []).append(item.task.name)
    for (status, reason), task_names in names.items():
        yield status, f"{status.capitalize()} on {', '.join(task_names)}: {reason}"


def _list_notes(result: BenchmarkResult) -> list[str]:
    """Return the sentences that decide with which other scores these may be compared."""
    plan, scored_tasks = result.plan, result.scored_tasks
    notes = [f"Settings: {format_values(plan.settings)}."] if plan.settings else []
    if result.has_failures and ":" in plan.use:
        notes.append(
            "If your code cannot take a task's spaces, raise baselines.IncompatiblePolicyError in its constructor: the "
            "task is then not applicable, and has not failed."
        )
    if not scored_tasks:
        return notes
    learner = get_learner(plan.plans[scored_tasks[0].task.group])
    if aided_count := sum(bool(item.aids) for item in scored_tasks):
        notes.append(
            f"Aided: the learner used the package's hand-made features, shaping or action decoders on {aided_count} of "
            f"{len(scored_tasks)} tasks. Compare its score only with other aided ones."
        )
    elif learner.kind == "agent":
        notes.append("Unaided: the learner used none of the package's hand-made features, shaping or action decoders.")
    elif learner.kind == "own":
        notes.append("A custom policy: it was given no features, shaping or action decoders, but may contain its own.")
    else:
        notes.append("It reads the hidden state." if learner.is_oracle else "A hand-made baseline of the package.")
    if learner.kind == "agent" and not isinstance(learner, TrainableSpec):
        notes.append("The agent was trained beforehand, so the step budgets do not apply to this score.")
    if plan.is_quick:
        notes.append(
            "Quick scores have smaller step budgets and other episode counts, and do not compare with full ones."
        )
    return notes


def _make_record(result: BenchmarkResult) -> dict[str, Any]:
    plan = result.plan
    return {
        "format_version": FORMAT_VERSION,
        "suite_version": plan.suite.version,
        "quick": plan.is_quick,
        "learner": plan.use,
        "settings": plan.settings,
        "summary": _describe_aggregate(result),
        "notes": _list_notes(result),
        "interquartile_mean": result.aggregate and result.aggregate._asdict(),
        "tasks": {
            item.task.name: {
                "status": item.status,
                "reason": item.reason,
                "scores": item.scores,
                "score": {"mean": item.interval.mean, "low": item.interval.low, "high": item.interval.high},
                "oracle": item.oracle and item.oracle._asdict(),
                "anchors": item.task.anchors.model_dump(exclude={"params"}),
                "metric": plan.suite.environments[item.task.group].metric,
                "means": item.means,
                "steps": plan.steps.get(item.task.group),
                "step_budget": plan.suite.environments[item.task.group].steps.get_value(plan.is_quick),
                "aids": item.aids,
            }
            for item in result.task_scores
        },
        "cpu_seconds": result.cpu_seconds,
        "versions": _get_versions(plan),
    }


def _get_versions(plan: BenchmarkPlan) -> dict[str, str]:
    return next((dict(experiment.versions) for experiment in plan.plans.values()), {})


def _format_page(result: BenchmarkResult, figure_directory: Path) -> str:
    figures = []
    if result.scored_tasks:
        with use_journal_style():
            charts = draw_scores(result.task_scores), draw_profile(result.scored_tasks)
            figures = [render_chart(chart, figure_directory) for chart in charts]
    return load_template(__package__, "benchmark.html").render(
        result=result,
        plan=result.plan,
        suite_title=describe_suite(result.plan),
        headline=_describe_aggregate(result),
        notes=_list_notes(result),
        exclusions=list(_describe_exclusions(result)),
        header=_HEADER,
        rows=[(item, _format_row(result, item)) for item in result.task_scores],
        figures=figures,
        learner_label=LEARNER,
        format_values=format_values,
        versions=_get_versions(result.plan),
    )
