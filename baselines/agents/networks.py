"""The networks that an agent's settings describe."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from baselines.agents.settings import ActorCritic, AgentSettings, BuiltInSettings, OnPolicy
from baselines.agents.space_adapter import SpaceAdapter

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


def get_policy_arguments(
    algorithm_class: type[BaseAlgorithm], settings: AgentSettings, adapter: SpaceAdapter, overrides: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Return Stable-Baselines3's ``policy``, and its ``policy_kwargs`` with `overrides` applied."""
    prefix = "MultiInput" if isinstance(adapter.input_space, spaces.Dict) else "Mlp"
    policy: Any = next(
        (alias for alias in algorithm_class.policy_aliases if alias.startswith(prefix)), f"{prefix}Policy"
    )
    if not isinstance(settings, BuiltInSettings):
        return policy, overrides
    layers: Any = list(settings.policy_layers)
    if isinstance(settings, ActorCritic):
        layers = {"pi": layers, "vf" if isinstance(settings, OnPolicy) else "qf": list(settings.value_layers)}
    arguments = {"net_arch": layers, "activation_fn": _ACTIVATIONS[settings.activation]}
    if "optimizer_class" not in overrides:
        arguments["optimizer_class"] = torch.optim.Adam
        arguments["optimizer_kwargs"] = {"fused": True} | ({"eps": 1e-5} if isinstance(settings, OnPolicy) else {})
    if isinstance(settings, OnPolicy):
        arguments["log_std_init"] = settings.log_std_init
    return PerDevicePolicy if is_per_device(settings, adapter) else policy, arguments | overrides


def is_per_device(settings: AgentSettings, adapter: SpaceAdapter) -> bool:
    """Return whether the network is a `PerDevicePolicy`: the features have a row, and the action a part, per device."""
    input_shape, action_shape = adapter.input_space.shape or (), adapter.action_space.shape or ()
    return (
        isinstance(settings, OnPolicy)
        and settings.features != "plain"
        and (len(input_shape), len(action_shape)) == (2, 1)
        and action_shape[0] % input_shape[0] == 0
        and "features_extractor_class" not in settings.policy_kwargs
        and not {"policy", "use_sde"} & settings.algorithm_kwargs.keys()
    )


def shift_action_mean(policy: ActorCriticPolicy, offset: float) -> None:
    """Add `offset` to the biases of a policy's output layer."""
    for name, parameter in policy.action_net.named_parameters():
        if name.endswith("bias"):
            parameter.data += offset


class PerDevicePolicy(ActorCriticPolicy):
    """One small network gives every device's action from that device's row. The critic averages over the devices."""

    def _build_mlp_extractor(self) -> None:
        layers = self.net_arch if isinstance(self.net_arch, dict) else {"pi": self.net_arch, "vf": self.net_arch}
        self.mlp_extractor = _PerDeviceExtractor(self.observation_space, layers, self.activation_fn)  # type: ignore[assignment]

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        dense_head: Any = self.action_net
        head = nn.Linear(dense_head.in_features, dense_head.out_features // (self.observation_space.shape or ())[0])
        self.init_weights(head, gain=0.01)
        self.action_net = nn.Sequential(head, nn.Flatten())
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]


class _PerDeviceExtractor(nn.Module):
    def __init__(self, input_space: Any, layers: Any, activation: type[nn.Module]) -> None:
        super().__init__()
        self._input_shape, width = input_space.shape, input_space.shape[1]
        self.actor = nn.Sequential(*create_mlp(width, 0, layers["pi"], activation))
        self.critic = nn.Sequential(*create_mlp(width, 0, layers["vf"], activation))
        self.latent_dim_pi, self.latent_dim_vf = [width, *layers["pi"]][-1], [width, *layers["vf"]][-1]

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: torch.Tensor) -> torch.Tensor:
        return self.actor(features.reshape(-1, *self._input_shape))

    def forward_critic(self, features: torch.Tensor) -> torch.Tensor:
        return self.critic(features.reshape(-1, *self._input_shape)).mean(1)
