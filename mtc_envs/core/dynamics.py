"""The compiled loops that run one problem's kernels over a batch of environments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.intrinsics import CACHE_LINE_BYTES, MIN_PREFETCH_BYTES, prefetch_element
from mtc_envs.core.threads import Schedule, begin_work, claim_range, end_work

COUNTERS = np.dtype(
    [("seed", np.uint64), ("next_episode", np.int64), ("step_count", np.int64), ("has_ended", bool)], align=True
)
NO_STEP_LIMIT = -1
_MAX_PREFETCH_SIZE = 1024  # components; the processor detects longer runs by itself


class EpisodeState(NamedTuple):
    """The state that the loops keep beside a problem's own."""

    counters: np.ndarray  # (num_envs,) of COUNTERS
    metrics: np.ndarray  # (metrics, num_envs); zero while an episode is running
    action_bounds: np.ndarray  # (2, block size × action size): the minimum and maximum of each component
    actions: np.ndarray  # (block size × action size,): scratch for a block of environments' clipped actions
    action_size: int
    is_discrete: bool
    step_limit: int


@kernel
def _are_actions_valid(values: np.ndarray, bounds: np.ndarray, is_discrete: bool) -> bool:
    """Return whether kernels can take the flattened actions `values`. Continuous ones may be out of `bounds`."""
    is_valid = True
    if is_discrete:
        low, high = bounds[0], bounds[1]
        for start in range(0, len(values), len(low)):
            block = values[start : start + len(low)]
            for j in range(len(block)):
                is_valid &= (block[j] >= low[j]) & (block[j] <= high[j]) & (block[j] == np.floor(block[j]))
    else:
        for j in range(len(values)):
            is_valid &= values[j] == values[j]
    return is_valid


def _validate_actions(values: np.ndarray, bounds: np.ndarray, is_discrete: bool) -> bool:
    return _are_actions_valid(values, bounds, is_discrete)


validate_actions = compiled(_validate_actions, nogil=False)  # too short to gain from releasing the GIL


@kernel
def _find_block_stop(episode_state: EpisodeState, start: int, stop: int) -> int:
    """Return the end of the longest run of running environments from `start` whose actions fit the scratch array."""
    stop = min(stop, start + len(episode_state.actions) // episode_state.action_size)
    for env_index in range(start, stop):
        if episode_state.counters[env_index].has_ended:
            return env_index
    return stop


@kernel
def _clip_actions(episode_state: EpisodeState, values: np.ndarray, start: int, stop: int) -> None:
    """Clip the flattened actions `values` of the environments from `start` to `stop` into ``episode_state.actions``."""
    actions, low, high = episode_state.actions, episode_state.action_bounds[0], episode_state.action_bounds[1]
    block = values[start * episode_state.action_size : stop * episode_state.action_size]
    for j in range(len(block)):
        value = block[j] if block[j] > low[j] else low[j]
        actions[j] = value if value < high[j] else high[j]


@kernel
def _advance_nothing(state: Any, start: int, stop: int, actions: np.ndarray) -> None:
    pass


@kernel
def _prefetch_observation(observations: np.ndarray, env_index: int) -> None:
    """A large batch's observations exceed the cache. Fetching a row before the step hides the memory's latency."""
    size = observations.shape[1]
    if observations.nbytes >= MIN_PREFETCH_BYTES:
        for offset in range(0, min(size, _MAX_PREFETCH_SIZE), CACHE_LINE_BYTES // observations.itemsize):
            prefetch_element(observations, env_index * size + offset)


class Dynamics:
    """A problem as kernels over its batched state, a named tuple of arrays.

    Args:
        begin: ``begin(state, env_index, seed, episode)`` starts the episode that `seed` and `episode` identify.
        step: ``step(state, env_index, action)`` takes a valid, flat float64 action and returns
            ``(reward, terminated, truncated)``.
        observe: ``observe(state, env_index, out)`` writes every component of a flat float32 observation.
        measure: ``measure(state, env_index)`` returns the metrics of the steps so far as a tuple of floats, in their
            declared order.
        record: ``record(state, env_index, out)`` writes the step info of the last step or reset into `out`, a zeroed
            record with the simulator's ``get_info_fields``. It is compiled and called only if the info is requested.
        advance: ``advance(state, start, stop, actions)`` does a first part of the step for a block of running
            environments, so that its loops can be vectorised across them. `actions` begins with their actions,
            concatenated. `step` then completes each environment's step.
    """

    def __init__(
        self,
        begin: Callable[[Any, int, np.uint64, int], None],
        step: Callable[[Any, int, np.ndarray], tuple[float, bool, bool]],
        observe: Callable[[Any, int, np.ndarray], None],
        measure: Callable[[Any, int], tuple[float, ...]],
        record: Callable[[Any, int, Any], None] | None = None,
        advance: Callable[[Any, int, int, np.ndarray], None] = _advance_nothing,
    ) -> None:
        has_advance = advance is not _advance_nothing

        @kernel
        def start_episode(state: Any, episode_state: EpisodeState, env_index: int) -> None:
            counters = episode_state.counters[env_index]
            begin(state, env_index, counters.seed, counters.next_episode)
            counters.next_episode += 1
            counters.step_count, counters.has_ended = 0, False
            for row in range(len(episode_state.metrics)):
                episode_state.metrics[row, env_index] = 0.0

        @kernel
        def step_episode(
            state: Any, episode_state: EpisodeState, env_index: int, action: np.ndarray
        ) -> tuple[float, bool, bool]:
            reward, terminated, truncated = step(state, env_index, action)
            counters = episode_state.counters[env_index]
            counters.step_count += 1
            truncated |= counters.step_count == episode_state.step_limit
            if terminated or truncated:
                counters.has_ended = True
                for row, value in enumerate(measure(state, env_index)):
                    episode_state.metrics[row, env_index] = value
            return reward, terminated, truncated

        def reset_batch(
            state: Any, episode_state: EpisodeState, schedule: Schedule, mask: np.ndarray, observations: np.ndarray
        ) -> int:
            begin_work(schedule)
            start, stop = claim_range(schedule, 0, len(mask))
            while start < stop:
                for env_index in range(max(start, 0), stop):  # the maximum shows the compiler that no index is negative
                    if mask[env_index]:
                        start_episode(state, episode_state, env_index)
                    observe(state, env_index, observations[env_index])
                start, stop = claim_range(schedule, stop, len(mask))
            return end_work(schedule, 0)

        def step_batch(
            state: Any,
            episode_state: EpisodeState,
            schedule: Schedule,
            float32_actions: np.ndarray,
            float64_actions: np.ndarray,
            autoreset: bool,
            observations: np.ndarray,
            rewards: np.ndarray,
            terminated: np.ndarray,
            truncated: np.ndarray,
        ) -> int:
            """Step with valid, flattened actions of either type, the other array being empty. Count ended episodes."""
            begin_work(schedule)
            ended_count, action_size = 0, episode_state.action_size
            start, stop = claim_range(schedule, 0, len(rewards))
            while start < stop:
                block_start = block_stop = start
                for env_index in range(max(start, 0), stop):
                    _prefetch_observation(observations, env_index)
                    result = (0.0, False, False)
                    if not episode_state.counters[env_index].has_ended:
                        if episode_state.is_discrete and not has_advance:
                            action = float64_actions[env_index * action_size : (env_index + 1) * action_size]
                        else:
                            if env_index >= block_stop:
                                block_start, block_stop = env_index, _find_block_stop(episode_state, env_index, stop)
                                if len(float32_actions):
                                    _clip_actions(episode_state, float32_actions, block_start, block_stop)
                                else:
                                    _clip_actions(episode_state, float64_actions, block_start, block_stop)
                                advance(state, block_start, block_stop, episode_state.actions)
                            offset = (env_index - block_start) * action_size
                            action = episode_state.actions[offset : offset + action_size]
                        result = step_episode(state, episode_state, env_index, action)
                        ended_count += episode_state.counters[env_index].has_ended
                    elif autoreset:
                        start_episode(state, episode_state, env_index)
                    rewards[env_index], terminated[env_index], truncated[env_index] = result
                    observe(state, env_index, observations[env_index])
                start, stop = claim_range(schedule, stop, len(rewards))
            return end_work(schedule, ended_count)

        def step_single(
            state: Any, episode_state: EpisodeState, action: np.ndarray, observation: np.ndarray
        ) -> tuple[bool, float, bool, bool]:
            """Step a batch of one without output arrays. The first result is whether the step was taken."""
            is_valid = _are_actions_valid(action, episode_state.action_bounds, episode_state.is_discrete)
            if episode_state.counters[0].has_ended or not is_valid:
                return False, 0.0, False, False
            env_index = len(episode_state.counters) - 1  # a literal 0 would recompile every kernel for that constant
            _clip_actions(episode_state, action, env_index, env_index + 1)
            action = episode_state.actions[: len(action)]
            advance(state, env_index, env_index + 1, action)
            reward, terminated, truncated = step_episode(state, episode_state, env_index, action)
            observe(state, env_index, observation)
            return True, reward, terminated, truncated

        self.reset_batch = compiled(reset_batch, begin, observe)
        self.step_batch = compiled(step_batch, begin, advance, step, observe, measure)
        self.step_single = compiled(step_single, advance, step, observe, measure, nogil=False)  # too short to gain
        self.record_batch = record and _compile_recorder(record)


def _compile_recorder(record: Callable[[Any, int, Any], None]) -> Callable[[Any, np.ndarray], None]:
    def record_batch(state: Any, records: np.ndarray) -> None:
        for env_index in range(len(records)):
            record(state, env_index, records[env_index])

    return compiled(record_batch, record)
