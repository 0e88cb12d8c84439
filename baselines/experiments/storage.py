"""Results on disk: ``run.json`` describes the experiment, and ``episodes.csv`` and ``arrays.npz`` hold the numbers."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from baselines.atomic import write_atomically
from baselines.evaluation import EvaluationResult
from baselines.experiments.results import PolicyInfo, Results, Run, Scenario, TuningEdge, get_metric_column
from mtc_envs.core.metrics import Metric
from mtc_envs.core.tables import escape_cell, write_table

FORMAT_VERSION = 2
RECORD, EPISODES, ARRAYS = "run.json", "episodes.csv", "arrays.npz"
_RESULT_FIELDS = (
    "name",
    "env_id",
    "verdict",
    "reference",
    "paper",
    "cpu_seconds",
    "versions",
    "config",
    "parameter_descriptions",
)
_METRIC_FIELDS = ("name", "description", "unit", "better", "headline")
_POLICY_FIELDS = ("label", "use", "kind")
_RUN_FIELDS = ("policy", "scenario", "seed", "failure", "settings", "incompatibilities")
_RECOVERY_HINT = "Run the experiment again to rewrite it: finished jobs are reused."


def save_results(results: Results, directory: Path) -> None:
    """Write the three files. All are complete before any replaces an older one, and ``run.json`` is the last."""
    arrays: dict[str, Any] = {}
    runs = [_encode_run(run, arrays) for run in results.runs]
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    record = {
        "format_version": FORMAT_VERSION,
        **_select_fields(results, _RESULT_FIELDS),
        "metrics": [_select_fields(metric, _METRIC_FIELDS) for metric in results.metrics],
        "policies": [_select_fields(policy, _POLICY_FIELDS) for policy in results.policies],
        "scenarios": [asdict(scenario) for scenario in results.scenarios],
        "runs": runs,
        "arrays_sha256": hashlib.sha256(archive.getvalue()).hexdigest(),
    }
    with (
        write_atomically(directory / RECORD) as record_path,
        write_atomically(directory / EPISODES) as episodes_path,
        write_atomically(directory / ARRAYS) as arrays_path,
    ):
        record_path.write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", "utf-8")
        write_table(results.episodes(), episodes_path)
        arrays_path.write_bytes(archive.getvalue())


def load_results(directory: str | Path) -> Results:
    """Read the results of this release or an earlier one, or raise a ``ValueError`` that names the invalid file."""
    path = _require_result_file(Path(directory, RECORD))
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] <= FORMAT_VERSION:
            return _decode_results(_migrate_record(record), path.parent)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, IndexError, TypeError) as error:
        raise ValueError(f"{path} is corrupt ({type(error).__name__}: {error}). {_RECOVERY_HINT}") from None
    raise ValueError(
        f"{path} has format version {record['format_version']}, and this release reads up to "
        f"version {FORMAT_VERSION}: upgrade mtc-envs"
    )


def _select_fields(value: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _encode_run(run: Run, arrays: dict[str, Any]) -> dict[str, Any]:
    """Return a run's entry in ``run.json``. Its arrays are added to `arrays`, under the keys that the entry gives."""

    def add_array(array: Any) -> str:
        key = str(len(arrays))
        arrays[key] = array
        return key

    return {
        **_select_fields(run, _RUN_FIELDS),
        "curve": add_array(np.array(run.curve, float)) if len(run.curve) else None,
        "curve_counts": None if run.curve_counts is None else add_array(run.curve_counts),
        "tuning_edges": [asdict(edge) for edge in run.tuning_edges],
        "scores": {
            condition: {
                "episodes": len(result.episodes),
                "columns": list(result.episodes),
                "counts": {name: add_array(array) for name, array in result.counts.items()},
                "tallies": {name: add_array(array) for name, array in result.tallies.items()},
            }
            for condition, result in run.evaluations.items()
        },
    }


def _migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Convert the content of ``run.json`` to `FORMAT_VERSION`, in place."""
    if record["format_version"] == 1:
        for policy in record["policies"]:  # version 1 has no kind "oracle"
            if policy["kind"] == "bound" and policy["use"] in ("genie", "nash", "social_optimum"):
                policy["kind"] = "oracle"
        for metric in record["metrics"]:  # it is negative where many devices are misled, so lower is not better
            if metric["name"] == "false_throughput_cut":
                metric["better"] = None
        for run in record["runs"]:
            run |= {"curve_counts": None, "tuning_edges": [], "incompatibilities": {}}
        record["parameter_descriptions"] = {}
    return record


def _require_result_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"{path.parent} contains no {path.name}: expected the directory of a finished `mtc run`")
    return path


def _decode_results(record: dict[str, Any], directory: Path) -> Results:
    archive = _require_result_file(directory / ARRAYS).read_bytes()
    if hashlib.sha256(archive).hexdigest() != record["arrays_sha256"]:
        raise ValueError(f"{directory / ARRAYS} does not match the checksum in {RECORD}. {_RECOVERY_HINT}")
    arrays = dict(np.load(io.BytesIO(archive), allow_pickle=False))
    # The names of the columns depend on the metrics that the runs report, so runs first get tables with no rows.
    schema = Results(
        **{name: record[name] for name in _RESULT_FIELDS},
        metrics=[Metric(**metric) for metric in record["metrics"]],
        policies=[PolicyInfo(**policy) for policy in record["policies"]],
        scenarios=[Scenario(**scenario) for scenario in record["scenarios"]],
        runs=[_decode_run(entry, arrays) for entry in record["runs"]],
    )
    reader = _EpisodesReader(_require_result_file(directory / EPISODES), schema)
    runs = []
    for run, entry in zip(schema.runs, record["runs"], strict=True):
        evaluations = {
            name: replace(result, episodes=reader.read_rows(run, name, entry["scores"][name]["episodes"]))
            for name, result in run.evaluations.items()
        }
        runs.append(replace(run, evaluations=evaluations))
    return replace(schema, runs=runs)


def _decode_run(entry: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Run:
    return Run(
        **{name: entry[name] for name in _RUN_FIELDS},
        evaluations={
            condition: EvaluationResult(
                pd.DataFrame(columns=result["columns"]),
                counts={name: arrays[key] for name, key in result["counts"].items()},
                tallies={name: arrays[key] for name, key in result["tallies"].items()},
            )
            for condition, result in entry["scores"].items()
        },
        curve=[(int(steps), value) for steps, value in arrays[entry["curve"]].tolist()] if entry["curve"] else [],
        curve_counts=arrays[entry["curve_counts"]] if entry["curve_counts"] else None,
        tuning_edges=[TuningEdge(**edge) for edge in entry["tuning_edges"]],
    )


class _EpisodesReader:
    """The rows of ``episodes.csv`` by run and condition, in whatever order the file has them."""

    def __init__(self, path: Path, schema: Results) -> None:
        self._path, self._schema = path, schema
        sweep = {
            name: "string" if isinstance(cells[0], str) else "float64" for name, cells in schema.sweep_columns.items()
        }
        keys = {"policy": "string", "seed": "int64", **sweep, "condition": "string"}
        metrics = {get_metric_column(metric.name): "float64" for metric in schema.reported_metrics}
        columns = keys | {"episode": "int64"} | metrics
        types = {escape_cell(name): pa.type_for_alias(alias) for name, alias in columns.items()}
        try:
            table = csv.read_csv(
                path,
                parse_options=csv.ParseOptions(newlines_in_values=True),
                convert_options=csv.ConvertOptions(column_types=types, include_columns=list(types)),
            )
        except pa.ArrowException as error:
            raise ValueError(f"{path} is corrupt ({error}). {_RECOVERY_HINT}") from None
        frame = table.rename_columns(list(columns)).to_pandas()
        self._row_indices = frame.groupby(list(keys)).indices
        self._columns = {name: frame[name].to_numpy() for name in ("episode", *metrics)}

    def read_rows(self, run: Run, condition: str, episode_count: int) -> pd.DataFrame:
        cells = (run.policy, run.seed, *self._schema.get_sweep_cells(run.scenario), condition)
        key = tuple(escape_cell(cell) if isinstance(cell, str) else cell for cell in cells)
        indices = self._row_indices.get(key, np.empty(0, int))
        indices = indices[np.argsort(self._columns["episode"][indices])]
        if not np.array_equal(self._columns["episode"][indices], np.arange(episode_count)):
            raise ValueError(
                f"{self._path} does not contain episodes 0 to {episode_count - 1} once each for {run.policy!r}, "
                f"seed {run.seed}, as {RECORD} specifies. {_RECOVERY_HINT}"
            )
        names = run.evaluations[condition].episodes.columns
        return pd.DataFrame({name: self._columns[get_metric_column(name)][indices] for name in names})
