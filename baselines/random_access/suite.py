"""The baselines and agent defaults of ``mtc/RandomAccess-v0``."""

from typing import Any

import numpy as np

from baselines.agents.pretrained import Pretrained
from baselines.random_access import backlog, features, forecast, policies
from baselines.registry import Suite

_DEFAULTS = {"features": "log_demand", "shaping": "throughput", "normalize_reward": True, "gamma": 0.8, "decay": True}
_ON_POLICY_DEFAULTS = _DEFAULTS | {"actions": "log_scale", "log_std_init": -2, "gae_lambda": 0.8, "n_envs": 128}
_ON_POLICY_DEFAULTS |= {"policy_layers": (32, 32), "value_layers": (32, 32), "steps": 700_000}
_AGENTS: dict[str, dict[str, Any]] = {
    "ppo": _ON_POLICY_DEFAULTS
    | {"frame_stack": 4, "n_steps": 16, "batch_size": 1024, "n_epochs": 3, "learning_rate": 3e-3},
    "a2c": _ON_POLICY_DEFAULTS | {"actions": "factor_only", "steps": 300_000, "n_envs": 64, "learning_rate": 5e-3},
    "dqn": _DEFAULTS | {"actions": "factor_only", "steps": 128_000, "n_envs": 64, "n_steps": 3, "learning_rate": 3e-3},
}


def sum_time_series(simulator: Any) -> dict[str, np.ndarray]:
    """Return a finished batch's delay histogram and, by step, its sums over the episodes that were running."""
    state, params = simulator.state, simulator.params
    running_mask = np.arange(params.horizon) < state.cells["step_count"][:, None]
    sums = {
        name: (state.histories[name] * running_mask).sum(axis=0, dtype=float) for name in state.histories.dtype.names
    }
    return sums | {
        "running_episodes": running_mask.sum(axis=0),
        "delays": state.delay_histograms.sum(axis=(0, 1), dtype=np.int64),
        "devices": state.cells["device_count"].sum(keepdims=True),
    }


RANDOM_ACCESS = Suite(
    baselines={
        "no_barring": policies.NoBarring,
        "static": policies.StaticBarring,
        "filter": policies.OccupancyFilter,
        "inverse_demand": policies.InverseDemand,
        "backlog": backlog.BacklogControl,
        "forecast": forecast.ForecastControl,
        "genie": backlog.Genie,
        "pretrained": Pretrained,
    },
    paper="static",
    agents=_AGENTS,
    features={"log_demand": features.encode_log_demand},
    training_rewards={"throughput": features.compute_throughput_reward},
    action_maps=features.ACTION_MAPS,
    tally=sum_time_series,
    charts="baselines.random_access.charts:plot_charts",
)
