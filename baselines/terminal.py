"""Terminal output in which a name such as ``[red]`` is never interpreted as markup."""

import io
import math
import sys
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

_LOG_WIDTH = 120


def open_console() -> Console:
    """Return a console on standard output. For a file or a pipe, Rich's 80 columns would truncate tables."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every encoding has the tables' arrows, or a user's label
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _LOG_WIDTH)
    return console


def make_text_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Group:
    """Return a table followed by an empty line. Numeric columns are right-aligned."""
    cells = [list(row) for row in rows]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        is_numeric = bool(cells) and all(isinstance(row[index], Real) for row in cells)
        table.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(_format_cell, row))
    return Group(*([Text(title, "bold")] if title else []), table, Text())


def _format_cell(value: object) -> Text:
    if isinstance(value, Integral):
        return Text(f"{value:,}")
    if isinstance(value, float):
        return Text("" if math.isnan(value) else f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.4g}")
    return Text("".join(character if character.isprintable() else " " for character in str(value)))
