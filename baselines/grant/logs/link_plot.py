"""The heat map of a log's links."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from baselines.fonts import escape_missing_glyphs, resolve_missing_glyphs

MAX_DEVICES_SHOWN = 24  # devices along each side
_MAX_LABEL_LENGTH = 28  # characters


def plot_links(links: pd.DataFrame, slot: float) -> Figure:
    """Plot a matrix of sources by targets. `links` is as in ``Prediction``, sorted by descending probability."""
    if links.empty:
        figure = Figure((3.5, 1.2))
        figure.text(0.5, 0.5, "No links: no device predicts another's packets.", ha="center", va="center")
        return figure
    best_links = links.drop_duplicates(["source", "target"])
    shown = best_links[best_links["source"].isin(best_links["source"].unique()[:MAX_DEVICES_SHOWN])]
    shown = shown[shown["target"].isin(shown["target"].unique()[:MAX_DEVICES_SHOWN])]
    sources = shown["source"].value_counts().index  # so that a chain of devices makes a triangle
    targets = shown["target"].value_counts(ascending=True).index
    grid = shown.pivot(index="source", columns="target", values=["probability", "lag"]).astype(float)
    probability, lag = grid["probability"].loc[sources, targets], grid["lag"].loc[sources, targets].to_numpy()

    figure = Figure((3.8 + 0.28 * max(lag.shape[1], 5), 2.2 + 0.28 * max(lag.shape[0], 4)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(probability, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(~np.isnan(lag)):
        color = "white" if probability.iat[row, column] > 0.6 else "black"
        axes.text(column, row, f"{lag[row, column]:.0f}", ha="center", va="center", color=color)
    axes.set_xticks(range(lag.shape[1]), map(_shorten_label, probability.columns), rotation=45, ha="right")
    axes.set_yticks(range(lag.shape[0]), map(_shorten_label, probability.index))
    axes.set(xlabel="target: the device that follows", ylabel="source: the device that sends first")
    axes.grid(False)
    subtitle = f"\n{len(shown):,} of the {len(best_links):,} linked pairs" if len(shown) < len(best_links) else ""
    axes.set_title(f"Each pair's most probable lag, in slots of {slot:g} s{subtitle}")
    figure.colorbar(image, label="probability that the target sends at that lag")
    resolve_missing_glyphs(figure)
    return figure


def _shorten_label(name: str) -> str:
    """Return `name` on one line, keeping both ends, where long identifiers differ."""
    symbols = [escape_missing_glyphs(character) for character in " ".join(name.split())]
    offsets, half = np.cumsum([0, *map(len, symbols)]), _MAX_LABEL_LENGTH // 2
    if offsets[-1] > _MAX_LABEL_LENGTH:  # an escape sequence is kept whole or dropped
        symbols[np.searchsorted(offsets, half) - 1 : np.searchsorted(offsets, offsets[-1] - half)] = ["…"]
    return "".join(symbols)
