"""The paper's scheduler, learning from the episode in which it acts."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from baselines.grant.events import MAX_LENGTH, Events
from baselines.grant.links import LinkSettings, Rule, learn_links
from baselines.grant.online.rules import CountsSettings, get_rows
from baselines.grant.policies import EVENT_LENGTH
from baselines.grant.scores import encode_scores
from baselines.grant.traffic_model import TrafficModel
from baselines.policy import Policy, PolicyState
from baselines.task import Task
from mtc_envs.grant.statistics import DUE, PROGRESS, RECEIVED, RECENCY


class OnlineDISettings(CountsSettings, LinkSettings):
    # One episode has too few events for the significance test, which would leave little but the calendar.
    rule: Rule = Field("counts", description=LinkSettings.model_fields["rule"].description)
    event_length: int = Field(EVENT_LENGTH, ge=3, le=MAX_LENGTH, description="Slots in an event (L)")
    refit_interval: int = Field(200, ge=1, description="Slots between two fits of the links to the episode's log")


class EpisodeModel:
    """One episode's aperiodic packets, and the links that were last fitted to them."""

    def __init__(self, priorities: np.ndarray | None) -> None:
        self.packets: list[tuple[int, int]] = []  # (generation slot, device)
        self.priorities = priorities  # (sources, lags, targets), or None before the first fit


class OnlineDirectedInformation(Policy):
    """Algorithm 1 of Ali, Saad and Rajatheva, refitted at intervals to the episode's log, with the online calendar.

    With a trace, the links are instead fitted once, to the log's earlier part. The state that ``predict`` returns
    shares each episode's log with the state that it was given.
    """

    Settings = OnlineDISettings
    required_parameters = ("horizon", "max_lag", "log", "slot_seconds")

    def __init__(self, task: Task, settings: OnlineDISettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._max_lag, self._trace_priorities = min(self.params.max_lag, settings.event_length - 2), None
        if self.params.trace is not None:
            model = TrafficModel.from_trace(task.for_purpose("fitting").params)
            self._trace_priorities = self._tabulate(model.learn_links(settings.event_length, self._max_lag, settings))

    def remember(self, observations: np.ndarray) -> PolicyState:
        """Return each episode's model, and a ring of the priorities that links have given to the next slots."""
        models = np.array([EpisodeModel(self._trace_priorities) for _ in observations], object)
        return models, np.zeros((len(observations), self._max_lag, self.params.n_devices), np.float32)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        rows, (models, upcoming) = get_rows(observations), memory
        slots = np.rint(rows[:, 0, PROGRESS].astype(float) * self.params.horizon).astype(np.int64)
        if (start_mask := slots == 0).any():
            models[start_mask], upcoming[start_mask] = self.remember(observations[start_mask])
        if self._trace_priorities is None:
            for env_index in np.flatnonzero((slots % self.settings.refit_interval == 0) & ~start_mask):
                self._refit(models[env_index], int(slots[env_index]))
        env_indices, devices = np.nonzero(rows[..., RECEIVED])
        ages = np.rint(1 / rows[env_indices, devices, RECENCY]).astype(np.int64)
        for env_index, device, age in zip(env_indices.tolist(), devices.tolist(), ages.tolist(), strict=True):
            model = models[env_index]
            model.packets.append((int(slots[env_index]) - age, device))
            if model.priorities is not None and age <= self._max_lag:
                affected = upcoming[env_index, : self._max_lag + 1 - age]
                np.maximum(affected, model.priorities[device, age - 1 :], out=affected)
        priorities = np.maximum(rows[..., DUE] - self.settings.min_due, upcoming[:, 0])
        upcoming[:, :-1], upcoming[:, -1] = upcoming[:, 1:], 0
        return encode_scores(priorities, self.params)

    def _refit(self, model: EpisodeModel, slot: int) -> None:
        if model.packets:
            settings = self.settings
            model.packets.sort()
            slots, devices = np.array(model.packets).T.copy()
            events = Events.from_packets(slots, devices, slot, self.params.n_devices, settings.event_length)
            model.priorities = self._tabulate(
                learn_links(events, self._max_lag, settings.rule, settings.false_discovery_rate)
            )

    def _tabulate(self, links: pd.DataFrame) -> np.ndarray:
        """Return the links' priorities, shape (sources, lags, targets). DI is at most 2 bits (Proposition 1)."""
        settings: Any = self.settings
        priorities = np.zeros((self.params.n_devices, self._max_lag, self.params.n_devices), np.float32)
        source, lag, target = (links[name].to_numpy() for name in ("source", "lag", "target"))
        is_paper = settings.rule == "paper"
        priorities[source, lag - 1, target] = (
            links["di_bits"] / 2 if is_paper else links["probability"] - settings.min_probability
        )
        return priorities
