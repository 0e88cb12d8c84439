"""Evaluation of the paper's aim: from an event's first device, predict the other devices and their order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from baselines.evaluation import get_episode_seeds
from baselines.task import Task
from mtc_envs.grant import Event, UplinkGrant


def collect_events(task: Task, episodes: int, seed: int) -> list[Event]:
    """Return the events of evaluation episodes that hit at least two devices and finish before the episode does."""
    cell = UplinkGrant(task.params, episodes)
    cell.reset(get_episode_seeds(seed, episodes).start)
    latest = task.params.horizon - np.sqrt(2) / task.params.speed - 1
    events = (event for env_index in range(episodes) for event in cell.get_events(env_index))
    return [event for event in events if len(event.devices) > 1 and event.slot < latest]


def evaluate_sets(links: pd.DataFrame, rank_by: str, events: Sequence[Event], n_devices: int) -> dict[str, float]:
    """Predict the targets of the first device's `links`, each at the lag that `rank_by` puts highest.

    `precision` and `recall` are of the other devices in the event. Among those that were predicted, `order` is the
    fraction of pairs with different onsets that are put in the correct order, a predicted tie counting half, and
    `exact_lag` is the fraction whose first packet comes in the predicted slot.
    """
    best = links.sort_values(rank_by, ascending=False, kind="stable").drop_duplicates(["source", "target"])
    lags = np.zeros((n_devices, n_devices), int)
    lags[best["source"], best["target"]] = best["lag"]
    n_predicted = n_true = n_correct = n_exact = n_pairs = agreement = np.intp(0)
    for event in events:
        predicted = lags[event.devices[0]]
        is_predicted = predicted[event.devices] > 0
        predicted_lags, true_lags = predicted[event.devices[is_predicted]], event.onsets[is_predicted] - event.onsets[0]
        n_predicted, n_true = n_predicted + np.count_nonzero(predicted), n_true + len(event.devices) - 1
        n_correct, n_exact = n_correct + len(predicted_lags), n_exact + np.count_nonzero(predicted_lags == true_lags)
        is_later = true_lags[:, None] > true_lags
        n_pairs, agreement = (
            n_pairs + is_later.sum(),
            agreement + np.sign(predicted_lags[:, None] - predicted_lags)[is_later].sum(),
        )
    return {
        "precision": _divide(n_correct, n_predicted),
        "recall": _divide(n_correct, n_true),
        "order": (1 + _divide(agreement, n_pairs)) / 2,
        "exact_lag": _divide(n_exact, n_correct),
    }


def _divide(numerator: np.intp, denominator: np.intp) -> float:
    return float(numerator / denominator) if denominator else np.nan
