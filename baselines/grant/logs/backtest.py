"""Evaluating grants on the held-out part of a log. A hit is a grant in the slot of that device's packet."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from baselines.grant.intervals import CALENDAR, CONTEXT_BITS, LAST_INTERVAL, PREVIOUS_SLOT, RECENT_PERIOD
from baselines.grant.links import LinkIndex
from baselines.grant.logs.comparators import (
    GrantCounts,
    count_comparators,
    count_packets_before_outliers,
    make_schedules,
)
from baselines.grant.logs.deferral import PriorityGrants, find_lead_slot, rank_comparators
from baselines.grant.ranking import LinkScores, apply_links, score_device
from baselines.grant.slotted_log import mask_distinct
from baselines.grant.traffic_model import MIN_HIT_RATE, MIN_PROBABILITY, DeviceStates, TrafficModel, learn_from_packet
from mtc_envs.core.bitsets import ONE
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.simd import WORD, find_lowest_bit, mask_greater

OUTCOMES = ("hit", "grant_limit", "slot_edge", "new_device", "no_period", "off_schedule")

_DI_MIN_RATES = np.where(CONTEXT_BITS & (CALENDAR | LAST_INTERVAL | PREVIOUS_SLOT), MIN_HIT_RATE, MIN_PROBABILITY)
_CALENDAR_MIN_RATES = np.where(CONTEXT_BITS & (CALENDAR | RECENT_PERIOD), _DI_MIN_RATES, math.inf)
_MAX_KEY = 2**47  # of `_make_key`


@dataclass(frozen=True)
class Backtest:
    """Each policy's counts, and what `di` made of each distinct packet in the held-out part."""

    counts: dict[str, GrantCounts]
    times: np.ndarray  # in slots
    devices: np.ndarray
    outcomes: np.ndarray  # indices into OUTCOMES
    is_aperiodic: np.ndarray
    required_grants: int  # a grant limit under which no requested packet is missed

    @property
    def slot_count(self) -> int:
        """The slots that the held-out part spans, without outlier timestamps at its end."""
        slots = self.times.astype(np.int64)
        return int(slots[count_packets_before_outliers(slots) - 1] - slots[0]) + 1


class _Policy(NamedTuple):
    min_rates: np.ndarray  # (contexts,): a device requests a grant where its hit rate is higher
    links: LinkScores
    is_scheduled: np.ndarray  # (devices,): whether its calendar's reports count as periodic
    n_grants: int
    priority_grants: PriorityGrants


class _Workspace(NamedTuple):
    due: np.ndarray  # a min-tree: node i is the minimum of nodes 2i and 2i + 1, and the leaves are the devices
    upcoming: np.ndarray  # the ring buffer of link scores, padded with one word
    scores: np.ndarray  # (devices,): the current slot's scores, zero for a device with no request
    requests: np.ndarray  # the devices with a positive score
    keys: np.ndarray  # of `requests`


class _Results(NamedTuple):
    grant_counts: np.ndarray  # (devices,)
    is_requested: np.ndarray  # for each packet, whether its device has a request in its slot
    is_granted: np.ndarray
    is_report: np.ndarray  # for each packet, whether it fits the calendar
    is_aperiodic: np.ndarray


def run_backtest(model: TrafficModel, links: LinkIndex, n_grants: int) -> Backtest:
    """Evaluate every policy on the log of `model`. A slot's grants depend only on the packets of earlier slots."""
    assert model.log_fit is not None
    slotted, periods = model.log_fit.slotted, model.log_fit.periods
    count, n_devices, n_grants = slotted.training_count, len(periods), min(n_grants, len(periods))
    is_distinct = mask_distinct(slotted.slots, slotted.log.device)
    times, devices = slotted.compute_times()[is_distinct], slotted.log.device[is_distinct]
    distinct_count = int(is_distinct[:count].sum())
    schedules = make_schedules(times, devices, distinct_count, n_devices, n_grants)
    comparators = count_comparators(times, devices, distinct_count, n_devices, n_grants, schedules)
    leaders = rank_comparators(times[:distinct_count], devices[:distinct_count], n_devices, n_grants)

    times, devices, is_distinct = slotted.compute_times(count), slotted.log.device[count:], is_distinct[count:]
    no_links = LinkIndex(np.zeros_like(links.offsets), links.target[:0], links.lag[:0], links.weight[:0])
    counts, is_scheduled = {}, model.calendar.period_models["period"] > 0
    for name, index, min_rates in [("calendar", no_links, _CALENDAR_MIN_RATES), ("di", links, _DI_MIN_RATES)]:
        link_scores = LinkScores.from_index(index, index.weight, np.float32(0))
        policy = _Policy(min_rates, link_scores, is_scheduled, n_grants, PriorityGrants.from_schedules([]))
        results, required_grants = _run_policy(model, policy, times, devices)
        if name == "di" and leaders:
            slots, is_hit = slotted.slots[count:][is_distinct], results.is_granted[is_distinct]
            lead_slot = max(find_lead_slot(slots, is_hit, schedules[leader]) for leader in leaders)
            priority_grants = PriorityGrants.from_schedules([schedules[leader] for leader in leaders], lead_slot)
            count_before = np.searchsorted(times, lead_slot)
            deferring_grants = _defer_start(model, policy, priority_grants, times[:count_before], devices, results)
            required_grants = max(required_grants, deferring_grants)
        is_hit = is_distinct & results.is_granted
        counts[name] = GrantCounts(results.grant_counts, np.bincount(devices[is_hit], minlength=n_devices))

    is_new = np.bincount(slotted.log.device[:count], minlength=n_devices) == 0
    causes = [is_hit, results.is_requested, results.is_report, is_new[devices], periods["period"][devices] == 0]
    outcomes = np.select(causes, np.arange(len(causes), dtype=np.int8), np.int8(len(causes)))
    per_packet = (array[is_distinct] for array in (times, devices, outcomes, results.is_aperiodic))
    return Backtest(counts | comparators, *per_packet, required_grants=required_grants)  # type: ignore[misc]


def _defer_start(
    model: TrafficModel,
    policy: _Policy,
    priority_grants: PriorityGrants,
    times: np.ndarray,
    devices: np.ndarray,
    results: _Results,
) -> int:
    """Replace the `results` of the first packets, `times`, by those with `priority_grants`. Return `required_grants`.

    Grants do not change what a policy learns, so the later results stand.
    """
    deferring, required_grants = _run_policy(model, policy._replace(priority_grants=priority_grants), times, devices)
    replaced = results if len(times) == len(devices) else _run_policy(model, policy, times, devices)[0]
    results.grant_counts[:] += deferring.grant_counts - replaced.grant_counts
    results.is_requested[: len(times)], results.is_granted[: len(times)] = deferring.is_requested, deferring.is_granted
    return required_grants


def _run_policy(model: TrafficModel, policy: _Policy, times: np.ndarray, devices: np.ndarray) -> tuple[_Results, int]:
    assert model.log_fit is not None
    states, n_devices = DeviceStates(*(array.copy() for array in model.log_fit.states)), len(policy.is_scheduled)
    workspace = _Workspace(
        due=np.full(2 * n_devices, np.floor(times[0])),
        upcoming=np.zeros(policy.links.ring_size + WORD, np.float32),
        scores=np.zeros(n_devices, np.float32),
        requests=np.empty(n_devices, np.int32),
        keys=np.empty(n_devices, np.int64),
    )
    results = _Results(np.zeros(n_devices, np.int64), *np.zeros((4, len(times)), bool))
    recent = np.searchsorted(model.slots, int(times[0]) - policy.links.ring_size // n_devices)
    recent_packets = model.slots[recent:], model.devices[recent:]
    return results, _run_slots(policy, states, workspace, *recent_packets, times, devices, results)


@compiled
def _run_slots(
    policy: _Policy,
    states: DeviceStates,
    workspace: _Workspace,
    recent_slots: np.ndarray,
    recent_devices: np.ndarray,
    times: np.ndarray,
    devices: np.ndarray,
    results: _Results,
) -> int:
    """Run the slots of `times`, skipping those with neither a packet nor a request. Return `required_grants`.

    `recent_slots` and `recent_devices` are the last aperiodic packets of the training part.
    """
    links, n_devices = policy.links, len(workspace.scores)
    upcoming, ring_slots = workspace.upcoming[: links.rows.shape[1]], links.rows.shape[1] // n_devices
    slot, packet, priority_grants, priority_index, required_grants = int(times[0]), 0, policy.priority_grants, 0, 0
    for index, device in enumerate(recent_devices):
        apply_links(links, upcoming, slot % ring_slots * n_devices, device, slot - recent_slots[index])
    last_linked_slot = slot + ring_slots
    while packet < len(times):
        request_count = (
            _collect_link_scores(workspace, slot % ring_slots * n_devices) if slot <= last_linked_slot else 0
        )
        request_count = _score_due_devices(policy, states, workspace, slot, request_count)
        while priority_index < len(priority_grants.slots) and priority_grants.slots[priority_index] == slot:
            device = priority_grants.devices[priority_index]
            request_count = _add_request(workspace, device, request_count)
            workspace.scores[device] += priority_grants.bonuses[priority_index]
            priority_index += 1
        requests, keys = workspace.requests[:request_count], workspace.keys[:request_count]
        for index, device in enumerate(requests):
            keys[index] = _make_key(workspace.scores[device], device)
        min_granted_key, min_packet_key = _find_cutoff(keys, policy.n_grants), _MAX_KEY
        for index, device in enumerate(requests):
            results.grant_counts[device] += keys[index] >= min_granted_key
        while packet < len(times) and times[packet] < slot + 1:
            device = devices[packet]
            if workspace.scores[device] > 0:
                key = _make_key(workspace.scores[device], device)
                results.is_requested[packet], results.is_granted[packet] = True, key >= min_granted_key
                min_packet_key = min(min_packet_key, key)
            is_report, is_regular = learn_from_packet(states, device, times[packet])
            is_aperiodic = not (is_regular or (is_report and policy.is_scheduled[device]))
            results.is_report[packet], results.is_aperiodic[packet] = is_report, is_aperiodic
            if is_aperiodic and links.offsets[device, 0] < links.offsets[device, -1]:
                apply_links(links, upcoming, (slot + 1) % ring_slots * n_devices, device, 1)
                last_linked_slot = slot + ring_slots
            score, next_slot = _score_device(policy, states, device, slot + 1)
            _set_due(workspace.due, device, slot + 1 if score > 0 else next_slot)
            packet += 1
        for device in requests:
            workspace.scores[device] = 0
        required_grants = max(required_grants, _count_keys(keys, min_packet_key))
        next_time = min(workspace.due[1], times[packet] if packet < len(times) else slot)
        if priority_index < len(priority_grants.slots):
            next_time = min(next_time, priority_grants.slots[priority_index])
        slot = slot + 1 if slot < last_linked_slot else int(next_time)
    return required_grants


@kernel
def _score_device(policy: _Policy, states: DeviceStates, device: int, slot: int) -> tuple[float, float]:
    model, track, intervals = states.period_models[device], states.tracks[device], states.intervals[device]
    return score_device(model, track, intervals, states.hit_rates[device], policy.min_rates, slot)


@kernel
def _score_due_devices(
    policy: _Policy, states: DeviceStates, workspace: _Workspace, slot: int, request_count: int
) -> int:
    """Add the requests from the devices' own history. Return the new number of requests."""
    while workspace.due[1] <= slot:
        device = _find_earliest_device(workspace.due)
        score, next_slot = _score_device(policy, states, device, slot)
        _set_due(workspace.due, device, next_slot)
        if score > 0:
            request_count = _add_request(workspace, device, request_count)
            workspace.scores[device] = max(workspace.scores[device], score)
    return request_count


@kernel
def _add_request(workspace: _Workspace, device: int, request_count: int) -> int:
    """List `device` unless it already has a score. Return the new number of requests."""
    if workspace.scores[device]:
        return request_count
    workspace.requests[request_count] = device
    return request_count + 1


@kernel
def _set_due(due: np.ndarray, device: int, slot: float) -> None:
    node = len(due) // 2 + device
    due[node] = slot
    while node > 1:
        node //= 2
        due[node] = min(due[2 * node], due[2 * node + 1])


@kernel
def _find_earliest_device(due: np.ndarray) -> int:
    node = 1
    while node < len(due) // 2:
        node = 2 * node + (due[2 * node + 1] < due[2 * node])
    return node - len(due) // 2


@kernel
def _collect_link_scores(workspace: _Workspace, row: int) -> int:
    """Move the current row of the ring buffer to `scores` and `requests`. Return the number of requests."""
    request_count = 0
    for first in range(0, len(workspace.scores), WORD):
        pending = mask_greater(workspace.upcoming, row + first, 0.0)
        while pending:
            device, pending = first + find_lowest_bit(pending), pending & (pending - ONE)
            if device < len(workspace.scores):
                workspace.scores[device], workspace.upcoming[row + device] = workspace.upcoming[row + device], 0
                workspace.requests[request_count], request_count = device, request_count + 1
    return request_count


@kernel
def _make_key(score: float, device: int) -> int:
    """Return an integer that orders requests by a `score` below 8. Ties go to the lower index, as in the cell."""
    return (int(score * 2**28) << 16) + (2**16 - 1 - device)


@kernel
def _find_cutoff(keys: np.ndarray, n_grants: int) -> int:
    """Return a value that the `n_grants` largest of the distinct `keys` reach, and no others, by bisection."""
    cutoff, step, count = 0, _MAX_KEY // 2, len(keys)
    while count > n_grants:
        trial_count = _count_keys(keys, cutoff + step)
        if trial_count >= n_grants:
            cutoff, count = cutoff + step, trial_count
        step //= 2
    return cutoff


@kernel
def _count_keys(keys: np.ndarray, minimum: int) -> int:
    count = 0
    for index in range(len(keys)):
        count += keys[index] >= minimum
    return count
