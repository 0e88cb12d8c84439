"""The robot environments' baselines and agent defaults."""

from typing import Any

from baselines.agents.pretrained import Pretrained
from baselines.registry import ActionDecoder, Suite
from baselines.robot.battery_features import (
    compute_battery_features,
    decode_index_prices,
    decode_lyapunov_prices,
    decode_priority_index_prices,
)
from baselines.robot.battery_history import aggregate_history
from baselines.robot.battery_omd import BatteryOmd
from baselines.robot.battery_policies import BatteryHindsight, Index, Lyapunov, Periodic, PriorityIndex, Threshold
from baselines.robot.energy_policies import (
    Fixed,
    FollowLast,
    Hindsight,
    Omd,
    PricedFollowLast,
    PricedFollowLeader,
    PrimalDual,
)
from baselines.robot.features import compute_per_robot_features, compute_soft_budget, compute_team_features
from baselines.robot.regret import aggregate_curves
from baselines.robot.team_policies import IndependentOmd, LocalToll, Nash, SocialOptimum, TeamFollowLast

# Rates do not affect the next slot's conditions, so the discount is zero.
_MYOPIC = {"gamma": 0.0, "decay": True}
_ON_POLICY = _MYOPIC | {"steps": 1_000_000, "n_envs": 128, "log_std_init": -1.5, "normalize_reward": True}
_PPO = _ON_POLICY | {"n_steps": 16, "batch_size": 512, "n_epochs": 2, "learning_rate": 5e-3}
_A2C = _ON_POLICY | {"n_steps": 4, "learning_rate": 3e-3}
_OFF_POLICY = _MYOPIC | {"n_envs": 32, "steps": 150_000, "learning_rate": 2e-3}
_PER_ROBOT = {"features": "per_robot", "shaping": "soft_budget", "policy_layers": (16, 16), "value_layers": (16, 16)}
_TEAM_ROWS = {"features": "per_robot", "policy_layers": (16, 16), "value_layers": (16, 16)}

_ENERGY_AGENTS: dict[str, dict[str, Any]] = {
    "ppo": _PPO | _PER_ROBOT,
    "a2c": _A2C | _PER_ROBOT,
    "sac": _OFF_POLICY | {"ent_coef": 0.005},
    "td3": _OFF_POLICY,
}
_TEAM_AGENTS: dict[str, dict[str, Any]] = {
    "ppo": _PPO | _TEAM_ROWS | {"steps": 500_000},
    "a2c": _A2C | _TEAM_ROWS,
    "sac": _OFF_POLICY | {"ent_coef": 0.005},
    "td3": _OFF_POLICY,
}
# The cost of energy use is delayed and shared, so a lower gamma, gae_lambda or team_weight makes a good rule worse.
_BATTERY_PPO = (
    {"shared": True, "team_weight": 0.6, "features": "log_state", "actions": "priority_index"}
    | {"policy_layers": (32, 32), "value_layers": (32, 32), "log_std_init": -1.8, "normalize_reward": True}
    | {"steps": 4_000_000, "n_envs": 64, "n_steps": 100, "batch_size": 6400, "n_epochs": 3}
    | {"gamma": 0.999, "gae_lambda": 0.99, "learning_rate": 1e-3, "decay": True}
)

_SHORT_ROLLOUTS = {
    "team_weight": 0.0,
    "steps": 2_000_000,
    "n_envs": 128,
    "n_steps": 16,
    "batch_size": 2048,
    "n_epochs": 2,
} | {"gamma": 0.995, "gae_lambda": 0.95, "learning_rate": 5e-3, "log_std_init": -1.4, "ent_coef": 0.004}


def adjust_battery_settings(algorithm: str, settings: Any, params: Any) -> dict[str, Any]:
    """With a weak rule or none to start from, PPO learns faster from short rollouts and each robot's own reward."""
    return _SHORT_ROLLOUTS if algorithm == "ppo" and settings.actions in ("plain", "lyapunov") else {}


ENERGY = Suite(
    baselines={
        "fixed": Fixed,
        "omd": Omd,
        "primal_dual": PrimalDual,
        "follow_last": FollowLast,
        "priced_follow_last": PricedFollowLast,
        "priced_follow_leader": PricedFollowLeader,
        "hindsight": Hindsight,
        "pretrained": Pretrained,
    },
    paper="omd",
    verdict="score",
    agents=_ENERGY_AGENTS,
    features={"per_robot": compute_per_robot_features},
    potentials={"soft_budget": compute_soft_budget},
    tally=aggregate_curves,
    charts="baselines.robot.charts:make_energy_charts",
)

TEAM = Suite(
    baselines={
        "fixed": Fixed,
        "omd": IndependentOmd,
        "local_toll": LocalToll,
        "follow_last": TeamFollowLast,
        "nash": Nash,
        "social_optimum": SocialOptimum,
        "pretrained": Pretrained,
    },
    paper="omd",
    verdict="score",
    agents=_TEAM_AGENTS,
    features={"per_robot": compute_team_features},
    charts="baselines.robot.charts:make_team_charts",
)

BATTERY = Suite(
    baselines={
        "periodic": Periodic,
        "threshold": Threshold,
        "omd": BatteryOmd,
        "lyapunov": Lyapunov,
        "index": Index,
        "priority_index": PriorityIndex,
        "hindsight": BatteryHindsight,
        "pretrained": Pretrained,
    },
    paper="omd",
    verdict="score",
    agents={"ppo": _BATTERY_PPO},
    adjust_agent=adjust_battery_settings,
    features={"log_state": compute_battery_features},
    action_decoders={
        "index": ActionDecoder(1, decode_index_prices),
        "priority_index": ActionDecoder(1, decode_priority_index_prices),
        "lyapunov": ActionDecoder(1, decode_lyapunov_prices),
    },
    tally=aggregate_history,
    charts="baselines.robot.battery_charts:make_battery_charts",
)
