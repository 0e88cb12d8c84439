"""How much of a packet log can be predicted: fit to its earlier 70%, and evaluate grants on the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from baselines.grant.followers import DeviceTimes, count_followers
from baselines.grant.links import LinkIndex, LinkSettings
from baselines.grant.logs.backtest import OUTCOMES, Backtest, run_backtest
from baselines.grant.logs.findings import describe_input, describe_misses, describe_scores
from baselines.grant.logs.report import Timeline, make_timeline, write_report
from baselines.grant.logs.slotting import choose_offset, choose_slot
from baselines.grant.period_fit import TIMEOUT_PERIODS
from baselines.grant.periods import find_periods
from baselines.grant.policies import EVENT_LENGTH
from baselines.grant.slotted_log import SlottedLog, find_resolution
from baselines.grant.traffic_model import LogFit, TrafficModel
from baselines.output_directory import OutputDirectory
from mtc_envs.core.packet_log import MAX_DEVICES, read_log
from mtc_envs.core.parameters import Checked
from mtc_envs.core.tables import Source, list_sources, write_table

MAX_LAG = 10

_RELEASED_NAMES = ("periods.csv", "links.csv", "scores.csv", "links.png")  # 0.1.0 wrote these, with no manifest
_OUTPUT_NAMES = (*_RELEASED_NAMES, "devices.csv", "report.html")


class _PredictSettings(Checked):
    slot: float | None = Field(ge=1e-6, le=1e6)
    grants: int = Field(ge=1, le=MAX_DEVICES)


@dataclass(frozen=True)
class Prediction:
    """The result of `predict_log`. docs/logs.md defines the tables' columns.

    Attributes:
        slot: The length of a slot in seconds.
        periods: `device` and `period_seconds`, for the devices that have a period at the end of the log.
        devices: A row for each device: its packets, period, next expected time, jitter, loss, hits, grants and misses.
        links: A row for each link, sorted by descending `probability`.
        scores: `policy`, `grants`, `hits` and `packets`, on the later part of the log.
        findings: The conclusions, in sentences.
        timeline: The data of the report's timeline.
        input_paths: The files that were read. `save` never overwrites them.
    """

    slot: float
    periods: pd.DataFrame
    devices: pd.DataFrame
    links: pd.DataFrame
    scores: pd.DataFrame
    findings: list[str]
    timeline: Timeline = field(repr=False)
    input_paths: tuple[Path, ...] = ()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write report.html, devices.csv, periods.csv, links.csv, scores.csv and links.png.

        Args:
            folder: The output directory. It is created if necessary, and earlier output in it is replaced.

        Raises:
            ValueError: One of these files is the log, a user's own file, or an edited output. Nothing is written.
        """
        from baselines.grant.logs.link_plot import plot_links
        from baselines.plotting import use_journal_style

        tables = {"periods": self.periods, "devices": self.devices, "links": self.links, "scores": self.scores}
        names = [path.name for path in self.input_paths]
        title = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "") or "a packet log"
        with open_output_directory(Path(folder), self.input_paths).stage_files() as staging:
            for stem, table in tables.items():
                write_table(table, staging / f"{stem}.csv")
            write_report(staging / "report.html", title, self.findings, tables, self.timeline)
            with use_journal_style():
                plot_links(self.links, self.slot).savefig(staging / "links.png")


def open_output_directory(path: Path, input_paths: Iterable[Path]) -> OutputDirectory:
    """Return the directory for a prediction's files, or raise ``ValueError`` if writing them would destroy a file."""
    directory = OutputDirectory(path, input_paths, legacy_names=_RELEASED_NAMES)
    directory.validate(_OUTPUT_NAMES)
    return directory


def predict_log(
    log: Source,
    slot: float | None = None,
    grants: int = 4,
    time_column: str | int | Sequence[str | int] = "time",
    device_column: str | int = "device",
    **options: Any,
) -> Prediction:
    """Learn periods and links from the earlier 70% of a log's packets, and evaluate grants on the rest.

    Args:
        log: A table with a row for each packet: a path, a DataFrame or a list of these, as in `read_log`.
        slot: The length of a slot in seconds. By default it is chosen from the log.
        grants: The maximum number of grants in a slot.
        time_column: The column of times, or a column of dates and one of times of day.
        device_column: The column of device names.
        **options: The other options of `read_log`: `header`, `time_unit`, `time_format`, `timezone`, `encoding` and
            `skip_invalid_rows`.

    Returns:
        The tables and findings.

    Raises:
        ValueError: An argument or the log is invalid, or the log fits in one slot.
    """
    settings = _PredictSettings.parse({"slot": slot, "grants": grants})
    packets = read_log(log, time_column, device_column, **options)
    n_devices, names, findings = len(packets.names), pd.array(packets.names, "str"), describe_input(packets)
    slot = settings.slot or choose_slot(packets, settings.grants)
    if offset := choose_offset(packets, slot):
        time_axis = packets.time_axis._replace(origin=packets.time_axis.origin - offset)
        packets = replace(
            packets, seconds=packets.seconds + offset, duration=packets.duration + offset, time_axis=time_axis
        )
    slotted = SlottedLog.from_log(packets, slot)
    model = TrafficModel.from_log(slotted)
    assert model.log_fit is not None
    links = model.learn_links(EVENT_LENGTH, MAX_LAG, LinkSettings())
    backtest = run_backtest(
        model, LinkIndex.from_links(links, links["probability"], n_devices, MAX_LAG), settings.grants
    )

    devices = _tabulate_devices(model.log_fit, backtest)
    periods = devices.loc[devices["period_seconds"].notna(), ["device", "period_seconds"]].reset_index(drop=True)
    links = _add_link_statistics(links, model, backtest, slot)
    links = links.sort_values("probability", ascending=False, kind="stable", ignore_index=True)
    links = links.assign(source=names[links["source"].to_numpy()], target=names[links["target"].to_numpy()])
    rows = [(name, *map(np.sum, counts), len(backtest.times)) for name, counts in backtest.counts.items()]
    scores = pd.DataFrame(rows, columns=["policy", "grants", "hits", "packets"])
    findings += [
        f"A slot is {slot:g} s{'' if settings.slot else ', chosen from the log'}. "
        + (f"The first begins {offset:g} s before the log, so that few packets lie on an edge. " if offset else "")
        + f"Links are sought up to {MAX_LAG} slots ahead, {MAX_LAG * slot:g} s.",
        f"Trained on the first {slotted.training_count:,} packets. "
        f"Devices with a period: {len(periods):,} of {n_devices:,}. Links between devices: {len(links):,}.",
        *describe_scores(backtest, has_periods=not periods.empty),
        *describe_misses(backtest, devices, slot, settings.grants),
    ]
    input_paths = tuple(source.resolve() for source in list_sources(log) if isinstance(source, Path))
    return Prediction(slot, periods, devices, links, scores, findings, make_timeline(slotted, backtest), input_paths)


def _tabulate_devices(log_fit: LogFit, backtest: Backtest) -> pd.DataFrame:
    """Describe each device at the end of the log. The backtest never sees these periods."""
    log, n_devices = log_fit.slotted.log, len(log_fit.periods)
    slotted = log_fit.slotted
    resolution = find_resolution(log.seconds - slotted.slots * slotted.slot_seconds, slotted.slot_seconds)
    resolution = max(resolution, find_resolution(log.seconds - log.seconds[0]))  # a tick need not divide the slot
    earlier = log_fit.periods if resolution == slotted.resolution else None
    periods = find_periods(log.seconds, log.device, n_devices, resolution, earlier)
    period = np.where(periods["period"] > 0, periods["period"], np.nan)
    overdue_count = np.maximum(np.floor((log.duration - periods["anchor"]) / period - 1e-6), 0)
    next_seconds = np.where(overdue_count < TIMEOUT_PERIODS, periods["anchor"] + (overdue_count + 1) * period, np.nan)
    outcome_counts = np.zeros((len(OUTCOMES), n_devices), np.int64)
    np.add.at(outcome_counts, (backtest.outcomes, backtest.devices), 1)
    return pd.DataFrame(
        {
            "device": pd.array(log.names, "str"),
            "packets": np.bincount(log.device, minlength=n_devices),
            "period_seconds": period,
            "next_expected_time": log.time_axis.convert_seconds(next_seconds),
            "jitter_seconds": np.where(period > 0, periods["jitter"].round(6), np.nan),
            "loss": np.where(period > 0, (1 - periods["delivery_ratio"]).round(4), np.nan),
            "later_packets": outcome_counts.sum(axis=0),
            "hits": backtest.counts["di"].hits,
            "grants": backtest.counts["di"].grants,
            **{f"missed_{name}": counts for name, counts in zip(OUTCOMES[1:], outcome_counts[1:], strict=True)},
        }
    )


def _add_link_statistics(links: pd.DataFrame, model: TrafficModel, backtest: Backtest, slot: float) -> pd.DataFrame:
    training = held_out = np.zeros((3, 0))
    if len(links):
        times, devices, mask, n_devices = backtest.times, backtest.devices, backtest.is_aperiodic, len(model.hit_rates)
        sources = DeviceTimes.from_packets(times[mask], devices[mask], n_devices)
        held_out = count_followers(links, sources, DeviceTimes.from_packets(times, devices, n_devices))
        training = count_followers(links, *model.group_training_packets())
    return links.assign(
        delay_seconds=(training[2] / training[1] * slot).round(6),
        samples=training[0].astype(np.int64),
        held_out_samples=held_out[0].astype(np.int64),
        held_out_hit_rate=held_out[1] / np.where(held_out[0] > 0, held_out[0], np.nan),
    )
