"""Synthetic results, with known effects."""

import numpy as np
import pandas as pd

from baselines.evaluation import EvaluationResult
from baselines.experiments.results import PolicyInfo, Results, Run, Scenario, add_counts
from mtc_envs.core.metrics import RETURN, Metric

METRICS = (
    RETURN,
    Metric("miss_rate", "Fraction missed", better="lower", pool=lambda t: (t["missed"], t["arrived"]), headline=True),
    Metric("latency", "Mean wait", unit="slots", better="lower", headline=True),
    Metric("missed", "Packets missed"),
    Metric("arrived", "Packets arrived"),
)
ODD_LABELS = ["NA", "007", "7", "=1+1", "'=1+1", "-1", "<b>&_/", "λ=0.5 é", '_a,"b";|', "[bold]$x^2$ 100% #1 {\\~}"]
KINDS = {"ppo": "agent", "a2c": "agent", "genie": "oracle", "optimum": "bound", "mine": "own"}


def make_evaluation(level, rng, episodes=50, noise=1.0):
    """Returns of `level`, plus a large effect of the episode that all policies share, plus noise."""
    shared_rng = np.random.default_rng(0)
    arrived = shared_rng.poisson(40, episodes)
    missed = rng.binomial(arrived, 1 / (2 + abs(level)))
    table = pd.DataFrame(
        {
            "episode": range(episodes),
            "return": level + shared_rng.normal(0, 10, episodes) + rng.normal(0, noise, episodes),
            "miss_rate": missed / arrived,
            "latency": rng.gamma(4, 0.5, episodes),
            "missed": missed,
            "arrived": arrived,
        }
    )
    return add_counts(EvaluationResult(table, {"histogram": np.bincount(missed, minlength=80)}), METRICS)


def make_results(levels, sweep=({},), conditions=("train",), seeds=3, episodes=50, fail=(), **fields):
    """`levels` gives each label's true mean return, or a function of (values, condition) for it.

    `fail` holds the (label, seed) pairs that fail.
    """
    rng = np.random.default_rng(1)
    policies = [PolicyInfo(label, label, KINDS.get(label, "baseline")) for label in levels]
    runs = []
    for scenario_index, values in enumerate(sweep):
        for policy in policies:
            raw_level, is_agent = levels[policy.label], policy.kind == "agent"
            for seed in range(seeds if is_agent else 1):
                if (policy.label, seed) in fail:
                    runs.append(Run(policy.label, scenario_index, seed, failure="RuntimeError: <out> of [memory]"))
                    continue
                level = {
                    condition: raw_level(values, condition) if callable(raw_level) else raw_level
                    for condition in conditions
                }
                evaluations = {condition: make_evaluation(level[condition], rng, episodes) for condition in conditions}
                curve = [(1000 * k, level["train"] - 30 * 0.5**k + rng.normal(0, 0.5)) for k in range(12) if is_agent]
                runs.append(
                    Run(policy.label, scenario_index, seed, evaluations, {"rate": 3e-4, "layers": [32, 32]}, curve)
                )
    scenarios = [Scenario(values, dict.fromkeys(conditions, values)) for values in sweep]
    defaults = {"metrics": METRICS, "paper": "paper", "reference": "paper" if "paper" in levels else None}
    return Results("sample", "gone:Nowhere-v0", policies, scenarios, runs, **defaults | fields)
