"""Agents that ship with the package, and agents as the first release stored them."""

import numpy as np
import pytest

import baselines
from baselines.registry import SUITES, get_suite
from tests.agents.sample_agents import VERSION_1, reload_agent

NATIVE_IDS = [env_id for env_id in SUITES if env_id.startswith("mtc/")]


@pytest.mark.parametrize("directory", sorted(VERSION_1.iterdir()), ids=lambda directory: directory.name)
def test_an_agent_of_format_version_1_acts_as_it_did_when_stored(directory):
    expected = np.load(directory / "expected.npz")
    agent = baselines.load_policy(directory)
    for policy in (agent, reload_agent(agent)):  # the second is stored in the current format
        np.testing.assert_allclose(policy.predict(expected["observations"])[0], expected["actions"], atol=1e-5)


@pytest.mark.parametrize(
    "env_id",
    [
        env_id
        for env_id in NATIVE_IDS
        if env_id not in ("mtc/RobotTeam-v0", "mtc/RandomAccess-v0", "mtc/UplinkGrantOnline-v0")
    ],
)
def test_a_pretrained_agent_beats_the_papers_algorithm_on_new_episodes(env_id):
    params = baselines.make_policy("pretrained", env_id).agent.params
    agent_table, paper_table = (
        baselines.evaluate(name, env_id, params, 300, 7) for name in ("pretrained", get_suite(env_id).paper)
    )
    gain = agent_table["return"] - paper_table["return"]
    assert gain.mean() > 3 * gain.sem()


def test_the_coupled_robots_pretrained_agent_beats_random_at_other_team_sizes():
    for n_robots in (3, 8):
        agent_table, random_table = (
            baselines.evaluate(name, "mtc/RobotTeam-v0", {"n_robots": n_robots}, 20)
            for name in ("pretrained", "random")
        )
        assert (agent_table["score"] < random_table["score"]).all()


def test_a_pretrained_agent_rejects_observations_of_another_size():
    with pytest.raises(ValueError, match="pretrained: this agent was trained on"):
        baselines.make_policy("pretrained", "mtc/UplinkGrant-v0", {"n_devices": 8})
