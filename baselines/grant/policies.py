"""The cell's policies: no grants, round robin, a calendar, and the paper's directed-information scheduler."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from baselines.grant.collection import CollectionSettings, add_backlog, collect_packets
from baselines.grant.events import MAX_LENGTH
from baselines.grant.intervals import CALENDAR, CONTEXT_BITS, RECENT_PERIOD
from baselines.grant.links import LinkIndex, LinkSettings
from baselines.grant.scheduler import Scheduler, SchedulerState
from baselines.grant.scores import encode_scores, get_idle_score
from baselines.grant.traffic_model import MIN_PROBABILITY, TrafficModel
from baselines.policy import Policy, PolicyState
from baselines.task import Task
from mtc_envs.grant import observation_parts

EVENT_LENGTH = 16

_MAX_INITIAL_EPISODES = 100  # under random grants, before the refit


class RandomAccess(Policy):
    """No grants: every packet goes through random access."""

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return np.full((len(observations), self.params.n_devices), get_idle_score(self.params))


class RoundRobin(Policy):
    """Grants the devices in turn: in slot t, (tG + j) mod M for each j below G."""

    required_parameters = ("n_grants",)

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._parts = observation_parts(self.params)
        self._offsets = np.arange(min(self.params.n_grants, self.params.n_devices))
        grants_per_frame = self.params.frame * len(self._offsets)
        self._uses_clock = self.params.trace is None and grants_per_frame % self.params.n_devices == 0

    def predict(
        self,
        observation: np.ndarray,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, PolicyState | None]:
        result = super().predict(observation, state, episode_start, deterministic)
        if state is None and not self._uses_clock and len(self._offsets) and self._has_started(observation).any():
            raise ValueError(
                "round_robin counts slots: in mid-episode, state must be the value that predict last returned"
            )
        return result

    def remember(self, observations: np.ndarray) -> PolicyState:
        return () if self._uses_clock else (np.zeros(len(observations), np.int64),)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        if self._uses_clock:
            slots = observations[:, self._parts.clock].argmax(axis=1)
        else:
            # After packet errors, an observation in mid-episode can be as empty as the first.
            slots = memory[0] * (self._has_started(observations) | (self.params.packet_error_rate > 0))
            memory[0][:] = slots + 1
        scores = np.full((len(observations), self.params.n_devices), get_idle_score(self.params))
        np.put_along_axis(
            scores, (slots[:, None] * len(self._offsets) + self._offsets) % self.params.n_devices, 1, axis=1
        )
        return scores

    def _has_started(self, observations: np.ndarray) -> np.ndarray:
        """Return which episodes are past slot 0. Every grant shows in the next `seen` or `wasted`."""
        return np.asarray(observations)[..., : self._parts.wasted.stop].max(axis=-1) > 0


class DISettings(CollectionSettings, LinkSettings):
    event_length: int = Field(EVENT_LENGTH, ge=3, le=MAX_LENGTH, description="Slots in an event (L)")
    min_probability: float = Field(
        0.25,
        ge=0,
        lt=1,
        description="A link earns a grant if the probability of its use is above this; not used by rule=paper",
    )


class CalendarPolicy(Policy):
    """Grants each periodic device in the slots where its next report is expected.

    Attributes:
        calendar: The fitted periods.
    """

    Settings = CollectionSettings
    is_fitted = True

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        if self.params.trace is None:
            self._fit_simulated(seed)
        else:
            self._fit(TrafficModel.from_trace(task.for_purpose("fitting").params))

    def remember(self, observations: np.ndarray) -> PolicyState:
        return self._scheduler.make_state(observations)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return self._scheduler.compute_scores(observations, SchedulerState(*memory))

    def _fit_simulated(self, seed: int) -> None:
        self._fit(
            TrafficModel.from_episodes(collect_packets(self.task, self.settings.episodes, seed).received, self.params)
        )

    def _fit(self, model: TrafficModel) -> None:
        self.calendar, links = model.calendar, self._learn_links(model)
        priorities = links.weight, self._prioritize_contexts(model.hit_rates)
        self._scheduler = Scheduler(
            self.params, self.calendar, links, *(encode_scores(p, self.params) for p in priorities)
        )

    def _prioritize_contexts(self, hit_rates: np.ndarray) -> np.ndarray:
        """Return a priority for each device of a trace and each context of `baselines.grant.intervals`."""
        recent_priorities = np.where(CONTEXT_BITS & RECENT_PERIOD, hit_rates - MIN_PROBABILITY, 0)
        return np.where(CONTEXT_BITS & CALENDAR, 1, recent_priorities)

    def _learn_links(self, model: TrafficModel) -> LinkIndex:
        return LinkIndex.from_links(pd.DataFrame(columns=["source", "target", "lag"]), [], self.params.n_devices, 1)


class DirectedInformation(CalendarPolicy):
    """Algorithm 1 of Ali, Saad and Rajatheva: the calendar, and grants to the devices that follow an event packet.

    Attributes:
        links: The fitted links, as ``learn_links`` returns them.
        backlog_probability: The fraction of the grants to random devices that were used during fitting; 0 on a trace.
    """

    Settings = DISettings

    def __init__(self, task: Task, settings: DISettings, seed: int) -> None:
        self.backlog_probability = 0.0
        super().__init__(task, settings, seed)

    def _fit_simulated(self, seed: int) -> None:
        """Fit under random grants, then refit under the resulting policy, which receives more of each event."""
        initial_episodes = min(self.settings.episodes, _MAX_INITIAL_EPISODES)
        self._fit(TrafficModel.from_episodes(collect_packets(self.task, initial_episodes, seed).received, self.params))
        received, self.backlog_probability = collect_packets(
            self.task, self.settings.episodes, seed + initial_episodes, self
        )
        self._fit(TrafficModel.from_episodes(received, self.params))

    def _prioritize_contexts(self, hit_rates: np.ndarray) -> np.ndarray:
        """Add a device's own bursts, which Algorithm 1 does not predict."""
        priorities = super()._prioritize_contexts(hit_rates)
        if self.settings.rule == "paper":
            return priorities
        return np.maximum(priorities, hit_rates - self.settings.min_probability)

    def _learn_links(self, model: TrafficModel) -> LinkIndex:
        settings, max_lag = self.settings, min(self.params.deadline, self.settings.event_length - 2)
        self.links = model.learn_links(settings.event_length, max_lag, settings)
        if settings.rule == "paper":
            priority = self.links["di_bits"].to_numpy() / 2  # DI is at most 2 bits (Proposition 1)
        else:
            priority = (
                add_backlog(self.links["probability"].to_numpy(), self.backlog_probability) - settings.min_probability
            )
        return LinkIndex.from_links(self.links, priority, self.params.n_devices, max_lag)
