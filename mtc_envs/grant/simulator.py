"""What both grant environments share: the metrics, the reset options, custom traffic and the hidden state."""

import reprlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.bitsets import unpack_bits
from mtc_envs.core.metrics import Metric
from mtc_envs.core.packet_log import make_log_table
from mtc_envs.core.simulator import Simulator
from mtc_envs.grant.custom_traffic import load_custom_traffic
from mtc_envs.grant.parameters import CellParams
from mtc_envs.grant.state import CellState
from mtc_envs.grant.step_info import get_info_fields
from mtc_envs.grant.traffic import Event, list_events

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd

METRICS = (
    Metric("arrived", "Packets generated: delivered + missed + pending", "packets"),
    Metric("delivered", "Packets that met the deadline", "packets", "higher"),
    Metric("missed", "Packets that were late or dropped", "packets", "lower"),
    Metric("pending", "Packets still queued at the end", "packets"),
    Metric("grants", "Grants issued", "grants"),
    Metric("wasted", "Grants to devices with no packet", "grants", "lower"),
    Metric("collisions", "Preambles that several devices sent in one slot", "", "lower", headline=True),
    Metric(
        "mean_latency",
        "Mean latency of the delivered packets",
        "slots",
        "lower",
        pool=lambda table: (np.nan_to_num(table["mean_latency"]) * table["delivered"], table["delivered"]),
        headline=True,
    ),
    Metric(
        "miss_rate",
        "missed / (delivered + missed)",
        better="lower",
        pool=lambda table: (table["missed"], table["delivered"] + table["missed"]),
        headline=True,
    ),
    Metric(
        "grant_efficiency",
        "Fraction of the grants that carried a packet",
        better="higher",
        pool=lambda table: (table["grants"] - table["wasted"], table["grants"]),
        headline=True,
    ),
    Metric(
        "mean_latency_ms",
        "mean_latency × slot_seconds",
        "ms",
        "lower",
        pool=lambda table: (np.nan_to_num(table["mean_latency_ms"]) * table["delivered"], table["delivered"]),
    ),
    Metric("energy_mj", "Mean energy that a device used in the episode", "mJ", "lower"),
)


class CellSimulator[P: CellParams](Simulator[P]):
    """A batch of cells, whatever the base station observes."""

    metrics = METRICS
    picture = "mtc_envs.grant.rendering:CellRenderer"

    @property
    @abstractmethod
    def cell_state(self) -> CellState:
        """The part of `state` that the slot's kernels work on."""

    @classmethod
    def get_info_fields(cls, params: P) -> list[ArraySpec]:
        return get_info_fields(params.n_devices)

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        observations = super().reset(seed, options, mask)
        if self.params.traffic is not None:
            self._load_custom_traffic(np.ones(self.n_lanes, bool) if mask is None else mask)
        return observations

    def step(self, actions: Any, autoreset: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        if self.params.traffic is None or not autoreset:
            return super().step(actions, autoreset)
        restart_mask, result = self.ended_mask, super().step(actions, autoreset)
        self._load_custom_traffic(restart_mask)
        return result

    def _load_custom_traffic(self, mask: np.ndarray) -> None:
        """Run after the kernels have started these episodes, whose first observations do not depend on the packets."""
        for env_index in np.flatnonzero(mask).tolist():
            load_custom_traffic(self.params, self.cell_state, env_index)

    def apply_options(self, options: Mapping[str, Any], mask: np.ndarray) -> None:
        """Store ``options["start"]``, one slot for all environments or one for each, for this reset only."""
        if options.get("start") is None:
            return
        if self.params.trace is None:
            raise ValueError("options['start'] requires the parameter trace")
        start, segments = np.asarray(options["start"]), self.cell_state.trace.segments
        first, last = segments["first"][0], segments["last"][-1]
        is_well_formed = start.dtype.kind in "iuf" and start.shape in {(), (self.n_lanes,)}
        if not (is_well_formed and np.all((start >= first) & (start <= last) & (start == np.floor(start)))):
            raise ValueError(
                f"start must be a slot from {first} to {last} with trace_part={self.params.replayed_part!r}, "
                f"got {reprlib.repr(options['start'])}"
            )
        self.cell_state.cells["next_start"][mask] = np.broadcast_to(start, self.n_lanes)[mask]

    def get_oldest_ages(self) -> np.ndarray:
        """Return the hidden age in slots of each device's oldest packet, or -1, shape (num_envs, n_devices)."""
        oldest = self.cell_state.oldest[:, : self.params.n_devices]
        return np.where(
            oldest < self.params.horizon, np.maximum(self.cell_state.cells["slot"][:, None] - oldest, -1), -1
        )

    def get_arrivals(self, env_index: int = 0) -> np.ndarray:
        """Return where one environment's whole episode generates packets, shape (horizon, n_devices)."""
        self.require_episode()
        return unpack_bits(self.cell_state.packets[env_index], self.params.horizon).T

    def get_events(self, env_index: int = 0) -> list[Event]:
        """Return the hidden events of one environment's whole episode, in order of time. A trace has none."""
        self.require_episode()
        return list_events(self.cell_state.constants, self.cell_state.traffic, self.cell_state.cells["key"][env_index])

    def to_trace(self, path: str | PathLike[str] | None = None, env_index: int = 0) -> pd.DataFrame:
        """Export the packets of a whole episode as a log.

        With that log as `trace` and the same seed, an environment repeats the episode, collisions included.

        Args:
            path: The CSV file to write, if any.
            env_index: The environment's index in the batch.

        Returns:
            A row for each packet, with its time in seconds and its device.

        Raises:
            ResetNeeded: `reset` has not been called.
        """
        from mtc_envs.core.tables import write_table

        log = self.params.log
        names = [str(device) for device in range(self.params.n_devices)] if log is None else log.names
        table = make_log_table(self.get_arrivals(env_index), names, self.params.slot_seconds)
        table = table.rename(columns={"time": self.params.time_columns[-1], "device": self.params.device_column})
        if path is not None:
            write_table(table, path)
        return table
