"""The parameters that a class or function declares, and their types."""

import inspect
import pathlib
import sys
import typing
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

from pydantic import BaseModel

from baselines.agents.constructors import convert_value
from mtc_envs.core.parameters import describe_unknown_name

Annotations = Mapping[str, Any]

ANY_KEYWORD = "**"  # the key of a ``**kwargs`` parameter among annotations
# An annotation may use a name that is imported only for a type checker.
_FALLBACK_NAMES = {**vars(typing), "Path": pathlib.Path, "pathlib": pathlib}


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature whose annotations are unevaluated strings."""
    return inspect.signature(function, annotation_format=Format.STRING)


def get_annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the type of each parameter of a function, class or pydantic model, and None where it has none."""
    if isinstance(function, type) and issubclass(function, BaseModel):
        return {name: field.annotation for name, field in function.model_fields.items()}
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace = _FALLBACK_NAMES | getattr(module, "__dict__", {})
    return {
        ANY_KEYWORD if parameter.kind is parameter.VAR_KEYWORD else name: _evaluate_annotation(parameter, namespace)
        for name, parameter in get_signature(function).parameters.items()
    }


def list_leaf_types(annotation: Any) -> list[Any]:
    """Return the types and literal values in an annotation, at any depth, apart from those of mapping keys."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return list_leaf_types(annotation.__value__)
    if origin is Literal:
        return list(arguments)
    if origin is Annotated:
        arguments = arguments[:1]
    elif isinstance(origin, type) and issubclass(origin, Mapping):
        arguments = arguments[1:]
    return [leaf for argument in arguments for leaf in list_leaf_types(argument)] if origin else [annotation]


def validate_keywords(names: Iterable[str], annotations: Annotations) -> None:
    """Raise a ``ValueError`` for a name that is not a declared parameter."""
    for name in names:
        if name not in annotations and ANY_KEYWORD not in annotations:
            raise ValueError(describe_unknown_name("parameter", name, annotations))


def convert_arguments(values: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """Apply ``convert_value`` to the arguments of a function that validates nothing."""
    parameters, annotations = get_signature(function).parameters, get_annotations(function)
    return {
        name: convert_value(value, parameters[name].replace(annotation=annotations.get(name)))
        if name in parameters
        else value
        for name, value in values.items()
    }


def _evaluate_annotation(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return None
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    try:
        return ForwardRef(parameter.annotation).evaluate(globals=namespace, format=Format.FORWARDREF)
    except Exception:  # Python never evaluates an annotation, so it may be any text
        return Any
