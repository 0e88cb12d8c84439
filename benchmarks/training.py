"""How fast PPO runs, and how soon it learns, with the shipped settings and with conventional ones."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import stable_baselines3

import baselines
from baselines.agents.agent import Agent
from baselines.agents.settings import PPO, AgentSettings, resolve_settings
from baselines.agents.training import train_agent
from baselines.agents.vec_env import NativeVecEnv
from baselines.task import Task
from benchmarks.measurement import format_number, measure_cpu_seconds, select_size
from benchmarks.workloads import SIZES, make_workload
from docs.tables import Row

SEEDS = range(3)


@dataclass(frozen=True)
class ReferenceSetup:
    """Conventional settings, and a goal where they end: `gap`, plus the return of `baseline` on the same episodes."""

    conventional: dict[str, Any]
    baseline: str | None
    gap: float
    baseline_settings: dict[str, Any] = field(default_factory=dict)
    episodes: int = 1000


_TANH = {"activation": "tanh", "policy_layers": (64, 64), "value_layers": (64, 64), "n_envs": 256, "n_steps": 32}
_ALARM = _TANH | {"batch_size": 1024, "n_epochs": 4, "learning_rate": 2e-3}
_CONTINUOUS = _TANH | {"learning_rate": 1e-3, "decay": True}
REFERENCE_SETUPS = {
    "mtc/AlarmChannel-v0": ReferenceSetup(
        _ALARM | {"steps": 500_000, "gamma": 0.8, "gae_lambda": 0.8, "normalize_reward": True},
        "finite_memory",
        441 - 446,
        {"memory": 16, "barring": True},
        episodes=512,
    ),
    "mtc/AlarmRelay-v0": ReferenceSetup(
        _ALARM | {"steps": 750_000, "gamma": 1.0, "ent_coef": 0.002}, "latch", -0.005, episodes=4000
    ),
    "mtc/UplinkGrant-v0": ReferenceSetup(
        _CONTINUOUS | {"steps": 4_000_000, "gamma": 0.0, "batch_size": 2048, "n_epochs": 3, "log_std_init": -1.5},
        None,
        340.0,
        episodes=500,
    ),
    "mtc/RobotEnergy-v0": ReferenceSetup(
        _CONTINUOUS
        | {"steps": 1_000_000, "n_envs": 128, "batch_size": 512, "n_epochs": 4, "log_std_init": -1.0}
        | {"gamma": 0.5, "gae_lambda": 0.5, "normalize_reward": True},
        "follow_last",
        (15.18 - 15.40) * 500 / 8,  # from scores to returns
        {"dual_step": 0.03},
        episodes=256,
    ),
}


class _TargetReachedError(Exception):
    """Ends a training run."""


def _measure_return(policy: Any, env_id: str) -> float:
    episodes = select_size(REFERENCE_SETUPS[env_id].episodes, 8)
    return baselines.evaluate(policy, env_id, episodes=episodes)["return"].mean()


def _measure_time_to_target(
    target_return: float, env_id: str, settings: AgentSettings, seed: int
) -> tuple[float, bool]:
    """CPU time of training up to the first of 20 checkpoints that reaches the goal, or of all of it if none does."""
    elapsed, start = 0.0, time.process_time()

    def check_target(agent: Agent, steps: int) -> None:
        nonlocal elapsed, start
        elapsed += time.process_time() - start
        if steps and _measure_return(agent, env_id) >= target_return:
            raise _TargetReachedError
        start = time.process_time()

    settings = settings.replace(**select_size({"checkpoints": 20}, {"checkpoints": 1, "steps": 1}))
    try:
        train_agent("ppo", Task.create(env_id), settings, seed, at_checkpoint=check_target)
    except _TargetReachedError:
        return elapsed, True
    return elapsed, False


def _describe_runs(seconds: float, runs: list[tuple[float, bool]]) -> str:
    return f"{seconds:.1f} ({sum(reached for _, reached in runs)} of {len(runs)} reach it)"


def benchmark_learning() -> Iterator[Row]:
    for env_id, setup in REFERENCE_SETUPS.items():
        target_return = setup.gap
        if setup.baseline is not None:
            baseline = baselines.make_policy(setup.baseline, env_id, **setup.baseline_settings)
            target_return += _measure_return(baseline, env_id)
        shipped = resolve_settings("ppo", Task.create(env_id))
        train_agent(
            "ppo", Task.create(env_id), shipped.replace(steps=1, checkpoints=0), 0
        )  # loads what torch loads lazily
        conventional_runs = [
            _measure_time_to_target(target_return, env_id, PPO.parse(setup.conventional), seed) for seed in SEEDS
        ]
        shipped_runs = [_measure_time_to_target(target_return, env_id, shipped, seed) for seed in SEEDS]
        # A run that misses the goal counts in the conventional settings' favour.
        conventional_seconds = statistics.median(seconds for seconds, _ in conventional_runs)
        shipped_seconds = statistics.median(seconds if reached else math.inf for seconds, reached in shipped_runs)
        yield {
            "environment": f"`{env_id}`",
            "return to reach": f"{target_return:.4g}",
            "conventional, s": _describe_runs(conventional_seconds, conventional_runs),
            "shipped, s": _describe_runs(shipped_seconds, shipped_runs),
            "fraction of the time": f"{shipped_seconds / conventional_seconds:.2f}",
        }


def _measure_training_rate(env_id: str, settings: AgentSettings) -> tuple[float, float]:
    """Steps per CPU second of training, and the fraction of it spent in the environment's VecEnv."""
    env_seconds, step_count, step = 0.0, 0, NativeVecEnv.step_wait

    def step_timed(venv: NativeVecEnv) -> Any:
        nonlocal env_seconds, step_count
        step_count += venv.num_envs
        env_seconds -= time.process_time()
        result = step(venv)
        env_seconds += time.process_time()
        return result

    settings = settings.replace(steps=select_size(150_000, 1), checkpoints=0)
    train_agent("ppo", Task.create(env_id), settings.replace(steps=1), 0)
    with patch.object(NativeVecEnv, "step_wait", step_timed):
        start = time.process_time()
        train_agent("ppo", Task.create(env_id), settings, 0)
        total = time.process_time() - start
    return step_count / total, env_seconds / total


def benchmark_throughput() -> Iterator[Row]:
    for env_id in SIZES:
        rollout = select_size(2048, 64)
        stock = stable_baselines3.PPO(
            "MlpPolicy", make_workload(Task.create(env_id).make_env(), 1).env, n_steps=rollout, device="cpu"
        )
        stock.set_logger(stable_baselines3.common.logger.Logger(None, []))
        row = {"environment": f"`{env_id}`", "stock": "", "conventional": ""}
        setups = {"shipped": resolve_settings("ppo", Task.create(env_id))}
        if env_id in REFERENCE_SETUPS:
            setups["conventional"] = PPO.parse(REFERENCE_SETUPS[env_id].conventional)
        for name, settings in setups.items():
            rate, env_fraction = _measure_training_rate(env_id, settings)
            row[name] = f"{format_number(rate)} ({env_fraction:.0%})"
        yield row | {"stock": format_number(rollout / measure_cpu_seconds(partial(stock.learn, rollout), is_warm=True))}
