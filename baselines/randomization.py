"""Ranges and lists of values: the search space of ``tune``, and the distribution of ``randomize``."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
from pydantic import model_validator

from mtc_envs.core.parameters import Checked


class Range(Checked):
    """An interval that includes both ends. With `log`, its values are spread evenly in their logarithm."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, got {self.low:g} and {self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"with log, low must be above 0, got {self.low:g}")
        return self


@dataclass(frozen=True)
class ValueSpace:
    """For each name, a list of `choices` or one of the `ranges`. Those in `integer_names` hold only integers."""

    choices: Mapping[str, Sequence[Any]]
    ranges: Mapping[str, Range]
    integer_names: frozenset[str]

    @classmethod
    def parse(cls, entries: Mapping[str, Any], annotations: Mapping[str, Any]) -> Self:
        """Validate `entries` such as ``{"rate": {"low": 1, "high": 5}, "mode": ["a", "b"]}``.

        `annotations` holds the type of each name for which one is declared.
        """
        choices, ranges, integer_names = {}, {}, set()
        for name, entry in entries.items():
            if isinstance(entry, Mapping):
                try:
                    ranges[name] = Range.parse(entry)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
                if is_integer_type(annotations.get(name), [entry["low"], entry["high"]]):
                    integer_names.add(name)
            elif isinstance(entry, list | tuple) and entry:
                choices[name] = list(entry)
            else:
                raise ValueError(
                    f"{name}: expected a list of choices, or a range such as {{low: 0.1, high: 1, log: true}}"
                )
        return cls(choices, ranges, frozenset(integer_names))

    @property
    def names(self) -> list[str]:
        return sorted([*self.choices, *self.ranges])

    def to_entries(self) -> dict[str, Any]:
        """Return the lists and ranges in the form that `parse` takes."""
        entries: dict[str, Any] = dict(self.choices)
        for name, interval in self.ranges.items():
            number_type = int if name in self.integer_names else float
            entries[name] = {"low": number_type(interval.low), "high": number_type(interval.high), "log": interval.log}
        return entries

    def iterate_extremes(self) -> Iterator[dict[str, Any]]:
        """Yield each choice and each end of a range, alone: the values that can be validated in advance."""
        for name, values in self.choices.items():
            yield from ({name: value} for value in values)
        for name, interval in self.ranges.items():
            for end in (interval.low, interval.high):
                yield {name: int(end) if name in self.integer_names and end.is_integer() else end}

    def get_quantile(self, name: str, fraction: float) -> Any:
        """Return the value of `name` at a cumulative probability from 0 to 1."""
        if name in self.choices:
            values = self.choices[name]
            return values[min(int(fraction * len(values)), len(values) - 1)]
        interval, is_integer = self.ranges[name], name in self.integer_names
        low, high = interval.low, interval.high + is_integer
        value = min(low * (high / low) ** fraction if interval.log else low + (high - low) * fraction, interval.high)
        return math.floor(value) if is_integer else value

    def sample(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return an independent draw for each name."""
        return {name: self.get_quantile(name, rng.random()) for name in self.names}


def is_integer_type(annotation: Any, raw_values: Sequence[Any]) -> bool:
    """Return whether a setting's numbers are integers: by its type or, if that names no number, by its `raw_values`."""
    number_types = _find_number_types(annotation)
    return number_types == {int} if number_types else all(isinstance(value, int) for value in raw_values)


def _find_number_types(annotation: Any) -> set[type]:
    if annotation is int or annotation is float:
        return {annotation}
    return {number_type for argument in get_args(annotation) for number_type in _find_number_types(argument)}
