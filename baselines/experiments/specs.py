"""What a config's `env` and `use` refer to, as picklable values that a job can load in any process."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partialmethod
from importlib import import_module
from itertools import islice, product
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from baselines.compatibility import IncompatiblePolicyError, adapt_policy, describe_encoding_changes
from baselines.experiments.config import Values, iterate_replaced_errors, prefix_errors
from baselines.experiments.results import PolicyInfo, PolicyKind
from baselines.experiments.signatures import (
    ANY_KEYWORD,
    Annotations,
    convert_arguments,
    get_annotations,
    get_signature,
    validate_keywords,
)
from baselines.experiments.user_files import (
    InputFile,
    convert_user_errors,
    find_script,
    get_module_file,
    import_scripts,
    list_input_files,
    load_member,
    to_arguments,
    to_raw_values,
)
from baselines.policy import Baseline, Bound, Oracle, Random
from baselines.registry import get_suite
from baselines.rollout import make_batch, run_rollout
from baselines.task import Task, list_function_parameters
from mtc_envs.core.parameters import describe_unknown_name
from mtc_envs.core.registry import get_simulator_class, is_native, strip_package_prefix
from mtc_envs.core.simulator import Simulator
from mtc_envs.core.streams import derive_seed
from mtc_envs.core.trace_parameters import TraceParameters

_PROBE_BATCH_SIZE, _PROBE_STEPS = 3, 2  # of the rollout that validates a reward function
# Stable-Baselines3 rejects an action space by an assertion.
_UNSUPPORTED_SPACE = re.compile(r"The algorithm only supports .* as action spaces but (.*) was provided", re.DOTALL)


@dataclass(frozen=True)
class EnvSpec:
    """An environment, apart from its parameters. Use it inside `load_code`.

    Attributes:
        script: The user's file that registers `env_id`.
        module: The installed module that registers or defines it, unless it is built in.
        reward: The ``file.py:function`` or ``module:function`` that replaces the reward.
        function_scripts: For `reward` and each function that a parameter names, the user's file that defines it.
        randomize: The lists and ranges from which training and fitting draw parameters.
    """

    env_id: str
    script: InputFile | None = None
    module: str | None = None
    reward: str | None = None
    function_scripts: Mapping[str, InputFile | None] = field(default_factory=dict)
    randomize: Values = field(default_factory=dict)

    @classmethod
    def from_config(cls, raw_value: str, config_directory: Path) -> Self:
        """Resolve ``Id``, ``module:Id`` or ``file.py:Id``."""
        location, _, env_id = strip_package_prefix(raw_value).rpartition(":")
        script = find_script(location, config_directory) if location else None
        if script is None:
            return cls(env_id, module=location or None)
        spec = cls(env_id, script)
        with spec.load_code():  # the script may only register a class that is installed
            module = None if is_native(env_id) else spec._load_creator().__module__
            return replace(spec, module=module) if module and get_module_file(module) not in script.file_paths else spec

    def with_reward(self, reward: object, config_directory: Path) -> Self:
        """Return the spec with the reward function that a config names, if it names one."""
        return self if reward is None else replace(self._with_function(reward, config_directory), reward=str(reward))

    def with_parameter_functions(self, sections: Iterable[Values], config_directory: Path) -> Self:
        """Return the spec with the functions that parameters name in `sections`, alone or in lists."""
        spec = self
        for section, name in product(sections, list_function_parameters(self.env_id)):
            values = section.get(name)
            for value in values if isinstance(values, list) else [values]:
                with prefix_errors(name):
                    spec = spec if value is None else spec._with_function(value, config_directory)
        return spec

    @property
    def scripts(self) -> list[InputFile]:
        return list_input_files(self.script, *self.function_scripts.values())

    @property
    def input_files(self) -> list[InputFile]:
        return list_input_files(self.scripts, self.randomize)

    @property
    def has_user_code(self) -> bool:
        return bool(self.script or self.module or self.function_scripts)

    @contextmanager
    def load_code(self) -> Iterator[None]:
        """Import the code of the environment and its functions, for the duration of the block."""
        with import_scripts(self.scripts):
            if self.module:
                with convert_user_errors(f"importing {self.module}"):
                    import_module(self.module)
            if self.env_id not in gym.registry:
                message = describe_unknown_name("environment", self.env_id, gym.registry)
                if self.script or self.env_id.endswith(".py"):
                    message += " (a custom one is file.py:Id, with an id that the file passes to gym.register)"
                raise ValueError(message)
            yield

    def create_task(self, params: Mapping[str, Any], is_test: bool = False) -> Task:
        """Return the task with `params`. Nothing is trained or fitted on a test, so it has no `randomize`."""
        arguments = self._to_arguments(params)
        if not is_native(self.env_id):
            arguments = convert_arguments(convert_arguments(arguments, self._load_creator()), gym.make)
        elif "reward" in params:
            raise ValueError("reward is a top-level key of the config, not a parameter")
        randomize = None if is_test else self._to_arguments(self.randomize)
        return Task.create(self.env_id, arguments, self._load_functions(self.reward), randomize)

    def create_validated_task(self, params: Mapping[str, Any]) -> Task:
        """Return the task without `randomize`, after constructing an external one and calling the reward function."""
        task = self.create_task(params, is_test=True)
        if not task.is_native:
            validate_keywords(params, {**self.get_annotations(), "max_episode_steps": int})
            with convert_user_errors(f"constructing {self.env_id}"):
                task.get_spaces()
        if self.reward:
            with convert_user_errors(f"calling the reward {self.reward}"):
                rollout = run_rollout(Random(task, None, 0), make_batch(task, _PROBE_BATCH_SIZE), 0)
                list(islice(rollout, _PROBE_STEPS + 1))
        return task

    def describe_parameters(self, names: Iterable[str]) -> dict[str, str]:
        """Return the descriptions of those of `names` that are parameters of a native environment."""
        fields = get_simulator_class(self.env_id).Params.model_fields if is_native(self.env_id) else {}
        return {name: fields[name].description or "" for name in names if name in fields}

    def get_annotations(self) -> Annotations:
        """Return the types of the environment's parameters."""
        if not is_native(self.env_id):
            return get_annotations(self._load_creator())
        params_class = get_simulator_class(self.env_id).Params
        # In Python a trace can be a DataFrame too, so its declared type is not a path.
        return get_annotations(params_class) | ({"trace": Path} if issubclass(params_class, TraceParameters) else {})

    def _with_function(self, reference: object, config_directory: Path) -> Self:
        if not isinstance(reference, str) or not (location := reference.rpartition(":")[0]):
            raise ValueError(f"expected file.py:function or module:function, got {reference!r}")
        script = find_script(location, config_directory)
        if not callable(load_member(reference, script)):
            raise ValueError(f"{reference} is not a function")
        return replace(self, function_scripts={**self.function_scripts, reference: script})

    def _to_arguments(self, values: Mapping[str, Any]) -> Values:
        names = values.keys() & list_function_parameters(self.env_id)
        return to_arguments(values) | {name: self._load_functions(values[name]) for name in names}

    def _load_functions(self, references: str | list[Any] | None) -> Any:
        if isinstance(references, list):
            return list(map(self._load_functions, references))
        return references and load_member(references, self.function_scripts[references])

    def _load_creator(self) -> Callable[..., Any]:
        creator = gym.spec(self.env_id).entry_point
        with convert_user_errors(f"loading {self.env_id}"):
            return creator if callable(creator) else load_env_creator(str(creator))


@dataclass(frozen=True)
class PolicySpec(PolicyInfo, ABC):
    """One of a config's policies, with all that is needed to build it. Use it inside `load_code`.

    Attributes:
        source: The script or stored agent that `use` refers to.
        settings: The config's settings, in which paths are input files.
        step_budget: The environment steps that one training or construction may take, or None for any number.
        may_be_incompatible: Whether rejecting the training task's spaces makes it not applicable, instead of failed.
        skipped_tests: The tests under which it is not evaluated.
    """

    source: InputFile | None = None
    settings: Values = field(default_factory=dict)
    step_budget: int | None = field(default=None, kw_only=True)
    may_be_incompatible: bool = field(default=False, kw_only=True)
    skipped_tests: frozenset[str] = field(default=frozenset(), kw_only=True, compare=False)

    @property
    def scripts(self) -> list[InputFile]:
        """The user's Python files that `load_code` imports."""
        return []

    @property
    def input_files(self) -> list[InputFile]:
        return list_input_files(self.source, self.scripts, self.settings)

    @property
    def has_user_code(self) -> bool:
        return bool(self.scripts)

    def load_code(self) -> AbstractContextManager[None]:
        return import_scripts(self.scripts)

    def with_references(self, raw_values: Values, config_directory: Path) -> Self:
        """Return the spec with the scripts of any classes that the config's `raw_values` name."""
        return self

    def with_settings(self, changes: Values) -> Self:
        return replace(self, settings=self.settings | changes)

    def get_annotations(self, task: Task) -> Annotations:
        """Return the types of the policy's settings."""
        return {}

    @abstractmethod
    def resolve_settings(self, task: Task) -> Values:
        """Return the settings with their defaults as JSON values. Raise a ``ValueError`` if they do not suit `task`."""

    def validate_limits(self, task: Task) -> None:
        """Like `resolve_settings`, but include any limit that only a cheap construction of the policy reveals."""
        self.resolve_settings(task)

    @abstractmethod
    def build_policy(self, task: Task, seed: int) -> Any:
        """Return an object that ``run_evaluation`` accepts."""

    def build_for_test(self, training_task: Task, test_task: Task, seed: int) -> Any:
        """Return the policy of `training_task` for `test_task`, or raise an ``IncompatiblePolicyError``."""
        return adapt_policy(self.build_policy(test_task if self.is_oracle else training_task, seed), test_task)


class BaselineSpec(PolicySpec):
    """A baseline of the environment's suite."""

    def get_annotations(self, task: Task) -> Annotations:
        return get_annotations(self._load_class(task).Settings)

    def resolve_settings(self, task: Task) -> Values:
        return self._load_class(task).Settings.parse(to_arguments(self.settings)).model_dump(mode="json")

    def validate_limits(self, task: Task) -> None:
        self.resolve_settings(task)
        if not self._load_class(task).is_fitted:
            with convert_user_errors(f"constructing {self.use}"):
                self.build_policy(task, 0)

    def build_policy(self, task: Task, seed: int) -> Any:
        baseline = self._load_class(task)
        return baseline(task, baseline.Settings.parse(to_arguments(self.settings)), derive_seed(seed, "fitting"))

    def build_for_test(self, training_task: Task, test_task: Task, seed: int) -> Any:
        policy = None if self.is_oracle else self.build_policy(training_task, seed)
        try:
            return adapt_policy(policy or self.build_policy(test_task, seed), test_task)
        except ValueError as error:  # such as a setting that is out of range under the test's parameters
            if self.has_user_code or isinstance(error, IncompatiblePolicyError):
                raise
            raise IncompatiblePolicyError(str(error)) from None

    def _load_class(self, task: Task) -> type[Baseline]:
        return get_suite(task.env_id).get_baseline(self.use)


class _CustomSpec(PolicySpec, ABC):
    """``file.py:Name`` or ``module:Name``."""

    @property
    def scripts(self) -> list[InputFile]:
        return list_input_files(self.source)

    @property
    def has_user_code(self) -> bool:
        return True


class CustomBaselineSpec(_CustomSpec, BaselineSpec):
    """The user's subclass of ``Baseline``."""

    def _load_class(self, task: Task) -> type[Baseline]:
        return load_member(self.use, self.source)

    def build_policy(self, task: Task, seed: int) -> Any:
        with _record_resets() as resets:
            policy = super().build_policy(task, seed)
        vars(policy)["is_fitted"] = policy.is_fitted or bool(resets)  # so that it is never fitted to a test
        return policy


class FactorySpec(_CustomSpec):
    """The user's policy object, or a class or function that returns one."""

    def get_annotations(self, task: Task) -> Annotations:
        return get_annotations(self._load_factory())

    def resolve_settings(self, task: Task) -> Values:
        factory = self._load_factory()
        if inspect.isclass(factory) and not _has_batched_predict(factory):
            raise ValueError(f"{self.use} needs a method predict(observation, state, episode_start, deterministic)")
        validate_keywords(self.settings, get_annotations(factory))
        try:
            get_signature(factory).bind(**self._get_arguments(factory, task, seed=0))
        except TypeError as error:
            raise ValueError(f"{self.use} is {error}: set it in the config") from None
        return to_raw_values(self.settings)

    def build_policy(self, task: Task, seed: int) -> Any:
        return self._call_factory(task, seed)[0]

    def build_for_test(self, training_task: Task, test_task: Task, seed: int) -> Any:
        """Under other spaces or another encoding, call the factory again if it reads the change and does not train."""
        policy, is_trained = self._call_factory(test_task if self.is_oracle else training_task, seed)
        change = describe_encoding_changes(training_task.params, test_task.params) if test_task.is_native else ""
        is_unchanged = not change and training_task.get_spaces() == test_task.get_spaces()
        if is_unchanged or isinstance(policy, Baseline) or hasattr(policy, "adapt_to_task"):
            return adapt_policy(policy, test_task)
        informative_names = {"params"} if change else {"params", "observation_space", "action_space"}
        if not is_trained and informative_names & self.get_annotations(test_task).keys():
            return adapt_policy(self.build_policy(test_task, seed), test_task)
        if not change and (adapted := adapt_policy(policy, test_task)) is not policy:
            return adapted
        change = change or "the observation space or the action space changes"
        cause = "would have to be trained again" if is_trained else "does not take the argument params"
        raise IncompatiblePolicyError(f"{change}, and {self.use} {cause}")

    def _call_factory(self, task: Task, seed: int) -> tuple[Any, bool]:
        """Return the policy, and whether it is trained: the factory ran episodes, or returned an SB3 model."""
        factory = self._load_factory()
        arguments = self._get_arguments(factory, task, derive_seed(seed, "fitting") % 2**32)
        names = " and ".join(name for name in ("reward", "randomize") if getattr(task, name) and name not in arguments)
        message = f"{self.use} runs episodes without the config's {names}: declare {names} among its parameters"
        with _record_resets(ValueError(message) if names else None) as resets:
            policy = factory(**arguments)
        return policy, bool(resets) or hasattr(policy, "get_vec_normalize_env")

    def _load_factory(self) -> Any:
        member = load_member(self.use, self.source)
        if hasattr(member, "predict") and not inspect.isclass(member):
            return lambda: member
        if not callable(member):
            raise ValueError(f"{self.use} is not a policy, a class or a function")
        return member

    def _get_arguments(self, factory: Any, task: Task, seed: int) -> Values:
        """Return the settings, and those injected arguments that `factory` declares."""
        observation_space, action_space = task.get_spaces()
        injected = {
            "observation_space": observation_space,
            "action_space": action_space,
            "env_id": task.env_id,
            "params": task.for_purpose("fitting").params,
            "seed": seed,
            "reward": task.reward,
            "randomize": task.randomize and task.randomize.to_entries(),
        }
        annotations = get_annotations(factory)
        declared = {name: value for name, value in injected.items() if name in annotations and value is not None}
        return declared | convert_arguments(to_arguments(self.settings), factory)


def get_oracle_kind(factory: object) -> PolicyKind | None:
    """Return the kind of a class that reads the hidden state, or None if `factory` is anything else."""
    if not (inspect.isclass(factory) and issubclass(factory, Oracle)):
        return None
    return "bound" if issubclass(factory, Bound) else "oracle"


def find_incompatibility(error: BaseException) -> str | None:
    """Return why a policy cannot take a task's spaces, if `error` or an exception that it replaced says so."""
    for cause in iterate_replaced_errors(error):
        if isinstance(cause, IncompatiblePolicyError):
            return cause.reason
        if isinstance(cause, AssertionError) and (match := _UNSUPPORTED_SPACE.fullmatch(str(cause))):
            return f"the algorithm does not support actions in {match[1]}"
    return None


@contextmanager
def _record_resets(error: Exception | None = None) -> Iterator[set[type]]:
    """Yield the classes of the environments that the block resets. With an `error`, the first reset raises it."""
    env_classes = set[type]()

    def reset_env(env: Any, original_reset: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if error:
            raise error
        env_classes.add(type(env))
        return original_reset(env, *arguments, **options)

    with ExitStack() as stack:
        for base in (Simulator, gym.Env):
            stack.enter_context(patch.object(base, "reset", partialmethod(reset_env, base.reset)))
        yield env_classes


def _has_batched_predict(policy_class: type) -> bool:
    names = get_annotations(policy_class.predict).keys() if hasattr(policy_class, "predict") else set()
    return ANY_KEYWORD in names or {"state", "episode_start", "deterministic"} <= names
