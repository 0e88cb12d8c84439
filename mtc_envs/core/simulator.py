"""The batched simulator: the one interface between a problem's kernels and every adapter."""

import copy
import reprlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from mtc_envs.core.array_specs import ArraySpec, RewardFunction, call_reward_function, make_record_dtype, split_fields
from mtc_envs.core.compilation import bind_signature
from mtc_envs.core.dynamics import COUNTERS, NO_STEP_LIMIT, Dynamics, EpisodeState, validate_actions
from mtc_envs.core.metrics import Metric
from mtc_envs.core.parameters import Parameters
from mtc_envs.core.threads import SERIAL_SCHEDULE, BatchRunner, validate_thread_count

MAX_BATCH_SIZE = 1_000_000
MAX_BATCH_BYTES = 16 * 2**30
_BLOCK_COMPONENT_COUNT = 256  # of the actions in a block of environments: enough for vector instructions, and in cache
_NO_FLOAT32_ACTIONS, _NO_FLOAT64_ACTIONS = np.empty(0, np.float32), np.empty(0)


class Simulator[P: Parameters](ABC):
    """A batch of independent episodes of one problem.

    A subclass sets the class attributes and implements `spaces` and `allocate`.

    Args:
        params: The validated parameters.
        n_lanes: The number of environments in the batch.
        step_limit: The number of steps after which an episode is truncated. None and -1 set no limit.

    Attributes:
        Params: The class of `params`.
        dynamics: The kernels.
        metrics: The declarations of the values that the ``measure`` kernel returns.
        picture: The ``mtc_envs.core.picture.Picture`` that renders an environment, as ``"module:Class"``.
        state: The result of `allocate`.

    Raises:
        ValueError: `n_lanes` or `step_limit` is out of range, or the batch would exceed ``MAX_BATCH_BYTES``.
    """

    Params: ClassVar[type[Parameters]]
    dynamics: ClassVar[Dynamics]
    metrics: ClassVar[tuple[Metric, ...]]
    picture: ClassVar[str | None] = None

    def __init__(self, params: P, n_lanes: int = 1, step_limit: int | None = None) -> None:
        validate_batch_size(n_lanes)
        self.params, self.n_lanes = params, int(n_lanes)
        self.observation_space, self.action_space = self.spaces(params)
        required_bytes = self.n_lanes * self.lane_bytes(params)
        if required_bytes > MAX_BATCH_BYTES:
            raise ValueError(
                f"{n_lanes:,} environments of this size need {required_bytes / 2**30:,.0f} GiB; "
                f"the limit for one batch is {MAX_BATCH_BYTES // 2**30} GiB"
            )
        self.state = self.allocate()
        action_bounds = _get_action_bounds(self.action_space)
        action_size = action_bounds.shape[1]
        block_size = max(1, _BLOCK_COMPONENT_COUNT // action_size)
        self.episode_state = EpisodeState(
            counters=np.zeros(self.n_lanes, COUNTERS),
            metrics=np.zeros((len(self.metrics), self.n_lanes)),
            action_bounds=np.tile(action_bounds, block_size),
            actions=np.zeros(block_size * action_size),
            action_size=action_size,
            is_discrete=not isinstance(self.action_space, spaces.Box),
            step_limit=NO_STEP_LIMIT,
        )
        self.episode_state.counters["has_ended"] = True
        self.set_step_limit(step_limit)
        self._has_reset, self._thread_count = False, 1
        self._reward_function: RewardFunction | None = None
        self._observation_size = self.observation_space.shape[0]
        self._action_shape: tuple[int, ...] = self.action_space.shape or ()
        self._batch_action_shape = (self.n_lanes, *self._action_shape)
        self._metric_names = [metric.name for metric in self.metrics]

    @classmethod
    @abstractmethod
    def spaces(cls, params: P) -> tuple[spaces.Box, spaces.Space[Any]]:
        """Return one environment's observation space, which is flat and float32, and its action space."""

    @abstractmethod
    def allocate(self) -> Any:
        """Return the state that the kernels work on: a named tuple of arrays, none of which is a view of another."""

    @classmethod
    def lane_bytes(cls, params: P) -> int:
        """Return the approximate memory of one environment in bytes, by which batches are sized and limited."""
        return 1024

    @classmethod
    def get_observation_fields(cls, params: P) -> Sequence[ArraySpec]:
        """Return the consecutive parts of an observation, which `split_observation` separates."""
        return [ArraySpec("observation", "The whole observation", cls.spaces(params)[0].shape)]

    @classmethod
    def get_info_fields(cls, params: P) -> Sequence[ArraySpec]:
        """Return the fields that the ``record`` kernel writes. Those named ``reward_*`` sum to the reward."""
        return []

    def apply_options(self, options: Mapping[str, Any], mask: np.ndarray) -> None:  # noqa: B027
        """Validate a reset's `options` and store them for the environments in `mask`. Unknown keys are ignored."""

    def set_step_limit(self, step_limit: int | None) -> None:
        """Truncate episodes after `step_limit` steps. None and -1 set no limit."""
        if step_limit not in (None, -1) and not (isinstance(step_limit, int | np.integer) and step_limit > 0):
            raise ValueError(f"max_episode_steps must be a positive integer, got {step_limit!r}")
        self.episode_state = self.episode_state._replace(step_limit=int(step_limit or NO_STEP_LIMIT))
        vars(self).pop("_runner", None)

    def set_thread_count(self, thread_count: int) -> None:
        """Divide the batch among `thread_count` threads. The results do not depend on their number."""
        self._thread_count = min(validate_thread_count(thread_count), self.n_lanes)
        vars(self).pop("_runner", None)

    def set_reward_function(self, reward: RewardFunction | None) -> None:
        """Replace the reward by a function of `get_step_info`'s arrays, or restore it with None."""
        if reward is not None:
            if not callable(reward):
                raise ValueError(f"reward must be a function of the step info, got {reprlib.repr(reward)}")
            self.require_step_info()
        self._reward_function = reward

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        """Start the next episode in some or all environments.

        Args:
            seed: One seed for each environment, or an integer that gives environment i ``seed + i``. With None, an
                environment continues its sequence of episodes.
            options: The argument of `apply_options`.
            mask: The environments to reset, as booleans of shape (num_envs,). By default all.

        Returns:
            All environments' observations, shape (num_envs, observation_size).

        Raises:
            ValueError: `seed`, `options` or `mask` is invalid.
            ResetNeeded: The first reset leaves out an environment.
        """
        if mask is None:
            mask = self._full_mask
        else:
            mask = np.asarray(mask, order="C")
            if mask.shape != (self.n_lanes,) or mask.dtype != bool:
                raise ValueError(f"a reset mask must hold {self.n_lanes} booleans, got {reprlib.repr(mask)}")
            if not (self._has_reset or mask.all()):
                raise ResetNeeded("the first reset must include all the environments")
        seeds, counters = None if seed is None else self._get_seeds_by_index(seed, mask), self.episode_state.counters
        if options:
            self.apply_options(options, mask)
        if not self._has_reset:  # not in the constructor, whose seeds all copies of the simulator would share
            counters["seed"] = secrets.randbits(62) + np.arange(self.n_lanes)
        if seeds:
            counters["seed"][list(seeds)] = np.array(list(seeds.values()), np.uint64)
            counters["next_episode"][list(seeds)] = 0
        observations = np.empty((self.n_lanes, self._observation_size), np.float32)
        self._run_loop(self._reset_batch, mask, observations)
        self._has_reset = True
        return observations

    def step(self, actions: Any, autoreset: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        """Step every environment.

        Args:
            actions: Shape (num_envs, *action_shape). An environment whose episode has ended ignores its action.
            autoreset: Whether such an environment starts its next episode, instead of staying as it is.

        Returns:
            Observations of shape (num_envs, observation_size); rewards, terminations and truncations of shape
            (num_envs,); and the number of episodes that ended.

        Raises:
            ValueError: An action is invalid. The state is then unchanged.
            ResetNeeded: `reset` has not been called.
        """
        if not self._has_reset:
            raise ResetNeeded("call reset() before step()")
        n, episode_state = self.n_lanes, self.episode_state
        is_float32 = type(actions) is np.ndarray and actions.dtype.char == "f" and actions.dtype.isnative
        if is_float32 and not episode_state.is_discrete and actions.shape == self._batch_action_shape:
            values = actions.ravel()  # not converted here: the threads do that, one environment at a time
            validate, typed_values = self._validate_float32_actions, (values, _NO_FLOAT64_ACTIONS)
        else:
            values = self._copy_actions(actions, self._batch_action_shape)
            validate, typed_values = self._validate_float64_actions, (_NO_FLOAT32_ACTIONS, values)
        if not validate(values, episode_state.action_bounds, episode_state.is_discrete):
            self._raise_invalid_action(actions)
        observations = np.empty((n, self._observation_size), np.float32)
        rewards, terminated, truncated = np.empty(n), np.empty(n, bool), np.empty(n, bool)
        running_mask = None if self._reward_function is None else ~self.ended_mask
        ended_count = self._run_loop(
            self._step_batch, *typed_values, autoreset, observations, rewards, terminated, truncated
        )
        if running_mask is not None:
            rewards = self._compute_custom_rewards(running_mask)
        return observations, rewards, terminated, truncated, ended_count

    def step_single(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Step a batch of one, with the arguments and results of Gymnasium's ``Env.step``."""
        flat_action = self._copy_actions(action, self._action_shape)
        observation = np.empty(self._observation_size, np.float32)
        is_taken, reward, terminated, truncated = self._step_single(
            self.state, self.episode_state, flat_action, observation
        )
        if not is_taken:
            if self.ended_mask[0]:
                raise ResetNeeded("no episode is running: call reset() before step()")
            self._raise_invalid_action(action)
        if self._reward_function is not None:
            reward = self._compute_custom_rewards(self._full_mask).item()
        if terminated or truncated:
            metrics = {name: values.item() for name, values in self.get_metrics().items()}
            return observation, reward, terminated, truncated, {"metrics": metrics}
        return observation, reward, terminated, truncated, {}

    @property
    def ended_mask(self) -> np.ndarray:
        """Whether each environment's episode has ended, shape (num_envs,)."""
        return self.episode_state.counters["has_ended"].copy()

    def get_metrics(self) -> dict[str, np.ndarray]:
        """Return each metric, shape (num_envs,): the episode's value where it has ended, and zero elsewhere."""
        values = self.episode_state.metrics.copy()
        return {name: values[row] for row, name in enumerate(self._metric_names)}

    def get_step_info(self) -> dict[str, np.ndarray]:
        """Return the `get_info_fields` of the last step or reset, as new arrays with leading dimension num_envs."""
        records = np.zeros(self.n_lanes, self._info_dtype)
        self._record_batch(self.state, records)
        return {name: records[name] for name in self._info_dtype.names or ()}

    def split_observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        """Separate an observation into its named parts.

        Args:
            observation: One observation or a batch, shape (..., observation_size).

        Returns:
            For each of `get_observation_fields`, a view of shape (..., *field.shape).

        Raises:
            ValueError: The last dimension is not the observation's size.
        """
        return split_fields(observation, self.get_observation_fields(self.params))

    def require_episode(self) -> None:
        """Raise ``ResetNeeded`` unless `reset` has been called."""
        if not self._has_reset:
            raise ResetNeeded("there is no episode yet: call reset() first")

    def require_step_info(self) -> None:
        """Raise a ``ValueError`` unless the simulator has a ``record`` kernel."""
        if self.dynamics.record_batch is None:
            raise ValueError(f"step_info and reward need a record kernel, and {type(self).__name__} has none")

    def _copy_actions(self, actions: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Return a flat float64 copy in a reused buffer. Raise a ``ValueError`` unless they are numbers of `shape`."""
        try:
            values = np.asarray(actions)
            if values.dtype.kind not in "biuf":
                raise TypeError(f"its dtype is {values.dtype}")
        except (TypeError, ValueError, RuntimeError) as error:
            message = f"an action must be numbers of shape {shape}, got {reprlib.repr(actions)}: {error}"
            raise ValueError(message) from None
        if values.shape != shape:
            raise ValueError(f"an action must have shape {shape}, got {values.shape}")
        buffer, flat_buffer = self._action_buffers
        buffer[...] = values
        return flat_buffer

    def _run_loop(self, loop: Callable[..., int], *arguments: Any) -> int:
        if self._thread_count == 1:
            return loop(self.state, self.episode_state, SERIAL_SCHEDULE, *arguments)
        return self._runner.run(loop, *arguments)

    def _compute_custom_rewards(self, running_mask: np.ndarray) -> np.ndarray:
        return call_reward_function(self._reward_function, self.get_step_info(), running_mask, [(self.n_lanes,)])

    def _get_seeds_by_index(self, seed: int | Sequence[int | None], mask: np.ndarray) -> dict[int, int]:
        if isinstance(seed, Sequence | np.ndarray):
            seeds = [None if value is None else validate_seed(value) for value in seed]
        else:
            seeds = list(range(validate_seed(seed), int(seed) + self.n_lanes))
        if len(seeds) != self.n_lanes:
            raise ValueError(f"expected {self.n_lanes} seeds, got {len(seeds)}")
        return {index: value % 2**64 for index, value in enumerate(seeds) if value is not None and mask[index]}

    def _raise_invalid_action(self, action: Any) -> NoReturn:
        is_discrete = self.episode_state.is_discrete
        requirement = f"must be integers within {self.action_space}" if is_discrete else "must not contain NaN"
        raise ValueError(f"an action {requirement}, got {reprlib.repr(np.asarray(action).tolist())}")

    @cached_property
    def _full_mask(self) -> np.ndarray:
        return np.ones(self.n_lanes, bool)

    @cached_property
    def _action_buffers(self) -> tuple[np.ndarray, np.ndarray]:
        buffer = np.empty(self._batch_action_shape)
        return buffer, buffer.ravel()

    @cached_property
    def _info_dtype(self) -> np.dtype:
        return make_record_dtype(self.get_info_fields(self.params))

    @cached_property
    def _runner(self) -> BatchRunner:
        probe = type(self)(self.params, 2 if self.n_lanes != 2 else 3)
        states, probe_states = (self.state, self.episode_state), (probe.state, probe.episode_state)
        return BatchRunner(self.n_lanes, self._thread_count, states, probe_states)

    @cached_property
    def _validate_float32_actions(self) -> Callable[..., Any]:
        return bind_signature(validate_actions, _NO_FLOAT32_ACTIONS, self.episode_state.action_bounds, True)

    @cached_property
    def _validate_float64_actions(self) -> Callable[..., Any]:
        return bind_signature(validate_actions, _NO_FLOAT64_ACTIONS, self.episode_state.action_bounds, True)

    @cached_property
    def _reset_batch(self) -> Callable[..., Any]:
        arguments = self._full_mask, np.empty((1, 1), np.float32)
        return bind_signature(self.dynamics.reset_batch, self.state, self.episode_state, SERIAL_SCHEDULE, *arguments)

    @cached_property
    def _step_batch(self) -> Callable[..., Any]:
        inputs = self.state, self.episode_state, SERIAL_SCHEDULE, _NO_FLOAT32_ACTIONS, _NO_FLOAT64_ACTIONS, True
        outputs = np.empty((1, 1), np.float32), np.empty(1), self._full_mask, self._full_mask
        return bind_signature(self.dynamics.step_batch, *inputs, *outputs)

    @cached_property
    def _step_single(self) -> Callable[..., Any]:
        if self.n_lanes != 1:
            raise ValueError(f"step_single needs a batch of one, got {self.n_lanes} environments: use step")
        arguments = np.empty(1), np.empty(1, np.float32)
        return bind_signature(self.dynamics.step_single, self.state, self.episode_state, *arguments)

    @cached_property
    def _record_batch(self) -> Callable[..., Any]:
        self.require_step_info()
        return bind_signature(self.dynamics.record_batch, self.state, np.zeros(1, self._info_dtype))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out cached properties, among which is machine code."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Copy the arrays that kernels write to: joblib and Ray deliver large ones read-only."""
        vars(self).update(attributes)
        self.state, self.episode_state = copy.deepcopy((self.state, self.episode_state))


class TeamSimulator[P: Parameters](Simulator[P]):
    """A simulator whose observation and action are the concatenations of those of identical agents.

    Attributes:
        agent_name: The prefix of the agents' names in PettingZoo.
    """

    agent_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def agent_spaces(cls, params: P) -> tuple[spaces.Box, spaces.Space[Any]]:
        """Return one agent's observation space and action space."""

    @abstractmethod
    def agent_rewards(self) -> np.ndarray:
        """Return each agent's default reward for the last step, as a new array of shape (num_envs, n_agents)."""

    @classmethod
    def get_observation_fields(cls, params: P) -> Sequence[ArraySpec]:
        """Return the consecutive parts of one agent's observation."""
        return [ArraySpec("observation", "An agent's whole observation", cls.agent_spaces(params)[0].shape)]

    @cached_property
    def n_agents(self) -> int:
        return self._observation_size // self.agent_spaces(self.params)[0].shape[0]

    def combine_rewards(self, agent_rewards: np.ndarray) -> np.ndarray:
        """Return the single controller's rewards, shape (num_envs,), for the agents' (num_envs, n_agents)."""
        return agent_rewards.mean(axis=1)

    def get_agent_rewards(self) -> np.ndarray:
        """Return `agent_rewards`, or those of the custom reward function if one is set."""
        return self.agent_rewards() if self._reward_function is None else self._custom_agent_rewards

    def split_observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        """Also accept one agent's observation. The parts of the team's have an agent axis before the field's."""
        observation = np.asarray(observation)
        if observation.shape[-1:] == (self._observation_size,):
            observation = observation.reshape(*observation.shape[:-1], self.n_agents, -1)
        return super().split_observation(observation)

    def _compute_custom_rewards(self, running_mask: np.ndarray) -> np.ndarray:
        """A reward for each environment is shared by all its agents."""
        shapes = [(self.n_lanes,), (self.n_lanes, self.n_agents)]
        rewards = call_reward_function(self._reward_function, self.get_step_info(), running_mask, shapes)
        self._custom_agent_rewards = np.broadcast_to(rewards.reshape(self.n_lanes, -1), shapes[1]).copy()
        return rewards if rewards.ndim == 1 else self.combine_rewards(rewards)


def validate_batch_size(batch_size: Any) -> None:
    """Raise a ``ValueError`` unless `batch_size` is an integer from 1 to ``MAX_BATCH_SIZE``."""
    if not isinstance(batch_size, int | np.integer) or not 1 <= batch_size <= MAX_BATCH_SIZE:
        raise ValueError(
            f"the number of environments must be an integer from 1 to {MAX_BATCH_SIZE:,}, got {batch_size!r}"
        )


def validate_seed(seed: Any) -> int:
    """Return `seed` as an int, or raise a ``ValueError`` unless it is a non-negative integer."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"a seed must be a non-negative integer, got {seed!r}")
    return int(seed)


def _get_action_bounds(space: spaces.Space[Any]) -> np.ndarray:
    match space:
        case spaces.Box():
            low, high = space.low, space.high
        case spaces.MultiBinary():
            low, high = np.zeros(space.shape), np.ones(space.shape)
        case spaces.MultiDiscrete():
            low, high = space.start, space.start + space.nvec - 1
        case spaces.Discrete():
            low, high = np.array(space.start), np.array(space.start + space.n - 1)
        case _:
            raise TypeError(f"a simulator does not support the action space {space}")
    return np.array([low.ravel(), high.ravel()], np.float64)
