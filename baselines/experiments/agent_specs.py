"""Trainable and stored agents in an experiment: their specs, and the job that trains one. Torch loads on first use."""

import io
import json
import sys
from abc import ABC
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Self

import numpy as np
import pandas as pd

from baselines.agents.constructors import Constructor
from baselines.agents.memory import validate_memory
from baselines.agents.references import Classes, is_library_reference, iterate_references
from baselines.agents.settings import (
    ALGORITHMS,
    get_algorithm_class,
    get_default_arguments,
    get_settings_class,
    resolve_settings,
)
from baselines.experiments.config import Values
from baselines.experiments.jobs import Files, Job, ProgressCallback
from baselines.experiments.signatures import Annotations, get_annotations
from baselines.experiments.specs import PolicySpec
from baselines.experiments.step_limit import StepLimit
from baselines.experiments.user_files import (
    InputFile,
    convert_user_errors,
    find_script,
    list_input_files,
    load_member,
    map_input_files,
    to_arguments,
)
from baselines.learner import Learner
from baselines.task import Task

AGENT_FILES = ("agent.json", "weights.npz")
LOG_PREFIX = "tensorboard/"
CURVE_FILE = "curve.npz"  # for each column of an evaluation, shape (checkpoints, episodes)


@dataclass(frozen=True)
class _AgentSpec(PolicySpec, ABC):
    """An agent with `references`: for each class or function that the config names, the script that defines it."""

    references: Mapping[str, InputFile | None] = field(default_factory=dict)

    @property
    def scripts(self) -> list[InputFile]:
        return list_input_files(list(self.references.values()))

    @property
    def has_user_code(self) -> bool:
        return not all(map(is_library_reference, self.references))

    def with_references(self, raw_values: Values, config_directory: Path) -> Self:
        names = dict.fromkeys(iterate_references([self.use if isinstance(self, TrainableSpec) else None, raw_values]))
        return replace(
            self, references={name: find_script(name.rpartition(":")[0], config_directory) for name in names}
        )

    def load_classes(self) -> Classes:
        """Return the objects of `references`, also by their bare names, under which a stored agent may know them."""
        classes = {reference: load_member(reference, script) for reference, script in self.references.items()}
        return {reference.rpartition(":")[2]: member for reference, member in classes.items()} | classes


@dataclass(frozen=True)
class TrainableSpec(_AgentSpec):
    """An algorithm to train. It can be built once a `TrainJob` has produced the `files` of an agent."""

    files: Files | None = None

    def get_annotations(self, task: Task) -> Annotations:
        classes = self.load_classes()
        annotations = get_annotations(get_settings_class(self.use, classes))
        if self.use in ALGORITHMS:
            return annotations
        algorithm_class = get_algorithm_class(self.use, classes)
        inherited = {name: parameter.annotation for name, parameter in Constructor(algorithm_class).parameters.items()}
        return inherited | get_annotations(algorithm_class) | annotations

    def resolve_settings(self, task: Task) -> Values:
        """Also list the constructor's arguments as settings of their own, with the defaults that are scalars."""
        classes = self.load_classes()
        settings = resolve_settings(self.use, task, to_arguments(self.settings), classes)
        validate_memory(self.use, task, settings)  # the worker, which may be another machine, checks its own limit
        values = settings.model_dump(mode="json")
        if self.references or settings.algorithm_kwargs or settings.policy_kwargs or settings.init_from:
            from baselines.agents.validation import validate_by_dry_run

            with convert_user_errors(f"a dry run of {self.use}"):
                validate_by_dry_run(self.use, task, settings, classes)
        defaults = {} if self.use in ALGORITHMS else get_default_arguments(get_algorithm_class(self.use, classes))
        return defaults | values.pop("algorithm_kwargs") | values

    def build_policy(self, task: Task, seed: int) -> Any:
        if self.files is None:
            raise ValueError(f"{self.use} must be trained first: `mtc run` stores it under agents/ in its results")
        from baselines.agents.storage import deserialize_agent

        local_paths = {file.origin: str(file.path) for file in list_input_files(self.settings)}
        return deserialize_agent(_replace_paths(self.files, local_paths), self.load_classes(), task.params)


class StoredAgentSpec(_AgentSpec):
    """An agent's directory from an earlier experiment. Its only setting, `classes`, names the user's code."""

    def get_annotations(self, task: Task) -> Annotations:
        return {"classes": list[str]}

    def resolve_settings(self, task: Task) -> Values:
        if names := [name for name in self.settings if name != "classes"]:
            raise ValueError(f"a stored agent takes no settings except classes, got {', '.join(names)}")
        agent = self.load_agent()
        agent.adapt_to_task(task)
        return {"algorithm": agent.algorithm, **agent.settings.model_dump(mode="json")}

    def build_policy(self, task: Task, seed: int) -> Any:
        return self.load_agent()

    def load_agent(self) -> Any:
        from baselines.agents.storage import load_policy

        assert self.source is not None
        return load_policy(self.source.path, self.load_classes())


@dataclass(frozen=True)
class TrainJob(Job):
    """Train an agent. Its output is the files of a stored agent's directory, and `CURVE_FILE`.

    Attributes:
        steps: The number of environment steps.
        evaluation_seed: The seed of the learning curve's episodes. If it is None, no curve is recorded.
        tensorboard: Whether the output includes TensorBoard logs, under `LOG_PREFIX`.
        live_log_directory: The path prefix of those logs during training, if its parent exists on the job's machine.
    """

    steps: int
    evaluation_seed: int | None = None
    tensorboard: bool = False
    live_log_directory: Path | None = field(default=None, compare=False)

    @property
    def priority(self) -> tuple[int, int]:
        return 2, self.steps

    def _compute_files(self, report_progress: ProgressCallback) -> Files:
        from baselines.agents.learning_curve import CurveRecorder
        from baselines.agents.storage import serialize_agent
        from baselines.agents.training import train_agent
        from baselines.agents.validation import validate_round_trip

        assert isinstance(self.policy, TrainableSpec)
        task, classes = self.env.create_task(self.params), self.policy.load_classes()
        settings = resolve_settings(self.policy.use, task, to_arguments(self.policy.settings), classes)
        recorder = None if self.evaluation_seed is None else CurveRecorder(task, self.evaluation_seed)
        limit = StepLimit(self.policy.step_budget)
        with self._open_log_directory() as log_directory, limit.enforce_budget():
            agent = train_agent(
                self.policy.use,
                task,
                settings,
                self.seed,
                lambda steps: report_progress(steps / self.steps),
                limit.suspend_counting()(recorder) if recorder else None,
                classes=classes,
                log_directory=log_directory,
            )
            logs = (
                {LOG_PREFIX + path.name: path.read_bytes() for path in log_directory.iterdir()} if log_directory else {}
            )
        if self.policy.has_user_code:
            validate_round_trip(agent, task)
        paths = {name: value for name, value in self.params.items() if list_input_files(value)}
        agent.params |= map_input_files(paths, lambda file: file.origin)
        curve = _encode_curve(recorder.tables if recorder else [])
        origins = {str(file.path): file.origin for file in list_input_files(self.policy.settings)}
        return {**_replace_paths(serialize_agent(agent), origins), **logs, CURVE_FILE: curve}

    @contextmanager
    def _open_log_directory(self) -> Iterator[Path | None]:
        live_directory = self.live_log_directory
        if not self.tensorboard:
            yield None
        elif live_directory is None or not live_directory.parent.is_dir():
            with TemporaryDirectory() as directory:
                yield Path(directory)
        else:
            yield Path(mkdtemp(prefix=f"{live_directory.name} ", dir=live_directory.parent))  # new for each attempt


def _encode_curve(tables: list[pd.DataFrame]) -> bytes:
    columns = pd.concat(tables) if tables else {}
    arrays: dict[str, Any] = {
        f"column/{name}": values.to_numpy(float).reshape(len(tables), -1) for name, values in columns.items()
    }
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def read_curve(files: Files) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield each checkpoint's step count and table of episodes, from the files of a `TrainJob`."""
    arrays = dict(np.load(io.BytesIO(files[CURVE_FILE]), allow_pickle=False))
    for index, (steps, _) in enumerate(json.loads(files["agent.json"])["curve"]):
        yield steps, pd.DataFrame({name.removeprefix("column/"): array[index] for name, array in arrays.items()})


def select_agent_files(files: Files) -> Files:
    """Return those of a `TrainJob`'s files that belong in the agent's directory."""
    return {name: files[name] for name in AGENT_FILES}


def select_log_files(files: Files) -> Files:
    """Return the TensorBoard logs among a `TrainJob`'s files."""
    return {name.removeprefix(LOG_PREFIX): content for name, content in files.items() if name.startswith(LOG_PREFIX)}


def is_trainable_class(member: object) -> bool:
    """Return whether `member` is a subclass of ``Learner`` or of Stable-Baselines3's ``BaseAlgorithm``."""
    base_class = getattr(sys.modules.get("stable_baselines3.common.base_class"), "BaseAlgorithm", Learner)
    return isinstance(member, type) and issubclass(member, (Learner, base_class))


def _replace_paths(files: Files, replacements: Mapping[str, str]) -> Files:
    """Return an agent's files with other paths in its settings: a cluster worker has its own copy of each input."""
    text = files["agent.json"].decode()
    for old_path, new_path in replacements.items():
        text = text.replace(json.dumps(old_path), json.dumps(new_path))
    return {**files, "agent.json": text.encode()}
