"""Whether a policy's observations and actions mean the same in the task that it is evaluated on."""

import copy
import sys
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
from gymnasium import Space

from baselines.policy import Baseline, Oracle
from baselines.task import Task
from mtc_envs.core.registry import TEAMS, get_simulator_class, is_native
from mtc_envs.core.trace_parameters import TraceParameters


class IncompatiblePolicyError(ValueError):
    """A policy cannot act in a task: it would misread the observations, or the task its actions.

    Raise it from your own constructor or factory, and ``mtc benchmark`` shows the task as not applicable.

    Args:
        reason: What does not fit. A report shows this alone.
        advice: What the user can do about it.
    """

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason}: {advice}" if advice else reason)
        self.reason = reason


class PerAgentPolicy:
    """Acts for a team of any size with a `policy` for one agent's spaces."""

    def __init__(self, policy: Any, agent_observation_space: Space[Any]) -> None:
        self._policy, self._row_shape = policy, agent_observation_space.shape or ()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """Return the team's actions for one observation of the team or a batch. The state has a row for each agent."""
        rows = np.reshape(observation, (-1, *self._row_shape))
        if episode_start is not None:
            episode_start = np.repeat(episode_start, len(rows) // np.size(episode_start))
        actions, state = self._policy.predict(
            rows, state=state, episode_start=episode_start, deterministic=deterministic
        )
        return np.reshape(actions, (*np.shape(observation)[:-1], -1)), state


def adapt_policy(policy: Any, task: Task) -> Any:
    """Return `policy` in the form in which it acts correctly on the raw observations of `task`.

    A baseline with nothing fitted is rebuilt if `task` has another encoding or size, and an oracle always. A
    Stable-Baselines3 model is given the ``VecNormalize`` that it was trained with. A policy whose
    ``observation_space`` is that of one agent of a team acts for each of them.

    Raises:
        IncompatiblePolicyError: The policy was fitted or trained for other spaces or another encoding.
    """
    if not (isinstance(policy, Oracle) or hasattr(policy, "predict")):
        raise TypeError(f"a policy needs a predict method, and {type(policy).__name__} has none")
    if isinstance(policy, Baseline):
        return _adapt_baseline(policy, task)
    if _is_instance(policy, "baselines.agents.agent", "Agent"):
        return policy.adapt_to_task(task)
    agent_spaces = _find_agent_spaces(policy, task)
    if _is_instance(policy, "stable_baselines3.common.base_class", "BaseAlgorithm"):
        policy = _adapt_model(policy, task, agent_spaces or task.get_spaces())
    if agent_spaces is None:
        return policy
    return PerAgentPolicy(policy, agent_spaces[0]) if task.is_team else _ActingAgentPolicy(policy)


def validate_encoding(env_id: str, params: Mapping[str, Any], task: Task) -> None:
    """Raise an ``IncompatiblePolicyError`` if a policy trained on `env_id` with `params` would misread `task`."""
    if env_id == task.env_id and is_native(env_id):
        # Without validation, which would read a trace that may no longer exist.
        trained_params = get_simulator_class(env_id).Params.model_construct(**params)
        if changes := describe_encoding_changes(trained_params, task.params):
            raise IncompatiblePolicyError(
                f"the policy's actions or observations have another meaning here ({changes})",
                "train a policy with these parameters, or evaluate it with its own",
            )


def describe_encoding_changes(before: Any, after: Any) -> str:
    """Return the differences between two ``Parameters`` objects' encodings as text, which is empty if there is none."""
    old, new = before.get_encoding(), after.get_encoding()
    return "; ".join(f"{name} changes from {old[name]} to {new[name]}" for name in old if old[name] != new[name])


def validate_trace_is_held_out(policy: Any, task: Task) -> None:
    """Raise a ``ValueError`` if `policy` may have been trained on the evaluated part of a single-episode trace."""
    params = task.params
    if not isinstance(params, TraceParameters) or params.trace is None or params.trace_part is not None:
        return
    if isinstance(policy, Baseline) or _is_instance(policy, "baselines.agents.agent", "Agent"):
        return
    if params.replayed_part == "all" and getattr(_find_training_params(policy), "replayed_part", "all") == "all":
        raise ValueError(
            "this trace fits in one episode, so gym.make replays all of it and the policy may have been trained on its "
            "later part: train with trace_part='earlier' and evaluate with trace_part='later', or evaluate on the "
            "whole trace with trace_part='all'"
        )


def _find_agent_spaces(policy: Any, task: Task) -> tuple[Space[Any], Space[Any]] | None:
    """Return the spaces of one agent of the task's PettingZoo team, if `policy` observes as such an agent does."""
    if not (hasattr(policy, "observation_space") and (task.is_team or task.env_id in TEAMS)):
        return None
    team_class: Any = get_simulator_class(task.env_id) if task.is_team else resolve_name(TEAMS[task.env_id])
    if not (task.is_team or team_class.get_observation_fields(task.params)[-1].name == "is_acting"):
        return None
    agent_spaces = team_class.agent_spaces(task.params)
    return agent_spaces if policy.observation_space == agent_spaces[0] else None


def _adapt_baseline(baseline: Baseline, task: Task) -> Baseline:
    if baseline.task.env_id != task.env_id:
        if isinstance(baseline, Oracle):
            raise IncompatiblePolicyError(f"this oracle was made for {baseline.task.env_id}, not for {task.env_id}")
        return baseline
    if baseline.params is task.params:
        return baseline
    if not task.is_native:
        if (baseline.observation_space, baseline.action_space) == task.get_spaces():
            return baseline
        return (
            _resize_baseline(baseline, task)
            if baseline.is_fitted
            else type(baseline)(task, baseline.settings, baseline.seed)
        )
    if baseline.is_fitted:
        validate_encoding(task.env_id, dict(baseline.params), task)
        return baseline if baseline.task.get_spaces() == task.get_spaces() else _resize_baseline(baseline, task)
    is_unchanged = (
        baseline.task.get_spaces() == task.get_spaces()
        and not describe_encoding_changes(baseline.params, task.params)
        and all(getattr(baseline.params, name) == getattr(task.params, name) for name in baseline.required_parameters)
    )
    if is_unchanged and not isinstance(baseline, Oracle):
        return baseline
    return type(baseline)(task, baseline.settings, baseline.seed)


def _resize_baseline(baseline: Baseline, task: Task) -> Baseline:
    if not (baseline.is_per_agent and baseline.task.get_agent_spaces() == task.get_agent_spaces()):
        raise IncompatiblePolicyError(
            f"the policy was fitted to observations of shape {baseline.observation_space.shape} and actions in "
            f"{baseline.action_space}, which these parameters do not give",
            "give make_policy the same params",
        )
    resized = copy.copy(baseline)
    Baseline.__init__(resized, task, baseline.settings, baseline.seed)
    return resized


def _adapt_model(model: Any, task: Task, env_spaces: tuple[Space[Any], Space[Any]]) -> Any:
    for kind, trained, evaluated in zip(
        ("observation", "action"), (model.observation_space, model.action_space), env_spaces, strict=True
    ):
        if trained != evaluated:
            raise IncompatiblePolicyError(
                f"the model's {kind} space is {trained}, but that of {task.env_id} is {evaluated}",
                "use the parameters that it was trained with, or pass an object whose predict applies its wrappers",
            )
    if (training_params := _find_training_params(model)) is not None and type(training_params) is type(task.params):
        validate_encoding(task.env_id, dict(training_params), task)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        return _NormalizedModel(model, normalizer)
    if _has_lost_normalizer(model):
        raise IncompatiblePolicyError(
            "the model was trained with VecNormalize and loaded without it: "
            "use load(model_path, env=VecNormalize.load(statistics_path, venv))"
        )
    return model


def _has_lost_normalizer(model: Any) -> bool:
    """Inspect a saved model's last observations. An on-policy one keeps raw copies only if it had a normalizer."""
    if not hasattr(model, "replay_buffer"):
        return model._last_original_obs is not None
    last_observations = model._last_obs
    return isinstance(last_observations, np.ndarray) and last_observations[0] not in model.observation_space


def _find_training_params(policy: Any) -> Any:
    """Return the ``params`` of a Stable-Baselines3 model's environment, or None if they are unknown."""
    venv = policy.get_env() if hasattr(policy, "get_env") else None
    if venv is None or getattr(venv.unwrapped, "closed", False) or not venv.has_attr("params"):
        return None
    return venv.get_attr("params", 0)[0]


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """``isinstance`` for a class whose module imports torch: if it is not loaded, it has no instances."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


class _NormalizedModel:
    """A Stable-Baselines3 model behind its ``VecNormalize``, whose statistics are read and never updated."""

    def __init__(self, model: Any, normalizer: Any) -> None:
        self._model, self._normalizer = model, normalizer

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        return self._model.predict(self._normalizer.normalize_obs(observation), state, episode_start, deterministic)


class _ActingAgentPolicy:
    """A team agent's policy in the environment that shows only the acting agent, whose ``is_acting`` flag is 1."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        flagged = np.insert(observation, np.shape(observation)[-1], 1, axis=-1)
        return self._policy.predict(flagged, state=state, episode_start=episode_start, deterministic=deterministic)
