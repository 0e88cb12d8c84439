"""An estimate of the memory that training takes, made before anything is allocated. It does not load torch."""

import math
from itertools import pairwise
from typing import Any

import psutil
from gymnasium import spaces

from baselines.agents.settings import ActorCritic, AgentSettings, BuiltInSettings, OnPolicy
from baselines.agents.space_adapter import SpaceAdapter
from baselines.task import Task

_FLOAT_BYTES = 4
_COPIES_PER_WEIGHT = 6  # the weight, its gradient, Adam's two moments, and a target network or the stored copy
MAX_WEIGHT_COUNT = 50_000_000


def validate_memory(algorithm: str, task: Task, settings: AgentSettings, limit: float = math.inf) -> None:
    """Raise a ``ValueError`` if training would exceed ``MAX_WEIGHT_COUNT``, or `limit` bytes of memory."""
    if not isinstance(settings, BuiltInSettings) or settings.wrappers:
        return  # the network and the buffers are unknown
    observation_space, action_space = task.get_agent_spaces() if settings.shared else task.get_spaces()
    input_space = SpaceAdapter(task.env_id, settings, observation_space, action_space).input_space
    input_shape = (spaces.flatdim(input_space),) if settings.features == "plain" else input_space.shape or ()
    input_size, action_size = math.prod(input_shape), spaces.flatdim(action_space)
    row_count = settings.n_envs * (spaces.flatdim(task.get_spaces()[0]) // spaces.flatdim(observation_space))
    weight_count = _count_weights(settings, input_shape[-1], action_size if len(input_shape) == 1 else 1)
    if weight_count > MAX_WEIGHT_COUNT:
        raise ValueError(
            f"{algorithm} would have {weight_count:,} weights for {input_size:,} inputs and {action_size:,} outputs, "
            f"and the limit is {MAX_WEIGHT_COUNT:,}: use narrower policy_layers or a smaller environment"
        )
    required_bytes = _FLOAT_BYTES * (
        _COPIES_PER_WEIGHT * weight_count + _count_buffer_rows(settings, row_count) * (input_size + action_size)
    )
    if required_bytes > limit:
        buffer_settings = "n_envs, n_steps" if isinstance(settings, OnPolicy) else "buffer_size"
        raise ValueError(
            f"{algorithm} needs about {required_bytes / 2**30:,.1f} GiB of memory for {input_size:,} inputs, and "
            f"{limit / 2**30:,.1f} GiB are available: lower {buffer_settings} or batch_size"
        )


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the process's address-space limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit != getattr(psutil, "RLIM_INFINITY", None))


def _count_weights(settings: BuiltInSettings, input_size: int, output_size: int) -> int:
    networks = [(input_size, *settings.policy_layers, output_size)]
    if isinstance(settings, ActorCritic):
        networks.append((input_size, *settings.value_layers, 1))
    return sum(inputs * outputs for sizes in networks for inputs, outputs in pairwise(sizes))


def _count_buffer_rows(settings: Any, row_count: int) -> int:
    """A rollout is copied for flattening and for minibatches. A replay buffer holds two observations per step."""
    if isinstance(settings, OnPolicy):
        return 3 * row_count * settings.n_steps
    return 2 * (min(settings.buffer_size, settings.steps) + 2 * settings.batch_size)
