"""A config: its keys and limits, its YAML syntax, and ``KEY=VALUE`` assignments from the command line."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator
from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from baselines.evaluation import MAX_EPISODES
from mtc_envs.core.parameters import Checked, describe_unknown_name

MAX_BYTES = 200_000
MAX_DEPTH = 20
MAX_SCENARIOS = 1000
MAX_POLICIES = 200
MAX_TESTS = 100
MAX_LABEL_LENGTH = 80
QUICK_COMPARISON = ("alarm-channel", "alarm-relay", "grant", "robot-energy")

Values = dict[str, Any]


class Config(Checked):
    """An experiment as its file states it. ``make_plan`` validates it against the environment."""

    env: str = Field(description="The environment's id; a custom one as file.py:Id or module:Id")
    params: Values = Field({}, description="Its parameters, as for gym.make")
    sweep: dict[str, list[Any]] = Field({}, description="Lists of parameter values: every combination is a case")
    reward: str | None = Field(None, description="file.py:function of the step info, which replaces the reward")
    randomize: Values = Field({}, description="Lists or ranges from which training and fitting draw parameters")
    tests: dict[str, Values] = Field({}, description="Also evaluate under these named changes, with no refit")
    test_params: Values = Field({}, description="The changes of one such test, which is called test")
    episodes: int = Field(500, ge=1, le=MAX_EPISODES, description="Evaluation episodes for each policy and run")
    seeds: int = Field(5, ge=1, le=1000, description="Training runs of each agent")
    seed: int = Field(0, ge=0, lt=2**63, description="The root of all randomness")
    reference: str | None = Field(None, description="Differences are from this label; by default the paper's algorithm")
    tensorboard: bool = Field(False, description="Whether to write TensorBoard logs of each training run")
    policies: dict[str, Values] = Field(description="Settings by label; `use` defaults to the label")

    def expand_sweep(self) -> list[Values]:
        """Return every combination of the swept values. With no sweep there is one, and it is empty."""
        return [dict(zip(self.sweep, values, strict=True)) for values in product(*self.sweep.values())]

    def get_tests(self) -> dict[str, Values]:
        """Return the changes of every test by name, including `test_params`."""
        return ({"test": self.test_params} if self.test_params else {}) | self.tests

    @field_validator("params", "sweep", "randomize", "tests", "test_params", mode="before")
    @classmethod
    def _convert_null_to_mapping(cls, values: JsonValue) -> JsonValue:
        return {} if values is None else values

    @field_validator("tensorboard")
    @classmethod
    def _require_tensorboard(cls, is_enabled: bool) -> bool:
        if is_enabled and find_spec("tensorboard") is None:
            raise ValueError("is not installed: pip install 'mtc-envs[tensorboard]'")
        return is_enabled

    @field_validator("reference", mode="before")
    @classmethod
    def _convert_number_to_label(cls, label: JsonValue) -> JsonValue:
        return str(label) if type(label) in (int, float) else label

    @field_validator("policies", mode="before")
    @classmethod
    def _validate_policies(cls, policies: JsonValue) -> JsonValue:
        policies = _expand_policy_list(policies)
        if not isinstance(policies, dict):
            raise ValueError("expected one `label: {settings}` on each line, with no dashes, or a list of names")
        if not 1 <= len(policies) <= MAX_POLICIES:
            raise ValueError(f"expected from 1 to {MAX_POLICIES} policies, got {len(policies)}")
        _validate_labels([str(label) for label in policies])
        return {str(label): {} if settings is None else settings for label, settings in policies.items()}

    @field_validator("sweep")
    @classmethod
    def _validate_sweep(cls, sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if (count := math.prod(map(len, sweep.values()))) > MAX_SCENARIOS:
            raise ValueError(f"expands to {count:,} combinations; the maximum is {MAX_SCENARIOS:,}")
        for name, values in sweep.items():
            with prefix_errors(name):
                if not values:
                    raise ValueError("expected at least one value")
                _validate_unique(values)
        return sweep

    @field_validator("tests")
    @classmethod
    def _validate_tests(cls, tests: dict[str, Values]) -> dict[str, Values]:
        if len(tests) > MAX_TESTS:
            raise ValueError(f"expected at most {MAX_TESTS} tests, got {len(tests)}")
        _validate_labels(list(tests))
        if "train" in tests:
            raise ValueError("the name 'train' is reserved for the unchanged parameters")
        if name := next((name for name, changes in tests.items() if not changes), None):
            raise ValueError(f"{name}: expected at least one parameter to change")
        return tests

    @model_validator(mode="after")
    def _validate_test_names(self) -> Self:
        if self.test_params and "test" in self.tests:
            raise ValueError("tests: the name 'test' is already used by test_params")
        return self

    @model_validator(mode="after")
    def _validate_reference(self) -> Self:
        if self.reference is not None and self.reference not in self.policies:
            raise ValueError(f"reference: {describe_unknown_name('policy', self.reference, self.policies)}")
        return self


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any ``ValueError`` raised in the block with `location`, a file or a key."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


def iterate_replaced_errors(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, and then each exception that it was raised in place of, as by `prefix_errors`."""
    while error is not None:
        yield error
        error = error.__context__ if error.__suppress_context__ else None


def list_shipped_configs() -> dict[str, Path]:
    """Return the configs that come with the package, by name."""
    package = Path(__file__).parents[1]
    root = package if (package / "configs").is_dir() else package.parent  # inside it in a wheel, beside it in a clone
    return dict(sorted((path.stem, path) for path in root.glob("configs/*.yaml")))


def find_config(name: str) -> Path:
    """Return the file `name`, or else the shipped config of that name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = list_shipped_configs()
    if name.removesuffix(".yaml") in shipped:
        return shipped[name.removesuffix(".yaml")]
    raise ValueError(describe_unknown_name("config", name, [*map(str, path.parent.glob("*.y*ml")), *shipped]))


def read_config(path: Path, assignments: Iterable[str] = ()) -> Config:
    """Return the config in a file, after `assignments` such as ``params.n_robots=16``."""
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise ValueError(f"the file exceeds the maximum size of {MAX_BYTES // 1000} kB")
    document = parse_yaml(text, _ConfigConstructor)
    if not isinstance(document, dict):
        raise ValueError("expected lines of `key: value`, with at least env and policies; `mtc init ENV` writes them")
    if "policies" in document:
        with prefix_errors("policies"):
            document["policies"] = _expand_policy_list(document["policies"])
    return Config.parse(apply_assignments(document, assignments))


def apply_assignments(document: Values, assignments: Iterable[str]) -> Values:
    """Apply assignments such as ``params.n_robots=16`` to `document`, and return it. Values are YAML."""
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not (key.strip() and separator):
            raise ValueError(f"--set takes KEY=VALUE, got {assignment!r}")
        with prefix_errors(f"--set {assignment}"):
            _set_nested_key(document, key.strip(), parse_yaml(value))
    return document


class _ValueConstructor(SafeConstructor):
    """Keeps a date as a string, since in a config it is a label or a file name."""


_ValueConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _ConfigConstructor(_ValueConstructor):
    """Keeps labels as strings: ``3e-4`` and ``007`` are not 0.0003 and 7."""

    def construct_document(self, node: Node) -> Any:
        for key, value in node.value if isinstance(node, MappingNode) else ():
            labels = []
            if key.value in ("policies", "tests") and isinstance(value, MappingNode):
                labels = [label for label, _ in value.value]
            elif key.value == "reference" and not value.tag.endswith(":null"):
                labels = [value]
            for label in labels:
                if isinstance(label, ScalarNode):
                    label.tag = "tag:yaml.org,2002:str"
        return super().construct_document(node)


def parse_yaml(text: bytes | str, constructor: type[_ValueConstructor] = _ValueConstructor) -> Any:
    """Return one YAML 1.2 value, or raise a ``ValueError`` that gives the line."""
    loader = YAML(typ="safe", pure=True)
    loader.Constructor = constructor
    try:
        _validate_yaml_events(YAML(typ="safe", pure=True).parse(text))
        return loader.load(text)
    except MarkedYAMLError as error:
        raise ValueError(_describe_yaml_error(error)) from None
    except YAMLError as error:
        raise ValueError(f"invalid UTF-8 text: {str(error).splitlines()[0]}") from None
    except TypeError:
        raise ValueError("a key must be a name, not a list or a mapping") from None


def _describe_yaml_error(error: MarkedYAMLError) -> str:
    line, message = error.problem_mark.line, str(error.problem)
    prefix, no_break_space, _ = (error.problem_mark.buffer or "").partition("\N{NO-BREAK SPACE}")
    if isinstance(error, DuplicateKeyError):
        message = f"the key {message.split(' with value ')[0].removeprefix('found duplicate key ')} is repeated"
    elif "'\\t'" in message:
        message = "YAML is indented with spaces, not tabs"
    elif no_break_space and prefix.count("\n") in (line - 1, line):
        line, message = prefix.count("\n"), "found a no-break space (U+00A0): replace it with a plain space"
    elif error.context and error.context_mark:
        message = message.removeprefix("but ") + f" ({error.context} on line {error.context_mark.line + 1})"
    return f"line {line + 1}: {message}"


def _validate_yaml_events(stream: Iterable[events.Event]) -> None:
    """Aliases can expand without limit, merges hide repeated keys, and YAML 1.1 reads ``3e-4`` as a string."""
    depth = 0
    for event in stream:
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
        is_merge = isinstance(event, events.ScalarEvent) and event.value == "<<" and not event.style
        if is_merge or isinstance(event, events.AliasEvent):
            message = "aliases (*name) and merges (<<) are not supported: repeat the values"
        elif getattr(event, "tag", None):
            message = "tags (!name) are not supported: quote a string that begins with !"
        elif getattr(event, "version", None) not in (None, (1, 2)):
            message = "configs are YAML 1.2: remove the %YAML line"
        elif depth > MAX_DEPTH:
            message = f"values can be nested at most {MAX_DEPTH} deep"
        else:
            continue
        raise ValueError(f"line {event.start_mark.line + 1}: {message}")


def _set_nested_key(mapping: Values, key: str, value: Any) -> None:
    # A label can contain dots, so the longest existing key takes precedence.
    prefixes = [name for name in mapping if f"{key}.".startswith(f"{name}.")]
    head = max(prefixes, key=lambda name: len(str(name)), default=key.partition(".")[0])
    if str(head) == key:
        mapping[head] = value
        return
    if mapping.get(head) is None:
        mapping[head] = {}
    if not isinstance(mapping[head], dict):
        raise ValueError(f"{head} is not a mapping, so it has no keys")
    _set_nested_key(mapping[head], key.removeprefix(f"{head}."), value)


def _expand_policy_list(policies: JsonValue) -> JsonValue:
    """Convert a list of names to a mapping of policies with no settings."""
    if not (isinstance(policies, list) and all(isinstance(name, str) for name in policies)):
        return policies
    _validate_unique(policies[: MAX_POLICIES + 1])
    return dict.fromkeys(map(str, policies))


def _validate_labels(labels: list[str]) -> None:
    _validate_unique(labels)
    for label in labels:
        if not (label.strip() and label.isprintable() and len(label) <= MAX_LABEL_LENGTH):
            raise ValueError(f"a label must be one line of 1 to {MAX_LABEL_LENGTH} characters, got {label[:100]!r}")


def _validate_unique(values: list[Any]) -> None:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"{value!r} is repeated")
