import numpy as np
import pytest

from baselines import evaluate, make_policy

ENV = "mtc/UplinkGrant-v0"
RIVALS = [
    ("random_access", {}),
    ("random", {}),
    ("round_robin", {}),
    ("calendar", {"episodes": 15}),
    ("di", {"episodes": 15}),
    ("di", {"episodes": 15, "rule": "paper"}),
]
CHOICES = {
    "n_grants": [1, 2, 4, 16],
    "deadline": [1, 2, 4, 10, 30],
    "miss_cost": [0, 1, 20],
    "waste_cost": [0, 0.1, 2],
    "ra_delay": [0, 1, 3, 8],
    "n_preambles": [1, 6, 54],
    "event_rate": [0, 0.015, 0.08],
}


def draw_params(seed):
    rng = np.random.default_rng(seed)
    drawn = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()}
    return drawn | {"n_devices": [4, 16, 32, 64, 128][seed % 5], "horizon": 80}


@pytest.mark.parametrize("params", [{"n_devices": 64}, {"n_devices": 128}, *map(draw_params, range(10))])
def test_no_baseline_beats_the_genie(params):
    genie_return = evaluate("genie", ENV, params, 32)["return"].mean()
    is_small = params["n_devices"] <= 32
    for name, settings in RIVALS + is_small * [("logistic", {"episodes": 15})]:
        rival_return = evaluate(make_policy(name, ENV, params, **settings), ENV, params, 32)["return"].mean()
        assert rival_return <= genie_return + 1e-9, (name, settings)


def test_under_overload_the_genie_keeps_its_grant_on_a_new_packet_in_every_slot():
    # Random access is always late, so the one grant earns at most 1 per slot.
    params = {"n_devices": 8, "n_grants": 1, "periods": (1,), "n_sources": 0, "ra_delay": 10, "miss_cost": 0}
    assert evaluate("genie", ENV, params, 3)["return"].tolist() == [200] * 3


def test_the_genie_chooses_its_order_per_episode_whatever_it_was_built_for():
    genie, params = make_policy("genie", ENV), {"event_rate": 0.1, "horizon": 60}
    evaluate(genie, ENV, {"horizon": 60}, 5)
    assert evaluate(genie, ENV, params, 5).equals(evaluate("genie", ENV, params, 20).head(5))
