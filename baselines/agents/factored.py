"""Per-device credit for one controller: each component of its action learns from that device's reward.

Stable-Baselines3's PPO and A2C run unchanged. The policy and the buffer here flatten (environment, device) into the
axis over which those algorithms compute advantages, probability ratios and losses.
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import nn


class FactoredPolicy(ActorCriticPolicy):
    """Has a value, a log probability and an entropy for each component of a continuous action."""

    def _build(self, lr_schedule: Any) -> None:
        (device_count,) = self.action_space.shape or ()
        self.action_dist = _FactoredGaussian(device_count)
        super()._build(lr_schedule)
        self.value_net = nn.Linear(self.value_net.in_features, device_count)
        self.init_weights(self.value_net, gain=0.01)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]


class _FactoredGaussian(DiagGaussianDistribution):
    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        return self.distribution.log_prob(actions).flatten()

    def entropy(self) -> torch.Tensor:
        return self.distribution.entropy().flatten()


class FactoredRolloutBuffer(RolloutBuffer):
    """Stores one observation for each environment, and a reward, a value and an advantage for each device."""

    _SAMPLED_ARRAYS = ("returns", "values", "log_probs", "advantages")

    def reset(self) -> None:
        super().reset()
        for name in ("rewards", "episode_starts", *self._SAMPLED_ARRAYS):
            setattr(self, name, np.zeros((self.buffer_size, self.n_envs * self.action_dim), np.float32))

    def add(self, obs: Any, action: Any, reward: Any, episode_start: Any, value: Any, log_prob: Any) -> None:
        super().add(obs, action, reward.ravel(), episode_start.repeat(self.action_dim), value, log_prob)

    def compute_returns_and_advantage(self, last_values: torch.Tensor, dones: np.ndarray) -> None:
        super().compute_returns_and_advantage(last_values, dones.repeat(self.action_dim))
        for name in self._SAMPLED_ARRAYS:
            setattr(self, name, getattr(self, name).reshape(self.buffer_size, self.n_envs, self.action_dim))


class SummedRewardVecEnv(VecEnvWrapper):
    """Keeps rewards of shape (num_envs, n_devices) in `device_rewards`, and gives other wrappers their sums."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, self.device_rewards, dones, infos = self.venv.step_wait()
        return observations, self.device_rewards.sum(axis=1), dones, infos


class DeviceRewardVecEnv(VecEnvWrapper):
    """The outermost wrapper, which returns the rewards that `source` kept. Returns end at the horizon."""

    def __init__(self, venv: VecEnv, source: SummedRewardVecEnv) -> None:
        super().__init__(venv)
        self._source = source

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, _, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            infos[index]["TimeLimit.truncated"] = False  # Stable-Baselines3 can bootstrap only a scalar reward
        return observations, self._source.device_rewards, dones, infos
