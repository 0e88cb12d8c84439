"""An agent's returns and metrics during training, on the first of the episodes that its final evaluation uses."""

import numpy as np
import pandas as pd

from baselines.agents.agent import Agent
from baselines.evaluation import get_episode_seeds, run_evaluation
from baselines.registry import get_suite
from baselines.rollout import make_batch, run_rollout
from baselines.task import Task

_MIN_EPISODES, _MAX_EPISODES = 128, 2048
_EXTERNAL_EPISODES = 16  # an external environment is stepped one instance at a time
_STEP_FRACTION = 0.1  # the curve's environment steps per training step, each of which costs about as much


class CurveRecorder:
    """An `at_checkpoint` callback for ``train_agent``. The curve selects nothing, so the evaluation stays unbiased.

    Args:
        task: The environment in which the agent trains.
        seed: The seed of the final evaluation.

    Attributes:
        tables: For each checkpoint, the return and the metrics of each episode.
    """

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed = task, seed
        self.tables: list[pd.DataFrame] = []

    def __call__(self, agent: Agent, steps: int) -> None:
        episode_count = len(self.tables[0]) if self.tables else self._choose_episode_count(agent)
        include_study = get_suite(self._task.env_id).has_study_verdict
        table = run_evaluation(agent, self._task, episode_count, self._seed, include_study=include_study).episodes
        self.tables.append(table)
        agent.curve.append((steps, float(table["return"].to_numpy(float).mean())))

    def _choose_episode_count(self, agent: Agent) -> int:
        """A multiple of `_MIN_EPISODES`: more where episodes are short compared with the training."""
        if not self._task.is_native:
            return _EXTERNAL_EPISODES
        batch = make_batch(self._task.for_purpose("scoring"), _EXTERNAL_EPISODES)
        rollout = run_rollout(agent.adapt_to_task(self._task), batch, get_episode_seeds(self._seed, 1)[0])
        max_length = sum(1 for _ in rollout) - 1
        affordable = _STEP_FRACTION * agent.settings.steps / (agent.settings.checkpoints + 1) / max_length
        return int(np.clip(affordable // _MIN_EPISODES * _MIN_EPISODES, _MIN_EPISODES, _MAX_EPISODES))
