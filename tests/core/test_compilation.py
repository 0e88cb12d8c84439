import os
import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": "OFFSET = 1\n",
    "inner.py": """
from mtc_envs.core.compilation import kernel
from .constants import OFFSET

@kernel
def inner(x):
    return 10 * x + OFFSET
""",
    "outer.py": """
from mtc_envs.core.compilation import compiled
from toy import inner

@compiled
def outer(x):
    return inner.inner(x)
""",
}


PROGRAM = "from toy.outer import outer; print(outer(2), len(outer.stats.cache_hits))"


@pytest.fixture
def run(tmp_path):
    """Return a function that runs a program in a new process beside the package `toy` and returns its output."""
    (tmp_path / "toy").mkdir()
    for name, text in FILES.items():
        (tmp_path / "toy" / name).write_text(text)

    def run_program(program):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    return run_program


def test_the_cache_is_used_until_any_dependency_of_a_kernel_changes(tmp_path, run):
    assert run(PROGRAM) == ["21", "0"]
    assert run(PROGRAM) == ["21", "1"]
    (tmp_path / "toy/inner.py").write_text(FILES["inner.py"].replace("10", "20"))
    assert run(PROGRAM) == ["41", "0"]
    (tmp_path / "toy/constants.py").write_text("OFFSET = 5\n")
    assert run(PROGRAM) == ["45", "0"]


def test_an_edit_takes_effect_once_its_module_is_reloaded(run):
    program = """
import importlib, pathlib, toy.outer
print(toy.outer.outer(2))
pathlib.Path("toy/constants.py").write_text("OFFSET = 5")
for module in (toy.constants, toy.inner, toy.outer):
    importlib.reload(module)
print(toy.outer.outer(2))
"""
    assert run(program) == ["21", "25"]


def test_a_script_depends_on_the_files_in_its_directory(tmp_path, run):
    (tmp_path / "script.py").write_text(
        "from mtc_envs.core.compilation import compiled\nfrom gains import GAIN\nscale = compiled(lambda x: GAIN * x)"
    )
    for gain in (2, 3):
        (tmp_path / "gains.py").write_text(f"GAIN = {gain}")
        assert run("import script; print(script.scale(5))") == [str(5 * gain)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_cache_file_is_replaced(tmp_path, run, suffix):
    run(PROGRAM)
    (file,) = tmp_path.glob(f"cache/**/*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    assert run(PROGRAM) == ["21", "0"]
    assert run(PROGRAM) == ["21", "1"]


def test_code_without_a_file_compiles(run):
    assert run("from mtc_envs.core.compilation import compiled; print(compiled(lambda x: x + 1)(2))") == ["3"]
