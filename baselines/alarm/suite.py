"""The baselines and agent defaults of the two alarm environments."""

from typing import Any

from baselines.agents.pretrained import Pretrained
from baselines.alarm import channel_policies, relay_policies
from baselines.alarm.delays import count_delays
from baselines.alarm.features import encode_by_hop, encode_load_levels
from baselines.alarm.genie import Genie
from baselines.alarm.protocols import measure_fields
from baselines.registry import Suite
from mtc_envs.alarm.survey import FIELD_METRICS

# On these features, a linear policy learns best in both environments.
_LINEAR_DEFAULTS = {"policy_layers": (), "value_layers": (32,), "decay": True}
_CHANNEL_DEFAULTS = _LINEAR_DEFAULTS | {
    "features": "load_levels",
    "gamma": 0.8,
    "gae_lambda": 0.8,
    "normalize_reward": True,
}
_RELAY_DEFAULTS = _LINEAR_DEFAULTS | {"features": "by_hop", "gamma": 1.0, "gae_lambda": 0.8, "ent_coef": 0.002}

_CHANNEL_AGENTS: dict[str, dict[str, Any]] = {
    "ppo": _CHANNEL_DEFAULTS
    | {"steps": 3_000_000, "n_envs": 512, "n_steps": 32, "batch_size": 4096, "n_epochs": 2, "learning_rate": 0.06},
    "a2c": _CHANNEL_DEFAULTS | {"steps": 2_000_000, "n_envs": 256, "learning_rate": 0.02},
}
_RELAY_AGENTS: dict[str, dict[str, Any]] = {
    "ppo": _RELAY_DEFAULTS
    | {"steps": 3_000_000, "n_envs": 512, "n_steps": 16, "batch_size": 2048, "n_epochs": 2, "learning_rate": 0.04},
    "a2c": _RELAY_DEFAULTS | {"steps": 2_000_000, "n_envs": 256, "learning_rate": 0.02},
    # The only reward comes at the last hop, so DQN uses 16-step returns and a small replay buffer.
    "dqn": {"features": "by_hop", "gamma": 1.0, "n_steps": 16, "buffer_size": 20_000, "decay": True}
    | {"steps": 400_000, "n_envs": 64, "batch_size": 128, "learning_rate": 3e-3}
    | {"exploration_fraction": 0.1, "exploration_final_eps": 0.01},
}

CHANNEL = Suite(
    baselines={
        "no_learning": channel_policies.NoLearning,
        "always_reserve": channel_policies.AlwaysReserve,
        "finite_memory": channel_policies.FiniteMemory,
        "infinite_memory": channel_policies.InfiniteMemory,
        "hybrid": channel_policies.Hybrid,
        "genie": Genie,
        "pretrained": Pretrained,
    },
    paper="finite_memory",
    agents=_CHANNEL_AGENTS,
    features={"load_levels": encode_load_levels},
    tally=count_delays,
    charts="baselines.alarm.charts:plot_channel_charts",
)
RELAY = Suite(
    baselines={
        "finite_memory": relay_policies.FiniteMemory,
        "latch": relay_policies.Latch,
        "counter": relay_policies.Counter,
        "bayes": relay_policies.Bayes,
        "pretrained": Pretrained,
    },
    paper="finite_memory",
    verdict="correct",
    agents=_RELAY_AGENTS,
    features={"by_hop": encode_by_hop},
    study=measure_fields,
    study_metrics=FIELD_METRICS,
    charts="baselines.alarm.charts:plot_relay_charts",
)
