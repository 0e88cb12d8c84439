"""The layout of an observation, and the encoding of a packet's age."""

import functools
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import kernel
from mtc_envs.grant.parameters import GrantParams

NEVER = 90_000_000  # the age in slots that means "no packet received": 25 hours of 1 ms slots
_LOG_NEVER = math.log(NEVER)


class ObservationParts(NamedTuple):
    """Slices of an observation's last axis. `clock` is empty with a trace, and `recency` without one."""

    seen: slice  # (devices, deadline): whether the packet generated 1, 2, ... slots ago has been received
    wasted: slice  # (devices,): last slot's wasted grants
    clock: slice  # (frame,): the slot within the frame, one-hot
    recency: slice  # (devices, trace_history): the last packets received, newest first; see `slots_since_heard`
    collisions: slice  # (1,): last slot's collisions per preamble


def get_observation_fields(params: GrantParams) -> list[ArraySpec]:
    """Return the parts of an observation, in order."""
    n = params.n_devices
    if params.trace is None:
        timing = ArraySpec("clock", "The slot within the frame, one-hot", (params.frame,))
    else:
        timing = ArraySpec("recency", "The ages of the last received packets", (n, params.trace_history))
    return [
        ArraySpec("seen", "By device and age, from 1 to D: whether such a packet was received", (n, params.deadline)),
        ArraySpec("wasted", "Whether the device's grant in the last slot was wasted", (n,)),
        timing,
        ArraySpec("collisions", "The last slot's collisions, divided by `n_preambles`", (1,)),
    ]


def observation_parts(params: GrantParams) -> ObservationParts:
    """Locate the parts of an observation of ``mtc/UplinkGrant-v0``.

    Args:
        params: The environment's parameters, ``env.unwrapped.params``.

    Returns:
        Slices of the observation's last axis.
    """
    n = params.n_devices
    timing = (params.frame, 0) if params.trace is None else (0, n * params.trace_history)
    ends = np.cumsum([n * params.deadline, n, *timing, 1]).tolist()
    return ObservationParts(*(slice(start, stop) for start, stop in pairwise([0, *ends])))


@kernel
def encode_age(age: int) -> float:
    """Return an age of at least one slot on a logarithmic scale: 1 for the last slot, and 0 from NEVER on.

    The fourth power moves large ages to where float32 is most precise, so that every age has a distinct value.
    """
    return (1 - math.log(age) / _LOG_NEVER) ** 4 if age < NEVER else 0.0


@functools.cache
def get_age_encodings() -> np.ndarray:
    """Return a table of `encode_age` for small ages: a lookup is several times faster than a logarithm."""
    return np.array([1, *map(encode_age, range(1, 2**16))], np.float32)


def slots_since_heard(observation: np.ndarray, params: GrantParams) -> np.ndarray:
    """Decode the `recency` part of observations of a trace, exactly.

    Args:
        observation: Shape (..., observation_size).
        params: The environment's parameters.

    Returns:
        The ages in slots of each device's last received packets, newest first, shape (..., n_devices, trace_history).
        NEVER means that there is no such packet.

    Raises:
        ValueError: `params` has no trace.
    """
    if params.trace is None:
        raise ValueError("slots_since_heard requires params.trace: without one, an observation has no recency part")
    values = np.asarray(observation, np.float64)[..., observation_parts(params).recency]
    ages = np.rint(np.exp((1 - np.sqrt(np.sqrt(values))) * _LOG_NEVER)).astype(np.int64)
    return ages.reshape(*ages.shape[:-1], params.n_devices, params.trace_history)
