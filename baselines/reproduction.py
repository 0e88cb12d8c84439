"""Reproductions of the papers' results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from baselines.output_directory import OutputDirectory
from baselines.plotting import Chart, use_journal_style
from mtc_envs.core.parameters import describe_unknown_name

PAPERS = {
    "finite-memory": "baselines.alarm.reproduce:reproduce_paper",
    "directed-information": "baselines.grant.reproduce:reproduce",
    "random-access": "baselines.random_access.reproduce:reproduce_results",
    "oco": "baselines.robot.reproduce:reproduce",
}


@dataclass(frozen=True)
class Claim:
    """A number that the paper states, and the reproduced one. `paper` is None if the paper gives no number."""

    quantity: str
    paper: float | None
    here: float
    note: str = ""


@dataclass(frozen=True)
class Reproduction:
    """One paper's claims and figures, with the data behind the figures as named tables."""

    title: str
    claims: Sequence[Claim]
    charts: Sequence[Chart]
    tables: Mapping[str, pd.DataFrame]

    def comparison(self) -> pd.DataFrame:
        table = pd.DataFrame(self.claims).astype({"paper": float})
        table.insert(3, "difference", table["here"] - table["paper"])
        return table


def reproduce(paper: str, out: Path) -> Reproduction:
    """Compute one of `PAPERS`, and write its figures and tables in the directory ``out / paper``."""
    if paper not in PAPERS:
        raise ValueError(describe_unknown_name("paper", paper, PAPERS))
    output_directory = OutputDirectory(out / paper, legacy_names=["claims.csv"])
    output_directory.validate(["claims.csv", *output_directory.read_manifest()])
    with use_journal_style():
        result: Reproduction = resolve_name(PAPERS[paper])()
        with output_directory.stage_files() as staging:
            for chart in result.charts:
                chart.save(staging)
            for name, table in {"claims": result.comparison(), **result.tables}.items():
                table.to_csv(staging / f"{name}.csv", index=False)
    return result
