"""From the experiments' results to each task's normalised scores, and their aggregate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from baselines.agents.pretrained import get_pretrained_directory
from baselines.benchmark.plans import LEARNER, BenchmarkPlan, get_learner
from baselines.benchmark.statistics import Aggregate, compute_aggregate
from baselines.benchmark.suite import BenchmarkTask
from baselines.experiments.plan import Plan
from baselines.experiments.report import Comparison
from baselines.experiments.report.statistics import Estimate, Interval
from baselines.experiments.report.summaries import PolicySummary
from baselines.experiments.results import Results

OK = "ok"
_PLAIN_SETTINGS = {"features": "plain", "shaping": "none", "actions": "plain"}


class OracleScore(NamedTuple):
    """A bound's or an oracle's `kind` and normalised score."""

    kind: str
    score: float


@dataclass(frozen=True)
class TaskScore:
    """The learner on one task.

    Attributes:
        status: `OK`, "not applicable" or "failed". Only a task that is `OK` has scores.
        reason: Why the task has no scores.
        scores: The normalised score of each run.
        interval: Their mean, with a 95% interval over runs and episodes if there are several runs.
        means: The task's metric, for `LEARNER` and for each anchor.
        aids: The hand-made features, shaping and action decoders that an agent used, by setting.
    """

    task: BenchmarkTask
    status: str
    reason: str = ""
    scores: Sequence[float] = ()
    interval: Interval = field(default_factory=Interval)
    oracle: OracleScore | None = None
    means: Mapping[str, float] = field(default_factory=dict)
    aids: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BenchmarkResult:
    """The scores of a finished benchmark. `cpu_seconds` includes the jobs that were reused."""

    plan: BenchmarkPlan
    task_scores: Sequence[TaskScore]
    cpu_seconds: float

    @property
    def scored_tasks(self) -> list[TaskScore]:
        return [item for item in self.task_scores if item.status == OK]

    @property
    def has_failures(self) -> bool:
        return any(item.status == "failed" for item in self.task_scores)

    @cached_property
    def aggregate(self) -> Aggregate | None:
        """The interquartile mean over `scored_tasks`, if any. Tasks that share training runs are resampled together."""
        groups: dict[str, list[Sequence[float]]] = {}
        for item in self.scored_tasks:
            groups.setdefault(item.task.group, []).append(item.scores)
        return compute_aggregate([np.column_stack(columns) for columns in groups.values()]) if groups else None


def score_benchmark(plan: BenchmarkPlan, results: Mapping[str, Results]) -> BenchmarkResult:
    """Return the scores, given the results of each of the plan's experiments by name."""
    comparisons = {group: Comparison(item) for group, item in results.items()}
    task_scores = []
    for task in plan.tasks:
        if task.group in plan.exclusions:
            task_scores.append(TaskScore(task, *plan.exclusions[task.group]))
            continue
        case = next(case for case in comparisons[task.group].cases if case.condition == task.condition)
        task_score = _score_task(task, case.standings, plan.suite.environments[task.group].metric)
        task_scores.append(replace(task_score, aids=_find_aids(plan.plans[task.group])))
    return BenchmarkResult(plan, task_scores, sum(item.cpu_seconds for item in results.values()))


def _score_task(task: BenchmarkTask, summaries: Mapping[str, PolicySummary], metric: str) -> TaskScore:
    """A task with a failed run has no score: the mean of the other runs would be too high."""
    anchors, values = task.anchors, {}
    for label in (LEARNER, *anchors.names):
        summary = summaries[label]
        if failures := [run.failure for run in summary.runs if run.failure]:
            return TaskScore(task, "failed", f"{_describe_runs(label, len(failures), summary)}: {failures[0]}")
        if reasons := [
            run.incompatibilities[task.condition] for run in summary.runs if task.condition not in run.evaluations
        ]:
            if label == LEARNER and len(reasons) == len(summary.runs):
                return TaskScore(task, "not applicable", reasons[0])
            return TaskScore(task, "failed", f"{_describe_runs(label, len(reasons), summary)}: {reasons[0]}")
        values[label] = np.array([result.episodes[metric] for result in summary.evaluations])
        if not np.isfinite(values[label]).all():
            return TaskScore(task, "failed", f"{metric} is not finite in some episodes of {label}")
    gains = {label: array - values[anchors.zero] for label, array in values.items()}
    scale = gains[anchors.one].mean()
    scores = gains[LEARNER].mean(axis=1) / scale + 0.0  # not -0.0, where lower is better
    estimate = Estimate.from_ratio(gains[LEARNER], np.broadcast_to(gains[anchors.one], gains[LEARNER].shape))
    interval = Interval(float(scores.mean()), estimate.compute_interval().margin if len(scores) > 1 else np.nan)
    oracle = None
    if anchors.oracle:
        oracle = OracleScore(summaries[anchors.oracle].policy.kind, float(gains[anchors.oracle].mean() / scale))
    means = {label: float(array.mean()) for label, array in values.items()}
    return TaskScore(task, OK, "", scores.tolist(), interval, oracle, means)


def _describe_runs(label: str, run_count: int, summary: PolicySummary) -> str:
    return f"{run_count} of {len(summary.runs)} runs" if label == LEARNER else f"the anchor {label}"


def _find_aids(plan: Plan) -> dict[str, str]:
    learner, settings = get_learner(plan), plan.resolved_settings[LEARNER][0]
    if learner.kind != "agent":
        return {}
    if learner.use == "pretrained":
        from baselines.agents.storage import load_policy  # loads torch

        settings = dict(load_policy(get_pretrained_directory(plan.env.env_id)).settings)
    return {name: settings[name] for name, plain_value in _PLAIN_SETTINGS.items() if settings[name] != plain_value}
