"""``parallel_env("mtc/AlarmRelay-v0")``: every device of a field is an agent."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mtc_envs.alarm.field import Field, allocate_field
from mtc_envs.alarm.relay import AlarmRelay, RelayParams, draw_episode, encode_observation, pack_message
from mtc_envs.alarm.rules import get_estimate
from mtc_envs.alarm.theory import delay_cut, throughput_cut
from mtc_envs.alarm.wave import draw_signals, generate_wave
from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import kernel
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simd import to_signed
from mtc_envs.core.simulator import TeamSimulator
from mtc_envs.core.streams import Bits

MAX_AGENTS = 100_000

WAVE = np.dtype(
    [
        ("field_key", np.uint64),
        ("is_real", bool),
        ("node_count", np.int64),
        ("hop", np.int64),
        ("acted_count", np.int64),  # also the index of the first node of `hop`
        ("yielding_count", np.int64),
        ("reward", np.float64),
    ],
    align=True,
)
AGENT_NODE = np.dtype(
    [("agent", np.int32), ("sender", np.int32), ("hop", np.int32), ("message", np.uint16), ("signal", bool)], align=True
)


class TeamState(NamedTuple):
    """The state of a batch of waves."""

    config: np.ndarray  # (1,) of RELAY_CONFIG
    n_codes: int
    period: int
    waves: np.ndarray  # (num_envs,) of WAVE
    nodes: np.ndarray  # (num_envs, n_agents) of AGENT_NODE, in breadth-first order; `sender` is a node index
    field: Field


@kernel
def begin_episode(state: TeamState, env_index: int, seed: Bits, episode: int) -> None:
    wave, field = state.waves[env_index], state.field
    wave.field_key, signal_stream, wave.is_real = draw_episode(state.config[0], seed, episode)
    site, wave.node_count = generate_wave(field, wave.field_key)
    draw_signals(field, site, wave.is_real, signal_stream)
    wave.hop, wave.acted_count, wave.yielding_count, wave.reward = 0, 0, 0, 0.0
    for node_index in range(wave.node_count):
        node, source = state.nodes[env_index, node_index], field.wave[node_index]
        node.agent, node.sender, node.hop = field.device_ids[source.device], source.sender, source.hop
        node.message, node.signal = 0, field.signals[source.device]


@kernel
def step_hop(state: TeamState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    wave, nodes, memory = state.waves[env_index], state.nodes[env_index], state.config[0].memory
    stop = _find_hop_end(wave, nodes)
    for node_index in range(wave.acted_count, stop):
        node = nodes[node_index]
        node.message = pack_message(action[node.agent * memory : (node.agent + 1) * memory])
        wave.yielding_count += get_estimate(node)
    wave.hop, wave.acted_count = wave.hop + 1, stop
    if stop == wave.node_count:
        wave.reward = _compute_accuracy(wave)
    return wave.reward, stop == wave.node_count, False


@kernel
def _find_hop_end(wave: Any, nodes: np.ndarray) -> int:
    stop = wave.acted_count
    while stop < wave.node_count and nodes[stop].hop == wave.hop:
        stop += 1
    return int(stop)


@kernel
def _compute_accuracy(wave: Any) -> float:
    return float((wave.yielding_count if wave.is_real else wave.acted_count - wave.yielding_count) / wave.acted_count)


@kernel
def write_observation(state: TeamState, env_index: int, out: np.ndarray) -> None:
    wave, nodes, size = state.waves[env_index], state.nodes[env_index], state.config[0].memory + 5
    for index in range(len(out)):
        out[index] = 0.0
    for node_index in range(wave.acted_count, _find_hop_end(wave, nodes)):
        node = nodes[node_index]
        agent_out = out[node.agent * size : (node.agent + 1) * size]
        encode_observation(state.config[0], to_signed(nodes[node.sender].message), node.signal, wave.hop, agent_out)
        agent_out[size - 1] = 1.0


@kernel
def compute_metrics(state: TeamState, env_index: int) -> tuple[float, ...]:
    wave, agent_count = state.waves[env_index], state.nodes.shape[1]
    # Devices due per slot. The root of a real alarm sends no reports.
    yielding = (wave.yielding_count - wave.is_real * to_signed(get_estimate(state.nodes[env_index, 0]))) / state.period
    unaware = (agent_count - wave.is_real) / state.period - yielding
    return (
        _compute_accuracy(wave),
        1.0 * wave.is_real,
        wave.hop - 1.0,
        wave.yielding_count / agent_count,
        delay_cut(yielding, state.n_codes) if wave.is_real else np.nan,
        throughput_cut(unaware, yielding, state.n_codes, wave.is_real),
    )


@kernel
def write_step_info(state: TeamState, env_index: int, out: Any) -> None:
    wave, nodes = state.waves[env_index], state.nodes[env_index]
    out.reward_correct, out.alarm = wave.reward, wave.is_real
    for node_index in range(wave.acted_count):
        node = nodes[node_index]
        out.acted[node.agent], out.estimates[node.agent] = node.hop == wave.hop - 1, get_estimate(node)
    if wave.reward:
        for agent in range(len(nodes)):
            out.agent_rewards[agent] = wave.reward


class RelayTeam(TeamSimulator[RelayParams]):
    """All the devices of a field send K bits each, as a wave reaches them. One step is one hop of the wave.

    There are `n_devices` agents, by default the mean number that `density` gives, and all remain until the end.

    ## Action

    ``MultiBinary(K)`` for each agent: the bits sent, of which bit 0 is its estimate T. It is ignored except in the step
    in which the agent's flag is set.

    ## Observation

    ``Box(0, 1, (K + 5,))`` for each agent: that of ``mtc/AlarmRelay-v0``, then a flag of 1, if the wave is at this
    agent. Otherwise all zeros.

    ## Reward

    At the last step, for every agent: the fraction of reached devices whose T equals the state θ.

    ## Start

    As in ``mtc/AlarmRelay-v0``, with only the root's flag set.

    ## End

    Terminated when the wave reaches no further device.
    """

    Params = RelayParams
    agent_name = "device"
    dynamics = Dynamics(begin_episode, step_hop, write_observation, compute_metrics, write_step_info)
    picture = "mtc_envs.alarm.rendering:TeamPicture"
    metrics = (
        Metric("correct", "Fraction of reached devices whose estimate is correct", better="higher", headline=True),
        Metric("alarm", "Whether the alarm was real"),
        Metric("hops", "Hops from the root to the farthest device", "hops"),
        Metric("yielding_share", "Fraction of the field that yields"),
        Metric(
            "delay_cut",
            "Relative reduction of a real alarm's delay; NaN under a false alarm",
            better="higher",
            pool=lambda episodes: (np.nan_to_num(episodes["delay_cut"]), episodes["alarm"]),
            headline=True,
        ),
        # Includes false alarms, so it has no `better`: see `false_throughput_cut` in `survey.FIELD_METRICS`.
        Metric("throughput_cut", "Fraction of periodic deliveries lost; NaN with no reports", headline=True),
    )

    def __init__(self, params: RelayParams, n_lanes: int = 1, step_limit: int | None = None) -> None:
        super().__init__(params.replace(n_devices=_count_agents(params)), n_lanes, step_limit)

    @classmethod
    def agent_spaces(cls, params: RelayParams) -> tuple[spaces.Box, spaces.MultiBinary]:
        return spaces.Box(0, 1, (params.memory + 5,), np.float32), spaces.MultiBinary(params.memory)

    @classmethod
    def spaces(cls, params: RelayParams) -> tuple[spaces.Box, spaces.MultiBinary]:
        agent_count = _count_agents(params)
        observation_space = spaces.Box(0, 1, (agent_count * (params.memory + 5),), np.float32)
        return observation_space, spaces.MultiBinary(agent_count * params.memory)

    @classmethod
    def get_observation_fields(cls, params: RelayParams) -> list[ArraySpec]:
        return [*AlarmRelay.get_observation_fields(params), ArraySpec("is_acting", "1 if the wave is at this agent")]

    @classmethod
    def get_info_fields(cls, params: RelayParams) -> list[ArraySpec]:
        shape = (_count_agents(params),)
        return [
            ArraySpec("reward_correct", "At the last step, the fraction of reached devices whose estimate is correct"),
            ArraySpec("agent_rewards", "Each agent's reward, which equals `reward_correct`", shape),
            ArraySpec("alarm", "Whether the alarm is real", (), bool),
            ArraySpec("acted", "1 for each agent whose action counted in this step", shape, np.int8),
            ArraySpec("estimates", "Each agent's estimate T; 0 until it has acted", shape, np.int8),
        ]

    @classmethod
    def lane_bytes(cls, params: RelayParams) -> int:
        return _count_agents(params) * (AGENT_NODE.itemsize + 4 * (params.memory + 5) + 8 * params.memory)

    def allocate(self) -> TeamState:
        return TeamState(
            config=self.params.make_config(),
            n_codes=self.params.n_codes,
            period=self.params.period,
            waves=np.zeros(self.n_lanes, WAVE),
            nodes=np.zeros((self.n_lanes, _count_agents(self.params)), AGENT_NODE),
            field=allocate_field(self.params),
        )

    def agent_rewards(self) -> np.ndarray:
        return np.repeat(self.state.waves["reward"][:, None], self.state.nodes.shape[1], axis=1)


def _count_agents(params: RelayParams) -> int:
    count = max(1, round(params.mean_device_count))
    if count > MAX_AGENTS:
        raise ValueError(f"n_devices, or density × field_size², gives {count:,} agents; the limit is {MAX_AGENTS:,}")
    return count
