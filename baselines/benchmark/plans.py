"""A learner resolved against the suite: an experiment for each environment, or the reason why there is none."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from gymnasium.spaces import flatdim
from pydantic import Field

from baselines.benchmark.suite import BenchmarkSuite, BenchmarkTask
from baselines.experiments.agent_specs import TrainableSpec
from baselines.experiments.config import Config, Values, apply_assignments, iterate_replaced_errors, prefix_errors
from baselines.experiments.plan import Plan, make_plan, resolve_policy_spec
from baselines.experiments.results import TRAIN
from baselines.experiments.specs import FactorySpec, PolicySpec, find_incompatibility
from baselines.experiments.user_files import UserCodeError
from baselines.registry import get_suite
from baselines.task import Task
from mtc_envs.core.parameters import Checked, describe_unknown_name

LEARNER = "learner"  # its label in every experiment
_FORBIDDEN_SETTINGS = {
    "use": "the learner is the command's argument",
    "tune": "a search would multiply the step budget. Tune with `mtc run`, and pass the result with --set",
    "init_from": "the stored agent's training would add to the step budget",
}
_SUITE_KEYS = ("env", "params", "tests", "test_params", "reward", "randomize", "seeds", "seed")


class Exclusion(NamedTuple):
    """Why a task has no score."""

    status: Literal["not applicable", "failed"]
    reason: str


class _StepSetting(Checked):
    steps: Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class BenchmarkPlan:
    """One learner on some of the suite's tasks.

    Attributes:
        use: The learner, as the command line has it.
        settings: The user's settings. Those for one environment are under its name in the suite.
        plans: The experiments, by the environment's name in the suite.
        steps: By the same names, the environment steps of a run, where the learner is told a number.
        exclusions: The environments that have no experiment.
    """

    suite: BenchmarkSuite
    is_quick: bool
    use: str
    settings: Values
    tasks: Sequence[BenchmarkTask]
    plans: Mapping[str, Plan]
    steps: Mapping[str, int]
    exclusions: Mapping[str, Exclusion]


def make_benchmark_plan(
    suite: BenchmarkSuite, is_quick: bool, use: str, task_names: Iterable[str], assignments: Iterable[str]
) -> BenchmarkPlan:
    """Validate a learner, whose paths are relative to the working directory. Raise ``ValueError`` for bad input."""
    tasks, settings = suite.select_tasks(task_names), apply_assignments({}, assignments)
    _validate_groups(settings, suite)
    common_settings = {name: value for name, value in settings.items() if name not in suite.environments}
    plans, steps, exclusions, crashes = {}, dict[str, Any](), {}, []
    owners = [group for group, item in suite.environments.items() if use in get_suite(item.env).get_baselines()]
    for group in dict.fromkeys(task.group for task in tasks):
        if owners and group not in owners:
            exclusions[group] = Exclusion("not applicable", f"{use} is a baseline of {', '.join(owners)} only")
            continue
        planner = _EnvironmentPlanner(suite, is_quick, use, [task for task in tasks if task.group == group])
        try:
            with prefix_errors(group):
                plans[group], step_count = planner.make_plan(_merge_settings(common_settings, settings.get(group, {})))
            steps |= {group: step_count} if step_count else {}
        except ValueError as error:
            causes = list(iterate_replaced_errors(error))
            if reason := find_incompatibility(error):
                exclusions[group] = Exclusion("not applicable", reason)
            elif crash := next((cause for cause in causes if isinstance(cause, UserCodeError)), None):
                exclusions[group] = Exclusion("failed", str(crash))
                crashes.append(error)
            else:
                raise ValueError(str(error).replace(f"policies.{LEARNER}: ", "", 1)) from None
    if crashes and not plans:
        raise ValueError(str(crashes[0]).replace(f"policies.{LEARNER}: ", "", 1))
    return BenchmarkPlan(suite, is_quick, use, settings, tasks, plans, steps, exclusions)


def get_learner(plan: Plan) -> PolicySpec:
    return next(policy for policy in plan.policies if policy.label == LEARNER)


def _merge_settings(settings: Values, overrides: Values) -> Values:
    """Return `settings` with `overrides`, merging nested mappings such as ``policy_kwargs`` key by key."""
    return settings | {
        name: _merge_settings(settings[name], value)
        if isinstance(value, dict) and isinstance(settings.get(name), dict)
        else value
        for name, value in overrides.items()
    }


def _validate_groups(settings: Values, suite: BenchmarkSuite) -> None:
    for name, value in settings.items():
        if name in suite.environments and not isinstance(value, dict):
            raise ValueError(f"--set {name}: expected {name}.SETTING=VALUE")
        if name not in suite.environments and not name.isidentifier():
            raise ValueError(f"--set: {describe_unknown_name('training task', name, suite.environments)}")


class _EnvironmentPlanner:
    """Makes the experiment of `tasks`, which share an environment."""

    def __init__(self, suite: BenchmarkSuite, is_quick: bool, use: str, tasks: Sequence[BenchmarkTask]) -> None:
        self._suite, self._is_quick, self._use, self._tasks = suite, is_quick, use, tasks
        self._environment = suite.environments[tasks[0].group]
        self._budget = self._environment.steps.get_value(is_quick)

    def make_plan(self, settings: Values) -> tuple[Plan, int | None]:
        """Return the experiment, and the environment steps that the learner is told to take, if it is told."""
        for name in settings:
            if name in _FORBIDDEN_SETTINGS or name in _SUITE_KEYS:
                raise ValueError(f"{name} cannot be set: {_FORBIDDEN_SETTINGS.get(name, 'the suite fixes it')}")
        step_count = _StepSetting.parse({"steps": settings.get("steps", self._budget)}).steps
        if step_count > self._budget:
            raise ValueError(f"steps must be at most the task's budget of {self._budget:,}, got {step_count:,}")
        learner = resolve_policy_spec(LEARNER, self._use, self._environment.env, Path.cwd())
        if isinstance(learner, TrainableSpec):
            settings = {"checkpoints": 0} | settings
            step_count, rows_per_step = self._fit_rollouts(self._make_experiment(settings), step_count)
            return self._make_experiment(settings | {"steps": step_count * rows_per_step}), step_count
        if isinstance(learner, FactorySpec) and self._declares_steps(learner):
            return self._make_experiment(settings | {"steps": step_count}), step_count
        return self._make_experiment(settings), None

    def _declares_steps(self, learner: FactorySpec) -> bool:
        with learner.load_code():
            return "steps" in learner.get_annotations(Task.create(self._environment.env, self._environment.params))

    def _fit_rollouts(self, plan: Plan, step_count: int) -> tuple[int, int]:
        """Return the environment steps, in whole rollouts within the budget, and the agent's steps in each."""
        settings, task = plan.resolved_settings[LEARNER][0], plan.env.create_task(plan.scenarios[0].params[TRAIN])
        is_on_policy = "gae_lambda" in settings  # elsewhere, n_steps is the length of a return
        rollout_size = settings["n_envs"] * (settings.get("n_steps", 1) if is_on_policy else 1)
        if rollout_size > self._budget:
            raise ValueError(
                f"one rollout has {rollout_size:,} steps, and the budget is {self._budget:,}: lower n_envs or n_steps"
            )
        rollout_count = min(math.ceil(step_count / rollout_size), self._budget // rollout_size)
        row_count = flatdim(task.get_spaces()[0]) // flatdim(task.get_agent_spaces()[0]) if settings["shared"] else 1
        return rollout_count * rollout_size, row_count

    def _make_experiment(self, settings: Values) -> Plan:
        environment, tasks = self._environment, self._tasks
        anchors = {name: environment.settings.get(name, {}) for task in tasks for name in task.anchors.names}
        tests = [task for task in tasks if task.condition != TRAIN]
        config = {
            "env": environment.env,
            "params": environment.params,
            "tests": {task.condition: environment.tests[task.condition].params for task in tests},
            "episodes": environment.episodes.get_value(self._is_quick),
            "seeds": self._suite.runs.get_value(self._is_quick),
            "seed": self._suite.seed,
            "reference": tasks[0].anchors.one,
            "policies": anchors | {LEARNER: {"use": self._use, **settings}},
        }
        plan = make_plan(Config.parse(config), tasks[0].group, Path.cwd())

        def restrict_policy(policy: PolicySpec) -> PolicySpec:
            if policy.label == LEARNER:
                return replace(policy, step_budget=self._budget, may_be_incompatible=True)
            unused = frozenset(task.condition for task in tests if policy.label not in task.anchors.names)
            return replace(policy, skipped_tests=unused)

        return replace(plan, policies=list(map(restrict_policy, plan.policies)))
