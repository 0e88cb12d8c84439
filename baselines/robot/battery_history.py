"""Sums over the recorded slots of ``mtc/RobotBattery-v0``, from which a report draws its figures."""

import numpy as np

from mtc_envs.robot.battery import RobotBattery

_BIN_COUNT = 50
_MAX_OUTAGE_SLOTS = 200


def aggregate_history(simulator: RobotBattery) -> dict[str, np.ndarray]:
    """Return a finished batch's histogram of age, and `_sum_by_time` in episodes and in outages."""
    history, params = simulator.state.history[:, : simulator.state.clocks["slot"].min()], simulator.params
    if not params.history:
        return {}
    slots = np.broadcast_to(np.arange(1, history.shape[1] + 1)[:, None], history.shape)
    last_harvest = np.maximum.accumulate(slots * history["is_harvesting"], axis=1)
    outage_slots = (slots - last_harvest) * (last_harvest > 0)
    return {
        "age_counts": np.bincount(history["age"].ravel(), minlength=params.age_cap_slots + 1),
        "episode": _sum_by_time(history, slots, history.shape[1]),
        "outage": _sum_by_time(history, outage_slots, _MAX_OUTAGE_SLOTS),
    }


def _sum_by_time(history: np.ndarray, times: np.ndarray, max_time: int) -> np.ndarray:
    """Return the sums of 1, time, charge, packets, power and age in bins of times from 1 to `max_time`: (6, bins)."""
    mask = (times > 0) & (times <= max_time)
    samples, times = history[mask], times[mask]
    weights = np.ones(len(times)), times, samples["battery_mj"], samples["tx_mw"] > 0, samples["tx_mw"], samples["age"]
    bins = (times - 1) * _BIN_COUNT // max_time
    return np.array([np.bincount(bins, values, _BIN_COUNT) for values in weights], float)
