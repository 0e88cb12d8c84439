import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import baselines
from mtc_envs.random_access.cell import RandomAccess
from mtc_envs.random_access.parameters import RandomAccessParams

ENV_ID = "mtc/RandomAccess-v0"


def draw_episodes(count, **params):
    simulator = RandomAccess(RandomAccessParams.parse(params), count)
    simulator.reset(seed=0)
    return simulator.state


def make_trace(seconds):
    return pd.DataFrame({"time": seconds, "device": [f"d{index}" for index in range(len(seconds))]})


@pytest.mark.parametrize(
    ("params", "distribution"),
    [
        ({"traffic_model": 1}, stats.uniform(0, 60_000)),
        ({"traffic_model": 2}, stats.beta(3, 4, 0, 10_000)),
        ({"traffic_model": 2, "burst_start_ms": 700, "burst_shape": (0.5, 2)}, stats.beta(0.5, 2, 700, 10_000)),
    ],
)
def test_arrivals_follow_the_traffic_model(params, distribution):
    histogram = draw_episodes(1, n_devices=10**6, **params).arrival_histograms[0]
    expected = distribution.cdf(5 * np.arange(1, len(histogram) + 1))
    assert histogram.sum() == 10**6 and np.abs(histogram.cumsum() / 10**6 - expected).max() < 0.002
    tail_start = int(distribution.ppf(1 - 1e-4) / 5)
    assert stats.binomtest(int(histogram[tail_start:].sum()), 10**6, distribution.sf(5 * tail_start)).pvalue > 0.001


def test_a_traffic_model_sets_defaults_only():
    params = RandomAccessParams.parse({"traffic_model": 1, "alarm_fraction": 0.2}).replace(traffic_model=2)
    assert (params.alarm_fraction, params.burst_duration_ms, params.burst_shape) == (0.2, (10_000, 10_000), (3, 4))


def test_each_episode_draws_its_load():
    cells = draw_episodes(500, n_devices=(1000, 6000)).cells
    assert stats.kstest(cells["device_count"], stats.loguniform(1000, 6000).cdf).pvalue > 0.001
    assert stats.kstest(5 * cells["burst_start"], stats.uniform(0, 2000).cdf).pvalue > 0.001
    assert stats.kstest(5 * (cells["burst_end"] - cells["burst_start"]), stats.uniform(5000, 10_000).cdf).pvalue > 0.001


def test_each_row_of_a_short_trace_is_one_request_in_its_rao(tmp_path):
    (tmp_path / "log.csv").write_text("Sent;Meter\r\n100.012;b\r\n100;a\r\n100.004;b\r\n100.015;a\r\n")
    params = {"trace": tmp_path / "log.csv", "time_column": "Sent", "device_column": "Meter"}
    assert np.trim_zeros(draw_episodes(1, **params).arrival_histograms[0]).tolist() == [2, 0, 1, 1]
    assert baselines.evaluate("backlog", ENV_ID, params | {"trace_part": "all"}, 5)["connected"].tolist() == [4] * 5
    with pytest.raises(ValueError, match="would cut a burst in two: set trace_part"):
        baselines.evaluate("backlog", ENV_ID, params, 5)


def test_a_trace_of_100_000_devices_gives_the_result_of_the_burst_that_it_samples():
    trace = make_trace(np.append(0, 10 * np.random.default_rng(0).beta(3, 4, 99_999)))
    replayed = baselines.evaluate(
        "static", ENV_ID, {"trace": trace, "trace_part": "all", "alarm_fraction": 0}, 4
    ).mean()
    simulated = baselines.evaluate("static", ENV_ID, {"traffic_model": 2, "n_devices": 100_000}, 4).mean()
    assert replayed[["devices", "return"]].tolist() == pytest.approx(
        simulated[["devices", "return"]].tolist(), rel=0.02
    )


def test_training_and_evaluation_replay_different_parts_of_a_long_trace():
    # 700 requests, 10 per step, then 300 at 1 per step.
    trace = make_trace(np.append(np.arange(700) * 0.008, 5.6 + np.arange(300) * 0.08))
    assert set(draw_episodes(50, trace=trace, horizon=10).cells["device_count"]) <= {99, 100, 101}
    assert set(baselines.evaluate("static", ENV_ID, {"trace": trace, "horizon": 10}, 50)["devices"]) == {10}


def test_no_episode_of_a_sparse_trace_is_empty():
    trace = make_trace([0, *(1e6 + np.arange(20) * 0.01), 5e6])
    counts = draw_episodes(200, trace=trace, trace_part="all").cells["device_count"]
    assert counts.min() >= 1 and np.mean(counts == 20) > 0.8


def test_a_trace_rejects_burst_parameters():
    with pytest.raises(ValueError, match="n_devices would have no effect"):
        gym.make(ENV_ID, trace=make_trace([0, 1]), n_devices=100)
