"""PPO for continuous actions in one file, in the style of CleanRL. Run it with `mtc run cleanrl_ppo.yaml`."""

import torch
from gymnasium.spaces import Box
from torch import nn
from torch.distributions import Normal

import baselines


def make_network(input_size, output_size, output_gain):
    layers = [nn.Linear(input_size, 64), nn.Linear(64, 64), nn.Linear(64, output_size)]
    for layer, gain in zip(layers, [2**0.5, 2**0.5, output_gain], strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class PPO(nn.Module, baselines.Learner):  # nn.Module provides state_dict and load_state_dict
    def __init__(self, observation_space, action_space, learning_rate=1e-3, gamma=0.9, n_steps=16, n_epochs=2):
        super().__init__()
        if not isinstance(action_space, Box):
            raise baselines.IncompatiblePolicyError("this PPO needs continuous actions")
        self.learning_rate, self.gamma, self.n_steps, self.n_epochs = learning_rate, gamma, n_steps, n_epochs
        self.actor = make_network(observation_space.shape[0], action_space.shape[0], 0.01)
        self.critic = make_network(observation_space.shape[0], 1, 1.0)
        self.log_std = nn.Parameter(torch.full(action_space.shape, -1.0))

    def get_distribution(self, observations):
        return Normal(self.actor(observations), self.log_std.exp())

    @torch.no_grad()
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        distribution = self.get_distribution(torch.as_tensor(observation))
        return (distribution.mean if deterministic else distribution.sample()).clamp(-1, 1).numpy(), None

    def learn(self, envs, steps, callback):
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate, eps=1e-5)
        self.observations, self.has_ended = torch.as_tensor(envs.reset()[0]), torch.zeros(envs.num_envs, dtype=bool)
        rollout_size = self.n_steps * envs.num_envs
        for steps_done in range(0, steps, rollout_size):
            optimizer.param_groups[0]["lr"] = self.learning_rate * (1 - steps_done / steps)
            rollout = self.collect_rollout(envs)
            for _ in range(self.n_epochs):
                for indices in torch.randperm(len(rollout[0])).chunk(4):
                    loss = self.compute_loss(*(values[indices] for values in rollout))
                    optimizer.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(self.parameters(), 0.5)
                    optimizer.step()
            callback(steps_done + rollout_size, loss=loss.item())

    @torch.no_grad()
    def collect_rollout(self, envs, gae_lambda=0.95):
        transitions, samples, advantages = [], [], 0
        for _ in range(self.n_steps):
            observations, is_valid = self.observations, ~self.has_ended  # the step after an episode's end only resets
            distribution = self.get_distribution(observations)
            actions = distribution.sample()
            self.observations, rewards, terminated, truncated = map(torch.as_tensor, envs.step(actions.numpy())[:4])
            self.has_ended = terminated | truncated
            targets = rewards.float() + self.gamma * ~terminated * self.critic(self.observations)[:, 0]
            log_probs = distribution.log_prob(actions).sum(1)
            transitions.append((observations, actions, log_probs, targets, self.has_ended, is_valid))
        for observations, actions, log_probs, targets, has_ended, is_valid in reversed(transitions):
            values = self.critic(observations)[:, 0]
            advantages = targets - values + self.gamma * gae_lambda * ~has_ended * advantages
            columns = observations, actions, log_probs, advantages, advantages + values
            samples.append([column[is_valid] for column in columns])
        return [torch.cat(column) for column in zip(*samples, strict=True)]

    def compute_loss(self, observations, actions, log_probs, advantages, returns):
        ratio = (self.get_distribution(observations).log_prob(actions).sum(1) - log_probs).exp()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        policy_loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        return policy_loss + 0.5 * (self.critic(observations)[:, 0] - returns).square().mean()
