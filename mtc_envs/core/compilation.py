"""Numba compilation with a disk cache that follows every source file a function depends on.

Compiled code runs without Numba's memory manager, so passing arrays around costs no reference counting. It therefore
cannot allocate: callers pass the output and scratch arrays, and a function returns numbers or tuples of numbers.
"""

import ast
import functools
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES: dict[str, tuple[object, str]] = {}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function that compiled code calls.

    Args:
        function: Numba-compatible code that allocates nothing.

    Returns:
        The function, which is inlined into compiled callers and stays plain Python for other callers.
    """
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but the compiler decides whether to inline it: for long functions that are rarely called."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def compiled[Function: Callable[..., Any]](
    function: Function, *callees: Callable[..., Any], nogil: bool = True
) -> Function:
    """Compile `function` for calls from Python, with positional arguments, and cache it on disk.

    Numba's own cache notices edits to one file only. This one is keyed by the source of the function's module and of
    all that it imports, transitively, from its own package, its own directory or this package. A closure lists the
    kernels that it captures as `callees`. Code with no source file, as in a notebook, is compiled in each process.
    With `nogil`, other Python threads run during a call.
    """
    parts: list[Any] = [function, *callees]
    if not all(_get_module_path(part.__module__).is_file() for part in parts):
        return cast(Function, numba.njit(nogil=nogil, **_OPTIONS)(function))
    sources = set[str]().union(*(_find_dependencies(part.__module__) for part in parts))
    identity = [f"{part.__module__}.{part.__qualname__}" for part in parts]
    identity += [_read_source(module) for module in sorted(sources)]
    identity.append(f"bounds checks: {bool(numba.config.BOUNDSCHECK)}")  # type: ignore[attr-defined]
    digest = hashlib.sha256("\0".join(identity).encode()).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{digest}"  # Numba names cache files after this
    entry: Any = numba.njit(nogil=nogil, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no directory is writable
        entry._cache = _FaultTolerantCache(function)
    return cast(Function, entry)


def bind_signature(entry: Any, *example: Any) -> Callable[..., Any]:
    """Return the machine code of `entry` for arguments typed like `example`. It does not check their types."""
    return cast(Callable[..., Any], entry.compile(tuple(numba.typeof(argument) for argument in example)))


class _FaultTolerantCache(FunctionCache):
    """A damaged file or a full disk costs a compilation, not the program."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # saving reads the index first
            super().save_overload(sig, data)


def _find_dependencies(name: str) -> set[str]:
    packages, directory = {"mtc_envs", name.partition(".")[0]}, _get_module_path(name).parent
    dependencies, pending = set(), [name]
    while pending:
        module = pending.pop()
        path = _get_module_path(module)
        is_tracked = module.partition(".")[0] in packages or path.parent == directory
        if is_tracked and path.suffix == ".py" and module not in dependencies:
            dependencies.add(module)
            pending += _list_imports(_read_source(module), sys.modules[module].__package__)
    return dependencies


def _get_module_path(module: str) -> Path:
    """Return a loaded module's file, or an empty path if it has none."""
    return Path(getattr(sys.modules.get(module), "__file__", None) or "")


def _read_source(module: str) -> str:
    """Return a module's source as of when it was last loaded, since an edit takes effect only then."""
    spec = sys.modules[module].__spec__  # a reload makes a new one
    if spec is None or module not in _SOURCES or _SOURCES[module][0] is not spec:
        _SOURCES[module] = spec, _get_module_path(module).read_text(encoding="utf-8-sig")
    return _SOURCES[module][1]


@functools.cache
def _list_imports(source: str, package: str | None) -> list[str]:
    """Return the top-level imports in `source`: only those names can be globals of its kernels."""
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            base = resolve_name("." * statement.level + (statement.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in statement.names)]
    return names
