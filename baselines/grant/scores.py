"""The conversion of a baseline's priorities to an action's scores, at any `grant_threshold`."""

import numpy as np

from mtc_envs.grant.parameters import CellParams


def get_idle_score(params: CellParams) -> np.float32:
    """Return a score that requests no grant."""
    return np.float32(min(params.grant_threshold, 0))


def encode_scores(priority: np.ndarray, params: CellParams) -> np.ndarray:
    """Return scores that request a grant where `priority`, at most 1, is positive: 0.5 + priority / 2 by default."""
    threshold = np.float32(params.grant_threshold)
    return np.where(priority > 0, threshold + (1 - threshold) * priority.astype(np.float32), get_idle_score(params))
