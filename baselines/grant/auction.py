"""Training rewards for each device of a cell, and the second-price auction for its grants."""

from typing import Any

import numpy as np

from mtc_envs.core.bitsets import pop_bit
from mtc_envs.core.compilation import compiled
from mtc_envs.grant.costs import write_device_rewards
from mtc_envs.grant.simulator import CellSimulator
from mtc_envs.grant.state import CellState


def compute_device_rewards(simulator: CellSimulator[Any], scores: np.ndarray) -> np.ndarray:
    """Return each device's own reward for the last slot, shape (num_envs, n_devices)."""
    rewards = np.zeros(scores.shape)
    _write_rewards(simulator.cell_state, np.zeros(len(scores)), rewards)
    return rewards


def compute_auction_rewards(simulator: CellSimulator[Any], scores: np.ndarray) -> np.ndarray:
    """Return each device's own reward for the last slot, less the price of its grant, shape (num_envs, n_devices).

    On its own reward alone, a device raises its score whenever a grant helps it at all, and the scores lose their
    order. Here a score is a bid, from 0 at `grant_threshold` to 1, and a granted device pays the highest bid that lost.
    In such a second-price auction the best bid is the expected gain (Vickrey, "Counterspeculation, Auctions, and
    Competitive Sealed Tenders").
    """
    params, prices = simulator.params, np.zeros(len(scores))
    if params.grant_threshold < 1:
        cutoffs = find_cutoffs(scores, params.n_grants, params.grant_threshold)
        prices[:] = np.minimum((cutoffs - params.grant_threshold) / (1 - params.grant_threshold), 1)
    rewards = np.zeros(scores.shape)
    _write_rewards(simulator.cell_state, prices, rewards)
    return rewards


def find_cutoffs(bids: np.ndarray, grant_count: int, minimum: float) -> np.ndarray:
    """Return each cell's highest bid that is not among its `grant_count` highest, and at least `minimum`."""
    rank = bids.shape[1] - grant_count - 1
    if rank < 0:
        return np.full(len(bids), minimum)
    return np.maximum(np.partition(bids, rank, axis=1)[:, rank], minimum)


@compiled
def _write_rewards(state: CellState, prices: np.ndarray, rewards: np.ndarray) -> None:
    for env_index, price in enumerate(prices):
        write_device_rewards(state, env_index, rewards[env_index])
        for index, group in enumerate(state.groups[env_index]):
            devices = group.granted
            while devices:
                device, devices = pop_bit(devices, index)
                rewards[env_index, device] -= price
