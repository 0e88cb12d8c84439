"""Rules on the observed statistics, with nothing fitted."""

import numpy as np
from pydantic import Field

from baselines.grant.scores import encode_scores, get_idle_score
from baselines.policy import Policy, PolicyState
from mtc_envs.core.parameters import Checked
from mtc_envs.grant import statistics


def get_rows(observations: np.ndarray) -> np.ndarray:
    """Return a batch of observations with shape (num_envs, n_devices, columns)."""
    return observations.reshape(len(observations), -1, statistics.COLUMN_COUNT)


class OnlineRoundRobin(Policy):
    """Grants the devices in turn: in slot t, (tG + j) mod M for each j below G."""

    required_parameters = ("n_grants", "horizon")

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        params = self.params
        slots = np.rint(observations[:, statistics.PROGRESS].astype(float) * params.horizon).astype(np.int64)
        offsets = (np.arange(params.n_devices) - slots[:, None] * params.n_grants) % params.n_devices
        return np.where(offsets < params.n_grants, np.float32(1), get_idle_score(params))


class CalendarSettings(Checked):
    min_due: float = Field(0.2, ge=0, lt=1, description="A device earns a grant if its `due` is above this")


class OnlineCalendar(Policy):
    """Grants each device in the slots where its periodic report is due."""

    Settings = CalendarSettings

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return encode_scores(get_rows(observations)[..., statistics.DUE] - self.settings.min_due, self.params)


class CountsSettings(CalendarSettings):
    min_probability: float = Field(
        0.25, ge=0, lt=1, description="A link earns a grant if its probability is above this"
    )


class Counts(Policy):
    """The calendar, and a grant to each device whose best link has been followed often enough."""

    Settings = CountsSettings

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        rows, settings = get_rows(observations), self.settings
        due, best = rows[..., statistics.DUE], rows[..., statistics.BEST]
        return encode_scores(np.maximum(due - settings.min_due, best - settings.min_probability), self.params)
