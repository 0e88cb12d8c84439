"""Recorded conditions: a table with a row for each slot and robot."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from mtc_envs.core.reader_options import TableOptions
    from mtc_envs.core.tables import Source, Table

MAX_ROBOTS = 4096

# Each column's range. Within them, observations hold the logarithms of energy and urgency unclipped.
RANGES = {"energy": (1e-12, 1e12), "success": (1e-12, 1.0), "urgency": (1e-12, 1e12)}
ENERGY, SUCCESS, URGENCY = range(3)


class Trace(NamedTuple):
    robot_names: list[str]
    values: np.ndarray  # (3, slots, robots): energy, success and urgency

    def get_part(self, name: str) -> np.ndarray:
        """Return the values of "all" slots, of the "earlier" 70%, or of the "later" 30%."""
        split = self.values.shape[1] * 7 // 10
        return {"earlier": self.values[:, :split], "later": self.values[:, split:], "all": self.values}[name]

    def to_dataframe(self) -> pd.DataFrame:
        import pandas as pd

        n_slots, n_robots = self.values.shape[1:]
        index_columns = {"slot": np.repeat(np.arange(n_slots), n_robots), "robot": np.tile(self.robot_names, n_slots)}
        return pd.DataFrame(index_columns | dict(zip(RANGES, self.values.reshape(3, -1), strict=True)))


def read_trace(source: Source, options: TableOptions | None = None) -> Trace:
    """Read a source of `read_table`. Rows may come in any order, and exact duplicates count once."""
    from mtc_envs.core.tables import read_table

    return read_table(source, ("slot", "robot", "energy", "urgency"), ("success",), options).parse(_parse_trace)


def _parse_trace(table: Table) -> Trace:
    robots, names = table.parse_labels("robot", MAX_ROBOTS)
    slots, first_slot = _read_slots(table)
    columns = np.array([_read_column(table, name) for name in RANGES])

    cells, first_rows, cell_indices = np.unique(slots * len(names) + robots, return_index=True, return_inverse=True)
    values = columns[:, first_rows]
    for name, conflict_mask in zip(RANGES, columns != values[:, cell_indices], strict=True):
        if conflict_mask.any():
            table.reject_cell(conflict_mask.argmax(), name, "differs from an earlier row for the same slot and robot")
    first_missing = np.flatnonzero(np.append(cells, -1) != np.arange(len(cells) + 1))[0]
    slot, robot = divmod(int(first_missing), len(names))
    if first_missing < len(cells) or robot:
        raise ValueError(f"{table.name} has no row for robot {names[robot]!r} in slot {first_slot + slot}")
    return Trace(list(names), values.reshape(3, -1, len(names)))


def _read_slots(table: Table) -> tuple[np.ndarray, int]:
    """Return each row's slot relative to the first slot, and the first slot."""
    slots = table.parse_numbers("slot")
    table.reject_rows((slots != np.floor(slots)) | (abs(slots) > 1e14), "slot", "is not an integer up to 1e14")
    return (slots - slots.min()).astype(np.int64), int(slots.min())


def _read_column(table: Table, name: str) -> np.ndarray:
    if name not in table:
        return np.ones(len(table))
    values, (low, high) = table.parse_numbers(name), RANGES[name]
    table.reject_rows((values < low) | (values > high), name, f"is not from {low:g} to {high:g}")
    return values
