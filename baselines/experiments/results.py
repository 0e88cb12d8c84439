"""An experiment's results as one value. A report needs nothing else, not even the environment."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from baselines.evaluation import EvaluationResult
from mtc_envs.core.metrics import RETURN, Metric

PolicyKind = Literal["baseline", "oracle", "bound", "agent", "own"]

TRAIN = "train"  # the condition in which policies are fitted, tuned and trained
_RESERVED_COLUMNS = frozenset(
    {"policy", "seed", "episode", "condition", "metric", "mean", "low", "high", "kind", "runs", "episodes", "status"}
    | {"reference", "steps", "return"}
)


@dataclass(frozen=True)
class PolicyInfo:
    """The stored part of a ``PolicySpec``. `use` is the baseline, algorithm, ``file.py:Name`` or directory."""

    label: str
    use: str
    kind: PolicyKind

    @property
    def is_oracle(self) -> bool:
        """Whether it reads the hidden state, as a bound does too. An oracle takes no part in a verdict."""
        return self.kind in ("oracle", "bound")


@dataclass(frozen=True)
class Scenario:
    """One combination of swept values. An experiment with no sweep has one scenario.

    Attributes:
        values: The swept parameters.
        params: By condition, `TRAIN` first, all the parameters that the config sets.
    """

    values: Mapping[str, Any]
    params: Mapping[str, dict[str, Any]]


@dataclass(frozen=True)
class TuningEdge:
    """A tuned `value` at one `side` of the range from `low` to `high`, which is not the setting's own limit."""

    setting: str
    value: float
    side: Literal["lower", "upper"]
    low: float
    high: float


@dataclass(frozen=True)
class Run:
    """One policy in one scenario: a baseline's only run, or one of an agent's training runs.

    Attributes:
        policy: The policy's label.
        scenario: An index into ``Results.scenarios``.
        seed: The index of the run.
        evaluations: The results by condition. All runs of a scenario are evaluated on the same episodes.
        settings: The settings after defaults and tuning, as JSON values.
        curve: An agent's (steps, mean return) during training.
        failure: The error message of a failed run, which has no evaluations.
        curve_counts: The verdict metric's numerators and denominators at each point of `curve`, on the first evaluation
            episodes: shape (points, 2, episodes). None in format version 1, whose curves are on validation episodes.
        tuning_edges: The tuned settings that are at an edge of their search range.
        incompatibilities: For each test to which the policy is not applicable, the reason. It has no evaluation there.
    """

    policy: str
    scenario: int = 0
    seed: int = 0
    evaluations: Mapping[str, EvaluationResult] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    curve: Sequence[tuple[int, float]] = ()
    failure: str | None = None
    curve_counts: np.ndarray | None = None
    tuning_edges: Sequence[TuningEdge] = field(default_factory=list)
    incompatibilities: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Results:
    """An experiment's results. Every policy has at least one run in every scenario, failed or not.

    Attributes:
        metrics: The declared metrics, the return first. Further columns of the episodes are averaged.
        verdict: The name of the metric on which the comparison is decided.
        reference: The label from which paired differences are taken, if there is one.
        paper: The name of the paper's algorithm.
        config: The resolved config, as JSON values.
        versions: The packages' versions, by name.
        parameter_descriptions: The description of each swept parameter that has one.
    """

    name: str
    env_id: str
    policies: Sequence[PolicyInfo]
    scenarios: Sequence[Scenario]
    runs: Sequence[Run]
    metrics: Sequence[Metric] = (RETURN,)
    verdict: str = RETURN.name
    reference: str | None = None
    paper: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    cpu_seconds: float = 0.0
    parameter_descriptions: Mapping[str, str] = field(default_factory=dict)

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if run.failure is not None]

    @cached_property
    def reported_metrics(self) -> list[Metric]:
        """The metrics that some run reports, declared or not, and always the verdict's."""
        tables = (result.episodes for run in self.runs for result in run.evaluations.values())
        names = dict.fromkeys(name for table in tables for name in table)
        declared = {metric.name: metric for metric in self.metrics}
        known = [metric for name, metric in declared.items() if name in names or name == self.verdict]
        return known + [Metric(name, "") for name in names if name not in declared and name != "episode"]

    @cached_property
    def sweep_columns(self) -> dict[str, list[Any]]:
        """For each swept parameter, the name of its column and its cell in each scenario."""
        reserved = _RESERVED_COLUMNS | {metric.name for metric in self.reported_metrics}
        return {
            f"params.{name}" if name in reserved else name: to_cells([item.values[name] for item in self.scenarios])
            for name in self.scenarios[0].values
        }

    def get_sweep_cells(self, scenario_index: int) -> list[Any]:
        return [column[scenario_index] for column in self.sweep_columns.values()]

    def episodes(self) -> pd.DataFrame:
        """Return the content of ``episodes.csv``.

        Returns:
            A row for each evaluation episode of each run. The columns are ``policy``, ``seed``, ``episode``, the swept
            parameters, ``condition``, ``return`` and the metrics.
        """
        keys, tables = [], []
        for run in self.runs:
            for condition, result in run.evaluations.items():
                keys.append((run.policy, run.seed, *self.get_sweep_cells(run.scenario), condition))
                tables.append(result.episodes)
        table = pd.DataFrame(keys, columns=["policy", "seed", *self.sweep_columns, "condition"])
        table = table.loc[table.index.repeat(list(map(len, tables)))].reset_index(drop=True)
        values = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
        values = values.reindex(columns=["episode", *(metric.name for metric in self.reported_metrics)])
        table.insert(2, "episode", values.pop("episode"))
        return table.join(values.rename(columns=get_metric_column))


def add_counts(result: EvaluationResult, metrics: Iterable[Metric]) -> EvaluationResult:
    """Return `result` with float columns, and with the `counts` of those `metrics` that are pooled as ratios."""
    table = result.episodes.astype(float).astype({"episode": np.int64})
    reported = table.dropna(axis="columns", how="all")  # a bound reports NaN for a metric that it does not bound
    counts = {
        metric.name: np.array([np.broadcast_to(part, len(table)) for part in metric.pool(table)], float)
        for metric in metrics
        if metric.pool and metric.name in reported
    }
    # An episode in which either part is undefined adds to neither sum.
    counts = {name: np.where(np.isnan(parts).any(axis=0), 0.0, parts) for name, parts in counts.items()}
    return EvaluationResult(table, result.tallies, counts)


def get_counts(result: EvaluationResult, metric: str) -> np.ndarray:
    """Return numerators and denominators, shape (2, episodes). A mean omits the episodes in which it is undefined."""
    if metric not in result.episodes:
        return np.zeros((2, len(result.episodes)))
    values = result.episodes[metric].to_numpy()
    if metric == RETURN.name:  # an undefined return is an error, which a mean must not hide
        return np.array([values, np.ones(len(values))])
    if metric in result.counts:
        return result.counts[metric]
    defined_mask = ~np.isnan(values)
    return np.array([np.where(defined_mask, values, 0.0), defined_mask])


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def format_value(value: Any) -> str:
    """Return a value as it is typed in a config."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in values.items())


def to_cells(values: Sequence[Any]) -> list[Any]:
    """Return one parameter's values as a column: numbers if all are, or else strings that distinguish the values."""
    if all(is_number(value) and float(value) == value for value in values):  # a float would round a 64-bit seed
        return list(values)
    texts, literals = [format_value(value) for value in values], [json.dumps(value) for value in values]
    return texts if len(set(texts)) == len(set(literals)) else literals


def get_metric_column(name: str) -> str:
    """Return a metric's name, with a prefix if a column that identifies the episode has that name."""
    return f"metrics.{name}" if name in {"policy", "seed", "condition"} else name
