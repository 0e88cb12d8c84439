"""The shipped suite, and learners resolved against it. No job runs."""

from pathlib import Path

import pytest

from baselines.benchmark.plans import LEARNER, make_benchmark_plan
from baselines.benchmark.suite import BenchmarkSuite
from mtc_envs.core.registry import SIMULATORS

SUITE = BenchmarkSuite.load()


def make_quick_plan(use, tasks=(), assignments=()):
    return make_benchmark_plan(SUITE, True, use, tasks, assignments)


def test_the_suite_covers_every_environment_with_valid_anchors():
    plan = make_quick_plan("ppo")
    assert {item.env.env_id for item in plan.plans.values()} == {name for name in SIMULATORS if name.startswith("mtc/")}
    for task in plan.tasks:
        experiment, environment = plan.plans[task.group], SUITE.environments[task.group]
        kinds = {
            policy.label: policy.kind for policy in experiment.policies if task.condition not in policy.skipped_tests
        }
        assert kinds[task.anchors.zero] == kinds[task.anchors.one] == "baseline"
        assert task.anchors.oracle is None or kinds[task.anchors.oracle] in ("bound", "oracle")
        assert environment.metric == experiment.verdict_metric.name
        assert environment.settings.keys() <= experiment.config.policies.keys()


@pytest.mark.parametrize(("shared", "row_count"), [("true", 8), ("false", 1)])
def test_a_step_is_one_of_the_whole_team_and_rollouts_fit_the_budget(shared, row_count):
    plan = make_quick_plan("ppo", ["robot-team"], ["n_envs=100", "n_steps=1000", f"robot-team.shared={shared}"])
    assert plan.steps == {"robot-team": 200_000}  # of 262,144
    assert plan.plans["robot-team"].resolved_settings[LEARNER][0]["steps"] == 200_000 * row_count


@pytest.mark.parametrize(
    ("use", "expected"),
    [("dqn", ["alarm-relay", "random-access"]), ("follow_last", ["robot-energy", "robot-team"])],
)
def test_a_learner_is_not_applicable_where_it_cannot_act(use, expected):
    plan = make_quick_plan(use)
    assert list(plan.plans) == expected
    assert {exclusion.status for exclusion in plan.exclusions.values()} == {"not applicable"}


def test_a_stored_agent_is_applicable_in_its_own_spaces_only():
    directory = Path(__file__).parents[1] / "agents/version_1/ppo-RobotEnergy"
    plan = make_quick_plan(str(directory), ["robot-energy", "grant"])
    assert (list(plan.plans), plan.exclusions["grant"].status) == (["robot-energy"], "not applicable")


def test_tasks_are_selected_by_name_or_environment():
    tasks = SUITE.select_tasks(["mtc/RobotEnergy-v0", "grant", "grant"])
    assert [task.name for task in tasks] == ["grant", "robot-energy", "robot-energy-adversary"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("steps=1e9", "grant: steps must be at most the task's budget of 1,048,576"),
        ("grant.steps=many", "steps"),
        ("n_steps=65536", "one rollout has 16,777,216 steps"),
        ("tune.gamma=[0, 1]", "tune cannot be set"),
        ("grant.init_from=agent", "init_from cannot be set"),
        ("params.n_devices=2", "params cannot be set: the suite fixes it"),
        ("robot-teem.shared=true", "did you mean 'robot-team'"),
        ("grant=1", "expected grant.SETTING=VALUE"),
        ("gama=0", "^grant: unknown .* did you mean 'gamma'"),
    ],
)
def test_a_learner_cannot_raise_its_budget_or_change_a_task(assignment, message):
    with pytest.raises(ValueError, match=message):
        make_quick_plan("ppo", ["grant"], [assignment])
