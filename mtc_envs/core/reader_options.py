"""The options of the file reader, declared once for ``read_log``, ``predict_log``, the command and every ``trace``."""

import codecs
import zoneinfo
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from mtc_envs.core.parameters import Parameters

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "days"]
ColumnName = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class TableOptions(Parameters):
    """How to read any table."""

    encoding: str = Field("utf-8", description="The text encoding of the file, such as cp1252 or utf-16")
    skip_invalid_rows: bool = Field(False, description="Drop and count invalid rows instead of raising an error")

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding, such as cp1252 or utf-16") from None
        return codecs.lookup(encoding).name


class LogOptions(TableOptions):
    """How to read a packet log."""

    time_column: ColumnName | tuple[ColumnName, ColumnName] = Field(
        "time", description="The column of times, or a column of dates and one of times of day"
    )
    device_column: ColumnName = Field("device", description="The column of device names")
    header: bool = Field(True, description="Whether the file has a header. Without one, columns are named 1, 2, …")
    time_unit: TimeUnit | None = Field(
        None, description="The unit of numeric times. By default seconds, or ms, us or ns since 1970 by magnitude"
    )
    time_format: str | None = Field(None, description="The strptime format of timestamps, such as %d.%m.%Y %H:%M")
    timezone: str | None = Field(None, description="The zone of timestamps that have none, such as Europe/Berlin")

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str | None) -> str | None:
        try:
            return timezone if timezone is None else zoneinfo.ZoneInfo(timezone).key
        except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(f"{timezone!r} is not an IANA time zone, such as Europe/Berlin or UTC") from None

    @property
    def time_columns(self) -> tuple[str, ...]:
        """`time_column` as a tuple."""
        return (self.time_column,) if isinstance(self.time_column, str) else self.time_column
