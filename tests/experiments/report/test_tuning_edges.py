from pathlib import Path

import pytest
from pydantic import Field

from baselines.experiments.plan import read_plan
from baselines.experiments.report import Comparison, write_page, write_tables
from baselines.experiments.signatures import get_annotations
from baselines.experiments.tuning import SearchSpace
from benchmarks.leaderboard import _validate_tuning_edges
from mtc_envs.core.parameters import Checked


class Settings(Checked):
    rate: float = Field(0.5, ge=0, le=1)
    step: float = Field(1.0, gt=0)
    memory: int = Field(7, ge=2, le=16)
    bonus: float = Field(0.0, ge=0)
    blocks: tuple[int, int] = (1, 1)
    mode: str = "a"


LOG_RANGE = {"low": 1e-3, "high": 10, "log": True}


@pytest.mark.parametrize(
    ("setting", "space", "value", "expected"),
    [
        ("rate", {"low": 0.2, "high": 0.8}, 0.78, [("rate", "upper")]),
        ("rate", {"low": 0.2, "high": 0.8}, 0.76, []),
        ("rate", {"low": 0.2, "high": 0.8}, 0.22, [("rate", "lower")]),
        ("rate", {"low": 0, "high": 1}, 0.99, []),
        ("rate", {"low": 0, "high": 1}, 0.01, []),
        ("rate", {"low": 0.1, "high": 0.3}, 0.5, [("rate", "upper")]),
        ("rate", [0, 1], 1, []),
        ("step", LOG_RANGE, 0.0015, [("step", "lower")]),
        ("step", LOG_RANGE, 0.002, []),
        ("step", LOG_RANGE, 7, [("step", "upper")]),
        ("bonus", LOG_RANGE, 0.0, []),
        ("memory", {"low": 3, "high": 16}, 3, [("memory", "lower")]),
        ("memory", {"low": 3, "high": 16}, 4, []),
        ("memory", {"low": 3, "high": 16}, 16, []),
        ("memory", [8, 12, 2], 12, [("memory", "upper")]),
        ("memory", [8, 12, 2], 8, []),
        ("memory", [8, 12, 2], 2, []),
        ("blocks", [[1, 1], [2, 4], [1, 16]], [2, 4], [("blocks[0]", "upper")]),
        ("mode", ["a", "b"], "b", []),
    ],
)
def test_a_value_at_an_edge_is_flagged_unless_the_edge_is_the_settings_limit(setting, space, value, expected):
    annotations = get_annotations(Settings)
    search = SearchSpace.from_config({setting: space}, annotations, Path()).with_axes(
        dict(Settings()), annotations, Settings.parse
    )
    assert [(edge.setting, edge.side) for edge in search.find_edges({setting: value})] == expected


@pytest.mark.parametrize(("low", "expected"), [(2, []), (3, ["lower"])])
def test_a_limit_that_only_the_constructor_enforces_is_not_an_edge(quick, low, expected):
    tune = f"{{start_rate: {{low: {low}, high: 10}}}}"
    config = f"{{env: mtc/RobotTeam-v0, params: {{rate_min: 2}}, policies: {{omd: {{tune: {tune}}}}}}}"
    search = read_plan(quick.write("trial.yaml", config)).searches["omd"]
    assert [edge.side for edge in search.find_edges({"start_rate": low + 0.01})] == expected


def test_a_narrow_search_is_flagged_in_every_output(quick, tmp_path):
    quick.write(
        "threshold.py",
        """
        class Threshold:
            def __init__(self, level: int = 0):
                self.level = level

            def predict(self, observation, state=None, episode_start=None, deterministic=True):
                return observation[:, 0].astype(int) ^ (self.level < 3), None
        """,
    )
    policy = "{use: 'threshold.py:Threshold', tune: {trials: 8, episodes: 20, level: [2, 3]}}"
    output = quick.run(f"{{env: Guessing-v0, episodes: 5, policies: {{mine: {policy}}}}}")
    comparison = Comparison.load(quick.out)
    assert comparison.tuning_edges.to_numpy().tolist() == [["mine", "", "level", 3, "upper", 2, 3]]
    write_tables(comparison, tmp_path)
    write_page(comparison, tmp_path)
    expected = "mine was tuned to level=3, at the upper edge of its search range (2 to 3)"
    for text in (output.out, *((tmp_path / name).read_text("utf-8") for name in ("summary.md", "report.html"))):
        assert expected in " ".join(text.split())
    with pytest.raises(SystemExit, match="leaderboard-guess: mine was tuned to level=3"):
        _validate_tuning_edges({"guess": comparison})
