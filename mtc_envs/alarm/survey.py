"""The effect of a rule on whole fields: the paper's Figures 1 to 3, and the cost of false alarms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mtc_envs.alarm.field import Field, allocate_field
from mtc_envs.alarm.parameters import MAX_MEMORY, Belief
from mtc_envs.alarm.relay import RelayParams, draw_episode
from mtc_envs.alarm.rules import PackedRules, Rule, apply_rule, get_estimate, make_finite_memory_table, pack_rules
from mtc_envs.alarm.theory import delay_cut, throughput_cut
from mtc_envs.alarm.wave import draw_signals, generate_wave
from mtc_envs.core.compilation import compiled
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simd import to_signed
from mtc_envs.core.streams import derive_seed

MAX_FIELDS = 1_000_000

FIELD_METRICS = (
    Metric("learned_share", "Fraction of the field that yields to a real alarm"),
    Metric("delay_cut", "Relative reduction of a real alarm's delay", better="higher", headline=True),
    Metric("throughput_cut", "Fraction of periodic deliveries lost to it; NaN with no reports", better="lower"),
    Metric("misled_share", "Fraction of the field that yields to a false alarm", better="lower", headline=True),
    # No `better`: on an overloaded channel, the more devices a rule misleads, the more negative this is.
    Metric("false_throughput_cut", "Fraction of periodic deliveries lost to it; negative is a gain", headline=True),
)
_WAVE_COUNTS = np.dtype([(name, np.int64) for name in ("n_devices", "yielding_count", "root_estimate")], align=True)


def survey(rule: Rule, params: Mapping[str, Any] | None = None, fields: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Apply a rule to random fields, each under a real alarm and under a false alarm at the same site.

    Args:
        rule: A ``RelayTable`` or an ``UnboundedRule``.
        params: The parameters of ``mtc/AlarmRelay-v0``.
        fields: The number of fields.
        seed: Selects the fields, which are the same for every rule.

    Returns:
        One row per field, with the `FIELD_METRICS` as fractions and the alarm's mean ``delay`` in slots.

    Raises:
        ValueError: An argument is invalid.
    """
    if not isinstance(rule, Rule):
        raise ValueError(
            f"rule must be a RelayTable or an UnboundedRule, got {type(rule).__name__}: convert a policy with tabulate"
        )
    return survey_rules([rule], RelayParams.parse(params), get_field_seeds(fields, seed))[0]


def smallest_memory(
    max_delay: float,
    max_throughput_cut: float = 1.0,
    params: Mapping[str, Any] | None = None,
    belief: Belief = "any",
    fields: int = 1000,
    seed: int = 0,
) -> int | None:
    """Find the minimum K at which the paper's rule meets two limits under a real alarm.

    Args:
        max_delay: The limit on the mean alarm delay, in slots.
        max_throughput_cut: The limit on the mean fraction of throughput lost.
        params: The parameters of ``mtc/AlarmRelay-v0``.
        belief: ``"any"`` (eq. 12) or ``"likelihood"`` (eq. 11).
        fields: The number of fields over which the means are taken.
        seed: Selects the fields.

    Returns:
        K in bits, or None if no K from 2 to 16 meets both limits.

    Raises:
        ValueError: An argument is invalid.
    """
    if not max_delay >= 1:
        raise ValueError(f"max_delay must be at least 1 slot, got {max_delay}")
    if not 0 <= max_throughput_cut <= 1:
        raise ValueError(f"max_throughput_cut must be a fraction from 0 to 1, got {max_throughput_cut}")
    parsed, memories = RelayParams.parse(params), range(2, MAX_MEMORY + 1)
    tables = [make_finite_memory_table(k, belief, parsed.blocks, parsed.p_detect, parsed.p_false) for k in memories]
    for memory, result in zip(memories, survey_rules(tables, parsed, get_field_seeds(fields, seed)), strict=True):
        # A NaN mean, where no field has periodic reports, exceeds no limit.
        if result["delay"].mean() <= max_delay and not result["throughput_cut"].mean() > max_throughput_cut:
            return memory
    return None


def get_field_seeds(fields: int, seed: int) -> range:
    """Return the seeds of the first `fields` evaluation episodes under `seed`."""
    if not isinstance(fields, int | np.integer) or not 1 <= fields <= MAX_FIELDS:
        raise ValueError(f"fields must be an integer from 1 to {MAX_FIELDS:,}, got {fields!r}")
    first_seed = derive_seed(seed, "scoring")
    return range(first_seed, first_seed + fields)


def survey_rules(rules: Sequence[Rule], params: RelayParams, seeds: Sequence[int]) -> list[pd.DataFrame]:
    """Return `survey`'s table for each rule, on the fields that ``mtc/AlarmRelay-v0`` generates from `seeds`."""
    counts, seed_array = np.zeros((len(rules), len(seeds), 2), _WAVE_COUNTS), np.array(seeds, np.uint64)
    _count_yielding_devices(allocate_field(params), params.make_config(), pack_rules(rules, params), seed_array, counts)
    return [_compute_field_metrics(false, real, params) for false, real in counts.transpose(0, 2, 1)]


def _compute_field_metrics(false_counts: np.ndarray, real_counts: np.ndarray, params: RelayParams) -> pd.DataFrame:
    n_devices, n_codes, period = real_counts["n_devices"], params.n_codes, params.period
    # Devices due per slot. The root of a real alarm sends no reports.
    yielding = (real_counts["yielding_count"] - real_counts["root_estimate"]) / period
    unaware, misled = (n_devices - 1) / period - yielding, false_counts["yielding_count"] / period
    with np.errstate(over="ignore", invalid="ignore"):
        delay = (1 - 1 / n_codes) ** -unaware
        real_throughput_cut = throughput_cut(unaware, yielding, n_codes, True)
    return pd.DataFrame(
        {
            "learned_share": real_counts["yielding_count"] / n_devices,
            "delay": delay,
            "delay_cut": delay_cut(yielding, n_codes),
            "throughput_cut": real_throughput_cut,
            "misled_share": false_counts["yielding_count"] / n_devices,
            "false_throughput_cut": throughput_cut(n_devices / period - misled, misled, n_codes, False),
        }
    )


@compiled
def _count_yielding_devices(
    field: Field, config: np.ndarray, rules: PackedRules, seeds: np.ndarray, out: np.ndarray
) -> None:
    for field_index in range(len(seeds)):
        field_key, signal_stream, _ = draw_episode(config[0], seeds[field_index], 0)
        site, node_count = generate_wave(field, field_key)
        for is_real in (False, True):
            draw_signals(field, site, is_real, signal_stream)
            for rule_index in range(len(rules.headers)):
                apply_rule(field, node_count, rules, rule_index)
                counts = out[rule_index, field_index, int(is_real)]
                counts.n_devices, counts.root_estimate = field.model[0].n_devices, get_estimate(field.wave[0])
                for node_index in range(node_count):
                    counts.yielding_count += to_signed(get_estimate(field.wave[node_index]))
