"""Logs with known periods and links."""

import numpy as np
import pandas as pd

DAY = 86_400


def make_reports(rng, period, span, jitter=0.3, missing=0.4, wander=False):
    """Return the times of a device on a fixed clock or, with `wander`, one that times each report from the last."""
    n = int(span / period)
    noise = rng.normal(0, jitter, n)
    times = rng.uniform(0, period) + period * np.arange(n) + (noise.cumsum() if wander else noise)
    return times[rng.random(n) >= missing]


def make_uniform_times(rng, count, span):
    return np.sort(rng.uniform(0, span, count))


def make_followers(rng, times, delay, probability):
    return times[rng.random(len(times)) < probability] + delay


def make_log(times_by_device):
    frames = [pd.DataFrame({"time": times, "device": name}) for name, times in times_by_device.items()]
    return pd.concat(frames, ignore_index=True)


BUILDING_PERIODS = {"air-1": 180.4, "air-2": 181.1, "air-3": 301.7, "heat": 452.3, "power": 900.2, "water": 3694.0}


def make_building_log():
    """Return the log in configs/data/building.csv: two days of six meters and four presence sensors."""
    rng, span = np.random.default_rng(0), 2 * DAY
    times = {name: make_reports(rng, period, span) for name, period in BUILDING_PERIODS.items()}
    times["heat"] = np.append(times["heat"], make_uniform_times(rng, 100, span))
    times["door"] = make_uniform_times(rng, 400, span)
    times["hall"] = make_followers(rng, times["door"], 20, 0.9)
    times["lift"] = make_followers(rng, times["hall"], 30, 0.6)
    times["window"] = make_uniform_times(rng, 150, span)
    return make_log(times).round(1).sort_values(["time", "device"], ignore_index=True)
