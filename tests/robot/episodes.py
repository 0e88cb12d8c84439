"""Episodes of the environments that ``gym.make`` returns."""

import gymnasium as gym
import numpy as np

import mtc_envs  # noqa: F401

ENERGY, TEAM, BATTERY = "mtc/RobotEnergy-v0", "mtc/RobotTeam-v0", "mtc/RobotBattery-v0"


def make_started_env(env_id=ENERGY, seed=0, **params):
    env = gym.make(env_id, **params).unwrapped
    env.reset(seed=seed)
    return env


def get_conditions(env):
    """Return energy, success and urgency of the episode, each (slots, robots)."""
    return [part[0] for part in env.simulator.get_conditions()]


def sample_actions(env, seed=0):
    return np.random.default_rng(seed).uniform(-1.2, 1.2, (env.params.horizon, env.params.n_robots))


def run_episode(env, actions):
    """Return the observations, rewards and final metrics."""
    observations, rewards, _, _, infos = zip(*map(env.step, actions), strict=True)
    return np.array(observations), np.array(rewards), infos[-1]["metrics"]


def record_batch(num_envs, policy=None, **params):
    """Run one episode in each battery environment, and return the steps as (slots, num_envs, ...) and the metrics.

    `policy` is a baseline or a function of the actions' shape. By default actions are random.
    """
    envs, rng, state, steps = (
        gym.make_vec(BATTERY, num_envs, step_info=True, **params),
        np.random.default_rng(0),
        None,
        [],
    )
    observations, _ = envs.reset(seed=0)
    for _ in range(params["horizon"]):
        if hasattr(policy, "predict"):
            actions, state = policy.predict(observations, state)
        else:
            actions = policy(envs.action_space.shape) if policy else rng.uniform(-1, 1, envs.action_space.shape)
        observations, rewards, _, _, info = envs.step(actions)
        metrics = info.pop("metrics", None)
        steps.append(info | {name: info[name] == 1 for name in ("sent", "delivered")})
        steps[-1] |= {"action": actions, "observation": observations, "reward": rewards}
    return {name: np.array([step[name] for step in steps]) for name in steps[0] if name[0] != "_"}, metrics
