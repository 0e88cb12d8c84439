"""Building an agent's algorithm. Stable-Baselines3's get the interface of ``Learner``, so that all are used alike."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from baselines.agents.constructors import Constructor
from baselines.agents.factored import FactoredPolicy, FactoredRolloutBuffer
from baselines.agents.networks import get_policy_arguments, shift_action_mean
from baselines.agents.references import Classes, resolve_references
from baselines.agents.settings import TD3, AgentSettings, BuiltInSettings, OnPolicy, get_algorithm_class, is_factored
from baselines.agents.space_adapter import SpaceAdapter
from baselines.learner import Learner, LearnerCallback


@dataclass(frozen=True)
class Algorithm:
    """An algorithm with its settings.

    Attributes:
        name: A key of ``ALGORITHMS``, or a reference to a subclass of ``BaseAlgorithm`` or ``Learner``.
        classes: The user's objects that `name` and `settings` refer to.
        get_params: Returns the environment's parameters, for a learner that asks for them.
    """

    name: str
    settings: AgentSettings
    classes: Classes = field(repr=False)
    env_id: str
    get_params: Callable[[], Any] = field(repr=False)

    @cached_property
    def algorithm_class(self) -> Any:
        return get_algorithm_class(self.name, self.classes)

    @property
    def is_learner(self) -> bool:
        return issubclass(self.algorithm_class, Learner)

    @property
    def supports_action_masks(self) -> bool:
        return "action_masks" in inspect.signature(self.algorithm_class.predict).parameters

    def build_for_training(self, adapter: SpaceAdapter, envs: Any, seed: int) -> Learner:
        """Return an untrained learner on the settings' device. A Stable-Baselines3 model is bound to `envs`."""
        if self.is_learner:
            return self._build_learner(adapter, seed, self.settings.device)
        return SB3Learner(self._build_model(adapter, envs, seed=seed, device=self.settings.device))

    def build_for_inference(self, adapter: SpaceAdapter) -> Learner:
        """Return a learner on the CPU, ready for ``load_state_dict``. Torch's random state stays as it is."""
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            if self.is_learner:
                return self._build_learner(adapter, 0, "cpu")
            env_count = min(self.settings.n_envs, 2)
            venv = DummyVecEnv([lambda: _SpacesOnlyEnv(adapter.input_space, adapter.output_space)] * env_count)
            has_replay_buffer = "buffer_size" in Constructor(self.algorithm_class).parameters
            overrides: dict[str, Any] = {"buffer_size": env_count} if has_replay_buffer else {}
            return SB3Learner(self._build_model(adapter, venv, device="cpu", **overrides))

    def _build_learner(self, adapter: SpaceAdapter, seed: int, device: str) -> Learner:
        parameters = Constructor(self.algorithm_class).parameters
        injected = {
            "observation_space": adapter.input_space,
            "action_space": adapter.output_space,
            "env_id": self.env_id,
            "params": self.get_params() if "params" in parameters else None,
            "seed": seed,
            "device": device,
            "n_envs": self.settings.n_envs,
            "steps": self.settings.steps,
        }
        arguments = resolve_references(self.settings.algorithm_kwargs, self.classes)
        return self.algorithm_class(**{name: injected[name] for name in injected if name in parameters}, **arguments)

    def _build_model(self, adapter: SpaceAdapter, venv: VecEnv, **overrides: Any) -> BaseAlgorithm:
        settings, arguments = self.settings, dict[str, Any]()
        if isinstance(settings, BuiltInSettings):
            rate = settings.learning_rate
            arguments = settings.model_dump(include=settings.constructor_fields)
            arguments["learning_rate"] = LinearSchedule(rate, 0.0, 1.0) if settings.decay else rate
        if isinstance(settings, TD3):
            sigma = np.full(adapter.output_space.shape or (), settings.action_noise)
            arguments["action_noise"] = NormalActionNoise(np.zeros_like(sigma), sigma)
        policy_kwargs = resolve_references(settings.policy_kwargs, self.classes)
        arguments["policy"], arguments["policy_kwargs"] = get_policy_arguments(
            self.algorithm_class, settings, adapter, policy_kwargs
        )
        if is_factored(self.env_id, settings):
            arguments |= {"policy": FactoredPolicy, "rollout_buffer_class": FactoredRolloutBuffer}
        arguments |= resolve_references(settings.algorithm_kwargs, self.classes) | overrides
        model = self.algorithm_class(env=venv, **arguments)
        if isinstance(settings, OnPolicy) and settings.mean_init:
            shift_action_mean(model.policy, settings.mean_init)
        model.set_logger(Logger(None, []))  # the default one creates a directory
        return model


class SB3Learner(Learner):
    """A Stable-Baselines3 model as a ``Learner``. Its state is its policy's, and that of any other network it holds."""

    def __init__(self, model: BaseAlgorithm) -> None:
        self.model = model

    def learn(self, envs: Any, steps: int, callback: LearnerCallback) -> None:
        options: dict[str, Any] = {}
        if "use_masking" in inspect.signature(self.model.learn).parameters:
            options["use_masking"] = envs.has_attr("action_masks")
        self.model.learn(steps, _StepCountCallback(callback), **options)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True, **options: Any
    ) -> tuple[Any, Any]:
        return self.model.predict(observation, state, episode_start, deterministic, **options)

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {
            prefix + name: tensor
            for prefix, module in self._get_modules().items()
            for name, tensor in module.state_dict().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for prefix, module in self._get_modules().items():
            module.load_state_dict({name: state[prefix + name] for name in module.state_dict()})
        if isinstance(getattr(self.model, "weights", None), torch.Tensor):  # ARS updates a flat copy of its policy
            vars(self.model)["weights"] = torch.nn.utils.parameters_to_vector(self.model.policy.parameters()).detach()

    def _get_modules(self) -> dict[str, torch.nn.Module]:
        policy_modules = set(self.model.policy.modules())
        return {"": self.model.policy} | {
            f"{name}/": value
            for name, value in vars(self.model).items()
            if isinstance(value, torch.nn.Module) and value not in policy_modules
        }


class _StepCountCallback(BaseCallback):
    """Reports the step count between updates, or at every step if the algorithm does not announce its rollouts."""

    def __init__(self, report_steps: LearnerCallback) -> None:
        super().__init__()
        self._report_steps, self._has_rollouts = report_steps, False

    def _on_training_start(self) -> None:
        self._report_steps(self.model.num_timesteps)

    def _on_rollout_start(self) -> None:
        self._has_rollouts = True
        self._report_steps(self.model.num_timesteps)

    def _on_step(self) -> bool:
        if not self._has_rollouts:
            self._report_steps(self.model.num_timesteps)
        return True


class _SpacesOnlyEnv(gym.Env[Any, Any]):
    def __init__(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
