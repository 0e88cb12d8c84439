"""The keyword arguments of an algorithm's constructor, and the conversion of a config's values to declared types."""

import inspect
from annotationlib import Format
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from baselines.agents.references import is_reference
from mtc_envs.core.parameters import UnknownKeywordError, describe_unknown_name

_SCALAR_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", Path: "a path"}


class Constructor:
    """The signature of a class. One that takes ``**kwargs`` also has the parameters of its base class.

    Attributes:
        parameters: Those that can be passed by keyword, by name.
        accepts_any_keyword: Whether no constructor in the chain rejects an unknown keyword.
    """

    def __init__(self, algorithm_class: type) -> None:
        self.class_name, self.accepts_any_keyword = algorithm_class.__name__, False
        self.parameters: dict[str, inspect.Parameter] = {}
        for base in algorithm_class.__mro__[:-1]:
            if "__init__" not in vars(base):
                continue
            _, *parameters = inspect.signature(
                vars(base)["__init__"], annotation_format=Format.FORWARDREF
            ).parameters.values()
            for parameter in parameters:
                if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    self.parameters.setdefault(parameter.name, parameter)
            self.accepts_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
            if not self.accepts_any_keyword:
                break

    def validate_arguments(
        self, arguments: Mapping[str, Any], reserved_names: Collection[str], other_names: Collection[str]
    ) -> dict[str, Any]:
        """Return `arguments` converted to their declared types. `other_names` are suggested for a misspelt name."""
        for name in arguments:
            if name in reserved_names:
                raise ValueError(f"{name} cannot be among the arguments of {self.class_name}: training sets it")
            if name not in self.parameters and not self.accepts_any_keyword:
                known_names = [known for known in self.parameters if known not in reserved_names]
                message = describe_unknown_name("parameter", name, [*known_names, *other_names])
                raise UnknownKeywordError(f"{self.class_name}: {message}")
        return {
            name: convert_value(value, self.parameters[name])
            if name in self.parameters and not is_reference(value)
            else value
            for name, value in arguments.items()
        }


def convert_value(value: Any, parameter: inspect.Parameter) -> Any:
    """Convert a config's value to the type of `parameter`: YAML has no tuples, ``1e3`` is a float and ``no`` a string.

    A value must match an annotation of one scalar type. Otherwise it takes an annotated type, or the default's, if it
    fits.
    """
    annotation = parameter.annotation
    members = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    annotated_types = [get_origin(member) or member for member in members if member is not type(None)]
    if value is not None and len(annotated_types) == 1 and (scalar_type := annotated_types[0]) in _SCALAR_DESCRIPTIONS:
        try:
            return TypeAdapter(scalar_type).validate_python(value)
        except ValidationError:
            description = _SCALAR_DESCRIPTIONS[scalar_type]
            raise ValueError(f"{parameter.name}: should be {description}, got {value!r}") from None
    types = [*annotated_types, type(parameter.default)]
    for source_type, target_type in ((float, int), (list, tuple), (str, bool)):
        if type(value) is source_type and target_type in types and source_type not in types:
            with suppress(ValidationError):
                return TypeAdapter(target_type).validate_python(value)
    return value
