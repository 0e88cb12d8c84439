"""Generated packet logs and robot traces of any size."""

import numpy as np
import pandas as pd


def make_packet_log(row_count: int, device_count: int) -> pd.DataFrame:
    """Half of about `row_count` packets are periodic reports, and half are events that pass along five devices."""
    rng = np.random.default_rng(0)
    periods = rng.uniform(600, 3600, device_count)
    span = row_count / 2 / (1 / periods).sum()
    reports = [np.arange(rng.uniform(0, period), span, period) for period in periods]
    starts, first = rng.uniform(0, span, row_count // 10), 5 * rng.integers(device_count // 5, size=row_count // 10)
    times = np.concatenate([*reports, (starts[:, None] + 12 * np.arange(5)).ravel()])
    reporters = np.repeat(np.arange(device_count), list(map(len, reports)))
    senders = np.r_[reporters, (first[:, None] + np.arange(5)).ravel()]
    return pd.DataFrame({"time": (times + rng.normal(0, 0.3, len(times))).round(3), "device": senders})


def make_robot_trace(row_count: int, robot_count: int) -> pd.DataFrame:
    """Return independent conditions for each slot and robot."""
    rng = np.random.default_rng(0)
    slots, robots = np.divmod(np.arange(row_count // robot_count * robot_count), robot_count)
    ranges = {"energy": (0.05, 0.3), "success": (0.8, 1.0), "urgency": (0.5, 4.0)}
    conditions = {name: rng.uniform(*bounds, len(slots)) for name, bounds in ranges.items()}
    return pd.DataFrame({"slot": slots, "robot": robots, **conditions})
