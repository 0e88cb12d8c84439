"""Units of work. A job is plain data, and its `key` and recorded dependencies determine its output."""

import functools
import hashlib
import io
import random
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import Field, dataclass, fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import mtc_envs
from baselines.compatibility import adapt_policy
from baselines.evaluation import EvaluationResult, run_evaluation
from baselines.experiments.config import Values
from baselines.experiments.dependencies import Dependency, hash_code
from baselines.experiments.dependency_recorder import DependencyRecorder
from baselines.experiments.specs import EnvSpec, PolicySpec, find_incompatibility
from baselines.experiments.step_limit import StepLimit
from baselines.experiments.user_files import PACKAGES, InputFile, describe_exception, list_input_files
from baselines.registry import get_suite
from mtc_envs.core.parameters import Purpose
from mtc_envs.core.streams import derive_seed

Files = Mapping[str, bytes]  # by relative POSIX path
ProgressCallback = Callable[[float], None]  # receives the fraction of a job that is done

_EVALUATION_FILE, _INCOMPATIBILITY_FILE = "evaluation.npz", "incompatibility.txt"
_LIBRARIES = (
    "duckdb",
    "gymnasium",
    "numba",
    "numpy",
    "optuna",
    "pandas",
    "sb3-contrib",
    "scipy",
    "stable-baselines3",
    "torch",
)


@dataclass(frozen=True)
class JobOutput:
    """A job's files, its cost, and what it read that its key does not cover."""

    files: Files
    cpu_seconds: float
    dependencies: frozenset[Dependency] = frozenset()


class JobError(Exception):
    """A job raised an exception. `details` is its traceback."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message, details)
        self.message, self.details = message, details

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        return cls(describe_exception(error), "".join(traceback.format_exception(error)))


class WorkerLostError(JobError):
    """The process that ran a job exited, or could not be reached."""


@dataclass(frozen=True)
class Job(ABC):
    """Work on one `policy` in the environment `env` with `params`. Every compared field is part of the `key`."""

    versions: Mapping[str, str]
    env: EnvSpec
    params: Values
    policy: PolicySpec
    seed: int

    @functools.cached_property
    def key(self) -> str:
        return hashlib.sha256(_serialize_for_key(self).encode()).hexdigest()[:32]

    @property
    def input_files(self) -> list[InputFile]:
        return list_input_files(self.env.input_files, self.policy.input_files, self.params)

    @property
    def script_roots(self) -> list[Path]:
        return [script.root for script in (*self.env.scripts, *self.policy.scripts)]

    @property
    def policy_seed(self) -> int:
        return self.seed

    @property
    @abstractmethod
    def priority(self) -> tuple[int, int]:
        """Higher for a job that, with the jobs that wait for it, is likely to take longer."""

    def compute_output(self, report_progress: ProgressCallback, recorder: DependencyRecorder | None) -> JobOutput:
        """Run the job in this process. With no `recorder`, what it reads is not recorded."""
        start_time = time.process_time()
        for input_file in self.input_files:
            input_file.validate_unchanged()
        recording: AbstractContextManager[set[Dependency]] = nullcontext(set())
        if recorder and (self.env.has_user_code or self.policy.has_user_code):
            recording = recorder.record_reads(self.input_files, self.script_roots)
        _seed_global_generators(self.policy_seed)  # a script may draw while it is imported
        with recording as dependencies, self.env.load_code(), self.policy.load_code():
            _seed_global_generators(self.policy_seed)
            files = self._compute_files(report_progress)
        return JobOutput(files, time.process_time() - start_time, frozenset(dependencies))

    @abstractmethod
    def _compute_files(self, report_progress: ProgressCallback) -> Files: ...


@dataclass(frozen=True)
class EvaluationJob(Job):
    """Build a policy for `params`, and evaluate it under `evaluation_params`. `read_evaluation` reads its output."""

    evaluation_params: Values
    episodes: int
    purpose: Purpose
    run_index: int = 0

    @property
    def policy_seed(self) -> int:
        """Runs differ in the policy's seed, and are evaluated on the same episodes."""
        if self.purpose == "tuning" and self.policy.kind == "own":  # or run 0 would be the training that won the search
            return derive_seed(self.seed, "trial")
        return derive_seed(self.seed, "run", self.run_index) if self.run_index else self.seed

    @property
    def input_files(self) -> list[InputFile]:
        return list_input_files(super().input_files, self.evaluation_params)

    @property
    def priority(self) -> tuple[int, int]:
        return int(self.purpose == "tuning"), self.episodes

    def _compute_files(self, report_progress: ProgressCallback) -> Files:
        training_task, suite = self.env.create_task(self.params), get_suite(self.env.env_id)
        is_test = self.evaluation_params != self.params
        task = self.env.create_task(self.evaluation_params, is_test=True) if is_test else training_task
        try:
            with StepLimit(self.policy.step_budget).enforce_budget():
                if is_test:
                    policy = self.policy.build_for_test(training_task, task, self.policy_seed)
                else:
                    policy = adapt_policy(self.policy.build_policy(task, self.policy_seed), task)
        except Exception as error:
            if (is_test or self.policy.may_be_incompatible) and (reason := find_incompatibility(error)):
                return {_INCOMPATIBILITY_FILE: reason.encode()}
            raise
        result = run_evaluation(
            policy,
            task,
            self.episodes,
            self.seed,
            self.purpose,
            self.purpose == "scoring" or suite.has_study_verdict,
            lambda episode_count: report_progress(episode_count / self.episodes),
        )
        arrays: dict[str, Any] = {
            f"episodes/{name}": column.to_numpy(float) for name, column in result.episodes.items()
        }
        arrays |= {f"tallies/{name}": sums for name, sums in result.tallies.items()}
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **arrays)
        return {_EVALUATION_FILE: archive.getvalue()}


def read_evaluation(files: Files) -> EvaluationResult:
    """Return the result in the output of an `EvaluationJob`."""
    groups: dict[str, dict[str, np.ndarray]] = {"episodes": {}, "tallies": {}}
    for key, array in np.load(io.BytesIO(files[_EVALUATION_FILE]), allow_pickle=False).items():
        group, _, name = key.partition("/")
        groups[group][name] = array
    return EvaluationResult(pd.DataFrame(groups["episodes"]), groups["tallies"])


def read_incompatibility(files: Files) -> str | None:
    """Return why the policy of an `EvaluationJob` is not applicable, or None if it was evaluated."""
    return files[_INCOMPATIBILITY_FILE].decode() if _INCOMPATIBILITY_FILE in files else None


def get_versions(env: EnvSpec) -> dict[str, str]:
    """Return versions by package, and under "source" a digest of the code: a checkout changes without a new version."""
    packages = (*PACKAGES, env.module.partition(".")[0]) if env.module else PACKAGES
    source = hashlib.sha256("".join(map(_hash_package, packages)).encode()).hexdigest()
    return {"mtc-envs": mtc_envs.__version__, **_get_library_versions(), "source": source[:16]}


_hash_package = functools.cache(hash_code)


@functools.cache
def _get_library_versions() -> dict[str, str]:
    # A suffix such as "+cpu" names a build, which may differ between a laptop and a cluster.
    return {name: version(name).partition("+")[0] for name in _LIBRARIES}


def _serialize_for_key(value: Any) -> str:
    """Files count by content and labels not at all, so moving a project or renaming a policy keeps its outputs."""
    if isinstance(value, InputFile):
        return value.digest
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if is_dataclass(value):
        members = {field.name: getattr(value, field.name) for field in fields(value) if _is_in_key(field)}
        return type(value).__name__ + _serialize_for_key(members)
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{name!r}: {_serialize_for_key(item)}" for name, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_serialize_for_key, value)) + "]"
    return repr(value)


def _is_in_key(field: Field[Any]) -> bool:
    return field.compare and field.name != "label"


def _seed_global_generators(seed: int) -> None:
    """The user's code may draw from these, and must not depend on the jobs that the process ran before."""
    bits = derive_seed(seed, "global") % 2**32
    random.seed(bits)
    np.random.seed(bits)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(bits)
