import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines.evaluation import EvaluationResult
from baselines.experiments import storage
from baselines.experiments.report import Comparison
from baselines.experiments.results import PolicyInfo, Results, Run, Scenario, TuningEdge, add_counts
from baselines.experiments.storage import load_results, save_results
from tests.experiments.report.samples import ODD_LABELS, make_results

VERSION_1 = Path(__file__).parent / "version_1"


def to_comparable(results):
    """Everything that the results hold, as values that assert_equal can compare."""

    def convert_result(result):
        return {name: (column.dtype, column.to_numpy()) for name, column in result.episodes.items()}, vars(result) | {
            "episodes": list(result.episodes)
        }

    runs = [
        vars(run) | {"evaluations": {key: convert_result(result) for key, result in run.evaluations.items()}}
        for run in results.runs
    ]
    metrics = [replace(metric, pool=None) for metric in results.metrics]
    return {name: getattr(results, name) for name in Results.__dataclass_fields__} | {"runs": runs, "metrics": metrics}


def assert_round_trip(results, path):
    save_results(results, path)
    np.testing.assert_equal(to_comparable(load_results(path)), to_comparable(results))


def test_a_round_trip_is_exact_with_odd_labels_sweeps_and_failures(tmp_path):
    sweep = [{"k": k, "seed": -0.1, "=mode": mode} for k in (1, "1", None, [2, 3]) for mode in ("NA", "-x", "")]
    results = make_results(
        dict.fromkeys([*ODD_LABELS, "ppo"], 1),
        sweep,
        ("train", "test"),
        episodes=3,
        fail=[("ppo", 1)],
        config={"seeds": 3},
        versions={"numpy": "2.0"},
        cpu_seconds=0.1,
    )
    assert_round_trip(results, tmp_path)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=3, unique=True), st.lists(st.floats(), min_size=1))
def test_any_labels_and_numbers_survive(tmp_path_factory, labels, returns):
    result = add_counts(
        EvaluationResult(pd.DataFrame({"episode": range(len(returns)), "return": returns, "seed": 1})), []
    )
    policies = [PolicyInfo(label, "random", "baseline") for label in labels]
    runs = [Run(label, evaluations={"train": result}) for label in labels]
    results = Results("any", "Any-v0", policies, [Scenario({}, {"train": {}})], runs)
    assert_round_trip(results, tmp_path_factory.mktemp("any"))


def test_curve_counts_tuning_edges_and_incompatibilities_survive(tmp_path):
    results = make_results({"ppo": 1}, seeds=1)
    edges = [TuningEdge("rate", 3e-4, "lower", 3e-4, 1)]
    run = replace(
        results.runs[0],
        curve_counts=np.arange(72.0).reshape(12, 2, 3),
        tuning_edges=edges,
        incompatibilities={"large": "size"},
    )
    assert_round_trip(replace(results, runs=[run]), tmp_path)


def test_an_experiment_in_which_everything_failed_survives(tmp_path):
    assert_round_trip(make_results({"paper": 0}, [{"k": 1}], fail=[("paper", 0)]), tmp_path)


def test_swept_seeds_that_a_float_would_round_survive(tmp_path):
    assert_round_trip(make_results({"paper": 0}, [{"k": 2**62 + 1}, {"k": 2**62 + 2}]), tmp_path)


def test_episodes_csv_has_the_documented_columns_and_no_formula(tmp_path):
    save_results(
        make_results({"=1+1": 0, "ppo": 1}, [{"k": -2}, {"k": 3}], ("train", "test"), seeds=2, episodes=4), tmp_path
    )
    with (tmp_path / "episodes.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header[:6] == ["policy", "seed", "episode", "k", "condition", "return"]
    assert len(rows) == (1 + 2) * 2 * 2 * 4
    assert {row[0] for row in rows} == {"'=1+1", "ppo"}
    assert {row[3] for row in rows} == {"-2", "3"}


def test_a_table_that_was_sorted_and_saved_again_gives_the_same_results(tmp_path):
    results = make_results({"007": 0, "ppo": 1}, [{"k": 1}, {"k": 2.5}])
    save_results(results, tmp_path)
    header, *rows = (tmp_path / "episodes.csv").read_text("utf-8-sig").replace('"', "").splitlines()
    (tmp_path / "episodes.csv").write_bytes("\r\n".join([header, *reversed(rows)]).encode("utf-8-sig"))
    np.testing.assert_equal(to_comparable(load_results(tmp_path)), to_comparable(results))


def test_a_directory_of_format_version_1_opens():
    comparison = Comparison.load(VERSION_1)
    means = comparison.summary.set_index(["policy", "k", "condition", "metric"])["mean"]
    rows = pd.read_csv(VERSION_1 / "episodes.csv").query("policy == 'ppo' and k == 2 and condition == 'test'")
    assert means["ppo", 2, "test", "return"] == pytest.approx(rows["return"].mean())
    assert means["ppo", 2, "test", "miss_rate"] == pytest.approx(rows["missed"].sum() / rows["arrived"].sum())
    assert [policy.label for policy in comparison.results.policies] == ["paper", "=1+1", "ppo"]
    assert [(run.policy, run.seed) for run in comparison.results.failures] == [("ppo", 2)] * 2
    assert len(comparison.curves) == 2 * 2 * 12


@pytest.mark.parametrize(
    ("use", "expected"), [("genie", "oracle"), ("nash", "oracle"), ("social_optimum", "oracle"), ("hindsight", "bound")]
)
def test_a_version_1_bound_that_is_not_proven_loads_as_an_oracle(tmp_path, use, expected):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    record = json.loads((tmp_path / "run.json").read_bytes())
    record["policies"][1] |= {"use": use, "kind": "bound"}
    record["metrics"].append({"name": "false_throughput_cut", "description": "", "better": "lower"})
    (tmp_path / "run.json").write_text(json.dumps(record), "utf-8")
    comparison = Comparison.load(tmp_path)
    assert comparison.cases[0].standings["=1+1"].name == f"=1+1 ({expected})"
    assert comparison.results.metrics[-1].better is None
    assert all(verdict.rival is None for verdict in comparison.verdicts)
    pd.testing.assert_frame_equal(comparison.results.episodes(), load_results(VERSION_1).episodes())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda data: data.replace(b'_version": 1', b'_version": 3'), "version 3.*upgrade"),
        ("run.json", lambda data: data[:100], "run.json is corrupt"),
        ("run.json", lambda data: b"[]", "run.json is corrupt"),
        ("arrays.npz", lambda data: data[:-1], "arrays.npz does not match"),
        ("episodes.csv", lambda data: b"".join(data.splitlines(True)[:-1]), "episodes.csv does not contain.*'ppo'"),
        ("episodes.csv", lambda data: data.replace(b"latency", b"other"), "episodes.csv is corrupt.*latency"),
        ("episodes.csv", lambda data: b"", "episodes.csv is corrupt"),
    ],
)
def test_a_newer_or_corrupt_file_is_rejected_by_name(tmp_path, name, change, message):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load_results(tmp_path)


def test_a_directory_without_results_is_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"contains no run\.json"):
        load_results(tmp_path)


def test_a_save_that_is_interrupted_leaves_the_earlier_results(tmp_path, monkeypatch):
    def write_partially(table, path):
        path.write_text("policy,se")
        raise OSError("disk full")

    save_results(make_results({"paper": 0}), tmp_path)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(storage, "write_table", write_partially)
    with pytest.raises(OSError, match="disk full"):
        save_results(make_results({"paper": 5, "ppo": 1}), tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert json.loads(before["run.json"])["format_version"] == 2
