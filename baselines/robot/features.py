"""The agents' input features and reward shaping in the rate-control environments."""

import numpy as np

from mtc_envs.robot.parameters import EnergyParams
from mtc_envs.robot.team import ROBOT_OBSERVATION_SIZE

_BLOCK_COUNT = 5
OVERDRAFT_OFFSET = 2.5  # the scaled overdraft at which `soft_budget` charges ρ/2 in the first slot


def split_observations(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the blocks as (block, batch, robot), and the elapsed fraction as (batch, 1)."""
    return observations[:, :-1].reshape(len(observations), _BLOCK_COUNT, -1).swapaxes(0, 1), observations[:, -1:]


def compute_per_robot_features(observations: np.ndarray) -> np.ndarray:
    """Return a row for each robot: its conditions, its overdraft on two scales, the time, and the mean demand."""
    (log_energy, log_urgency, *log_means, overdraft), progress = split_observations(observations)
    demand = (log_urgency - log_energy).mean(axis=1, keepdims=True)
    overdraft_per_time = np.tanh(overdraft / (1.05 - progress) / 2)
    columns = log_energy, log_urgency, *log_means, overdraft_per_time, np.tanh(4 * overdraft), 2 * progress - 1, demand
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)


def compute_team_features(observations: np.ndarray) -> np.ndarray:
    """Return a row for each robot of ``mtc/RobotTeam-v0``, from that robot's own observation alone."""
    robots = observations.reshape(len(observations), -1, ROBOT_OBSERVATION_SIZE)
    log_energy, log_urgency, _, log_mean_urgency, collision_prob, progress = np.moveaxis(robots, 2, 0)
    columns = log_energy, log_urgency, log_mean_urgency, collision_prob, progress == 0
    return np.stack(columns, axis=-1, dtype=np.float32)


def compute_soft_budget(observations: np.ndarray, params: EnergyParams) -> np.ndarray:
    """Return a potential that replaces the fit so far by a smooth forecast of the final fit. It ends at zero.

    The reward charges ρ for energy while a robot is overdrawn and nothing otherwise, though only the final overdraft
    counts. Under this potential the charge rises smoothly with the overdraft, and more steeply near the horizon.
    """
    blocks, progress = split_observations(observations.astype(float))
    overdraft, remaining = blocks[-1], 1 - progress
    width = np.sqrt(remaining) + 1e-12
    forecast = width * np.logaddexp(0, (overdraft - OVERDRAFT_OFFSET * remaining) / width)
    unit = 0.1 * params.horizon * params.budget_mw
    return params.fit_penalty * unit * (np.maximum(overdraft, 0) - forecast).mean(axis=1)
