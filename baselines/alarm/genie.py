"""The oracle of ``mtc/AlarmChannel-v0``."""

from typing import Any

import numpy as np

from baselines.policy import Oracle
from mtc_envs.alarm.channel_kernels import ADMIT_PROBABILITIES, NO_LEARNING, ChannelState, draw_incident_sample
from mtc_envs.core.compilation import compiled


class Genie(Oracle):
    """Knows the load and each alarm in advance: reserves code 0 for that slot, and bars for the best throughput."""

    def act(self, simulator: Any) -> np.ndarray:
        actions = np.full((simulator.n_lanes, 3), NO_LEARNING)
        _choose_actions(simulator.state, actions)
        return actions


@compiled
def _choose_actions(state: ChannelState, actions: np.ndarray) -> None:
    config = state.config[0]
    for env_index, cell in enumerate(state.cells):
        is_starting = cell.remaining_slots == 0 and draw_incident_sample(cell) < config.alarm_rate
        offered_load = cell.n_devices / config.period * np.exp(cell.log_load)
        # Poisson reports at rate a on C codes deliver a exp(-a / C), which is equal at a and a / √2 for this a / C.
        max_load, level = config.n_codes * np.log(2) / (2 - np.sqrt(2)), 0
        while config.barring and level < len(ADMIT_PROBABILITIES) - 1:
            if offered_load * ADMIT_PROBABILITIES[level] <= max_load:
                break
            level += 1
        # While a delivered alarm occupies code 0, reports there are lost, but they relieve an overloaded channel.
        is_below_capacity = offered_load * ADMIT_PROBABILITIES[level] < config.n_codes
        is_code_occupied = cell.is_real and cell.remaining_slots > 0
        actions[env_index, 1] = is_starting or (is_code_occupied and is_below_capacity)
        actions[env_index, 2] = level
