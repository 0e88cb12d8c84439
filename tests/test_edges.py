"""Every parameter at its edges gives a valid episode or a clear error. ``make test`` adds bounds checks."""

import math
import re
import typing

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import baselines
from baselines.registry import get_suite
from mtc_envs.core.registry import get_simulator_class
from tests.test_conformance import SMALL

STEPS = 60
MAX_ENV_BYTES = 2**24  # bytes; larger cases are made one at a time, not in combination


def list_edge_values(field):
    """Return a field's limits, its choices, its default, and small integers."""
    kinds = {field.annotation, *typing.get_args(field.annotation)}
    if bool in kinds:
        return [False, True]
    if typing.get_origin(field.annotation) is typing.Literal:
        return list(typing.get_args(field.annotation))
    if isinstance(field.default, tuple):
        first, last = field.default[0], field.default[-1]
        return [(1,), (1, 1), (0, 1), (first, first), (last, first), (1, 8 * math.ceil(last))]
    values = []
    for limit in field.metadata:
        for name, direction in (("ge", 0), ("le", 0), ("gt", 1), ("lt", -1)):
            if (bound := getattr(limit, name, None)) is not None:
                values.append(bound + direction * (1 if int in kinds else 1e-9))
    return values and list(dict.fromkeys([*values, 1, 2, field.default]))


def get_edge_values(env_id):
    fields = get_simulator_class(env_id).Params.model_fields
    return {name: values for name, field in fields.items() if (values := list_edge_values(field))}


def parse_if_valid(env_id, changes):
    """Return the small parameters with `changes`, or None after an error that names a changed parameter."""
    try:
        return get_simulator_class(env_id).Params.parse(SMALL[env_id] | changes)
    except ValueError as error:
        assert any(re.search(rf"\b{name}(?![a-z_])", str(error)) for name in changes), (changes, error)
        return None


def assert_valid_steps(env_id, params, steps):
    envs = gym.make_vec(env_id, 2 if steps > 3 else 1, **params)
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=0)
    assert observations in envs.observation_space, params
    for _ in range(steps):
        observations, rewards, _, _, info = envs.step(envs.action_space.sample())
        assert observations in envs.observation_space and np.isfinite(rewards).all(), params
        for metric in envs.simulator.metrics:
            if "metrics" in info and metric.name in info["metrics"]:
                values = metric.pool(info["metrics"]) if metric.pool else info["metrics"][metric.name]
                assert np.isfinite(values).all(), (params, metric.name)


@pytest.mark.parametrize("env_id", SMALL)
def test_each_parameter_alone_at_each_edge(env_id):
    edge_values, were_accepted = get_edge_values(env_id), []
    for name, values in edge_values.items():
        for value in values:
            parsed = parse_if_valid(env_id, {name: value})
            were_accepted.append(parsed is not None)
            if parsed:
                env_bytes = get_simulator_class(env_id).lane_bytes(parsed)
                if env_bytes < 2**28:
                    assert_valid_steps(env_id, SMALL[env_id] | {name: value}, STEPS if env_bytes < MAX_ENV_BYTES else 3)
    assert np.mean(were_accepted) > 0.6


@pytest.mark.parametrize("env_id", SMALL)
def test_several_parameters_at_their_edges_together(env_id):
    """Each value is valid alone, so only a joint limit can reject a combination, and most must be accepted."""
    choices = {
        name: [value for value in values if parse_if_valid(env_id, {name: value})]
        for name, values in get_edge_values(env_id).items()
    }
    were_accepted = []

    @settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def check_combination(data):
        names = data.draw(st.lists(st.sampled_from(sorted(choices)), min_size=2, max_size=6, unique=True))
        changes = {name: data.draw(st.sampled_from(choices[name])) for name in names}
        parsed = parse_if_valid(env_id, changes)
        were_accepted.append(parsed is not None)
        if parsed and get_simulator_class(env_id).lane_bytes(parsed) < MAX_ENV_BYTES:
            assert_valid_steps(env_id, SMALL[env_id] | changes, STEPS)

    check_combination()
    assert np.mean(were_accepted) > 0.7


CORNERS = [
    ("mtc/AlarmChannel-v0", {"n_devices": 1}),
    ("mtc/AlarmChannel-v0", {"density": 1e-6}),
    ("mtc/AlarmChannel-v0", {"comm_range": 1e-3}),
    ("mtc/AlarmChannel-v0", {"alarm_rate": 0, "false_alarm_rate": 0}),
    ("mtc/AlarmRelay-v0", {"n_devices": 1}),
    ("mtc/AlarmRelay-v0", {"comm_range": 1e-3}),
    ("mtc/AlarmRelay-v0", {"memory": 2, "p_detect": 1, "p_false": 0}),
    ("mtc/UplinkGrant-v0", {"n_devices": 1}),
    ("mtc/UplinkGrant-v0", {"event_rate": 0}),
    ("mtc/UplinkGrant-v0", {"n_devices": 3, "n_grants": 8}),
    ("mtc/UplinkGrant-v0", {"horizon": 1}),
    ("mtc/UplinkGrantOnline-v0", {"n_devices": 1}),
    ("mtc/UplinkGrantOnline-v0", {"event_rate": 0, "periods": ()}),
    ("mtc/UplinkGrantOnline-v0", {"n_devices": 3, "n_grants": 8}),
    ("mtc/UplinkGrantOnline-v0", {"n_grants": 0}),
    ("mtc/UplinkGrantOnline-v0", {"horizon": 1}),
    ("mtc/RandomAccess-v0", {"n_devices": 1}),
    ("mtc/RandomAccess-v0", {"alarm_fraction": 1, "n_preambles": 1}),
    ("mtc/RandomAccess-v0", {"harq_error_prob": 1, "raos_per_step": 1}),
    ("mtc/RobotEnergy-v0", {"n_robots": 1}),
    ("mtc/RobotEnergy-v0", {"horizon": 1}),
    ("mtc/RobotTeam-v0", {"n_robots": 1}),
    ("mtc/RobotTeam-v0", {"collision_window_s": 0}),
    ("mtc/RobotBattery-v0", {"n_robots": 1, "horizon": 1}),
    ("mtc/RobotBattery-v0", {"harvest_mw": 0, "battery_mj": 1e-3}),
    ("mtc/RobotBattery-v0", {"bandwidth_action": True, "staleness": "aoii", "bandwidth_per_robot_khz": 1e-3}),
]


@pytest.mark.parametrize(("env_id", "corner"), CORNERS, ids=str)
def test_every_baseline_runs_the_degenerate_cases(env_id, corner):
    for name in get_suite(env_id).get_baselines().keys() - {"pretrained"}:
        table = baselines.evaluate(name, env_id, SMALL[env_id] | corner, episodes=4)
        assert np.isfinite(table["return"]).all(), name
