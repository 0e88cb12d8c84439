"""The best agent of each environment's leaderboard, shipped with the package."""

from pathlib import Path
from typing import Any

import numpy as np

from baselines.compatibility import IncompatiblePolicyError
from baselines.policy import Policy, PolicyState
from baselines.task import Task


def get_pretrained_directory(env_id: str) -> Path:
    """Return the directory of an environment's pretrained agent."""
    return Path(__file__).with_name("stored") / env_id.rpartition("/")[2]


class Pretrained(Policy):
    """The shipped agent, as it was trained: it does not adapt to other parameters."""

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        from baselines.agents.storage import load_policy  # loads torch

        super().__init__(task, settings, seed)
        self.agent = load_policy(get_pretrained_directory(task.env_id))
        try:
            self._policy = self.agent.adapt_to_task(task)
        except IncompatiblePolicyError as error:
            raise IncompatiblePolicyError(f"pretrained: {error}") from None

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return self.predict(observations)[0]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """Delegate to the agent, which has its own kind of state. It never explores."""
        return self._policy.predict(observation, state, episode_start, deterministic=True)
