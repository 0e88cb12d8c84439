"""Each policy's estimates in each case: one scenario under one condition."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baselines.evaluation import EvaluationResult
from baselines.experiments.report.statistics import Estimate, Interval
from baselines.experiments.results import PolicyInfo, Results, Run, format_values, get_counts


@dataclass(frozen=True, eq=False)
class PolicySummary:
    """One policy's `estimates` by metric, from the `evaluations` of those of its `runs` that did not fail.

    `incompatibility` is the reason why the policy is not applicable in this case, if it is not.
    """

    policy: PolicyInfo
    runs: Sequence[Run]
    evaluations: Sequence[EvaluationResult]
    estimates: Mapping[str, Estimate]
    incompatibility: str | None = None

    @property
    def label(self) -> str:
        return self.policy.label

    @property
    def name(self) -> str:
        """The label as tables and legends show it."""
        return f"{self.label} ({self.policy.kind})" if self.policy.is_oracle else self.label

    @property
    def status(self) -> str:
        failure_count = len(self.runs) - len(self.evaluations)
        if not self.evaluations:
            return "not applicable" if self.incompatibility else "failed"
        return f"{failure_count} of {len(self.runs)} runs failed" if failure_count else "ok"

    @property
    def has_single_run(self) -> bool:
        """Whether its interval omits the variance between training runs."""
        return self.policy.kind in ("agent", "own") and len(self.evaluations) == 1

    @property
    def episode_count(self) -> int:
        return len(self.evaluations[0].episodes) if self.evaluations else 0

    def interval(self, metric: str) -> Interval:
        """Return a metric's mean with its 95% interval.

        Args:
            metric: The metric's name.

        Returns:
            An object with ``mean``, ``margin``, ``low`` and ``high``, which are NaN if the policy has no result.
        """
        return self.estimates[metric].compute_interval() if self.evaluations else Interval()

    def compute_difference(self, other: PolicySummary, metric: str) -> Interval:
        """Return this policy's value minus that of `other`, paired by episode."""
        if not (self.evaluations and other.evaluations):
            return Interval()
        return (self.estimates[metric] - other.estimates[metric]).compute_interval()

    def sum_tallies(self) -> dict[str, Any]:
        """Return the suite's tallies, summed over runs."""
        return {name: sum(result.tallies[name] for result in self.evaluations) for name in self.evaluations[0].tallies}


@dataclass(frozen=True)
class CaseSummary:
    """One scenario under one condition.

    Attributes:
        scenario: An index into ``Results.scenarios``.
        values: The swept parameters.
        condition: ``"train"``, or the name of a test.
        standings: The policies' summaries by label, in the config's order.
        title: What distinguishes it from the experiment's other cases. Empty if there are none.
    """

    scenario: int
    values: Mapping[str, Any]
    condition: str
    standings: Mapping[str, PolicySummary]
    title: str


def summarize_cases(results: Results) -> list[CaseSummary]:
    """Return a summary of every scenario under each of its conditions."""
    runs = defaultdict(list)
    for run in results.runs:
        runs[run.scenario, run.policy].append(run)
    metrics = [metric.name for metric in results.reported_metrics]
    cases = []
    for index, scenario in enumerate(results.scenarios):
        for condition in scenario.params:
            summaries = {
                policy.label: _summarize_policy(policy, runs[index, policy.label], condition, metrics)
                for policy in results.policies
            }
            parts = [format_values(scenario.values), condition if len(scenario.params) > 1 else ""]
            cases.append(CaseSummary(index, scenario.values, condition, summaries, ", ".join(filter(None, parts))))
    return cases


def _summarize_policy(policy: PolicyInfo, runs: Sequence[Run], condition: str, metrics: Sequence[str]) -> PolicySummary:
    evaluations = [run.evaluations[condition] for run in runs if condition in run.evaluations]
    estimates = {
        metric: Estimate.from_ratio(*np.stack([get_counts(result, metric) for result in evaluations], axis=1))
        for metric in (metrics if evaluations else ())
    }
    reasons = (run.incompatibilities[condition] for run in runs if condition in run.incompatibilities)
    return PolicySummary(policy, runs, evaluations, estimates, None if evaluations else next(reasons, None))
