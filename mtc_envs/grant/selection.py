"""Selection of the grants: the highest scores above the threshold, with ties to the lower index.

Nothing is sorted. Counting the scores above a level takes a few instructions for 64 devices, and a score's count is
its rank.
"""

import numpy as np

from mtc_envs.core.bitsets import ONE, pop_bit
from mtc_envs.core.compilation import kernel
from mtc_envs.core.simd import WORD, count_bits, mask_greater
from mtc_envs.grant.state import CellState

MAX_CANDIDATES = 16  # this many scores are faster to rank individually than to bisect further


@kernel
def select_grants(state: CellState, env_index: int, action: np.ndarray) -> None:
    """Set the `granted` bits. Scores are compared as float32, the type of the action space."""
    constants, groups, scores = state.constants[0], state.groups[env_index], state.scratch.scores
    for device in range(len(action)):
        scores[device] = action[device]
    low, high, candidate_count = _bisect_scores(scores, constants.grant_threshold, constants.n_grants)
    grant_count = 0
    for index, group in enumerate(groups):
        granted = mask_greater(scores, index * WORD, low)
        candidates = (
            granted & ~mask_greater(scores, index * WORD, high)
            if 0 < candidate_count <= MAX_CANDIDATES
            else np.uint64(0)
        )
        while candidates:
            device, candidates = pop_bit(candidates, index)
            granted ^= np.uint64(_count_above(scores, scores[device]) >= constants.n_grants) << np.uint64(device & 63)
        group.granted = granted
        grant_count += count_bits(granted)
    if grant_count > constants.n_grants:
        _break_tie(groups, scores, grant_count - constants.n_grants)


@kernel
def _bisect_scores(scores: np.ndarray, threshold: np.float32, n_grants: int) -> tuple[np.float32, np.float32, int]:
    """Return levels with no grant up to `low` and a grant above `high`, and the number of undecided scores.

    There are at most MAX_CANDIDATES of those, unless all are equal.
    """
    low, high = threshold, np.float32(1)
    above_low, above_high = _count_above(scores, low), 0
    while above_low > n_grants and above_low - above_high > MAX_CANDIDATES:
        middle = (low + high) * np.float32(0.5)
        if not low < middle < high:
            break
        above_middle = _count_above(scores, middle)
        if above_middle >= n_grants:
            low, above_low = middle, above_middle
        else:
            high, above_high = middle, above_middle
    return low, high, above_low - above_high if above_low > n_grants else 0


@kernel
def _count_above(scores: np.ndarray, level: np.float32) -> int:
    total = count_bits(mask_greater(scores, 0, level))
    for start in range(WORD, len(scores), WORD):
        total += count_bits(mask_greater(scores, start, level))
    return total


@kernel
def _break_tie(groups: np.ndarray, scores: np.ndarray, excess: int) -> None:
    """Revoke `excess` grants from the highest indices among the devices with the lowest granted score."""
    lowest_score = np.float32(1)
    for index, group in enumerate(groups):
        granted = group.granted
        while granted:
            device, granted = pop_bit(granted, index)
            lowest_score = min(lowest_score, scores[device])
    device = len(scores)
    while excess:
        device -= 1
        if scores[device] == lowest_score:
            groups[device >> 6].granted ^= ONE << np.uint64(device & 63)
            excess -= 1
