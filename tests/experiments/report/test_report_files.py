import base64
import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from baselines import registry
from baselines.experiments.report import Comparison, write_page, write_tables
from baselines.experiments.storage import save_results
from baselines.plotting import Chart, make_column_figure
from tests.experiments.report.samples import ODD_LABELS, make_results

SWEEP = [{"mode": "<i>a</i>"}, {"mode": "=b_$x$"}]
RECEIVED_CASES = []


class PageParser(HTMLParser):
    """The tags of a page with their attributes, and the texts between them."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip().replace("\xa0", " "))


def write_report(results, directory):
    write_tables(Comparison(results), directory)
    write_page(Comparison(results), directory)


@pytest.fixture(scope="module")
def results():
    levels = {label: level for level, label in enumerate(ODD_LABELS)} | {"paper": 3, "genie": 30, "ppo": 20}
    return make_results(levels, SWEEP, fail=[("NA", 0), ("ppo", 1)], config={"note": "</pre><script>"})


@pytest.fixture(scope="module")
def directory(results, tmp_path_factory):
    path = tmp_path_factory.mktemp("published")
    write_report(results, path)
    return path


def draw_custom_charts(cases):
    RECEIVED_CASES[:] = cases
    yield Chart("own", "First", make_column_figure())
    yield Chart("own", "Second", make_column_figure())
    raise KeyError("tail")


SUITE = registry.Suite(charts=f"{__name__}:draw_custom_charts")


def test_the_directory_holds_the_documented_files_and_no_label_in_a_name(directory):
    tables = [f"{name}.{kind}" for name in ("summary", "differences") for kind in ("csv", "md", "tex")]
    figures = ["learning", "sweep-mode-return", "sweep-mode-miss_rate", "sweep-mode-latency"]
    expected = [*tables, "curves.csv", "report.html", "figures", "captions.json"]
    expected += [f"{name}.{kind}" for name in figures for kind in ("pdf", "png")]
    assert sorted(path.name for path in directory.rglob("*")) == sorted(expected)


def test_figures_fit_one_journal_column_or_two(directory):
    def read_width_inches(name):
        return float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", (directory / "figures" / name).read_bytes())[1]) / 72

    assert (read_width_inches("sweep-mode-return.pdf"), read_width_inches("learning.pdf")) == (3.5, 7)


def test_summary_csv_holds_exact_values_and_no_formula(results, directory):
    table = pd.read_csv(directory / "summary.csv")
    assert list(table)[:7] == ["policy", "mode", "condition", "metric", "mean", "low", "high"]
    np.testing.assert_array_equal(table[["mean", "high"]], Comparison(results).summary[["mean", "high"]])
    for name in ("summary.csv", "differences.csv", "curves.csv"):
        rows = list(csv.reader(io.StringIO((directory / name).read_text("utf-8"))))
        assert len(rows) > 10
        assert not [cell for row in rows for cell in row if cell.startswith("=")]


def test_the_page_is_self_contained_and_keeps_labels_as_text(results, directory):
    page = PageParser((directory / "report.html").read_text("utf-8"))
    sources = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert len(sources) == 4
    assert all(b"<svg" in base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")) for source in sources)
    assert not {"script", "link", "i", "out"} & {tag for tag, _ in page.tags}
    expected = [*ODD_LABELS, Comparison(results).verdict, "genie (oracle)", "RuntimeError: <out> of [memory]"]
    assert set(expected) <= set(page.texts)


def test_markdown_renders_labels_as_text(directory):
    page = PageParser(
        MarkdownIt().enable(["table", "strikethrough"]).render((directory / "summary.md").read_text("utf-8"))
    )
    assert {*ODD_LABELS, "mode=<i>a</i>", "failed", "ppo (1 of 3 runs failed)"} <= set(page.texts)


def test_latex_escapes_labels(directory):
    text = (directory / "summary.tex").read_text("utf-8")
    assert r"\textless{}b\textgreater{}\&\_/ & " in text
    assert r"{[}bold{]}\$x\textasciicircum{}2\$ 100\% \#1 \{\textbackslash{}\textasciitilde{}\} & " in text
    assert r"$\lambda$=0.5" in text
    assert r"\centering\footnotesize" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles(directory, tmp_path):
    tables = "".join((directory / name).read_text("utf-8") for name in ("summary.tex", "differences.tex"))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + tables + r"\end{document}"
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout


def test_a_section_stops_at_the_figure_limit_and_says_how_to_get_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("baselines.experiments.report.figures.MAX_SECTION_FIGURES", 2)
    results = make_results({"paper": 0}, [{"k": 1}, {"k": 2}])
    for all_figures, expected_count in ((False, 2), (True, 3)):
        directory = tmp_path / str(expected_count)
        write_page(Comparison(results), directory, all_figures)
        assert len(list(directory.glob("figures/*.pdf"))) == expected_count
        assert ("--all-figures" in (directory / "report.html").read_text("utf-8")) != all_figures


def test_the_same_results_give_the_same_bytes(tmp_path):
    files = []
    for path in (tmp_path / "first", tmp_path / "second"):
        results = make_results({"paper": 0, "ppo": 1})
        save_results(results, path)
        write_report(results, path)
        files.append({file.name: file.read_bytes() for file in path.rglob("*.*")})
    assert files[0] == files[1]


def test_a_suite_draws_from_the_cases_and_its_error_affects_no_other_output(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.SUITES, "Own-v0", f"{__name__}:SUITE")
    results = make_results(
        {"paper": 0, "rival": 1, "genie": 5, "ppo": 2}, conditions=("train", "test"), fail=[("rival", 0)]
    )
    with pytest.warns(RuntimeWarning, match="KeyError: 'tail'"):
        write_report(replace(results, env_id="Own-v0"), tmp_path)
    _, test = RECEIVED_CASES
    assert (test.condition, list(test.uses), test.oracles) == ("test", ["paper", "genie", "ppo"], {"genie"})
    rows = results.episodes().query("policy == 'ppo' and condition == 'test'")
    assert test.summary.loc[("ppo", "return"), "mean"] == pytest.approx(rows["return"].mean())
    np.testing.assert_array_equal(test.tallies["ppo"]["histogram"], np.bincount(rows["missed"].astype(int), None, 80))
    captions = json.loads((tmp_path / "figures" / "captions.json").read_text())
    assert (captions["own"], captions["own-2"]) == ("First", "Second")
    assert "could not be drawn" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "options",
    [{"fail": [("random", 0), ("ppo", 0)], "seeds": 1}, {"episodes": 1}, {"reference": "ppo"}],
    ids=["all failed", "one episode", "an agent as reference"],
)
@pytest.mark.filterwarnings("error")
def test_edge_cases_are_written_without_a_warning_or_a_nan(tmp_path, options):
    write_report(make_results({"random": 0, "ppo": 1}, [{"k": 1}], **options), tmp_path)
    words = (
        " ".join(PageParser((tmp_path / "report.html").read_text("utf-8")).texts)
        + (tmp_path / "summary.md").read_text()
    )
    assert "ppo" in words
    assert not re.search(r"\b(nan|None)\b", words)
