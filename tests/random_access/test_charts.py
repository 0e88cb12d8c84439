import numpy as np
import pandas as pd
import pytest

import baselines
from baselines.evaluation import run_evaluation
from baselines.plotting import Case
from baselines.registry import get_suite
from baselines.task import Task

ENV_ID = "mtc/RandomAccess-v0"


def make_case(n_devices):
    params = {"traffic_model": 2, "n_devices": n_devices}
    result = run_evaluation(baselines.make_policy("static", ENV_ID), Task.create(ENV_ID, params), 3, 0, "scoring", True)
    mean = pd.concat({"static": result.episodes.mean()})
    summary, styles = pd.DataFrame({"mean": mean, "low": mean, "high": mean}), {"static": {"color": "black"}}
    tallies, uses = {"static": result.tallies}, {"static": "static"}
    return Case({"n_devices": n_devices}, "train", params, summary, tallies, uses, frozenset(), styles)


def test_the_charts_agree_with_the_metrics():
    heavy, light = make_case(40_000), make_case(1000)
    by_load, delay, over_time = (chart.figure.axes for chart in get_suite(ENV_ID).draw([heavy, light]))
    means = heavy.summary.loc["static", "mean"]
    assert by_load[0].lines[0].get_xydata().tolist() == [[1000, 100], [40_000, 100 * means["success_rate"]]]

    seconds, percentages = delay[0].lines[0].get_xydata().T
    assert percentages[-1] == pytest.approx(100 * means["success_rate"])
    bin_centres_ms = 1000 * seconds[1:] / 2 ** (1 / 16)
    assert np.average(bin_centres_ms, weights=np.diff(percentages)) == pytest.approx(means["report_delay_ms"], rel=0.02)

    connections, rates = heavy.tallies["static"]["connections"], over_time[1].lines[0].get_ydata()
    assert connections.sum() == pytest.approx(3 * means["connected"])
    assert 3 * 16 * rates == pytest.approx(connections[: len(rates)]) and 0.08 * len(rates) > 10
    assert set(over_time[2].lines[0].get_ydata()) == {0.5}
