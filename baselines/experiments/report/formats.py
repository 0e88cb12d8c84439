"""The tables as terminal output, HTML, Markdown and LaTeX. In each, a user's label stays plain text."""

import base64
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence

import rich.table
from jinja2 import Template
from rich import box
from rich.console import Console
from rich.text import Text

from baselines.experiments.report import notes, tables
from baselines.experiments.report.comparison import Comparison
from baselines.experiments.report.figures import FigureSection
from baselines.experiments.report.tables import Cell, Table
from baselines.experiments.results import TRAIN, PolicyInfo, Results, format_values
from baselines.pages import load_page_template

_TERMINAL_STYLES = {"best": "bold", "win": "green", "loss": "red", "failed": "bold red", "": ""}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_KIND_NAMES = {"agent": "RL agent", "own": "your own"}
_HTML_WIDTH = 120  # characters that fit a desktop page without scrolling
_MARKDOWN_WIDTH = 130
_LATEX_WIDTH = 115  # characters of \footnotesize across a page
_MAX_PENDING_FLOATS = 12  # LaTeX gives up when too many tables are pending

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)


def _get_greek_letter(name: str) -> str:
    size = "CAPITAL" if name.istitle() else "SMALL"
    return unicodedata.lookup(f"GREEK {size} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*-`'"}  # arguments of \\, and ligatures
    | {_get_greek_letter(name): rf"$\{name}$" for name in _GREEK_NAMES.split()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "–": "--",
        "±": r"$\pm$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "∞": r"$\infty$",
    }
)


def print_comparison(comparison: Comparison, console: Console) -> None:
    """Print the headline metrics with their 95% intervals, the paired differences, any failures, and the verdict."""
    results = comparison.results
    console.print()
    console.rule(make_plain_text(f"{results.name}: {results.env_id}", "bold"), align="left", style="dim")
    if len(comparison.cases) > tables.MAX_DETAILED_CASES:
        for table in tables.make_overview_tables(comparison):
            _print_table(table, console)
    else:
        for verdict in comparison.verdicts:
            _print_table(tables.make_main_table(comparison, verdict.case), console)
            if len(comparison.cases) > 1:
                console.print(make_plain_text(verdict.sentence), end="\n\n")
    console.print(make_plain_text("\n".join([*notes.list_notes(comparison), notes.describe_bold(comparison)]), "dim"))
    for warning in notes.describe_tuning_edges(results):
        console.print(make_plain_text(warning, "yellow"))
    for subject, message in notes.describe_failures(results):
        console.print(make_plain_text(f"{subject}: {message}", "red"))
    console.print()
    console.print(make_plain_text(comparison.verdict, "bold"))


def _print_table(table: tables.Table, console: Console) -> None:
    if table.title:
        console.print(make_plain_text(table.title, "bold"))
    for block in table.split_columns(console.width):
        grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        grid.add_column(make_plain_text(block.index_heading), overflow="fold")
        for column in block.columns:
            heading = make_plain_text(f"{column.heading}\n{column.subheading}".strip())
            heading.justify = "right"
            grid.add_column(heading, overflow="fold")
        lines = zip(*(column.align_cells() for column in block.columns), strict=True)
        for (label, cells), texts in zip(block.iterate_rows(), lines, strict=True):
            grid.add_row(
                make_plain_text(label),
                *map(make_plain_text, texts, (_TERMINAL_STYLES[cell.style] for cell in cells), strict=True),
            )
        console.print(grid)
        console.print()


def make_plain_text(text: str, style: str = "") -> Text:
    """Return text in which neither Rich's markup nor terminal escape codes are interpreted."""
    return Text(_CONTROL_CHARACTERS.sub(" ", text), style)


def load_template(package: str, name: str) -> Template:
    """Return a page in the directory ``templates`` of `package`. It may include the report's own templates."""
    return load_page_template(
        name,
        package,
        __package__,
        base64=lambda data: base64.b64encode(data).decode(),
        keep_intervals_together=lambda sentence: sentence.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"),
    )


def format_html(comparison: Comparison, sections: Sequence[FigureSection]) -> str:
    """Return the report as one self-contained page."""
    results = comparison.results
    return load_template(__package__, "report.html").render(
        results=results,
        comparison=comparison,
        tables=tables,
        table_width=_HTML_WIDTH,
        conditions=_describe_conditions(results),
        sections=sections,
        notes=notes,
        policies=[
            (policy, _KIND_NAMES.get(policy.kind, policy.kind), list(_describe_settings(results, policy)))
            for policy in results.policies
        ],
        config=json.dumps(results.config, indent=2, ensure_ascii=False),
    )


def _describe_conditions(results: Results) -> Iterator[tuple[str, str]]:
    """Yield the parameters that were set and not swept, those that are randomized, and the changes of each test."""
    scenario = results.scenarios[0]
    train = scenario.params[TRAIN]
    yield "Parameters:", format_values({name: value for name, value in train.items() if name not in scenario.values})
    yield "Randomized in training:", format_values(results.config.get("randomize", {}))
    declared = {"test": results.config.get("test_params", {}), **results.config.get("tests", {})}
    for condition in scenario.params:
        yield f"Condition {condition}, with no refit:", format_values(declared.get(condition, {}))


def _describe_settings(results: Results, policy: PolicyInfo) -> Iterator[tuple[str, str]]:
    """Yield a policy's settings: first those that all its runs share, then any that differ by scenario or run."""
    runs = [run for run in results.runs if run.policy == policy.label and run.settings]
    first = runs[0].settings if runs else {}
    shared = {name: value for name, value in first.items() if all(run.settings.get(name) == value for run in runs)}
    if shared:
        yield "", format_values(shared)
    for index, scenario in enumerate(results.scenarios):
        by_seed = {
            run.seed: format_values({name: value for name, value in run.settings.items() if name not in shared})
            for run in runs
            if run.scenario == index
        }
        if len(set(by_seed.values())) > 1:
            yield from ((format_values({**scenario.values, "seed": seed}), text) for seed, text in by_seed.items())
        else:
            yield from ((format_values(scenario.values), text) for text in set(by_seed.values()) if text)


def format_markdown(heading: str, verdict: str, table_list: Sequence[Table], footnotes: Sequence[str]) -> str:
    """Return a document with a heading, the verdict, the tables, and footnotes."""
    parts = [f"# {_escape_markdown(heading)}", _escape_markdown(verdict)]
    for table in table_list:
        if table.title and table.columns:
            parts.append(f"## {_escape_markdown(table.title)}")
        parts += map(_format_markdown_table, table.split_columns(_MARKDOWN_WIDTH))
    return "\n\n".join([*parts, *map(_escape_markdown, footnotes)]) + "\n"


def _format_markdown_table(table: Table) -> str:
    rows = [
        [
            _escape_markdown(table.index_heading),
            *(_escape_markdown(f"{column.heading} {column.subheading}") for column in table.columns),
        ],
        [":--", *("--:" for _ in table.columns)],
    ]
    for label, cells in table.iterate_rows():
        rows.append(
            [_escape_markdown(label), *(f"**{cell}**" if cell.style == "best" else str(cell) for cell in cells)]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]|^[-+=]", r"\\\g<0>", " ".join(text.split()))


def format_latex(heading: str, table_list: Sequence[Table], footnotes: Sequence[str]) -> str:
    """Return floats to ``\\input`` in a document that loads booktabs."""
    parts = [r"% Needs \usepackage{booktabs}."]
    parts_of_tables = [block for table in table_list for block in table.split_columns(_LATEX_WIDTH)]
    for index, block in enumerate(parts_of_tables, start=1):
        caption = " ".join([", ".join(filter(None, (heading, block.title))) + ".", *footnotes])
        parts.append(_format_latex_table(block, caption))
        if index % _MAX_PENDING_FLOATS == 0:
            parts.append(r"\clearpage")
    return "\n\n".join(parts) + "\n"


def _format_latex_table(table: Table, caption: str) -> str:
    """Means and margins have a column each, so that the ± signs align."""

    def format_row(first: str, rest: Sequence[str]) -> str:
        return " & ".join([first, *rest]) + r" \\"

    def format_heading(text: str) -> str:
        return rf"\multicolumn{{2}}{{c}}{{{_escape_latex(text)}}}"

    subheadings = [column.subheading for column in table.columns]
    lines = [
        r"\begin{table*}",
        r"\centering\footnotesize",
        rf"\caption{{{_escape_latex(caption)}}}\smallskip",
        rf"\begin{{tabular}}{{l{'r@{}l' * len(table.columns)}}}",
        r"\toprule",
        format_row(_escape_latex(table.index_heading), [format_heading(column.heading) for column in table.columns]),
        *([format_row("", [format_heading(subheading) for subheading in subheadings])] if any(subheadings) else []),
        r"\midrule",
        *(
            format_row(_escape_latex(label), [_format_latex_cell(cell) for cell in cells])
            for label, cells in table.iterate_rows()
        ),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _format_latex_cell(cell: Cell) -> str:
    mean = re.sub(r"^[-+]", r"$\g<0>$", cell.mean).translate({ord("–"): "--"})
    if cell.style == "best":
        mean = rf"\textbf{{{mean}}}"
    return f"{mean} & " + (rf"${{}}\pm{{}}${cell.margin}" if cell.margin else "")


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)
