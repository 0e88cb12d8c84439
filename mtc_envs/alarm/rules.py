"""Relay rules: the paper's beliefs and K-bit protocol, and the kernel that applies any rule to a wave."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic

from mtc_envs.alarm.field import Field
from mtc_envs.alarm.parameters import MAX_MEMORY, Belief, Blocks, FieldParams, Probability
from mtc_envs.alarm.table import RelayTable, get_row_index
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.simd import to_signed

_MIN_PROBABILITY = 1e-300
_TIE_TOLERANCE = 1e-9

RULE_HEADER = np.dtype(
    [
        ("memory", np.int64),  # 0 if unbounded
        ("offset", np.int64),
        ("row_count", np.int64),
        ("cycle", np.int64),
        ("weight_of_one", np.float64),
        ("weight_of_zero", np.float64),
    ],
    align=True,
)


@pydantic.dataclasses.dataclass(frozen=True)
class UnboundedRule:
    """The paper's comparator: a device forwards every signal since the root, and T is its belief over all of them."""

    belief: Belief = "any"


Rule = RelayTable | UnboundedRule


class PackedRules(NamedTuple):
    """A sequence of rules as arrays, for kernels."""

    headers: np.ndarray  # (rules,) of RULE_HEADER
    messages: np.ndarray  # the flattened tables, concatenated


def compute_signal_weights(belief: Belief, p_detect: float, p_false: float) -> tuple[float, float]:
    """Return the log-likelihood ratios of a signal of 1 and of 0 (eq. 11). In eq. 12 a single 1 outweighs all zeros."""
    if belief == "any":
        return 1 / _TIE_TOLERANCE, -1.0
    return compute_log_ratio(p_detect, p_false), compute_log_ratio(1 - p_detect, 1 - p_false)


def compute_log_ratio(p: float, q: float) -> float:
    """Return ln(p/q), clipped to a finite value if a probability is 0."""
    return math.log(max(p, _MIN_PROBABILITY) / max(q, _MIN_PROBABILITY))


@kernel
def compute_belief(one_count: Any, signal_count: Any, weights: tuple[float, float], prior_log_odds: float = 0.0) -> Any:
    """Return the private belief x, given `one_count` ones among `signal_count` signals. A tie gives 1."""
    return prior_log_odds + one_count * weights[0] + (signal_count - one_count) * weights[1] >= -_TIE_TOLERANCE


@pydantic.validate_call
def make_finite_memory_table(
    memory: Annotated[int, pydantic.Field(ge=2, le=MAX_MEMORY)],
    belief: Belief = "any",
    blocks: Blocks = (2, 1),
    p_detect: Probability = 0.8,
    p_false: Probability = 0.001,
) -> RelayTable:
    """Tabulate the paper's K-bit rule.

    Args:
        memory: K, from 2 to 16 bits.
        belief: ``"any"`` (eq. 12) or ``"likelihood"`` (eq. 11).
        blocks: The numbers of hops that test for ones, then for zeros.
        p_detect: p11. Only the likelihood belief uses it.
        p_false: p10. Only the likelihood belief uses it.

    Returns:
        A table whose messages hold, from bit 0, the estimate T, the run bit Q and the last K − 2 signals, newest first.

    Raises:
        ValueError: An argument is out of range.
    """
    return _tabulate_rule(memory, compute_signal_weights(belief, p_detect, p_false), blocks)


@functools.lru_cache(maxsize=32)
def _tabulate_rule(memory: int, weights: tuple[float, float], blocks: tuple[int, int]) -> RelayTable:
    received = np.arange(2**memory)[:, None]
    signals = (received >> 2 << 1) | np.arange(2)
    one_counts = np.bitwise_count(signals).astype(np.int8)
    forwarded_signals = ((signals << 2) % 2**memory).astype(np.uint16)
    estimate, run = (received & 1) > 0, (received & 2) > 0
    rows = []
    for hop in range(memory - 2 + sum(blocks)):
        # Near the root, the zeros that pad a message are not evidence.
        signal_counts = np.maximum(np.arange(memory), min(hop + 1, memory - 1))
        beliefs = compute_belief(np.arange(memory), signal_counts, weights)[one_counts]
        new_estimate, new_run = _apply_cover_test(estimate, run, beliefs, hop, blocks)
        rows.append(forwarded_signals | new_estimate | (new_run * np.uint16(2)))
    return RelayTable(np.array(rows), sum(blocks))


def _apply_cover_test(
    estimate: np.ndarray, run: np.ndarray, belief: np.ndarray, hop: int, blocks: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return T and Q after Cover's four-state test: T takes a block's target if every belief in the block equals it."""
    phase = hop % sum(blocks)
    target = phase < blocks[0]
    is_block_start, is_block_end = phase in (0, blocks[0]), phase + 1 in (blocks[0], sum(blocks))
    run = (belief == target) & (run | is_block_start)
    return np.where(run & is_block_end, target, estimate), run


def pack_rules(rules: Sequence[Rule], params: FieldParams) -> PackedRules:
    """Return `rules` as arrays. An unbounded rule takes its signal probabilities from `params`."""
    headers, tables = [], [np.zeros(0, np.uint16)]
    for rule in rules:
        if isinstance(rule, RelayTable):
            headers.append((rule.memory, sum(map(len, tables)), len(rule.sent), rule.cycle, 0.0, 0.0))
            tables.append(rule.sent.ravel())
        else:
            headers.append((0, 0, 1, 1, *compute_signal_weights(rule.belief, params.p_detect, params.p_false)))
    return PackedRules(np.array(headers, RULE_HEADER), np.concatenate(tables))


@subroutine
def apply_rule(field: Field, node_count: int, rules: PackedRules, rule_index: int) -> int:
    """Compute the message of each node of ``field.wave``, and return the total number of bits sent."""
    rule, bit_count, hop, row = rules.headers[rule_index], 0, -1, 0
    field.wave[0].message = 0  # the root is its own sender
    for node_index in range(node_count):
        node = field.wave[node_index]
        received, signal = to_signed(field.wave[node.sender].message), field.signals[node.device]
        if node.hop != hop:
            hop = to_signed(node.hop)
            row = get_row_index(hop, rule.row_count, rule.cycle)
        if rule.memory:
            node.message = rules.messages[rule.offset + 2 * ((row << rule.memory) + received) + signal]
            bit_count += rule.memory
        else:
            one_count = (received >> 1) + signal  # a sufficient statistic of the signals
            belief = compute_belief(one_count, hop + 1, (rule.weight_of_one, rule.weight_of_zero), 0.0)
            node.message = 2 * one_count + belief
            bit_count += hop + 1
    return bit_count


@kernel
def get_estimate(node: Any) -> Any:
    """Return the estimate T, bit 0 of a node's message. A device with T = 1 yields: it does not report on code 0."""
    return node["message"] & 1
