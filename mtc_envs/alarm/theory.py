"""The paper's closed forms, with its defaults. An argument out of range raises a ``ValueError``, except in the cuts."""

import itertools
import math
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, validate_call

from mtc_envs.alarm.parameters import MAX_DEVICES, Probability
from mtc_envs.core.compilation import kernel

MAX_EXACT_DEVICES = 50_000
_MAX_OPERATIONS = 2e10
_MAX_EXPONENT = 600.0  # prevents overflow of a power, and of sums of many powers

_validate_arguments = validate_call(config=ConfigDict(allow_inf_nan=False))
DeviceCount = Annotated[int, Field(ge=0, le=MAX_DEVICES)]
CodeCount = Annotated[int, Field(ge=1, le=2**20)]
MemoryBits = Annotated[int, Field(ge=2)]
AtLeastOne = Annotated[float, Field(ge=1)]
Distance = Annotated[float, Field(ge=0)]


@_validate_arguments
def mean_successes(n_active: DeviceCount, n_codes: CodeCount = 15) -> float:
    """Compute E[S] (eq. 1), which sums to n(1 − 1/C)^(n−1).

    Args:
        n_active: The number of devices that send in a slot, n.
        n_codes: The number of codes, C.

    Returns:
        The mean number of devices that are the only sender on their code.
    """
    return n_active * (1 - 1 / n_codes) ** max(n_active - 1, 0)


@_validate_arguments
def max_successes(n_active: DeviceCount, n_codes: CodeCount = 15) -> int:
    """Compute S_max (eq. 2).

    Args:
        n_active: The number of devices that send in a slot.
        n_codes: The number of codes.

    Returns:
        The maximum number of deliveries in the slot.
    """
    return n_active if n_active <= n_codes else n_codes - 1


@_validate_arguments
def given_devices_succeed(n_given: DeviceCount, n_active: DeviceCount, n_codes: CodeCount = 15) -> float:
    """Compute eq. 4, which the paper writes as Pr(S ≥ s).

    Args:
        n_given: The size s of a fixed subset of the senders.
        n_active: The number of devices that send in a slot.
        n_codes: The number of codes.

    Returns:
        The probability that every device of the subset succeeds.
    """
    if n_given > min(n_active, n_codes):
        return 0.0
    p_distinct = math.prod(1 - j / n_codes for j in range(n_given))
    return p_distinct * (1 - n_given / n_codes) ** (n_active - n_given)


@_validate_arguments
def success_distribution(n_active: DeviceCount, n_codes: CodeCount = 15) -> np.ndarray:
    """Compute Pr(S = s): eq. 3 and 5, times the number of subsets of s devices.

    Eq. 5 suffers catastrophic cancellation, so it is solved in integers, and each probability is rounded once.

    Args:
        n_active: The number of devices that send in a slot, at most 50,000.
        n_codes: The number of codes.

    Returns:
        The probabilities for s from 0 to S_max, shape (S_max + 1,).

    Raises:
        ValueError: The exact computation would be too expensive.
    """
    s_max = max_successes(n_active, n_codes)
    if n_active > MAX_EXACT_DEVICES or s_max * s_max * n_active > _MAX_OPERATIONS:
        raise ValueError(f"n_active={n_active:,} and n_codes={n_codes:,} are too large for the exact distribution")
    # By eq. 5, these binomial moments are the coefficients of the distribution's polynomial in x + 1.
    moments = [
        math.comb(n_active, s) * math.perm(n_codes, s) * (n_codes - s) ** (n_active - s) for s in range(s_max, -1, -1)
    ]
    outcome_counts, total_count = [], n_codes**n_active
    while moments:
        *moments, remainder = itertools.accumulate(moments, lambda higher, moment: moment - higher)
        outcome_counts.append(remainder)
    return np.array([count / total_count for count in outcome_counts])


@_validate_arguments
def alarm_success_probability(n_devices: AtLeastOne, n_codes: CodeCount = 15, period: AtLeastOne = 20) -> float:
    """Compute p_s (eq. 6).

    Args:
        n_devices: The number of devices in the field.
        n_codes: The number of codes.
        period: The slots between a device's reports, T.

    Returns:
        The probability that an alarm is delivered in a slot in which no device yields.
    """
    return float((1 - 1 / n_codes) ** ((n_devices - 1) / period))


@_validate_arguments
def alarm_delay(n_devices: AtLeastOne, n_codes: CodeCount = 15, period: AtLeastOne = 20) -> float:
    """Compute E[D] when no device yields (eq. 7).

    Args:
        n_devices: The number of devices in the field.
        n_codes: The number of codes.
        period: The slots between a device's reports, T.

    Returns:
        The mean number of slots up to and including the alarm's delivery; infinity on overflow.
    """
    probability = alarm_success_probability(n_devices, n_codes, period)
    return 1 / probability if probability else math.inf


@_validate_arguments
def belief_accuracy(
    memory: MemoryBits, in_range: DeviceCount | None = None, p_detect: Probability = 0.8, p_false: Probability = 0.001
) -> float:
    """Compute Pr(x = 1 | θ = 1) (eq. 14).

    Args:
        memory: K, in bits.
        in_range: How many of the K − 1 signals come from within range, κ. By default all do (eq. 13).
        p_detect: p11.
        p_false: p10. A value of 0 gives eq. 15.

    Returns:
        The probability that a device's belief is 1 under a real alarm.

    Raises:
        ValueError: `in_range` exceeds K − 1.
    """
    in_range_count = memory - 1 if in_range is None else in_range
    if in_range_count > memory - 1:
        raise ValueError(f"in_range must be at most memory − 1 = {memory - 1}, got {in_range}")
    return 1 - (1 - p_detect) ** in_range_count * (1 - p_false) ** (memory - 1 - in_range_count)


@_validate_arguments
def effective_range(memory: MemoryBits, observation_range: Distance = 10.0, comm_range: Distance = 2.0) -> float:
    """Compute r_d′ (eq. 16).

    Args:
        memory: K, in bits.
        observation_range: r_d, in metres.
        comm_range: r_c, in metres.

    Returns:
        The maximum distance from the site, in metres, at which a belief includes a signal from within range.
    """
    return observation_range + (memory - 2) * comm_range


@kernel
def delay_cut(yielding: Any, n_codes: int) -> Any:
    """Compute the relative reduction of an alarm's mean delay.

    Args:
        yielding: The number of devices due in a slot that do not use code 0, as a number or an array.
        n_codes: The number of codes.

    Returns:
        A fraction from 0 to 1, in the shape of `yielding`.
    """
    return 1 - (1 - 1 / n_codes) ** yielding


@kernel
def throughput_cut(unaware: Any, yielding: Any, n_codes: int, real: bool) -> Any:
    """Compute the fraction of periodic deliveries that is lost because devices yield.

    With a = 1 − 1/C and b = 1 − 1/(C − 1), a slot delivers u·a^u·b^y + y·b^(y−1)·a^u, and u·a^(u−1)/C more under a
    false alarm, which leaves code 0 free.

    Args:
        unaware: The number u of devices due in a slot that may use code 0, as a number or an array.
        yielding: The number y of those that do not.
        n_codes: The number of codes, C.
        real: Whether a real alarm occupies code 0.

    Returns:
        A fraction in the arguments' broadcast shape: negative for a gain, and NaN if no device is due.
    """
    a, b, due_count = 1 - 1 / n_codes, 1 - 1 / (n_codes - 1), unaware + yielding
    retained = (unaware + yielding / b) * (b / a) ** yielding
    if not real:
        retained = a * retained + unaware / n_codes * np.exp(np.minimum(-math.log(a) * yielding, _MAX_EXPONENT))
    return np.divide(due_count - retained, due_count)
