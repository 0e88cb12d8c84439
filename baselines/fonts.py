"""Users' labels in figures. Matplotlib draws a box for each character that its font lacks, such as a Chinese one."""

import functools
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_DEFAULT_FAMILY = "DejaVu Sans"
_PLACEHOLDER_FAMILY = "Last Resort"  # has a box for every character


def escape_missing_glyphs(text: str) -> str:
    """Return `text` with Python's escape sequence in place of each character that no installed font has."""
    return "".join(
        character if _find_family(character) else character.encode("unicode_escape").decode() for character in text
    )


def resolve_missing_glyphs(figure: Figure) -> None:
    """Give each text of `figure` the installed fonts that its characters need, and escape those that none has."""
    for axis in figure.findobj(Axis):
        labels = [label.get_text() for label in axis.get_majorticklabels()]
        if (escaped_labels := list(map(escape_missing_glyphs, labels))) != labels:
            axis.set_ticks(axis.get_majorticklocs(), escaped_labels)  # drawing resets a tick's own text
    for text in figure.findobj(Text):
        text.set_text(escape_missing_glyphs(text.get_text()))
        if families := {_find_family(character) for character in text.get_text()} - {_DEFAULT_FAMILY}:
            text.set_fontfamily([*text.get_fontfamily(), *sorted(families)])


@functools.cache
def _find_family(character: str) -> str:
    """Return the default font family if it has `character`, else another that has it, else an empty string."""
    if character.isascii() or FT2Font(font_manager.findfont(_DEFAULT_FAMILY)).get_char_index(ord(character)):
        return _DEFAULT_FAMILY
    return next((family for family, code_points in _list_fallback_fonts() if ord(character) in code_points), "")


@functools.cache
def _list_fallback_fonts() -> list[tuple[str, set[int]]]:
    """Return each installed family that has a regular, scalable face, with that face's code points."""
    fonts = {}
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: (entry.name, entry.fname)):
        is_regular = (entry.style, entry.weight, entry.stretch, entry.size) == ("normal", 400, "normal", "scalable")
        if is_regular and entry.name not in fonts and not entry.name.startswith(_PLACEHOLDER_FAMILY):
            with suppress(OSError, RuntimeError):  # Matplotlib's list of fonts is a cache, which may be stale
                fonts[entry.name] = set(FT2Font(entry.fname).get_charmap())
    return list(fonts.items())
