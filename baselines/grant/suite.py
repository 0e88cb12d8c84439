"""The baselines, agent defaults and figures of the grant environments."""

from typing import Any

import numpy as np

from baselines.agents.pretrained import Pretrained
from baselines.grant.auction import compute_auction_rewards, compute_device_rewards
from baselines.grant.genie import Genie
from baselines.grant.logistic import Logistic
from baselines.grant.network import QueueNetwork
from baselines.grant.online.directed_information import OnlineDirectedInformation
from baselines.grant.online.logistic import OnlineLogistic
from baselines.grant.online.network import OnlineNetwork
from baselines.grant.online.rules import Counts, OnlineCalendar, OnlineRoundRobin
from baselines.grant.policies import CalendarPolicy, DirectedInformation, RandomAccess, RoundRobin
from baselines.registry import Suite
from mtc_envs.grant.parameters import CellParams
from mtc_envs.grant.simulator import CellSimulator


def tally_latencies(simulator: CellSimulator[Any]) -> dict[str, np.ndarray]:
    """Return a finished batch's numbers of delivered packets by latency, and its number of missed packets."""
    state = simulator.cell_state
    return {"latency_counts": state.latency_counts.sum(axis=0), "missed": state.cells["missed"].sum(keepdims=True)}


_AUCTION_Q = "baselines.grant.q_learning:AuctionQ"  # a reference, since that module loads torch
_CREDIT_ASSIGNMENTS = {"auction": compute_auction_rewards, "per_device": compute_device_rewards}

# gamma is 0 because a grant is rewarded in its own slot.
_LINEAR = {"gamma": 0.0, "decay": True, "policy_layers": ()}
_ON_POLICY = _LINEAR | {"shaping": "auction", "steps": 1_000_000, "n_envs": 256, "value_layers": ()}
_ON_POLICY |= {"log_std_init": -2.3}
_OFF_POLICY = {"gamma": 0.0, "decay": True, "n_envs": 32, "steps": 200_000, "buffer_size": 100_000}

_AGENT_SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": _ON_POLICY | {"n_steps": 16, "batch_size": 1024, "n_epochs": 1, "learning_rate": 3e-3},
    "a2c": _ON_POLICY | {"n_steps": 4, "learning_rate": 3e-3},
    "sac": _OFF_POLICY | {"ent_coef": 0.005},
    "td3": _OFF_POLICY
    | {"steps": 300_000, "n_envs": 64, "batch_size": 128, "learning_starts": 20_000, "policy_layers": ()}
    | {"action_noise": 0.7, "target_policy_noise": 0.0},
    _AUCTION_Q: {"shaping": "per_device", "steps": 2_500_000, "n_envs": 512}
    | {"layers": (128,), "batch_size": 512, "buffer_size": 6_400_000},
}
# The cell's summed reward is a noisier signal for each score, so it needs more steps and wider exploration.
_SUMMED_REWARD = {"steps": 3_000_000, "value_layers": (32,), "log_std_init": -1.0}
_SUMMED_REWARD_SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": _SUMMED_REWARD | {"n_steps": 64, "batch_size": 4096, "n_epochs": 2, "learning_rate": 6e-3},
    "a2c": _SUMMED_REWARD | {"n_steps": 8},
}


def adjust_agent_settings(algorithm: str, settings: Any, params: CellParams) -> dict[str, Any]:
    """Start an auction's scores just below `grant_threshold`, or return the defaults for the summed reward."""
    if algorithm not in _SUMMED_REWARD_SETTINGS:
        return {}
    if settings.shaping == "auction":
        return {"mean_init": round(params.grant_threshold - 0.05, 6)}
    return _SUMMED_REWARD_SETTINGS[algorithm]


GRANT = Suite(
    baselines={
        "random_access": RandomAccess,
        "round_robin": RoundRobin,
        "calendar": CalendarPolicy,
        "di": DirectedInformation,
        "logistic": Logistic,
        "network": QueueNetwork,
        "genie": Genie,
        "pretrained": Pretrained,
    },
    paper="di",
    agents=_AGENT_SETTINGS,
    adjust_agent=adjust_agent_settings,
    credit_assignments=_CREDIT_ASSIGNMENTS,
    tally=tally_latencies,
    charts="baselines.grant.charts:draw_charts",
)

_SHARED = {"shared": True, "shaping": "auction", "normalize_observation": True, "decay": True, "gamma": 0.85}
_SHARED |= {"policy_layers": (32, 16), "value_layers": (32, 16)}
_SHARED_ON_POLICY = _SHARED | {"steps": 2_000_000, "n_envs": 16, "gae_lambda": 0.7, "log_std_init": -1.8}
_SHARED_ON_POLICY |= {"ent_coef": 0.007}
_ONLINE_AGENT_SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": _SHARED_ON_POLICY | {"n_steps": 32, "batch_size": 2048, "n_epochs": 2, "learning_rate": 6e-3},
    "a2c": _SHARED_ON_POLICY | {"learning_rate": 4e-3},
    "sac": _SHARED | {"n_envs": 4, "steps": 300_000, "ent_coef": 0.005},
    "td3": _SHARED | {"n_envs": 4, "steps": 300_000},
    _AUCTION_Q: {"shared": True, "frame_stack": 4, "steps": 4_000_000, "n_envs": 16}
    | {"gamma": 0.85, "learning_rate": 5e-3},
}

ONLINE = Suite(
    baselines={
        "random_access": RandomAccess,
        "round_robin": OnlineRoundRobin,
        "calendar": OnlineCalendar,
        "di": OnlineDirectedInformation,
        "counts": Counts,
        "logistic": OnlineLogistic,
        "network": OnlineNetwork,
        "genie": Genie,
        "pretrained": Pretrained,
    },
    paper="di",
    agents=_ONLINE_AGENT_SETTINGS,
    credit_assignments=_CREDIT_ASSIGNMENTS,
    tally=tally_latencies,
    charts="baselines.grant.charts:draw_charts",
)
