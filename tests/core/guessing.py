"""The smallest environment: guess each slot's coin, having seen a noisy hint of it."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

import mtc_envs
from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import kernel
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.parameters import Parameters
from mtc_envs.core.simulator import Simulator
from mtc_envs.core.streams import draw_bits, draw_integer, episode_key, stream, uniform

COIN, NOISE = range(2)
GAME = np.dtype([("key", np.uint64), ("slot", np.int64), ("hits", np.int64), ("last_hit", bool)], align=True)


class GuessingParams(Parameters):
    horizon: int = Field(20, ge=1, le=10_000, description="Slots in an episode")
    noise: float = Field(0.1, ge=0, le=1, description="Probability that a hint is wrong")


class Games(NamedTuple):
    horizon: int
    noise: float
    games: np.ndarray


@kernel
def get_coin(game):
    return draw_integer(draw_bits(stream(game.key, game.slot, COIN), 0), 2)


@kernel
def begin(state, env_index, seed, episode):
    game = state.games[env_index]
    game.key, game.slot, game.hits, game.last_hit = episode_key(seed, episode), 0, 0, False


@kernel
def step(state, env_index, action):
    game = state.games[env_index]
    hit = action[0] == get_coin(game)
    game.hits, game.last_hit = game.hits + hit, hit
    game.slot += 1
    return 1.0 * hit, False, game.slot == state.horizon


@kernel
def observe(state, env_index, out):
    game = state.games[env_index]
    out[0] = get_coin(game) ^ (uniform(draw_bits(stream(game.key, game.slot, NOISE), 0)) < state.noise)


@kernel
def measure(state, env_index):
    return (state.games[env_index].hits / state.games[env_index].slot,)


@kernel
def record(state, env_index, out):
    out.reward_hit, out.slot = state.games[env_index].last_hit, state.games[env_index].slot


class Guessing(Simulator[GuessingParams]):
    Params = GuessingParams
    dynamics = Dynamics(begin, step, observe, measure, record)
    metrics = (Metric("accuracy", "Fraction of coins guessed", better="higher", headline=True),)

    @classmethod
    def spaces(cls, params):
        return spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2)

    @classmethod
    def get_info_fields(cls, params):
        return [ArraySpec("reward_hit", "1 for a correct guess"), ArraySpec("slot", "Slots so far", (), np.int64)]

    def allocate(self):
        return Games(self.params.horizon, self.params.noise, np.zeros(self.n_lanes, GAME))


mtc_envs.register("Guessing-v0", f"{__name__}:Guessing")
