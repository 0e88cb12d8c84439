"""References to classes and functions in an agent's settings, written ``file.py:Name`` or ``module:Name``.

This module imports only the libraries in `_TRUSTED_BASES`, whatever a stored agent names. Any other object comes from
the caller: from the config, or from the ``classes`` argument of ``load_policy``.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from mtc_envs.core.parameters import describe_unknown_name

type Classes = Mapping[str, Any]  # by reference, or by the name after the colon

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_]\w*")
_SB3_BASES = (
    "stable_baselines3.common.base_class:BaseAlgorithm",
    "stable_baselines3.common.buffers:BaseBuffer",
    "stable_baselines3.common.vec_env:VecEnvWrapper",
    "torch.nn:Module",
    "torch.optim:Optimizer",
)
# For each package, the kinds of class that it may provide. Stable-Baselines3 itself imports torch and Gymnasium.
_TRUSTED_BASES = {
    "stable_baselines3": _SB3_BASES,
    "sb3_contrib": _SB3_BASES,
    "baselines.agents": ("torch.nn:Module",),
    "baselines.grant.q_learning": ("torch.nn:Module",),
    "gymnasium.wrappers.vector": ("gymnasium.vector:VectorWrapper",),
    "torch.nn": ("torch.nn:Module",),
    "torch.optim": ("torch.optim:Optimizer",),
}
_FILE_WRITERS = {"RecordVideo", "VecMonitor", "VecVideoRecorder"}


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def is_library_reference(reference: str) -> bool:
    """Return whether `reference` points into one of the libraries that a stored agent may name."""
    return _find_trusted_package(reference.rpartition(":")[0]) is not None


def iterate_references(value: Any) -> Iterator[str]:
    """Yield the references in nested lists and dicts, keys included."""
    if isinstance(value, Mapping):
        yield from iterate_references(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iterate_references(item)
    elif is_reference(value):
        yield value


def resolve_references(value: Any, classes: Classes) -> Any:
    """Return a copy of nested lists and dicts in which each value that is a reference is replaced by its object."""
    if isinstance(value, Mapping):
        return {key: resolve_references(item, classes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(resolve_references(item, classes) for item in value)
    return resolve_reference(value, classes) if is_reference(value) else value


def resolve_reference(reference: str, classes: Classes) -> Callable[..., Any]:
    """Return the object that `reference` names, or raise a ``ValueError`` if it is neither given nor trusted."""
    module_name, _, name = reference.rpartition(":")
    if reference in classes:
        return classes[reference]
    if (library_class := _import_trusted_class(module_name, name)) is not None:
        return library_class
    if name in classes:
        return classes[name]
    raise ValueError(
        f"{reference} is not imported on a stored agent's behalf: pass it, as in "
        f"load_policy(directory, classes=[{name}]) or, in a config, classes: [{reference}]"
    )


def _find_trusted_package(module_name: str) -> str | None:
    packages = () if module_name.endswith(".py") else _TRUSTED_BASES
    return next((package for package in packages if f"{module_name}.".startswith(f"{package}.")), None)


def _import_trusted_class(module_name: str, name: str) -> type | None:
    package = _find_trusted_package(module_name)
    if package is None or name in _FILE_WRITERS:
        return None
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(f"{module_name}:{name}: {error}") from None
    if not hasattr(module, name):
        raise ValueError(f"{module_name}: {describe_unknown_name('class', name, dir(module))}")
    member = getattr(module, name)
    bases = tuple(map(resolve_name, _TRUSTED_BASES[package]))
    return member if inspect.isclass(member) and issubclass(member, bases) else None
