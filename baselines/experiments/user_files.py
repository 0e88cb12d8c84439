"""The user's data files and scripts. A job identifies them by content, so it can run wherever they are copied."""

import ast
import hashlib
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from baselines.experiments.config import Values, prefix_errors
from baselines.experiments.signatures import Annotations, list_leaf_types
from baselines.output_directory import hash_file
from mtc_envs.core.parameters import describe_unknown_name

MAX_FILES = 1000
PACKAGES = ("baselines", "mtc_envs")
_ENTRY_POINT = re.compile(r"([\w.]+):\w+")


class UserCodeError(ValueError):
    """The user's code raised an exception before any job ran."""


@dataclass
class InputFile:
    """A file, a directory, or a script with the modules that it imports.

    Attributes:
        root: The directory that contains it. A cluster worker replaces this with the directory of its copy.
        name: Its path relative to `root`.
        file_digests: The relative path and SHA-256 of each file that belongs to it.
        raw_value: The path as the config has it.
        origin: Its absolute path on the user's machine.
        is_inferred: No annotation declares it a path, so its reader expects a string, and may write to the file.
    """

    root: Path
    name: str
    file_digests: tuple[tuple[str, str], ...]
    raw_value: str
    origin: str
    is_inferred: bool = False

    @classmethod
    def from_paths(cls, root: Path, name: str, paths: Iterable[Path], raw_value: str) -> Self:
        file_digests = tuple(sorted((path.relative_to(root).as_posix(), hash_file(path)) for path in paths))
        return cls(root, name, file_digests, raw_value, str(root / name))

    @classmethod
    def from_config(cls, raw_value: str, config_directory: Path) -> Self:
        path = (config_directory / Path(raw_value).expanduser()).resolve()
        if not (path.is_file() or path.is_dir()):
            raise ValueError(f"there is no file {path} (paths are relative to the config's directory)")
        paths = [path] if path.is_file() else [child for child in path.iterdir() if child.is_file()]
        if len(paths) > MAX_FILES:
            raise ValueError(f"{path} contains {len(paths):,} files; the maximum is {MAX_FILES:,}")
        return cls.from_paths(path.parent, path.name, paths, raw_value)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.name, self.file_digests)).encode()).hexdigest()

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def file_paths(self) -> set[str]:
        return {str(self.root / name) for name, _ in self.file_digests}

    def validate_unchanged(self) -> None:
        """Outputs are cached under the content that the run started with, so they must not come from another."""
        for name, digest in self.file_digests:
            if not self.is_inferred and hash_file(self.root / name) != digest:
                raise ValueError(f"{self.root / name} changed during the run: run the command again")

    def read_files(self) -> dict[str, bytes]:
        """Return the content of each file, by its path relative to `root`."""
        return {name: (self.root / name).read_bytes() for name, _ in self.file_digests}


def resolve_paths(values: Mapping[str, Any], annotations: Annotations, config_directory: Path) -> Values:
    """Return `values` with an `InputFile` for each path, at any depth of lists and mappings.

    A string is a path if its annotation includes ``Path`` and does not list it as a literal. With no such annotation,
    it is one if it names a file, since cached outputs must not outlive a change to that file either.
    """

    def resolve_value(name: str, value: Any, types: list[Any]) -> Any:
        if isinstance(value, list | dict):
            item_types = [] if str in types else types  # in `tuple[str, Path]`, a string need not be a path
            result = _map_leaves(value, lambda item: resolve_value(name, item, item_types))
            return value if result == value else result
        if not isinstance(value, str) or value in types:
            return value
        if Path in types:
            with prefix_errors(name):
                return InputFile.from_config(value, config_directory)
        if Path(value).suffix or "/" in value:
            for directory in (config_directory, Path.cwd()):  # the user's code would find it in the second
                if os.path.isfile(directory / os.path.expanduser(value)):  # noqa: PTH111, PTH113 (accept any string)
                    return replace(InputFile.from_config(value, directory), is_inferred=True)
        return value

    return {name: resolve_value(name, value, list_leaf_types(annotations.get(name))) for name, value in values.items()}


def list_input_files(*values: Any) -> list[InputFile]:
    """Return the input files among `values`, at any depth of lists and mappings."""
    input_files: list[InputFile] = []
    map_input_files({"values": list(values)}, input_files.append)
    return input_files


def to_raw_values(values: Mapping[str, Any]) -> Values:
    """Return `values` as JSON, with paths as the config has them."""
    return map_input_files(values, lambda file: file.raw_value)


def to_arguments(values: Mapping[str, Any]) -> Values:
    """Return `values` with absolute paths."""
    return map_input_files(values, lambda file: str(file.path) if file.is_inferred else file.path)


def map_input_files(values: Mapping[str, Any], convert: Callable[[InputFile], Any]) -> Values:
    """Return a copy of `values` in which each `InputFile`, at any depth, is replaced by its conversion."""
    return _map_leaves(dict(values), lambda leaf: convert(leaf) if isinstance(leaf, InputFile) else leaf)


def find_script(raw_value: str, config_directory: Path) -> InputFile | None:
    """Return ``file.py``, or a module in `config_directory`, with the local modules that it imports.

    The result is None for any other module.
    """
    if raw_value.endswith(".py"):
        path = InputFile.from_config(raw_value, config_directory).path
        root = path.parent
    elif files := _list_module_files(config_directory, raw_value):
        root, path = config_directory, files[-1]
    else:
        return None
    visited, pending = set[Path](), [path]
    while pending:
        if (source := pending.pop()) not in visited:
            visited.add(source)
            pending += [file for module in _list_imports(source, root) for file in _list_module_files(root, module)]
    return InputFile.from_paths(root, path.relative_to(root).as_posix(), visited, raw_value)


@contextmanager
def import_script(script: InputFile | None) -> Iterator[ModuleType | None]:
    """Import a script and unload it after the block, so that no job sees what another left in its globals."""
    if script is None:
        yield None
        return
    previous_modules, files = set(sys.modules), script.file_paths
    for file in files:  # Python trusts bytecode if the source's size and modification second are unchanged
        with suppress(OSError):
            Path(cache_from_source(file)).unlink()
    sys.path.insert(0, str(script.root))
    invalidate_caches()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")  # each import registers it again
            with convert_user_errors(f"importing {script.raw_value}"):
                module = _execute_script(script)
            yield module
    finally:
        sys.path.remove(str(script.root))
        for name in set(sys.modules) - previous_modules:
            if get_module_file(name) in files:
                del sys.modules[name]


@contextmanager
def import_scripts(scripts: Iterable[InputFile]) -> Iterator[None]:
    """Apply `import_script` to each of `scripts`."""
    with ExitStack() as stack:
        for script in scripts:
            stack.enter_context(import_script(script))
        yield


def load_member(reference: str, script: InputFile | None) -> Any:
    """Return the object that ``file.py:Name`` or ``module:Name`` refers to. Call it inside `import_script`."""
    location, _, name = reference.rpartition(":")
    with import_script(script) as module, convert_user_errors(f"importing {location}"):
        members = vars(module or import_module(location))
    if name not in members:
        public_names = (member for member in members if not member.startswith("_"))
        raise ValueError(f"{location}: {describe_unknown_name('name', name, public_names)}")
    return members[name]


def get_module_file(module: str) -> str | None:
    """Return an imported module's file, without the attribute access that would load a lazy module."""
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__")


@contextmanager
def convert_user_errors(operation: str) -> Iterator[None]:
    """Convert any exception from the user's code to a one-line `UserCodeError`, which is reported as bad input."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{operation} failed with {describe_exception(error)}") from None


def describe_exception(error: BaseException) -> str:
    """Return an exception's type and message, with the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = "" if frame.filename.startswith("<") else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{location}"


def _map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_map_leaves(item, convert) for item in value]
    if isinstance(value, dict):
        return {key: _map_leaves(item, convert) for key, item in value.items()}
    return convert(value)


def _execute_script(script: InputFile) -> ModuleType:
    if "/" in script.name:
        return import_module(_get_module_name(Path(script.name)).removesuffix(".__init__"))
    name = script.path.stem
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(script.path):
            return sys.modules[name]
        name = f"{name}_{script.digest[:8]}"  # a file called random.py must not replace the standard module
    spec = spec_from_file_location(name, script.path)
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _get_module_name(relative_path: Path) -> str:
    return ".".join(relative_path.with_suffix("").parts)


def _list_module_files(root: Path, module: str) -> list[Path]:
    """Return the files under `root` that importing `module` executes, outermost first."""
    parts = module.split(".")
    if parts[0] in PACKAGES or not all(part.isidentifier() for part in parts):
        return []
    packages = [root.joinpath(*parts[:depth], "__init__.py") for depth in range(1, len(parts) + 1)]
    return [path for path in [*packages, root.joinpath(*parts).with_suffix(".py")] if path.is_file()]


def _list_imports(source: Path, root: Path) -> Iterator[str]:
    """Yield a file's module name, its imports, and the modules of entry points such as ``"module:Class"``."""
    relative_path = source.relative_to(root)
    yield _get_module_name(relative_path)
    with convert_user_errors(f"parsing {relative_path}"):
        tree = compile(source.read_bytes(), str(relative_path), "exec", ast.PyCF_ONLY_AST)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(relative_path.parts[: -node.level] if node.level else ()), *filter(None, [node.module])]
            yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in node.names)
        elif isinstance(node, ast.Constant) and (entry_point := _ENTRY_POINT.fullmatch(str(node.value))):
            yield entry_point[1]
