"""A user's traffic generator: the Python function in the parameter `traffic`."""

import reprlib

import numpy as np

from mtc_envs.core.bitsets import pack_bits
from mtc_envs.grant.parameters import CellParams
from mtc_envs.grant.state import CellState


def load_custom_traffic(params: CellParams, state: CellState, env_index: int) -> None:
    """Put the packets of ``params.traffic`` into an episode that has just started with none.

    The generator's random numbers depend on the episode's key alone.
    """
    assert params.traffic is not None
    arrivals = _validate_arrivals(params.traffic(np.random.default_rng(state.cells["key"][env_index])), params)
    with_sentinel = np.vstack([arrivals, np.ones(params.n_devices, bool)]).T
    state.packets[env_index] = pack_bits(with_sentinel, state.packets.shape[2])
    state.oldest[env_index, : params.n_devices] = with_sentinel.argmax(axis=1)


def _validate_arrivals(result: object, params: CellParams) -> np.ndarray:
    counts = np.asarray(result)
    if counts.ndim != 2 or len(counts) < params.horizon or counts.shape[1] != params.n_devices:
        raise ValueError(
            f"traffic must return an array of shape (horizon, n_devices) = ({params.horizon}, {params.n_devices}), "
            f"got {f'shape {counts.shape}' if counts.ndim else reprlib.repr(result)}"
        )
    if counts.dtype.kind not in "biuf" or not np.all((counts >= 0) & (counts == np.floor(counts))):
        raise ValueError(f"traffic must return booleans or packet counts, got {reprlib.repr(counts.ravel().tolist())}")
    return counts[: params.horizon] > 0
