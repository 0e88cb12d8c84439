"""The procedure of docs/random-access.md in plain Python, with one object per device and the standard library's RNG."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean


@dataclass
class Device:
    arrival_rao: int
    is_alarm: bool
    attempt_count: int = 0
    energy_mj: float = 0.0
    delay_ms: float = math.inf


def simulate_episode(params, barring_factor, backoff_ms, seed):
    """Return the return and the metrics of an episode that runs to its end, under a fixed load and a fixed action."""
    rng, period_ms = random.Random(seed), params.rao_period_ms
    start_ms, duration_ms = params.burst_start_ms[0], params.burst_duration_ms[0]
    devices, schedule, collision_count = [], defaultdict(list), 0
    for _ in range(params.n_devices[0]):
        arrival_ms = start_ms + duration_ms * rng.betavariate(*params.burst_shape)
        devices.append(Device(int(arrival_ms / period_ms), rng.random() < params.alarm_fraction))
        schedule[devices[-1].arrival_rao].append(devices[-1])
    burst_raos = range(int(start_ms / period_ms), math.ceil((start_ms + duration_ms) / period_ms))

    while schedule:
        rao, senders_by_preamble = min(schedule), defaultdict(list)
        for device in schedule.pop(rao):
            if not (device.is_alarm or device.attempt_count):
                device.energy_mj += params.receive_power_w
                if rng.random() >= barring_factor:
                    schedule[rao + math.ceil(rng.uniform(0.7, 1.3) * params.barring_time_ms / period_ms)].append(device)
                    continue
            device.attempt_count += 1
            senders_by_preamble[rng.randrange(params.n_preambles)].append(device)
        subframes = [s for s in range(1, params.rar_window_ms + 1) for _ in range(params.grants_per_rar)]
        for _, senders in sorted(senders_by_preamble.items()):
            collision_count += len(senders) > 1 and rao in burst_raos
            for device in senders:
                is_decoded = len(senders) == 1 and rng.random() < 1 - math.exp(-device.attempt_count)
                subframe = subframes.pop(0) if is_decoded and subframes else None
                is_connected, elapsed_ms, transmit_ms = simulate_attempt(params, subframe, rng)
                device.energy_mj += params.transmit_power_w * transmit_ms
                device.energy_mj += params.receive_power_w * (elapsed_ms - transmit_ms)
                if is_connected:
                    device.delay_ms = (rao - device.arrival_rao) * period_ms + elapsed_ms
                elif device.attempt_count < params.max_attempts:
                    schedule[rao + math.ceil((elapsed_ms + rng.uniform(0, backoff_ms)) / period_ms)].append(device)
    return summarize_devices(params, devices) | {
        "collision_rate": collision_count / len(burst_raos) / params.n_preambles
    }


def simulate_attempt(params, subframe, rng):
    """Return whether the attempt connects, its duration, and the time spent transmitting."""
    if subframe is None:
        return False, 3 + params.rar_window_ms, 1
    msg3_count = msg4_count = 1
    while rng.random() < params.harq_error_prob:
        msg3_count += 1
    while rng.random() < params.harq_error_prob:
        msg4_count += 1
    resolution_ms = 6 + 8 * (msg3_count - 1) + 5 * (msg4_count - 1)
    is_connected = msg3_count <= 5 and msg4_count <= 5 and resolution_ms <= 48
    return is_connected, 8 + subframe + (resolution_ms if is_connected else 48), 1 + min(msg3_count, 5)


def summarize_devices(params, devices):
    alarms, reports = ([device for device in devices if device.is_alarm == value] for value in (True, False))
    energy_mj = sum(device.energy_mj for device in devices)
    cost = params.energy_cost * energy_mj + sum(
        min(1, device.delay_ms / params.report_deadline_ms) for device in reports
    )
    cost += params.alarm_weight * sum(min(1, device.delay_ms / params.alarm_deadline_ms) for device in alarms)
    return {
        "return": -cost / 1000,
        "success_rate": fmean(device.delay_ms < math.inf for device in devices),
        "mean_attempts": fmean(device.attempt_count for device in devices if device.delay_ms < math.inf),
        "report_delay_ms": fmean(device.delay_ms for device in reports if device.delay_ms < math.inf),
        "alarm_delay_ms": fmean(device.delay_ms for device in alarms if device.delay_ms < math.inf),
        "alarm_miss_rate": fmean(device.delay_ms > params.alarm_deadline_ms for device in alarms),
        "energy_mj": energy_mj / len(devices),
    }
