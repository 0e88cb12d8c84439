"""The cell as a timeline: a row for each device, with its packets, grants and collisions in the last slots."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mtc_envs.core.bitsets import unpack_bits
from mtc_envs.core.picture import Picture

WINDOW_SLOTS = 60
MAX_NAMED_ROWS = 40
QUEUE_STYLE: dict[str, Any] = {"color": "#c9c9c9", "label": "packet in the queue"}


class SlotEvents(NamedTuple):
    """The indices of the devices with each kind of event in one slot."""

    queued: np.ndarray
    generated: np.ndarray
    granted: np.ndarray
    wasted: np.ndarray
    accessed: np.ndarray
    collided: np.ndarray
    failed: np.ndarray
    missed: np.ndarray


MARKER_STYLES: dict[str, dict[str, Any]] = {
    "generated": {"label": "packet generated", "marker": "|", "color": "black", "zorder": 3},
    "wasted": {"label": "grant wasted: no packet", "marker": "s", "mfc": "none", "mec": "#e69f00"},
    "granted": {"label": "sent on a grant", "marker": "s", "color": "#009e73"},
    "accessed": {"label": "sent by random access", "marker": "o", "color": "#56b4e9"},
    "collided": {"label": "collision in random access", "marker": "x", "color": "#d55e00"},
    "failed": {"label": "packet error", "marker": "+", "color": "black"},
    "missed": {"label": "missed: late or dropped", "marker": "v", "color": "#7b2d8e"},
}


class CellRenderer(Picture):
    def __init__(self, simulator: Any, lane: int) -> None:
        super().__init__(simulator, lane)
        self.slots: deque[SlotEvents] = deque(maxlen=WINDOW_SLOTS)
        self.oldest = np.zeros(0, np.int32)

    def record(self) -> None:
        if self.steps:
            self.slots.append(self._read_last_slot())
        self.oldest = self.simulator.cell_state.oldest[self.lane, : self.simulator.params.n_devices].copy()

    def _read_last_slot(self) -> SlotEvents:
        params, state, slot = self.simulator.params, self.simulator.cell_state, self.steps - 1
        granted, wasted, contending, accessed, received, dropped = (
            unpack_bits(state.groups[self.lane][name].copy(), params.n_devices)
            for name in ("granted", "wasted", "contending", "accessed", "received", "dropped")
        )
        missed = (received | dropped) & (state.queue_heads[self.lane]["latency"] >= state.classes["deadline"])
        generated = state.packets[self.lane, :, slot // 64] >> np.uint64(slot % 64) & 1
        sent = granted & ~wasted
        failed = (sent | accessed) & ~received
        masks = self.oldest <= slot, generated, sent, wasted, accessed, contending & ~accessed, failed, missed
        return SlotEvents(*map(np.flatnonzero, masks))

    def draw(self, figure: Figure) -> None:
        params = self.simulator.params
        first = self.steps - len(self.slots)
        timeline = figure.add_axes((0.125, 0.245, 0.855, 0.6))
        counts = figure.add_axes((0.125, 0.085, 0.855, 0.13), sharex=timeline)
        timeline.set(
            xlim=(first - 0.7, first + min(WINDOW_SLOTS, params.horizon) - 0.3), ylim=(params.n_devices - 0.3, -0.7)
        )
        timeline.tick_params(labelbottom=False)
        self._draw_markers(timeline, first)
        self._label_rows(timeline)
        self._draw_counts(counts, first)

        cell = self.simulator.cell_state.cells[self.lane]
        totals = (
            f"packets delivered: {cell['delivered']:,}, missed: {cell['missed']:,};  "
            f"grants wasted: {cell['wasted']:,} of {cell['grants']:,};  collisions: {cell['collisions']:,}"
        )
        figure.text(0.025, 0.96, f"Uplink grants, slot {self.steps:,} of {params.horizon:,}", weight="bold")
        figure.text(0.98, 0.96, totals, ha="right")
        markers = [Line2D([], [], linestyle="", markersize=7, mew=1.3, **style) for style in MARKER_STYLES.values()]
        handles = [markers[0], Line2D([], [], linewidth=4, **QUEUE_STYLE), *markers[1:]]
        figure.legend(
            handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0.955), ncols=4, frameon=False, columnspacing=1
        )

    def _draw_markers(self, axes: Axes, first: int) -> None:
        size = float(np.clip(200 / self.simulator.params.n_devices, 2.2, 7))  # points: about a row's height
        slots, devices = self._get_points("queued", first)
        axes.hlines(devices, slots - 0.5, slots + 0.5, linewidth=size * 0.5 if size > 2.2 else 0.6, **QUEUE_STYLE)
        for kind, style in MARKER_STYLES.items():
            slots, devices = self._get_points(kind, first)
            offset = -0.45 if kind == "generated" else 0  # a packet appears as its slot begins
            axes.plot(slots + offset, devices, linestyle="", markersize=size, mew=max(size / 5, 0.6), **style)

    def _get_points(self, kind: str, first: int) -> tuple[np.ndarray, np.ndarray]:
        devices = [getattr(slot, kind) for slot in self.slots]
        slots = np.repeat(np.arange(first, self.steps), np.array([len(indices) for indices in devices], int))
        return slots, np.concatenate([np.zeros(0, int), *devices])

    def _label_rows(self, axes: Axes) -> None:
        log = self.simulator.params.log
        if log is None or len(log.names) > MAX_NAMED_ROWS:
            axes.set_ylabel("device")
            axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        else:
            names = [name if len(name) <= 17 else f"{name[:8]}…{name[-8:]}" for name in log.names]
            axes.set_yticks(range(len(names)), names, fontsize=7 if len(names) < 25 else 5.5, parse_math=False)

    def _draw_counts(self, axes: Axes, first: int) -> None:
        """Draw the transmissions in each slot as stacked bars, which stay legible with many devices."""
        edges, below = np.arange(first, self.steps + 1) - 0.5, np.zeros(len(self.slots))
        for kind in ("granted", "accessed", "collided") if self.slots else ():
            above = below + [len(getattr(slot, kind)) for slot in self.slots]
            axes.stairs(above, edges, baseline=below, fill=True, color=MARKER_STYLES[kind]["color"])
            below = above
        axes.set(xlabel="slot", ylabel="devices\ntransmitting", ylim=(0, max(below.max(initial=0) * 1.1, 4)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
