"""The input of a problem's charts, and the style that all figures share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib import style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

COLUMN_INCHES = 3.5
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255", "#999933", "#888888"]
COLOURS += ["#332288", "#44AA99", "#8C510A"]  # the three cycles have coprime lengths, so no style repeats
MARKERS = "osD^vP*X<>h"
LINE_STYLES = ["-", *((0, dashes) for dashes in [(4, 1.5), (1, 1), (4, 1, 1, 1), (8, 2), (4, 1, 1, 1, 1, 1), (2, 2.5)])]

Styles = Mapping[str, Mapping[str, Any]]  # Matplotlib's line properties, by label

_STYLE = {
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 8,
    "font.size": 8,
    "grid.alpha": 0.25,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,  # shows a whole dash pattern beside the marker
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "text.parse_math": False,  # users' labels stay text
}


@dataclass(frozen=True)
class Case:
    """The results of one combination of swept values, under one condition."""

    values: Mapping[str, Any]  # the swept parameters
    condition: str  # "train", or the name of a test
    params: Mapping[str, Any]  # all the parameters that were set, as JSON values
    summary: pd.DataFrame  # mean, low and high, indexed by (policy, metric)
    tallies: Mapping[str, Mapping[str, np.ndarray]]  # by policy: the suite's tallies, summed over all its episodes
    uses: Mapping[str, str]  # by policy that has a result, in the config's order: the baseline or algorithm behind it
    bounds: frozenset[str]  # the policies that are bounds
    styles: Styles  # by policy: its color and marker, the same in every figure; `get_line_style` completes them
    oracles: frozenset[str] = frozenset()  # the policies that read the hidden state and are not bounds

    @property
    def title(self) -> str:
        """What distinguishes this case from the experiment's others. Empty if there are none."""
        parts = [f"{name}={value}" for name, value in self.values.items()]
        return ", ".join(parts if self.condition == "train" else [*parts, self.condition])

    def label(self, policy: str) -> str:
        if policy in self.bounds:
            return f"{policy} (bound)"
        return f"{policy} (oracle)" if policy in self.oracles else policy


@dataclass(frozen=True)
class Chart:
    """A finished figure. `name` is its file name, without a suffix."""

    name: str
    caption: str
    figure: Figure

    def save(self, directory: Path) -> None:
        """Write it as PDF and PNG."""
        directory.mkdir(parents=True, exist_ok=True)
        self.figure.savefig(directory / f"{self.name}.pdf", metadata={"CreationDate": None})
        self.figure.savefig(directory / f"{self.name}.png")


@contextmanager
def use_journal_style() -> Iterator[None]:
    """Apply the shared style to the figures that are drawn and saved in the block."""
    with style.context(["default", _STYLE]):
        yield


def make_column_figure(height: float = 2.6, columns: int = 1) -> Figure:
    """Return an empty figure as wide as one or two journal columns."""
    return Figure((COLUMN_INCHES * columns, height), layout="constrained")


def add_legend_below(figure: Figure, entries: Mapping[str, Any], columns: int = 3) -> None:
    """Add a legend of artists by label. Unlike Matplotlib's automatic one, it keeps labels that begin with "_"."""
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)


def set_plain_ticks(axis: Axis, multiples: Sequence[float] = (1,)) -> None:
    """Label a logarithmic axis with ordinary numbers, at these multiples of each power of ten."""
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def get_series_style(index: int) -> dict[str, Any]:
    """Return the style of a figure's line `index`: a dash pattern for greyscale, and a marker that hides no other."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
        "markerfacecolor": "none",
        "markeredgewidth": 0.8,
    }


def get_line_style(case: Case, policy: str) -> dict[str, Any]:
    """Return the style that a policy has in all the report's figures, as keyword arguments of ``Axes.plot``."""
    return get_series_style(list(case.styles).index(policy)) | dict(case.styles[policy])


def vary_marker_sizes(styles: Styles) -> dict[str, dict[str, Any]]:
    """Return `styles` with decreasing marker sizes, for lines whose points may coincide."""
    sizes = np.linspace(8, 3, len(styles))
    return {
        label: {**style, "markersize": size, "markeredgewidth": 0.7}
        for (label, style), size in zip(styles.items(), sizes, strict=True)
    }


def stagger_markers(styles: Styles) -> dict[str, dict[str, Any]]:
    """Return `styles` with sparse markers at a different offset for each line, for densely sampled curves."""
    return {
        label: {**style, "markevery": (0.3 * (index + 1) / len(styles), 0.3)}
        for index, (label, style) in enumerate(styles.items())
    }


def to_slug(text: str, max_length: int) -> str:
    """Return a part of a file name for any text, such as a user's name for a parameter, a metric or a test."""
    return re.sub(r"\W+", "-", text.lower()).strip("-")[:max_length] or "unnamed"
