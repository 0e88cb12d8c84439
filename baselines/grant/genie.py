"""The oracle of the cell: it reads the queues, and serves them in the order that suits the episode's load."""

import copy
import itertools
from typing import Any

import numpy as np

from baselines.grant.scores import encode_scores
from baselines.policy import Oracle
from baselines.task import Task
from mtc_envs.grant.simulator import CellSimulator

# (age_weight, backoff_weight) of `score_queues`. Oldest first avoids drops while the backlog can be cleared. Under
# overload it serves only packets that are about to expire and earn nothing, so youngest first is better.
ORDERS = np.array(list(itertools.product((1, -1), (0, 2, -2))), np.float32)


class Genie(Oracle):
    """Reads the queues, and grants in the best of six orders for each episode, such as oldest or youngest first.

    It finds that order by running each of `ORDERS` on a copy of the simulator. It is not proven optimal.
    """

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._episode_keys, self._orders = np.zeros(0, np.uint64), ORDERS[:0]

    def act(self, simulator: CellSimulator[Any]) -> np.ndarray:
        cells = simulator.cell_state.cells
        if not (cells["slot"].all() and np.array_equal(cells["key"], self._episode_keys)):
            returns = [compute_returns(copy.deepcopy(simulator), order) for order in ORDERS]
            self._episode_keys, self._orders = cells["key"].copy(), ORDERS[np.argmax(returns, axis=0)]
        return score_queues(simulator, self._orders)


def compute_returns(simulator: CellSimulator[Any], order: np.ndarray) -> np.ndarray:
    """Run every episode of `simulator` to its end under one of `ORDERS`, and return the sums of the rewards."""
    returns = np.zeros(simulator.n_lanes)
    while not simulator.ended_mask.all():
        returns += simulator.step(score_queues(simulator, order[None]))[1]
    return returns


def score_queues(simulator: CellSimulator[Any], orders: np.ndarray) -> np.ndarray:
    """Return scores that request a grant for every queued device, in one row of `ORDERS` or a row per episode.

    The priority is age_weight × the oldest packet's age / D, plus backoff_weight while the device waits to retry.
    With device classes, D is the class's deadline, and the class's weight scales the score.
    """
    params, state, ages = simulator.params, simulator.cell_state, simulator.get_oldest_ages()
    in_backoff = state.ready[:, : params.n_devices] > state.cells["slot"][:, None]
    priority = (
        orders[:, :1] / state.classes["deadline"].astype(np.float32) * ages.astype(np.float32)
        + orders[:, 1:] * in_backoff
    )
    weights = (state.classes["weight"] / state.classes["weight"].max()).astype(np.float32)
    return encode_scores((ages >= 0) * weights * (priority + 4) / 8, params)
