"""The benchmark's definition, which is data: ``suite-vN.yaml``. A released version's file never changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field

from baselines.experiments.config import Values, parse_yaml
from baselines.experiments.results import TRAIN
from mtc_envs.core.parameters import Checked, describe_unknown_name
from mtc_envs.core.registry import strip_package_prefix

VERSION = 1


class Size(Checked):
    """A quantity in the full benchmark and in the quick one."""

    full: int
    quick: int

    def get_value(self, is_quick: bool) -> int:
        return self.quick if is_quick else self.full


class Anchors(Checked):
    """The baselines whose scores are 0 and 1, and the bound or oracle that is shown beside them."""

    zero: str
    one: str
    oracle: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.zero, self.one, *filter(None, [self.oracle])]


class Shift(Anchors):
    """A test condition: changes to the parameters, under which the learner is evaluated with no further training."""

    params: Values


class Environment(Checked):
    """One training task, and the tests of the same trained policies.

    Attributes:
        metric: The metric that is normalised. It is a mean over episodes.
        steps: The budget of one training run, in steps of the whole environment.
        settings: The anchors' settings, by baseline.
    """

    env: str
    params: Values = Field({})
    metric: str
    steps: Size
    episodes: Size
    anchors: Anchors
    tests: dict[str, Shift] = Field({})
    settings: dict[str, Values] = Field({})


@dataclass(frozen=True)
class BenchmarkTask:
    """The environment that is called `group` in the suite, under one `condition`."""

    group: str
    condition: str
    anchors: Anchors

    @property
    def name(self) -> str:
        return self.group if self.condition == TRAIN else f"{self.group}-{self.condition}"


class BenchmarkSuite(Checked):
    """A version of the benchmark. `seed` is the root of all randomness, and `runs` the number of training runs."""

    version: int
    seed: int
    runs: Size
    environments: dict[str, Environment]

    @classmethod
    def load(cls) -> Self:
        return cls.parse(parse_yaml(Path(__file__).with_name(f"suite-v{VERSION}.yaml").read_bytes()))

    @property
    def tasks(self) -> list[BenchmarkTask]:
        return [
            BenchmarkTask(group, condition, anchors)
            for group, environment in self.environments.items()
            for condition, anchors in {TRAIN: environment.anchors, **environment.tests}.items()
        ]

    def select_tasks(self, names: Iterable[str]) -> list[BenchmarkTask]:
        """Return the tasks with these names or environment ids, in the suite's order, or all if there is no name."""
        selected = set[str]()
        for name in names:
            env_id = strip_package_prefix(name)
            matches = {task.name for task in self.tasks if env_id in (task.name, self.environments[task.group].env)}
            if not matches:
                raise ValueError(describe_unknown_name("task", name, [task.name for task in self.tasks]))
            selected |= matches
        return [task for task in self.tasks if task.name in selected or not selected]
