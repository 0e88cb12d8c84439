"""The interface of a user's learning algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import VectorEnv


class LearnerCallback(Protocol):
    """Reports the number of environment steps taken so far. Any `scalars`, such as a loss, go to TensorBoard."""

    def __call__(self, steps_done: int, /, **scalars: float) -> None: ...


class Learner(ABC):
    """A learning algorithm that a config trains, tunes, stores and evaluates as it does Stable-Baselines3's.

    The constructor's keyword arguments are the policy's settings in the config. It also receives those that it names
    among ``observation_space``, ``action_space`` (both of one environment), ``env_id``, ``params``, ``seed``,
    ``device``, ``n_envs`` and ``steps``. A stored agent is rebuilt by the constructor and `load_state_dict`.
    """

    @abstractmethod
    def learn(self, envs: VectorEnv[Any, Any, Any], steps: int, callback: LearnerCallback) -> None:
        """Train.

        Args:
            envs: A seeded vector environment in Gymnasium's default autoreset mode: the step after an episode's last
                ignores its action and returns the first observation of the next, with a reward of zero.
            steps: The budget of environment steps, summed over the batch.
            callback: To be called between updates. It drives the progress bar and the learning curve, for which it
                calls `predict`.
        """

    @abstractmethod
    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Choose actions.

        Args:
            observation: A batch, shape (batch_size, *observation_shape).
            state: The recurrent state that the previous call returned, or None at the first.
            episode_start: Whether each observation is the first of an episode, shape (batch_size,).
            deterministic: Whether to act without exploration.

        Returns:
            Actions of shape (batch_size, *action_shape), and the recurrent state, which is None if there is none.
        """

    @abstractmethod
    def state_dict(self) -> Mapping[str, Any]:
        """Return all that `predict` depends on and training changes, as arrays, tensors or numbers by name."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`. Its tensors are on the CPU."""
