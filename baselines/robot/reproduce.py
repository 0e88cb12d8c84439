"""Experiments for the online convex optimisation paper. It reports no numbers, so its claims here are qualitative."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from baselines.evaluation import EvaluationResult, get_episode_seeds, run_evaluation
from baselines.plotting import (
    Chart,
    add_legend_below,
    get_series_style,
    make_column_figure,
    set_plain_ticks,
    vary_marker_sizes,
)
from baselines.registry import build_baseline
from baselines.reproduction import Claim, Reproduction
from baselines.robot.charts import plot_regret_curves
from baselines.robot.guarantee import compute_guarantee
from baselines.robot.mirror import MIRRORS
from baselines.robot.regret import compute_mean_curves
from baselines.task import Task
from mtc_envs.robot.energy import RobotEnergy
from mtc_envs.robot.hindsight import periodic_optimum
from mtc_envs.robot.parameters import EnergyParams

ENV_ID = "mtc/RobotEnergy-v0"
TUNED, BOUND = "OMD entropic, tuned", "hindsight (bound on score)"
POLICIES: dict[str, tuple[str, dict[str, Any]]] = {
    "fixed": ("fixed", {}),
    "OMD euclidean, theory": ("omd", {"mirror": "euclidean"}),
    "OMD entropic, theory": ("omd", {"mirror": "entropic"}),
    TUNED: ("omd", {"step_size": 1}),
    "primal-dual": ("primal_dual", {"lazy": False, "step_size": 0.5}),
    "follow last": ("follow_last", {}),
    "follow last, priced": ("follow_last", {"dual_step": 0.03}),
    BOUND: ("hindsight", {}),
}
STYLES = {label: get_series_style(index) for index, label in enumerate(POLICIES)}
THEORY = {mirror: f"OMD {mirror}, theory" for mirror in MIRRORS}
INDICATORS = {  # each metric's axis label, and the factor that converts it to that unit
    "reliability": ("reliability (%)", 100),
    "latency_s": ("latency (ms)", 1000),
    "jitter_s": ("determinism, as jitter (ms)", 1000),
    "availability": ("availability (%)", 100),
    "battery_days": ("battery life (days)", 1),
}

EPISODES = 256
HORIZONS = (500, 2000, 8000, 32_000)
WINDOWS = (1, 2, 5, 10, 20, 50, 100, 250, 500)
ROBOT_COUNTS = (2, 4, 8, 16, 32, 64, 128, 256)


def reproduce() -> Reproduction:
    results = {label: _evaluate_policy(label, EPISODES, include_study=True) for label in POLICIES}
    curves = {label: compute_mean_curves(result.tallies) for label, result in results.items()}
    tables = {
        "regret-and-fit": _tabulate_curves(curves),
        "no-regret": pd.DataFrame(_sweep_horizon()),
        "benchmarks": _sweep_window(),
        "indicators": pd.DataFrame({"policy": label, **_pool_metrics(result)} for label, result in results.items()),
        "scalability": pd.DataFrame(_sweep_robot_count()),
    }
    charts = [
        _make_regret_chart(curves, tables["regret-and-fit"]),
        _make_horizon_chart(tables["no-regret"]),
        _make_benchmark_chart(tables["benchmarks"]),
        _make_indicator_chart(tables["indicators"]),
        _make_scalability_chart(tables["scalability"]),
    ]
    title = "Chatzieleftheriou et al., Online Learning for Industrial IoT: The Online Convex Optimization Perspective"
    return Reproduction(title, list(_list_claims(tables)), charts, tables)


def _evaluate_policy(label: str, episodes: int, include_study: bool = False, **params: Any) -> EvaluationResult:
    task, (name, settings) = Task.create(ENV_ID, params), POLICIES[label]
    return run_evaluation(build_baseline(name, task, settings), task, episodes, 0, include_study=include_study)


def _pool_metrics(result: EvaluationResult) -> dict[str, float]:
    values = {}
    for metric in RobotEnergy.metrics:
        parts, weights = metric.pool(result.episodes) if metric.pool else (result.episodes[metric.name], 1)
        values[metric.name] = np.mean(parts) / np.mean(weights)
    return values


def _tabulate_curves(curves: Mapping[str, Mapping[str, np.ndarray]]) -> pd.DataFrame:
    params = EnergyParams.parse()
    tables = {label: pd.DataFrame({"policy": label, **curve}) for label, curve in curves.items()}
    for mirror, label in THEORY.items():
        bound = compute_guarantee(params, mirror)
        tables[label]["bound"] = bound.compute_regret_bound(
            bound.compute_step_size(params.horizon), tables[label]["slots"]
        )
    return pd.concat(tables.values(), ignore_index=True)


def _sweep_horizon() -> Iterator[dict[str, Any]]:
    for mirror, label in THEORY.items():
        bound = compute_guarantee(EnergyParams.parse(), mirror)
        for horizon in HORIZONS:
            regrets = _evaluate_policy(label, 24, horizon=horizon).episodes["static_regret"]
            row = {"policy": label, "horizon": horizon, "static_regret": regrets.mean(), "largest": regrets.max()}
            yield row | {"bound": bound.compute_regret_bound(bound.compute_step_size(horizon), horizon)}


def _sweep_window() -> pd.DataFrame:
    simulator = RobotEnergy(EnergyParams.parse(), EPISODES)
    simulator.reset(get_episode_seeds(0, EPISODES).start)
    energy, _, urgency = simulator.get_conditions()
    costs = [periodic_optimum(energy, urgency, window).cost.mean() / simulator.params.horizon for window in WINDOWS]
    return pd.DataFrame({"window": WINDOWS, "cost_per_slot": costs})


def _sweep_robot_count() -> Iterator[dict[str, Any]]:
    for label in ("fixed", TUNED, "primal-dual", "follow last, priced", BOUND):
        for n_robots in ROBOT_COUNTS:
            scores = _evaluate_policy(label, 1024 // n_robots, n_robots=n_robots).episodes["score"]
            yield {"policy": label, "n_robots": n_robots, "score_per_robot": scores.mean() / n_robots}


def _list_claims(tables: Mapping[str, pd.DataFrame]) -> Iterator[Claim]:
    regrets, costs = tables["no-regret"], tables["benchmarks"].set_index("window")["cost_per_slot"]
    for mirror, label in THEORY.items():
        rows = regrets[regrets["policy"] == label]
        growth = np.polyfit(np.log(rows["horizon"]), np.log(rows["static_regret"]), 1)[0]
        yield Claim(f"Static regret's power of T, {mirror} OMD", None, growth, "No regret (eq. 5) if below 1")
    fraction = (regrets["largest"] / regrets["bound"]).max()
    yield Claim("Largest static regret over its bound", None, fraction, "The guarantee holds if at most 1")
    yield Claim("Cost per slot, static benchmark", None, costs[WINDOWS[-1]], "Eq. 7")
    yield Claim("Cost per slot, periodic benchmark", None, costs[50], "Windows of 50 slots; said to lie between")
    yield Claim("Cost per slot, dynamic benchmark", None, costs[1], "Eq. 6")
    values = tables["indicators"].set_index("policy")
    yield Claim("Score, OMD with the theory's step", None, values["score"][THEORY["entropic"]], "Lower is better")
    yield Claim("Score, OMD with a tuned step", None, values["score"][TUNED])
    yield Claim("Score, following the last slot", None, values["score"]["follow last"], "A rival; not in the paper")
    for name, (axis_label, factor) in INDICATORS.items():
        tuned, fixed = factor * values[name][[TUNED, "fixed"]]
        yield Claim(f"Tuned OMD's {axis_label}", None, tuned, f"{fixed:.4g} at a fixed rate")
    per_robot = tables["scalability"].set_index(["policy", "n_robots"])["score_per_robot"][TUNED]
    growth = per_robot[ROBOT_COUNTS[-1]] / per_robot[8]
    yield Claim(f"Score per robot, {ROBOT_COUNTS[-1]} robots over 8", None, growth, "Tuned OMD's scalability")


def _make_regret_chart(curves: Mapping[str, Mapping[str, np.ndarray]], table: pd.DataFrame) -> Chart:
    figure = plot_regret_curves(curves, STYLES)
    axes = figure.axes[0]
    for mirror, label in THEORY.items():
        rows = table[table["policy"] == label]
        axes.plot(rows["slots"], rows["bound"], color=STYLES[label]["color"], linewidth=0.6)
        slot, bound = rows[["slots", "bound"]].to_numpy()[-1]
        offset, alignment = (2, "bottom") if bound == table["bound"].max() else (-4, "top")
        position: dict[str, Any] = {
            "xytext": (0, offset),
            "textcoords": "offset points",
            "ha": "right",
            "va": alignment,
        }
        axes.annotate(f"{mirror} bound", (slot, bound), fontsize=6, **position)
    axes.set_yscale("symlog", linthresh=100)
    axes.set_ylim(top=3 * table["bound"].max())
    axes.yaxis.set_major_formatter("{x:g}")
    caption = f"Regret and fit over the mean of {EPISODES} episodes, beside lazy OMD's bound D/η + ηHt/2."
    return Chart("regret-and-fit", caption, figure)


def _make_horizon_chart(table: pd.DataFrame) -> Chart:
    figure, lines = make_column_figure(), {}
    axes = figure.subplots()
    for mirror, label in THEORY.items():
        rows, style = table[table["policy"] == label], STYLES[label]
        horizons = rows["horizon"]
        (lines[f"{mirror} OMD"],) = axes.plot(horizons, rows["static_regret"] / horizons, **style)
        bound_style: dict[str, Any] = style | {"marker": ""}
        (lines[f"{mirror} bound"],) = axes.plot(horizons, rows["bound"] / horizons, **bound_style)
    axes.set(xlabel="horizon T (slots)", ylabel="static regret per slot (mW)", xscale="log", yscale="log")
    set_plain_ticks(axes.xaxis, (1, 3))
    set_plain_ticks(axes.yaxis)
    add_legend_below(figure, lines, columns=2)
    return Chart("no-regret", "With the theory's step, regret per slot falls as the horizon grows (eq. 5).", figure)


def _make_benchmark_chart(table: pd.DataFrame) -> Chart:
    figure = make_column_figure(2.2)
    axes = figure.subplots()
    axes.plot(table["window"], table["cost_per_slot"], marker="o")
    axes.set(xlabel="slots in a window (1 is dynamic, 500 is static)", ylabel="cost per slot (mW)", xscale="log")
    set_plain_ticks(axes.xaxis, (1, 2, 5))
    return Chart("benchmarks", "The periodic benchmark spans the dynamic and the static ones.", figure)


def _make_indicator_chart(table: pd.DataFrame) -> Chart:
    figure = make_column_figure(2.2, columns=2)
    colours = [STYLES[label]["color"] for label in table["policy"]]
    panels = figure.subplots(1, len(INDICATORS), sharey=True)
    for axes, (name, (axis_label, factor)) in zip(panels, INDICATORS.items(), strict=True):
        axes.scatter(factor * table[name], table["policy"], c=colours)
        axes.set(xlabel=textwrap.fill(axis_label, 14), ylim=(len(table) - 0.5, -0.5))
        axes.margins(x=0.3)
        axes.locator_params("x", nbins=2)
        axes.ticklabel_format(axis="x", useOffset=False)
    return Chart(
        "indicators", "The paper's indicators. Note the scales: the first three hardly depend on the policy.", figure
    )


def _make_scalability_chart(table: pd.DataFrame) -> Chart:
    figure, lines = make_column_figure(2.8), {}
    axes = figure.subplots()
    styles = vary_marker_sizes({label: STYLES[label] for label in table["policy"].unique()})
    for label, style in styles.items():
        rows = table[table["policy"] == label]
        (lines[label],) = axes.plot(rows["n_robots"], rows["score_per_robot"], **style)
    axes.set(xlabel="number of robots", ylabel="score per robot (mW)", xscale="log")
    axes.set_xticks(ROBOT_COUNTS, map(str, ROBOT_COUNTS))
    axes.minorticks_off()
    add_legend_below(figure, lines, columns=2)
    return Chart("scalability", "Scalability: the steps tuned for 8 robots, with capacity in proportion.", figure)
