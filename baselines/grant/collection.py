"""Collecting the packets that a base station receives in a simulated cell, from its observations alone.

Random access collapses in a crowded cell, so a log without grants lacks most event packets. Every grant is therefore
used: first for the devices that a policy requests, and then for devices drawn at random.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from baselines.policy import Policy
from baselines.task import Task
from mtc_envs.core.parameters import Checked
from mtc_envs.core.simulator import Simulator
from mtc_envs.grant import observation_parts

MAX_LOGGED_SLOTS = 200_000

_MAX_LOG_BYTES = 2**30
_MAX_DRAWS = 100


class CollectionSettings(Checked):
    episodes: int = Field(100, ge=1, le=100_000, description="Episodes whose received packets are used for fitting")


class CollectedPackets(NamedTuple):
    """The result of `collect_packets`."""

    received: Any  # a SciPy COO array (episodes, slots, devices): whether a packet of that slot was received
    backlog_probability: float  # the fraction of the random grants that carried a packet; 0 if there were none


def collect_packets(
    task: Task,
    episodes: int,
    seed: int,
    policy: Policy | None = None,
    on_observations: Callable[[np.ndarray], None] | None = None,
    max_slots: int = MAX_LOGGED_SLOTS,
) -> CollectedPackets:
    """Run fitting episodes under the grants of `policy`, if any, and give the unused grants to random devices.

    The log's size and `max_slots` limit `episodes` and their length. `on_observations` gets each slot's observations.
    """
    from scipy import sparse

    horizon = min(task.params.horizon, MAX_LOGGED_SLOTS, max_slots)
    max_episodes = _MAX_LOG_BYTES // (horizon * task.params.n_devices)
    episodes = max(min(episodes, max_slots // horizon, max_episodes, task.get_max_batch_size(_MAX_LOG_BYTES)), 1)
    params, rng = task.params, np.random.default_rng(seed)
    simulators, observations = _start_episodes(task.for_purpose("fitting"), episodes, horizon, seed)
    deadline, parts = params.deadline, observation_parts(params)
    packets = []  # the coordinates of `received`, in batches
    state = policy.remember(observations) if policy else ()
    requested, random_count, wasted_count = np.zeros((episodes, params.n_devices), bool), 0, 0
    for slot in range(horizon):
        if on_observations:
            on_observations(observations)
        # The oldest column of `seen` is final: such a packet has been received or dropped.
        is_received = observations[:, parts.seen][:, deadline - 1 :: deadline] > 0
        episode_indices, devices = np.divmod(np.flatnonzero(is_received), params.n_devices)
        packets.append(np.array([episode_indices, np.full_like(devices, slot - deadline), devices], np.int32))
        actions = rng.uniform(-0.9, -0.1, requested.shape)
        if policy:
            scores = policy.act(observations, state)
            requested = scores > np.float32(task.params.grant_threshold)
            actions = np.where(requested, (1 + scores) / 2, actions)
        pairs = zip(simulators, np.array_split(actions, len(simulators)), strict=True)
        batches = [simulator.step(part)[0] for simulator, part in pairs]
        observations = np.concatenate(batches) if len(batches) > 1 else batches[0]
        random_count += int(np.maximum(min(params.n_grants, params.n_devices) - requested.sum(axis=1), 0).sum())
        wasted_count += int(np.count_nonzero(observations[:, parts.wasted][~requested]))
    episode_indices, devices, ages = np.nonzero(observations[:, parts.seen].reshape(episodes, -1, deadline))
    coordinates = np.hstack([*packets, np.array([episode_indices, horizon - 1 - ages, devices], np.int32)])
    coordinates, shape = coordinates[:, coordinates[1] >= 0], (episodes, horizon, params.n_devices)
    received = sparse.coo_array((np.ones(coordinates.shape[1], bool), tuple(coordinates)), shape)
    received.sum_duplicates()  # sorts
    return CollectedPackets(received, (random_count - wasted_count) / max(random_count, 1))


def _start_episodes(task: Task, episodes: int, horizon: int, seed: int) -> tuple[list[Simulator[Any]], np.ndarray]:
    """Return a simulator for each draw of the task's ``randomize``, or a single one, and all first observations."""
    simulators, observations = [], []
    for index, offsets in enumerate(
        np.array_split(range(episodes), min(episodes, _MAX_DRAWS) if task.randomize else 1)
    ):
        params = task.draw(seed, index).params.model_copy(update={"horizon": horizon, "grant_threshold": -1.0})
        simulators.append(Task(task.env_id, params).make_simulator(len(offsets)))
        observations.append(simulators[-1].reset(seed + int(offsets[0])))
    return simulators, np.concatenate(observations)


def add_backlog(probability: np.ndarray, backlog_probability: float) -> np.ndarray:
    """Return the probability that a grant is used: by a new packet, with `probability`, or by a queued one."""
    return probability + (1 - probability) * backlog_probability
