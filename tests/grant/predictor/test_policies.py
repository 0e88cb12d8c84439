import copy
import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from baselines import evaluate, make_policy
from baselines.grant import regression
from baselines.grant.collection import collect_packets
from baselines.task import Task
from mtc_envs.grant import GrantParams, generate_layout, observation_parts
from tests.grant.predictor.logs import (
    DAY,
    make_building_log,
    make_followers,
    make_log,
    make_reports,
    make_uniform_times,
)

ENV = "mtc/UplinkGrant-v0"
BUILDING = {"trace": make_building_log(), "slot_seconds": 10}

# From an independent implementation: mean return over 500 episodes, its standard error, and the grant efficiency.
EXPECTED = {
    ("random_access", None): (71.3, 2.0, None),
    ("random", None): (160.6, 1.0, 0.132),
    ("round_robin", None): (175.7, 1.2, 0.138),
    ("calendar", None): (279.2, 1.0, 1.0),
    ("di", "paper"): (324.9, 1.4, None),
    ("di", "counts"): (336.3, 1.4, None),
    ("di", "tested"): (336.3, 1.4, None),
    ("genie", None): (387.2, 2.1, 1.0),
}


@functools.cache
def evaluate_baseline(name, rule=None):
    return evaluate(make_policy(name, ENV, **({"rule": rule} if rule else {})), ENV, episodes=1000)


def compute_efficiency(episodes):
    return 1 - episodes["wasted"].sum() / episodes["grants"].sum()


def run_episode(policy, params, seed=0):
    """Yield each observation with the policy's action."""
    env, state, has_ended = gym.make(ENV, **params), None, False
    observation, _ = env.reset(seed=seed)
    while not has_ended:
        action, state = policy.predict(observation, state)
        yield observation, action
        observation, _, _, has_ended, _ = env.step(action)


@pytest.mark.parametrize(("name", "rule"), EXPECTED)
def test_baselines_match_an_independent_implementation(name, rule):
    mean, error, efficiency = EXPECTED[name, rule]
    assert evaluate_baseline(name, rule)["return"].mean() == pytest.approx(mean, abs=3 * error)
    assert efficiency is None or compute_efficiency(evaluate_baseline(name, rule)) == pytest.approx(
        efficiency, abs=0.015 * (efficiency < 1)
    )


@pytest.mark.parametrize(("name", "rule"), [*EXPECTED, ("logistic", None)])
def test_no_policy_exceeds_the_strict_bound_or_on_average_the_genie(name, rule):
    episodes = evaluate_baseline(name, rule)
    assert (episodes["return"] <= episodes["arrived"]).all()
    assert episodes["return"].mean() <= evaluate_baseline("genie", None)["return"].mean()


@pytest.mark.parametrize(
    "params",
    [
        {"layout_seed": 3},
        {"n_devices": 64},
        {"periods": (7, 9, 63), "horizon": 150, "n_devices": 12},
        {"periods": ()},
        {"periods": (15, 50, 64)},
        {"periods": (100, 300)},
        {"horizon": 50},
    ],
)
def test_the_calendar_grants_exactly_the_true_reports(params):
    layout = generate_layout(GrantParams(**params))
    for slot, (_, action) in enumerate(run_episode(make_policy("calendar", ENV, params), params)):
        np.testing.assert_array_equal(
            action, (layout.period > 0) & (slot % np.maximum(layout.period, 1) == layout.phase)
        )


@pytest.mark.parametrize("rule", ["tested", "paper"])
def test_di_scores_the_best_link_from_the_event_packets_seen_with_or_without_its_state(rule):
    policy, params = make_policy("di", ENV, rule=rule), GrantParams()
    layout, links = generate_layout(params), policy.links
    weights = np.zeros((32, 10, 32))
    use_probability = 1 - (1 - links["probability"]) * (1 - policy.backlog_probability)
    priority = links["di_bits"] / 2 if rule == "paper" else use_probability - 0.25
    weights[links["source"], links["lag"] - 1, links["target"]] = priority
    for slot, (observation, action) in enumerate(run_episode(policy, {})):
        periodic = (slot - np.arange(11)) % layout.period[:, None] == layout.phase[:, None]
        event_packets = observation[observation_parts(params).seen].reshape(32, 10) * ~periodic[:, 1:]
        best = (event_packets[:, :, None] * weights).max(axis=(0, 1))
        np.testing.assert_allclose(action, np.where(periodic[:, 0], 1, (best > 0) * (0.5 + best / 2)), atol=1e-6)
        np.testing.assert_array_equal(policy.predict(observation)[0], action)


def test_round_robin_takes_the_devices_in_turn_and_requires_its_state_in_mid_episode():
    params = {"n_devices": 7, "n_grants": 3}
    policy = make_policy("round_robin", ENV, params)
    for slot, (_, action) in enumerate(steps := list(run_episode(policy, params))):
        assert set(np.flatnonzero(action)) == {(3 * slot + j) % 7 for j in range(3)}
    with pytest.raises(ValueError, match="mid-episode"):
        policy.predict(steps[40][0])


@pytest.mark.parametrize("passes_starts", [False, True])
@pytest.mark.parametrize("params", [{"horizon": 50, "n_devices": 9}, BUILDING | {"horizon": 50}], ids=["cell", "trace"])
@pytest.mark.parametrize("name", ["di", "round_robin"])
def test_a_vector_loop_that_resets_a_step_late_matches_new_episodes(name, params, passes_starts):
    policy, envs = make_policy(name, ENV, params), gym.make_vec(ENV, 8, **params)
    observations, _ = envs.reset(seed=0)
    state = reference_state = starts = None
    for step in range(3 * 51):
        actions, state = policy.predict(observations, state, starts if passes_starts else None)
        expected, reference_state = policy.predict(observations, reference_state if step % 51 else None)
        if step % 51 < 50:
            np.testing.assert_array_equal(actions, expected)
        observations, _, _, starts, _ = envs.step(actions)


def test_a_fitted_policy_is_unchanged_by_copying_and_pickling():
    policy = make_policy("di", ENV)
    for duplicate in copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)):
        assert evaluate(duplicate, ENV, episodes=5).equals(evaluate_baseline("di", "tested").head(5))


@pytest.mark.parametrize("threshold", [-0.5, 0.9])
@pytest.mark.parametrize("name", ["random_access", "di", "genie"])
def test_baselines_give_the_same_grants_at_any_threshold(name, threshold):
    expected = evaluate_baseline(name, "tested" if name == "di" else None)["return"].head(20)
    assert evaluate(name, ENV, {"grant_threshold": threshold}, 20)["return"].equals(expected)


def test_without_grants_the_history_holds_the_packets_that_random_access_delivered():
    task = Task.create(ENV, {"deadline": 1000, "horizon": 60, "n_preambles": 2, "n_grants": 0})
    (received, backlog_probability), cell = collect_packets(task, 4, seed=5), task.make_simulator(4)
    cell.reset(5)
    for _ in range(60):
        cell.step(np.zeros((4, 32)))
    received = received.toarray()
    assert all((received[env_index] <= cell.get_arrivals(env_index)).all() for env_index in range(4))
    np.testing.assert_array_equal(received.sum(axis=(1, 2)), cell.get_metrics()["delivered"])
    assert backlog_probability == 0


@pytest.mark.parametrize("policy_name", [None, "round_robin"])
def test_with_a_grant_for_every_device_the_history_holds_every_packet(policy_name):
    params = {"n_grants": 32, "n_preambles": 1, "horizon": 60}
    task, policy = Task.create(ENV, params), policy_name and make_policy(policy_name, ENV, params | {"n_grants": 5})
    (received, backlog_probability), cell = collect_packets(task, 4, 5, policy), task.make_simulator(4)
    cell.reset(5)
    arrivals = np.array([cell.get_arrivals(env_index) for env_index in range(4)])
    np.testing.assert_array_equal(received.toarray(), arrivals)
    is_random = (np.arange(32) - 5 * np.arange(60)[:, None]) % 32 >= (5 if policy else 0)
    assert backlog_probability == pytest.approx(arrivals[:, is_random].mean())


@pytest.mark.parametrize("device_count", [32, 64, 128])
def test_the_default_di_is_at_least_as_good_as_the_literal_rule_at_any_load(device_count):
    params = {"n_devices": device_count}
    default, literal = (
        evaluate(make_policy("di", ENV, params, rule=rule), ENV, params, 256)["return"].mean()
        for rule in ("tested", "paper")
    )
    assert default >= literal


def test_the_calendar_finds_the_reports_in_a_cell_where_random_access_collapses():
    params = {"n_devices": 128}
    periods = make_policy("calendar", ENV, params).calendar.period_models["period"]
    np.testing.assert_array_equal(periods, generate_layout(GrantParams(**params)).period)


def test_logistic_refitted_under_its_own_grants_is_no_worse_than_an_independent_fit_without_grants():
    assert evaluate_baseline("logistic", None)["return"].mean() >= 345.2


def test_logistic_is_at_least_as_good_as_the_literal_rule_when_random_access_collapses():
    params = {"n_preambles": 1, "n_devices": 24, "n_grants": 2}
    policies = make_policy("logistic", ENV, params, episodes=40), make_policy("di", ENV, params, rule="paper")
    logistic, literal = (evaluate(policy, ENV, params, 256)["return"].mean() for policy in policies)
    assert logistic >= literal


@pytest.mark.parametrize(
    ("convert", "inverse_penalty"), [(sparse.csr_array, 0.5), (sparse.csr_array, 500), (np.array, 2)]
)
def test_logistic_regression_agrees_with_scikit_learn(convert, inverse_penalty, monkeypatch):
    monkeypatch.setattr(regression, "_MAX_DUALITY_GAP", 1e-7)
    rng = np.random.default_rng(0)
    features = (rng.random((3000, 20)) < 0.1).astype(np.float32)
    targets = rng.logistic(size=(3000, 3)) < features @ rng.normal(0, 2, (20, 3)) - 2
    weights, intercepts = regression.fit_logistic(convert(features), targets, inverse_penalty)
    for target in range(3):
        model = LogisticRegression(alpha=1 / inverse_penalty, tol=1e-8, max_iter=1000).fit(
            features.astype(float), targets[:, target]
        )
        np.testing.assert_allclose(weights[:, target], model.coef_[0], atol=0.02)
        assert intercepts[target] == pytest.approx(model.intercept_[0], abs=0.02)


def test_logistic_scores_a_large_cell_by_the_matrix_product():
    params = {"n_devices": 70, "horizon": 40}
    policy = make_policy("logistic", ENV, params, episodes=4, min_probability=0)
    for observation, action in run_episode(policy, params):
        probability = special.expit(observation @ policy.weights + policy.intercepts)
        expected = 0.5 + (probability + (1 - probability) * policy.backlog_probability) / 2
        np.testing.assert_allclose(action, expected, atol=1e-5)


def test_on_a_trace_the_calendar_finds_the_reports_and_the_links_add_to_it():
    names = ("random_access", "calendar", "di")
    random_access, calendar, di = (evaluate(name, ENV, BUILDING, episodes=200) for name in names)
    assert compute_efficiency(calendar) > 0.4
    assert random_access["mean_latency"].mean() > calendar["mean_latency"].mean() + 1 > di["mean_latency"].mean() + 1.3


def test_nothing_is_learnt_from_the_later_part_of_a_trace_unless_all_of_it_is_selected():
    rng = np.random.default_rng(0)
    door = make_uniform_times(rng, 300, DAY) + 10 * DAY
    late = {"door": door, "hall": make_followers(rng, door, 20, 1), "meter": make_reports(rng, 300.3, DAY) + 10 * DAY}
    params = {"trace": make_log(late | {"window": make_uniform_times(rng, 3000, 10 * DAY)}), "slot_seconds": 10}
    for part in (None, "later"):
        policy = make_policy("di", ENV, params | {"trace_part": part})
        assert policy.links.empty
        assert not policy.calendar.period_models["period"].any()
    assert make_policy("di", ENV, params | {"trace_part": "all"}).links["probability"].max() > 0.9


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "n_devices": st.sampled_from([1, 2, 65]),
            "n_grants": st.sampled_from([0, 1, 100]),
            "horizon": st.sampled_from([1, 17, 70]),
            "periods": st.sampled_from([(), (1,), (2, 3), (500,)]),
            "event_rate": st.sampled_from([0, 0.05, 1]),
            "deadline": st.sampled_from([1, 3, 70]),
            "grant_threshold": st.sampled_from([-1, 0.5, 1]),
        }
    )
)
def test_every_baseline_returns_valid_actions_at_the_edges(params):
    fitted = {
        "di": {"episodes": 10, "rule": "paper"},
        "calendar": {"episodes": 10},
        "logistic": {"episodes": 1, "inverse_penalty": 0.01},
    }
    for name in ("random_access", "round_robin", *fitted):
        policy = make_policy(name, ENV, params, **fitted.get(name, {}))
        assert all(policy.action_space.contains(action) for _, action in run_episode(policy, params))
