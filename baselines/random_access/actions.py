"""Converting barring factors and backoff windows to the environment's action indices."""

import numpy as np
from numpy.typing import ArrayLike

from mtc_envs.random_access.state import BACKOFF_WINDOWS_MS, BARRING_FACTORS

_FACTOR_MIDPOINTS = (BARRING_FACTORS[1:] + BARRING_FACTORS[:-1]) / 2
_WINDOW_MIDPOINTS = (BACKOFF_WINDOWS_MS[1:] + BACKOFF_WINDOWS_MS[:-1]) / 2


def find_nearest_actions(barring_factors: ArrayLike, backoff_windows_ms: ArrayLike) -> np.ndarray:
    """Round to the values that the standard allows.

    Args:
        barring_factors: Probabilities that a report passes the barring check, shape (num_envs,).
        backoff_windows_ms: Backoff windows, shape (num_envs,).

    Returns:
        Actions of shape (num_envs, 2).
    """
    factor_indices = np.searchsorted(_FACTOR_MIDPOINTS, barring_factors)
    return np.column_stack([factor_indices, np.searchsorted(_WINDOW_MIDPOINTS, backoff_windows_ms)])
