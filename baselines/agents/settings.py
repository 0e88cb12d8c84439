"""The agents' hyperparameters. Validating those of a built-in algorithm does not load torch."""

import inspect
import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from gymnasium import Space, spaces
from pydantic import Field, field_validator, model_validator

from baselines.agents.constructors import Constructor
from baselines.agents.references import Classes, is_reference, resolve_reference
from baselines.compatibility import IncompatiblePolicyError
from baselines.learner import Learner
from baselines.registry import get_suite
from baselines.task import Task
from mtc_envs.core.parameters import Checked, describe_unknown_name

MAX_FLAT_ACTIONS = 2**12
_SUPPORTED_ACTION_SPACES = (
    "a bounded Box of floats, a Discrete, a flat MultiBinary, or a flat MultiDiscrete that starts at 0"
)
# The constructor arguments that training passes by itself.
_LEARNER_ARGUMENTS = {"observation_space", "action_space", "env_id", "params", "seed", "device", "n_envs", "steps"}
_MODEL_ARGUMENTS = {"env", "seed", "device", "policy_kwargs", "tensorboard_log", "_init_setup_model"}
_DEFAULTS_BY_CLASS_NAME: dict[str, dict[str, Any]] = {"ARS": {"n_envs": 1}, "QRDQN": {"flatten_actions": True}}

Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)]


class AgentSettings(Checked):
    """The settings of every algorithm."""

    action_spaces: ClassVar[tuple[type[Space[Any]], ...]] = (
        spaces.Box,
        spaces.Discrete,
        spaces.MultiDiscrete,
        spaces.MultiBinary,
    )

    steps: int = Field(200_000, ge=1, le=10**11, description="Environment steps, rounded up to whole rollouts")
    n_envs: int = Field(16, ge=1, le=65_536, description="Environments stepped together")
    features: str = Field("plain", description="The network's input: the observation, or a named function of it")
    shaping: str = Field("none", description="A named potential or reward that shapes the rewards in training")
    actions: str = Field("plain", description="The network's output: the action, or a named parameterisation of it")
    frame_stack: int = Field(1, ge=1, le=256, description="How many of the latest observations the network receives")
    wrappers: tuple[str | dict[str, dict[str, Any]], ...] = Field(
        (), max_length=32, description="Gymnasium vector wrappers or VecEnvWrappers, innermost first"
    )
    normalize_observation: bool = Field(False, description="Standardise the network's input by running statistics")
    normalize_reward: bool = Field(False, description="Scale rewards by the running standard deviation of returns")
    shared: bool = Field(False, description="One policy for all agents of a team, each on its own reward")
    team_weight: float = Field(0.0, description="With shared, the fraction of the other agents' rewards that each adds")
    checkpoints: int = Field(10, ge=0, le=1000, description="Points of the learning curve after the first")
    init_from: Path | None = Field(None, description="A stored agent's directory, whose weights training starts from")
    device: str = Field("cpu", pattern=r"^[a-z]+(:\d+)?$", description="The torch device of training, such as cuda")
    algorithm_kwargs: dict[str, Any] = Field({}, description="Further arguments of the algorithm's constructor")
    policy_kwargs: dict[str, Any] = Field({}, description="Arguments of the Stable-Baselines3 policy's constructor")

    @field_validator("wrappers", mode="before")
    @classmethod
    def _validate_wrappers(cls, wrappers: Any) -> Any:
        entries = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
        for entry in entries:
            if not is_reference(next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else entry):
                raise ValueError(f"expected file.py:Name, module:Name or {{module:Name: {{arguments}}}}, got {entry!r}")
        return entries

    @model_validator(mode="after")
    def _validate_team_weight(self) -> Self:
        validate_team_weight(self.team_weight, self.shared)
        return self


class CustomSettings(AgentSettings):
    """The settings of an algorithm that is not built in. Its own hyperparameters are in ``algorithm_kwargs``."""

    flatten_actions: bool = Field(False, description="Present a MultiBinary or MultiDiscrete action as one Discrete")


class BuiltInSettings(AgentSettings):
    """`constructor_fields` are passed unchanged to Stable-Baselines3's constructor."""

    constructor_fields: ClassVar[set[str]]

    learning_rate: float = Field(1e-3, gt=0, le=10, description="The optimiser's step size")
    decay: bool = Field(False, description="Whether the learning rate decays linearly to zero")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount factor")
    policy_layers: Layers = Field((64, 64), description="Hidden layers of the policy, or of DQN's Q-network")
    activation: Literal["relu", "tanh"] = Field("relu", description="Activation function of the hidden layers")


class ActorCritic(BuiltInSettings):
    value_layers: Layers = Field((64, 64), description="Hidden layers of the critic")


class OnPolicy(ActorCritic):
    constructor_fields: ClassVar[set[str]] = {"gamma", "n_steps", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm"}

    n_steps: int = Field(128, ge=1, le=65_536, description="Steps of each environment in a rollout")
    gae_lambda: float = Field(0.95, ge=0, le=1, description="λ of the advantage estimate")
    ent_coef: float = Field(0.0, ge=0, le=10, description="Weight of the entropy bonus")
    vf_coef: float = Field(0.5, ge=0, le=100, description="Weight of the critic's loss")
    max_grad_norm: float = Field(0.5, gt=0, description="Gradients are clipped to this norm")
    mean_init: float = Field(0.0, ge=-1e6, le=1e6, description="Initial mean of continuous actions")
    log_std_init: float = Field(0.0, ge=-10, le=3, description="Initial log standard deviation of continuous actions")


class PPO(OnPolicy):
    """Proximal policy optimisation."""

    constructor_fields = OnPolicy.constructor_fields | {"batch_size", "n_epochs", "clip_range", "target_kl"}

    batch_size: int = Field(256, ge=2, le=2**24, description="Samples in a gradient step")
    n_epochs: int = Field(10, ge=1, le=1000, description="Passes over each rollout")
    clip_range: float = Field(0.2, gt=0, le=10, description="Clipping range of the probability ratio")
    target_kl: float | None = Field(None, gt=0, description="Divergence at which an update stops early")


class A2C(OnPolicy):
    """Advantage actor-critic."""

    constructor_fields = OnPolicy.constructor_fields | {"normalize_advantage"}

    n_steps: int = Field(8, ge=1, le=65_536, description="Steps of each environment in a rollout")
    normalize_advantage: bool = Field(False, description="Standardise the advantages of each rollout")


class OffPolicy(BuiltInSettings):
    constructor_fields: ClassVar[set[str]] = {
        "gamma",
        "batch_size",
        "buffer_size",
        "learning_starts",
        "train_freq",
        "gradient_steps",
        "n_steps",
    }

    batch_size: int = Field(256, ge=1, le=2**24, description="Samples in a gradient step")
    buffer_size: int = Field(200_000, ge=1, le=10**8, description="Transitions kept for replay")
    learning_starts: int = Field(2000, ge=0, description="Random steps before learning")
    train_freq: int = Field(1, ge=1, le=65_536, description="Steps of the whole batch between updates")
    gradient_steps: int = Field(1, ge=1, le=65_536, description="Gradient steps in an update")
    n_steps: int = Field(1, ge=1, le=1000, description="Steps of the return before it is bootstrapped")


class DQN(OffPolicy):
    """Deep Q-network. It treats a short MultiBinary action as one Discrete action."""

    action_spaces = (spaces.Discrete, spaces.MultiBinary)
    constructor_fields = OffPolicy.constructor_fields | {
        "target_update_interval",
        "exploration_fraction",
        "exploration_final_eps",
    }

    target_update_interval: int = Field(1000, ge=1, description="Environment steps between copies to the target")
    exploration_fraction: float = Field(0.3, gt=0, le=1, description="Fraction of training over which ε decays")
    exploration_final_eps: float = Field(0.03, ge=0, le=1, description="Final ε")


class Continuous(OffPolicy, ActorCritic):
    action_spaces = (spaces.Box,)
    constructor_fields = OffPolicy.constructor_fields | {"tau"}

    steps: int = Field(100_000, ge=1, le=10**11, description="Environment steps")
    tau: float = Field(0.01, gt=0, le=1, description="Polyak coefficient of the target networks")


class SAC(Continuous):
    """Soft actor-critic."""

    constructor_fields = Continuous.constructor_fields | {"ent_coef"}

    ent_coef: Annotated[float, Field(ge=0, le=10)] | Literal["auto"] = Field("auto", description="Entropy weight")


class TD3(Continuous):
    """Twin delayed deep deterministic policy gradient."""

    constructor_fields = Continuous.constructor_fields | {"policy_delay", "target_policy_noise"}

    action_noise: float = Field(0.2, ge=0, le=10, description="Standard deviation of the exploration noise")
    policy_delay: int = Field(2, ge=1, le=1000, description="Critic updates for each update of the policy")
    target_policy_noise: float = Field(0.2, ge=0, le=10, description="Noise that smooths the target")


ALGORITHMS: dict[str, type[BuiltInSettings]] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "sac": SAC, "td3": TD3}


def resolve_settings(
    algorithm: str, task: Task, overrides: Mapping[str, Any] | None = None, classes: Classes | None = None
) -> AgentSettings:
    """Return the environment's defaults with `overrides`, or raise a ``ValueError`` if they do not suit `task`.

    `algorithm` is a key of `ALGORITHMS`, or a reference to a class that is among `classes` or in a trusted library.
    """
    suite, classes = get_suite(task.env_id), classes or {}
    base_algorithm = find_built_in(algorithm, classes) or algorithm
    defaults = dict(suite.agents.get(base_algorithm) or _find_class_defaults(suite.agents, algorithm, classes))
    if task.reward is not None:
        defaults.pop("shaping", None)  # a default potential is made for the default reward
    if not (overrides or {}).get("shared", True):
        defaults.pop("team_weight", None)
    settings = parse_settings(algorithm, overrides or {}, classes, defaults)
    if is_factored(task.env_id, settings) and (conflict := _find_factoring_conflict(algorithm, settings, classes)):
        if "shaping" in (overrides or {}):
            raise ValueError(
                f"shaping: {settings.shaping} gives a reward for each device, which {conflict} cannot take: "
                "set shaping: none"
            )
        settings = settings.model_copy(update={"shaping": "none"})
    if suite.adjust_agent and (adjustments := suite.adjust_agent(base_algorithm, settings, task.params)):
        defaults |= {**adjustments, "shaping": settings.shaping}
        settings = parse_settings(algorithm, overrides or {}, classes, defaults)
    reward_names = [*suite.training_rewards, *suite.credit_assignments]
    for key, known_names in {
        "features": ["plain", *suite.features],
        "shaping": ["none", *suite.potentials, *reward_names],
        "actions": ["plain", *suite.action_maps, *suite.action_decoders],
    }.items():
        if getattr(settings, key) not in known_names:
            raise ValueError(describe_unknown_name(key, getattr(settings, key), known_names))
    if task.reward is not None and settings.shaping in reward_names:
        raise ValueError(f"shaping: {settings.shaping} would replace the custom reward in training: set shaping: none")
    if settings.actions in suite.action_decoders and (settings.wrappers or not settings.shared):
        raise ValueError(f"actions: {settings.actions} needs shared: true and no wrappers: set actions: plain")
    env_spaces = task.get_agent_spaces() if settings.shared else task.get_spaces()
    task.validate_randomized_spaces(settings.shared)
    if not settings.wrappers:  # otherwise training validates the spaces that they give
        validate_spaces(algorithm, task.env_id, settings, *env_spaces)
    return settings


def _find_class_defaults(
    defaults_by_name: Mapping[str, Mapping[str, Any]], algorithm: str, classes: Classes
) -> Mapping[str, Any]:
    """Return the defaults under the reference of the class that `algorithm` names, or of one that it extends."""
    bases = () if algorithm in ALGORITHMS else get_algorithm_class(algorithm, classes).__mro__
    references = (f"{base.__module__}:{base.__name__}" for base in bases)
    return next((defaults_by_name[reference] for reference in references if reference in defaults_by_name), {})


def is_factored(env_id: str, settings: AgentSettings) -> bool:
    """Return whether one controller learns each component of its action from that device's reward."""
    return settings.shaping in get_suite(env_id).credit_assignments and not settings.shared


def _find_factoring_conflict(algorithm: str, settings: AgentSettings, classes: Classes) -> str | None:
    """Return what needs a scalar reward, or a policy or buffer of its own, if anything does."""
    is_learner = isinstance(settings, CustomSettings) and issubclass(get_algorithm_class(algorithm, classes), Learner)
    if not (isinstance(settings, OnPolicy) or is_learner):
        return "an algorithm other than ppo, a2c and a Learner"
    names = [name for name in ("wrappers", "normalize_reward") if getattr(settings, name)]
    names += [name for name in ("policy", "use_sde", "rollout_buffer_class") if name in settings.algorithm_kwargs]
    return " and ".join(names) or None


def parse_settings(
    algorithm: str, overrides: Mapping[str, Any], classes: Classes, defaults: Mapping[str, Any] | None = None
) -> AgentSettings:
    """Validate settings without a task. A constructor's argument may be a key of its own or in ``algorithm_kwargs``."""
    settings_class = get_settings_class(algorithm, classes)
    arguments = overrides.get("algorithm_kwargs", {})
    if not isinstance(arguments, Mapping):
        raise ValueError(f"algorithm_kwargs must be a mapping of names to values, got {arguments!r}")
    field_names = {"learning_rate", *settings_class.constructor_fields} if settings_class is not CustomSettings else ()
    values = {name: value for name, value in arguments.items() if name in field_names and not is_reference(value)}
    arguments = {name: value for name, value in arguments.items() if name not in values}
    if algorithm in ALGORITHMS and not arguments:
        return settings_class.parse({**(defaults or {}), **values, **overrides, "algorithm_kwargs": {}})
    algorithm_class = get_algorithm_class(algorithm, classes)
    for base in reversed(algorithm_class.__mro__):
        defaults = {**_DEFAULTS_BY_CLASS_NAME.get(base.__name__, {}), **(defaults or {})}
    defaults = {name: value for name, value in (defaults or {}).items() if name not in arguments}
    values = {**defaults, **values, **overrides}
    if algorithm not in ALGORITHMS:
        arguments |= {name: values.pop(name) for name in list(values) if name not in settings_class.model_fields}
    constructor, is_learner = Constructor(algorithm_class), issubclass(algorithm_class, Learner)
    reserved_names = _LEARNER_ARGUMENTS if is_learner else _MODEL_ARGUMENTS
    arguments = constructor.validate_arguments(arguments, reserved_names, settings_class.model_fields)
    settings = settings_class.parse(values | {"algorithm_kwargs": arguments})
    if is_learner and settings.policy_kwargs:
        raise ValueError(f"policy_kwargs is for Stable-Baselines3's algorithms, and {algorithm} is a Learner")
    if is_learner and settings.device != "cpu" and "device" not in constructor.parameters:
        raise ValueError(f"device: {settings.device} needs a parameter named device in the constructor of {algorithm}")
    return settings


def get_algorithm_class(algorithm: str, classes: Classes) -> Any:
    """Return the class that `algorithm` names. This loads torch."""
    from stable_baselines3.common.base_class import BaseAlgorithm

    if algorithm not in ALGORITHMS and not is_reference(algorithm):
        raise ValueError(describe_unknown_name("algorithm", algorithm, ALGORITHMS))
    reference = f"stable_baselines3:{algorithm.upper()}" if algorithm in ALGORITHMS else algorithm
    algorithm_class = resolve_reference(reference, classes)
    if not (inspect.isclass(algorithm_class) and issubclass(algorithm_class, BaseAlgorithm | Learner)):
        raise ValueError(f"{algorithm} must be a subclass of baselines.Learner or of Stable-Baselines3's BaseAlgorithm")
    if inspect.isabstract(algorithm_class):
        raise ValueError(f"{algorithm} lacks the methods {', '.join(sorted(algorithm_class.__abstractmethods__))}")
    return algorithm_class


def get_default_arguments(algorithm_class: type) -> dict[str, Any]:
    """Return the scalar defaults of those arguments of a constructor that the user may set."""
    return {
        name: parameter.default
        for name, parameter in Constructor(algorithm_class).parameters.items()
        if name not in _LEARNER_ARGUMENTS | _MODEL_ARGUMENTS
        and isinstance(parameter.default, bool | int | float | str)
        and parameter.default not in (math.inf, -math.inf)
    }


def get_settings_class(algorithm: str, classes: Classes) -> Any:
    """Return the subclass of `AgentSettings` for `algorithm`."""
    return ALGORITHMS.get(find_built_in(algorithm, classes) or "", CustomSettings)


def find_built_in(algorithm: str, classes: Classes) -> str | None:
    """Return the built-in algorithm whose settings and defaults `algorithm` has: itself, or one that it extends."""
    if algorithm in ALGORITHMS:
        return algorithm
    algorithm_class = get_algorithm_class(algorithm, classes)
    parameter_names = Constructor(algorithm_class).parameters.keys()
    for name, settings_class in ALGORITHMS.items():
        takes_settings = settings_class.constructor_fields <= parameter_names
        if takes_settings and issubclass(algorithm_class, get_algorithm_class(name, {})):
            return name
    return None


def validate_team_weight(team_weight: Any, shared: bool) -> None:
    """Raise a ``ValueError`` unless `team_weight` is from 0 to 1, and 0 for a policy that is not shared."""
    if not (isinstance(team_weight, Real) and 0 <= float(team_weight) <= 1):
        raise ValueError(f"team_weight must be a number from 0 to 1, got {team_weight!r}")
    if team_weight and not shared:
        raise ValueError("team_weight needs shared: true, since a single controller already has the team's reward")


def validate_spaces(
    algorithm: str, env_id: str, settings: AgentSettings, observation_space: Space[Any], action_space: Space[Any]
) -> None:
    """Raise a ``ValueError`` unless an agent with these `settings` can learn in these spaces."""
    if settings.actions in get_suite(env_id).action_maps:
        action_space = get_suite(env_id).action_maps[settings.actions].space
    if not _supports_action_space(type(settings), action_space):
        supported = [name for name, other in ALGORITHMS.items() if _supports_action_space(other, action_space)]
        hint = (
            f"use {' or '.join(supported)}" if supported else f"no agent can. They support {_SUPPORTED_ACTION_SPACES}"
        )
        raise IncompatiblePolicyError(f"{algorithm} cannot act in {env_id}, whose actions are {action_space}", hint)
    parts = observation_space.values() if isinstance(observation_space, spaces.Dict) else [observation_space]
    if not all(map(_supports_observation_space, parts)):
        raise ValueError(
            f"no agent can observe {observation_space}, as in {env_id}: register it with Gymnasium's "
            "FlattenObservation or another wrapper that gives a Box"
        )
    needs_box = {"normalize_observation": settings.normalize_observation, "frame_stack": settings.frame_stack > 1}
    for name, is_enabled in needs_box.items():
        if is_enabled and not isinstance(observation_space, spaces.Box):
            raise ValueError(f"{name} needs Box observations, and {env_id} has {observation_space}")


def _supports_action_space(settings_class: type[AgentSettings], space: Space[Any]) -> bool:
    if not isinstance(space, settings_class.action_spaces):
        return False
    match space:
        case spaces.Box():
            return space.is_bounded() and np.issubdtype(space.dtype, np.floating)
        case spaces.MultiBinary():
            return isinstance(space.n, int) and (settings_class is not DQN or 2**space.n <= MAX_FLAT_ACTIONS)
        case spaces.MultiDiscrete():
            return _is_flat_and_zero_based(space)
    return True


def _supports_observation_space(space: Space[Any]) -> bool:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _is_flat_and_zero_based(space)
    return isinstance(space, spaces.Box | spaces.MultiBinary) and space.shape != ()


def _is_flat_and_zero_based(space: Any) -> bool:
    """Stable-Baselines3 ignores a space's start."""
    return len(space.shape) <= 1 and not np.any(space.start)
