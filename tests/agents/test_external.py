"""Users' own Gymnasium environments: each is evaluated correctly, or rejected with the cause."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import baselines
from baselines.agents.settings import resolve_settings
from baselines.task import Task

BOX, DISCRETE = spaces.Box(0, 1, (2,)), spaces.Discrete(2)


class StrictEnv(gym.Env):
    """Three steps, with a reward of one for each action that lies in its space."""

    open_count = 0

    def __init__(self, observation_space=BOX, action_space=DISCRETE, metrics=None):
        self.observation_space, self.action_space, self.metrics = observation_space, action_space, metrics
        StrictEnv.open_count += 1

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action in self.action_space)
        return self.observation_space.sample(), reward, self.steps == 3, False, {"metrics": self.metrics}

    def close(self):
        StrictEnv.open_count -= 1


gym.register("StrictEnv-v0", StrictEnv, disable_env_checker=True)

UNTRAINABLE = [
    {"observation_space": spaces.Tuple([DISCRETE, BOX])},
    {"observation_space": spaces.Dict(outer=spaces.Dict(inner=BOX))},
    {"observation_space": spaces.Discrete(3, start=2)},
    {"observation_space": spaces.Text(4)},
    {"observation_space": spaces.Sequence(DISCRETE)},
    {"observation_space": spaces.Box(0, 1, ())},
    {"action_space": spaces.Dict(discrete=DISCRETE, box=BOX)},
    {"action_space": spaces.Tuple([DISCRETE, DISCRETE, DISCRETE])},
    {"action_space": spaces.MultiDiscrete([2, 3], start=[1, 1])},
    {"action_space": spaces.MultiDiscrete([[2, 3], [2, 2]])},
    {"action_space": spaces.MultiBinary([2, 2])},
    {"action_space": spaces.Box(-np.inf, np.inf, (2,))},
    {"action_space": spaces.Box(0, 5, (2,), int)},
]


@pytest.mark.parametrize("params", UNTRAINABLE, ids=str)
def test_random_supports_any_spaces_and_agents_reject_unsupported_ones(params):
    assert list(baselines.evaluate("random", "StrictEnv-v0", params, episodes=2)["return"]) == [3, 3]
    env = gym.make("StrictEnv-v0", **params)
    assert baselines.make_policy("random", "StrictEnv-v0", params).predict(env.reset()[0])[0] in env.action_space
    with pytest.raises(ValueError, match="no agent can"):
        resolve_settings("ppo", Task.create("StrictEnv-v0", params))


def test_reported_metrics_never_replace_the_evaluations_columns():
    metrics = {"return": 7, "episode": 9, "won": np.True_, "note": "text"}
    table = baselines.evaluate("random", "StrictEnv-v0", {"metrics": metrics}, episodes=1)
    assert table.iloc[0].to_dict() == {"episode": 0, "return": 3, "reported_return": 7, "reported_episode": 9, "won": 1}


def test_evaluation_closes_the_environments_that_it_opens():
    before = StrictEnv.open_count
    baselines.evaluate("random", "StrictEnv-v0", episodes=70)
    assert StrictEnv.open_count == before
