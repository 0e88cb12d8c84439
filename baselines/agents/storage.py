"""Stored agents: ``agent.json`` for the settings and spaces, ``weights.npz`` for the arrays. Nothing is pickled."""

import io
import json
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from baselines.agents.agent import INPUT_MEAN, INPUT_VARIANCE, Agent
from baselines.agents.algorithms import Algorithm
from baselines.agents.custom_wrappers import resolve_wrappers
from baselines.agents.references import Classes
from baselines.agents.settings import parse_settings
from baselines.agents.space_adapter import SpaceAdapter
from baselines.agents.state import Arrays, add_prefix, export_state, import_state, select_prefix
from baselines.task import list_function_parameters
from mtc_envs.core.registry import get_simulator_class, is_native

FORMAT_VERSION = 2
DESCRIPTION_FILE, WEIGHTS_FILE = "agent.json", "weights.npz"
_SPACE_NAMES = ("observation", "action", "wrapped_observation", "wrapped_action")


def load_policy(directory: str | PathLike[str], classes: Any = ()) -> Agent:
    """Load a stored agent onto the CPU. No code that its files name is imported, except this package's and libraries'.

    Args:
        directory: The agent's directory, such as ``results/grant/agents/ppo/seed-0``.
        classes: Your own classes and functions that the agent was trained with: its algorithm, networks and wrappers.
            One of them, several, or a dict by name. They are matched by the name after the colon in the config.

    Returns:
        An object with Stable-Baselines3's ``predict``.

    Raises:
        ValueError: The directory holds no agent, or one that is damaged, has a later format version, or needs a class
            that is not among `classes`.
    """
    directory = Path(directory)
    if not (directory / DESCRIPTION_FILE).is_file():
        patterns = f"agents/**/{DESCRIPTION_FILE}", f"*/{DESCRIPTION_FILE}"
        nested_path = next((path for pattern in patterns for path in directory.glob(pattern)), None)
        hint = f"; there is one in {nested_path.parent}" if nested_path else ""
        raise ValueError(f"{directory} holds no stored agent (no {DESCRIPTION_FILE}){hint}")
    try:
        files = {name: (directory / name).read_bytes() for name in (DESCRIPTION_FILE, WEIGHTS_FILE)}
        return deserialize_agent(files, _index_classes(classes))
    except Exception as error:  # zipfile, zlib, NumPy and torch each raise their own types for damaged bytes
        cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot load the agent in {directory}: {cause}") from error


def serialize_agent(agent: Agent) -> dict[str, bytes]:
    """Return the files of a stored agent's directory, by name."""
    arrays = export_state(agent.learner) | add_prefix("statistics", agent.statistics)
    description = {
        "format": FORMAT_VERSION,
        "algorithm": agent.algorithm,
        "env": agent.env_id,
        "params": agent.params,
        "settings": agent.settings.model_dump(mode="json"),
        "uses_action_masks": agent.uses_action_masks,
    }
    is_wrapped = agent.settings.wrappers or agent.action_decoder
    wrapped_spaces = (agent.adapter.observation_space, agent.adapter.action_space) if is_wrapped else ()
    for name, space in zip(_SPACE_NAMES, agent.env_spaces + wrapped_spaces, strict=False):
        description[f"{name}_space"] = _encode_space(space, name, arrays)
    weights = io.BytesIO()
    np.savez_compressed(weights, allow_pickle=False, **arrays)
    text = json.dumps(description | {"curve": agent.curve}, indent=1) + "\n"
    return {WEIGHTS_FILE: weights.getvalue(), DESCRIPTION_FILE: text.encode()}


def deserialize_agent(files: Mapping[str, bytes], classes: Classes | None = None, params: Any = None) -> Agent:
    """Rebuild an agent from the result of `serialize_agent`. A learner is given `params`, or else the stored ones."""
    description, classes = json.loads(files[DESCRIPTION_FILE]), classes or {}
    if (version := description["format"]) > FORMAT_VERSION:
        raise ValueError(f"its format is version {version} and this release reads {FORMAT_VERSION}: upgrade")
    arrays = dict(np.load(io.BytesIO(files[WEIGHTS_FILE]), allow_pickle=False))
    if version == 1:
        _migrate_version_1(description, arrays)
    name, env_id, overrides = description["algorithm"], description["env"], description["params"]
    settings = parse_settings(name, description["settings"], classes)
    resolve_wrappers(settings, classes)  # so that a missing class is reported now
    algorithm = Algorithm(name, settings, classes, env_id, partial(_parse_params, env_id, params or overrides))
    observation_space, action_space, *wrapped_spaces = (
        _decode_space(description[f"{key}_space"], key, arrays) for key in _SPACE_NAMES if f"{key}_space" in description
    )
    adapter = SpaceAdapter(env_id, settings, *wrapped_spaces or (observation_space, action_space))
    agent = Agent(
        algorithm, overrides, (observation_space, action_space), adapter, algorithm.build_for_inference(adapter)
    )
    import_state(agent.learner, arrays)
    agent.statistics, agent.uses_action_masks = select_prefix("statistics", arrays), description["uses_action_masks"]
    agent.curve = [(step_count, mean_return) for step_count, mean_return in description["curve"]]
    return agent


def _migrate_version_1(description: dict[str, Any], arrays: Arrays) -> None:
    """Version 1 had no action masks, and of all statistics only the mean and variance of the network's input."""
    description["uses_action_masks"] = False
    if "mean" in arrays:
        count_name, count = INPUT_MEAN.replace("mean", "count"), np.array(float(description["settings"]["steps"]))
        moments = {INPUT_MEAN: arrays.pop("mean"), INPUT_VARIANCE: arrays.pop("variance"), count_name: count}
        arrays |= add_prefix("statistics", moments)


def _parse_params(env_id: str, params: Any) -> Any:
    if isinstance(params, dict):  # stored ones: validation would import the function that a parameter names
        params = {name: value for name, value in params.items() if name not in list_function_parameters(env_id)}
    return get_simulator_class(env_id).Params.parse(params) if is_native(env_id) else params


def _index_classes(classes: Any) -> Classes:
    if isinstance(classes, Mapping):
        return classes
    members = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    if not all(map(callable, members)):
        raise ValueError(f"classes must be classes or functions that you have imported, got {classes!r}")
    return {member.__name__: member for member in members}


def _encode_space(space: Space[Any], name: str, arrays: dict[str, np.ndarray]) -> str | dict[str, Any]:
    """Return the class name of a space, and add the arrays that define it to `arrays`."""
    if isinstance(space, spaces.Dict):
        return {key: _encode_space(part, f"{name}/{key}", arrays) for key, part in space.items()}
    class_name = next(class_name for class_name in _SPACE_FIELDS if isinstance(space, getattr(spaces, class_name)))
    arrays.update({f"{name}/{key}": np.asarray(getattr(space, key)) for key in _SPACE_FIELDS[class_name]})
    return class_name


def _decode_space(class_name: str | dict[str, Any], name: str, arrays: Mapping[str, np.ndarray]) -> Space[Any]:
    if isinstance(class_name, dict):
        return spaces.Dict([(key, _decode_space(part, f"{name}/{key}", arrays)) for key, part in class_name.items()])
    values: dict[str, Any] = {key: arrays[f"{name}/{key}"] for key in _SPACE_FIELDS[class_name]}
    if class_name == "Box":
        return spaces.Box(**values, dtype=values["low"].dtype)
    return getattr(spaces, class_name)(**{key: array.tolist() for key, array in values.items()})


_SPACE_FIELDS = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiBinary": ("n",),
    "MultiDiscrete": ("nvec", "start"),
}
