"""The frames of the alarm environments. Each picture recomputes the wave in its own field, from the episode's keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from matplotlib.ticker import MaxNLocator

from mtc_envs.alarm.channel_kernels import NO_LEARNING, UNBOUNDED_MEMORY, run_incident_wave
from mtc_envs.alarm.field import Field, Site, allocate_field
from mtc_envs.alarm.rules import PackedRules, get_estimate
from mtc_envs.alarm.wave import generate_wave
from mtc_envs.core.compilation import compiled
from mtc_envs.core.picture import Picture
from mtc_envs.core.streams import Bits

UNAWARE_COLOR, YIELDING_COLOR, _ACTING_COLOR, _INACTIVE_COLOR = "#0072B2", "#E69F00", "#CC33AA", "#CCCCCC"
_DELIVERED_COLOR, _COLLIDED_COLOR, _LINK_COLOR = "#009E73", "#D55E00", "#777777"
_INCIDENT_COLORS = {"alarm undelivered": "#F4A6A0", "alarm delivered": "#B5E3D3", "false alarm": "#DDDDDD"}
_ESTIMATE_COLORS = {"estimate 0": UNAWARE_COLOR, "estimate 1": YIELDING_COLOR}
_HISTORY_SLOTS = 100
_MAX_BARS = 63
_MAX_LINKS = 20_000  # more lines would cover the map


@compiled
def _replay_incident(field: Field, rules: PackedRules, cells: np.ndarray, env_index: int) -> tuple[Site, int, int, int]:
    return run_incident_wave(field, rules, cells[env_index])


@compiled
def _replay_wave(field: Field, key: Bits) -> tuple[Site, int]:
    return generate_wave(field, key)


class FieldPlot:
    """A scatter plot of a generated field, in the left half of a figure. Nodes are indices in the field's wave."""

    def __init__(self, figure: Figure, field: Field, title: str, background_label: str) -> None:
        self._field, self._legend_entries = field, dict[str, Any]()
        n_devices, size = field.model["n_devices"][0], field.model["field_size"][0]
        x, y = field.x[:n_devices], field.y[:n_devices]
        self._positions = np.column_stack([x, y])
        self._marker_area = float(np.clip(16_000 / n_devices, 0.3, 30))
        figure.suptitle(title, fontsize=11)
        self._axes = figure.add_axes((0.06, 0.215, 0.41, 0.7175), xlim=(0, size), ylim=(0, size))
        self._axes.set_ylabel("position (m)")
        self._axes.scatter(x, y, s=self._marker_area, color=_INACTIVE_COLOR, linewidths=0)
        self._add_legend_entry(background_label, marker="o", color=_INACTIVE_COLOR)

    def draw_nodes(self, nodes: Any, label: str, color: str, scale: float = 1.0) -> None:
        x, y = self._get_positions(nodes).T
        self._axes.scatter(x, y, s=scale * self._marker_area, color=color, linewidths=0, zorder=3)
        self._add_legend_entry(label, marker="o", color=color)

    def draw_estimates(self, nodes: np.ndarray, estimates: np.ndarray, scale: float = 1.0) -> None:
        """Draw the devices that have sent a message, each with the link from its sender."""
        if len(nodes) <= _MAX_LINKS:
            links = np.stack([self._get_positions(nodes), self._get_positions(self._field.wave["sender"][nodes])], 1)
            self._axes.add_collection(LineCollection(list(links), colors=_LINK_COLOR, linewidths=0.4 * scale**0.5))
            self._add_legend_entry("link from the sender", linestyle="-", color=_LINK_COLOR)
        self.draw_nodes(nodes[estimates == 0], "estimate 0: may use code 0", UNAWARE_COLOR, scale)
        self.draw_nodes(nodes[estimates == 1], "estimate 1: avoids code 0", YIELDING_COLOR, scale)

    def draw_incident(self, site: Site, root: int, is_real: bool) -> None:
        self._axes.plot(*self._positions[root], "*", color="black", markersize=11, markerfacecolor="none", zorder=4)
        self._add_legend_entry("root of the wave", marker="*", color="black", markersize=10, markerfacecolor="none")
        if is_real:
            radius = self._field.model["observation_range"][0]
            self._axes.add_artist(Circle((float(site[0]), float(site[1])), radius, fill=False, ls="--", zorder=4))
            self._add_legend_entry("observation range", linestyle="--", color="black")

    def draw_legend(self) -> None:
        entries = self._legend_entries
        spacing: dict[str, Any] = {"ncols": 2, "columnspacing": 1, "handletextpad": 0.3, "frameon": False}
        self._axes.legend(entries.values(), entries, loc="upper left", bbox_to_anchor=(-0.12, -0.06), **spacing)

    def _get_positions(self, nodes: Any) -> np.ndarray:
        return np.asarray(self._positions[self._field.wave["device"][nodes]])

    def _add_legend_entry(self, label: str, **style: Any) -> None:
        self._legend_entries[label] = Line2D([], [], **{"linestyle": "", "linewidth": 1, **style})


class ChannelPicture(Picture):
    """The field with the active incident's wave, the last slot's codes, and recent deliveries."""

    def __init__(self, simulator: Any, lane: int) -> None:
        super().__init__(simulator, lane)
        self._cumulative_deliveries: list[int] = []
        self._incident_labels: list[str | None] = []
        self._is_incident_active = False

    def record(self) -> None:
        cell = self.simulator.state.cells[self.lane]
        had_incident = self.steps and (self._is_incident_active or cell["start_slot"] == self.steps - 1)
        undelivered, delivered, false_alarm = _INCIDENT_COLORS
        label = undelivered if cell["is_undelivered"] else delivered if cell["is_real"] else false_alarm
        self._incident_labels.append(label if had_incident else None)
        self._cumulative_deliveries.append(int(cell["delivery_count"]))
        self._is_incident_active = bool(cell["remaining_slots"])

    def draw(self, figure: Figure) -> None:
        state, incident = self.simulator.state, self._incident_labels[-1]
        cell, field = state.cells[self.lane], allocate_field(self.simulator.params)
        site, root, node_count, _ = _replay_incident(field, state.rules, state.cells, self.lane)
        memory = {NO_LEARNING: "no learning", UNBOUNDED_MEMORY: "unbounded memory"}.get(
            int(cell["memory_action"]), f"{cell['memory_action'] + 1} bits of memory"
        )
        status = f"{incident} ({memory})" if incident else "no incident"
        plot = FieldPlot(figure, field, f"Slot {self.steps}: {status}", "device not reached")
        if incident:
            plot.draw_estimates(np.arange(node_count), get_estimate(field.wave[:node_count]))
            plot.draw_incident(site, root, cell["is_real"])
        plot.draw_legend()
        sender_counts = state.sender_counts[self.lane]
        self._draw_codes(figure.add_axes((0.57, 0.62, 0.41, 0.26)), sender_counts, cell["admit_probability"])
        self._draw_history(figure.add_axes((0.57, 0.16, 0.41, 0.25)))

    def _draw_codes(self, axes: Axes, sender_counts: np.ndarray, admit_probability: float) -> None:
        counts = sender_counts[:_MAX_BARS]
        axes.bar(np.arange(len(counts)), counts, color=np.where(counts == 1, _DELIVERED_COLOR, _COLLIDED_COLOR))
        axes.set(xlim=(-0.7, len(counts) - 0.3), ylim=(0, 1.3 * max(4, counts.max())), ylabel="senders")
        axes.set_title(f"Codes in this slot, with {admit_probability:.0%} of reports admitted", fontsize=9)
        suffix = f"; the first {len(counts)} of {len(sender_counts)}" if len(counts) < len(sender_counts) else ""
        axes.set_xlabel(f"code (alarms use code 0{suffix})")
        colors = {"delivered": _DELIVERED_COLOR, "collided": _COLLIDED_COLOR}
        _format_axes(axes, colors, loc="upper right", borderaxespad=0)

    def _draw_history(self, axes: Axes) -> None:
        start = max(0, self.steps - _HISTORY_SLOTS)
        deliveries, edges = np.diff(self._cumulative_deliveries[start:]), np.arange(start, self.steps + 1)
        y_max = max(8, deliveries.max(initial=0) + 1)
        for label, color in _INCIDENT_COLORS.items():
            mask = np.array([incident == label for incident in self._incident_labels[start + 1 :]])
            axes.stairs(y_max * mask, edges, fill=True, color=color)
        axes.stairs(deliveries, edges, color="black")
        axes.set(xlim=(start, start + _HISTORY_SLOTS), ylim=(0, y_max), xlabel="slot", ylabel="reports")
        axes.set_title("Periodic reports delivered", fontsize=9)
        _format_axes(axes, _INCIDENT_COLORS, loc="upper center", bbox_to_anchor=(0.45, -0.33), columnspacing=1)


class RelayPicture(Picture):
    """The episode's path through the field, and the bits that each device on it has sent."""

    def __init__(self, simulator: Any, lane: int) -> None:
        super().__init__(simulator, lane)
        self._signals: list[bool] = []
        self._messages: list[int] = []

    def record(self) -> None:
        sequence = self.simulator.state.sequences[self.lane]
        self._signals.append(bool(sequence["signal"]))
        if self.steps:
            self._messages.append(int(sequence["received"]))

    def draw(self, figure: Figure) -> None:
        sequence, field = self.simulator.state.sequences[self.lane], allocate_field(self.simulator.params)
        site, _ = _replay_wave(field, sequence["field_key"])
        path = [sequence["last_node"]]
        while path[0]:
            path.insert(0, field.wave["sender"][path[0]])
        hop, messages = self.steps, np.array(self._messages, int)
        outcome = f"the last device's estimate is {'correct' if sequence['correct'] else 'incorrect'}"
        status = outcome if hop == len(path) else f"{hop} of the {len(path)} devices on the path have acted"
        plot = FieldPlot(figure, field, _format_title(sequence["is_real"], status), "device off this path")
        plot.draw_estimates(np.array(path[:hop], int), messages & 1, scale=5)
        plot.draw_nodes(path[hop : hop + 1], "acts next", _ACTING_COLOR, scale=7)
        plot.draw_nodes(path[hop + 1 :], "acts later", "#555555", scale=2)
        plot.draw_incident(site, field.wave["device"][0], sequence["is_real"])
        plot.draw_legend()
        self._draw_bits(figure.add_axes((0.62, 0.215, 0.36, 0.66)), messages, len(path))

    def _draw_bits(self, axes: Axes, messages: np.ndarray, length: int) -> None:
        memory, signals = self.simulator.params.memory, self._signals[:length]
        grid = np.full((memory + 1, length), np.nan)
        grid[0, : len(signals)] = signals
        grid[1:, : len(messages)] = messages >> np.arange(memory)[:, None] & 1
        grid[1] += 2
        colors = {"0": _INACTIVE_COLOR, "1": "black"} | _ESTIMATE_COLORS
        edges, colormap = (np.arange(length + 1) - 0.5, np.arange(memory + 2) - 0.5), ListedColormap([*colors.values()])
        axes.pcolormesh(*edges, grid, cmap=colormap, vmin=0, vmax=3, edgecolors="white", linewidth=min(1, 30 / length))
        axes.set(xlabel="hop", ylim=(memory + 0.5, -0.5))
        axes.set_title("Each device's signal and message", fontsize=9)
        _format_axes(axes, colors, loc="upper center", bbox_to_anchor=(0.45, -0.14))
        axes.set_yticks(range(memory + 1), ["signal", "bit 0: estimate", *(f"bit {i}" for i in range(1, memory))])


class TeamPicture(Picture):
    """The wave as it propagates, and each hop's estimates."""

    def draw(self, figure: Figure) -> None:
        wave, field = self.simulator.state.waves[self.lane], allocate_field(self.simulator.params)
        site, node_count = _replay_wave(field, wave["field_key"])
        nodes = self.simulator.state.nodes[self.lane, :node_count]
        acted = nodes[: wave["acted_count"]]
        status = f"{len(acted):,} of {len(field.device_ids):,} devices have acted, and {wave['yielding_count']:,} yield"
        plot = FieldPlot(figure, field, _format_title(wave["is_real"], status), "device not reached")
        plot.draw_estimates(np.arange(len(acted)), get_estimate(acted))
        plot.draw_nodes(np.flatnonzero(nodes["hop"] == wave["hop"]), "acts next", _ACTING_COLOR, scale=2)
        plot.draw_incident(site, field.wave["device"][0], wave["is_real"])
        plot.draw_legend()

        axes, totals = figure.add_axes((0.57, 0.215, 0.41, 0.66)), np.bincount(nodes["hop"])
        hop_count, edges = len(totals), np.arange(len(totals) + 1) - 0.5
        axes.stairs(totals, edges, fill=True, color=_INACTIVE_COLOR)
        axes.stairs(np.bincount(acted["hop"], minlength=hop_count), edges, fill=True, color=UNAWARE_COLOR)
        axes.stairs(np.bincount(acted["hop"], get_estimate(acted), hop_count), edges, fill=True, color=YIELDING_COLOR)
        axes.set(xlabel="hop", ylabel="devices")
        axes.set_title("Estimates by distance from the root", fontsize=9)
        colors = _ESTIMATE_COLORS | {"acts later": _INACTIVE_COLOR}
        _format_axes(axes, colors, loc="upper center", bbox_to_anchor=(0.5, -0.14))


def _format_title(is_real: bool, status: str) -> str:
    return f"{'Real' if is_real else 'False'} alarm: {status}"


def _format_axes(axes: Axes, colors: Mapping[str, str], **legend_options: Any) -> None:
    """Set integer ticks on both axes, and add a legend of `colors` by label."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5], min_n_ticks=1))
    patches = [Patch(color=color) for color in colors.values()]
    axes.legend(patches, colors, ncols=len(colors), frameon=False, handlelength=1, **legend_options)
