"""Packet logs: the time and the device of each packet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mtc_envs.core.reader_options import LogOptions, TimeUnit

if TYPE_CHECKING:
    import pandas as pd

    from mtc_envs.core.tables import Source, Table

MAX_DEVICES = 50_000
EARLIER_PERCENT = 70
NO_PACKET = "no_packet"
SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "days": 86_400.0}


class TimeAxis(NamedTuple):
    """How a log's times were read."""

    unit: TimeUnit | None = "s"  # None for timestamps
    origin: float = 0.0  # the time of the first row in seconds, since 1970 for timestamps
    timezone: str | None = None  # of timestamps, if they have one

    def convert_seconds(self, seconds: np.ndarray) -> Any:
        """Return `seconds` from the first row as the log has them: numbers in its unit, or timestamps."""
        import pandas as pd

        if self.unit:
            return np.round(self.origin + seconds, 6) / SECONDS_PER_UNIT[self.unit]
        times = pd.to_datetime(np.rint((self.origin + seconds) * 1e3), unit="ms")
        return times.tz_localize("UTC").tz_convert(self.timezone) if self.timezone else times


@dataclass(frozen=True, eq=False)
class PacketLog:
    """Packets sorted by time, then by device. Duplicate rows count once."""

    seconds: np.ndarray  # float64, from the log's first row
    device: np.ndarray  # int32: indices into `names`
    names: tuple[str, ...]  # in natural order: "d2" before "d10"
    duration: float  # seconds from the first row to the last
    rounding: float = 0.0  # bound on the floating-point error of `seconds`
    time_axis: TimeAxis = TimeAxis()  # noqa: RUF009 (immutable)
    skipped_row_count: int = 0

    def validate_slot(self, slot_seconds: float) -> None:
        """Raise ``ValueError`` if the times cannot resolve slots of `slot_seconds`."""
        if not slot_seconds > 0:
            raise ValueError(f"slot_seconds must be more than zero, got {slot_seconds}")
        if self.rounding > slot_seconds / 2:
            raise ValueError(f"slots of {slot_seconds:g} s are too short for the precision of this log's times")

    def slots(self, slot_seconds: float) -> np.ndarray:
        """Return each packet's slot.

        Args:
            slot_seconds: The length of a slot. Slot 0 begins at the first row.

        Returns:
            int64, shape (packets,).

        Raises:
            ValueError: `slot_seconds` is not positive, or is below the precision of the times.
        """
        self.validate_slot(slot_seconds)
        return ((self.seconds + self.rounding) / slot_seconds).astype(np.int64)

    def get_last_slot(self, slot_seconds: float) -> int:
        """Return the slot of the last row."""
        return int((self.duration + self.rounding) / slot_seconds)

    def count_earlier_packets(self, slot_seconds: float) -> int:
        """Return the number of packets in the training part: 70%, adjusted so that no slot is in both parts."""
        slots = self.slots(slot_seconds)
        if not len(slots) or slots[0] == slots[-1]:
            raise ValueError(f"the log cannot be split in two: its packets fill at most one slot of {slot_seconds:g} s")
        first_later_slot = max(slots[len(slots) * EARLIER_PERCENT // 100], slots[0] + 1)
        return int(np.searchsorted(slots, first_later_slot))


def read_log(
    source: Source,
    time_column: str | int | Sequence[str | int] = "time",
    device_column: str | int = "device",
    *,
    max_devices: int = MAX_DEVICES,
    **options: Any,
) -> PacketLog:
    """Read a table with a row for each packet.

    Args:
        source: A DataFrame; the path of a CSV, JSON Lines, Parquet or xlsx file; or a list of these, which make one
            log. A text file may be gzipped.
        time_column: The column of times, or a column of dates and one of times of day.
        device_column: The column of device names.
        max_devices: The limit on the number of distinct names.
        **options: The other fields of `LogOptions`: `header`, `time_unit`, `time_format`, `timezone`, `encoding` and
            `skip_invalid_rows`.

    Returns:
        The packets.

    Raises:
        ValueError: An option or a row is invalid, or the times are ambiguous. The message names the line, the cause
            and the option that resolves it.
    """
    from mtc_envs.core.tables import read_table
    from mtc_envs.core.time_column import DATE_COLUMN

    settings = LogOptions.parse({"time_column": time_column, "device_column": device_column, **options})
    required = (*settings.time_columns, settings.device_column)
    optional = [name for name in (NO_PACKET, DATE_COLUMN) if name not in map(str.casefold, required)]
    return read_table(source, required, optional, settings, settings.header).parse(
        lambda table: _parse_log(table, settings, max_devices)
    )


def _parse_log(table: Table, options: LogOptions, max_devices: int) -> PacketLog:
    from mtc_envs.core.time_column import parse_times

    device, names = table.parse_labels(options.device_column, limit=max_devices)
    table.release_column(options.device_column)
    is_packet = ~table.parse_booleans(NO_PACKET) if NO_PACKET in table else slice(None)
    seconds, rounding, time_axis = parse_times(table, options, device)
    table.release_all_columns()
    duration = float(seconds.max())
    seconds, device = _sort_packets(seconds[is_packet], device[is_packet])
    return PacketLog(seconds, device, names, duration, rounding, time_axis, table.skipped_row_count)


def _sort_packets(seconds: np.ndarray, device: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort and drop duplicates. Two single-key sorts are several times faster than one lexicographic sort."""
    order = np.argsort(seconds)
    seconds, device = seconds[order], device[order]
    keys = np.cumsum(np.diff(seconds, prepend=0) > 0, out=order)
    keys <<= 32
    keys += device
    keys.sort()
    is_distinct = np.diff(keys, prepend=-1) > 0
    keys &= 2**32 - 1
    return seconds[is_distinct], keys.astype(np.int32)[is_distinct]


def make_log_table(arrivals: np.ndarray, names: Sequence[str], slot_seconds: float) -> pd.DataFrame:
    """Return a mask of arrivals, shape (slots, devices), as a log with the columns that `read_log` reads.

    Rows marked `no_packet` name the devices that never send, and fix the first and last slot.
    """
    import pandas as pd

    has_row = arrivals.copy()
    has_row[0] |= ~arrivals.any(axis=0)
    has_row[[0, -1], 0] |= ~has_row[[0, -1]].any(axis=1)
    slots, devices = np.nonzero(has_row)
    is_placeholder = (~arrivals[slots, devices]).astype(int)
    return pd.DataFrame({"time": slots * slot_seconds, "device": np.array(names)[devices], NO_PACKET: is_placeholder})
