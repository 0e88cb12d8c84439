from importlib.resources import files

import numpy as np
import pytest

import baselines
from baselines.agents.settings import resolve_settings
from baselines.agents.storage import serialize_agent
from baselines.agents.training import train_agent
from baselines.alarm.protocols import NoTableError, tabulate
from baselines.evaluation import run_evaluation
from baselines.policy import Oracle
from baselines.task import Task
from mtc_envs.alarm import theory
from mtc_envs.alarm.rules import UnboundedRule, make_finite_memory_table
from mtc_envs.alarm.survey import FIELD_METRICS, smallest_memory, survey
from mtc_envs.alarm.table import RelayTable

ENV_ID, CHANNEL = "mtc/AlarmRelay-v0", "mtc/AlarmChannel-v0"


class FunctionPolicy:
    """A custom policy that wraps a function of a batch of observations."""

    def __init__(self, function, state=None):
        self.function, self.state = function, state

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return self.function(observation), self.state


@pytest.mark.parametrize("memory", [2, 7, 13])
def test_tabulating_the_predictions_of_the_papers_policy_gives_its_table(memory):
    params = {"memory": memory, "blocks": (3, 2)}
    policy = baselines.make_policy("finite_memory", ENV_ID, params, belief="likelihood")
    table = tabulate(FunctionPolicy(lambda observations: policy.predict(observations)[0]), params)
    assert table == make_finite_memory_table(memory, "likelihood", (3, 2))


def test_a_baseline_is_tabulated_by_its_name():
    assert tabulate("finite_memory", {"memory": 3}) == make_finite_memory_table(3)


def test_a_relay_table_is_never_left_unused_by_default():
    params = {"relay_table": tabulate("latch", {"memory": 2}), "false_alarm_rate": 0, "alarm_rate": 1, "horizon": 1}

    def measure_learned_fraction(**settings):
        policy = baselines.make_policy("finite_memory", CHANNEL, params, **settings)
        return baselines.evaluate(policy, CHANNEL, params, episodes=20)["learned_share"].mean()

    # The latch floods the field, where the paper's seven bits reach less than half.
    assert measure_learned_fraction(memory=2) > 0.95 and measure_learned_fraction(memory=7) < 0.5
    with pytest.raises(ValueError, match="set memory=2 to use it"):
        measure_learned_fraction()


def test_a_table_preserves_every_hop_feature_of_the_observation():
    policy = FunctionPolicy(
        lambda observations: np.column_stack([observations[:, -3], observations[:, -2] == 1, observations[:, -1] == 1])
    )
    hops = np.arange(200)
    expected = (hops == 0) + 2 * (hops % 3 == 2) + 4 * (hops >= 64)
    np.testing.assert_equal(tabulate(policy, {"memory": 3}).get_message(hops, 5, 1), expected)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (FunctionPolicy(lambda observations: observations[:, :7], state=(1,)), "returns a state"),
        (FunctionPolicy(lambda observations: observations[:, :6]), "must return 7 bits"),
        (FunctionPolicy(lambda observations: observations[:, :7] / 2), "each 0 or 1"),
        (baselines.make_policy("random", ENV_ID), "stochastic"),
        (baselines.make_policy("bayes", ENV_ID), "hidden state"),
        (baselines.make_policy("latch", ENV_ID, {"memory": 3}), "memory=7 does not give"),
        (baselines.make_policy("finite_memory", CHANNEL), "this one is for mtc/AlarmChannel-v0"),
        ("lach", "did you mean 'latch'"),
    ],
)
def test_a_policy_that_is_not_a_k_bit_rule_is_rejected(policy, message):
    with pytest.raises(ValueError, match=message):
        tabulate(policy, {"memory": 7})


def test_a_stored_agents_table_reproduces_its_actions(tmp_path):
    task = Task.create(ENV_ID, {"memory": 3, "blocks": (1, 1), "field_size": 20})
    agent = train_agent(
        "ppo", task, resolve_settings("ppo", task, {"steps": 4096, "n_envs": 16, "batch_size": 128}), seed=0
    )
    for name, content in serialize_agent(agent).items():
        (tmp_path / name).write_bytes(content)
    table, env, sent = tabulate(baselines.load_policy(tmp_path)), task.make_env(), set()
    for seed in range(30):
        (observation, _), message, hop, terminated = env.reset(seed=seed), 0, 0, False
        while not terminated:
            message, action = table.get_message(hop, message, int(observation[-4])), agent.predict(observation)[0]
            assert message == action @ [1, 2, 4]
            (observation, _, terminated, _, _), hop = env.step(action), hop + 1
            sent.add(int(message))
    assert len(sent) > 1


def test_evaluation_adds_field_metrics_which_are_nan_for_a_bound():
    task, names = Task.create(ENV_ID, {"field_size": 20}), [metric.name for metric in FIELD_METRICS]
    latch, bayes = (baselines.make_policy(name, ENV_ID, {"field_size": 20}) for name in ("latch", "bayes"))
    episodes = run_evaluation(latch, task, 30, seed=4, include_study=True).episodes
    assert episodes[names].equals(survey(latch.table, {"field_size": 20}, 30, seed=4)[names])
    assert run_evaluation(bayes, task, 30, seed=4, include_study=True).episodes[names].isna().all(axis=None)


def test_an_oracle_that_is_not_a_bound_has_no_table():
    class Silent(Oracle):
        def act(self, simulator):
            return np.zeros((simulator.n_lanes, self.params.memory))

    with pytest.raises(NoTableError, match="hidden state"):
        tabulate(Silent(Task.create(ENV_ID), None, 0))


def test_a_rule_that_never_yields_changes_nothing_and_a_flood_reserves_the_code():
    params = {"n_devices": 401, "field_size": 5}
    never, flood = (survey(rule, params, 3).mean() for rule in (RelayTable(np.zeros((1, 4, 2), int)), UnboundedRule()))
    assert never.drop("delay").tolist() == pytest.approx([0] * 5, abs=1e-12)
    assert never["delay"] == pytest.approx(theory.alarm_delay(401))
    assert flood[["learned_share", "misled_share", "delay"]].tolist() == [1, 1, 1]
    open_to_reports = theory.mean_successes(20, 15) * 14 / 15
    assert flood["throughput_cut"] == pytest.approx(1 - theory.mean_successes(20, 14) / open_to_reports)


def test_with_perfect_signals_learning_ends_within_two_hops_of_the_effective_range():
    params = {"p_detect": 1, "p_false": 0, "density": 3, "observation_range": 6}
    for memory in (2, 5, 8):
        radius = np.sqrt(survey(make_finite_memory_table(memory), params, 10)["learned_share"].mean() * 2500 / np.pi)
        assert abs(radius - theory.effective_range(memory, observation_range=6)) < 4


def test_the_smallest_memory_is_the_first_to_meet_both_limits():
    # The paper: at K=7 the delay of 988 slots falls by 94% and the throughput by 17%.
    assert smallest_memory(0.065 * 988, 0.18, fields=50) == 7
    assert smallest_memory(0.065 * 988, 0.15, fields=50) is None
    assert smallest_memory(2000, fields=50) == 2


@pytest.mark.parametrize("arguments", [{"max_delay": 0.9}, {"max_throughput_cut": 17}, {"fields": 0}], ids=str)
def test_a_limit_in_the_wrong_unit_is_rejected(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        smallest_memory(**{"max_delay": 60} | arguments)


def test_surveyed_throughput_cut_is_nan_without_periodic_reports():
    fields = survey(UnboundedRule(), {"n_devices": 1}, 3)
    assert fields["throughput_cut"].isna().all() and fields.drop(columns="throughput_cut").notna().all(axis=None)
    assert smallest_memory(1, params={"n_devices": 1}, fields=3) == 2


def test_every_ranked_false_alarm_metric_prefers_the_rule_that_misleads_nobody():
    ignoring, misled = (survey(rule, fields=5).mean() for rule in (tabulate("counter"), make_finite_memory_table(11)))
    assert misled["false_throughput_cut"] < -0.1 and misled["misled_share"] > 0.2
    for metric in FIELD_METRICS:
        if metric.name in ("misled_share", "false_throughput_cut") and metric.better:
            assert (ignoring[metric.name] < misled[metric.name]) == (metric.better == "lower")


def test_the_shipped_flood_table_is_the_papers_rule():
    assert RelayTable.load(files("configs") / "data" / "two-bit-flood.csv") == make_finite_memory_table(
        2, blocks=(1, 16)
    )
