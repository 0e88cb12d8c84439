"""An environment id with its parameters: a native one, or any other that is registered with Gymnasium."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self, get_args

import gymnasium as gym
import numpy as np
from pydantic import ImportString

from baselines.randomization import ValueSpace
from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.metrics import Metric
from mtc_envs.core.parameters import Parameters, Purpose, describe_unknown_name
from mtc_envs.core.registry import get_simulator_class, is_native, strip_package_prefix
from mtc_envs.core.simulator import Simulator, TeamSimulator
from mtc_envs.core.streams import derive_seed
from mtc_envs.core.threads import validate_thread_count

type CreditAssignment = Callable[[Any, np.ndarray], np.ndarray]

_EXTERNAL_BATCH_SIZE = 64
_MAX_DRAW_ATTEMPTS = 100


@dataclass(frozen=True)
class Task:
    """What a policy is made for and evaluated on.

    Attributes:
        env_id: The Gymnasium id.
        params: The validated ``Parameters`` of a native environment, or the keyword arguments of an external one.
        reward: The function of the step info that replaces a native environment's reward, if any.
        randomize: The distribution of the parameters that `draw` changes for training and fitting, if any.
        size_names: Those of these parameters that change the size of a team.
        credit: In training, the function of the simulator and the actions that gives each device's reward, if any.
    """

    env_id: str
    params: Any
    reward: RewardFunction | None = None
    randomize: ValueSpace | None = None
    size_names: tuple[str, ...] = ()
    credit: CreditAssignment | None = None

    @classmethod
    def create(
        cls,
        env_id: str,
        params: Mapping[str, Any] | Parameters | None = None,
        reward: RewardFunction | None = None,
        randomize: Mapping[str, Any] | None = None,
    ) -> Self:
        """Validate an id and its parameters. ``"module:Id"`` imports the module that registers the id.

        `params` are the keyword arguments of ``gym.make``, so they may hold ``reward`` and ``step_info`` too.
        `randomize` holds a list of values or a range for each parameter that is drawn at random in training.
        """
        if not isinstance(env_id, str):
            raise TypeError(f"expected an environment's id, such as 'mtc/UplinkGrant-v0', got {env_id!r}")
        module_name, _, name = strip_package_prefix(env_id).rpartition(":")
        if module_name:
            import_module(module_name)
        if name not in gym.registry:
            raise ValueError(describe_unknown_name("environment", name, gym.registry))
        if not is_native(name):
            if reward is not None:
                raise ValueError(f"reward needs an environment with step info, and {env_id} is not a native one")
            return cls(env_id, dict(params or {})).with_randomize(randomize)
        if isinstance(params, Mapping):
            reward = reward or params.get("reward")
            params = {key: value for key, value in params.items() if key not in ("reward", "step_info")}
        return cls(name, get_simulator_class(name).Params.parse(params), reward).with_randomize(randomize)

    @property
    def is_native(self) -> bool:
        return is_native(self.env_id)

    @property
    def is_team(self) -> bool:
        return self.is_native and issubclass(get_simulator_class(self.env_id), TeamSimulator)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The declared metrics. An external environment declares none, though it may report some."""
        return get_simulator_class(self.env_id).metrics if self.is_native else ()

    def for_purpose(self, purpose: Purpose) -> Self:
        """Return the task for one stage of a comparison."""
        return replace(self, params=self.params.for_purpose(purpose)) if self.is_native else self

    def with_randomize(self, entries: Mapping[str, Any] | None) -> Self:
        """Return the task with a validated `randomize`, or raise a ``ValueError``."""
        if not entries:
            return self
        try:
            if not isinstance(entries, Mapping):
                raise ValueError(f"expected a list or a range for each parameter, got {entries!r}")
            fields = type(self.params).model_fields if self.is_native else {}
            space = ValueSpace.parse(entries, {name: field.annotation for name, field in fields.items()})
            size_names = {name for values in space.iterate_extremes() if self._changes_size(values) for name in values}
        except ValueError as error:
            raise type(error)(f"randomize: {error}") from None
        return replace(self, randomize=space, size_names=tuple(sorted(size_names)))

    def validate_randomized_spaces(self, shared: bool) -> None:
        """Raise a ``ValueError`` if `randomize` changes the spaces of a policy that is or is not `shared`."""
        if self.size_names and not shared:
            raise ValueError(
                f"randomize: {' and '.join(self.size_names)} changes the number of agents, which needs shared: true"
            )

    def validate_thread_count(self, thread_count: Any) -> None:
        """Raise a ``ValueError`` unless a batch of this task can be divided among `thread_count` threads."""
        if validate_thread_count(thread_count) > 1 and not self.is_native:
            raise ValueError(f"num_threads needs a native environment, and {self.env_id} is not one")

    def draw(self, seed: int, index: int, size_values: Mapping[str, Any] | None = None) -> Self:
        """Return the task of one draw from `randomize`, or this task if it has none.

        The team keeps its size, unless `size_values` sets parameters among `size_names`. A combination of values that
        the environment rejects is drawn again.
        """
        if self.randomize is None:
            return self
        rng = np.random.default_rng(derive_seed(seed, "randomize", index))
        for _ in range(_MAX_DRAW_ATTEMPTS):
            values = {name: value for name, value in self.randomize.sample(rng).items() if name not in self.size_names}
            try:
                return self._with_params(values | dict(size_values or {}))
            except ValueError as error:
                cause = error
        raise ValueError(f"randomize: {_MAX_DRAW_ATTEMPTS} draws in a row were invalid, the last because {cause}")

    def make_simulator(self, batch_size: int) -> Simulator[Any]:
        """Return a batch of a native environment."""
        simulator = get_simulator_class(self.env_id)(self.params, batch_size)
        simulator.set_reward_function(self.reward)
        return simulator

    def make_env(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        """Return one Gymnasium environment."""
        arguments = self.params.get_overrides() | {"reward": self.reward} if self.is_native else self.params
        return gym.make(self.env_id, **(arguments | {"render_mode": render_mode} if render_mode else arguments))

    def get_spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """Return one environment's observation space and action space."""
        if self.is_native:
            return get_simulator_class(self.env_id).spaces(self.params)
        with closing(self.make_env()) as env:
            return env.observation_space, env.action_space

    def get_agent_spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """Return one agent's spaces, or raise a ``ValueError`` if the environment is not a team."""
        if not self.is_team:
            raise ValueError(f"{self.env_id} has a single agent, so there is no policy to share")
        simulator_class: Any = get_simulator_class(self.env_id)
        return simulator_class.agent_spaces(self.params)

    def get_max_batch_size(self, memory_bytes: int) -> int:
        """Return the number of environments that fit in about `memory_bytes`, and at least 1."""
        if not self.is_native:
            return _EXTERNAL_BATCH_SIZE
        return max(1, memory_bytes // get_simulator_class(self.env_id).lane_bytes(self.params))

    def _with_params(self, values: Mapping[str, Any]) -> Self:
        params = self.params.replace(**values) if self.is_native else {**self.params, **values}
        return replace(self, params=params, randomize=None, size_names=())

    def _changes_size(self, values: Mapping[str, Any]) -> bool:
        """Return whether one parameter's value changes the team's size. Raise if one policy could not act under it."""
        ((name, value),) = values.items()
        if name == "trace_part":
            raise ValueError("trace_part cannot be drawn, since it keeps training off the part that is evaluated")
        changed = self._with_params(values)
        if self.is_native and changed.params.get_encoding() != self.params.get_encoding():
            raise ValueError(f"{name}={value!r} changes the meaning of observations or actions")
        try:
            is_same_size = changed.get_spaces() == self.get_spaces()
        except TypeError as error:  # an external environment's unknown keyword
            raise ValueError(f"{name}: {error}") from None
        if not (is_same_size or (self.is_team and changed.get_agent_spaces() == self.get_agent_spaces())):
            raise ValueError(f"{name}={value!r} changes the observation space or the action space")
        return not is_same_size


def list_function_parameters(env_id: str) -> list[str]:
    """Return the names of a native environment's parameters whose validation imports the code that a string names."""
    fields = get_simulator_class(env_id).Params.model_fields if is_native(env_id) else {}
    return [name for name, field in fields.items() if _has_import_string([field.annotation, *field.metadata])]


def _has_import_string(annotations: Iterable[Any]) -> bool:
    return any(ImportString in (item, type(item)) or _has_import_string(get_args(item)) for item in annotations)
