"""An experiment's statistics and verdict as values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from baselines.experiments.report.statistics import Estimate, Interval
from baselines.experiments.report.summaries import CaseSummary, PolicySummary, summarize_cases
from baselines.experiments.report.verdict import Verdict, decide_verdict, summarize_verdicts
from baselines.experiments.results import PolicyInfo, Results, format_values
from baselines.experiments.storage import load_results
from mtc_envs.core.metrics import RETURN


class Comparison:
    """The statistics that the tables, the figures and the page all show.

    Attributes:
        results: The experiment's episodes, runs and settings.
        cases: A summary of each combination of swept values under each condition.
        metric: The metric on which the verdict is decided.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        self.cases = summarize_cases(results)
        self.metric = next(metric for metric in results.reported_metrics if metric.name == results.verdict)

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Load an experiment.

        Args:
            directory: The result directory of a finished ``mtc run``, of this release or an earlier one.

        Returns:
            The comparison of its policies.

        Raises:
            ValueError: A file is missing or corrupt, or has a later format version.
        """
        return cls(load_results(directory))

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """One for each of `cases`."""
        return [decide_verdict(case, self.results, self.metric) for case in self.cases]

    @property
    def verdict(self) -> str:
        """The whole experiment in a sentence."""
        return summarize_verdicts(self.verdicts, self.metric)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each policy, case and metric, as in ``summary.csv``."""
        return self._tabulate_intervals(self.results.policies, lambda case, summary, metric: summary.interval(metric))

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The same for each policy minus the reference, as in ``differences.csv``. Empty if there is no reference."""
        reference = self.results.reference
        others = [policy for policy in self.results.policies if reference and policy.label != reference]
        return self._tabulate_intervals(others, self.compute_difference).assign(reference=reference)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each point of each learning curve, as in ``curves.csv``."""
        results, rows = self.results, []
        for run in results.runs:
            keys = (run.policy, run.seed, *results.get_sweep_cells(run.scenario))
            for index, (steps, mean_return) in enumerate(run.curve):
                metric, interval, episode_count = RETURN, Interval(mean_return), math.nan
                if run.curve_counts is not None:
                    metric, episode_count = self.metric, run.curve_counts.shape[-1]
                    interval = Estimate.from_ratio(*run.curve_counts[index, :, None]).compute_interval()
                values = metric.name, interval.mean, interval.low, interval.high, episode_count
                rows.append((*keys, steps, mean_return, *values))
        value_columns = ["steps", "return", "metric", "mean", "low", "high", "episodes"]
        return pd.DataFrame(rows, columns=["policy", "seed", *results.sweep_columns, *value_columns])

    @cached_property
    def tuning_edges(self) -> pd.DataFrame:
        """A row for each tuned value at an edge of its search range that is not the setting's own limit.

        The columns are ``policy``, ``case``, ``setting``, ``value``, ``side`` ("lower" or "upper"), and the range's
        ``low`` and ``high``.
        """
        rows = dict.fromkeys(
            (run.policy, format_values(self.results.scenarios[run.scenario].values), *astuple(edge))
            for run in self.results.runs
            for edge in run.tuning_edges
        )
        return pd.DataFrame(list(rows), columns=["policy", "case", "setting", "value", "side", "low", "high"])

    def compute_difference(self, case: CaseSummary, summary: PolicySummary, metric: str) -> Interval:
        """Return a policy minus the reference, paired by episode."""
        reference = self.results.reference
        return summary.compute_difference(case.standings[reference], metric) if reference else Interval()

    def _tabulate_intervals(
        self, policies: Sequence[PolicyInfo], get_interval: Callable[[CaseSummary, PolicySummary, str], Interval]
    ) -> pd.DataFrame:
        rows = []
        for case in self.cases:
            keys = (*self.results.get_sweep_cells(case.scenario), case.condition)
            for policy in policies:
                summary = case.standings[policy.label]
                sample = (policy.kind, len(summary.evaluations), summary.episode_count, summary.status)
                for metric in self.results.reported_metrics:
                    interval = get_interval(case, summary, metric.name)
                    rows.append((policy.label, *keys, metric.name, interval.mean, interval.low, interval.high, *sample))
        value_columns = ["metric", "mean", "low", "high", "kind", "runs", "episodes", "status"]
        return pd.DataFrame(rows, columns=["policy", *self.results.sweep_columns, "condition", *value_columns])
