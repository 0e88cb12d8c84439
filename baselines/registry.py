"""What each environment is compared with. The runner and the report learn about a problem from here alone."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from baselines.policy import Baseline, Random
from baselines.task import CreditAssignment, Task
from mtc_envs.core.metrics import Metric
from mtc_envs.core.parameters import describe_unknown_name
from mtc_envs.core.registry import strip_package_prefix
from mtc_envs.core.streams import derive_seed

if TYPE_CHECKING:
    from baselines.plotting import Case, Chart

# A suite, or its "module:name" so that it is imported only when needed.
SUITES: dict[str, Suite | str] = {
    "mtc/AlarmChannel-v0": "baselines.alarm.suite:CHANNEL",
    "mtc/AlarmRelay-v0": "baselines.alarm.suite:RELAY",
    "mtc/UplinkGrant-v0": "baselines.grant.suite:GRANT",
    "mtc/UplinkGrantOnline-v0": "baselines.grant.suite:ONLINE",
    "mtc/RandomAccess-v0": "baselines.random_access.suite:RANDOM_ACCESS",
    "mtc/RobotEnergy-v0": "baselines.robot.suite:ENERGY",
    "mtc/RobotTeam-v0": "baselines.robot.suite:TEAM",
    "mtc/RobotBattery-v0": "baselines.robot.suite:BATTERY",
}


class ActionMap(NamedTuple):
    """An agent's output space, and the function from a batch of its outputs to the environment's actions."""

    space: Space[Any]
    decode: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ActionDecoder:
    """Like an `ActionMap` for a shared policy, but decoded for a whole team at once, given its observation.

    Args:
        size: The number of outputs for each agent, each in [-1, 1].
        decode: ``decode(outputs, observations, params)`` returns the actions. All three arrays have a row for each
            team, with its agents concatenated.
    """

    size: int
    decode: Callable[[np.ndarray, np.ndarray, Any], np.ndarray]

    @property
    def output_space(self) -> Box:
        return Box(-1.0, 1.0, (self.size,), np.float32)


@dataclass(frozen=True)
class Suite:
    """One environment's baselines, agent defaults and figures.

    Args:
        baselines: Classes by name. ``random`` is always added.
        paper: The name of the paper's algorithm, from which paired differences are taken.
        verdict: The metric on which a comparison is decided.
        agents: For each algorithm's name or reference, the settings that override its general defaults.
        adjust_agent: ``adjust_agent(algorithm, settings, params)`` returns overrides of `agents` for one task.
        features: Functions of a batch of observations that an agent may take as its input. Stored agents refer to
            them by name, so a released function never changes.
        potentials: Functions of observations and parameters with which an agent may shape its rewards in training.
        training_rewards: Functions ``(info, params)`` of the step info that may replace the reward in training.
        credit_assignments: Functions ``(simulator, actions)`` that return a training reward for each device after a
            step, shape (num_envs, n_devices).
        action_maps: Other parameterisations of the action. Like features, a released one never changes.
        action_decoders: The same for parameterisations that depend on a whole team's outputs and observations.
        study: ``study(policy, task, seeds)`` returns further columns for an experiment's episodes.
        study_metrics: The declarations of those columns.
        tally: ``tally(simulator)`` returns arrays, such as histograms, summed over a finished batch, for the figures.
        charts: A function, or its ``"module:name"``, that takes an experiment's cases and yields the figures.
    """

    baselines: Mapping[str, type[Baseline]] = field(default_factory=dict)
    paper: str | None = None
    verdict: str = "return"
    agents: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    features: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    potentials: Mapping[str, Callable[[np.ndarray, Any], np.ndarray]] = field(default_factory=dict)
    action_decoders: Mapping[str, ActionDecoder] = field(default_factory=dict)
    study: Callable[[Any, Task, list[int]], dict[str, np.ndarray]] | None = None
    study_metrics: tuple[Metric, ...] = ()
    tally: Callable[[Any], dict[str, np.ndarray]] | None = None
    charts: Callable[[list[Case]], Iterable[Chart]] | str | None = None
    training_rewards: Mapping[str, Callable[..., np.ndarray]] = field(default_factory=dict)
    credit_assignments: Mapping[str, CreditAssignment] = field(default_factory=dict)
    action_maps: Mapping[str, ActionMap] = field(default_factory=dict)
    adjust_agent: Callable[[str, Any, Any], Mapping[str, Any]] | None = None

    @property
    def has_study_verdict(self) -> bool:
        """Whether the verdict's metric is one that `study` computes."""
        return any(metric.name == self.verdict for metric in self.study_metrics)

    def get_baselines(self) -> dict[str, type[Baseline]]:
        return {"random": Random, **self.baselines}

    def get_baseline(self, name: str) -> type[Baseline]:
        classes = self.get_baselines()
        if name not in classes:
            raise ValueError(describe_unknown_name("baseline", name, classes))
        return classes[name]

    def draw(self, cases: list[Case]) -> Iterable[Chart]:
        charts = resolve_name(self.charts) if isinstance(self.charts, str) else self.charts
        return charts(cases) if charts else ()


def get_suite(env_id: str) -> Suite:
    """Return an environment's suite. One that has none gets ``random`` and the agents' general defaults."""
    suite = SUITES.get(strip_package_prefix(env_id), Suite())
    return resolve_name(suite) if isinstance(suite, str) else suite


def build_baseline(name: str, task: Task, settings: Mapping[str, Any], seed: int = 0) -> Baseline:
    """Return the baseline called `name` for a validated task, as `make_policy` does."""
    baseline = get_suite(task.env_id).get_baseline(name)
    return baseline(task, baseline.Settings.parse(settings), derive_seed(seed, "fitting"))


def make_policy(name: str, env_id: str, params: Mapping[str, Any] | None = None, seed: int = 0, **settings: Any) -> Any:
    """Make a baseline. One that learns from history is fitted here, on episodes that ``evaluate`` never uses.

    Args:
        name: A name that ``mtc list`` shows for the environment.
        env_id: A Gymnasium id.
        params: The keyword arguments of ``gym.make``.
        seed: The seed of the baseline's random draws and of the episodes that it is fitted to.
        **settings: The baseline's settings.

    Returns:
        A ``Policy``, which has Stable-Baselines3's ``predict``, or an ``Oracle``, which only ``evaluate`` can run.

    Raises:
        ValueError: `name`, `env_id`, a parameter or a setting is invalid.
    """
    return build_baseline(name, Task.create(env_id, params), settings, seed)
