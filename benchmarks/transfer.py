"""Evaluate the agents of ``leaderboard-grant-online`` in cells that they were not trained for, beside its rivals.

An episode's cost grows faster than its devices, so each cell has its own number of episodes. A config's ``tests``
would share one. With a log as its argument, this module prints the row for that log alone.
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import baselines
from baselines.experiments.report.statistics import Estimate
from baselines.experiments.report.verdict import PairedComparison, classify_difference
from baselines.experiments.storage import load_results
from baselines.task import Task
from benchmarks.leaderboard_tables import describe_difference
from docs.tables import DOCS, Row, format_table
from mtc_envs.core.metrics import RETURN

_ENV_ID = "mtc/UplinkGrantOnline-v0"
_AGENT, _RIVALS = "auction-q", ("network", "counts", "di")


class Cell(NamedTuple):
    """Parameters, a number of episodes, and the rivals that are rebuilt there, beside `network`."""

    params: Mapping[str, Any]
    episodes: int
    rules: tuple[str, ...] = ("counts", "di")


CELLS = {
    "16 devices": Cell({"n_devices": 16}, 24),
    "128 devices": Cell({"n_devices": 128}, 6),
    "1,024 devices": Cell({"n_devices": 1024}, 3, ("counts",)),
    "periods 13, 31 and 50, and 5 sources": Cell({"periods": (13, 31, 50), "n_sources": 5}, 12),
    "Beta bursts (`beta_rate=0.025`), no sources": Cell({"beta_rate": 0.025, "n_sources": 0}, 12),
    "MMPP (`mmpp_rate=0.01`), no sources": Cell({"mmpp_rate": 0.01, "n_sources": 0}, 12),
    "`configs/data/building.csv`, 10 s slots, 2 grants": Cell(
        {"trace": DOCS.parent / "configs/data/building.csv", "slot_seconds": 10, "n_grants": 2}, 16
    ),
}


def describe_transfer(result_directory: Path, cells: Mapping[str, Cell]) -> Iterator[Row]:
    """Yield a row for each cell. Nothing is retrained or retuned, and `network` keeps its fit to the default cell."""
    results = load_results(result_directory)
    settings = {run.policy: run.settings for run in results.runs}
    agents = [baselines.load_policy(path) for path in sorted((result_directory / "agents" / _AGENT).glob("seed-*"))]
    network = baselines.make_policy("network", _ENV_ID, **settings["network"])
    for title, cell in cells.items():
        rivals = {name: baselines.make_policy(name, _ENV_ID, cell.params, **settings[name]) for name in cell.rules}
        rivals["network"] = network
        estimates = {name: _estimate_return([policy], cell) for name, policy in rivals.items()}
        agent, best_name = _estimate_return(agents, cell), max(estimates, key=lambda name: estimates[name].value)
        difference = (agent - estimates[best_name]).compute_interval()
        paired = PairedComparison(best_name, "the best rival", difference, classify_difference(difference, RETURN))
        yield {
            "cell": title,
            "episodes": str(cell.episodes),
            f"`{_AGENT}`": f"{agent.value:#.4g}",
            **{f"`{name}`": f"{estimates[name].value:#.4g}" if name in estimates else "–" for name in _RIVALS},
            "against the best rival": describe_difference(paired),
        }


def _estimate_return(runs: list[Any], cell: Cell) -> Estimate:
    """Return the mean return per 200 slots and 32 devices."""
    params = Task.create(_ENV_ID, cell.params).params
    returns = np.array([baselines.evaluate(run, _ENV_ID, cell.params, cell.episodes)["return"] for run in runs])
    return Estimate.from_ratio(returns, np.full(returns.shape, params.horizon / 200 * params.n_devices / 32))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transfer", description=__doc__)
    parser.add_argument("log", type=Path, help="a packet log")
    parser.add_argument("--slot", type=float, default=10, help="seconds in a slot; default: %(default)s")
    parser.add_argument("--results", type=Path, default=Path("results/leaderboard"), help="default: %(default)s")
    arguments = parser.parse_args()
    cells = {arguments.log.name: Cell({"trace": arguments.log, "slot_seconds": arguments.slot}, 16)}
    print(format_table(describe_transfer(arguments.results / "leaderboard-grant-online", cells)))


if __name__ == "__main__":
    main()
