"""What is designed by hand for the agents of ``mtc/RandomAccess-v0``: features, action maps and a training reward."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from baselines.random_access.actions import find_nearest_actions
from baselines.registry import ActionMap
from mtc_envs.random_access.kernels import REWARD_SCALE
from mtc_envs.random_access.state import BARRING_FACTORS, SIGNAL_COUNT

_CONNECTION_VALUE = 1.7  # in barring waits: under overload, a report that is barred now is likely to be barred again
_SAFE_BACKLOG_RAOS, _BACKLOG_COST = 16, 0.5  # the backlog that costs nothing, in RAOs of grants; the cost per device


def estimate_log_demand(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ln(connections / pass rate) at the three time scales, and two drops of the decoded fraction.

    A drop is how far one time scale is below the next slower one, beyond noise. It is large after a collapse.
    """
    decoded, _, reports, alarms, factor, _ = _split_signals(observations)
    drops = np.maximum(decoded[:, 1:] - decoded[:, :2] - 0.03, 0)
    return np.log((reports + alarms + 0.02) / (0.05 + 0.95 * factor)), drops


def encode_log_demand(observations: np.ndarray) -> np.ndarray:
    """Return the observation, centred and with the factor as a logarithm, and the results of `estimate_log_demand`."""
    decoded, collided, reports, alarms, factor, window = _split_signals(observations)
    log_demand, drops = estimate_log_demand(observations)
    log_ratios = np.diff(np.log(decoded + 0.01))
    traffic = 8 * decoded - 1, 4 * collided, 2 * (reports + alarms) - 1, 4 * np.sqrt(alarms) - 0.5
    actions = np.log(0.05 + 0.95 * factor) + 1, 4 * window - 1
    return np.hstack([*traffic, *actions, np.maximum(log_demand, -1.5), 2 * log_ratios, 30 * drops], dtype=np.float32)


def _split_signals(observations: np.ndarray) -> np.ndarray:
    """Return shape (signals, num_envs, time scales)."""
    return observations.reshape(len(observations), -1, SIGNAL_COUNT).transpose(2, 0, 1)


def _decode_log_scale(outputs: np.ndarray) -> np.ndarray:
    factors = np.maximum(np.exp(2.5 * outputs[:, 0] - 0.7), BARRING_FACTORS[1])
    return find_nearest_actions(factors, 30 * np.exp(2.5 * outputs[:, 1]))


def _decode_factor(outputs: np.ndarray) -> np.ndarray:
    return find_nearest_actions(BARRING_FACTORS[1:][outputs], np.full(len(outputs), 30))


ACTION_MAPS = {
    "log_scale": ActionMap(spaces.Box(-1, 1, (2,), np.float32), _decode_log_scale),
    "factor_only": ActionMap(spaces.Discrete(len(BARRING_FACTORS) - 1), _decode_factor),
}


def compute_throughput_reward(info: Mapping[str, np.ndarray], params: Any) -> np.ndarray:
    """Pay for connections instead of charging for barring, and charge for a growing backlog before its devices fail.

    The barring cost grows with the demand, which recent actions do not affect, and drowns their effect. Connections are
    bounded by the grants at any load. This is a different objective, not potential-based shaping.
    """
    connections = info["connected_reports"] + info["connected_alarms"]
    excess = info["backlog"] - _SAFE_BACKLOG_RAOS * params.grants_per_rao
    previous_excess = excess - info["first_attempts"] + connections + info["failures"]
    excess_growth = np.maximum(excess, 0) - np.maximum(previous_excess, 0)
    wait_cost = min(params.barring_time_ms / params.report_deadline_ms, 1)
    bonus = (_CONNECTION_VALUE * wait_cost * connections - _BACKLOG_COST * excess_growth) / REWARD_SCALE
    return np.asarray(info["reward_access_delay"] + info["reward_failure"] + info["reward_energy"] + bonus)
