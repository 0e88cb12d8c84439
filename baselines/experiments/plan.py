"""A config resolved against its environment and policies. Invalid input is rejected here, before any job runs."""

import hashlib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from baselines.agents.pretrained import Pretrained
from baselines.agents.settings import ALGORITHMS
from baselines.experiments.agent_specs import StoredAgentSpec, TrainableSpec, is_trainable_class
from baselines.experiments.config import Config, Values, prefix_errors, read_config
from baselines.experiments.jobs import get_versions
from baselines.experiments.results import TRAIN, Scenario
from baselines.experiments.signatures import ANY_KEYWORD
from baselines.experiments.specs import (
    BaselineSpec,
    CustomBaselineSpec,
    EnvSpec,
    FactorySpec,
    PolicySpec,
    get_oracle_kind,
)
from baselines.experiments.tuning import SearchSpace
from baselines.experiments.user_files import (
    InputFile,
    find_script,
    list_input_files,
    load_member,
    resolve_paths,
    to_raw_values,
)
from baselines.policy import Baseline
from baselines.registry import Suite, get_suite
from baselines.task import Task
from mtc_envs.core.metrics import RETURN, Metric
from mtc_envs.core.parameters import describe_unknown_name
from mtc_envs.core.trace_parameters import TraceParameters

MAX_JOBS = 100_000
MAX_TOTAL_EPISODES = 50_000_000


@dataclass(frozen=True)
class Plan:
    """A validated experiment.

    Attributes:
        scenarios: The combinations of swept values. Paths among their parameters are input files.
        resolved_settings: By label, the policy's untuned settings in each scenario, with defaults, as JSON values.
        searches: By label, the search space of each policy that is tuned.
    """

    name: str
    config: Config
    env: EnvSpec
    versions: Mapping[str, str]
    scenarios: Sequence[Scenario]
    policies: Sequence[PolicySpec]
    resolved_settings: Mapping[str, Sequence[Values]]
    searches: Mapping[str, SearchSpace]
    metrics: Sequence[Metric]

    @property
    def suite(self) -> Suite:
        return get_suite(self.env.env_id)

    @property
    def verdict_metric(self) -> Metric:
        """The metric of the verdict and of tuning. The suite's choice does not reflect a custom reward."""
        name = RETURN.name if self.env.reward else self.suite.verdict
        return next(metric for metric in self.metrics if metric.name == name)

    @property
    def reference(self) -> str | None:
        """The config's choice, or else the paper's algorithm: the label equal to its name, or its first label."""
        labels = [policy.label for policy in self.policies if policy.use == self.suite.paper]
        return self.config.reference or min(labels, key=lambda label: label != self.suite.paper, default=None)

    @property
    def job_count(self) -> int:
        count = 0
        for policy in self.policies:
            is_trainable, search = isinstance(policy, TrainableSpec), self.searches.get(policy.label)
            count += search.budget.trials * (is_trainable + 1) if search else 0
            count += self.count_runs(policy) * (
                is_trainable + len(self.scenarios[0].params) - len(policy.skipped_tests)
            )
        return len(self.scenarios) * count

    def count_runs(self, policy: PolicySpec) -> int:
        """A custom policy may train or draw random numbers in its factory, so it runs once for each seed too."""
        return self.config.seeds if isinstance(policy, TrainableSpec) or policy.kind == "own" else 1

    def validate_devices(self) -> None:
        """Raise a ``ValueError`` if an agent trains on a device that this machine lacks."""
        for policy in self.policies:
            if isinstance(policy, TrainableSpec) and (device := policy.settings.get("device", "cpu")) != "cpu":
                from baselines.agents.training import validate_device  # loads torch

                with prefix_errors(f"policies.{policy.label}"):
                    validate_device(device)

    def list_input_paths(self) -> list[Path]:
        """Return every file that the config refers to."""
        input_files = list_input_files(
            self.env.input_files,
            *(scenario.params for scenario in self.scenarios),
            *(policy.input_files for policy in self.policies),
            *(search.choices for search in self.searches.values()),
        )
        return [Path(path) for input_file in input_files for path in input_file.file_paths]


def read_plan(path: Path, assignments: Iterable[str] = ()) -> Plan:
    """Return the experiment in a config file, after `assignments` such as ``params.n_robots=16``."""
    with prefix_errors(path.name):
        return make_plan(read_config(path, assignments), path.stem, path.resolve().parent)


def make_plan(config: Config, name: str, config_directory: Path) -> Plan:
    """Validate a config whose paths are relative to `config_directory`."""
    _validate_count(len(config.expand_sweep()) * len(config.policies), MAX_JOBS, "jobs")
    with prefix_errors("env"):
        env = EnvSpec.from_config(config.env, config_directory)
    with prefix_errors("reward"):
        env = env.with_reward(config.reward, config_directory)
    with env.load_code():
        sections = config.params, config.sweep, config.randomize, *config.get_tests().values()
        env = env.with_parameter_functions(sections, config_directory)
        with prefix_errors("randomize"):
            env = replace(env, randomize=resolve_paths(config.randomize, env.get_annotations(), config_directory))
        scenarios, tasks = _resolve_scenarios(config, env, config_directory)
        policies, resolved_settings, searches = [], {}, {}
        for label, raw_values in config.policies.items():
            with prefix_errors(f"policies.{label}"):
                policy, resolved_settings[label], search = _resolve_policy(label, raw_values, tasks, config_directory)
            # A bound is proven only for the environment's own reward.
            policies.append(replace(policy, kind="oracle") if env.reward and policy.is_oracle else policy)
            if search:
                searches[label] = search
        metrics = (RETURN, *tasks[0].metrics, *get_suite(env.env_id).study_metrics)
    plan = Plan(name, config, env, get_versions(env), scenarios, policies, resolved_settings, searches, metrics)
    _validate_count(plan.job_count, MAX_JOBS, "jobs")
    evaluation_count = sum(map(plan.count_runs, policies)) * len(scenarios) * len(scenarios[0].params)
    _validate_count(evaluation_count * config.episodes, MAX_TOTAL_EPISODES, "episodes")
    return plan


def resolve_policy_spec(label: str, use: object, env_id: str, config_directory: Path) -> PolicySpec:
    """Return the spec, with no settings, of the policy that `use` refers to."""
    baselines = get_suite(env_id).get_baselines()
    if not isinstance(use, str):
        raise ValueError(f"use must be a string, got {use!r}")
    if use in baselines:
        baseline = baselines[use]
        return BaselineSpec(label, use, "agent" if baseline is Pretrained else get_oracle_kind(baseline) or "baseline")
    if use in ALGORITHMS:
        return TrainableSpec(label, use, "agent")
    if use and (config_directory / Path(use).expanduser()).is_dir():
        return StoredAgentSpec(label, use, "agent", InputFile.from_config(use, config_directory))
    if location := use.rpartition(":")[0]:
        script = find_script(location, config_directory)
        member = load_member(use, script)
        if is_trainable_class(member):
            return TrainableSpec(label, use, "agent")
        spec_class = CustomBaselineSpec if inspect.isclass(member) and issubclass(member, Baseline) else FactorySpec
        return spec_class(label, use, get_oracle_kind(member) or "own", script)
    if use.endswith(".py"):
        raise ValueError(f"use must name the class too, as in {use}:Name")
    hint = "`use` can also be file.py:Name or a stored agent's directory, relative to the config's directory"
    raise ValueError(f"{describe_unknown_name('policy', use, [*baselines, *ALGORITHMS])} ({hint})")


def describe_scenario(scenario: Scenario) -> str:
    """Return the swept values as they appear in ``tuning.csv`` and in the names of agents' directories."""
    return ", ".join(f"{name}={value}" for name, value in to_raw_values(scenario.values).items())


def get_agent_directory(policy: PolicySpec, scenario: Scenario, run_index: int) -> str:
    """Return the path of a trained agent, relative to the result directory."""
    names = [policy.label, describe_scenario(scenario).replace(", ", ",")] if scenario.values else [policy.label]
    return "/".join(["agents", *map(_to_file_name, names), f"seed-{run_index}"])


def _to_file_name(text: str) -> str:
    """Return a name that is valid on any system. Strings that differ, if only in case, get different names."""
    sanitized = re.sub(r"[^a-z0-9_=,.+-]+", "-", text.lower()).strip("-=+.")[:60]
    is_reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", sanitized)  # on Windows
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return text if sanitized == text and not is_reserved else f"{sanitized.replace('.', '-') or 'policy'}-{digest}"


def _resolve_scenarios(config: Config, env: EnvSpec, config_directory: Path) -> tuple[list[Scenario], list[Task]]:
    """Return the scenarios, and the task in which each one trains."""
    annotations = env.get_annotations()
    with prefix_errors("params"):
        fixed_params = resolve_paths(config.params, annotations, config_directory)
    tests = {}
    for name, raw_changes in config.get_tests().items():
        with prefix_errors(_get_test_key(config, name)):
            tests[name] = resolve_paths(raw_changes, annotations, config_directory)
    scenarios, tasks = [], []
    for raw_values in config.expand_sweep():
        with prefix_errors("params and sweep" if config.sweep else "params"):
            values = resolve_paths(raw_values, annotations, config_directory)
            params = {TRAIN: fixed_params | values}
            validated_task = env.create_validated_task(params[TRAIN])
        task = env.create_task(params[TRAIN])
        _validate_trace_split(task, validated_task)
        for name, changes in tests.items():
            with prefix_errors(_get_test_key(config, name)):
                params[name] = params[TRAIN] | changes
                _validate_trace_split(task, env.create_validated_task(params[name]))
        scenarios.append(Scenario(values, params))
        tasks.append(task)
    return scenarios, tasks


def _get_test_key(config: Config, name: str) -> str:
    return f"tests.{name}" if name in config.tests else "test_params"


def _validate_trace_split(training_task: Task, evaluation_task: Task) -> None:
    """Reject a trace, fixed or randomized, whose evaluated part is also used for training."""
    training, evaluation = training_task.for_purpose("training").params, evaluation_task.for_purpose("scoring").params
    if not isinstance(training, TraceParameters) or evaluation.trace is None:
        return
    traces = training_task.randomize.choices.get("trace", ()) if training_task.randomize else ()
    for params in (training, *(training.replace(trace=trace) for trace in traces)):
        if params.trace == evaluation.trace and (params.replayed_part, evaluation.replayed_part) != (
            "earlier",
            "later",
        ):
            raise ValueError(
                "with this trace and trace_part, policies would be evaluated on their training data: by default they "
                "train on the earlier part of the trace in params, and are evaluated on the later part"
            )


def _resolve_policy(
    label: str, raw_values: Values, tasks: Sequence[Task], config_directory: Path
) -> tuple[PolicySpec, list[Values], SearchSpace | None]:
    """Return a policy's spec, its resolved settings in each of `tasks`, and its search space."""
    overrides, task = dict(raw_values), tasks[0]
    try:
        policy = resolve_policy_spec(label, overrides.pop("use", label), task.env_id, config_directory)
    except ValueError:
        if "use" not in raw_values:
            _reject_misspelled_key("use", overrides)
        raise
    policy, tune = policy.with_references(overrides, config_directory), overrides.pop("tune", None)
    with policy.load_code():
        annotations = policy.get_annotations(task)
        if ANY_KEYWORD not in annotations:
            for key in ("use", "tune"):
                _reject_misspelled_key(key, overrides.keys() - annotations.keys())
        policy = policy.with_settings(resolve_paths(overrides, annotations, config_directory))
        # Paths stay as the config has them, so that results do not depend on the project's location.
        paths = {name: value for name, value in overrides.items() if list_input_files(policy.settings[name])}
        resolved_settings = [policy.resolve_settings(scenario_task) | paths for scenario_task in tasks]
        if tune is None:
            return policy, resolved_settings, None
        with prefix_errors("tune"):
            search = SearchSpace.from_config(tune, annotations, config_directory)
            for changes in search.iterate_extremes():
                policy.with_settings(changes).resolve_settings(task)
            search = search.with_axes(
                resolved_settings[0], annotations, lambda changes: policy.with_settings(changes).validate_limits(task)
            )
        return policy, resolved_settings, search


def _reject_misspelled_key(key: str, names: Iterable[str]) -> None:
    if matches := get_close_matches(key, names, n=1, cutoff=0.75):
        raise ValueError(describe_unknown_name("key", matches[0], [key]))


def _validate_count(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ValueError(f"the experiment has at least {count:,} {unit}; the maximum is {limit:,}: split it")
