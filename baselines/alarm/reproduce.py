"""The reproduction of Park and Saad's results and Figures 1 to 3."""

from collections.abc import Iterator
from typing import Any, get_args

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from baselines.plotting import COLOURS, MARKERS, Chart, add_legend_below, make_column_figure
from baselines.reproduction import Claim, Reproduction
from mtc_envs.alarm import theory
from mtc_envs.alarm.parameters import MAX_MEMORY, Belief
from mtc_envs.alarm.relay import RelayParams
from mtc_envs.alarm.rules import Rule, UnboundedRule, make_finite_memory_table
from mtc_envs.alarm.survey import get_field_seeds, smallest_memory, survey_rules

FIELD_COUNT = 2000
DENSITIES = (0.8, 0.5)
MEMORIES = range(2, MAX_MEMORY + 1)
UNBOUNDED = "unbounded"
CURVES = {"learned_share": "Devices that learn", "delay_cut": "Delay cut", "throughput_cut": "Throughput cut"}

_BELIEF_STYLES: dict[str, dict[str, Any]] = {
    "any": {"label": "Any signal (eq. 12)", "linestyle": "-"},
    "likelihood": {"label": "Likelihood (eq. 11)", "linestyle": "--"},
}
_AXIS_LABELS = {"delay_cut": "Alarm delay reduction (%)", "throughput_cut": "Periodic throughput lost (%)"}
_UNBOUNDED_X = MAX_MEMORY + 2


def reproduce_paper(fields: int = FIELD_COUNT) -> Reproduction:
    """Return the paper's claims and figures, as means over `fields` random fields."""
    curves = _compute_curves(fields)
    return Reproduction(
        title='Park and Saad, "Learning with Finite Memory for Machine Type Communication"',
        claims=list(_make_claims(curves.set_index(["belief", "density", "memory"]).to_dict("index"), fields)),
        charts=[
            _plot_by_density(curves, "delay_cut", "figure-1", "Figure 1: the cut in an alarm's mean delay."),
            _plot_by_density(curves, "throughput_cut", "figure-2", "Figure 2: the cut in periodic throughput."),
            *(_plot_figure_3(curves, density) for density in DENSITIES),
        ],
        tables={"figures": curves},
    )


def _compute_curves(fields: int) -> pd.DataFrame:
    """Return each of the `CURVES` in per cent, with its standard error, by density, belief and memory."""
    rules: dict[tuple[str, int | str], Rule] = {}
    for belief in get_args(Belief):
        rules |= {(belief, memory): make_finite_memory_table(memory, belief) for memory in MEMORIES}
        rules[belief, UNBOUNDED] = UnboundedRule(belief)
    rows = []
    for density in DENSITIES:
        surveys = survey_rules(
            list(rules.values()), RelayParams.parse({"density": density}), get_field_seeds(fields, 0)
        )
        for (belief, memory), survey in zip(rules, surveys, strict=True):
            percent = 100 * survey[list(CURVES)]
            errors = percent.sem().add_suffix("_error")
            rows.append({"density": density, "belief": belief, "memory": memory, **percent.mean(), **errors})
    return pd.DataFrame(rows)


def _make_claims(means: dict[tuple[str, float, int], dict[str, float]], fields: int) -> Iterator[Claim]:
    def make_claim(density: float, memory: int, curve: str, paper: float, note: str) -> Claim:
        quantity = f"{CURVES[curve]}, K={memory}, λ={density} (%)"
        return Claim(quantity, paper, means["any", density, memory][curve], note)

    for density, paper in ((0.5, 74.3), (0.8, 988.2)):
        yield Claim(f"Delay with no learning, λ={density} (s)", paper, theory.alarm_delay(density * 50**2), "eq. 7")
    calibration = "a calibration: the blocks and the site were chosen to match it"
    yield make_claim(0.8, 7, "delay_cut", 94, calibration)
    yield make_claim(0.8, 7, "throughput_cut", 17, calibration)
    yield make_claim(0.5, 7, "delay_cut", 66, "the test of that choice")
    for density, paper in ((0.5, 10), (0.8, 25)):
        nearest_memory = min(MEMORIES, key=lambda memory: abs(means["any", density, memory]["throughput_cut"] - paper))
        yield make_claim(
            density, MAX_MEMORY, "throughput_cut", paper, f'the paper says "high K"; K={nearest_memory} comes nearest'
        )
    gain = means["any", 0.8, MAX_MEMORY]["delay_cut"] - means["any", 0.8, 11]["delay_cut"]
    yield Claim("Further delay cut from K=11 to 16, λ=0.8 (points)", None, gain, "the paper: not noticeable")
    min_memory = smallest_memory(max_delay=60, max_throughput_cut=0.2, fields=fields)
    note = "the paper's open question"
    yield Claim(
        "Least K for a delay of 60 s within a 20% throughput cut, λ=0.8", None, min_memory or float("nan"), note
    )


def _plot_by_density(curves: pd.DataFrame, curve: str, name: str, caption: str) -> Chart:
    lines = {f"λ = {density} per m²": (curves[curves["density"] == density], curve) for density in DENSITIES}
    return _make_chart(name, caption, _AXIS_LABELS[curve], lines)


def _plot_figure_3(curves: pd.DataFrame, density: float) -> Chart:
    lines = {label: (curves[curves["density"] == density], curve) for curve, label in CURVES.items()}
    name, caption = f"figure-3-density-{density}", f"Figure 3: devices that learn, and both cuts, at λ = {density}."
    return _make_chart(name, caption, f"Mean at λ = {density} per m² (%)", lines)


def _make_chart(name: str, caption: str, label: str, lines: dict[str, tuple[pd.DataFrame, str]]) -> Chart:
    figure = make_column_figure(2.8)
    axes = figure.add_subplot(xlabel="Memory K (bits)", ylabel=label)
    entries = {}
    for (title, (rows, curve)), color, marker in zip(lines.items(), COLOURS, MARKERS, strict=False):
        curve_style: dict[str, Any] = {
            "color": color,
            "marker": marker,
            "markerfacecolor": "none",
            "markeredgewidth": 0.7,
        }
        _plot_beliefs(axes, rows, curve, curve_style)
        entries[title] = Line2D([], [], linestyle="none", **curve_style)
    entries |= {style["label"]: Line2D([], [], color="grey", **style) for style in _BELIEF_STYLES.values()}
    axes.set_xticks([*MEMORIES[::2], _UNBOUNDED_X], [*map(str, MEMORIES[::2]), "∞"])
    axes.set_ylim(bottom=0)
    add_legend_below(figure, entries, columns=2)
    return Chart(name, caption, figure)


def _plot_beliefs(axes: Axes, rows: pd.DataFrame, curve: str, curve_style: dict[str, Any]) -> None:
    for belief, style in _BELIEF_STYLES.items():
        *finite, unbounded = rows.loc[rows["belief"] == belief, curve]
        axes.plot(MEMORIES, finite, **curve_style, **style)
        axes.plot(_UNBOUNDED_X, unbounded, **curve_style, **style)
