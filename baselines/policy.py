"""The kinds of baseline: a policy sees observations; an oracle and a bound see the hidden state."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from baselines.task import Task
from mtc_envs.core.parameters import Checked

PolicyState = tuple[np.ndarray, ...]


class Predictor(Protocol):
    """Anything with Stable-Baselines3's ``predict``."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]: ...


class Baseline:
    """The base class of policies and oracles. The first line of a subclass's docstring appears in ``mtc list``.

    Evaluation rebuilds a baseline for a task with other spaces, another encoding (``Parameters.get_encoding``) or other
    values of its `required_parameters`. If it `is_fitted` to episodes, such a task is rejected instead, unless only
    the size of a team differs and it `is_per_agent`: what it fitted then holds for any number of agents.

    Args:
        task: The environment and parameters that the baseline is made for.
        settings: An instance of `Settings`, the class that declares the baseline's keyword arguments.
        seed: The seed of its random draws and of the episodes that it is fitted to.
    """

    Settings: ClassVar[type[Checked]] = Checked
    is_fitted: ClassVar[bool] = False
    is_per_agent: ClassVar[bool] = False
    required_parameters: ClassVar[tuple[str, ...]] = ()

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        self.task, self.params, self.settings, self.seed = task, task.params, settings, seed
        self.observation_space, self.action_space = task.get_spaces()


class Policy(Baseline, ABC):
    """A rule for a batch of observations. A subclass implements `act`, and `remember` if it has a state."""

    @abstractmethod
    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        """Choose actions.

        Args:
            observations: Shape (num_envs, observation_size).
            memory: The policy state from `remember`, which this method updates in place.

        Returns:
            A new array of shape (num_envs, *action_shape).
        """

    def remember(self, observations: np.ndarray) -> PolicyState:
        """Return the initial policy state.

        Args:
            observations: First observations, shape (num_envs, observation_size).

        Returns:
            Arrays with leading dimension num_envs.
        """
        return ()

    def predict(
        self,
        observation: np.ndarray,
        state: PolicyState | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, PolicyState | None]:
        """Choose actions, with the interface of Stable-Baselines3.

        Args:
            observation: Shape (observation_size,) or (num_envs, observation_size).
            state: The state that the previous call returned, or None at the start of all episodes.
            episode_start: Which environments have just been reset, shape (num_envs,).
            deterministic: Ignored.

        Returns:
            The actions, with the leading dimensions of `observation`, and the new state, or None if there is none.

        Raises:
            ValueError: The shape of `observation` or `state` does not match.
        """
        shape = self.observation_space.shape or ()
        values = np.asarray(observation, self.observation_space.dtype, order="C")
        is_single = values.shape == shape
        batch = values[None] if is_single else values
        if batch.shape[1:] != shape:
            raise ValueError(
                f"this policy was made for observations of shape {shape}, got {values.shape}: "
                "give make_policy the same params as the environment"
            )
        memory = self.remember(batch) if state is None else self._copy_state(state, batch, episode_start)
        actions = self.act(batch, memory)
        return (actions[0] if is_single else actions), memory or None

    def _copy_state(self, state: PolicyState, batch: np.ndarray, episode_start: np.ndarray | None) -> PolicyState:
        memory = tuple(part.copy() for part in state)
        if any(len(part) != len(batch) for part in memory):
            raise ValueError(f"state has {len(memory[0])} rows, but observation has {len(batch)}")
        if episode_start is not None and np.any(episode_start):
            start_mask = np.asarray(episode_start, bool).reshape(len(batch))
            for part, initial in zip(memory, self.remember(batch[start_mask]), strict=True):
                part[start_mask] = initial
        return memory


class Oracle(Baseline, ABC):
    """A rule that reads the hidden state: ``evaluate`` passes it the simulator. A policy may still beat it."""

    @abstractmethod
    def act(self, simulator: Any) -> np.ndarray:
        """Choose actions from the hidden state.

        Args:
            simulator: The batch, which this method must not modify.

        Returns:
            An array of shape (num_envs, *action_shape).
        """

    def override_metrics(self, simulator: Any, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the metrics to report for finished episodes. A bound that no actions attain sets its own, or NaN."""
        return columns


class Bound(Oracle, ABC):
    """An oracle with a proof that no policy has a better expected value of the verdict metric. It may be loose."""


class Random(Policy):
    """Uniformly random actions."""

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._rng = np.random.default_rng(seed)
        self._batch_spaces: dict[int, spaces.Space[Any]] = {}

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return self._get_batch_space(len(observations)).sample()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Also support spaces that are not arrays, such as Dict and Tuple. Their batches need `episode_start`."""
        if self.observation_space.shape is not None and self.action_space.shape is not None:
            return super().predict(observation, state, episode_start, deterministic)
        if np.ndim(episode_start):
            return self._get_batch_space(len(episode_start)).sample(), None
        if observation not in self.observation_space:
            raise ValueError(f"expected one observation from {self.observation_space}, or a batch with episode_start")
        return next(iterate(self._get_batch_space(1), self._get_batch_space(1).sample())), None

    def _get_batch_space(self, n: int) -> spaces.Space[Any]:
        if n not in self._batch_spaces:
            self._batch_spaces[n] = batch_space(self.action_space, n)
            self._batch_spaces[n].seed(int(self._rng.integers(2**63)))
        return self._batch_spaces[n]
