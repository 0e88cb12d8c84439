"""Steps per second of CPU time through each adapter, with resets included."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env as make_dummy_vec_env

import baselines
import mtc_envs
from benchmarks.measurement import (
    format_number,
    measure_cpu_seconds,
    measure_peak_megabytes,
    measure_speed_ratios,
    select_size,
    time_call,
)
from benchmarks.workloads import (
    BATCH_SIZE,
    RANDOM_ACCESS,
    RELAY,
    SIZES,
    get_field_params,
    get_step_count,
    make_workload,
)
from docs.tables import Row
from mtc_envs.alarm.rules import make_finite_memory_table
from mtc_envs.alarm.survey import survey
from mtc_envs.core.registry import TEAMS


def measure_adapter_rates(env_id: str, params: dict[str, Any]) -> dict[str, float]:
    """Return the rates of the three single-controller interfaces, by the headings of their columns."""
    step_count = get_step_count(env_id)
    workloads = {
        "`gym.make`": make_workload(gym.make(env_id, **params), 10 * step_count),
        "`make_vec`": make_workload(gym.make_vec(env_id, BATCH_SIZE, **params), step_count),
        "`make_vec_env`": make_workload(baselines.make_vec_env(env_id, BATCH_SIZE, 0, params), step_count),
    }
    return {name: workload.measure_rate() for name, workload in workloads.items()}


def _start_batch(env_id: str, params: dict[str, Any]) -> None:
    envs = gym.make_vec(env_id, BATCH_SIZE, **params)
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())


def benchmark_adapters() -> Iterator[Row]:
    for env_id, sizes in SIZES.items():
        for device_count, params in sizes.items():
            rates = measure_adapter_rates(env_id, params)
            row = {"environment": f"`{env_id}`", "devices": f"{device_count:,}"}
            row |= {name: format_number(rate) for name, rate in rates.items()} | {"`parallel_env`": ""}
            row["`make_vec_env`"] += f" ({rates['`make_vec_env`'] / rates['`make_vec`']:.2f})"
            if env_id in TEAMS:
                team = make_workload(mtc_envs.parallel_env(env_id, **params), select_size(50, 2))
                row["`parallel_env`"] = format_number(team.measure_rate())
            has_device_steps = env_id not in (RELAY, RANDOM_ACCESS)
            yield row | {
                "ns per device-step": format_number(1e9 / rates["`make_vec`"] / device_count) * has_device_steps,
                "MB": measure_peak_megabytes(partial(_start_batch, env_id, params)),
            }


def _measure_option_ratio(plain_env: Any, env_with_option: Any, step_count: int) -> str:
    timers = [partial(time_call, make_workload(env, step_count)) for env in (plain_env, env_with_option)]
    return f"{measure_speed_ratios(timers, 0.5)[0]:.2f}"


def benchmark_options() -> Iterator[Row]:
    """The rate with an option, as a fraction of the rate without it."""
    for env_id in SIZES:
        make_stock = partial(make_dummy_vec_env, env_id, 4)
        make_single, make_batch = partial(gym.make, env_id), partial(gym.make_vec, env_id, BATCH_SIZE)
        make_native = partial(baselines.make_vec_env, env_id, BATCH_SIZE)
        pairs = {
            "`rgb_array`, SB3's own": (make_stock(env_kwargs={"render_mode": None}), make_stock(), 1000),
            "`rgb_array`, `make_vec_env`": (make_native(), make_native(render_mode="rgb_array"), 100),
            "`step_info`, `gym.make`": (make_single(), make_single(step_info=True), 2000),
            "`step_info`, `make_vec`": (make_batch(), make_batch(step_info=True), 100),
            "`step_info`, `make_vec_env`": (make_native(), make_native(step_info=True), 50),
        }
        yield {"environment": f"`{env_id}`"} | {
            name: _measure_option_ratio(plain_env, env_with_option, select_size(step_count, step_count // 5))
            for name, (plain_env, env_with_option, step_count) in pairs.items()
        }


def benchmark_peers() -> Iterator[Row]:
    peers = {
        "CartPole, `gym.make`": (gym.make("CartPole-v1"), 5000),
        "CartPole, Gymnasium's NumPy batch": (gym.make_vec("CartPole-v1", BATCH_SIZE), 1000),
        "CartPole, Stable-Baselines3's `make_vec_env`": (make_dummy_vec_env("CartPole-v1", BATCH_SIZE), 20),
        "mobile-env, 5 users": (gym.make("mobile_env:mobile-small-central-v0"), 100),
        "mobile-env, 30 users": (gym.make("mobile_env:mobile-large-central-v0"), 20),
    }
    for name, (env, step_count) in peers.items():
        rate = make_workload(env, select_size(step_count, 2)).measure_rate()
        yield {"peer": name, "steps a second": format_number(rate)}


def benchmark_large_field() -> Iterator[Row]:
    """A field is built, and its wave run under a real and a false alarm."""
    rule = make_finite_memory_table(7)
    for device_count, field_count in ((2000, 500), (1_000_000, 1)):
        run_workload = partial(survey, rule, get_field_params(device_count), field_count)
        yield {
            "devices": f"{device_count:,}",
            "ns per device": format_number(1e9 * measure_cpu_seconds(run_workload) / field_count / device_count),
            "MB": measure_peak_megabytes(run_workload),
        }


def _run_burst(device_count: int, step_info: bool = False) -> int:
    """Run one episode without barring. Return the preambles sent, which are counted only with `step_info`."""
    env = gym.make(RANDOM_ACCESS, n_devices=device_count, step_info=step_info)
    observation, _ = env.reset(seed=0)
    action = baselines.make_policy("no_barring", RANDOM_ACCESS).predict(observation)[0]
    attempt_count, has_ended = 0, False
    while not has_ended:
        _, _, terminated, truncated, info = env.step(action)
        attempt_count, has_ended = attempt_count + int(info.get("attempts", 0)), terminated or truncated
    return attempt_count


def benchmark_large_burst() -> Iterator[Row]:
    """One random-access environment is made, reset and run to its episode's end."""
    for device_count in (30_000, 1_000_000):
        attempt_count = _run_burst(device_count, step_info=True)
        seconds = measure_cpu_seconds(partial(_run_burst, device_count), is_warm=True)
        yield {
            "devices": f"{device_count:,}",
            "attempts": f"{attempt_count:,}",
            "ns per attempt": format_number(1e9 * seconds / attempt_count),
            "MB": measure_peak_megabytes(partial(_run_burst, device_count)),
        }
