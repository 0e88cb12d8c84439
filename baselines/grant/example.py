"""The four devices of Section IV of Ali, Saad and Rajatheva, and the heat maps of its Fig. 1."""

import numpy as np
import pandas as pd

from baselines.plotting import Chart, make_column_figure

DEVICES = X, Y, Z, T = range(4)
NAMES = "XYZT"
LENGTH = 12

_SLOTS = {X: (1, 2, 3, 4, 7, 8, 9), Y: (4, 5, 6, 8, 9, 10, 11)}  # numbered from 1
_COPIES = {Z: (3, 0.8), T: (2, 0.2)}  # of X: lag and probability
_PANELS = ((X, Y), (X, Z), (X, T), (T, Z), (Y, X), (Z, X), (T, X), (Z, T))


def four_devices(n_events: int, seed: int = 0) -> np.ndarray:
    """Generate the paper's example. X and Y send fair bits in their slots; Z and T copy X's, slot by slot.

    Args:
        n_events: The number of events.
        seed: The seed of the random draws.

    Returns:
        Booleans of shape (n_events, 4, 12): whether X, Y, Z and T send in each slot.
    """
    rng, events = np.random.default_rng(seed), np.zeros((n_events, len(DEVICES), LENGTH), bool)
    for device, slots in _SLOTS.items():
        events[:, device, np.subtract(slots, 1)] = rng.random((n_events, len(slots))) < 0.5
    for device, (lag, probability) in _COPIES.items():
        events[:, device, lag:] = events[:, X, :-lag] & (rng.random((n_events, LENGTH - lag)) < probability)
    return events


def draw_heat_maps(di: np.ndarray) -> Chart:
    """Draw Fig. 1 from the result of ``directed_information`` on these devices."""
    figure = make_column_figure(3.7, columns=2)
    grid = figure.subplots(2, 4, sharex=True, sharey=True)
    for axes, (source, target) in zip(grid.flat, _PANELS, strict=True):
        image = axes.imshow(di[source, target].T, origin="lower", extent=(0.5, 11.5, -0.5, 10.5), vmin=0, vmax=1.25)
        axes.set(title=f"{NAMES[source]} → {NAMES[target]}", xticks=range(1, LENGTH, 2), yticks=range(0, LENGTH, 2))
        axes.grid(False)
    figure.supxlabel("k, the source's first slot", fontsize="medium")
    figure.supylabel("lag (the paper's i is lag + 1)", fontsize="medium")
    figure.colorbar(image, ax=grid, label="directed information (bits)", shrink=0.8)
    return Chart("heat-maps", "Fig. 1: eq. 6 between the four devices. White is where the lag does not fit.", figure)


def tabulate_information(di: np.ndarray) -> pd.DataFrame:
    """Return a row for every value between two different devices, with k from 1."""
    source, target, k, lag = np.nonzero(~np.isnan(di))
    names = np.array(list(NAMES))
    columns = {"source": names[source], "target": names[target], "k": k + 1, "lag": lag}
    return pd.DataFrame(columns | {"di_bits": di[source, target, k, lag]})[source != target]
