"""The distribution of alarm delays, which the horizon censors."""

from typing import Any

import numpy as np


def count_delays(simulator: Any) -> dict[str, np.ndarray]:
    """Return histograms of a finished batch's alarms by the slots for which they were sent: delivered and censored."""
    cells, delivered = simulator.state.cells, simulator.state.delay_histograms.sum(axis=0, dtype=np.int64)
    censored_delays = (cells["slot"] - cells["start_slot"])[cells["is_undelivered"]]
    return {"delivered": delivered, "cut_off": np.bincount(censored_delays, minlength=len(delivered))}


def estimate_survival(delivered: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """Return the Kaplan–Meier estimate of Pr(delay > d), for d from 0 to the longest delay; empty without alarms."""
    at_risk = np.cumsum((delivered + censored)[::-1])[::-1]
    mask = at_risk > 0
    return np.cumprod(1 - delivered[mask] / at_risk[mask])
