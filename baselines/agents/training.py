"""Training an agent: the chain from the environment to the algorithm, and the checkpoints on the way."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pydantic_core import to_jsonable_python
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, VecNormalize

from baselines.agents.agent import INPUT_CLIP, VARIANCE_FLOOR, Agent
from baselines.agents.algorithms import Algorithm, SB3Learner
from baselines.agents.bridges import AnyEnvs, convert_to_vec_env, convert_to_vector_env, get_single_spaces
from baselines.agents.constructors import Constructor
from baselines.agents.custom_wrappers import WrapperStack, find_action_masks, resolve_wrappers
from baselines.agents.factored import DeviceRewardVecEnv, SummedRewardVecEnv
from baselines.agents.memory import get_memory_limit, validate_memory
from baselines.agents.references import Classes
from baselines.agents.settings import ALGORITHMS, AgentSettings, is_factored, validate_spaces
from baselines.agents.space_adapter import SpaceAdapter
from baselines.agents.state import Arrays, add_prefix, export_state, import_state, select_prefix
from baselines.agents.storage import load_policy
from baselines.agents.vec_env import build_vec_env, use_float_bits
from baselines.agents.vector_env import build_vector_env
from baselines.agents.wrappers import ActionMaskVecEnv, AdaptedVecEnv, DecodedVecEnv, ShapedVecEnv
from baselines.registry import get_suite
from baselines.task import Task
from mtc_envs.core.streams import derive_seed

# The settings that give a network's weights their meaning, beyond the shapes of the arrays.
_NETWORK_SETTINGS = ("features", "actions", "frame_stack", "normalize_observation", "shared", "activation")


def train_agent(
    algorithm: str,
    task: Task,
    settings: AgentSettings,
    seed: int,
    progress: Callable[[int], None] | None = None,
    at_checkpoint: Callable[[Agent, int], None] | None = None,
    *,
    classes: Classes | None = None,
    log_directory: Path | None = None,
) -> Agent:
    """Train one agent, on episodes that evaluation and tuning never use.

    Args:
        algorithm: A key of ``ALGORITHMS``, or a reference to a subclass of ``BaseAlgorithm`` or ``Learner``.
        task: The environment.
        settings: The result of ``resolve_settings``.
        seed: Determines the initial weights, the exploration and the episodes.
        progress: Called with the step count.
        at_checkpoint: Called with the agent and the step count. A ``CurveRecorder`` records the learning curve.
        classes: The user's objects that `algorithm` and `settings` refer to.
        log_directory: Where TensorBoard logs are written, if anywhere.

    Returns:
        The trained agent.

    Raises:
        ValueError: The device is missing, or training would not fit in memory.
        ArithmeticError: The weights became NaN.
    """
    validate_memory(algorithm, task, settings, get_memory_limit())
    validate_device(settings.device)
    logger = Logger(None, [TensorBoardOutputFormat(str(log_directory))] if log_directory else [])
    with (
        _configure_torch(),
        closing(logger),
        closing(Trainer(algorithm, task, settings, seed, classes or {}, is_monitored=bool(log_directory))) as trainer,
    ):
        return trainer.run_training(logger, progress, at_checkpoint)


def validate_device(device: str) -> None:
    """Raise a ``ValueError`` unless torch can use `device` on this machine."""
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each backend raises its own type
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"device {device!r} is not available here ({cause}): use device: cpu") from None


class Trainer:
    """An untrained `agent` and the `envs` that it learns in.

    From the inside out, these are the task, action decoding, shaping, the user's wrappers, features, frame stacking
    and normalisation.
    """

    def __init__(
        self, name: str, task: Task, settings: AgentSettings, seed: int, classes: Classes, is_monitored: bool = False
    ) -> None:
        task = task.for_purpose("training")
        self._task, self._settings = task, settings
        self._algorithm = Algorithm(name, settings, classes, task.env_id, partial(getattr, task, "params"))
        initial_agent = self._load_initial_agent()
        initial_state = export_state(initial_agent.learner) if initial_agent else {}
        # Continued training gets new episodes, even under the seed that its initial agent had.
        first_seed = derive_seed(seed, "training", *(zlib.crc32(array) for array in initial_state.values()))
        base = self._build_base_env(is_monitored)
        try:
            adapter = self._wrap_base_env(base)
            self._initialize_agent(base, adapter, first_seed)
            if initial_agent:
                self._copy_agent(initial_agent, initial_state)
        except BaseException:
            base.close()
            raise

    def run_training(
        self, logger: Logger, progress: Callable[[int], None] | None, at_checkpoint: Callable[[Agent, int], None] | None
    ) -> Agent:
        """Train `agent` and return it."""
        self._logger, self._progress, self._at_checkpoint = logger, progress, at_checkpoint
        settings, learner = self._settings, self.agent.learner
        self._checkpoint_steps = np.linspace(0, settings.steps, settings.checkpoints + 1)[:-1].tolist()
        if isinstance(learner, SB3Learner):
            learner.model.set_logger(logger)
        else:
            self._report_steps(0)
        learner.learn(self.envs, settings.steps, self._report_steps)
        step_count = learner.model.num_timesteps if isinstance(learner, SB3Learner) else self._step_count
        self._record_checkpoint(max(step_count, settings.steps))
        if progress:
            progress(settings.steps)
        return self.agent

    def close(self) -> None:
        self.envs.close()

    def update_statistics(self) -> None:
        """Copy what the wrappers and the normaliser have learned to `agent`."""
        self.agent.statistics = {}
        for prefix, stack in self._stacks.items():
            self.agent.statistics |= add_prefix(prefix, stack.get_statistics())

    def _build_base_env(self, is_monitored: bool) -> AnyEnvs:
        settings, algorithm = self._settings, self._algorithm
        self._wrapper_specs = resolve_wrappers(settings, algorithm.classes)
        self._monitor: RecordEpisodeStatistics | None = None
        task, reward = self._task, get_suite(self._task.env_id).training_rewards.get(settings.shaping)
        task = replace(task, credit=get_suite(task.env_id).credit_assignments.get(settings.shaping))
        if reward:
            task = replace(task, reward=partial(reward, params=task.params))
        arguments = task, settings.n_envs, settings.shared, settings.team_weight
        if algorithm.is_learner or any(issubclass(wrapper, VectorWrapper) for wrapper, _ in self._wrapper_specs):
            envs = build_vector_env(*arguments)
            self._monitor = RecordEpisodeStatistics(envs) if is_monitored else None
            return self._monitor or envs
        venv = build_vec_env(*arguments, minimal_infos=algorithm.name in ALGORITHMS and not settings.wrappers)
        if is_factored(task.env_id, settings):
            venv = self._reward_source = SummedRewardVecEnv(venv)
        return VecMonitor(venv) if is_monitored else venv

    def _wrap_base_env(self, envs: AnyEnvs) -> SpaceAdapter:
        """Set `envs`, and return the adapter that it uses."""
        task, settings, env_space = self._task, self._settings, get_single_spaces(envs)[0]
        if decoder := get_suite(task.env_id).action_decoders.get(settings.actions):
            envs = DecodedVecEnv(convert_to_vec_env(envs), decoder, task)
        if settings.shaping in get_suite(task.env_id).potentials:
            envs = ShapedVecEnv(convert_to_vec_env(envs), get_suite(task.env_id).potentials[settings.shaping], task)
        self._stacks = {"wrappers": WrapperStack(envs, self._wrapper_specs, is_training=True)}
        envs = self._stacks["wrappers"].envs
        wrapped_spaces = get_single_spaces(envs)
        validate_spaces(self._algorithm.name, task.env_id, settings, *wrapped_spaces)
        if settings.wrappers and settings.features != "plain" and not _is_subspace(wrapped_spaces[0], env_space):
            raise ValueError(
                f"features: {settings.features} is computed from the environment's observation, whose space the "
                "wrappers change: set features: plain"
            )
        if settings.actions in get_suite(task.env_id).action_maps and wrapped_spaces[1] != task.get_spaces()[1]:
            raise ValueError(
                f"actions: {settings.actions} gives the environment's actions, whose space the wrappers change: "
                "set actions: plain"
            )
        adapter = SpaceAdapter(task.env_id, settings, *wrapped_spaces)
        self._get_masks = find_action_masks(envs) if self._algorithm.supports_action_masks else None
        if not adapter.is_identity:
            envs = AdaptedVecEnv(convert_to_vec_env(envs), adapter)
        if settings.frame_stack > 1:
            envs = VecFrameStack(convert_to_vec_env(envs), settings.frame_stack, "last")
            envs.observation_space = adapter.input_space
        if settings.normalize_observation or settings.normalize_reward:
            self._stacks["normalizer"] = WrapperStack(envs, [(VecNormalize, self._get_normalizer_arguments())], True)
            envs = self._stacks["normalizer"].envs
        if is_factored(task.env_id, settings) and not self._algorithm.is_learner:
            envs = DeviceRewardVecEnv(convert_to_vec_env(envs), self._reward_source)
        self.envs: Any = convert_to_vector_env(envs) if self._algorithm.is_learner else convert_to_vec_env(envs)
        if self._get_masks and isinstance(self.envs, VecEnv):
            self.envs = ActionMaskVecEnv(self.envs, self._get_masks)
        return adapter

    def _get_normalizer_arguments(self) -> dict[str, Any]:
        settings, parameter = self._settings, Constructor(self._algorithm.algorithm_class).parameters.get("gamma")
        default_gamma = parameter.default if parameter and isinstance(parameter.default, int | float) else 0.99
        return {
            "norm_obs": settings.normalize_observation,
            "norm_reward": settings.normalize_reward,
            "clip_obs": INPUT_CLIP,
            "gamma": getattr(settings, "gamma", settings.algorithm_kwargs.get("gamma", default_gamma)),
            "epsilon": VARIANCE_FLOOR,
        }

    def _initialize_agent(self, base: AnyEnvs, adapter: SpaceAdapter, first_seed: int) -> None:
        task, short_seed = self._task, first_seed % 2**31  # many libraries take a seed of 32 bits
        env_spaces = get_single_spaces(base)
        if isinstance(self.envs, VecEnv):
            use_float_bits(self.envs)
        set_random_seed(short_seed)
        learner = self._algorithm.build_for_training(adapter, self.envs, short_seed)
        env_seed = first_seed if task.is_native else short_seed
        if isinstance(self.envs, VecEnv):
            self.envs.seed(env_seed)
        else:
            base.reset(seed=env_seed)  # type: ignore[call-arg]
            self.envs.action_space.seed(short_seed)
            self.envs.single_action_space.seed(short_seed)
        params = to_jsonable_python(
            task.params.get_overrides() if task.is_native else task.params, fallback=_format_type
        )
        self.agent = Agent(self._algorithm, params, env_spaces, adapter, learner)
        self.agent.uses_action_masks = self._get_masks is not None

    def _load_initial_agent(self) -> Agent | None:
        if self._settings.init_from is None:
            return None
        try:
            agent = load_policy(self._settings.init_from, self._algorithm.classes)
            agent.adapt_to_task(self._task)
        except ValueError as error:
            raise ValueError(f"init_from: {error}") from None
        for name in _NETWORK_SETTINGS:
            stored_value, value = getattr(agent.settings, name, None), getattr(self._settings, name, None)
            if stored_value != value:
                raise ValueError(f"init_from: the stored agent has {name}: {stored_value}, and this one has {value}")
        if is_factored(agent.env_id, agent.settings) != is_factored(self._task.env_id, self._settings):
            raise ValueError(f"init_from: the stored agent's critic needs shaping: {agent.settings.shaping}")
        wrapper_classes = [
            [wrapper for wrapper, _ in resolve_wrappers(settings, self._algorithm.classes)]
            for settings in (agent.settings, self._settings)
        ]
        if wrapper_classes[0] != wrapper_classes[1]:
            raise ValueError(f"init_from: the stored agent has wrappers: {list(agent.settings.wrappers)}")
        return agent.resize_network(self._task.get_spaces()[0].shape or ()) or agent

    def _copy_agent(self, initial_agent: Agent, state: Arrays) -> None:
        expected_state = export_state(self.agent.learner)
        for name in expected_state | state:
            stored_shape, shape = (arrays[name].shape if name in arrays else None for arrays in (state, expected_state))
            if stored_shape != shape:
                raise ValueError(
                    f"init_from: {name} has shape {stored_shape} in the stored {initial_agent.algorithm} agent, and "
                    f"{shape} in this one: use the same algorithm and layers"
                )
        import_state(self.agent.learner, state)
        for prefix, stack in self._stacks.items():
            stack.load_statistics(select_prefix(prefix, initial_agent.statistics))

    def _report_steps(self, steps_done: int, /, **scalars: float) -> None:
        self._step_count = step_count = int(steps_done)
        if self._checkpoint_steps and step_count >= self._checkpoint_steps[0] and step_count < self._settings.steps:
            self._checkpoint_steps = [step for step in self._checkpoint_steps if step > step_count]
            self._record_checkpoint(step_count)
        if self._logger.output_formats and (scalars or self._monitor):
            self._log_scalars(step_count, scalars)
        if self._progress:
            self._progress(min(step_count, self._settings.steps))

    def _log_scalars(self, step_count: int, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self._logger.record(f"train/{name}", float(value))
        if self._monitor and self._monitor.return_queue:
            self._logger.record("rollout/ep_rew_mean", np.mean(self._monitor.return_queue))
            self._logger.record("rollout/ep_len_mean", np.mean(self._monitor.length_queue))
        if self._algorithm.is_learner:  # a Stable-Baselines3 model writes at its own interval
            self._logger.dump(step_count)

    def _record_checkpoint(self, step_count: int) -> None:
        if any(np.isnan(array).any() for array in select_prefix("network", export_state(self.agent.learner)).values()):
            raise ArithmeticError(f"training diverged within {step_count:,} steps: try a lower learning_rate")
        self.update_statistics()
        if self._at_checkpoint and self._settings.checkpoints:
            self._at_checkpoint(self.agent, step_count)
        if self.agent.curve:
            self._logger.record("eval/mean_return", self.agent.curve[-1][1])
        self._logger.dump(step_count)


@contextmanager
def _configure_torch() -> Iterator[None]:
    """Use one thread, so that results do not depend on the machine's cores, and skip distributions' argument checks."""
    thread_count, validates_arguments = torch.get_num_threads(), torch.distributions.Distribution._validate_args
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.distributions.Distribution.set_default_validate_args(validates_arguments)


def _format_type(value: object) -> str:
    return f"<{type(value).__name__}>"


def _is_subspace(space: Space[Any], other: Space[Any]) -> bool:
    if not (isinstance(space, spaces.Box) and isinstance(other, spaces.Box) and space.shape == other.shape):
        return space == other
    return bool((space.low >= other.low).all() and (space.high <= other.high).all())
