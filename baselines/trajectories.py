"""The steps of evaluation episodes as a table."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.vector.utils import iterate

from baselines.compatibility import adapt_policy
from baselines.evaluation import get_episode_seeds, iterate_batches, resolve_policy
from baselines.policy import Oracle, Predictor
from baselines.rollout import EpisodeBatch, NativeBatch, Transition, run_rollout
from baselines.task import Task
from mtc_envs.core.array_specs import RewardFunction

MAX_RECORDED_BYTES = 4 * 2**30


def record_episodes(
    policy: str | Predictor | Oracle,
    env_id: str,
    params: Mapping[str, Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    reward: RewardFunction | None = None,
) -> pd.DataFrame:
    """Record every step of the episodes that ``evaluate`` uses with the same arguments.

    Args:
        policy: A baseline's name, an oracle, or any object with Stable-Baselines3's batched ``predict``.
        env_id: A Gymnasium id.
        params: The keyword arguments of ``gym.make``.
        episodes: The number of episodes.
        seed: The seed of ``evaluate``.
        reward: A function of the step info that replaces the reward, as in ``gym.make``.

    Returns:
        A row for each step, in order of episode. The columns are ``episode``, ``step`` (from 0), ``observation``
        (before the step), ``action``, ``reward``, ``terminated``, ``truncated`` and the keys of the step info. A value
        that has a shape is an array in its cell, and ``np.stack(table[column])`` joins them.

    Raises:
        ValueError: An argument is invalid, or the table would exceed ``MAX_RECORDED_BYTES``.
    """
    task = Task.create(env_id, params, reward)
    seeds = get_episode_seeds(seed, episodes)
    policy = adapt_policy(resolve_policy(policy, task, seed), task)
    chunks, recorded_bytes = defaultdict[str, list[np.ndarray]](list), 0
    for batch, first_seed in iterate_batches(task.for_purpose("scoring"), seeds):
        episode_numbers = first_seed - seeds.start + np.arange(batch.num_envs)
        for step, transition in enumerate(filter(None, run_rollout(policy, batch, first_seed))):
            columns = {"episode": episode_numbers, "step": np.full(batch.num_envs, step)}
            for name, values in (columns | _get_columns(batch, transition)).items():
                chunks[name].append(values[transition.running_mask])
                recorded_bytes += chunks[name][-1].nbytes
            if recorded_bytes > MAX_RECORDED_BYTES:
                raise ValueError(f"{episodes:,} episodes exceed the limit of {MAX_RECORDED_BYTES // 2**30} GiB")
    arrays = {name: np.concatenate(parts) for name, parts in chunks.items()}
    table = pd.DataFrame({name: values if values.ndim == 1 else list(values) for name, values in arrays.items()})
    return table.sort_values("episode", kind="stable", ignore_index=True)


def _get_columns(batch: EpisodeBatch, transition: Transition) -> dict[str, np.ndarray]:
    columns = {
        "observation": _to_array(batch.observation_space, transition.observations),
        "action": _to_array(batch.action_space, transition.actions),
        "reward": transition.rewards,
        "terminated": transition.terminated,
        "truncated": transition.truncated,
    }
    if isinstance(batch, NativeBatch) and batch.simulator.dynamics.record_batch:
        columns |= batch.simulator.get_step_info()
    return columns


def _to_array(space: Any, values: Any) -> np.ndarray:
    """Return one element for each environment. Those of a Dict or Tuple space are objects."""
    return np.fromiter(iterate(space, values), object) if space.shape is None else np.asarray(values)
