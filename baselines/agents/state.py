"""The conversion between a ``state_dict`` and the named arrays that a stored agent holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

type Arrays = dict[str, np.ndarray]


def export_state(owner: Any) -> Arrays:
    """Return copies of ``owner.state_dict()`` on the CPU: tensors under ``network/``, other values under ``array/``."""
    state, arrays = owner.state_dict(), {}
    if not isinstance(state, Mapping):
        raise ValueError(f"{type(owner).__name__}.state_dict must return a dict, got {type(state).__name__}")
    for name, value in state.items():
        if isinstance(value, torch.Tensor):
            arrays[f"network/{name}"] = value.numpy(force=True).copy()
        elif (array := np.array(value)).dtype.kind in "biufc" and isinstance(name, str):
            arrays[f"array/{name}"] = array
        else:
            raise ValueError(
                f"{type(owner).__name__}.state_dict must map strings to arrays, tensors or numbers, since nothing is "
                f"pickled: got {type(value).__name__} for {name!r}"
            )
    return arrays


def import_state(owner: Any, arrays: Arrays) -> None:
    """Pass copies of the result of `export_state` to ``owner.load_state_dict``."""
    tensors = {name: torch.tensor(array) for name, array in select_prefix("network", arrays).items()}
    owner.load_state_dict(tensors | {name: array.copy()[()] for name, array in select_prefix("array", arrays).items()})


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays that `add_prefix` gave this `prefix`, under their former names."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
