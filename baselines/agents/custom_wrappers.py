"""The ``wrappers`` setting: Gymnasium vector wrappers and ``VecEnvWrapper`` classes that belong to one agent."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import RunningMeanStd
from stable_baselines3.common import running_mean_std
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

from baselines.agents.bridges import AnyEnvs, convert_to_vec_env, convert_to_vector_env
from baselines.agents.references import Classes, resolve_reference, resolve_references
from baselines.agents.settings import AgentSettings
from baselines.agents.state import Arrays, add_prefix, export_state, import_state, select_prefix

type WrapperSpec = tuple[type[Any], dict[str, Any]]  # a class and its keyword arguments

_RUNNING_MOMENTS = (RunningMeanStd, running_mean_std.RunningMeanStd)
_TRAINING_FLAGS = ("training", "update_running_mean")


def resolve_wrappers(settings: AgentSettings, classes: Classes) -> list[WrapperSpec]:
    """Return the settings' wrappers, innermost first, or raise a ``ValueError`` for one that is not a wrapper."""
    specs: list[WrapperSpec] = []
    for entry in settings.wrappers:
        ((reference, arguments),) = [(entry, {})] if isinstance(entry, str) else entry.items()
        wrapper_class = resolve_reference(reference, classes)
        if not (inspect.isclass(wrapper_class) and issubclass(wrapper_class, VectorWrapper | VecEnvWrapper)):
            raise ValueError(
                f"wrappers: {reference} must be a subclass of gymnasium.vector.VectorWrapper or of "
                "Stable-Baselines3's VecEnvWrapper, which wrap a whole batch of environments"
            )
        specs.append((wrapper_class, resolve_references(arguments, classes)))
    return specs


class WrapperStack:
    """Wrappers applied to `envs`, with access to what they learn.

    That is the ``state_dict`` of a wrapper that has one. Otherwise it is the wrapper's ``RunningMeanStd`` attributes,
    and the numbers and arrays that its constructor sets and training changes.

    Attributes:
        envs: The outermost wrapper.
    """

    def __init__(self, envs: AnyEnvs, specs: Sequence[WrapperSpec], is_training: bool) -> None:
        self._wrappers: list[Any] = []
        for wrapper_class, arguments in specs:
            is_gymnasium = issubclass(wrapper_class, VectorWrapper)
            inner = convert_to_vector_env(envs) if is_gymnasium else convert_to_vec_env(envs, is_training)
            try:
                envs = wrapper_class(inner, **arguments)
            except (TypeError, ValueError, AssertionError) as error:
                raise ValueError(f"wrappers: {wrapper_class.__name__}: {error}") from error
            self._wrappers.append(envs)
            for flag in () if is_training else _TRAINING_FLAGS:
                if flag in vars(envs) or hasattr(type(envs), flag):
                    setattr(envs, flag, False)
        self.envs = envs
        self._initial_values = [
            {name: np.array(getattr(owner, attribute)) for name, owner, attribute in _iterate_numbers(wrapper)}
            for wrapper in self._wrappers
        ]

    def get_statistics(self) -> Arrays:
        """Return copies of what the wrappers have learned, under the prefix of each one's index."""
        statistics: Arrays = {}
        for index, (wrapper, initial_values) in enumerate(zip(self._wrappers, self._initial_values, strict=True)):
            learned = export_state(wrapper) if _has_state_dict(wrapper) else _get_learned(wrapper, initial_values)
            statistics |= add_prefix(str(index), learned)
        return statistics

    def load_statistics(self, statistics: Arrays) -> None:
        """Restore the result of `get_statistics`, except arrays whose shape depends on the number of environments."""
        for index, wrapper in enumerate(self._wrappers):
            arrays = select_prefix(str(index), statistics)
            if _has_state_dict(wrapper):
                import_state(wrapper, arrays)
                continue
            for name, owner, attribute in list(_iterate_numbers(wrapper)):
                if name in arrays and np.shape(getattr(owner, attribute)) in ((), arrays[name].shape):
                    is_array = arrays[name].ndim or isinstance(getattr(owner, attribute), np.ndarray)
                    setattr(owner, attribute, arrays[name].copy() if is_array else arrays[name].item())


class AgentRows(VectorWrapper):
    """Presents each agent of a batch of teams as one environment, as a shared policy's wrappers saw it in training."""

    def __init__(self, env: VectorEnv[Any, Any, Any], observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(env)
        self._agent_count = np.prod(env.single_observation_space.shape or ()) // np.prod(observation_space.shape or ())
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)

    @property
    def num_envs(self) -> int:  # type: ignore[override]
        return int(self.env.num_envs * self._agent_count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return np.reshape(self.env.reset(seed=seed, options=options)[0], (self.num_envs, -1)), {}

    def step(self, actions: Any) -> Any:
        observations, *outcomes, _ = self.env.step(np.reshape(actions, self.env.action_space.shape or ()))
        rows = (np.repeat(values, self._agent_count) for values in outcomes)
        return np.reshape(observations, (self.num_envs, -1)), *rows, {}


def find_action_masks(envs: Any) -> Callable[[], np.ndarray] | None:
    """Return the outermost ``action_masks`` of a wrapper or of external environments, as a function for the batch."""
    if hasattr(type(envs), "action_masks"):
        return envs.action_masks
    if isinstance(envs, DummyVecEnv | SyncVectorEnv):
        if not envs.envs[0].has_wrapper_attr("action_masks"):
            return None
        return lambda: np.stack([env.get_wrapper_attr("action_masks")() for env in envs.envs])
    inner = next((vars(envs)[name] for name in ("venv", "env") if name in vars(envs)), None)
    return None if inner is None else find_action_masks(inner)


def _has_state_dict(wrapper: object) -> bool:
    return hasattr(type(wrapper), "state_dict")  # a VecEnvWrapper's instance would also find an inner wrapper's


def _get_learned(wrapper: object, initial_values: Mapping[str, np.ndarray]) -> Arrays:
    learned = {}
    for name, owner, attribute in _iterate_numbers(wrapper):
        value, initial_value = np.array(getattr(owner, attribute)), initial_values.get(name)
        is_comparable = initial_value is not None and initial_value.shape in ((), value.shape)
        if owner is not wrapper or (is_comparable and not np.array_equal(value, initial_values[name])):
            learned[name] = value
    return learned


def _iterate_numbers(owner: object, prefix: str = "") -> Iterator[tuple[str, object, str]]:
    """Yield the path, the owner and the name of each numeric attribute, those of running moments included."""
    for name, value in vars(owner).items():
        if isinstance(value, _RUNNING_MOMENTS):
            yield from _iterate_numbers(value, f"{prefix}{name}/")
        elif isinstance(value, dict) and all(isinstance(item, _RUNNING_MOMENTS) for item in value.values()):
            for key, item in value.items():
                yield from _iterate_numbers(item, f"{prefix}{name}/{key}/")
        elif isinstance(value, np.ndarray | np.number | int | float) and np.asarray(value).dtype.kind in "iuf":
            yield prefix + name, owner, name
