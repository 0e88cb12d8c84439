import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from baselines.experiments.report import Comparison
from baselines.experiments.report.figures.learning import draw_learning_charts
from baselines.experiments.report.figures.panels import assign_styles, format_axis_label
from baselines.experiments.report.figures.sweeps import draw_sweep_charts
from tests.experiments.report.samples import make_results


def get_legend_labels(chart):
    return [text.get_text() for text in chart.figure.legends[0].texts]


def test_learning_curves_show_the_mean_of_the_runs_against_the_baselines():
    results = make_results({"_first": 0, "genie": 9, "ppo": 5})
    (chart,) = draw_learning_charts(Comparison(results))
    lines = [np.asarray(line.get_ydata(), float) for line in chart.figure.axes[0].lines]
    mean_curve = np.mean([run.curve for run in results.runs if run.curve], axis=0)[:, 1]
    genie = results.episodes().query("policy == 'genie'")["return"].mean()
    assert any(len(line) == 12 and np.allclose(line, mean_curve) for line in lines)
    assert any(np.allclose(line, genie) for line in lines)
    assert get_legend_labels(chart) == ["_first", "genie (oracle)", "ppo"]


def test_a_very_weak_baseline_does_not_flatten_the_curves_and_the_figure_says_so():
    (chart,) = draw_learning_charts(Comparison(make_results({"random": -500, "paper": 0, "ppo": 5})))
    low, high = chart.figure.axes[0].get_ylim()
    assert -20 < low < -1 and 5 < high < 20
    assert re.match(r"below the axis: random\s-50\d", chart.figure.axes[0].texts[0].get_text())


def test_a_metric_that_is_better_lower_clips_a_very_weak_baseline_above_the_curves():
    results = make_results({"random": 0, "paper": 0, "ppo": 0}, episodes=4, seeds=1, verdict="latency")
    for run, latency in zip(results.runs, (900, 5, 3), strict=True):
        run.evaluations["train"].episodes["latency"] = float(latency)
    counts = np.array([[np.full(4, latency), np.ones(4)] for latency in np.linspace(6, 3, 12)])
    results.runs[2] = replace(results.runs[2], curve_counts=counts)
    (chart,) = draw_learning_charts(Comparison(results))
    (axes,) = chart.figure.axes
    low, high = axes.get_ylim()
    assert 2 < low < 3 and 5 < high < 9
    assert (axes.get_ylabel(), axes.texts[0].get_text()) == ("Mean wait (slots)", "above the axis: random\xa0900")


def test_no_two_policies_have_the_same_style_in_greyscale_and_no_marker_is_filled():
    styles = assign_styles(make_results(dict.fromkeys(map(str, range(40)), 0), episodes=1)).values()
    assert len({(style["marker"], style["linestyle"]) for style in styles}) == 40
    assert {style["markerfacecolor"] for style in styles} == {"none"}


@pytest.mark.parametrize(
    ("name", "description", "unit", "expected"),
    [
        ("airtime_s", "τ: length of one attempt, s", "", "Length of one attempt (s)"),
        ("n_devices", "Devices in the cell (M); a trace sets it", "", "Devices in the cell"),
        ("cost", "Cost plus `fit_penalty` times fit, per slot", "mW", "Cost plus fit penalty times fit, per slot (mW)"),
        ("wind_speed", "", "m/s", "Wind speed (m/s)"),
    ],
)
def test_an_axis_label_has_words_and_a_unit(name, description, unit, expected):
    assert format_axis_label(name, description, unit) == expected


def test_a_very_wide_interval_does_not_flatten_a_sweep():
    results = make_results({"paper": lambda values, _: 10 * values["k"], "ppo": 5}, [{"k": 0}, {"k": 1}], seeds=2)
    for run, offset in zip(results.runs[1:3], (-50, 50), strict=True):
        run.evaluations["train"].episodes["return"] += offset
    low, high = next(draw_sweep_charts(Comparison(results))).figure.axes[0].get_ylim()
    assert -15 < low < 0 and 10 < high < 25


def test_every_scenario_has_its_learning_curve():
    charts = list(
        draw_learning_charts(Comparison(make_results({"ppo": 5}, [{"k": k} for k in range(7)], seeds=1, episodes=2)))
    )
    assert [axes.get_title() for chart in charts for axes in chart.figure.axes] == [f"k={k}" for k in range(7)]


def test_two_swept_parameters_are_each_drawn_with_the_other_held_for_train_and_test():
    def get_level(values, condition):
        return values["n"] + 100 * (values["mode"] == "b") + 1000 * (condition == "test")

    sweep = [{"n": n, "mode": mode} for n in (30, 10, 20) for mode in "ab"]
    charts = {
        c.name: c for c in draw_sweep_charts(Comparison(make_results({"paper": get_level}, sweep, ("train", "test"))))
    }
    assert list(charts) == ["sweep-n-return", "sweep-mode-return", "sweep-n-miss_rate", "sweep-n-latency"]
    by_n, by_mode = (
        {axes.get_title(): axes for axes in charts[name].figure.axes}
        for name in ("sweep-n-return", "sweep-mode-return")
    )
    x, y = by_n["mode=b, test"].lines[0].get_data()
    assert (list(x), list(y)) == ([10, 20, 30], pytest.approx([1110, 1120, 1130], abs=2))
    assert list(by_mode["n=20, train"].lines[0].get_ydata()) == pytest.approx([20, 120], abs=2)
    assert [label.get_text() for label in by_mode["n=20, train"].get_xticklabels()] == ["a", "b"]


@pytest.mark.parametrize(
    ("values", "scale", "ticks"),
    [
        ([1, 10, 100], "log", ["1", "10", "100"]),
        ([0, 1, 2, 4], "linear", ["0", "1", "2", "4"]),
        ([2, 16, None], "linear", ["2", "16", "null"]),
        ([False, True], "linear", ["false", "true"]),
    ],
)
def test_the_axis_suits_the_swept_values(values, scale, ticks):
    chart = next(draw_sweep_charts(Comparison(make_results({"paper": 0}, [{"k": value} for value in values]))))
    axes = chart.figure.axes[0]
    assert (axes.get_xscale(), [label.get_text() for label in axes.get_xticklabels()]) == (scale, ticks)


def test_long_tick_labels_do_not_overlap():
    sweep = [{"k": value} for value in (1000, 3000, 10_000, 20_000, 30_000, 50_000, 100_000)]
    figure = next(draw_sweep_charts(Comparison(make_results({"paper": 0}, sweep, seeds=1, episodes=3)))).figure
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) >= 3 and all(left.x1 < right.x0 for left, right in pairwise(boxes))
