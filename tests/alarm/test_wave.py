import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from mtc_envs.alarm.field import allocate_field, draw_site, find_nearest_device, generate_devices
from mtc_envs.alarm.parameters import FieldParams
from mtc_envs.alarm.wave import propagate_wave
from mtc_envs.core.compilation import compiled
from mtc_envs.core.streams import draw_bits


@compiled
def run_wave(field, field_seed, wave_seed):
    generate_devices(field, draw_bits(np.uint64(1), field_seed))
    root = find_nearest_device(field, draw_site(field, np.uint64(0), True))
    return propagate_wave(field, root, draw_bits(np.uint64(2), wave_seed))


def get_positions(field):
    n = field.model["n_devices"][0]
    return np.column_stack([field.x[:n], field.y[:n]]).astype(float)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    n=st.integers(1, 300),
    comm_range=st.sampled_from([0, 0.5, 1, 1.25, 2, 3.4, 5, 9, 30]),
    seed=st.integers(0, 10**6),
)
@example(n=2000, comm_range=0.3, seed=0)
@example(n=1100, comm_range=2, seed=0)
def test_a_wave_follows_shortest_paths_from_the_device_nearest_the_site(n, comm_range, seed):
    field = allocate_field(FieldParams(n_devices=n, field_size=10, comm_range=comm_range))
    run_wave(field, seed + 1, 0)  # the next wave must not depend on this one
    wave = field.wave[: run_wave(field, seed, 0)]
    xy = get_positions(field)
    linked = cdist(xy, xy) < comm_range
    hops = shortest_path(linked, unweighted=True, indices=np.hypot(*(xy - 5).T).argmin())
    assert sorted(wave["device"]) == np.flatnonzero(np.isfinite(hops)).tolist()
    assert wave["hop"].tolist() == hops[wave["device"]].tolist() == sorted(wave["hop"])
    senders = wave[wave["sender"]]
    assert wave["sender"][0] == 0 and (senders["hop"][1:] + 1 == wave["hop"][1:]).all()
    assert linked[wave["device"][1:], senders["device"][1:]].all()


@pytest.mark.parametrize("n", [100, 900], ids=["sparse", "several windows a row"])
def test_senders_are_uniform_and_independent_among_the_neighbours_of_the_previous_hop(n):
    field = allocate_field(FieldParams(n_devices=n, field_size=10))
    node_count, wave_count = run_wave(field, 0, 0), 1500
    senders = []
    for seed in range(wave_count):
        run_wave(field, 0, seed)
        senders.append(field.wave["sender"][:node_count].copy())
    senders, wave = np.array(senders, int), field.wave[:node_count]
    xy = get_positions(field)[wave["device"]]
    candidates = (cdist(xy, xy) < 2) & (wave["hop"][:, None] == wave["hop"] + 1)
    ambiguous_nodes = np.flatnonzero(candidates.sum(axis=1) > 1)
    tests = [
        stats.chisquare(np.bincount(senders[:, node], minlength=node_count)[candidates[node]])
        for node in ambiguous_nodes
    ]
    assert stats.kstest([test.pvalue for test in tests], "uniform").pvalue > 0.001
    assert min(test.pvalue for test in tests) > 0.001 / len(ambiguous_nodes)
    correlations = np.corrcoef(senders[:, ambiguous_nodes].T)[np.triu_indices(len(ambiguous_nodes), 1)]
    assert np.abs(correlations).max() < 5.5 / np.sqrt(wave_count)


def test_a_field_is_a_poisson_process_whose_device_ids_are_independent_of_position():
    field = allocate_field(FieldParams(field_size=10, density=0.5))
    counts, first_positions = [], []
    for seed in range(4000):
        run_wave(field, seed, 0)
        xy = get_positions(field)
        counts.append(len(xy))
        assert sorted(field.device_ids[: len(xy)]) == list(range(len(xy)))
        first_positions.append(xy[field.device_ids[: len(xy)].argmin()])
    assert np.mean(counts) == pytest.approx(50, abs=0.4) and np.var(counts) == pytest.approx(50, abs=4)
    cells = np.histogram2d(*np.transpose(first_positions), bins=8, range=[(0, 10)] * 2)[0]
    assert cells.sum() == 4000 and stats.chisquare(cells.ravel()).pvalue > 0.001


@pytest.mark.parametrize(
    ("params", "message"),
    [({"field_size": 5000}, "20,000,000 devices"), ({"n_devices": 10**6}, "links between neighbours")],
)
def test_an_oversized_field_is_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        FieldParams.parse(params)
