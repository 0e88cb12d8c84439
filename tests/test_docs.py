"""The manual's examples run, its links resolve, and its generated tables are current."""

import re
import shlex
import subprocess
import sys
import types

import pytest
from typer.main import get_command

import baselines
import mtc_envs
from baselines.cli import app
from baselines.experiments.config import list_shipped_configs
from baselines.experiments.plan import read_plan
from baselines.experiments.report import Comparison
from docs import api
from docs.tables import DOCS, PAGES, generate_tables, replace_tables

FILE_NAME = re.compile(r"# (\w+\.py)\n")
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@for_each_page
def test_examples_run_and_configs_are_accepted(page, tmp_path, monkeypatch):
    """A block that begins with a comment such as ``# coins.py`` is saved under that name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for code in find_code_blocks(page, "python"):
        if file_name_match := FILE_NAME.match(code):
            (tmp_path / file_name_match[1]).write_text(code, "utf-8")
        else:
            exec(compile(code, page.name, "exec"), vars(module))
    for text in find_code_blocks(page, "yaml"):
        if re.search("^env:", text, re.MULTILINE):
            (tmp_path / "config.yaml").write_text(text, "utf-8")
            assert read_plan(tmp_path / "config.yaml").policies


def test_the_added_environment_and_baseline_run_as_an_experiment(tmp_path):
    page = DOCS / "extending.md"
    for code in find_code_blocks(page, "python"):
        if file_name_match := FILE_NAME.match(code):
            (tmp_path / file_name_match[1]).write_text(code, "utf-8")
    (tmp_path / "sensor.yaml").write_text(find_code_blocks(page, "yaml")[0], "utf-8")
    options = ["--set", "seeds=1", "--set", "policies.ppo.steps=2000", "--workers", "1"]
    subprocess.run([sys.executable, "-m", "baselines.cli", "run", "sensor.yaml", *options], cwd=tmp_path, check=True)
    assert list(Comparison.load(tmp_path / "results/sensor").summary["status"].unique()) == ["ok"]


@for_each_page
def test_commands_take_the_options_shown(page):
    commands = get_command(app).commands
    for line in "".join(find_code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("mtc "):
            _, name, *arguments = shlex.split(line, comments=True)
            assert commands[name].make_context(name, arguments).params


@for_each_page
def test_links_point_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@for_each_page
def test_generated_tables_are_current(page):
    text = page.read_text("utf-8")
    assert text == replace_tables(text, generate_tables()), "run `make docs`"
    assert "-->\n<!-- end -->" not in text


@pytest.mark.parametrize("name", list_shipped_configs())
def test_a_shipped_config_is_accepted(name):
    assert read_plan(list_shipped_configs()[name]).reference


def test_the_api_reference_has_every_exported_name():
    exported = {f"{package.__name__}.{name}" for package in (baselines, mtc_envs) for name in package.__all__}
    assert exported <= {name for names in api.SECTIONS.values() for name in names}
