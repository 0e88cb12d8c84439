import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import baselines
import mtc_envs
from baselines.alarm.delays import estimate_survival
from baselines.alarm.reproduce import reproduce_paper
from baselines.evaluation import run_evaluation
from baselines.plotting import Case
from baselines.registry import get_suite
from baselines.task import Task
from mtc_envs.alarm import theory
from mtc_envs.alarm.rendering import YIELDING_COLOR

CHANNEL, RELAY = "mtc/AlarmChannel-v0", "mtc/AlarmRelay-v0"


def test_the_reproduction_matches_the_paper_except_for_seven_points_at_the_low_density():
    result = reproduce_paper(fields=100)
    differences = result.comparison().set_index("paper")["difference"]
    assert differences[[74.3, 988.2]].abs().max() < 0.05 and differences[[94, 17]].abs().max() < 1
    assert 5 < differences[66] < 10
    assert len(result.tables["figures"]) == 2 * 2 * 16
    learned_at_7 = [chart.figure.axes[0].lines[0].get_ydata()[5] for chart in result.charts[2:]]
    assert learned_at_7 == pytest.approx([42.8, 31.3], abs=3)


def test_kaplan_meier_agrees_with_scipy():
    rng = np.random.default_rng(0)
    delivered, censored = rng.integers(1, 30, 200), rng.integers(1, 40, 50)
    tail = estimate_survival(np.bincount(delivered, minlength=60), np.bincount(censored, minlength=60))
    expected = stats.ecdf(stats.CensoredData(delivered, right=censored)).sf.evaluate(np.arange(censored.max() + 1))
    assert tail == pytest.approx(expected)
    assert len(estimate_survival(np.zeros(5), np.zeros(5))) == 0


def test_the_delay_without_learning_is_geometric_under_heavy_censoring():
    params = {"n_devices": 1001, "load_drift": 0, "alarm_rate": 0.1, "horizon": 70}
    result = run_evaluation(
        baselines.make_policy("no_learning", CHANNEL), Task.create(CHANNEL, params), 4000, 0, include_study=True
    )
    counts, episodes = result.tallies, result.episodes
    assert counts["cut_off"].sum() == episodes["undelivered_alarms"].sum() > 0.2 * episodes["alarms"].sum()
    assert (counts["delivered"] + counts["cut_off"]) @ np.arange(71) == episodes["alarm_slots"].sum()
    geometric = (1 - theory.alarm_success_probability(1001)) ** np.arange(60)
    assert estimate_survival(counts["delivered"], counts["cut_off"])[:60] == pytest.approx(geometric, abs=0.02)


def make_case(means, values, tallies=None):
    """Return a case from {policy: {metric: mean}}, each within ±100."""
    mean = pd.DataFrame(means).T.stack()
    summary = pd.DataFrame({"mean": mean, "low": mean - 100, "high": mean + 100})
    styles = {policy: {"color": "black", "marker": "o"} for policy in means}
    return Case(values, "train", values, summary, tallies, {policy: policy for policy in means}, frozenset(), styles)


def test_the_protocols_chart_connects_points_over_k_and_omits_policies_without_a_table():
    def make_means(k):
        rule = {"delay_cut": k / 10, "false_throughput_cut": -k / 100, "misled_share": 0.1, "throughput_cut": 0.2}
        return {"finite_memory": rule, "bayes": dict.fromkeys(rule, np.nan)}

    (chart,) = get_suite(RELAY).draw([make_case(make_means(k), {"memory": k}) for k in (2, 7)])
    axes = chart.figure.axes[0]
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[-0.02, 0.2], [-0.07, 0.7]]]
    assert [text.get_text() for text in axes.texts] == ["K=2", "K=7"] and axes.get_xlim()[1] < 1
    small, large = axes.collections[-1].get_sizes()
    assert small < large


def test_the_channels_charts_show_delay_against_throughput_and_its_tail_where_there_were_alarms():
    tallies = {"_mine": {"delivered": np.array([0, 2, 1, 0]), "cut_off": np.array([0, 0, 0, 1])}}
    means = [{"_mine": {"alarms": alarms, "throughput": 5, "alarm_delay": 2.3}} for alarms in (0, 4)]
    delay, tail = get_suite(CHANNEL).draw([make_case(mean, {}, tallies) for mean in means])
    assert delay.figure.axes[0].lines[0].get_xydata().tolist() == [[5, 2.3]]
    assert tail.figure.axes[0].lines[0].get_xydata().tolist() == [[1, 0.5], [2, 0.25], [3, 0.25]]


def count_yielding_pixels(frame):
    """Count within the field's plot, above its legend."""
    return (frame[:400, :430] == list(bytes.fromhex(YIELDING_COLOR[1:]))).all(axis=2).sum()


def test_the_channel_renders_yielding_devices_only_while_an_incident_is_active():
    env = gym.make(CHANNEL, render_mode="rgb_array", n_devices=300, field_size=15, alarm_rate=0.2, hold_slots=2)
    env.reset(seed=1)
    frames = [(bool(env.step([16, 0, 0])[0][5]), count_yielding_pixels(env.render()) > 300) for _ in range(10)]
    assert set(frames) == {(True, True), (False, False)}


def test_the_team_renders_the_wave_as_it_propagates():
    env = mtc_envs.parallel_env(RELAY, render_mode="rgb_array", n_devices=150, field_size=10, memory=2)
    env.reset(seed=0)
    pixels = [count_yielding_pixels(env.render())]
    while env.agents:
        env.step(dict.fromkeys(env.agents, (1, 0)))
        pixels.append(count_yielding_pixels(env.render()))
    assert pixels[0] == 0 and len(pixels) > 4 and (np.diff(pixels[1:]) > 0).all()
