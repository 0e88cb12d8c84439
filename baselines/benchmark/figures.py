"""The benchmark's figures: the score of each task, and the performance profile."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from baselines.benchmark.scores import OK, TaskScore
from baselines.benchmark.statistics import compute_profile
from baselines.plotting import COLOURS, Chart, add_legend_below, make_column_figure

_MAX_LINEAR_SCORE = 2  # a wider axis is logarithmic beyond ±1, so that the range from 0 to 1 is legible


def draw_scores(task_scores: Sequence[TaskScore]) -> Chart:
    """Return a row for each task, with every run's score and the bound's or oracle's."""
    figure = make_column_figure(height=1.1 + 0.22 * len(task_scores))
    axes, entries = figure.subplots(), {}
    for row, item in enumerate(task_scores):
        if item.status != OK:
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(0.5, row, item.status, ha="center", va="center", transform=axes.get_yaxis_transform(), bbox=box)
            continue
        rows = np.full(len(item.scores), row)
        (entries["one run"],) = axes.plot(item.scores, rows, "o", color=COLOURS[0], markerfacecolor="none")
        if item.oracle:
            (entries["bound or oracle"],) = axes.plot(item.oracle.score, row, "|", color=COLOURS[1], markersize=9)
    axes.set_yticks(range(len(task_scores)), [item.task.name for item in task_scores])
    axes.set_ylim(len(task_scores) - 0.5, -0.5)
    _format_score_axis(axes, "normalised score")
    add_legend_below(figure, entries)
    caption = (
        "The score of each run on each task. 0 is the task's simple baseline, and 1 its best rival that does no RL."
    )
    return Chart("scores", caption, figure)


def draw_profile(scored_tasks: Sequence[TaskScore]) -> Chart:
    """Return the fraction of runs whose score exceeds each threshold."""
    scores = np.concatenate([item.scores for item in scored_tasks])
    thresholds = np.unique([min(scores.min(), 0) - 0.1, *scores, max(scores.max(), 1) + 0.1])
    figure = make_column_figure()
    axes = figure.subplots()
    axes.step(thresholds, compute_profile(scores, thresholds), where="post", color=COLOURS[0])
    axes.set(ylabel="fraction of runs above τ", ylim=(-0.02, 1.02))
    _format_score_axis(axes, "normalised score τ")
    caption = (
        f"The performance profile of {len(scores)} scores on {len(scored_tasks)} tasks. Its height at τ = 1 is the "
        "fraction of runs that beat their task's best rival."
    )
    return Chart("profile", caption, figure)


def _format_score_axis(axes: Axes, label: str) -> None:
    for anchor in (0, 1):
        axes.axvline(anchor, color="black", linewidth=0.6, linestyle="--")
    low, high = axes.get_xlim()
    if max(-low, high) > _MAX_LINEAR_SCORE:
        axes.set_xscale("symlog", linthresh=1, linscale=1)
        axes.xaxis.set_major_locator(FixedLocator([-100, -10, -3, -1, 0, 1, 3, 10, 100]))
        axes.xaxis.set_major_formatter("{x:g}")
        label += "\n(logarithmic beyond ±1)"
    axes.set_xlabel(label)
