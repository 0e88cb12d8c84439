"""Whether RL beats the paper's algorithm and the strongest rival, in each case and over all of them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from baselines.experiments.report.number_format import format_interval
from baselines.experiments.report.statistics import Interval
from baselines.experiments.report.summaries import CaseSummary, PolicySummary
from baselines.experiments.results import Results
from mtc_envs.core.metrics import Metric

Outcome = Literal["win", "tie", "loss", "undecided"]
_VERBS: dict[Outcome, str] = {
    "win": "beats",
    "tie": "cannot be told apart from",
    "loss": "loses to",
    "undecided": "cannot be compared with",
}
_PAPER, _REFERENCE, _RIVAL = "the paper's algorithm", "the reference", "the strongest rival"
_SINGLE_RUN_CAVEAT = "one training run: intervals cover episodes only, so another run may reverse this"


@dataclass(frozen=True)
class PairedComparison:
    """The challenger against one opponent.

    Attributes:
        opponent: The opponent's label.
        role: What the verdict calls it, such as "the paper's algorithm".
        difference: The challenger's value minus the opponent's, paired by episode, with its 95% interval.
        outcome: The result for the challenger.
    """

    opponent: str
    role: str
    difference: Interval
    outcome: Outcome


@dataclass(frozen=True)
class Verdict:
    """The conclusion for one case. An oracle takes no part in it.

    Attributes:
        case: The case.
        subject: What `sentence` calls the challenger.
        challenger: The label of the best agent; with no agent, of the best custom policy; with neither, of the best
            baseline other than the first opponent.
        reference: The comparison with the best form of the paper's algorithm, or with the config's reference if that
            is another policy.
        rival: The comparison with the best remaining policy.
        sentence: The verdict in words, which ends with the caveats.
        caveats: Failures, policies that are not applicable, a single training run, or a selection among several agents.
    """

    case: CaseSummary
    subject: str
    challenger: str | None
    reference: PairedComparison | None
    rival: PairedComparison | None
    sentence: str
    caveats: Sequence[str]


def classify_difference(difference: Interval, metric: Metric) -> Outcome:
    """Return the outcome of a paired difference. A win or a loss needs an interval that excludes zero."""
    if math.isnan(difference.margin):
        return "undecided"
    if difference.low <= 0 <= difference.high:
        return "tie"
    return "win" if (difference.mean < 0) == (metric.better == "lower") else "loss"


def select_best(summaries: Iterable[PolicySummary], metric: Metric) -> PolicySummary | None:
    """Return the summary with the best mean, or None if none has one."""
    means = {summary: summary.interval(metric.name).mean for summary in summaries}
    select = min if metric.better == "lower" else max
    return select((summary for summary in means if not math.isnan(means[summary])), key=means.__getitem__, default=None)


def decide_verdict(case: CaseSummary, results: Results, metric: Metric) -> Verdict:
    """Return the verdict for one case on `metric`."""
    eligible = [summary for summary in case.standings.values() if not summary.policy.is_oracle]
    agents, custom, baselines = (
        [summary for summary in eligible if summary.policy.kind == kind] for kind in ("agent", "own", "baseline")
    )
    paper_forms = [summary for summary in eligible if summary.policy.use == results.paper]
    references = [summary for summary in eligible if summary.label == results.reference]
    first_opponents = references if references and references[0] not in paper_forms else paper_forms
    candidates = (
        agents
        or custom
        or [summary for summary in baselines if summary not in first_opponents]
        or [summary for summary in baselines if summary not in references]
        or baselines
    )
    subject = "RL" if agents else "Your policy" if custom else "The best alternative"
    challenger = select_best(candidates, metric)
    caveats = [
        f"some runs of {summary.label} failed" if summary.evaluations else f"{summary.label} {summary.status}"
        for summary in case.standings.values()
        if summary.status != "ok" and not summary.incompatibility
    ]
    if labels := [summary.label for summary in eligible if summary.incompatibility]:
        caveats.append(f"not applicable in {case.condition}: {', '.join(labels)}")
    if challenger is None:
        category = "agent" if agents else "policy of yours" if custom else "baseline"
        sentence = _append_caveats(f"No verdict: no {category} has a result", caveats)
        return Verdict(case, subject, None, None, None, sentence, caveats)

    def compare_with(opponent: PolicySummary, role: str) -> PairedComparison:
        difference = challenger.compute_difference(opponent, metric.name)
        return PairedComparison(opponent.label, role, difference, classify_difference(difference, metric))

    if challenger in paper_forms:  # one form against another is no result against the paper's algorithm
        opponents, role = [summary for summary in references if summary is not challenger], _REFERENCE
    elif challenger in references or first_opponents is paper_forms:
        opponents, role = paper_forms, _PAPER
    else:
        opponents, role = references, _REFERENCE
    strongest = select_best((summary for summary in eligible if summary not in (*candidates, *opponents)), metric)
    reference = compare_with(select_best(opponents, metric) or opponents[0], role) if opponents else None
    rival = compare_with(strongest, _RIVAL) if strongest else None
    if (agent_count := sum(not agent.incompatibility for agent in agents)) > 1:
        caveats.append(f"best of {agent_count} agents")
    comparisons = [paired for paired in (reference, rival) if paired]
    if challenger.has_single_run or any(case.standings[paired.opponent].has_single_run for paired in comparisons):
        caveats.append(_SINGLE_RUN_CAVEAT)
    claim = _format_claim(subject, challenger, comparisons, metric)
    return Verdict(case, subject, challenger.label, reference, rival, _append_caveats(claim, caveats), caveats)


def summarize_verdicts(verdicts: Sequence[Verdict], metric: Metric) -> str:
    """Return one sentence for the whole experiment."""
    if len({verdict.sentence for verdict in verdicts}) == 1:
        return verdicts[0].sentence
    counts = list(filter(None, (_format_outcome_counts(verdicts, role) for role in (_PAPER, _REFERENCE, _RIVAL))))
    claim = f"{verdicts[0].subject} beats {', and '.join(counts)}, on {metric.name}"
    caveats = (caveat for verdict in verdicts for caveat in verdict.caveats)
    return _append_caveats(claim if counts else "No verdict: no case has two policies to compare", caveats)


def _append_caveats(claim: str, caveats: Iterable[str]) -> str:
    text = "; ".join(dict.fromkeys(caveats))
    return f"{claim} ({text})." if text else f"{claim}."


def _format_claim(
    subject: str, challenger: PolicySummary, comparisons: Sequence[PairedComparison], metric: Metric
) -> str:
    if not comparisons:
        value = format_interval(challenger.interval(metric.name))
        return f"On {metric.name}, {challenger.label} scores {value}, with no baseline to compare it to"
    first, last = comparisons[0], comparisons[-1]
    claim = f"{_VERBS[first.outcome]} {first.role}"
    if last is not first:
        claim += f" and {last.role}" if last.outcome == first.outcome else f" but {_VERBS[last.outcome]} {last.role}"
    differences = " and ".join(_format_difference(paired, metric) for paired in comparisons)
    return f"{subject} {claim}: on {metric.name}, {challenger.label} is {differences}"


def _format_difference(paired: PairedComparison, metric: Metric) -> str:
    mean, margin = paired.difference
    if math.isnan(mean):
        return f"without a value from {paired.opponent}"
    if mean == 0 and not margin > 0:
        return f"level with {paired.opponent}"
    side = "ahead of" if (mean < 0) == (metric.better == "lower") else "behind"
    return f"{format_interval(Interval(abs(mean), margin))} {side} {paired.opponent}"


def _format_outcome_counts(verdicts: Sequence[Verdict], role: str) -> str:
    """Return the outcomes against the opponents in one `role`, or an empty string if no case has one."""
    counts, has_role = Counter[str](), False
    for verdict in verdicts:
        paired = next((item for item in (verdict.reference, verdict.rival) if item and item.role == role), None)
        summaries = [verdict.case.standings[paired.opponent]] if paired else verdict.case.standings.values()
        is_applicable = not any(summary.incompatibility for summary in summaries)
        counts["not applicable" if not is_applicable else paired.outcome if paired else "undecided"] += 1
        has_role |= paired is not None
    words = {"tie": "tied", "loss": "lost", "undecided": "undecided", "not applicable": "not applicable"}
    others = ", ".join(f"{counts[outcome]} {word}" for outcome, word in words.items() if counts[outcome])
    text = f"{role} in {counts['win']} of {len(verdicts)} cases" + (f" ({others})" if others else "")
    return text if has_role else ""
