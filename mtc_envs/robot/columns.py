"""The robots' state as columns: a named tuple of flat arrays, with one row for each robot of each environment.

A loop over rows runs across robots and environments alike, so the compiler vectorises it whatever the number of robots.
Such a loop must not sum across rows or call ``math.exp`` or ``math.log``; ``mtc_envs.core.elementary`` has substitutes.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mtc_envs.core.compilation import kernel

ROBOT_BYTES = 288  # about the memory of one robot in any environment: its columns, observation and action


def allocate_columns[Columns](
    columns: type[Columns], row_count: int, default: DTypeLike = float, **dtypes: DTypeLike
) -> Columns:
    """Return an instance of `columns` that is filled with zeros. `dtypes` names the fields of another type."""
    return columns(*(np.zeros(row_count, dtypes.get(name, default)) for name in columns._fields))  # type: ignore[attr-defined]


def select_environments[Columns: tuple[np.ndarray, ...]](
    columns: Columns, robot_count: int, env_indices: Any
) -> Columns:
    """Return a copy of the rows of the environments in `env_indices`, which is an integer or an array of them."""
    return type(columns)(*(column.reshape(-1, robot_count).take(env_indices, axis=0).ravel() for column in columns))


@kernel
def get_rows(robot_count: int, start: int, stop: int) -> range:
    """Return the rows of the environments from `start` to `stop`. Unsigned indices spare Numba's test for a sign."""
    return range(np.uint64(start * robot_count), np.uint64(stop * robot_count))


@kernel
def get_env_rows(robot_count: int, env_index: int) -> range:
    """Return the rows of one environment."""
    return get_rows(robot_count, env_index, env_index + 1)


@kernel
def sum_rows(column: np.ndarray, rows: range) -> Any:
    total = column.dtype.type(0)
    for row in rows:
        total += column[row]
    return total


@kernel
def clear_rows(columns: Any, rows: range) -> None:
    """Set `rows` to zero in `columns`, which have one type."""
    for column in columns:
        for row in rows:
            column[row] = 0
