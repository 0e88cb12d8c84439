"""A trained learner with the preprocessing that lets it act on an environment's observations."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv, VectorWrapper

from baselines.agents.algorithms import Algorithm
from baselines.agents.bridges import convert_to_vector_env
from baselines.agents.custom_wrappers import AgentRows, WrapperStack, find_action_masks, resolve_wrappers
from baselines.agents.networks import is_per_device
from baselines.agents.settings import AgentSettings
from baselines.agents.space_adapter import SpaceAdapter
from baselines.agents.state import Arrays, export_state, import_state, select_prefix
from baselines.compatibility import IncompatiblePolicyError, PerAgentPolicy, validate_encoding
from baselines.learner import Learner
from baselines.registry import ActionDecoder, get_suite
from baselines.task import Task

INPUT_CLIP = 10.0
VARIANCE_FLOOR = 1e-8
INPUT_MEAN, INPUT_VARIANCE = "normalizer/0/obs_rms/mean", "normalizer/0/obs_rms/var"


@dataclass(eq=False)
class Agent:
    """A trained policy.

    Attributes:
        spec: The algorithm and its settings.
        params: The overrides of the parameters that it was trained with.
        env_spaces: The observation space and action space inside any wrappers; one agent's if the policy is shared.
        statistics: What the ``wrappers/`` and the ``normalizer/`` have learned.
        uses_action_masks: Whether it was trained with action masks.
        curve: The step count and the mean return at each checkpoint of its training.
    """

    spec: Algorithm
    params: dict[str, Any]
    env_spaces: tuple[Space[Any], Space[Any]] = field(repr=False)
    adapter: SpaceAdapter = field(repr=False)
    learner: Learner = field(repr=False)
    statistics: Arrays = field(default_factory=dict, repr=False)
    uses_action_masks: bool = False
    curve: list[tuple[int, float]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self._resized_agents: dict[int, Agent] = {}
        self._wrapped_envs: WeakSet[_ObservationSource] | None = None

    @property
    def algorithm(self) -> str:
        return self.spec.name

    @property
    def settings(self) -> AgentSettings:
        return self.spec.settings

    @property
    def env_id(self) -> str:
        return self.spec.env_id

    @property
    def action_decoder(self) -> ActionDecoder | None:
        return get_suite(self.env_id).action_decoders.get(self.settings.actions)

    @property
    def requires_wrap_env(self) -> bool:
        """Whether `predict` accepts only the observations of an environment that `wrap_env` returned."""
        return bool(self.settings.wrappers) or self.uses_action_masks

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """Choose actions.

        Args:
            observation: One observation or a batch. A shared policy takes one agent's or a team's of any size, and
                a per-device network takes that of any number of devices.
            state: The state that the previous call returned: stacked frames and recurrent state. None at the first.
            episode_start: Whether each observation is the first of an episode, shape (batch_size,).
            deterministic: Whether to act without exploration.

        Returns:
            The actions, and the state for the next call.

        Raises:
            ValueError: The observation has another shape, or did not come through the agent's wrappers.
        """
        if self.action_decoder:
            if np.shape(observation)[-1:] == self.env_spaces[0].shape:
                raise ValueError(
                    f"with actions: {self.settings.actions}, an agent chooses a team's actions together: pass the "
                    "concatenated observations of the whole team, or use baselines.evaluate"
                )
            policy = self._build_decoded_policy(self.action_decoder, self.spec.get_params())
            return policy.predict(observation, state, episode_start, deterministic)
        options = self._get_env_options(observation) if self.requires_wrap_env else {}
        space, shape = self.adapter.observation_space, np.shape(observation)
        if isinstance(space, spaces.Box) and space.shape not in (shape, shape[1:]):
            return self._get_policy_for_shape(shape).predict(observation, state, episode_start, deterministic)
        if not _is_single(observation, space):
            return self._predict_batch(observation, state, episode_start, deterministic, options)
        actions, state = self._predict_batch(_add_batch_axis(observation), state, episode_start, deterministic, options)
        return actions[0, ...], state

    def wrap_env(self, envs: VectorEnv[Any, Any, Any]) -> VectorEnv[Any, Any, Any]:
        """Apply the agent's wrappers, with their stored statistics frozen.

        Args:
            envs: A Gymnasium vector environment in the default autoreset mode.

        Returns:
            The environment whose observations `predict` takes, and whose actions it returns.

        Raises:
            ValueError: The agent was trained with action masks, and neither `envs` nor a wrapper provides them.
        """
        if not self.requires_wrap_env:
            return envs
        if self.settings.shared:
            envs = AgentRows(envs, *self.env_spaces)
        stack = WrapperStack(envs, resolve_wrappers(self.settings, self.spec.classes), is_training=False)
        stack.load_statistics(select_prefix("wrappers", self.statistics))
        get_masks = find_action_masks(stack.envs) if self.uses_action_masks else None
        if self.uses_action_masks and get_masks is None:
            raise ValueError("this agent was trained with action masks, and the environment has no action_masks method")
        source = _ObservationSource(convert_to_vector_env(stack.envs), get_masks)
        self._wrapped_envs = self._wrapped_envs or WeakSet()
        self._wrapped_envs.add(source)
        return source

    def adapt_to_task(self, task: Task) -> Any:
        """Return the policy that acts in `task`, or raise an ``IncompatiblePolicyError`` if there is none."""
        validate_encoding(self.env_id, self.params, task)
        is_team = self.settings.shared and task.is_team
        observation_space, action_space = task.get_agent_spaces() if is_team else task.get_spaces()
        agent = self.resize_network(observation_space.shape or ()) or self
        if _get_shapes(agent.env_spaces[0]) != _get_shapes(observation_space) or agent.env_spaces[1] != action_space:
            raise IncompatiblePolicyError(
                f"{self._describe_training()} and actions in {self.env_spaces[1]}, but {task.env_id} has observations "
                f"of shape {_get_shapes(observation_space)} and actions in {action_space} here"
            )
        if self.action_decoder:
            return self._build_decoded_policy(self.action_decoder, task.params)
        return PerAgentPolicy(agent, observation_space) if is_team and not self.requires_wrap_env else agent

    def resize_network(self, observation_shape: tuple[int, ...]) -> Agent | None:
        """Return this per-device agent for another number of devices, or None if there is no such agent."""
        if self.requires_wrap_env or len(observation_shape) != 1 or not is_per_device(self.settings, self.adapter):
            return None
        (size,) = observation_shape
        if observation_shape == self.adapter.observation_space.shape:
            return self
        if size not in self._resized_agents:
            try:
                features = self.adapter.encode_observations(np.ones((1, size), np.float32))
            except ValueError:
                return None
            if features.shape[2:] != (self.adapter.feature_space.shape or ())[1:]:
                return None
            self._resized_agents[size] = self._build_resized(size, features.shape[1])
        return self._resized_agents[size]

    def _build_resized(self, observation_size: int, device_count: int) -> Agent:
        """Values that were learned for each device, such as the exploration noise, are averaged over the devices."""
        trained_count = (self.adapter.feature_space.shape or ())[0]

        def pool_devices(values: np.ndarray) -> np.ndarray:
            means = values.reshape(trained_count, -1).mean(axis=0)
            return np.tile(means, device_count).reshape(-1, *values.shape[1:])

        action_size = (self.adapter.action_space.shape or ())[0] // trained_count * device_count
        env_spaces = spaces.Box(-np.inf, np.inf, (observation_size,)), _tile_space(self.env_spaces[1], action_size)
        adapter = SpaceAdapter(self.env_id, self.settings, *env_spaces)
        learner, arrays, statistics = self.spec.build_for_inference(adapter), export_state(self.learner), {}
        if "network/log_std" in arrays:
            arrays["network/log_std"] = pool_devices(arrays["network/log_std"])
        import_state(learner, arrays)
        if self.settings.normalize_observation:
            mean, variance = self.statistics[INPUT_MEAN], self.statistics[INPUT_VARIANCE]
            statistics[INPUT_MEAN] = pool_devices(mean)
            statistics[INPUT_VARIANCE] = pool_devices(variance + (mean - mean.mean(axis=0)) ** 2)
        return replace(
            self, env_spaces=env_spaces, adapter=adapter, learner=learner, statistics=self.statistics | statistics
        )

    def _build_decoded_policy(self, decoder: ActionDecoder, params: Any) -> _DecodedPolicy:
        spec = replace(self.spec, settings=self.settings.model_copy(update={"actions": "plain"}))
        return _DecodedPolicy(replace(self, spec=spec), decoder, params)

    def _get_policy_for_shape(self, shape: tuple[int, ...]) -> Any:
        if len(shape) in (1, 2) and not self.requires_wrap_env:
            if self.settings.shared and shape[-1] % (self.env_spaces[0].shape or ())[0] == 0:
                return PerAgentPolicy(self, self.env_spaces[0])
            if (agent := self.resize_network(shape[-1:])) is not None:
                return agent
        raise ValueError(f"{self._describe_training()}; got {shape}")

    def _describe_training(self) -> str:
        return (
            f"this agent was trained on {self.env_id} with {self.params or 'its default parameters'}, "
            f"for observations of shape {_get_shapes(self.env_spaces[0])}"
        )

    def _get_env_options(self, observation: Any) -> dict[str, Any]:
        for source in self._wrapped_envs or ():
            if source.last_observations is observation:
                return {"action_masks": source.get_masks()} if source.get_masks else {}
        raise ValueError(
            f"this agent was trained with {'wrappers' if self.settings.wrappers else 'action masks'}, which predict "
            "cannot apply by itself: use baselines.evaluate, or pass it the observations of agent.wrap_env(envs)"
        )

    def _predict_batch(
        self, observations: Any, state: Any, episode_start: Any, deterministic: bool, options: dict[str, Any]
    ) -> tuple[np.ndarray, Any]:
        if isinstance(self.adapter.observation_space, spaces.Box):
            observations = np.asarray(observations, self.adapter.observation_space.dtype)
        inputs = self.adapter.encode_observations(observations)
        batch_size = len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs)
        starts = np.array(state is None if episode_start is None else episode_start, bool).ravel()
        starts = starts.repeat(batch_size // len(starts))  # a team's flag holds for each of its agents
        frames = None
        if self.settings.frame_stack > 1:
            frames, state = state or (
                np.zeros((batch_size, *(self.adapter.input_space.shape or ())), inputs.dtype),
                None,
            )
            inputs = frames = _stack_frames(frames, inputs, starts)
        if self.settings.normalize_observation:
            inputs = (inputs - self.statistics[INPUT_MEAN]) / np.sqrt(self.statistics[INPUT_VARIANCE] + VARIANCE_FLOOR)
            inputs = np.clip(inputs, -INPUT_CLIP, INPUT_CLIP).astype(np.float32)
        result = self.learner.predict(inputs, state=state, episode_start=starts, deterministic=deterministic, **options)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("predict must return (actions, state), with None as the state if it keeps none")
        outputs, state = result
        actions = self.adapter.decode_actions(np.asarray(outputs)).astype(self.adapter.action_space.dtype, copy=False)
        return actions, state if frames is None else (frames, state)


@dataclass(frozen=True)
class _DecodedPolicy:
    """Acts for a team by decoding the outputs of a shared `agent`."""

    agent: Agent
    decoder: ActionDecoder
    params: Any

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        outputs, state = self.agent.predict(observation, state, episode_start, deterministic)
        observations = np.atleast_2d(np.asarray(observation, np.float32, order="C"))
        actions = self.decoder.decode(np.atleast_2d(outputs), observations, self.params)
        return actions.reshape(*outputs.shape[:-1], -1), state


class _ObservationSource(VectorWrapper):
    """Remembers its last observations, by which `Agent.predict` knows that they came through the agent's wrappers."""

    def __init__(self, env: VectorEnv[Any, Any, Any], get_masks: Callable[[], np.ndarray] | None) -> None:
        super().__init__(env)
        self.get_masks = get_masks
        self.last_observations: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.last_observations, info = self.env.reset(seed=seed, options=options)
        return self.last_observations, info

    def step(self, actions: Any) -> Any:
        self.last_observations, *outcomes = self.env.step(actions)
        return self.last_observations, *outcomes


def _stack_frames(frames: np.ndarray, features: np.ndarray, episode_start: np.ndarray) -> np.ndarray:
    """Do as ``VecFrameStack`` does in training: the newest frame is last, and those before an episode are zero."""
    width = features.shape[-1]
    frames = np.concatenate([frames[..., width:], features], axis=-1)
    frames[episode_start, ..., :-width] = 0
    return frames


def _get_shapes(space: Space[Any]) -> Any:
    return {key: part.shape for key, part in space.items()} if isinstance(space, spaces.Dict) else space.shape


def _is_single(observation: Any, space: Space[Any]) -> bool:
    if isinstance(space, spaces.Dict):
        return all(_is_single(observation[key], part) for key, part in space.items())
    return np.ndim(observation) == len(space.shape or ())


def _add_batch_axis(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _add_batch_axis(part) for key, part in observation.items()}
    return np.asarray(observation)[None]


def _tile_space(space: Any, size: int) -> Space[Any]:
    if isinstance(space, spaces.Box):
        return spaces.Box(np.resize(space.low, size), np.resize(space.high, size), dtype=space.low.dtype.type)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(np.resize(space.nvec, size), space.nvec.dtype.type)
    return spaces.MultiBinary(size)
