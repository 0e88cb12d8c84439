"""The baselines, and the algorithms that stand alone, beside other ways to compute the same values."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import baselines
from baselines.grant.events import Events
from baselines.grant.links import learn_links
from baselines.registry import get_suite
from benchmarks.measurement import format_number, measure_cpu_seconds, measure_peak_megabytes, select_size, time_call
from benchmarks.workloads import BATCH_SIZE, GRANT, ONLINE, RANDOM_ACCESS, SIZES, ConstantPolicy
from docs.tables import Row
from mtc_envs.robot.budgets import lagrangian_bound
from mtc_envs.robot.energy import RobotEnergy
from mtc_envs.robot.hindsight import periodic_optimum
from mtc_envs.robot.parameters import EnergyParams
from tests.grant.predictor.oracles import compute_pyinform_di
from tests.robot.reference import solve_with_cvxpy

# Episodes at the small, default and large sizes, where the usual ones would take many seconds for each policy.
_EPISODE_COUNTS = {ONLINE: (128, 64, 8), RANDOM_ACCESS: (BATCH_SIZE, 64, 8)}


def _measure_episode_seconds(policy: Any, env_id: str, params: dict[str, Any], episodes: int) -> float:
    baselines.evaluate(policy, env_id, params, episodes=1)
    return measure_cpu_seconds(partial(baselines.evaluate, policy, env_id, params, episodes), is_warm=True) / episodes


def benchmark_baselines() -> Iterator[Row]:
    for env_id, sizes in SIZES.items():
        rows = {
            name: dict.fromkeys(("small", "default", "large"), "")
            for name in ("fixed actions", *get_suite(env_id).get_baselines())
        }
        episode_counts = select_size(_EPISODE_COUNTS.get(env_id, (BATCH_SIZE, BATCH_SIZE, 16)), (2, 4))
        for column, params, episodes in zip(rows["random"], sizes.values(), episode_counts, strict=False):
            constant_seconds = _measure_episode_seconds(ConstantPolicy(env_id, params), env_id, params, episodes)
            rows["fixed actions"][column] = format_number(1e3 * constant_seconds)
            for name in get_suite(env_id).get_baselines():
                if name != "pretrained" or column == "default":
                    policy = baselines.make_policy(name, env_id, params)
                    seconds = _measure_episode_seconds(policy, env_id, params, episodes)
                    rows[name][column] = f"{format_number(1e3 * seconds)} ({seconds / constant_seconds:.1f}×)"
        for name, cells in rows.items():
            yield {"environment": f"`{env_id}`", "policy": name if " " in name else f"`{name}`"} | cells


def _learn_sparse_links(packet_count: int, device_count: int) -> None:
    """Find the links among independent packets, of which there is one in every second slot on average."""
    slot_count = 2 * packet_count
    keys = np.unique(np.random.default_rng(0).integers(slot_count * device_count, size=packet_count))
    learn_links(Events.from_packets(*np.divmod(keys, device_count), slot_count, device_count, length=16), max_lag=10)


def benchmark_fitting() -> Iterator[Row]:
    for name in ("di", "logistic"):
        baselines.make_policy(name, GRANT, {"n_devices": 8})
        for device_count in select_size((32, 512), (32,)):
            seconds = time_call(partial(baselines.make_policy, name, GRANT, {"n_devices": device_count}))
            yield {"fit": f"`{name}`", "devices": f"{device_count:,}", "seconds": format_number(seconds), "MB": ""}
    _learn_sparse_links(10_000, 3000)
    cases = [(100_000, 3000), (100_000, 30_000), (1_000_000, 30_000)]
    for packet_count, device_count in select_size(cases, cases[:2]):
        run_workload = partial(_learn_sparse_links, packet_count, device_count)
        yield {
            "fit": f"`di`'s links among {packet_count:,} packets",
            "devices": f"{device_count:,}",
            "seconds": format_number(time_call(run_workload)),
            "MB": measure_peak_megabytes(run_workload),
        }


def compute_information_by_gram_matrix(events: np.ndarray) -> np.ndarray:
    """Eq. 6 in NumPy. For each k, one matrix product counts all joint patterns with the slots from k on."""
    n, devices, length = events.shape
    pairs = (2 * events[:, :, :-1] + events[:, :, 1:]).transpose(2, 1, 0)
    patterns = (pairs[:, None] == np.arange(4)[:, None, None]).astype(np.float32).reshape(length - 1, -1, n)
    counts = np.arange(n + 1)
    n_log_n = counts * np.log2(np.maximum(counts, 1))

    def compute_entropy(table: np.ndarray, *summed: int) -> np.ndarray:
        return -n_log_n[table.sum(summed, keepdims=True, dtype=np.int32) if summed else table].sum((0, 1, 2, 3))

    di = np.full((devices, devices, length - 1, length - 1), np.nan)
    for k in range(length - 1):
        joint = (patterns[k] @ patterns[k:].reshape(-1, n).T).reshape(2, 2, devices, -1, 2, 2, devices)
        table = joint.transpose(0, 1, 4, 5, 2, 3, 6).astype(np.int32, order="C")  # X_k, X_k+1, Y_j, Y_j+1, x, lag, y
        total = compute_entropy(table, 1, 2, 3) - compute_entropy(table, 1, 3) + compute_entropy(table, 3)
        total += compute_entropy(table, 0, 1) - compute_entropy(table)
        di[:, :, k, : length - 1 - k] = (total + n_log_n[n]).transpose(0, 2, 1) / n
    return di


def benchmark_information() -> Iterator[Row]:
    for shape in select_size([(200, 8, 12), (2000, 64, 12), (10_000, 128, 16)], [(200, 8, 12)]):
        events = (np.random.default_rng(0).random(shape) < 0.2).astype(np.int8)
        run_ours = partial(baselines.directed_information, events)
        start = time.process_time()
        expected = compute_information_by_gram_matrix(events)
        gram_seconds, values = time.process_time() - start, np.isfinite(expected).sum()
        if gram_seconds < 1:
            gram_seconds = measure_cpu_seconds(partial(compute_information_by_gram_matrix, events), is_warm=True)
        np.testing.assert_allclose(run_ours(), expected, atol=1e-9)
        rate, gram = values / measure_cpu_seconds(run_ours, is_warm=True), values / gram_seconds
        pyinform = 1 / measure_cpu_seconds(
            partial(compute_pyinform_di, events[:, 0, :2].astype(int), events[:, 1, :2].astype(int))
        )
        yield {
            "events, devices, L": " × ".join(f"{size:,}" for size in shape),
            "values a second": format_number(rate),
            "over NumPy": format_number(rate / gram),
            "over pyinform": format_number(rate / pyinform),
            "MB": measure_peak_megabytes(run_ours),
        }


def _simulate_conditions(params: EnergyParams) -> tuple[np.ndarray, np.ndarray]:
    """One simulated episode's energies and urgencies, as (slots, robots)."""
    hall, d = RobotEnergy(params), params.n_robots
    hall.reset(0)
    observations = np.exp([hall.step(np.zeros((1, d)))[0][0] for _ in range(params.horizon)], dtype=float)
    return 0.15 * observations[:, :d], observations[:, d : 2 * d]


def benchmark_hindsight() -> Iterator[Row]:
    cases = [(2, "aoi"), (8, "aoi"), (8, "voi"), (8, "aoii"), (64, "aoi")]
    for robots, staleness in select_size(cases, cases[:1]):
        params = EnergyParams.parse({"n_robots": robots, "staleness": staleness})
        energy, urgency = _simulate_conditions(params)
        slots, row = np.arange(params.horizon), {"robots": str(robots), "staleness": staleness}
        solvers: dict[str, Any] = {
            name: (partial(periodic_optimum, energy, urgency, window, params), (slots // window,))
            for name, window in (("static", params.horizon), ("periodic", 50), ("dynamic", 1))
        }
        solvers["with budgets"] = partial(lagrangian_bound, energy, urgency, params), (slots, True)
        for name, (run_ours, problem) in solvers.items():
            seconds, cvxpy_seconds = (
                measure_cpu_seconds(run_ours),
                measure_cpu_seconds(partial(solve_with_cvxpy, params, energy, urgency, *problem), is_warm=robots > 2),
            )
            row[name] = f"{format_number(1e6 * seconds)} ({format_number(cvxpy_seconds / seconds)}×)"
        yield row
