"""The conversion between an environment's spaces and a network's, which is the same in training and in use."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from baselines.agents.settings import DQN, MAX_FLAT_ACTIONS, AgentSettings
from baselines.registry import get_suite


class SpaceAdapter:
    """Converts observations to the settings' ``features``, and a network's outputs to actions.

    For DQN, or with ``flatten_actions``, one output selects a combination of discrete actions. A Discrete space is
    shifted to start at zero.

    Attributes:
        observation_space: The space of its observations: one agent's if the policy is shared, and after any wrappers.
        action_space: Likewise.
        feature_space: The space of `encode_observations`.
        input_space: The space of the network's inputs: ``frame_stack`` features, joined along the last axis.
        output_space: The space of the network's outputs.
    """

    def __init__(
        self, env_id: str, settings: AgentSettings, observation_space: Space[Any], action_space: Space[Any]
    ) -> None:
        self.observation_space = self.feature_space = observation_space
        self.action_space = self.output_space = action_space
        self._features = None if settings.features == "plain" else get_suite(env_id).features[settings.features]
        if self._features is not None:
            shape = self._features(np.ones((1, *(observation_space.shape or ())), np.float32)).shape[1:]
            self.feature_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.input_space = self.feature_space
        if settings.frame_stack > 1:
            assert isinstance(self.feature_space, spaces.Box)
            low, high = (
                np.tile(end, settings.frame_stack) for end in (self.feature_space.low, self.feature_space.high)
            )
            self.input_space = spaces.Box(np.minimum(low, 0), np.maximum(high, 0), dtype=low.dtype.type)
        is_flat = isinstance(settings, DQN) or getattr(settings, "flatten_actions", False)
        self._decode = None
        if settings.actions in get_suite(env_id).action_maps:
            self.output_space, self._decode = get_suite(env_id).action_maps[settings.actions]
        self._action_table = _tabulate_actions(self.output_space, is_flat)
        if self._action_table is not None:
            self.output_space = spaces.Discrete(len(self._action_table))

    @property
    def is_identity(self) -> bool:
        return self._features is None and self._action_table is None and self._decode is None

    def encode_observations(self, observations: Any) -> Any:
        """Return the features of a batch of observations."""
        return observations if self._features is None else self._features(observations)

    def decode_actions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the actions for a batch of the network's outputs."""
        actions = outputs if self._action_table is None else self._action_table[outputs]
        return actions if self._decode is None else self._decode(actions)


def _tabulate_actions(space: Space[Any], is_flat: bool) -> np.ndarray | None:
    """Return the action for each output, with the first component varying fastest, or None if outputs are actions."""
    if isinstance(space, spaces.Discrete) and space.start:
        return space.start + np.arange(space.n)
    if not (is_flat and isinstance(space, spaces.MultiBinary | spaces.MultiDiscrete)):
        return None
    sizes = space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else [2] * space.shape[0]
    if math.prod(sizes) > MAX_FLAT_ACTIONS:
        raise ValueError(f"flatten_actions supports at most {MAX_FLAT_ACTIONS:,} combinations, and {space} has more")
    return np.column_stack(np.unravel_index(np.arange(math.prod(sizes)), sizes, order="F")).astype(space.dtype)
