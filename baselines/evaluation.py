"""Evaluation: every policy is run on the same numbered episodes."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from baselines.compatibility import adapt_policy, validate_trace_is_held_out
from baselines.policy import Oracle, Predictor
from baselines.registry import build_baseline, get_suite
from baselines.rollout import EpisodeBatch, NativeBatch, make_batch, run_rollout
from baselines.task import Task
from mtc_envs.core.array_specs import RewardFunction
from mtc_envs.core.parameters import Purpose
from mtc_envs.core.simulator import validate_seed
from mtc_envs.core.streams import derive_seed

MAX_EPISODES = 10_000_000
_MAX_BATCH_SIZE = 256
_MAX_BATCH_BYTES = 2**28


@dataclass(frozen=True)
class EvaluationResult:
    """One policy's evaluation.

    Attributes:
        episodes: A row for each episode, with the columns ``episode``, ``return`` and the metrics.
        tallies: The sums of ``Suite.tally``, for the problem's figures.
        counts: In an experiment, the numerators and denominators of each pooled ratio, shape (2, episodes).
    """

    episodes: pd.DataFrame
    tallies: dict[str, np.ndarray] = field(default_factory=dict)
    counts: dict[str, np.ndarray] = field(default_factory=dict)


def evaluate(
    policy: str | Predictor | Oracle,
    env_id: str,
    params: Mapping[str, Any] | None = None,
    episodes: int = 1000,
    seed: int = 0,
    *,
    reward: RewardFunction | None = None,
    num_threads: int = 1,
) -> pd.DataFrame:
    """Evaluate a policy on episodes that no fitting, tuning or training in this package uses.

    Args:
        policy: A baseline's name, an oracle, or any object with Stable-Baselines3's batched ``predict``.
        env_id: A Gymnasium id.
        params: The keyword arguments of ``gym.make``.
        episodes: The number of episodes.
        seed: The environment's random draws in episode j depend on `seed` and j alone.
        reward: A function of the step info that replaces the reward, as in ``gym.make``.
        num_threads: The number of threads that step a native environment. The results do not depend on it. The policy
            runs in the calling thread.

    Returns:
        A row for each episode, with the columns ``episode``, ``return`` and the environment's metrics.

    Raises:
        ValueError: An argument is invalid, or the policy was trained for other spaces or another encoding.
        TypeError: The policy has no ``predict`` that returns ``(actions, state)``.
    """
    task = Task.create(env_id, params, reward)
    task.validate_thread_count(num_threads)
    return run_evaluation(resolve_policy(policy, task, seed), task, episodes, seed, thread_count=num_threads).episodes


def resolve_policy(policy: Any, task: Task, seed: int) -> Any:
    """Return the object behind the `policy` argument of a public function: a name stands for a baseline."""
    if isinstance(policy, str):
        return build_baseline(policy, task, {}, validate_seed(seed))
    validate_trace_is_held_out(policy, task)
    return policy


def get_episode_seeds(seed: int, episodes: int, purpose: Purpose = "scoring") -> range:
    """Return the seeds of a comparison's episodes: episode j is the first one after ``reset(seed=seeds[j])``."""
    if not isinstance(episodes, int | np.integer) or not 1 <= episodes <= MAX_EPISODES:
        raise ValueError(f"episodes must be an integer from 1 to {MAX_EPISODES:,}, got {episodes!r}")
    first_seed = derive_seed(validate_seed(seed), purpose)
    return range(first_seed, first_seed + episodes)


def iterate_batches(task: Task, seeds: range, thread_count: int = 1) -> Iterator[tuple[EpisodeBatch, int]]:
    """Yield batches that cover `seeds`, each with its first seed. A simulator is reused while the size stays equal."""
    batch = None
    for batch_seeds in batched(seeds, min(_MAX_BATCH_SIZE, task.get_max_batch_size(_MAX_BATCH_BYTES)), strict=False):
        if not isinstance(batch, NativeBatch) or batch.num_envs != len(batch_seeds):
            batch = make_batch(task, len(batch_seeds), thread_count=thread_count)
        with closing(batch):
            yield batch, batch_seeds[0]


def run_evaluation(
    policy: Any,
    task: Task,
    episodes: int,
    seed: int,
    purpose: Purpose = "scoring",
    include_study: bool = False,
    report_progress: Callable[[int], None] | None = None,
    thread_count: int = 1,
) -> EvaluationResult:
    """Run `policy` on the episodes that belong to `purpose`.

    `include_study` adds the suite's ``study`` columns and ``tally`` sums. `report_progress` is called with the number
    of finished episodes.
    """
    seeds = get_episode_seeds(seed, episodes, purpose)
    policy, task, suite = adapt_policy(policy, task), task.for_purpose(purpose), get_suite(task.env_id)
    tables, tallies = [], dict[str, np.ndarray]()
    batch: Any
    for batch, first_seed in iterate_batches(task, seeds, thread_count):
        deque(run_rollout(policy, batch, first_seed), maxlen=0)
        columns = {"return": batch.returns, **batch.get_metrics()}
        if isinstance(policy, Oracle) and task.reward is None:
            columns = policy.override_metrics(batch.simulator, columns)
        tables.append(pd.DataFrame(columns))
        if include_study and suite.tally:
            tallies = {name: tallies.get(name, 0) + sums for name, sums in suite.tally(batch.simulator).items()}
        if report_progress:
            report_progress(first_seed - seeds.start + batch.num_envs)
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, "episode", np.arange(episodes))
    if include_study and suite.study:
        table = table.assign(**suite.study(policy, task, list(seeds)))
    return EvaluationResult(table, tallies)
