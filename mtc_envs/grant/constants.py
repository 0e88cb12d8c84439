"""The parameters in the form in which kernels read them, and the numbers of the random streams."""

import math

import numpy as np

from mtc_envs.grant.parameters import MAX_SOURCES, CellParams

ACCESS, START, FIRST_SOURCE = range(3)  # each source has two streams
PACKET_ERRORS, POISSON, BETA_START, BETA_ACTIVATION, MMPP_BACKGROUND, MMPP_COUPLING, MMPP_DEVICE, LAYOUT = (
    FIRST_SOURCE + 2 * MAX_SOURCES + offset for offset in range(8)
)

_INTEGERS = "n_devices n_grants horizon n_preambles ra_delay max_backoff deadline max_attempts burst_len beta_len"
_FLOATS = (
    "waste_cost miss_cost packet_error_rate transmit_energy_mj receive_energy_mj slot_seconds event_rate reach "
    "hit_prob speed jitter_prob burst_prob poisson_rate beta_rate beta_prob mmpp_rate mmpp_len mmpp_coupling "
    "mmpp_alarm_len mmpp_packet_rate log_no_event log_no_beta"
)
CONSTANTS = np.dtype(
    [("grant_threshold", np.float32), ("has_classes", bool), ("has_failures", bool)]
    + [(name, np.int64) for name in _INTEGERS.split()]
    + [(name, float) for name in _FLOATS.split()],
    align=True,
)


def build_constants(params: CellParams) -> np.ndarray:
    """Return one record of CONSTANTS. With a trace or a custom generator, the traffic models' rates are zero."""
    values = dict(params)
    if not params.has_simulated_traffic:
        values |= dict.fromkeys(("event_rate", "poisson_rate", "beta_rate", "mmpp_rate"), 0.0)
    values |= {
        "has_classes": params.device_classes is not None,
        "has_failures": params.packet_error_rate > 0 or params.max_attempts is not None,
        "max_attempts": params.max_attempts or params.deadline + 1,
        "log_no_event": _log_complement(values["event_rate"]),
        "log_no_beta": _log_complement(values["beta_rate"]),
    }
    return np.array([tuple(values[name] for name in CONSTANTS.names or ())], CONSTANTS)


def _log_complement(probability: float) -> float:
    return math.log1p(-probability) if probability < 1 else -math.inf
