"""Record the files, directory listings, modules and environment variables that a job reads.

Python's audit events report opened files, listings, executed code and child processes. Imports, ``os.stat`` and
``os.environ`` are intercepted. Native code is invisible to all of these, so its use is recorded as ``untracked``.
"""

import functools
import itertools
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Literal
from unittest.mock import patch

from baselines.experiments.dependencies import Dependency, DependencyKind, describe_location, read_state
from baselines.experiments.user_files import InputFile

# This package and the libraries that it loads. Their source or their versions are part of every job's key.
_LIBRARIES = frozenset(
    {"baselines", "mtc_envs", "duckdb", "gymnasium", "numba", "llvmlite", "numpy", "optuna", "pandas", "scipy"}
    | {"stable_baselines3", "torch", "torchgen", "functorch", "sympy", "mpmath", "pyarrow", "pydantic", "pydantic_core"}
    | {"matplotlib", "mpl_toolkits", "PIL", "kiwisolver", "contourpy", "psutil", "yaml", "markupsafe", "pettingzoo"}
    | {"sb3_contrib", "tensorboard"}
)
# Names through which those libraries open files in native code.
_NATIVE_READERS = frozenset(
    {"duckdb", "pyarrow", "read_parquet", "read_feather", "read_orc"} | {"cv2", "h5py", "tables", "netCDF4"}
)
_UNTRACKED_EVENTS = frozenset(
    {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "_posixsubprocess.fork_exec"}
    | {"_winapi.CreateProcess", "socket.connect", "sqlite3.connect", "ctypes.dlopen"}
)
_EVENTS = _UNTRACKED_EVENTS | {"open", "os.listdir", "os.scandir", "os.mkdir", "exec", "import"}
_SYSTEM_PATHS = ("/proc/", "/sys/", "/dev/null", "/dev/urandom")
# These read source code and caches of compiled code, neither of which is data.
_CODE_READERS = frozenset({"numba", "llvmlite", "linecache", "inspect"})

type Caller = Literal["user", "library for user", "library", "loader"]

_transitive_libraries = set[str]()  # installed packages that a library was the first to import
_active: list[DependencyRecorder] = []
_thread = threading.local()


class DependencyRecorder:
    """Records for the jobs of one process.

    A job's scripts are imported anew for each job, but other modules stay loaded with whatever they have read. Once
    there is such a module, each job therefore inherits the dependencies of the jobs before it.
    """

    def __init__(self) -> None:
        self._dependencies = set[Dependency]()
        self._has_persistent_modules = False
        self._names_in_user_code = set[str]()

    @contextmanager
    def record_reads(self, input_files: Iterable[InputFile], script_roots: list[Path]) -> Iterator[set[Dependency]]:
        """Yield a set that has the block's dependencies when it ends, apart from `input_files`, which its key has."""
        self._input_paths = {file for input_file in input_files for file in input_file.file_paths}
        self._script_roots, self._created_paths, self._seen = script_roots, set[Path](), set[tuple[str, str]]()
        if not self._has_persistent_modules:
            self._dependencies = set()
        _install_audit_hook()
        _list_library_paths()
        result, location = set[Dependency](), describe_location(script_roots)
        environ_type, stat = type(os.environ), _intercept_calls(os.stat, "os.stat")
        with (
            patch.object(os, "stat", stat),
            patch.object(os, "supports_follow_symlinks", os.supports_follow_symlinks | {stat}),  # shutil looks it up
            patch.object(environ_type, "__getitem__", _intercept_calls(environ_type.__getitem__, "variable")),
            patch.object(environ_type, "__iter__", _intercept_calls(environ_type.__iter__, "variable_names")),
        ):
            sys.meta_path.insert(0, self)
            _active.append(self)
            try:
                yield result
            finally:
                _active.pop()
                sys.meta_path.remove(self)
        for name in self._names_in_user_code & _transitive_libraries:
            self._add_dependency("module", name)
        result |= self._dependencies
        if any(dependency.kind in ("path", "listing") for dependency in result):
            result.add(location)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Observe an import, as a finder that finds nothing."""
        if path is None and not _is_library(name):
            _dispatch_event("module", (name,))

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "module":
            self._add_module(arguments[0])
        elif event == "exec":
            self._add_code(arguments[0])
        elif event == "import":
            name, file = arguments[:2]
            if file and file.endswith(tuple(EXTENSION_SUFFIXES)) and not _is_library(name):
                self._add_untracked(f"the extension module {name}")
        elif (caller := _identify_caller()) == "loader":
            return
        elif event in _UNTRACKED_EVENTS:
            if caller != "library":
                self._add_untracked(event)
        elif event == "variable" and caller == "user":
            self._add_dependency("variable", os.fsdecode(arguments[1]))
        elif event == "variable_names" and caller == "user":
            self._add_dependency("variable_names", "")
        elif not event.startswith("variable") and arguments and not isinstance(arguments[0], int):
            self._add_path(event, Path(os.fsdecode(arguments[0] or ".")).absolute(), arguments, caller)

    def _add_path(self, event: str, path: Path, arguments: tuple[Any, ...], caller: Caller) -> None:
        name = str(path)
        if name in self._input_paths or name.startswith((*_SYSTEM_PATHS, *_list_library_paths())):
            return
        if _is_transitive_library_file(path) or not self._created_paths.isdisjoint((path, *path.parents)):
            return
        if event == "os.mkdir":
            if not path.exists():
                self._created_paths.add(path)
        elif event == "open":
            flags = arguments[2]
            if flags & (os.O_TRUNC | os.O_EXCL):
                self._created_paths.add(path)
            elif not flags & os.O_WRONLY:
                self._add_dependency("path", name)
        elif event == "os.stat" and name == tempfile.tempdir:
            return  # a batch system gives each job another one
        elif caller != "library" or path.is_file():
            self._add_dependency("path" if event == "os.stat" else "listing", name)

    def _add_module(self, name: str) -> None:
        spec = find_spec(name)
        locations = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        if any(Path(location).parent in self._script_roots for location in locations):
            return  # `_add_code` records each file that is executed
        if _is_imported_by_library() and all("site-packages" in Path(location).parts for location in locations):
            _transitive_libraries.add(name)
            return
        self._has_persistent_modules |= spec is not None
        self._add_dependency("module", name)

    def _add_code(self, code: object) -> None:
        if not isinstance(code, CodeType) or code.co_filename.startswith(("<", *_list_library_paths())):
            return
        if not (path := Path(code.co_filename).absolute()).is_file():
            return
        if _is_transitive_library_file(path):
            return
        names = set(_list_names(code))
        self._names_in_user_code |= names
        for name in _NATIVE_READERS & names:
            self._add_untracked(f"{name} in {path.name}")
        if str(path) not in self._input_paths and "site-packages" not in path.parts:
            self._has_persistent_modules = True
            self._add_dependency("path", str(path))

    def _add_dependency(self, kind: DependencyKind, name: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            self._dependencies.add(Dependency(kind, name, read_state(kind, name)))

    def _add_untracked(self, reason: str) -> None:
        self._dependencies.add(Dependency("untracked", reason))


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(lambda event, arguments: _dispatch_event(event, arguments) if event in _EVENTS else None)


def _dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass an event to the active recorder, unless the recorder itself caused it."""
    if _active and not getattr(_thread, "is_recording", False):
        _thread.is_recording = True
        try:
            _active[-1].handle_event(event, arguments)
        finally:
            _thread.is_recording = False


def _intercept_calls(function: Callable[..., Any], event: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call_function(*arguments: Any, **options: Any) -> Any:
        _dispatch_event(event, arguments)
        return function(*arguments, **options)

    return call_function


def _identify_caller() -> Caller:
    """Classify the current call by the frames between it and the user's innermost frame."""
    frame: FrameType | None = sys._getframe()
    is_direct = True
    while frame:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package in _CODE_READERS or frame.f_code.co_name in ("_find_and_load", "get_code"):
            return "loader"
        if not _is_library(package) and package != "__main__":
            return "user" if is_direct else "library for user"
        if module == "baselines.experiments.jobs":
            break
        is_direct &= package in sys.stdlib_module_names or module == __name__
        frame = frame.f_back
    return "library"


def _is_imported_by_library() -> bool:
    """Whether a library caused the current import for its own use, and not to load an entry point."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if module != __name__ and package not in sys.stdlib_module_names:
            return _is_library(package) and package != "baselines" and module != "gymnasium.envs.registration"
        frame = frame.f_back
    return False


def _is_transitive_library_file(path: Path) -> bool:
    pairs = itertools.pairwise(path.parts)
    return any(parent == "site-packages" and name.partition(".")[0] in _transitive_libraries for parent, name in pairs)


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _LIBRARIES or package in _transitive_libraries or package in sys.stdlib_module_names


@functools.cache
def _list_library_paths() -> tuple[str, ...]:
    """Return the path prefixes of the standard library and `_LIBRARIES`."""
    specs = filter(None, map(find_spec, _LIBRARIES))
    directories = [directory for spec in specs for directory in spec.submodule_search_locations or ()]
    standard = [path for path in Path(os.__file__).parent.iterdir() if path.name != "site-packages"]
    return *(directory + os.sep for directory in directories), *map(str, standard)


def _list_names(code: CodeType) -> Iterator[str]:
    yield from (name.partition(".")[0] for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
