import numpy as np
import pandas as pd
import pytest

from baselines.grant.event_sets import evaluate_sets
from baselines.grant.suite import GRANT
from baselines.plotting import Case
from baselines.reproduction import reproduce
from mtc_envs.grant import Event


def test_the_papers_numbers_are_reproduced_and_testing_removes_the_false_links(tmp_path):
    result = reproduce("directed-information", tmp_path)
    assert result.comparison()["difference"].dropna().tolist() == pytest.approx([0] * 4)
    assert result.tables["false-links"]["tested"].max() <= 0.05 < result.tables["false-links"]["paper"].min()
    sets = result.tables["event-sets"].set_index("rule")
    assert sets.at["tested", "precision"] > 1.5 * sets.at["paper", "precision"]
    assert (sets["order"] > 0.8).all()
    assert (tmp_path / "directed-information" / "heat-maps.pdf").exists()


def test_sets_and_orders_are_evaluated_as_counted_by_hand():
    links = pd.DataFrame({"source": 0, "target": [1, 1, 2, 3, 4], "lag": [9, 1, 4, 3, 2], "weight": [0.1, 1, 1, 1, 1]})
    event = Event(0, 0, devices=np.array([0, 1, 2, 3, 5, 6]), onsets=np.array([10, 11, 12, 13, 14, 15]))
    scores = evaluate_sets(links, "weight", [event], n_devices=7)
    assert scores == pytest.approx({"precision": 3 / 4, "recall": 3 / 5, "order": 2 / 3, "exact_lag": 2 / 3})


def test_the_report_draws_each_policy_at_its_waste_and_latency():
    rows = {("_a", "wasted"): (7, 6, 8), ("_a", "mean_latency"): (2, 1, 3)}
    rows |= {("b", "wasted"): (0, 0, 0), ("b", "mean_latency"): (np.nan,) * 3}
    summary = pd.DataFrame(rows, index=["mean", "low", "high"]).T
    case = Case({}, "train", {}, summary, {}, {"_a": "di", "b": "genie"}, frozenset("b"), {"_a": {}, "b": {}})
    (chart,) = GRANT.draw([case])
    assert chart.figure.axes[0].lines[0].get_xydata().tolist() == [[7, 2]]
    assert [text.get_text() for text in chart.figure.legends[0].texts] == ["_a", "b (bound)"]


def test_the_report_draws_the_fraction_undelivered_against_milliseconds():
    summary = pd.DataFrame(1, pd.MultiIndex.from_product([["a"], ["wasted", "mean_latency"]]), ["mean", "low", "high"])
    tallies = {"a": {"latency_counts": np.array([5, 0, 3]), "missed": np.array([2])}}
    case = Case({}, "train", {"slot_seconds": 0.002}, summary, tallies, {"a": "di"}, frozenset(), {"a": {}})
    _, chart = GRANT.draw([case])
    np.testing.assert_allclose(chart.figure.axes[0].lines[1].get_xydata(), [[0, 0.5], [2, 0.5], [4, 0.2], [6, 0.2]])
