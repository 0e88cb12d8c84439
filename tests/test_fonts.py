import io
import warnings

import pandas as pd
import pytest

from baselines import fonts
from baselines.experiments.report.figures import render_chart
from baselines.grant.logs.link_plot import plot_links
from baselines.plotting import Chart, make_column_figure

FALLBACK_LETTER = "\N{SCRIPT SMALL G}"  # in Matplotlib's STIX fonts, and not in its default font
UNASSIGNED = "\u0378"  # in no font


@pytest.fixture(autouse=True)
def _fail_on_missing_glyphs():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        yield


def test_only_characters_that_no_font_has_are_escaped():
    assert fonts.escape_missing_glyphs(f"é λ\n{FALLBACK_LETTER}{UNASSIGNED}") == f"é λ\n{FALLBACK_LETTER}\\u0378"


def test_the_figure_of_links_draws_any_device_name():
    links = pd.DataFrame({"source": ["门", FALLBACK_LETTER], "target": ["a" * 30, 9 * UNASSIGNED + "7"]})
    figure = plot_links(links.assign(lag=1, probability=0.5), 1)
    figure.savefig(io.BytesIO(), dpi=20)
    labels = {label.get_text() for label in figure.axes[0].get_xticklabels()}
    assert labels == {"a" * 13 + "…" + "a" * 14, r"\u0378\u0378…\u0378\u03787"}


def test_a_reports_figure_draws_any_label(tmp_path):
    label, figure = f"学習{FALLBACK_LETTER}{UNASSIGNED}", make_column_figure()
    axes = figure.subplots()
    axes.plot(["train", label], [0, 1], label=label)
    axes.set_title(label)
    figure.legend()
    render_chart(Chart("labels", "", figure), tmp_path)
    assert axes.get_xticklabels()[1].get_text().endswith(f"{FALLBACK_LETTER}\\u0378")
