"""Detect a tuned value at the edge of its search range, where a wider search might find a better one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from baselines.experiments.config import Values
from baselines.experiments.results import TuningEdge, is_number

MARGIN = 0.05  # the fraction of a range, on the scale on which it is sampled, that counts as an edge

Side = Literal["lower", "upper"]
_DIRECTIONS: dict[Side, int] = {"lower": -1, "upper": 1}


@dataclass(frozen=True)
class SearchAxis:
    """A numeric dimension of a search: a setting, or the element `index` of a setting that is a list.

    `edges` has, for each side, the last value that counts as its edge. `limits` has the (side, value) pairs beyond
    which the setting itself is invalid.
    """

    setting: str
    index: int | None
    low: float
    high: float
    edges: Mapping[Side, float]
    limits: frozenset[tuple[Side, float]]

    def find_edge(self, settings: Mapping[str, Any]) -> TuningEdge | None:
        """Return the edge that `settings` are at. The untuned value competes too, so it may be outside the range."""
        value = _get_element(settings.get(self.setting), self.index)
        name = self.setting if self.index is None else f"{self.setting}[{self.index}]"
        for (side, direction), end in zip(_DIRECTIONS.items(), (self.low, self.high), strict=True):
            is_at_edge = is_number(value) and direction * (value - self.edges[side]) >= 0
            if is_at_edge and self.limits.isdisjoint({(side, end), (side, value)}):
                return TuningEdge(name, value, side, self.low, self.high)
        return None


@dataclass(frozen=True)
class AxisBuilder:
    """Builds the axes of one `setting`. `is_valid` tells whether the policy accepts a change to its settings."""

    setting: str
    untuned: Any
    is_integer: bool
    is_valid: Callable[[Values], bool]

    def build_for_range(self, low: float, high: float, log: bool) -> SearchAxis:
        if log:
            factor = (high / low) ** MARGIN
            return self._build_axis(None, low, high, {"lower": low * factor, "upper": high / factor})
        return self._build_axis(
            None, low, high, {"lower": low + MARGIN * (high - low), "upper": high - MARGIN * (high - low)}
        )

    def build_for_choices(self, choices: Sequence[Any]) -> Iterator[SearchAxis]:
        """Yield one axis for numeric choices, and one for each element of choices that are lists of numbers."""
        are_lists = all(isinstance(choice, list) for choice in choices)
        indices: Sequence[int | None] = range(min(map(len, choices))) if are_lists else [None]
        for index in indices:
            values = [_get_element(choice, index) for choice in choices]
            if all(map(is_number, values)) and min(values) < max(values):
                low, high = (choices[values.index(select(values))] for select in (min, max))
                yield self._build_axis(index, low, high, {"lower": min(values), "upper": max(values)})

    def _build_axis(self, index: int | None, low: Any, high: Any, edges: Mapping[Side, float]) -> SearchAxis:
        limits = frozenset(
            (side, _get_element(candidate, index))
            for side, end in zip(_DIRECTIONS, (low, high), strict=True)
            for candidate in (end, self.untuned)
            if self._is_limit(candidate, index, _DIRECTIONS[side])
        )
        return SearchAxis(self.setting, index, _get_element(low, index), _get_element(high, index), edges, limits)

    def _is_limit(self, candidate: Any, index: int | None, direction: int) -> bool:
        """Return whether the next value in `direction` is rejected, by a field's bounds or by a validator."""
        if not is_number(value := _get_element(candidate, index)):
            return False
        beyond: Any = int(value) + direction if self.is_integer else math.nextafter(value, direction * math.inf)
        if index is not None:
            beyond = [*candidate[:index], beyond, *candidate[index + 1 :]]
        return not self.is_valid({self.setting: beyond})


def _get_element(value: Any, index: int | None) -> Any:
    if index is None:
        return value
    return value[index] if isinstance(value, list | tuple) and index < len(value) else None
