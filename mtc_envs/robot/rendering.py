"""Frames of the hall, beside bar charts of each robot's state."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from mtc_envs.core.picture import Picture
from mtc_envs.robot.columns import select_environments
from mtc_envs.robot.contention import social_optimum
from mtc_envs.robot.hall import Robots, Routes, compute_position
from mtc_envs.robot.hindsight import dynamic_optimum

BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#CC3311", "#BBBBBB"
UPPER_PANEL, LOWER_PANEL = (0.68, 0.57, 0.3, 0.27), (0.68, 0.11, 0.3, 0.27)
_MAX_LABEL_COUNT = 16


class HallPicture(Picture):
    """The drawing methods that all robot environments share."""

    def __init__(self, simulator: Any, lane: int) -> None:
        super().__init__(simulator, lane)
        self.params = simulator.params

    def select_rows(self, columns: Any) -> Any:
        """Return the part of the simulator's `columns` that belongs to this environment."""
        return select_environments(columns, self.params.n_robots, self.lane)

    def draw_title(self, figure: Figure, cost_format: str, divisor: int = 1) -> None:
        """Show the slot, and the total cost per slot over `divisor` through `cost_format`."""
        title = f"Slot {self.steps} of {self.params.horizon}"
        if self.steps:
            title += ": " + cost_format.format(self.simulator.state.totals["cost"][self.lane] / self.steps / divisor)
        figure.suptitle(title, fontsize=12)

    def draw_hall(self, figure: Figure, routes: Routes, robots: Robots, sizes: Any, title: str) -> Axes:
        """Draw the map. `sizes`, from 0 to 1, set the areas of the robots' markers."""
        axes, centre = figure.add_axes((0.065, 0.26, 0.53, 0.6)), np.array(self.params.hall_m) / 2
        ends = np.transpose([compute_position(routes, ..., phase) for phase in (0, 1)], (2, 0, 1)) + centre
        axes.add_collection(LineCollection(list(ends), colors=GREY, linewidths=0.8, linestyles=":"))
        xs, ys = np.array(compute_position(routes, ..., robots.phase)) + centre[:, None]
        areas = (90 + 600 * sizes) * min(1, _MAX_LABEL_COUNT / len(xs))
        face_colours = np.where(robots.is_urgent, ORANGE, BLUE)
        edge_colours = list(np.where(robots.is_blocked, "black", "none"))
        axes.scatter(xs, ys, areas, face_colours, edgecolors=edge_colours, linewidths=2, zorder=3, clip_on=False)
        if len(xs) <= _MAX_LABEL_COUNT:
            for name, x, y in zip(self.params.robot_names, xs, ys, strict=True):
                axes.text(x, y, name, color="white", weight="bold", size=7, ha="center", va="center_baseline")
        (access_point,) = axes.plot(*centre, "k^", markersize=9, zorder=4)
        axes.set(
            xlim=(0, 2 * centre[0]), ylim=(0, 2 * centre[1]), xlabel="length (m)", ylabel="width (m)", aspect="equal"
        )
        axes.set_title(title)
        entries = {
            "robot on a routine task": _make_circle(BLUE, "none"),
            "on an urgent task": _make_circle(ORANGE, "none"),
            "blocked: higher path loss": _make_circle("white", "black"),
            "access point": access_point,
            "route": Line2D([], [], color=GREY, linestyle=":"),
        }
        _add_legend(figure, entries, loc="lower left", bbox_to_anchor=(0.08, 0.02), ncols=2)
        return axes

    def draw_bars(
        self, axes: Axes, heights: np.ndarray, colours: Any, label: str, legend: Mapping[str, Artist]
    ) -> None:
        """Draw a bar for each robot, with `label` on the y axis."""
        n = len(heights)
        axes.vlines(np.arange(n), 0, heights, colors=colours, linewidth=min(24, max(135 / n, 0.5)), zorder=1)
        axes.set(xlim=(-0.6, n - 0.4), xlabel="robot", ylabel=label)
        self.label_robots(axes.xaxis)
        if sum(len(text.get_text()) for text in axes.get_xticklabels()) > 28:
            axes.tick_params("x", labelrotation=30, labelsize=6, pad=0)
        _add_legend(
            axes, legend, loc="lower right", bbox_to_anchor=(1.04, 1), ncols=3, columnspacing=1, handlelength=1.2
        )

    def label_robots(self, axis: Any) -> None:
        names = self.params.robot_names
        if len(names) <= _MAX_LABEL_COUNT:
            labels = [name if len(name) <= 8 else f"{name[:3]}…{name[-4:]}" for name in names]
            axis.set_ticks(range(len(names)), labels, parse_math=False)
        else:
            axis.set_major_locator(MaxNLocator(6, integer=True))


class RatePicture(HallPicture):
    """On the left the hall or a trace's conditions. On the right the rates, above a subclass's panel."""

    @property
    def robots(self) -> Robots:
        return self.select_rows(self.simulator.state.process.robots)

    @property
    def energy(self) -> np.ndarray:
        return self.select_rows(self.simulator.state.process.channels).energy

    @property
    def radios(self) -> Any:
        return self.select_rows(self.simulator.state.radios)

    @abstractmethod
    def compute_optimal_rates(self) -> np.ndarray:
        """Return the rates with the lowest cost in the last slot."""

    @abstractmethod
    def draw_constraint(self, axes: Axes) -> None:
        """Draw the quantity that limits the rates."""

    def draw(self, figure: Figure) -> None:
        self.draw_title(figure, "mean cost {:.4g} mW")
        if self.params.parsed_trace:
            self._draw_trace(figure)
        else:
            routes, sizes = (
                self.select_rows(self.simulator.state.process.routes),
                self.radios.rate / self.params.rate_max,
            )
            self.draw_hall(figure, routes, self.robots, sizes, "The hall: marker area shows the reporting rate")
        self._draw_rates(figure.add_axes(UPPER_PANEL))
        self.draw_constraint(figure.add_axes(LOWER_PANEL))

    def _draw_rates(self, axes: Axes) -> None:
        legend = {"chosen": Patch(color=GREY), "optimal for this slot": Line2D([], [], color="black", linewidth=1)}
        optimal_rates = self.compute_optimal_rates() if self.steps else np.empty(0)
        axes.plot(optimal_rates, "k_", markersize=min(24, max(135 / self.params.n_robots, 2)))
        self.draw_bars(axes, self.radios.rate, GREY, "reporting rate (Hz)", legend)
        axes.set_ylim(0, 1.05 * self.params.rate_max)

    def _draw_trace(self, figure: Figure) -> None:
        energy, _, urgency = self.simulator.get_conditions(self.lane)
        panels = [("Energy of a report in the trace", "mJ", energy[0], 0.57), ("Urgency", "mW", urgency[0], 0.11)]
        for title, unit, values, bottom in panels:
            axes = figure.add_axes((0.09, bottom, 0.43, 0.27))
            past_values = np.where(np.arange(len(values)) < self.steps, values.T, np.nan)
            extent = (0, len(values), len(past_values) - 0.5, -0.5)
            norm = LogNorm(values.min() / 1.5, values.max() * 1.5)
            image = axes.imshow(past_values, "YlOrBr", norm, aspect="auto", interpolation="nearest", extent=extent)
            axes.set(title=title, xlabel="slot", ylabel="robot")
            self.label_robots(axes.yaxis)
            bar = figure.colorbar(image, figure.add_axes((0.53, bottom, 0.012, 0.27)), format=FormatStrFormatter("%g"))
            bar.set_ticks(LogLocator(subs=(1, 2, 5), numticks=5))
            bar.ax.yaxis.set_minor_formatter(NullFormatter())
            bar.ax.set_title(unit, size=9)


class EnergyPicture(RatePicture):
    def compute_optimal_rates(self) -> np.ndarray:
        return dynamic_optimum(self.energy[None], self.robots.urgency[None], self.params).rates[0]

    def draw_constraint(self, axes: Axes) -> None:
        power, budget = self.radios.power_sum / max(self.steps, 1), self.params.budget_mw
        line = axes.axhline(budget, color="black", linestyle="--", linewidth=1)
        legend = {"budget": line, "within it": Patch(color=GREEN), "over it": Patch(color=RED)}
        self.draw_bars(axes, power, np.where(power > budget, RED, GREEN), "mean power (mW)", legend)
        axes.set_ylim(0, max(2 * budget, 1.05 * power.max()))


class TeamPicture(RatePicture):
    def compute_optimal_rates(self) -> np.ndarray:
        return social_optimum(self.energy, self.robots.urgency, self.params).rates

    def draw_constraint(self, axes: Axes) -> None:
        legend = {"attempts that collide with another robot's": Patch(color=RED)}
        self.draw_bars(axes, 100 * (1 - self.radios.clear_prob), RED, "% in this slot", legend)
        axes.set_ylim(0, 100)


class BatteryPicture(HallPicture):
    """On the left the hall with the last slot's packets. On the right each robot's charge and age."""

    def draw(self, figure: Figure) -> None:
        state, params = self.simulator.state, self.params
        robots, routes, radios = map(self.select_rows, (state.robots, state.routes, state.radios))
        self.draw_title(figure, "score {:.3g}", params.n_robots)
        sizes = 0.5 * radios.battery_mj / params.battery_mj
        self._draw_packets(self.draw_hall(figure, routes, robots, sizes, ""), routes, robots, radios)

        axes = figure.add_axes(UPPER_PANEL)
        legend: dict[str, Artist] = {"harvesting": Patch(color=GREEN), "not harvesting": Patch(color=GREY)}
        colours = np.where(self.select_rows(state.surroundings).is_harvesting, GREEN, GREY)
        self.draw_bars(axes, radios.battery_mj, colours, "battery charge (mJ)", legend)
        axes.set_ylim(0, params.battery_mj)

        axes = figure.add_axes(LOWER_PANEL)
        line = axes.axhline(params.max_age_slots, color="black", linestyle="--", linewidth=1)
        legend = {"latency limit": line, "within it": Patch(color=GREY), "over it": Patch(color=RED)}
        colours = np.where(radios.age > params.max_age_slots, RED, GREY)
        self.draw_bars(axes, radios.age, colours, "age (slots)", legend)
        axes.set_ylim(0, max(2 * params.max_age_slots, 1.05 * radios.age.max()))

    def _draw_packets(self, axes: Axes, routes: Routes, robots: Robots, radios: Any) -> None:
        """Draw a line from each sender to the access point, whose width increases with the transmit power."""
        centre = np.array(self.params.hall_m) / 2
        positions = np.transpose(compute_position(routes, ..., robots.phase)) + centre
        widths = 1 + 3 * np.sqrt(radios.tx_mw / self.simulator.state.link.tx_max_mw)
        legend = {}
        style: Any
        for label, is_delivered, colour, style in [("delivered", True, GREEN, "-"), ("lost", False, RED, "--")]:
            mask = (radios.tx_mw > 0) & (radios.is_delivered == is_delivered)
            segments = [np.array([position, centre]) for position in positions[mask]]
            axes.add_collection(LineCollection(segments, colors=colour, linestyles=style, linewidths=widths[mask]))
            legend[f"packet {label}"] = Line2D([], [], color=colour, linestyle=style)
        title = "Marker area shows the charge, and line width the transmit power"
        _add_legend(axes, legend, title=title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _make_circle(face_colour: str, edge_colour: str) -> Line2D:
    return Line2D([], [], linestyle="", marker="o", markersize=9, color=face_colour, mec=edge_colour, mew=2)


def _add_legend(parent: Any, entries: Mapping[str, Artist], **options: Any) -> None:
    parent.legend(list(entries.values()), list(entries), frameon=False, **options)
