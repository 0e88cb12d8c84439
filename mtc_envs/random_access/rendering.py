"""The frames of ``mtc/RandomAccess-v0``."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mtc_envs.core.picture import Picture

_RATE_STYLES = {
    "attempts": {"color": "#D55E00", "linewidth": 1},
    "arrivals": {"color": "#000000", "linewidth": 1, "linestyle": ":"},
    "connections": {"color": "#009E73", "linewidth": 1.5},
}
_STATUS_COLORS = {"connected": "#009E73", "in backoff": "#E69F00", "barred": "#56B4E9", "failed": "#882255"}
_MIN_SECONDS = 20


class CellPicture(Picture):
    """The episode so far: the load on the channel, the base station's actions, and the devices by status."""

    def __init__(self, simulator: Any, lane: int) -> None:
        super().__init__(simulator, lane)
        self._status_counts: list[tuple[int, ...]] = []
        self._backoff_windows_ms: list[float] = []

    def record(self) -> None:
        cell = self.simulator.state.cells[self.lane]
        connected, backlog, failed = cell["connection_counts"].sum(), cell["backlog"], cell["failure_count"]
        self._status_counts.append((connected, backlog, cell["arrival_count"] - connected - backlog - failed, failed))
        self._backoff_windows_ms.append(float(cell["backoff_ms"]))

    def draw(self, figure: Figure) -> None:
        params, state = self.simulator.params, self.simulator.state
        device_count, history = state.cells[self.lane]["device_count"], state.histories[self.lane, : self.steps]
        step_seconds = params.raos_per_step * params.rao_seconds
        seconds = np.arange(self.steps + 1) * step_seconds
        counts = zip(self._status_counts[-1], _STATUS_COLORS, strict=True)
        status = ", ".join(f"{count:,} {label}" for count, label in counts)
        figure.suptitle(f"{seconds[-1]:.2f} s, {device_count:,} devices: {status}", fontsize=11)
        layout = {"left": 0.08, "right": 0.98, "bottom": 0.1, "top": 0.86, "wspace": 0.22, "hspace": 0.3}
        (load_axes, factor_axes), (status_axes, window_axes) = figure.subplots(2, 2, sharex=True, gridspec_kw=layout)
        legend_options: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 0.98), "frameon": False}
        legend_options |= {"ncols": 4, "columnspacing": 0.8, "handlelength": 1.3, "handletextpad": 0.4, "borderpad": 0}

        for name, style in _RATE_STYLES.items():
            load_axes.plot(seconds[1:], history[name] / params.raos_per_step, label=name, **style)
        load_axes.axhline(params.grants_per_rao, color="grey", linestyle="--", linewidth=0.8, label="grants")
        load_axes.set(ylabel="per RAO", ylim=(0, max(2 * params.grants_per_rao, load_axes.get_ylim()[1])))
        load_axes.legend(**legend_options)
        status_counts = np.transpose(self._status_counts)
        status_axes.stackplot(seconds, status_counts, labels=_STATUS_COLORS, colors=_STATUS_COLORS.values())
        status_axes.set(xlabel="time (s)", ylabel="devices", ylim=(0, 1.02 * device_count))
        status_axes.legend(**legend_options)
        factor_axes.stairs(history["barring_factor"], seconds, baseline=None, color="#0072B2")
        factor_axes.set(ylabel="barring factor", ylim=(-0.03, 1.03))
        windows_ms = self._backoff_windows_ms
        window_axes.stairs(windows_ms[1:], seconds, baseline=None, color="#0072B2")
        window_axes.set(xlabel="time (s)", ylabel="backoff window (ms)", ylim=(-3, 1.05 * max(100, *windows_ms)))
        window_axes.set_xlim(0, max(seconds[-1], min(_MIN_SECONDS, params.horizon * step_seconds)))
