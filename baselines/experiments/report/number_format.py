"""Numbers with as many digits as their intervals justify."""

import math
from collections.abc import Iterable
from statistics import median_low

from baselines.experiments.report.statistics import Interval

_MAX_DIGITS = 5
_NEGLIGIBLE_DIGITS = 3
_FIXED_RANGE = (1e-5, 1e9)


def choose_decimals(intervals: Iterable[Interval]) -> int:
    """Return the decimals that give a column's typical margin two digits, within five digits of its typical mean."""
    finite = [interval for interval in intervals if math.isfinite(interval.mean)]
    means = [abs(interval.mean) for interval in finite if interval.mean]
    margins = [interval.margin for interval in finite if 0 < interval.margin < math.inf]
    if not means and not margins:
        return 0
    if not margins:
        return 0 if all(mean == round(mean) for mean in means) else _count_decimals(median_low(means), 4)
    return min(_count_decimals(median_low(margins), 2), _count_decimals(median_low(means or margins), _MAX_DIGITS))


def format_parts(interval: Interval, decimals: int, signed: bool = False) -> tuple[str, str]:
    """Return the mean and the margin as text. The margin is empty if there is none, and 0 only if it is negligible."""
    mean, margin = interval
    sign = "+" if signed and mean else ""
    if not math.isfinite(mean):
        return "–" if math.isnan(mean) else f"{mean:{sign}}", ""
    has_margin = math.isfinite(margin)
    size = max(abs(mean), margin if has_margin else 0)
    if size < 10 ** -(decimals + _NEGLIGIBLE_DIGITS):  # relative to the rest of its column
        mean, margin, size, sign = 0.0, margin * 0, 0.0, ""
    if size and not _FIXED_RANGE[0] <= size < _FIXED_RANGE[1]:
        return f"{mean:{sign}z.2e}", f"{margin:.1e}" if has_margin else ""
    resolution = margin if margin > size * 10**-_MAX_DIGITS else size
    if resolution:
        decimals = max(decimals, _count_decimals(resolution, 1))
    return f"{mean:{sign}z.{decimals}f}", f"{margin:.{decimals}f}" if has_margin else ""


def format_interval(interval: Interval) -> str:
    """Return text such as ``12.3 ± 0.4``."""
    return " ± ".join(filter(None, format_parts(interval, choose_decimals([interval]))))


def _count_decimals(number: float, digits: int) -> int:
    return max(0, digits - 1 - math.floor(math.log10(number)))
