"""The sentences beside the tables: how to read them, how a trace was split, narrow searches and failures."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from baselines.experiments.report.comparison import Comparison
from baselines.experiments.results import TRAIN, Results, TuningEdge, format_values

_MAX_LISTED_FAILURES = 5
_TRACE_PARTS = {"all": "all", "earlier": "the earlier 70%", "later": "the later 30%"}
_KIND_NOTES = {
    "oracle": "An oracle reads the hidden state, so it is never an opponent. It is not optimal: a policy may beat it.",
    "bound": "A bound reads the hidden state or the future and provably cannot be beaten, so it is never an opponent.",
}


def list_notes(comparison: Comparison) -> list[str]:
    """Return the sentences that explain the tables."""
    summaries = [summary for case in comparison.cases for summary in case.standings.values()]
    if not (episode_count := max(summary.episode_count for summary in summaries)):
        return ["Nothing was evaluated."]
    run_count = max(len(summary.evaluations) for summary in summaries)
    sample = f"{episode_count:,} shared episodes" + (f" and {run_count} training runs" if run_count > 1 else "")
    notes = [f"Mean ± 95% interval over {sample}." if episode_count > 1 else "An interval needs at least two episodes."]
    if labels := dict.fromkeys(summary.label for summary in summaries if summary.has_single_run):
        notes.append(f"One training run of {', '.join(labels)}: intervals cover episodes only.")
    notes += [*_describe_setup(comparison.results), *_describe_trace_parts(comparison.results)]
    notes += _describe_incompatibilities(comparison.results)
    kinds = {policy.kind for policy in comparison.results.policies}
    return notes + [note for kind, note in _KIND_NOTES.items() if kind in kinds]


def describe_bold(comparison: Comparison) -> str:
    return f"Bold marks the best {comparison.metric.name} and any that ties with it, unless all tie."


def describe_failures(results: Results) -> list[tuple[str, str]]:
    """Return which runs failed, with their message. A policy's runs with the same message share an entry."""
    groups = defaultdict[tuple[str, str], list[str]](list)
    run_counts = Counter(run.policy for run in results.runs)
    for run in results.failures:
        seed = f"seed {run.seed}" if run_counts[run.policy] > len(results.scenarios) else ""
        run_name = ", ".join(filter(None, (format_values(results.scenarios[run.scenario].values), seed)))
        groups[run.policy, str(run.failure)].append(run_name)
    entries = []
    for (policy, message), names in groups.items():
        listing = "; ".join(names if len(names) <= _MAX_LISTED_FAILURES else [*names[:_MAX_LISTED_FAILURES], "…"])
        scope = f" in {len(names)} of {run_counts[policy]} runs ({listing})" if len(names) < run_counts[policy] else ""
        entries.append((f"{policy} failed{scope}", message))
    return entries


def describe_tuning_edges(results: Results) -> list[str]:
    """Return a sentence for each policy, setting and edge at which tuning ended."""
    groups = defaultdict[tuple[str, str, str], dict[int, TuningEdge]](dict)
    for run in results.runs:
        for edge in run.tuning_edges:
            groups[run.policy, edge.setting, edge.side][run.scenario] = edge
    sentences = []
    for (policy, setting, side), by_scenario in groups.items():
        edge, *_ = by_scenario.values()
        value = f"={edge.value:.4g}" if len({other.value for other in by_scenario.values()}) == 1 else ""
        cases = f" in {len(by_scenario)} of {len(results.scenarios)} cases" if len(results.scenarios) > 1 else ""
        sentences.append(
            f"{policy} was tuned to {setting}{value}{cases}, at the {side} edge of its search range "
            f"({edge.low:g} to {edge.high:g}): widen the range, since a better value may lie outside it."
        )
    return sentences


def _describe_setup(results: Results) -> Iterator[str]:
    if reward := results.config.get("reward"):
        yield f"The return is the sum of the custom reward {reward}."
    if names := results.config.get("randomize"):
        yield f"Training and fitting draw {', '.join(names)} at random; evaluation does not."


def _describe_incompatibilities(results: Results) -> Iterator[str]:
    """Yield the policies that are not applicable in each test, grouped by the reason in their first scenario."""
    reasons, groups = dict[tuple[str, str], str](), defaultdict[tuple[str, str], list[str]](list)
    for run in results.runs:
        for condition, reason in run.incompatibilities.items():
            reasons.setdefault((run.policy, condition), reason)
    for (label, condition), reason in reasons.items():
        groups[condition, reason].append(label)
    for (condition, reason), labels in groups.items():
        verb = "is" if len(labels) == 1 else "are"
        yield f"{', '.join(labels)} {verb} not applicable (n/a) in {condition}: {reason}."


def _describe_trace_parts(results: Results) -> list[str]:
    """Return a sentence for each use of a trace. Only the built-in environments split their `trace` parameter."""
    if not results.env_id.startswith("mtc/"):
        return []
    sentences = []
    for scenario in results.scenarios:
        train = scenario.params[TRAIN]
        name = "each swept trace" if "trace" in scenario.values else f"the trace {train.get('trace')}"
        if train.get("trace") is not None:
            sentences.append(
                f"Fitting, tuning and training use {_get_trace_part(train, 'earlier')} of {name}, "
                f"and evaluation uses {_get_trace_part(train, 'later')}."
            )
        for condition, params in scenario.params.items():
            is_changed = any(params.get(key) != train.get(key) for key in ("trace", "trace_part"))
            if params.get("trace") is not None and is_changed:
                part = _get_trace_part(params, "later")
                sentences.append(f"The {condition} condition uses {part} of the trace {params['trace']}.")
    return list(dict.fromkeys(sentences))


def _get_trace_part(params: Mapping[str, Any], default: str) -> str:
    """Apply the rule of ``TraceParameters.for_purpose``: only "all" and "earlier" hold for every purpose."""
    part = params.get("trace_part")
    return _TRACE_PARTS[part if part in ("all", "earlier") else default]
