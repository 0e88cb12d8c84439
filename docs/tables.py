"""The manual's generated tables. ``python -m docs.tables`` rewrites those that describe the code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from baselines.agents.settings import ALGORITHMS
from baselines.benchmark.suite import BenchmarkSuite
from baselines.experiments.catalog import describe_fields, format_baseline_role, get_summary
from baselines.experiments.results import TRAIN, format_values
from baselines.registry import get_suite
from docs import api
from mtc_envs.alarm.parameters import FieldParams
from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.parameters import Parameters
from mtc_envs.core.reader_options import LogOptions, TableOptions
from mtc_envs.core.registry import SIMULATORS, get_simulator_class
from mtc_envs.grant.parameters import CellParams
from mtc_envs.robot.parameters import ConditionParams, HallParams, RateParams

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
Row = Mapping[str, str]

# Tables of parameters that several environments inherit. Each omits the rows of the tables before it.
_SHARED_PARAMETERS: dict[str, list[type[Parameters]]] = {
    "reader options": [TableOptions, LogOptions],  # files.md describes these
    "alarm field": [FieldParams],
    "grant cell": [CellParams],
    "robot hall": [HallParams],
    "robot rates": [ConditionParams, RateParams],
}
_BLOCK = re.compile(r"<!-- (?P<name>\w+: [^>]+) -->\n.*?<!-- end -->", re.DOTALL)


def format_table(rows: Iterable[Row]) -> str:
    """Return a Markdown table whose header is the first row's keys."""
    rows = list(rows)
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def replace_tables(text: str, tables: Mapping[str, str]) -> str:
    """Return `text` with these tables between their ``<!-- name -->`` and ``<!-- end -->``."""
    return _BLOCK.sub(
        lambda block: (
            f"<!-- {block['name']} -->\n{tables[block['name']]}\n<!-- end -->" if block["name"] in tables else block[0]
        ),
        text,
    )


def update_page(page: Path, tables: Mapping[str, str]) -> None:
    page.write_text(replace_tables(page.read_text("utf-8"), tables), "utf-8")


def generate_tables() -> dict[str, str]:
    """Return the tables of each environment's parameters, metrics and baselines, and those of the other pages."""
    tables = {"settings: agents": format_table(_describe_agent_settings())}
    tables["suite: tasks"] = format_table(_describe_benchmark_tasks())
    tables |= {f"api: {section}": api.format_section(names) for section, names in api.SECTIONS.items()}
    shared_rows: dict[type, list[Row]] = {}
    for name, classes in _SHARED_PARAMETERS.items():
        shared_rows |= {cls: _describe_parameters(cls, shared_rows) for cls in classes}
        tables[f"parameters: {name}"] = format_table(row for cls in classes for row in shared_rows[cls])
    for env_id in SIMULATORS:
        simulator, suite = get_simulator_class(env_id), get_suite(env_id)
        tables[f"parameters: {env_id}"] = format_table(_describe_parameters(simulator.Params, shared_rows))
        tables[f"metrics: {env_id}"] = format_table(
            {"metric": f"`{m.name}`", "unit": m.unit, "better": m.better or "", "meaning": m.description}
            for m in (*simulator.metrics, *suite.study_metrics)
        )
        params = simulator.Params()
        tables[f"observation: {env_id}"] = format_table(_describe_arrays(simulator.get_observation_fields(params)))
        if info_fields := simulator.get_info_fields(params):
            tables[f"step_info: {env_id}"] = format_table(_describe_arrays(info_fields))
        tables[f"baselines: {env_id}"] = format_table(
            {
                "policy": f"`{name}`{format_baseline_role(suite, name)}",
                "what it does": get_summary(baseline),
                "settings": "<br>".join(f"`{n}={d}`: {m}" for n, d, m in describe_fields(baseline.Settings)),
            }
            for name, baseline in suite.get_baselines().items()
        )
    return tables


def _describe_parameters(cls: type[Parameters], shared_rows: Mapping[type, list[Row]]) -> list[Row]:
    """Return a row for each parameter, except those that a base class in `shared_rows` has unchanged."""
    inherited = [row for base, rows in shared_rows.items() if issubclass(cls, base) for row in rows]
    rows: list[Row] = [
        {"parameter": f"`{name}`", "default": f"`{default}`", "meaning": meaning}
        for name, default, meaning in describe_fields(cls)
    ]
    return [row for row in rows if row not in inherited]


def _describe_arrays(fields: Iterable[ArraySpec]) -> Iterator[Row]:
    for field in fields:
        yield {"name": f"`{field.name}`", "shape by default": str(field.shape), "meaning": field.description}


def _describe_agent_settings() -> Iterator[Row]:
    users: dict[tuple[str, str], list[str]] = {}
    for algorithm, settings in ALGORITHMS.items():
        for name, _, meaning in describe_fields(settings):
            users.setdefault((name, meaning), []).append(algorithm)
    for (name, meaning), algorithms in users.items():
        which = "all" if len(algorithms) == len(ALGORITHMS) else ", ".join(algorithms)
        yield {"setting": f"`{name}`", "algorithms": which, "meaning": meaning}


def _describe_benchmark_tasks() -> Iterator[Row]:
    suite = BenchmarkSuite.load()
    for task in suite.tasks:
        environment, is_test = suite.environments[task.group], task.condition != TRAIN
        params = environment.tests[task.condition].params if is_test else environment.params
        yield {
            "task": f"`{task.name}`",
            "environment": f"`{environment.env}`" + (f" with `{format_values(params)}`" if params else ""),
            "metric": f"`{environment.metric}`",
            "steps": "" if is_test else f"{environment.steps.full:,}; {environment.steps.quick:,}",
            "episodes": f"{environment.episodes.full:,}; {environment.episodes.quick:,}",
            "zero": f"`{task.anchors.zero}`",
            "one": f"`{task.anchors.one}`",
            "bound or oracle": f"`{task.anchors.oracle}`" if task.anchors.oracle else "",
        }


if __name__ == "__main__":
    generated_tables = generate_tables()
    for page in PAGES:
        update_page(page, generated_tables)
