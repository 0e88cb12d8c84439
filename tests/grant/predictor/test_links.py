import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from baselines import directed_information
from baselines.grant import link_screening
from baselines.grant import links as links_module
from baselines.grant.events import Events, PackedCounter, SparseCounter, pack_events
from baselines.grant.example import T, X, Y, Z, four_devices
from baselines.grant.links import learn_links, prediction_sets


def get_triples(links):
    return set(links[["source", "target", "lag"]].itertuples(index=False, name=None))


def run_g_test(rows, columns):
    table = stats.contingency.crosstab(rows, columns).count
    if not len(rows) or min(table.shape) < 2:
        return np.zeros(2)
    test = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    return np.array([test.statistic, test.dof])


def compute_scipy_p_value(x, y):
    pair = 2 * x[:, 0] + x[:, 1]
    statistic, degrees = run_g_test(x[:, 0], y[:, 0]) + sum(
        run_g_test(pair[y[:, 0] == v], y[y[:, 0] == v, 1]) for v in (0, 1)
    )
    fisher = stats.hypergeom.sf(x[:, 0] @ y[:, 0] - 1, len(x), x[:, 0].sum(), y[:, 0].sum())
    return max(stats.chi2.sf(statistic, degrees), fisher)


@pytest.mark.parametrize("density", [0.04, 0.3])
def test_tested_links_are_those_that_scipy_finds_at_every_rate(density):
    rng = np.random.default_rng(1)
    events = (rng.random((1000, 5, 5)) < density).astype(int)
    for target, strength in enumerate((0.12, 0.15, 0.18, 0.25), 1):
        events[:, target, 1:] |= events[:, target - 1, :-1] & (rng.random((1000, 4)) < strength)
    candidates = [(x, y, lag) for x, y in itertools.permutations(range(5), 2) for lag in (1, 2, 3)]
    p_values = [
        (4 - lag) * min(compute_scipy_p_value(events[:, x, k : k + 2], events[:, y, k + lag :]) for k in range(4 - lag))
        for x, y, lag in candidates
    ]
    adjusted = stats.false_discovery_control(np.minimum(p_values, 1), method="by")
    thresholds = adjusted[adjusted < 0.99]
    assert len(thresholds) >= 2
    for rate in np.concatenate([thresholds * 0.999, thresholds * 1.001]):
        expected = set(itertools.compress(candidates, adjusted <= rate))
        assert get_triples(learn_links(events, false_discovery_rate=rate)) == expected


@pytest.mark.parametrize("n_events", [100, 1000])
@pytest.mark.parametrize("density", [0.005, 0.05, 0.5, 0.97])
def test_independent_devices_get_a_false_link_in_at_most_the_stated_fraction_of_runs(n_events, density):
    rng = np.random.default_rng(0)
    runs = [len(learn_links(rng.random((n_events, 6, 12)) < density)) > 0 for _ in range(200)]
    assert np.mean(runs) <= 0.05


def test_the_four_devices_have_exactly_their_true_links_and_frequencies():
    links = learn_links(four_devices(5000))
    assert get_triples(links) == {(X, Z, 3), (X, T, 2), (T, Z, 1)}
    assert links.set_index(["source", "target"])["probability"].to_dict() == pytest.approx(
        {(X, Z): 0.8, (X, T): 0.2, (T, Z): 0.8}, abs=0.02
    )


def test_a_strong_link_is_found_in_a_hundred_events():
    assert all((X, Z, 3) in get_triples(learn_links(four_devices(100, seed))) for seed in range(20))


def test_a_device_that_predicts_silence_is_no_link():
    events = np.random.default_rng(0).random((2000, 2, 6)) < 0.5
    events[:, 1, 2:] = ~events[:, 0, :-2]
    assert directed_information(events)[0, 1, 0, 2] > 1.9
    assert learn_links(events).empty


def test_algorithm_1_lists_every_lag_with_information_in_descending_order():
    events = four_devices(300)
    peak = np.nanmax(directed_information(events), axis=2)
    sets = prediction_sets(events)
    for source, followers in sets.items():
        expected = {(y, lag): bits for (y, lag), bits in np.ndenumerate(peak[source]) if y != source and lag and bits}
        assert {(device, lag): bits for device, lag, bits in followers} == expected
        assert [follower.di_bits for follower in followers] == sorted(expected.values(), reverse=True)
    assert sets[X][0][:2] == (Z, 3)
    assert sets[Y]
    assert not prediction_sets(events, "tested")[Y]


def test_counts_keeps_a_certain_follower_that_carries_no_information():
    events = np.zeros((50, 2, 4), int)
    events[:, 0, 0] = events[:, 1, 2] = 1
    assert learn_links(events, rule="paper").empty
    assert learn_links(events, rule="counts").to_numpy().tolist() == [[0, 1, 2, 0, 1]]


@pytest.mark.parametrize("rule", ["tested", "counts", "paper"])
def test_screening_sparse_events_gives_the_links_of_the_full_comparison(rule, monkeypatch):
    rng = np.random.default_rng(0)
    for count, density in itertools.product((30, 400, 3000), (0.01, 0.2, 0.9)):
        events = rng.random((count, 12, 7)) < density * rng.random((12, 1))
        events[:, 1:7, 2:] |= events[:, 6:, :-2] & (rng.random((count, 6, 5)) < rng.random((6, 1)) ** 2)
        tables = []
        for counter in (
            PackedCounter(pack_events(events.view(np.uint8)), 3),
            SparseCounter(Events.from_array(events), 3),
        ):
            monkeypatch.setattr(links_module, "make_coincidence_counter", lambda *_, counter=counter: counter)
            tables.append(learn_links(events, 3, rule).to_numpy())
        np.testing.assert_array_equal(*tables)
    assert len(tables[0])


def test_thirty_thousand_devices_need_memory_for_their_packets_alone(monkeypatch):
    rng, n_devices = np.random.default_rng(0), 30_000
    keys = rng.integers(200_000, size=100_000) * n_devices + rng.integers(10, n_devices - 1, size=100_000)
    source_keys = rng.integers(200_000, size=100) * n_devices + 7
    keys = np.unique(np.concatenate([keys, source_keys, source_keys + 4 * n_devices - 8]))
    events = Events.from_packets(*np.divmod(keys, n_devices), 200_000, n_devices, length=16)
    learn_links(four_devices(10))  # compiling is not what is measured
    tracemalloc.start()
    links = learn_links(events, max_lag=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert get_triples(links) == {(7, n_devices - 1, 3)}
    assert peak < n_devices**2 / 8
    monkeypatch.setattr(link_screening, "MAX_COMPARISONS", 1000)
    with pytest.raises(ValueError, match="pairs of packets; the limit is 1,000"):
        learn_links(events)


def test_invalid_settings_and_too_many_links_are_rejected(monkeypatch):
    for setting in ({"rule": "best"}, {"max_lag": 0}, {"false_discovery_rate": 1.5}):
        with pytest.raises(ValueError, match=next(iter(setting))):
            learn_links(four_devices(10), **setting)
    monkeypatch.setattr(links_module, "MAX_LINKS", 10)
    with pytest.raises(ValueError, match="limit of 10 links"):
        learn_links(four_devices(100), rule="paper")
