"""What a job that runs the user's code has read, so that its cached output is reused only while that is unchanged."""

import functools
import hashlib
import os
import stat
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from baselines.output_directory import hash_file

type DependencyKind = Literal["path", "listing", "module", "variable", "variable_names", "location", "untracked"]

_TEXT_SUFFIXES = (".py", ".json")
_BINARY_SUFFIXES = (".npz", ".so", ".pyd")  # shipped agents count as code


class Dependency(NamedTuple):
    """One thing that a job read, and its state at that time. An ``untracked`` read has no state that can be checked."""

    kind: DependencyKind
    name: str
    state: str = ""


def read_state(kind: DependencyKind, name: str) -> str:
    """Return the current state of a dependency. Values are hashed, since a variable may hold a secret."""
    try:
        match kind:
            case "path":
                return _read_path_state(name)
            case "listing":
                return _hash_value(sorted(path.name for path in Path(name).iterdir()))
            case "module":
                return hash_code(name) if find_spec(name) else "missing"
            case "variable":
                return _hash_value(os.environ.get(name))
            case _:
                return _hash_value(sorted(os.environ))
    except (OSError, ValueError) as error:
        return type(error).__name__


def describe_location(script_roots: Iterable[Path]) -> Dependency:
    """Return the directories from which the user's code can derive a path: elsewhere, it may open other files."""
    return Dependency("location", "", _hash_value([str(path) for path in (Path.cwd(), *script_roots)]))


class DependencyValidator:
    """Checks recorded dependencies against the present. Each one is read once in a run."""

    def __init__(self) -> None:
        self._read_state = functools.cache(read_state)

    def is_current(self, dependencies: Iterable[Dependency], script_roots: Iterable[Path]) -> bool:
        location = describe_location(script_roots)
        return all(
            dependency == location
            if dependency.kind in ("location", "untracked")
            else dependency.state == self._read_state(dependency.kind, dependency.name)
            for dependency in dependencies
        )


def hash_code(package: str) -> str:
    """Return a digest of a top-level package's or module's code, independent of its location and line endings."""
    spec = find_spec(package)
    if spec is None:
        return ""
    if directories := spec.submodule_search_locations:
        paths = {path.relative_to(root).as_posix(): path for root in directories for path in Path(root).rglob("*")}
    else:
        paths = {"": Path(str(spec.origin))}
    digest = hashlib.sha256()
    for name, path in sorted(paths.items()):
        if path.suffix in _TEXT_SUFFIXES + _BINARY_SUFFIXES and path.is_file():
            content = path.read_bytes()
            if path.suffix in _TEXT_SUFFIXES:
                content = content.replace(b"\r\n", b"\n")
            digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()


def _read_path_state(name: str) -> str:
    status = Path(name).stat()
    if stat.S_ISDIR(status.st_mode):
        return "directory"
    if not stat.S_ISREG(status.st_mode):
        return os.urandom(16).hex()  # a pipe or a device has no content that can be compared
    return _hash_file_version(name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=100_000)
def _hash_file_version(name: str, *version: int) -> str:
    return hash_file(Path(name))


def _hash_value(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
