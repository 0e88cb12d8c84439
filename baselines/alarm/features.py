"""The agents' input features in the alarm environments. Each is a function of the observation alone."""

import numpy as np

from mtc_envs.alarm.channel_kernels import LOAD_SCALE
from mtc_envs.alarm.relay import HOP, MAX_OBSERVED_HOP, SIGNAL

_LOAD_LEVELS = np.arange(2, 8.6, 0.5, dtype=np.float32)  # log2 of the offered load, one for each barring level
_HOP_BINS = np.arange(10)  # the last bin includes all later hops


def encode_load_levels(observations: np.ndarray) -> np.ndarray:
    """Return the centred observation, and triangular basis functions of the load, which linearise barring."""
    idle, delivering, code_zero, admit, load, alarm_known = observations.T[:, :, None]
    log_load = load * LOAD_SCALE
    basis = np.maximum(1 - np.abs(log_load - _LOAD_LEVELS), 0)
    centred = (log_load - 5) / 1.5, 4 * (idle - 0.37), 4 * (delivering - 0.37), np.log2(admit) / 2 + 0.5
    return np.hstack([basis, *centred, code_zero == 1, code_zero == 0.5, alarm_known], dtype=np.float32)


def encode_by_hop(observations: np.ndarray) -> np.ndarray:
    """Return the relay's bits as ±1 and their mean, and the products of that mean and the signal with a one-hot hop."""
    bits, signal = 2 * observations[:, :SIGNAL] - 1, 2 * observations[:, SIGNAL, None] - 1
    one_hot = np.minimum(np.rint(observations[:, HOP, None] * MAX_OBSERVED_HOP), _HOP_BINS[-1]) == _HOP_BINS
    scaled_mean = 3 * bits.mean(axis=1, keepdims=True)
    return np.hstack([bits, scaled_mean, one_hot * signal, one_hot * scaled_mean, one_hot], dtype=np.float32)
