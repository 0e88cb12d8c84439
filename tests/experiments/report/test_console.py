import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from scipy import stats

from baselines.experiments.report import Comparison, print_comparison
from baselines.experiments.report.number_format import choose_decimals, format_interval, format_parts
from baselines.experiments.report.statistics import Interval
from baselines.experiments.report.tables import make_main_table
from baselines.experiments.results import Scenario
from tests.experiments.report.samples import ODD_LABELS, make_results


def render_text(results, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_comparison(Comparison(results), console)
    return console.file.getvalue()


def test_the_table_gives_the_interval_the_paired_difference_and_the_verdict():
    results = make_results({"paper": 0, "rival": 4, "genie": 9})
    returns = results.episodes().groupby("policy")["return"]
    rival, gain = returns.get_group("rival"), returns.get_group("rival").to_numpy() - returns.get_group("paper")
    mean, difference = ((v.mean(), stats.sem(v) * stats.t.ppf(0.975, 49)) for v in (rival, gain))
    text = " ".join(render_text(results).split())
    assert "rival {:.1f} ± {:.1f} {:+.2f} ± {:.2f} ".format(*mean, *difference) in text
    assert "genie (oracle)" in text
    assert text.endswith(Comparison(results).verdict)


@pytest.mark.parametrize("sweep", [[{}], [{"k": k} for k in range(5)]], ids=["one case", "overview"])
def test_at_80_columns_no_label_or_value_is_truncated(sweep):
    text = render_text(make_results(dict.fromkeys([*ODD_LABELS, "paper"], 1000), sweep))
    assert max(map(len, text.splitlines())) <= 80
    assert all(label in text for label in ODD_LABELS)
    assert text.count(" ± ") >= 21 * len(sweep)


def test_a_return_that_only_rescales_the_verdicts_metric_is_not_printed_twice():
    results = make_results({"paper": 5, "rival": 9}, verdict="latency")
    assert "return" in render_text(results)
    for run in results.runs:
        run.evaluations["train"].episodes["return"] = -3 * run.evaluations["train"].episodes["latency"]
    assert "return" not in render_text(results)


def test_failures_and_single_runs_are_reported():
    text = render_text(make_results({"paper": 0, "\x1b[2Jrival": 1, "ppo": 2}, seeds=1, fail=[("\x1b[2Jrival", 0)]))
    assert "rival failed: RuntimeError: <out> of [memory]" in text
    assert "One training run of ppo: intervals cover episodes only." in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [
        (431.234, 2.149, "431.2 ± 2.1"),
        (0.61234, 0.00456, "0.6123 ± 0.0046"),
        (98821.7, 1234.5, "98822 ± 1234"),
        (-0.001, 3, "0.0 ± 3.0"),
        (12, 0, "12 ± 0"),
        (1 / 3, 1e-17, "0.33333 ± 0.00000"),
        (3.2e-9, 4e-10, "3.20e-09 ± 4.0e-10"),
        (2.5, np.nan, "2.500"),
        (np.nan, np.nan, "–"),
    ],
)
def test_a_value_has_the_digits_that_its_margin_justifies(mean, margin, text):
    assert format_interval(Interval(mean, margin)) == text


def test_rounding_noise_does_not_widen_a_column():
    column = [Interval(613.2, 67.1), Interval(134.0, 36.4), Interval(2e-5, 2e-5)]
    assert [format_parts(interval, choose_decimals(column)) for interval in column] == [
        ("613", "67"),
        ("134", "36"),
        ("0", "0"),
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(1, 1e6), st.floats(1e-4, 10)), min_size=1, max_size=5))
def test_rounding_a_column_never_hides_a_margin(column):
    intervals = [Interval(mean, mean * fraction) for mean, fraction in column]
    for interval in intervals:
        mean, margin = map(float, format_parts(interval, choose_decimals(intervals)))
        assert abs(mean - interval.mean) <= interval.margin / 2
        assert margin == pytest.approx(interval.margin, rel=0.5)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({"paper": 0, "rival": 9, "genie": 50, "optimum": 60}, ["rival"]),
        ({"paper": 9, "rival": 9, "weak": 0}, ["paper", "rival"]),
        ({"paper": 9, "rival": 9}, []),
    ],
)
def test_bold_marks_the_best_and_its_ties_on_the_verdicts_metric_only(levels, expected):
    comparison = Comparison(make_results(levels))
    table = make_main_table(comparison, comparison.cases[0])
    bold = [
        (label, index)
        for label, cells in table.iterate_rows()
        for index, cell in enumerate(cells)
        if cell.style == "best"
    ]
    assert bold == [(label, 0) for label in expected]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"train": {"trace": "a.csv"}}, "the earlier 70% of the trace a.csv, and evaluation uses the later 30%."),
        ({"train": {}, "test": {"trace": "b.csv"}}, "test condition uses the later 30% of the trace b.csv."),
        ({"train": {}, "test": {"trace": "b.csv", "trace_part": "all"}}, "test condition uses all of the trace b.csv."),
    ],
)
def test_the_notes_say_which_part_of_a_trace_was_used(params, expected):
    results = replace(make_results({"paper": 0}, conditions=tuple(params)), scenarios=[Scenario({}, params)])
    assert expected in render_text(replace(results, env_id="mtc/UplinkGrant-v0"), width=200)
    assert "trace" not in render_text(results)  # the `trace` of an external environment is not split
