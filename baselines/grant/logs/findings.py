"""The conclusions of a prediction, in sentences."""

import numpy as np
import pandas as pd

from baselines.grant.logs.backtest import OUTCOMES, Backtest
from baselines.grant.logs.comparators import GrantCounts
from baselines.grant.logs.slotting import round_slot_up
from mtc_envs.core.packet_log import PacketLog

_CAUSE_LABELS = {
    "grant_limit": "over the grant limit",
    "slot_edge": "across a slot's edge",
    "new_device": "from a new device",
    "no_period": "from a device with no period",
    "off_schedule": "between a device's reports",
}

_SUBJECTS = {
    "calendar": "The calendar",
    "di": "With links and bursts, di",
    "last_interval": "Repeating each device's last interval",
    "previous_slot": "Repeating the previous slot's senders",
    "round_robin": "Round robin",
}
_UNIT_NAMES = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds", "min": "minutes"}
_SIGNIFICANCE = 1e-3
_MIN_ADVICE_FRACTION = 0.05  # of the held-out packets; a smaller cause of misses gets no advice
_SLOTS_PER_JITTER = 8  # about a tenth of the reports then cross an edge


def describe_input(log: PacketLog) -> list[str]:
    """State the time unit and the span that were read, and the rows that were skipped."""
    axis = log.time_axis
    ends = axis.convert_seconds(np.array([0, log.duration]))
    if axis.unit:
        unit = _UNIT_NAMES.get(axis.unit, "hours" if axis.unit == "h" else "days")
        first, last = (f"{end:.15g}" for end in ends)
    else:
        unit = f"timestamps in {axis.timezone}" if axis.timezone else "timestamps with no time zone"
        first, last = ends.strftime("%Y-%m-%d %H:%M:%S")
    scale, name = next((unit for unit in [(86_400, "days"), (3600, "hours")] if log.duration >= 2 * unit[0]), (1, "s"))
    span = f"{log.duration:,.6g} s" if scale == 1 else f"{log.duration / scale:,.1f} {name}"
    findings = [f"Read {len(log.seconds):,} packets. Times are {unit}, from {first} to {last}: a span of {span}."]
    return findings + [f"Invalid rows skipped: {log.skipped_row_count:,}."] * bool(log.skipped_row_count)


def describe_scores(backtest: Backtest, has_periods: bool) -> list[str]:
    """State what each policy serves, or that nothing is predictable if there is no period and none beats chance."""
    packet_count, counts = len(backtest.times), backtest.counts
    rates = np.bincount(backtest.devices, minlength=len(counts["di"].grants)) / backtest.slot_count
    if not has_periods and not any(_is_predictive(policy_counts, rates) for policy_counts in counts.values()):
        if any(_is_predictive(policy_counts, np.full_like(rates, rates.mean())) for policy_counts in counts.values()):
            return [
                "No timing in this log is predictable at this slot: "
                "grants beat chance only by going to the devices that send most."
            ]
        return ["Nothing in this log is predictable at this slot: on the later packets, no policy beat chance."]
    findings = []
    for policy, subject in _SUBJECTS.items():
        if grants := int(counts[policy].grants.sum()):
            hits = int(counts[policy].hits.sum())
            findings.append(
                f"{subject} serves {hits / packet_count:.1%} of the later packets, "
                f"and {hits / grants:.1%} of its {grants:,} grants are used."
            )
    return findings


def describe_misses(backtest: Backtest, devices: pd.DataFrame, slot_seconds: float, n_grants: int) -> list[str]:
    """State why `di` missed packets, and which option would serve more."""
    packet_count = len(backtest.times)
    counts = dict(zip(OUTCOMES, np.bincount(backtest.outcomes, minlength=len(OUTCOMES)).tolist(), strict=True))
    causes = [f"{counts[name]:,} {_CAUSE_LABELS[name]}" for name in OUTCOMES[1:] if counts[name]]
    if not causes:
        return []
    findings = [f"di missed {packet_count - counts['hit']:,} of {packet_count:,} packets: {', '.join(causes)}."]
    if counts["grant_limit"] >= _MIN_ADVICE_FRACTION * packet_count:
        predicted = (counts["hit"] + counts["grant_limit"]) / packet_count
        findings.append(
            f"--grants {n_grants} is the limit: {predicted:.1%} of the later packets were predicted, "
            f"and --grants {backtest.required_grants} would serve them."
        )
    elif packet_count > n_grants * backtest.slot_count:
        findings.append(
            f"A slot has {packet_count / backtest.slot_count:,.1f} packets on average, "
            f"more than --grants {n_grants} can serve."
        )
    if counts["slot_edge"] >= _MIN_ADVICE_FRACTION * packet_count:
        affected = devices.iloc[backtest.devices[backtest.outcomes == OUTCOMES.index("slot_edge")]]
        jitter, period = affected["jitter_seconds"].median(), affected["period_seconds"].median()
        longer_slot = round_slot_up(max(2 * slot_seconds, min(_SLOTS_PER_JITTER * jitter, period / 2)))
        if slot_seconds < longer_slot <= 1.01 * period:
            findings.append(
                f"The slot is a limit: with {jitter:.2g} s of jitter, reports cross its edges. "
                f"Try --slot {longer_slot:g}."
            )
    return findings


def _is_predictive(counts: GrantCounts, rates: np.ndarray) -> bool:
    """Return whether hits are significantly above those of packets sent in random slots at each device's rate.

    A device that sends in nearly every slot leaves no room above its rate, so using most grants also counts.
    """
    from scipy.special import gammainc

    hits, grants = int(counts.hits.sum()), int(counts.grants.sum())
    return hits > 0 and bool(gammainc(hits, counts.grants @ rates) < _SIGNIFICANCE or hits >= max(0.5 * grants, 10))
