"""Agents trained for the tests."""

from pathlib import Path

import tests.core.guessing  # noqa: F401
from baselines.agents.settings import resolve_settings
from baselines.agents.storage import deserialize_agent, serialize_agent
from baselines.agents.training import train_agent
from baselines.task import Task

CHANNEL, RELAY, GRANT = "mtc/AlarmChannel-v0", "mtc/AlarmRelay-v0", "mtc/UplinkGrant-v0"
ENERGY, TEAM, GUESSING = "mtc/RobotEnergy-v0", "mtc/RobotTeam-v0", "Guessing-v0"
VERSION_1 = Path(__file__).parent / "version_1"


def train_on(algorithm, env_id, params=None, seed=0, classes=(), randomize=None, **settings):
    task, classes = Task.create(env_id, params, randomize=randomize), {member.__name__: member for member in classes}
    settings = resolve_settings(algorithm, task, {"checkpoints": 0} | settings, classes)
    return train_agent(algorithm, task, settings, seed, classes=classes)


def reload_agent(agent):
    return deserialize_agent(serialize_agent(agent), agent.spec.classes)


def store_agent(agent, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in serialize_agent(agent).items():
        (directory / name).write_bytes(content)
    return directory
