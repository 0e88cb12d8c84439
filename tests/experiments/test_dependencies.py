"""A cached job is reused exactly while everything that it read is unchanged."""

import shutil
import sys

import pytest

import baselines
from baselines.experiments.dependencies import hash_code
from baselines.experiments.plan import read_plan
from tests.experiments.project import RecordingExecutor
from tests.experiments.test_policies import DIAL, TINY_PPO

WORLD = "env: world.py:World-v0\nepisodes: 1\nseeds: 1\n"
CONSTANT = "policies: {mine: {use: 'rules.py:Constant', setting: 0}}\n"


def write_world(project, target_expression, parameters="", imports="importlib, os"):
    project.write(
        "world.py",
        f"""
        import {imports}
        from pathlib import Path
        import numpy as np
        from dial import Dial, gym
        HERE = Path(__file__).parent
        def make({parameters}):
            return Dial(float({target_expression}))
        gym.register("World-v0", make)
        """,
    )


def get_target(project, label="mine"):
    return -project.episodes(label)["miss"].item()


@pytest.mark.parametrize(
    ("expression", "file_name", "template"),
    [
        ("(HERE / 'data/target').read_text()", "data/target", "{}"),
        ("np.loadtxt('project/data/target')", "data/target", "{}"),
        ("max(map(int, os.listdir(HERE / 'data')))", "data/{}", ""),
        ("150 if (HERE / 'data/150').exists() else 3", "data/{}", ""),
    ],
    ids=["opened", "opened by a library", "listed", "tested for existence"],
)
def test_a_file_that_the_environment_reads_is_tracked(quick, expression, file_name, template):
    write_world(quick, expression)
    for target in (3, 150):
        quick.write(file_name.format(target), template.format(target))
        quick.run(WORLD + CONSTANT)
        assert get_target(quick) == target
        quick.run(WORLD + CONSTANT)
        assert not quick.jobs


def test_a_copied_project_reads_its_own_files(quick):
    write_world(quick, "(HERE / 'target').read_text()")
    quick.write("target", "3")
    quick.run(WORLD + CONSTANT)
    quick.directory = shutil.copytree(quick.directory, quick.root / "copy")
    quick.write("target", "150")
    quick.run(WORLD + CONSTANT)
    assert get_target(quick) == 150


def test_an_imported_package_and_what_it_read_on_import_are_tracked_for_every_job_of_a_worker(project, monkeypatch):
    package = project.root / "site-packages" / "lab_constants"
    package.mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.delitem(sys.modules, "lab_constants", raising=False)
    monkeypatch.setattr("baselines.experiments.report.write_page", lambda results, directory: None)
    write_world(project, "importlib.import_module('lab_constants').TARGET")
    config = (
        WORLD + "policies: {mine: {use: 'rules.py:Constant', setting: 0}, b: {use: 'rules.py:Constant', setting: 1}}"
    )
    for factor, content, computed_count in [(1, 3, 2), (1, 3, 0), (50, 3, 2), (50, 4, 2)]:
        source = f"import pathlib\nTARGET = {factor} * int(pathlib.Path(__file__).with_name('value').read_text())"
        (package / "__init__.py").write_text(source)
        (package / "value").write_text(str(content))
        assert f"{computed_count} computed" in project.run(config, "--workers", 1).out
        assert (get_target(project), get_target(project, "b")) == (factor * content, factor * content - 1)


@pytest.mark.parametrize(
    "expression",
    [
        "pyarrow.csv.read_csv('project/target')[0][0].as_py()",
        "subprocess.check_output(['tail', '-1', 'project/target'])",
    ],
    ids=["native reader", "child process"],
)
def test_a_job_whose_reads_cannot_be_tracked_is_not_reused(quick, expression):
    write_world(quick, expression, imports="pyarrow.csv" if "pyarrow" in expression else "subprocess")
    for target in (3, 150):
        quick.write("target", f"target\n{target}\n")
        assert "cannot be tracked" in quick.run(WORLD + CONSTANT).out
        assert get_target(quick) == target


@pytest.mark.parametrize("parameters", ["files", "files: dict[str, list[Path]]"])
def test_nested_paths_are_resolved_like_top_level_ones(quick, parameters):
    write_world(quick, "Path(files['a'][0]).read_text()", parameters)
    config = WORLD + CONSTANT + "params: {files: {a: [data/target.txt]}}"
    for target in (3, 150):
        path = quick.write("data/target.txt", str(target))
        quick.run(config)
        assert get_target(quick) == target
    assert path in [input_file.path for input_file in quick.jobs[0].input_files]
    assert path in read_plan(quick.directory / "trial.yaml").list_input_paths()


def test_training_on_a_users_environment_and_in_a_users_factory_is_reused(project, monkeypatch):
    monkeypatch.setattr("baselines.experiments.report.write_page", lambda results, directory: None)
    project.write(
        "mine.py",
        """
        from stable_baselines3 import PPO
        from dial import Dial
        def train(seed):
            return PPO("MlpPolicy", Dial(), n_steps=8, batch_size=8, n_epochs=1, seed=seed).learn(8)
        """,
    )
    config = DIAL + f"seeds: 1\npolicies: {{ppo: {{{TINY_PPO}}}, mine: {{use: 'mine.py:train'}}}}"
    project.run(config, "--workers", 1)
    assert "0 computed, 3 reused" in project.run(config, "--workers", 1).out


def test_the_source_hash_covers_subpackages_and_ignores_line_endings(tmp_path, monkeypatch):
    module = tmp_path / "hashed_package" / "experiments" / "jobs.py"
    module.parent.mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for content in (b"a = 1\n", b"a = 1\r\n", b"a = 2\n"):
        module.write_bytes(content)
        digests.append(hash_code("hashed_package"))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("reference", ["arrivals.py:generate", "lab_arrivals:generate"])
def test_a_function_that_a_parameter_names_is_tracked(quick, monkeypatch, reference):
    installed_directory = quick.root / "site-packages"
    installed_directory.mkdir()
    monkeypatch.syspath_prepend(installed_directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = quick.directory / "arrivals.py" if ".py" in reference else installed_directory / "lab_arrivals.py"
    config = f"env: mtc/UplinkGrant-v0\nepisodes: 1\nparams: {{n_devices: 2, horizon: 9, traffic: '{reference}'}}\n"
    # Each call of `read_plan` imports the module, which a worker process would not have done before its first job.
    original_run_job = RecordingExecutor.run_job

    async def run_job_in_new_process(executor, job, progress):
        sys.modules.pop("lab_arrivals", None)
        return await original_run_job(executor, job, progress)

    monkeypatch.setattr(RecordingExecutor, "run_job", run_job_in_new_process)
    returns = []
    for packet_count in (0, 1):
        path.write_text(f"def generate(rng):\n    return [[{packet_count}] * 2] * 9", "utf-8")
        quick.run(config + "policies: [random]")
        returns.append(quick.episodes()["return"].item())
        params = {"n_devices": 2, "horizon": 9, "traffic": lambda rng, count=packet_count: [[count] * 2] * 9}
        assert returns[-1] == pytest.approx(baselines.evaluate("random", "mtc/UplinkGrant-v0", params, 1)["return"][0])
        quick.run(config + "policies: [random]")
        assert not quick.jobs
    assert returns[0] != returns[1]
    sys.modules.pop("lab_arrivals", None)
