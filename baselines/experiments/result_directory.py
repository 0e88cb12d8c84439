"""A result directory: its lock, and the replacement of one set of results by the next.

A kill at any moment leaves it in a state from which the next run reaches the same result.
"""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from baselines.atomic import write_atomically
from baselines.experiments.storage import ARRAYS, EPISODES, RECORD
from baselines.output_directory import MANIFEST, STAGING_PREFIX, OutputDirectory, hash_file, list_files

FORMAT_VERSION = 1
JOBS = "jobs"
LEASE_SECONDS = 30.0
REPORT_FILES = (
    *(f"{table}.{suffix}" for table in ("summary", "differences") for suffix in ("csv", "md", "tex")),
    *("curves.csv", "report.html", "figures/captions.json"),
)
RESULT_FILES = (RECORD, EPISODES, ARRAYS, "tuning.csv", "failures.txt", *REPORT_FILES)


@contextmanager
def open_result_directory(path: Path, inputs: Iterable[Path] = ()) -> Iterator[ResultDirectory]:
    """Yield the directory at `path`, locked for this process. The files `inputs` are never replaced or removed."""
    (path / JOBS).mkdir(parents=True, exist_ok=True)
    with _lock_directory(path / JOBS) as validate_lock:
        for stale_directory in path.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        yield ResultDirectory(OutputDirectory(path, inputs), validate_lock)


class ResultDirectory:
    """The manifest of `output` lists the files of the results, and ``jobs/published.json`` their evaluations."""

    def __init__(self, output: OutputDirectory, validate_lock: Callable[[], None]) -> None:
        self.output, self.path, self._validate_lock = output, output.path, validate_lock
        self._index_path = self.path / JOBS / "published.json"
        try:
            index = json.loads(self._index_path.read_bytes())
        except FileNotFoundError, ValueError:
            index = {"format_version": FORMAT_VERSION}
        if index["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a later release: upgrade mtc-envs, or change --out")
        self._evaluation_ids = set(index["findings"]) if "findings" in index else None
        if RECORD not in output.read_manifest() and (names := index.get("files") or self._find_results()):
            output.update_manifest({name: [] for name in names})

    def create_staging_directory(self) -> Path:
        """Return an empty directory in which to write the next files."""
        staging = self.path / JOBS / ".next-results"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        return staging

    def replace_results(self, staging: Path, evaluation_ids: set[str]) -> Path | None:
        """Replace the earlier results by the files in `staging`, and return the path of their backup, if any.

        They are backed up unless they are unedited and all their evaluations are among `evaluation_ids`.
        """
        self._validate_lock()
        digests = _hash_files(staging)
        names = {name for name in self.output.read_manifest() if _is_result_file(name)} | digests.keys()
        existing = {name for name in names if (self.path / name).is_file()}
        is_contained = self._evaluation_ids is not None and self._evaluation_ids <= evaluation_ids
        needs_backup = not is_contained or self.output.find_unverified(existing)
        backup_path = self.output.back_up(existing) if needs_backup else None
        self._write_index(evaluation_ids)
        # A directory that has the record is complete, so that file is removed first and added last.
        self.output.remove_files(sorted(names, key=lambda name: name != RECORD))
        self.output.move_in(staging, dict(sorted(digests.items(), key=lambda item: item[0] == RECORD)))
        shutil.rmtree(staging)
        return backup_path

    def add_files(self, staging: Path) -> Path | None:
        """Add the files in `staging`, and return the path of the backup of any user's files with the same names."""
        digests = _hash_files(staging)
        backup_path = self.output.back_up(self.output.find_unverified(digests))
        self.output.move_in(staging, digests)
        shutil.rmtree(staging)
        return backup_path

    def _find_results(self) -> list[str]:
        """Return the files of a finished run that has neither a manifest nor a list in ``jobs/published.json``."""
        try:
            if "arrays_sha256" not in json.loads((self.path / RECORD).read_bytes()):
                return []
        except OSError, ValueError, TypeError:
            return []
        names = list(RESULT_FILES)
        for pattern in ("agents/**/seed-*/agent.json", "agents/**/seed-*/weights.npz"):
            names += [path.relative_to(self.path).as_posix() for path in self.path.glob(pattern)]
        with suppress(OSError, ValueError):
            captions = json.loads((self.path / "figures/captions.json").read_bytes())
            names += [f"figures/{name}.{suffix}" for name in captions for suffix in ("pdf", "png")]
        return [name for name in names if (self.path / name).is_file()]

    def _write_index(self, evaluation_ids: set[str]) -> None:
        self._evaluation_ids = evaluation_ids
        index = {"format_version": FORMAT_VERSION, "findings": sorted(evaluation_ids)}
        with write_atomically(self._index_path) as temporary_path:
            temporary_path.write_text(json.dumps(index, indent=1), "utf-8")


@contextmanager
def _lock_directory(directory: Path) -> Iterator[Callable[[], None]]:
    """Lock `directory`, and yield a function that raises ``ValueError`` if the lock has been lost since.

    The system releases a ``flock`` when its process is killed. A file system without ``flock`` gets a lease, which its
    holder renews. It is taken over at once from a dead process on this host, and otherwise after `LEASE_SECONDS`.
    """
    message = f"another run is writing {directory.parent}: wait for it, or choose another directory with --out"
    lock: BaseFileLock = FileLock(directory / ".lock", fallback_to_soft=False)
    compromises: list[object] = []

    def validate_lock() -> None:
        if compromises:
            raise ValueError(message)

    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise
        except OSError:
            lock = SoftFileLease(directory / ".lease", lease_duration=LEASE_SECONDS, on_compromise=compromises.append)
            lock.acquire(timeout=1.2 * LEASE_SECONDS)
    except Timeout:
        raise ValueError(message) from None
    try:
        yield validate_lock
    finally:
        lock.release()


def _is_result_file(name: str) -> bool:
    """The manifest also lists what other commands have written into the directory."""
    return name in RESULT_FILES or (
        name.startswith(("agents/", "figures/", "tensorboard/")) and not name.endswith(".gif")
    )


def _hash_files(directory: Path) -> dict[str, str]:
    return {name: hash_file(directory / name) for name in list_files(directory) if Path(name).name != MANIFEST}
