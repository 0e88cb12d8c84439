"""The tables of ``mtc list``, and the starter config of ``mtc init``."""

import inspect
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Group

from baselines.agents.pretrained import Pretrained
from baselines.agents.settings import ALGORITHMS, resolve_settings
from baselines.experiments.config import Config, list_shipped_configs
from baselines.experiments.specs import EnvSpec, get_oracle_kind
from baselines.registry import Suite, get_suite
from baselines.task import Task
from baselines.terminal import make_text_table
from mtc_envs.core.metrics import RETURN
from mtc_envs.core.parameters import Checked
from mtc_envs.core.registry import SIMULATORS, get_simulator_class


def make_overview_tables() -> Iterator[Group]:
    """Yield tables of every environment, algorithm and shipped config."""
    for env_id in SIMULATORS:
        simulator = get_simulator_class(env_id)
        rows = [
            ("problem", get_summary(simulator)),
            ("parameters", ", ".join(simulator.Params.model_fields)),
            ("baselines", ", ".join(get_suite(env_id).get_baselines())),
        ]
        yield make_text_table([env_id, ""], rows)
    yield make_text_table(["Agents", ""], [(name, get_summary(settings)) for name, settings in ALGORITHMS.items()])
    configs = {name: path.read_text("utf-8").partition("\n")[0] for name, path in list_shipped_configs().items()}
    yield make_text_table(["Configs", ""], [(name, comment.lstrip("# ")) for name, comment in configs.items()])


def make_env_tables(env: str) -> Iterator[Group]:
    """Yield tables of one environment's parameters, metrics and policies, with their settings."""
    spec = EnvSpec.from_config(env, Path.cwd())
    with spec.load_code():
        task, suite = spec.create_validated_task({}), get_suite(spec.env_id)
        if task.is_native:
            yield make_text_table(["Parameter", "Default", ""], describe_fields(type(task.params)))
        metrics = (RETURN, *task.metrics, *suite.study_metrics)
        rows = [(metric.name, metric.unit, metric.better or "", metric.description) for metric in metrics]
        yield make_text_table(["Metric", "Unit", "Better", ""], rows)
        yield make_text_table(["Policy, setting", "Default", ""], _list_policy_rows(task))


def _list_policy_rows(task: Task) -> Iterator[tuple[str, ...]]:
    suite = get_suite(task.env_id)
    for name, baseline in suite.get_baselines().items():
        yield name + format_baseline_role(suite, name), "", get_summary(baseline)
        yield from ((f"  {setting}", *rest) for setting, *rest in describe_fields(baseline.Settings))
    for name, defaults in _get_agent_defaults(task).items():
        yield f"{name} (agent)", "", get_summary(ALGORITHMS[name])
        yield from ((f"  {setting}", *rest) for setting, *rest in describe_fields(ALGORITHMS[name], defaults))


def format_baseline_role(suite: Suite, name: str) -> str:
    kind = get_oracle_kind(suite.get_baseline(name))
    return f" ({kind})" if kind else " (paper)" if name == suite.paper else ""


def make_starter_config(env: str, config_directory: Path) -> str:
    """Return a config that runs unchanged from `config_directory`, with every other option in a comment."""
    spec = EnvSpec.from_config(env, Path.cwd())
    if spec.script and config_directory.resolve() != Path.cwd():
        env = f"{os.path.relpath(spec.script.path, config_directory.resolve())}:{spec.env_id}"
    with spec.load_code():
        task = spec.create_validated_task({})
        fields = describe_fields(type(task.params)) if task.is_native else ()
        lines = [
            "# Run this with `mtc run FILE`. `mtc list ENV` describes the policies' settings.",
            f"env: {json.dumps(env, ensure_ascii=False)}",
            _format_key("params", ""),
            *(_append_comment(f"  # {name}: {default}", description) for name, default, description in fields),
            _format_key("sweep", ""),
            "  # PARAMETER: [VALUE, VALUE]",
            _format_key("reward", ""),
            _format_key("randomize", ""),
            "  # PARAMETER: {low: VALUE, high: VALUE}",
            _format_key("tests", ""),
            "  # NAME: {PARAMETER: VALUE}",
            *(_format_key(name, Config.model_fields[name].default) for name in ("episodes", "seeds", "seed")),
            _format_key("reference", ""),
            _format_key("policies", ""),
            *_list_policy_lines(task),
        ]
    return "\n".join(lines) + "\n"


def _list_policy_lines(task: Task) -> Iterator[str]:
    for name, baseline in get_suite(task.env_id).get_baselines().items():
        yield _append_comment(f"  {'# ' if baseline is Pretrained else ''}{name}: {{}}", get_summary(baseline))
    for name, defaults in _get_agent_defaults(task).items():
        line = f"{name}: {{steps: {defaults['steps']:_}}}"
        yield _append_comment(f"  {line}" if name == "ppo" else f"  # {line}", get_summary(ALGORITHMS[name]))
    yield "  # ppo-tuned: {use: ppo, tune: {trials: 12, learning_rate: {low: 1e-4, high: 1e-2, log: true}}}"
    yield "  # mine: {use: my_policy.py:MyPolicy}"


def _get_agent_defaults(task: Task) -> dict[str, dict[str, Any]]:
    """Return the algorithms that can train on a task, with their defaults there."""
    agents = {}
    for name in ALGORITHMS:
        with suppress(ValueError):
            agents[name] = resolve_settings(name, task).model_dump(mode="json")
    return agents


def describe_fields(model: type[Checked], defaults: Mapping[str, Any] | None = None) -> Iterable[tuple[str, str, str]]:
    values = defaults or model.model_construct().model_dump(mode="json")
    return [(name, json.dumps(values.get(name)), field.description or "") for name, field in model.model_fields.items()]


def _format_key(name: str, value: object) -> str:
    return _append_comment(f"{name}: {value}", Config.model_fields[name].description or "")


def _append_comment(line: str, comment: str) -> str:
    return f"{line:<32}  # {comment}"


def get_summary(documented: type) -> str:
    """Return a docstring's first paragraph, as plain text."""
    return " ".join((inspect.getdoc(documented) or "").partition("\n\n")[0].replace("`", "").split())
