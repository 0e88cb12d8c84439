"""Converting any relay policy to a lookup table, and measuring that table's effect on the whole field."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from baselines.alarm.relay_policies import TablePolicy
from baselines.compatibility import adapt_policy
from baselines.policy import Baseline, Oracle, Predictor
from baselines.registry import SUITES, make_policy
from baselines.task import Task
from mtc_envs.alarm.relay import MAX_OBSERVED_HOP, RelayParams, encode_observation
from mtc_envs.alarm.survey import FIELD_METRICS, survey_rules
from mtc_envs.alarm.table import RelayTable

_ENV_ID = "mtc/AlarmRelay-v0"
_BATCH_SIZE = 8192


class NoTableError(ValueError):
    """The policy's action is not a function of one device's observation."""


def tabulate(policy: str | Predictor, params: Mapping[str, Any] | None = None) -> RelayTable:
    """Evaluate a policy for ``mtc/AlarmRelay-v0`` on every combination of hop, received message and signal.

    Args:
        policy: A baseline, a baseline's name, a loaded agent, or any object with ``predict``.
        params: The environment's parameters. By default, those of a baseline or of an agent's training.

    Returns:
        The policy as a lookup table.

    Raises:
        NoTableError: The policy is stateful or stochastic, or reads the hidden state.
        ValueError: The policy is for another environment or another `memory`, or its actions are not K bits.
    """
    if isinstance(policy, str):
        return tabulate(make_policy(policy, _ENV_ID, params))
    task: Any = policy.task if isinstance(policy, Baseline) else policy  # an agent also has `env_id` and `params`
    env_id = getattr(task, "env_id", None)
    if env_id != _ENV_ID and env_id in SUITES:
        raise ValueError(f"only a policy for {_ENV_ID} has a table, and this one is for {env_id}")
    parsed = RelayParams.parse(task.params if params is None and env_id == _ENV_ID else params)
    if isinstance(policy, Oracle):
        raise NoTableError("an oracle reads the hidden state, so it has no table")
    shape = getattr(getattr(policy, "observation_space", None), "shape", (parsed.memory + 4,))
    if shape != (parsed.memory + 4,):
        raise ValueError(
            f"the policy takes observations of shape {shape}, which memory={parsed.memory} does not give: "
            "pass the params of its environment"
        )
    if getattr(policy, "requires_wrap_env", False):
        raise NoTableError("the agent acts through wrappers, so it has no table")
    if isinstance(policy, TablePolicy):
        return policy.table
    policy, cycle = adapt_policy(policy, Task(_ENV_ID, parsed)), sum(parsed.blocks)
    sent = np.array([_predict_messages(policy, parsed, hop) for hop in range(MAX_OBSERVED_HOP + cycle)])
    if not all(np.array_equal(_predict_messages(policy, parsed, hop), sent[hop]) for hop in range(2)):
        raise NoTableError("the policy is stochastic even with deterministic=True, so it has no table")
    return RelayTable(sent, cycle)


def _predict_messages(policy: Predictor, params: RelayParams, hop: int) -> np.ndarray:
    """Return the table's entries for `hop`, shape (2^K, 2)."""
    received, signal = np.divmod(np.arange(2 ** (params.memory + 1)), 2)
    observations = np.empty((len(received), params.memory + 4), np.float32)
    encode_observation(params.make_config().view(np.recarray)[0], received, signal, hop, observations.T)
    sent = []
    for batch in np.array_split(observations, max(1, len(observations) // _BATCH_SIZE)):
        start_mask = np.full(len(batch), hop == 0)
        actions, state = policy.predict(batch, state=None, episode_start=start_mask, deterministic=True)
        if state is not None:
            raise NoTableError("the policy's predict returns a state, so it has no table")
        bits = np.asarray(actions)
        if bits.shape != (len(batch), params.memory) or not ((bits == 0) | (bits == 1)).all():
            raise ValueError(f"predict must return {params.memory} bits, each 0 or 1, for each observation of a batch")
        sent.append((bits == 1) @ (1 << np.arange(params.memory)))
    return np.concatenate(sent).reshape(-1, 2).astype(np.uint16)


def measure_fields(policy: Any, task: Task, seeds: list[int]) -> dict[str, np.ndarray]:
    """Return the policy's `FIELD_METRICS` on the field of each episode, or NaN if it has no table."""
    try:
        table = tabulate(policy, task.params.get_overrides())
    except NoTableError:
        return {metric.name: np.full(len(seeds), np.nan) for metric in FIELD_METRICS}
    result = survey_rules([table], task.params, seeds)[0]
    return {metric.name: result[metric.name].to_numpy() for metric in FIELD_METRICS}
