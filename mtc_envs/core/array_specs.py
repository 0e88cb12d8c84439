"""Named arrays: the parts of an observation, and the step info from which a custom reward is computed."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mtc_envs.core.parameters import describe_unknown_name

type RewardFunction = Callable[[Mapping[str, np.ndarray]], ArrayLike]


class ArraySpec(NamedTuple):
    """One named array of one environment. The manual's tables are generated from these declarations."""

    name: str
    description: str
    shape: tuple[int, ...] = ()
    dtype: DTypeLike = np.float64  # of step info; the parts of an observation are float32


def make_record_dtype(fields: Sequence[ArraySpec]) -> np.dtype:
    """Return the structured dtype that holds `fields`."""
    return np.dtype([(field.name, field.dtype, field.shape) for field in fields], align=True)


def split_fields(observation: ArrayLike, fields: Sequence[ArraySpec]) -> dict[str, np.ndarray]:
    """Return views of the consecutive `fields` along the last axis of `observation`."""
    observation, boundaries = np.asarray(observation), np.cumsum([math.prod(field.shape) for field in fields])
    if observation.shape[-1:] != (boundaries[-1],):
        raise ValueError(f"an observation must have shape (..., {boundaries[-1]}), got {observation.shape}")
    parts = np.split(observation, boundaries[:-1], axis=-1)
    return {field.name: part.reshape(part.shape[:-1] + field.shape) for field, part in zip(fields, parts, strict=True)}


def call_reward_function(
    reward: Any, info: Mapping[str, np.ndarray], running_mask: np.ndarray, shapes: Sequence[tuple[int, ...]]
) -> np.ndarray:
    """Return ``reward(info)`` as float64, with zero outside `running_mask`. Its shape must be one of `shapes`."""
    rewards = np.array(reward(_StepInfo(info)), np.float64)
    if rewards.shape not in shapes:
        raise ValueError(
            f"reward must return an array of shape {' or '.join(map(str, shapes))}, got {rewards.shape}: "
            "its argument holds arrays with one row for each environment"
        )
    rewards[~running_mask] = 0.0
    if not np.isfinite(rewards).all():
        raise ValueError(f"reward must return finite values, got {rewards[~np.isfinite(rewards)][0]}")
    return rewards


class _StepInfo(dict[str, np.ndarray]):
    def __missing__(self, key: str) -> np.ndarray:
        raise KeyError(describe_unknown_name("step info key", key, self))
