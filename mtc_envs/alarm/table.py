"""Relay rules as lookup tables: the common form of the paper's rule, trained agents and custom rules."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mtc_envs.alarm.parameters import MAX_MEMORY
from mtc_envs.core.compilation import kernel

if TYPE_CHECKING:
    from mtc_envs.core.tables import Table

_COLUMN_LIMITS = {"hop": 10_000, "every": 10_000, "received": 2**MAX_MEMORY, "signal": 2, "sent": 2**MAX_MEMORY}


@dataclass(frozen=True, eq=False)
class RelayTable:
    """The message that a device with K bits sends. A message is an integer whose bit 0 is T; the root receives 0.

    Args:
        sent: ``sent[hop, received, signal]``, integers of shape (hops, 2^K, 2).
        cycle: The number of final hops that repeat beyond the end of the table.

    Raises:
        ValueError: The shape, a message or `cycle` is out of range.
    """

    sent: np.ndarray
    cycle: int = 1

    def __post_init__(self) -> None:
        sent = np.asarray(self.sent)
        sizes = [2**memory for memory in range(2, MAX_MEMORY + 1)]
        if sent.ndim != 3 or sent.shape[1] not in sizes or sent.shape[2] != 2:
            raise ValueError(f"a relay table has shape (hops, 2^K, 2) with K from 2 to {MAX_MEMORY}, got {sent.shape}")
        if not isinstance(self.cycle, int | np.integer) or not 1 <= self.cycle <= len(sent):
            raise ValueError(f"a relay table's cycle must be from 1 to its {len(sent)} hops, got {self.cycle!r}")
        if sent.dtype.kind not in "biu" or sent.min() < 0 or sent.max() >= sent.shape[1]:
            raise ValueError(f"a relay table's messages must be integers from 0 to {sent.shape[1] - 1}")
        while len(sent) > self.cycle and np.array_equal(sent[-1], sent[-1 - self.cycle]):
            sent = sent[:-1]
        object.__setattr__(self, "sent", sent.astype(np.uint16, order="C"))
        self.sent.flags.writeable = False

    @property
    def memory(self) -> int:
        """The number of bits in a message, K."""
        return int(self.sent.shape[1]).bit_length() - 1

    def get_message(self, hop: Any, received: Any, signal: Any) -> np.ndarray:
        """Look up the message sent.

        Args:
            hop: The device's distance from the root, in hops. Each argument is an integer or an array of integers.
            received: The message received, below 2^K.
            signal: The device's private signal, 0 or 1.

        Returns:
            Messages in the arguments' broadcast shape.
        """
        return np.asarray(self.sent[get_row_index(hop, len(self.sent), self.cycle), received, signal])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table as CSV, with one row for each hop, received message and signal.

        Args:
            path: The output file. Its column ``every`` is the period in hops with which a row repeats, or 0.
        """
        import pandas as pd

        from mtc_envs.core.tables import write_table

        hop, received, signal = np.indices(self.sent.shape, np.int32).reshape(3, -1)
        columns = hop, _get_repeat_periods(hop, len(self.sent), self.cycle), received, signal, self.sent.ravel()
        write_table(pd.DataFrame(dict(zip(_COLUMN_LIMITS, columns, strict=True))), path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a table.

        Args:
            path: A CSV file in the format of `save`, with its rows in any order.

        Returns:
            The table.

        Raises:
            ValueError: The file is missing, or a row is invalid, duplicated or missing.
        """
        from mtc_envs.core.tables import read_table

        file = read_table(path, list(_COLUMN_LIMITS))
        hop, every, received, signal, sent = (_read_integers(file, column) for column in _COLUMN_LIMITS)
        shape = (int(hop.max()) + 1, 2 ** max(2, int(received.max()).bit_length()), 2)
        order = _sort_rows(file, np.ravel_multi_index((hop, received, signal), shape), shape)
        cycle = int(every[order[-1]])
        if not 1 <= cycle <= shape[0]:
            file.reject_cell(
                order[-1], "every", f"must be from 1 to {shape[0]}: it is the number of final hops that repeat"
            )
        if (invalid := every != _get_repeat_periods(hop, shape[0], cycle)).any():
            file.reject_cell(
                int(invalid.argmax()), "every", f"must be {cycle} in the last {cycle} hops, and 0 before them"
            )
        if sent.max() >= shape[1]:
            file.reject_cell(int(sent.argmax()), "sent", f"is more than {shape[1] - 1}, the largest message received")
        return cls(sent[order].reshape(shape), cycle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RelayTable) and self.cycle == other.cycle and np.array_equal(self.sent, other.sent)

    def __hash__(self) -> int:
        return hash((self.sent.tobytes(), self.cycle))

    def __repr__(self) -> str:
        return f"<RelayTable of {self.memory} bits: {len(self.sent)} hops, of which the last {self.cycle} repeat>"


@kernel
def get_row_index(hop: Any, row_count: int, cycle: int) -> Any:
    """Return the index on the first axis of a table that applies at `hop`."""
    return np.minimum(hop, row_count - cycle + (hop - row_count) % cycle)


def _get_repeat_periods(hop: np.ndarray, row_count: int, cycle: int) -> np.ndarray:
    return np.where(hop >= row_count - cycle, cycle, 0)


def _read_integers(file: Table, column: str) -> np.ndarray:
    values = file.parse_numbers(column)
    if (invalid := (values < 0) | (values >= _COLUMN_LIMITS[column]) | (values % 1 != 0)).any():
        file.reject_cell(int(invalid.argmax()), column, f"is not an integer from 0 to {_COLUMN_LIMITS[column] - 1:,}")
    return values.astype(np.int64)


def _sort_rows(file: Table, flat_indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Return the permutation that sorts the rows by `flat_indices`. Each table entry must have exactly one row."""
    order = np.argsort(flat_indices, kind="stable")
    gaps = np.diff(flat_indices[order], prepend=-1, append=np.prod(shape))
    if (gaps == 0).any():
        file.reject_cell(
            order[(gaps == 0).argmax()], "hop", "has an earlier row with the same received message and signal"
        )
    if (gaps > 1).any():
        hop, received, signal = np.unravel_index((gaps > 1).argmax(), shape)
        raise ValueError(f"{file.name} has no row for hop {hop}, received {received} and signal {signal}")
    return order
