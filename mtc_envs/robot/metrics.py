"""The metrics that both rate-control environments report."""

from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import kernel
from mtc_envs.core.elementary import compute_exp
from mtc_envs.core.metrics import Metric
from mtc_envs.robot.parameters import ConditionParams

COST = Metric("cost", "Energy and weighted staleness, summed over robots and slots", "mW·slots", "lower", headline=True)
ENERGY_MJ = Metric("energy_mj", "Radio energy of all robots over the episode", "mJ", "lower")
REPORTS = Metric("reports", "Expected number of reports that all robots send")
AVAILABILITY = Metric(
    "availability", "Fraction of time in which a robot's last report is within `max_age_s`", "", "higher"
)
BATTERY_DAYS = Metric("battery_days", "Shortest battery life of any robot, on radio energy alone", "days", "higher")


def make_per_report_metric(name: str, description: str, unit: str, better: Any, headline: bool = False) -> Metric:
    """Return a metric that is a mean over reports, so that episodes are weighted by their `reports`."""
    return Metric(
        name, description, unit, better, lambda rows: (rows[name] * rows["reports"], rows["reports"]), headline
    )


class MetricConstants(NamedTuple):
    slot_s: float
    max_age_s: float
    battery_j: float


def build_metric_constants(params: ConditionParams) -> MetricConstants:
    return MetricConstants(params.slot_s, params.max_age_s, params.battery_j)


@kernel
def compute_availability(constants: MetricConstants, delivered_rate: float) -> float:
    """Return the probability that a Poisson stream of reports has one within the last `max_age_s`."""
    return 1 - compute_exp(-delivered_rate * constants.max_age_s)


@kernel
def aggregate_power_sums(power_sums: np.ndarray, rows: range) -> tuple[float, float]:
    """Return the total and the maximum of `power_sums` over `rows`, in mW·slots."""
    total = maximum = 0.0
    for row in rows:
        total, maximum = total + power_sums[row], max(maximum, power_sums[row])
    return total, maximum


@kernel
def compute_battery_days(constants: MetricConstants, power_mw: float) -> float:
    return constants.battery_j / (power_mw / 1000) / 86_400
