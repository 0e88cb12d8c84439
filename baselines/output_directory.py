"""Write a command's output files without destroying an input or a user's file.

A hidden manifest in the directory has the SHA-256 of each file that a command wrote there. Only a file that still has
that content is replaced or removed.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from baselines.atomic import write_atomically

MANIFEST, SUPERSEDED = ".mtc-outputs.json", "superseded"
STAGING_PREFIX = ".mtc-staging-"
FORMAT_VERSION = 1


class OutputDirectory:
    """The directory `path`, in which files are named by relative POSIX paths.

    Call `validate` before a long computation, and write the files inside `stage_files`.

    Args:
        path: The directory. It is created by the first write.
        inputs: The files that the command reads. They are never replaced, even if an earlier command wrote them.
        legacy_names: The files that identify this command's output from a release that wrote no
            manifest. If all exist, conflicting files may have been edited, so they are moved to ``superseded/N``.
    """

    def __init__(self, path: Path, inputs: Iterable[Path] = (), legacy_names: Iterable[str] = ()) -> None:
        self.path = path
        self._inputs = {_get_file_id(file): file for file in inputs if file.exists()}
        names = set(legacy_names)
        is_unrecorded = bool(names) and names.isdisjoint(self.read_manifest())
        self._has_legacy_output = is_unrecorded and all((path / name).is_file() for name in names)

    def read_manifest(self) -> dict[str, list[str]]:
        """Return each file's digests: two while it is being replaced, and none if its content was never recorded."""
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            version, digests = int(manifest["format_version"]), dict(manifest["files"])
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
            return {}
        if version > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a later release: upgrade mtc-envs, or change --out")
        root = self.path.resolve()
        return {name: value for name, value in digests.items() if (root / name).parent.resolve().is_relative_to(root)}

    def validate(self, names: Iterable[str], keep_edited: bool = False) -> None:
        """Raise ``ValueError`` if writing `names` would destroy a file. `keep_edited` is as in `stage_files`."""
        manifest = self.read_manifest()
        for name in sorted(names):
            path = self.path / name
            if blocker := next((parent for parent in path.parents if parent.is_file()), None):
                raise ValueError(f"cannot write {path}: {blocker} is a file, not a directory")
            if not os.path.lexists(path):
                continue
            if path.exists() and (input_path := self._inputs.get(_get_file_id(path))):
                raise ValueError(f"the output {path} would overwrite the input {input_path}: change --out")
            if path.is_dir() or not (name in manifest or self._has_legacy_output):
                raise ValueError(f"{path} exists and was not written by mtc: move or delete it, or change --out")
            if manifest.get(name) and not keep_edited and not _has_digest(path, manifest[name]):
                raise ValueError(f"{path} was edited after mtc wrote it: move or delete it, or change --out")

    @contextmanager
    def stage_files(self, obsolete: Iterable[str] = (), keep_edited: bool = False) -> Iterator[Path]:
        """Yield an empty directory, whose files are moved into `path` if the block raises no exception.

        Args:
            obsolete: Glob patterns, such as ``figures/*``. Matching files are removed if an earlier command wrote
                them, they are unedited, and they are not written again.
            keep_edited: Move an edited output to ``superseded/N`` instead of raising.

        Raises:
            ValueError: `validate` rejects a staged file. Nothing in `path` has changed.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=STAGING_PREFIX, dir=self.path) as temporary_directory:
            staging = Path(temporary_directory)
            yield staging
            digests = {name: hash_file(staging / name) for name in list_files(staging)}
            self.validate(digests, keep_edited)
            manifest = self.read_manifest()
            stale = [name for pattern in obsolete for name in manifest if Path(name).full_match(pattern)]
            unverified = self.find_unverified(digests)
            self.back_up(name for name in unverified if not _has_digest(self.path / name, [digests[name]]))
            self.remove_files({*stale} - digests.keys() - self.find_unverified(stale))
            self.move_in(staging, digests)

    def find_unverified(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` that exist, and whose content is not known to be what a command wrote."""
        manifest = self.read_manifest()
        existing = (name for name in names if os.path.lexists(self.path / name))
        return {name for name in existing if not _has_digest(self.path / name, manifest.get(name, []))}

    def back_up(self, names: Iterable[str]) -> Path | None:
        """Copy files to a new directory ``superseded/N`` and return it, or return None if `names` is empty."""
        if not (names := list(names)):
            return None
        with TemporaryDirectory(prefix=STAGING_PREFIX, dir=self.path) as temporary_directory:
            copies = Path(temporary_directory) / SUPERSEDED
            for name in names:
                (copies / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.path / name, copies / name, follow_symlinks=False)
            manifest = self.read_manifest()
            OutputDirectory(copies).update_manifest({name: manifest.get(name, []) for name in names})
            (self.path / SUPERSEDED).mkdir(exist_ok=True)
            candidates = (self.path / SUPERSEDED / str(number) for number in count(1))
            return copies.rename(next(path for path in candidates if not os.path.lexists(path)))

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove files that are not inputs, in the order given, and the directories that this empties."""
        removed = []
        for name in names:
            path = self.path / name
            if not os.path.lexists(path) or not (path.exists() and _get_file_id(path) in self._inputs):
                path.unlink(missing_ok=True)
                removed.append(name)
                for parent in (self.path / parent for parent in Path(name).parents[:-1]):
                    if parent.is_dir() and not parent.is_symlink() and not any(parent.iterdir()):
                        parent.rmdir()
        if removed:
            self.update_manifest({}, removed)

    def move_in(self, staging: Path, digests: Mapping[str, str]) -> None:
        """Move files from `staging` in the order of `digests`. After a kill, old and new files are both recognised."""
        manifest = self.read_manifest()
        self.update_manifest({name: [*manifest.get(name, []), digest] for name, digest in digests.items()})
        for name in digests:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.path / name)
        self.update_manifest({name: [digest] for name, digest in digests.items()})

    def update_manifest(self, digests: Mapping[str, list[str]], removed: Iterable[str] = ()) -> None:
        files = self.read_manifest() | dict(digests)
        for name in removed:
            files.pop(name, None)
        with write_atomically(self.path / MANIFEST) as temporary_path:
            manifest = {"format_version": FORMAT_VERSION, "files": files}
            temporary_path.write_text(json.dumps(manifest, indent=1, sort_keys=True), "utf-8")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_files(directory: Path) -> list[str]:
    """Return the relative POSIX paths of all files under `directory`, sorted."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def _has_digest(path: Path, digests: list[str]) -> bool:
    return bool(digests) and path.is_file() and not path.is_symlink() and hash_file(path) in digests


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return an identity that symbolic links, hard links and other spellings of a path share."""
    status = path.stat()
    return status.st_dev, status.st_ino
