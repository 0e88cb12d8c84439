"""A reference implementation with lists for queues. It shares only the random draws with the compiled cell."""

from collections import Counter

import numpy as np

from mtc_envs.core.streams import draw_bits, stream, uniform
from mtc_envs.grant.constants import ACCESS, PACKET_ERRORS
from mtc_envs.grant.dynamics import draw_request
from mtc_envs.grant.state import assign_classes


class ReferenceCell:
    def __init__(self, params, arrivals, key):
        self.params, self.arrivals, self.key = params, arrivals, key
        self.devices = range(params.n_devices)
        self.deadlines, self.weights = (assign_classes(params)[name].tolist() for name in ("deadline", "weight"))
        self.slot, self.collisions, self.wasted = 0, 0, set()
        self.queues = {device: [0] if arrivals[0, device] else [] for device in self.devices}
        self.ready = dict.fromkeys(self.devices, 0)
        self.received = {device: [] for device in self.devices}
        self.attempts = Counter()  # by (device, generation slot)
        self.latencies, self.totals = [], dict.fromkeys(["missed", "grants", "wasted", "collisions", "energy_mj"], 0)

    def step(self, action):
        p = self.params
        self.delivered, self.missed, self.failed, self.collided = {}, set(), set(), set()
        self.rewards, self.energies = np.zeros((2, p.n_devices))
        scores = np.clip(action, -1, 1).astype(np.float32)
        eligible = [device for device in self.devices if scores[device] > np.float32(p.grant_threshold)]
        self.granted = sorted(eligible, key=lambda device: -scores[device])[: p.n_grants]
        self.wasted = {device for device in self.granted if not self.queues[device]}
        contending = [
            d for d in self.devices if self.queues[d] and d not in self.granted and self.ready[d] <= self.slot
        ]
        for device in self.granted:
            self.energies[device] += p.receive_energy_mj
            if device in self.wasted:
                self.rewards[device] -= p.waste_cost
            else:
                self._send_packet(device, 0)
        self._contend(contending)

        self.slot += 1
        for device, queue in self.queues.items():
            if self.slot - self.deadlines[device] in queue:
                self._drop_packet(device)
            if self.slot < p.horizon and self.arrivals[self.slot, device]:
                queue.append(self.slot)
        counts = {"grants": len(self.granted), "wasted": len(self.wasted), "collisions": self.collisions}
        for name, count in (counts | {"missed": len(self.missed), "energy_mj": self.energies.mean()}).items():
            self.totals[name] += count
        return self.rewards.sum()

    def _contend(self, devices):
        p = self.params
        with np.errstate(over="ignore"):
            requests = [draw_request(p, stream(self.key, self.slot, ACCESS), device) for device in devices]
        sender_counts = Counter(preamble for preamble, _ in requests)
        self.collisions = sum(count > 1 for count in sender_counts.values())
        for device, (preamble, backoff) in zip(devices, requests, strict=True):
            self.energies[device] += p.transmit_energy_mj + p.receive_energy_mj
            if sender_counts[preamble] == 1:
                self.ready[device] = self.slot + p.ra_delay
                self.energies[device] += p.ra_delay * p.receive_energy_mj
                self._send_packet(device, p.ra_delay)
            else:
                self.ready[device] = self.slot + backoff
                self.collided.add(device)
                self._count_failed_attempt(device)

    def _send_packet(self, device, delay):
        self.energies[device] += self.params.transmit_energy_mj
        with np.errstate(over="ignore"):
            sample = uniform(draw_bits(stream(self.key, self.slot, PACKET_ERRORS), device))
        if sample < self.params.packet_error_rate:
            self.failed.add(device)
            self._count_failed_attempt(device)
            return
        self.received[device].append(self.queues[device][0])
        latency = self.slot - self.queues[device][0] + delay
        if latency >= self.deadlines[device]:
            self._drop_packet(device)
        else:
            self.queues[device].pop(0)
            self.latencies.append(latency)
            self.delivered[device] = latency
            self.rewards[device] += self.weights[device] * (1 - latency / self.deadlines[device])

    def _count_failed_attempt(self, device):
        self.attempts[device, self.queues[device][0]] += 1
        if self.attempts[device, self.queues[device][0]] == self.params.max_attempts:
            self._drop_packet(device)

    def _drop_packet(self, device):
        self.queues[device].pop(0)
        self.missed.add(device)
        self.rewards[device] -= self.weights[device] * self.params.miss_cost

    def get_observation(self):
        p = self.params
        seen = [self.slot - age in self.received[device] for device in self.devices for age in range(1, p.deadline + 1)]
        wasted = [device in self.wasted for device in self.devices]
        clock = [self.slot % p.frame == phase for phase in range(p.frame)]
        return np.array([*seen, *wasted, *clock, self.collisions / p.n_preambles], np.float32)

    def get_step_info(self):
        names = "granted", "wasted", "collided", "failed", "delivered", "missed"
        return {name: [int(device in getattr(self, name)) for device in self.devices] for name in names} | {
            "collisions": self.collisions,
            "latency": [self.delivered.get(device, 0) for device in self.devices],
            "queue_length": [len(queue) for queue in self.queues.values()],
            "energy_mj": self.energies,
            "reward_delivery": self.rewards[list(self.delivered)].sum(),
            "reward_miss": self.rewards[list(self.missed)].sum(),
            "agent_rewards": self.rewards,
        }

    def get_oldest_ages(self):
        return [self.slot - queue[0] if queue else -1 for queue in self.queues.values()]

    def get_metrics(self):
        n, delivered = self.totals, len(self.latencies)
        mean_latency = np.mean(self.latencies) if delivered else np.nan
        return n | {
            "arrived": self.arrivals[: self.slot + 1].sum(),
            "delivered": delivered,
            "pending": sum(map(len, self.queues.values())),
            "mean_latency": mean_latency,
            "mean_latency_ms": mean_latency * self.params.slot_seconds * 1000,
            "miss_rate": n["missed"] / (delivered + n["missed"]) if delivered + n["missed"] else np.nan,
            "grant_efficiency": 1 - n["wasted"] / n["grants"] if n["grants"] else np.nan,
        }
