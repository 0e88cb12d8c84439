"""The declarations of the values in ``info["metrics"]``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Metric:
    """One value that is measured for each episode. It is NaN in an episode in which it is undefined.

    Args:
        name: The key in ``info["metrics"]``, and the column in tables.
        description: One line for the manual and the report.
        unit: The unit, such as ``"ms"``.
        better: The preferred direction, if there is one.
        pool: A function from a table of episodes, indexed by metric name, to a finite numerator and denominator for
            each episode. The aggregate is then the ratio of their sums, instead of the mean over episodes.
        headline: Whether the printed table shows the metric.
    """

    name: str
    description: str
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    pool: Callable[[Any], tuple[Any, Any]] | None = None
    headline: bool = False


RETURN = Metric("return", "Sum of an episode's rewards", better="higher", headline=True)
