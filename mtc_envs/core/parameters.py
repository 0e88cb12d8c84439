"""Frozen, typed settings whose errors name the key and suggest the nearest valid one."""

import difflib
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

# The stages of a comparison. Their names are hashed into the episodes' seeds, so they never change.
Purpose = Literal["fitting", "tuning", "training", "scoring"]


class UnknownKeywordError(TypeError, ValueError):
    """An unknown parameter: a ``TypeError`` as for any Python call, and a ``ValueError`` as for any invalid value."""


def describe_unknown_name(kind: str, name: object, known_names: Iterable[str]) -> str:
    """Return the error message for a `name` of some `kind`, such as "baseline", that is not among `known_names`."""
    choices = {choice.lower(): choice for choice in known_names}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        return f"unknown {kind} {name!r}: did you mean {choices[nearest[0]]!r}?"
    return f"unknown {kind} {name!r}: " + (
        f"choose from {', '.join(choices.values())}" if choices else "there are none"
    )


class Checked(BaseModel):
    """A set of validated values. Declare each as ``name: type = Field(default, <range>, description=...)``."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    @classmethod
    def parse(cls, overrides: Mapping[str, Any] | Checked | None = None) -> Self:
        """Validate a user's values.

        Args:
            overrides: The values that replace defaults, by name. An instance of this class is returned as it is.

        Returns:
            A frozen instance.

        Raises:
            ValueError: A value is invalid; the message names each such value.
            UnknownKeywordError: A name is unknown.
        """
        if isinstance(overrides, cls):
            return overrides
        values = dict(overrides or {})
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            message = "; ".join(dict.fromkeys(map(_describe_error, error.errors())))
        if (name := cls._find_unknown_name(values)) is not None:
            if issubclass(cls, Parameters):  # Python's wording, on which TorchRL retries without the argument
                message += f" (got an unexpected keyword argument {name!r})"
            raise UnknownKeywordError(message)
        raise ValueError(message)

    def get_overrides(self) -> dict[str, Any]:
        """Return the values that were set explicitly, as opposed to left at their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return self.parse(self.get_overrides() | changes)

    @classmethod
    def _find_unknown_name(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config["extra"] == "forbid":
            return next((name for name in values if name not in cls.model_fields), None)
        return None

    @model_validator(mode="before")
    @classmethod
    def _validate_names(cls, values: Any) -> Any:
        if (name := cls._find_unknown_name(values)) is not None:
            raise ValueError(describe_unknown_name("parameter", name, cls.model_fields))
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bool):
            annotation = cls.model_fields[str(info.field_name)].annotation
            if not {bool, Any} & {annotation, *get_args(annotation)}:
                raise ValueError(f"cannot be true or false, got {value}")
        return value


class Parameters(Checked):
    """An environment's parameters: the keyword arguments of ``gym.make``."""

    def for_purpose(self, purpose: Purpose) -> Self:
        """Return the parameters for one stage of a comparison.

        An environment overrides this to keep evaluation off the part of a trace that was learned from, or to enable
        metrics that training should not pay for.
        """
        return self

    def get_encoding(self) -> dict[str, Any]:
        """Return the values, by name, that define what an observation or an action means.

        A policy made for one encoding is never evaluated under another. The result may use only declared fields,
        since it is also computed from the unvalidated parameters of a stored agent.
        """
        return {}


def _describe_error(error: Mapping[str, Any]) -> str:
    location = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        cause = "is required"
    else:
        cause = f"{error['msg'].removeprefix('Input ')}, got {reprlib.repr(error['input'])}"
    return f"{location}: {cause}" if location else cause
