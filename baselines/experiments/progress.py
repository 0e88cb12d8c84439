"""Progress bars in a terminal, and a periodic status line in a log."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import progress
from rich.console import Console
from rich.table import Column

from baselines.experiments.jobs import ProgressCallback

_LOG_SECONDS = 15
_MAX_LOGGED_TITLES = 16


def make_progress_bars(console: Console) -> progress.Progress:
    """Return the display for `ProgressTracker`, which is active inside ``with``."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False, table_column=Column(max_width=50, no_wrap=True)),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )


class ProgressTracker:
    """A bar for an experiment's jobs, and one for each job while it runs."""

    def __init__(self, bars: progress.Progress, name: str, job_count: int) -> None:
        self._bars, self._name, self._job_count, self._finished_count = bars, name, job_count, 0
        self._bar = bars.add_task(f"{name}: {job_count:,} jobs", total=job_count)
        self._running: dict[progress.TaskID, str] = {}

    def count_finished_job(self) -> None:
        self._finished_count += 1
        self._bars.advance(self._bar)

    async def log_status(self) -> None:
        """Without a terminal, print the count of finished jobs and the running ones as they change, until cancelled."""
        previous_line = ""
        while self._bars.disable:
            await asyncio.sleep(_LOG_SECONDS)
            line = f"{self._name}: {self._finished_count:,} of {self._job_count:,} jobs done"
            if titles := list(self._running.values()):
                omitted_count = len(titles) - _MAX_LOGGED_TITLES
                line += f"; running: {'; '.join(titles[:_MAX_LOGGED_TITLES])}"
                line += f"; and {omitted_count:,} more" if omitted_count > 0 else ""
            if line != previous_line:
                print(line, file=sys.stderr)
            previous_line = line

    @contextmanager
    def track_job(self, title: str) -> Iterator[ProgressCallback]:
        """Yield a progress callback. The job's bar appears at its first call."""
        task_ids: list[progress.TaskID] = []

        def report_progress(fraction: float) -> None:
            with suppress(KeyError):  # a worker's last report can arrive after an interrupt has removed the bar
                if not task_ids:
                    task_ids.append(self._bars.add_task(f"  {self._name}: {title}", total=1))
                    self._running[task_ids[0]] = title
                self._bars.update(task_ids[0], completed=fraction)

        try:
            yield report_progress
        finally:
            for bar in task_ids:
                self._running.pop(bar, None)
                self._bars.remove_task(bar)

    def close(self) -> None:
        self._bars.remove_task(self._bar)
