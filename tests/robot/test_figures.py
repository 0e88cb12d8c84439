import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from baselines import make_policy, record_episodes
from baselines.evaluation import get_episode_seeds, run_evaluation
from baselines.plotting import Case
from baselines.reproduction import reproduce
from baselines.robot import reproduce as oco
from baselines.robot import suite
from baselines.robot.regret import CURVES, compute_mean_curves
from baselines.task import Task
from mtc_envs.robot.rendering import GREEN, ORANGE, RED
from tests.robot import episodes
from tests.robot.episodes import BATTERY, ENERGY, TEAM, make_started_env


def count_pixels(frame, colour):
    return np.all(frame == np.round(255 * np.array(to_rgb(colour))), axis=2).sum()


def render_after_step(action, env_id=ENERGY, **params):
    env = make_started_env(env_id, render_mode="rgb_array", **params)
    env.step(np.full(env.params.n_robots, action))
    return env.render()


def make_case(values, scores, tallies=None, metric="score"):
    index = pd.MultiIndex.from_product([scores, [metric]])
    summary = pd.DataFrame({"mean": list(scores.values())}, index)
    styles = {policy: {"color": "black", "marker": "o"} for policy in scores}
    return Case(values, "train", values, summary, tallies or {}, {name: name for name in scores}, frozenset(), styles)


def test_a_frame_shows_urgent_robots_and_exceeded_budgets():
    calm, busy = render_after_step(-1, urgent_prob=0, budget_mw=3), render_after_step(1, urgent_prob=1, budget_mw=0.01)
    assert count_pixels(busy, ORANGE) > 10 * count_pixels(calm, ORANGE)
    assert count_pixels(busy, RED) > 10 * count_pixels(calm, RED)
    assert count_pixels(calm, GREEN) > 2 * count_pixels(busy, GREEN)


def test_the_team_s_frame_shows_collisions():
    assert count_pixels(render_after_step(1, TEAM), RED) > 3 * count_pixels(render_after_step(-1, TEAM), RED)


@pytest.mark.parametrize("env_id", [ENERGY, TEAM])
def test_a_trace_s_frame_shows_elapsed_slots_and_accepts_any_robot_names(env_id):
    trace = pd.DataFrame(
        {"slot": [0, 0, 1, 1], "robot": [r"$\oops$", "a very long name"] * 2, "energy": 1, "urgency": 1}
    )
    env = make_started_env(env_id, trace=trace, render_mode="rgb_array")
    before = env.render()[:, :450]
    env.step(np.zeros(2))
    assert count_pixels(before, "white") - count_pixels(env.render()[:, :450], "white") > 40_000


def test_curves_at_a_slot_are_the_metrics_of_an_episode_that_ends_there():
    result = run_evaluation(
        make_policy("fixed", ENERGY), Task.create(ENERGY, {"horizon": 230}), 3, 0, include_study=True
    )
    curves = compute_mean_curves(result.tallies)
    for point in (0, 40, -1):
        horizon, action = int(curves["slots"][point]), 2 * np.log10(2.5) - 1
        shorter = [make_started_env(seed=seed, horizon=horizon, regret=True) for seed in get_episode_seeds(0, 3)]
        metrics = pd.DataFrame(episodes.run_episode(env, np.full((horizon, 8), action))[2] for env in shorter).mean()
        assert [curves[name][point] for name in CURVES] == pytest.approx(metrics[list(CURVES)].tolist())

    (chart,) = suite.ENERGY.draw([make_case({}, {"fixed": 1}, {"fixed": result.tallies})])
    assert chart.figure.axes[2].lines[0].get_ydata()[-1] == pytest.approx(result.episodes["fit"].mean())


def test_the_price_of_anarchy_is_plotted_against_the_window():
    cases = [
        make_case({"collision_window_s": v}, {"nash": cost, "social_optimum": 2}) for v, cost in [(0.04, 9), (0.01, 3)]
    ]
    (chart,) = suite.TEAM.draw(cases)
    assert chart.figure.axes[0].lines[0].get_xydata().tolist() == [[10, 1.5], [40, 4.5]]
    assert chart.figure.legends[0].texts[0].get_text() == "nash (equilibrium)"
    assert not list(suite.TEAM.draw([make_case({}, {"nash": 3, "social_optimum": 2})]))


def test_the_reproduction_confirms_the_paper_s_claims(tmp_path, monkeypatch):
    for name, smaller in {"EPISODES": 16, "HORIZONS": (500, 4000), "ROBOT_COUNTS": (8, 64)}.items():
        monkeypatch.setattr(oco, name, smaller)
    result = reproduce("oco", tmp_path)
    regrets, progress = result.tables["no-regret"], result.tables["regret-and-fit"].dropna()
    assert (regrets["largest"] < regrets["bound"]).all()
    assert (progress["static_regret"] < progress["bound"]).all()
    assert all(0 < claim.here < 1 for claim in result.claims[:3])
    assert result.tables["benchmarks"]["cost_per_slot"].is_monotonic_increasing
    assert all((tmp_path / "oco" / f"{name}.{kind}").exists() for name in result.tables for kind in ("csv", "pdf"))


def test_a_battery_frame_shows_harvesting_packets_and_violations():
    def render_battery(action, **params):
        env = make_started_env(BATTERY, render_mode="rgb_array", battery_mj=9, **params)
        env.step(np.full(16, action))
        return env.render()

    idle, late = render_battery(-1, harvest_prob=0), render_battery(-1, harvest_prob=1, max_age_slots=1)
    assert count_pixels(late, GREEN) > 5 * count_pixels(idle, GREEN)
    assert count_pixels(late, RED) > 5 * count_pixels(idle, RED)
    delivered = render_battery(1, harvest_prob=0, noise_dbm_per_hz=-250)
    assert count_pixels(delivered[:, :540], GREEN) > 5 * count_pixels(idle[:, :540], GREEN)


def test_battery_charts_show_the_recorded_slots():
    params = {"horizon": 50, "harvest_mw": 0.5}
    policy = make_policy("lyapunov", BATTERY, params)
    result = run_evaluation(policy, Task.create(BATTERY, params), 64, 0, include_study=True)
    steps = record_episodes(policy, BATTERY, params, 64)
    ages, charges, harvests = (np.stack(steps[name]).reshape(64, 50, 8) for name in ("age", "battery_mj", "harvest_mj"))
    case = make_case({"harvest_mw": 0.5}, {"lyapunov": 7}, {"lyapunov": result.tallies}, "mean_age")
    series, tail, sweep = (chart.figure for chart in suite.BATTERY.draw([case]))

    np.testing.assert_allclose(series.axes[0].lines[0].get_ydata(), charges.mean(axis=(0, 2)), rtol=1e-5)
    np.testing.assert_allclose(series.axes[2].lines[0].get_ydata(), ages.mean(axis=(0, 2)))
    first_bin_ages = [  # in the first four slots of an outage
        ages[:, t][(harvests[:, t] == 0) & harvests[:, max(t - 4, 0) : t].any(axis=1)] for t in range(50)
    ]
    assert series.axes[5].lines[0].get_ydata()[0] == pytest.approx(np.concatenate(first_bin_ages).mean())
    assert tail.axes[0].lines[0].get_ydata()[10] == pytest.approx(1 - result.episodes["availability"].mean())
    assert sweep.axes[0].lines[0].get_xydata().tolist() == [[0.5, 7]]
