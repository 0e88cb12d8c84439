"""Run the leaderboard's configs, write their tables and figure, and ship each environment's best agent.

An interrupted run resumes from the result directory.
"""

import argparse
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from baselines import load_policy
from baselines.agents.pretrained import get_pretrained_directory
from baselines.cli import app
from baselines.evaluation import run_evaluation
from baselines.experiments.report import Comparison
from baselines.experiments.report.notes import describe_tuning_edges
from baselines.task import Task
from benchmarks.leaderboard_tables import describe_policies, describe_verdict, draw_verdicts
from benchmarks.transfer import CELLS, describe_transfer
from docs.tables import DOCS, PAGES, Row, format_table, update_page


class Board(NamedTuple):
    """One config, ``leaderboard-NAME``. The best run of the policy `shipped_label` becomes ``pretrained``."""

    title: str
    shipped_label: str = ""
    is_drawn: bool = True  # in the README's figure
    test_title: str = ""  # of the condition that test_params defines


BOARDS = {
    "alarm-channel": Board("Alarm channel"),
    "alarm-flood": Board("Alarm channel, tuned blocks", is_drawn=False),
    "alarm-paper": Board("Alarm channel, the paper's settings", is_drawn=False),
    "relay-noisy": Board("Alarm relay, noisy signals"),
    "relay": Board("Alarm relay", is_drawn=False),
    "grant": Board("Uplink grants", test_title="Uplink grants, tested on another layout"),
    "grant-online": Board("Grants in unseen cells", shipped_label="auction-q"),
    "random-access": Board("Random access", shipped_label="ppo"),
    "robot-energy": Board("Robot energy", test_title="Robot energy, tested on an adversary"),
    "robot-team": Board("Coupled robots"),
    "robot-battery": Board("Robot batteries", shipped_label="ppo"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    parser.add_argument("boards", nargs="*", metavar="BOARD", choices=list(BOARDS), help="by default all: %(choices)s")
    parser.add_argument("--results", type=Path, default=Path("results/leaderboard"), help="default: %(default)s")
    parser.add_argument("--workers", help="the number of worker processes; by default one for each core")
    parser.add_argument("--no-run", action="store_true", help="use the results as they are")
    arguments = parser.parse_args()
    names = arguments.boards or list(BOARDS)
    directories = {name: arguments.results / f"leaderboard-{name}" for name in BOARDS}
    if not arguments.no_run:
        # With one config, --out names the result directory itself.
        output_directory = arguments.results if len(names) > 1 else directories[names[0]]
        options = ["--out", str(output_directory), *(["--workers", arguments.workers] if arguments.workers else [])]
        if app(["run", *(f"leaderboard-{name}" for name in names), *options], standalone_mode=False):
            raise SystemExit("a policy failed, so the leaderboard is unchanged")
    comparisons = {name: Comparison.load(directories[name]) for name in names}
    _write_tables(comparisons)
    if "grant-online" in names:
        table = format_table(describe_transfer(directories["grant-online"], CELLS))
        update_page(DOCS / "leaderboard.md", {"leaderboard: transfer": table})
    for name, comparison in comparisons.items():
        if label := BOARDS[name].shipped_label:
            _ship_best_agent(directories[name] / "agents" / label, comparison.results.config["episodes"])
    _validate_tuning_edges(comparisons)


def _write_tables(comparisons: Mapping[str, Comparison]) -> None:
    """Write each board's table and, if all boards are present, the table of verdicts and the figure."""
    tables = {
        f"leaderboard: {name}": format_table(describe_policies(comparison)) for name, comparison in comparisons.items()
    }
    if len(comparisons) == len(BOARDS):
        tables["leaderboard: verdicts"] = format_table(_describe_verdicts(comparisons))
        panels = {BOARDS[name].title: comparison for name, comparison in comparisons.items() if BOARDS[name].is_drawn}
        draw_verdicts(panels, DOCS / "leaderboard.png")
    for page in PAGES:
        update_page(page, tables)


def _describe_verdicts(comparisons: Mapping[str, Comparison]) -> Iterator[Row]:
    """Yield each board's first case, and its case under ``test_params`` if that has a title."""
    for name, comparison in comparisons.items():
        board = BOARDS[name]
        yield describe_verdict(board.title, comparison, comparison.verdicts[0])
        if board.test_title:
            verdict = next(verdict for verdict in comparison.verdicts if verdict.case.condition == "test")
            yield describe_verdict(board.test_title, comparison, verdict)


def _ship_best_agent(runs_directory: Path, episodes: int) -> None:
    """Select on tuning episodes, so that the agent's evaluation stays unbiased."""

    def compute_mean_return(agent_directory: Path) -> float:
        agent = load_policy(agent_directory)
        task = Task.create(agent.env_id, agent.params)
        return run_evaluation(agent, task, episodes, 0, "tuning").episodes["return"].mean()

    best_directory = max(sorted(runs_directory.glob("seed-*")), key=compute_mean_return)
    shutil.copytree(best_directory, get_pretrained_directory(load_policy(best_directory).env_id), dirs_exist_ok=True)


def _validate_tuning_edges(comparisons: Mapping[str, Comparison]) -> None:
    """Exit with an error if any search was too narrow: a verdict against such an opponent must not be published."""
    warnings = [
        f"leaderboard-{name}: {warning}"
        for name, comparison in comparisons.items()
        for warning in describe_tuning_edges(comparison.results)
    ]
    if warnings:
        raise SystemExit("\n".join(["ERROR: the tables were written, but must not be published:", *warnings]))


if __name__ == "__main__":
    main()
