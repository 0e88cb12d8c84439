"""Simulators as rows for a learner: one row for each environment, or for each agent of a team with a shared policy."""

import secrets
from collections.abc import Sequence
from itertools import accumulate, count, groupby, pairwise
from typing import Any

import numpy as np

from baselines.task import Task
from mtc_envs.core.adapter import SimulatorAdapter
from mtc_envs.core.streams import derive_seed

type StepResult = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # observations, rewards, terminated, truncated

_SUB_BATCH_COUNT = 4
_RANGE_SIZE_COUNT = 8  # the team sizes that stand for a range
_MIN_DRAW_STEPS = 128  # so that building simulators takes little time where episodes are short


class RowBatch(SimulatorAdapter):
    """The rows of one simulator. A row whose episode has ended ignores its actions until `restart_rows`.

    With `shared`, each agent's reward includes `team_weight` times the sum of the other agents'. Without it, a task
    with ``credit`` gives each row a vector of rewards, one for each device.
    """

    simulator: Any

    def __init__(self, task: Task, n_envs: int, shared: bool = False, team_weight: float = 0.0) -> None:
        self.observation_space, self.action_space = task.get_agent_spaces() if shared else task.get_spaces()
        self.attach_simulator(task.make_simulator(n_envs))
        self._shared, self._team_weight, self._credit = shared, team_weight, task.credit
        self._rows_per_env = self.simulator.n_agents if shared else 1
        self.row_count = self.simulator.n_lanes * self._rows_per_env

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> np.ndarray:
        """Start an episode in every row. Environment i takes ``seeds[i]``, and the `options` of its first row."""
        env_indices = np.arange(self.simulator.n_lanes)
        options_by_index = {index: values for index, values in enumerate(options[:: self._rows_per_env]) if values}
        for values in options_by_index.values():  # validate all of them before any is stored
            self.simulator.apply_options(values, env_indices < 0)
        for index, values in options_by_index.items():
            self.simulator.apply_options(values, env_indices == index)
        return self.simulator.reset(seeds[: len(env_indices)]).reshape(self.row_count, -1)

    def restart_rows(self, mask: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """Return `observations` after the rows in `mask` have started their next episode."""
        return self.simulator.reset(mask=mask[:: self._rows_per_env]).reshape(self.row_count, -1)

    def step(self, actions: Any) -> StepResult:
        if not (self._shared or self._credit):
            return self.simulator.step(actions)[:4]
        team_actions = np.reshape(actions, (self.simulator.n_lanes, *self.simulator.action_space.shape))
        observations, _, terminated, truncated, _ = self.simulator.step(team_actions)
        rewards = self._credit(self.simulator, team_actions) if self._credit else self.simulator.get_agent_rewards()
        if not self._shared:
            return observations, rewards, terminated, truncated
        if self._team_weight:
            rewards = rewards + self._team_weight * (rewards.sum(axis=1, keepdims=True) - rewards)
        terminated, truncated = terminated.repeat(self._rows_per_env), truncated.repeat(self._rows_per_env)
        return observations.reshape(self.row_count, -1), rewards.ravel(), terminated, truncated

    def get_metrics(self) -> dict[str, np.ndarray]:
        """Return the metrics of the episodes that have ended, shape (row_count,)."""
        metrics = self.simulator.get_metrics()
        return {name: row.repeat(self._rows_per_env) for name, row in metrics.items()} if self._shared else metrics

    def get_step_infos(self) -> list[dict[str, Any]]:
        """Return each row's step info. An agent gets its whole team's."""
        infos = super().get_step_infos()
        return [info.copy() for info in infos for _ in range(self._rows_per_env)] if self._shared else infos

    def get_row_params(self) -> list[Any]:
        """Return the parameters of each row's episode."""
        return [self.params] * self.row_count

    def set_thread_count(self, thread_count: int) -> None:
        """Divide the batch among `thread_count` threads, from the next reset on."""
        self.simulator.set_thread_count(thread_count)


class RandomizedBatch:
    """Has the methods of `RowBatch`, for a task with ``randomize``: a few sub-batches, each with its own draw.

    A learner needs a constant number of rows, so a sub-batch keeps its team size. The sizes cover their list or range.
    """

    def __init__(self, task: Task, n_envs: int, shared: bool = False, team_weight: float = 0.0) -> None:
        task.validate_randomized_spaces(shared)
        self._task, self._shared, self._team_weight = task, shared, team_weight
        self._size_values = _choose_size_values(task, n_envs)
        self._env_counts = [len(part) for part in np.array_split(range(n_envs), len(self._size_values))]
        self._seed: int | None = None
        self._draw_index, self._thread_count = 0, 1
        self._sub_batches = [_SubBatch(self._draw_batch(index)) for index in range(len(self._env_counts))]
        boundaries = [0, *accumulate(sub_batch.current.row_count for sub_batch in self._sub_batches)]
        self._slices, self.row_count = [slice(*ends) for ends in pairwise(boundaries)], boundaries[-1]
        self.observation_space, self.action_space = task.get_agent_spaces() if shared else task.get_spaces()
        self.simulator = task.make_simulator(1)  # for what does not depend on the draw, such as `split_observation`

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> np.ndarray:
        """Draw every sub-batch again. The first seed determines all draws and episodes."""
        if any(options):
            raise ValueError("reset options cannot be combined with randomize")
        if seeds[0] is not None or self._seed is None:
            self._seed, self._draw_index = secrets.randbits(62) if seeds[0] is None else seeds[0], 0
        batches, observations = zip(*map(self._start_batch, range(len(self._slices))), strict=True)
        self._sub_batches = list(map(_SubBatch, batches))
        return np.concatenate(observations)

    def restart_rows(self, mask: np.ndarray, observations: np.ndarray) -> np.ndarray:
        observations = observations.copy()
        for index, sub_batch, rows in zip(count(), self._sub_batches, self._slices):
            if not (sub_mask := mask[rows]).any():
                continue
            if sub_batch.previous is None and sub_batch.step_count >= _MIN_DRAW_STEPS:
                batch, first_observations = self._start_batch(index)
                sub_batch.replace_batch(batch)
            else:
                first_observations = sub_batch.current.restart_rows(sub_mask, observations[rows])
            sub_batch.move_rows(sub_mask)
            observations[rows][sub_mask] = first_observations[sub_mask]
        return observations

    def step(self, actions: Any) -> StepResult:
        if len(actions) != self.row_count:
            raise ValueError(f"expected {self.row_count} actions, got {len(actions)}")
        results = [batch.step(actions[rows]) for batch, rows in zip(self._sub_batches, self._slices, strict=True)]
        return tuple(map(np.concatenate, zip(*results, strict=True)))  # type: ignore[return-value]

    def get_metrics(self) -> dict[str, np.ndarray]:
        parts = [sub_batch.get_metrics() for sub_batch in self._sub_batches]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def get_step_infos(self) -> list[dict[str, Any]]:
        return [info for sub_batch in self._sub_batches for info in sub_batch.collect_rows("get_step_infos")]

    def get_row_params(self) -> list[Any]:
        return [params for sub_batch in self._sub_batches for params in sub_batch.collect_rows("get_row_params")]

    def set_thread_count(self, thread_count: int) -> None:
        self._thread_count = thread_count

    def _draw_batch(self, index: int) -> RowBatch:
        task = self._task.draw(self._seed or 0, self._draw_index, self._size_values[index])
        self._draw_index += 1
        return RowBatch(task, self._env_counts[index], self._shared, self._team_weight)

    def _start_batch(self, index: int) -> tuple[RowBatch, np.ndarray]:
        first_seed, batch = derive_seed(self._seed or 0, "episodes", self._draw_index), self._draw_batch(index)
        batch.set_thread_count(self._thread_count)
        return batch, batch.reset(range(first_seed, first_seed + batch.row_count), ())


class _SubBatch:
    """Rows that move from the `previous` draw to the `current` one as their episodes end. No episode is cut short."""

    def __init__(self, batch: RowBatch) -> None:
        self.current, self.step_count = batch, 0
        self.previous: RowBatch | None = None
        self._previous_mask = np.zeros(batch.row_count, bool)

    def replace_batch(self, batch: RowBatch) -> None:
        self.previous, self.current, self.step_count = self.current, batch, 0
        self._previous_mask[:] = True

    def move_rows(self, mask: np.ndarray) -> None:
        if self.previous is not None:
            self._previous_mask &= ~mask
            if not self._previous_mask.any():
                self.previous = None

    def step(self, actions: Any) -> StepResult:
        self.step_count += 1
        result = self.current.step(actions)
        if self.previous is not None:
            for values, previous_values in zip(result, self.previous.step(actions), strict=True):
                values[self._previous_mask] = previous_values[self._previous_mask]
        return result

    def get_metrics(self) -> dict[str, np.ndarray]:
        metrics = self.current.get_metrics()
        if self.previous is not None:
            for name, values in self.previous.get_metrics().items():
                metrics[name] = np.where(self._previous_mask, values, metrics[name])
        return metrics

    def collect_rows(self, method_name: str) -> list[Any]:
        """Call a method of `RowBatch` that returns a list, and take each row from the batch in which it runs."""
        values = getattr(self.current, method_name)()
        if self.previous is None:
            return values
        pairs = zip(values, getattr(self.previous, method_name)(), strict=True)
        return [pair[index] for pair, index in zip(pairs, self._previous_mask.tolist(), strict=True)]


def make_row_batch(task: Task, n_envs: int, shared: bool, team_weight: float) -> RowBatch | RandomizedBatch:
    """Return the rows of `n_envs` environments of a native `task`."""
    return (RowBatch if task.randomize is None else RandomizedBatch)(task, n_envs, shared, team_weight)


def group_rows_by_draw(row_params: Sequence[Any]) -> list[tuple[Any, np.ndarray]]:
    """Return each draw among the result of ``get_row_params``, with the indices of its rows in ascending order."""
    draw_ids = list(map(id, row_params))
    groups = groupby(sorted(range(len(row_params)), key=draw_ids.__getitem__), draw_ids.__getitem__)
    return [(row_params[rows[0]], rows) for rows in (np.array(list(group)) for _, group in groups)]


def _choose_size_values(task: Task, n_envs: int) -> list[dict[str, Any]]:
    """Return, for each sub-batch, the values of the randomized parameters that change the team's size."""
    space, names = task.randomize, task.size_names
    assert space is not None
    if not names:
        return [{}] * min(n_envs, _SUB_BATCH_COUNT)
    size_count = max(len(space.choices[name]) if name in space.choices else _RANGE_SIZE_COUNT for name in names)
    if n_envs < size_count:
        raise ValueError(f"randomize: {' and '.join(names)} needs n_envs of at least {size_count}, got {n_envs}")
    fractions = np.linspace(0, 1, size_count).tolist() * max(1, min(n_envs, _SUB_BATCH_COUNT) // size_count)
    return [{name: space.get_quantile(name, fraction) for name in names} for fraction in fractions]
