"""The jobs of one policy in one scenario: tuning, training, and evaluation under each condition."""

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baselines.evaluation import EvaluationResult
from baselines.experiments.agent_specs import TrainableSpec, TrainJob, read_curve, select_agent_files, select_log_files
from baselines.experiments.cache import JobCache
from baselines.experiments.config import Values
from baselines.experiments.jobs import (
    EvaluationJob,
    Files,
    Job,
    JobError,
    WorkerLostError,
    read_evaluation,
    read_incompatibility,
)
from baselines.experiments.plan import Plan, describe_scenario, get_agent_directory
from baselines.experiments.results import TRAIN, Run, add_counts, get_counts
from baselines.experiments.specs import PolicySpec
from baselines.experiments.tuning import SearchSpace, Study
from baselines.experiments.user_files import to_raw_values
from mtc_envs.core.streams import derive_seed


@dataclass(frozen=True)
class Trial:
    """Changes to the untuned settings, and the verdict metric on the tuning episodes: NaN if the trial failed."""

    changes: Values
    value: float
    error: JobError | None = None


class PolicyRunner:
    """Runs one policy in one scenario. `run_jobs` fills in the attributes.

    Attributes:
        runs: The result of each run.
        agent_files: The files of each trained agent and of its logs, by their directory in the results.
        trials: The tuning trials, of which `best_trial` is one.
        errors: The errors of the failed runs.
        evaluation_ids: For each evaluation, its label, job key and content digest.
    """

    def __init__(self, plan: Plan, policy: PolicySpec, scenario_index: int, cache: JobCache) -> None:
        self._plan, self._scenario_index, self._cache = plan, scenario_index, cache
        self._untuned_settings = plan.resolved_settings[policy.label][scenario_index]
        self._search = plan.searches.get(policy.label)
        self.policy, self.scenario = policy, plan.scenarios[scenario_index]
        self.title = f"{policy.label} ({describe_scenario(self.scenario)})" if self.scenario.values else policy.label
        self.runs: list[Run] = []
        self.agent_files: dict[str, Files] = {}
        self.trials: list[Trial] = []
        self.best_trial: Trial | None = None
        self.errors: list[JobError] = []
        self.evaluation_ids = set[str]()

    async def run_jobs(self) -> None:
        run_indices = range(self._plan.count_runs(self.policy))
        try:
            changes = await self._tune_settings(self._search) if self._search else {}
        except JobError as error:
            self.errors.append(error)
            failure = f"tuning failed: {error.message}"
            self.runs = [Run(self.policy.label, self._scenario_index, index, failure=failure) for index in run_indices]
        else:
            self.runs = await asyncio.gather(*(self._compute_run(index, changes) for index in run_indices))

    async def _compute_run(self, run_index: int, changes: Values) -> Run:
        policy, settings = self.policy.with_settings(changes), self._untuned_settings | to_raw_values(changes)
        edges = self._search.find_edges(settings) if self._search else []
        run = Run(policy.label, self._scenario_index, run_index, settings=settings, tuning_edges=edges)
        try:
            if isinstance(policy, TrainableSpec):
                files = await self._train_agent(policy, run_index)
                directory = get_agent_directory(policy, self.scenario, run_index)
                self.agent_files[directory] = select_agent_files(files)
                self.agent_files[directory.replace("agents", "tensorboard", 1)] = select_log_files(files)
                policy, run = (
                    replace(policy, files=select_agent_files(files)),
                    replace(run, **self._read_curve(files)),
                )
            conditions = [name for name in self.scenario.params if name not in policy.skipped_tests]
            outputs = await _gather_all(self._evaluate_policy(policy, name, run_index) for name in conditions)
        except JobError as error:
            self.errors.append(error)
            return replace(run, failure=error.message)
        evaluations, incompatibilities = {}, dict.fromkeys(sorted(policy.skipped_tests), "this test does not use it")
        for condition, files in zip(conditions, outputs, strict=True):
            if (reason := read_incompatibility(files)) is None:
                evaluations[condition] = add_counts(read_evaluation(files), self._plan.metrics)
            else:
                incompatibilities[condition] = reason
        return replace(run, evaluations=evaluations, incompatibilities=incompatibilities)

    def _read_curve(self, files: Files) -> dict[str, Any]:
        """Return the fields `curve` and `curve_counts` of a ``Run``, on at most the config's number of episodes."""
        curve, counts = [], []
        for steps, table in read_curve(files):
            result = add_counts(EvaluationResult(table[: self._plan.config.episodes]), self._plan.metrics)
            curve.append((steps, float(result.episodes["return"].to_numpy().mean())))
            counts.append(get_counts(result, self._plan.verdict_metric.name))
        return {"curve": curve, "curve_counts": np.array(counts) if counts else None}

    async def _train_agent(self, policy: TrainableSpec, run_index: int | None) -> Files:
        """Train one run, or with no `run_index` a tuning trial, which has another seed and no learning curve."""
        root_seed, steps = self._plan.config.seed, int(float((self._untuned_settings | policy.settings)["steps"]))
        if run_index is None:
            job = self._make_job(TrainJob, policy, derive_seed(root_seed, "trial"), steps)
            return await self._cache.get_files(job, f"tuning {self.title}")
        run_name = get_agent_directory(policy, self.scenario, run_index).removeprefix("agents/").replace("/", " ")
        logging = self._plan.config.tensorboard, self._cache.live_log_directory / run_name
        job = self._make_job(TrainJob, policy, derive_seed(root_seed, "run", run_index), steps, root_seed, *logging)
        return await self._cache.get_files(job, f"training {self.title}, run {run_index}")

    async def _evaluate_policy(self, policy: PolicySpec, condition: str, run_index: int) -> Files:
        config, params = self._plan.config, self.scenario.params[condition]
        seed_index = 0 if isinstance(policy, TrainableSpec) else run_index  # an agent's runs differ by their training
        job = self._make_job(EvaluationJob, policy, config.seed, params, config.episodes, "scoring", seed_index)
        suffix = f", run {run_index}" if self._plan.count_runs(policy) > 1 else ""
        files = await self._cache.get_files(job, f"evaluating {self.title}{suffix}")
        digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
        self.evaluation_ids.add(f"{policy.label} {job.key} {digest}")
        return files

    async def _tune_settings(self, search: SearchSpace) -> Values:
        """Return the best changes. A tie goes to the earlier trial, so the untuned settings win theirs."""
        metric = self._plan.verdict_metric
        sign = -1 if metric.better == "lower" else 1
        study = Study(search, self._untuned_settings, self._plan.config.seed)
        while proposals := study.propose_trials():
            trials = await _gather_all(self._run_trial(changes, search.budget.episodes) for changes in proposals)
            study.report_values([sign * trial.value for trial in trials])
            self.trials += trials
        successful_trials = [trial for trial in self.trials if not math.isnan(trial.value)]
        if not successful_trials:
            raise self.trials[0].error or JobError(f"no trial has a finite value of {metric.name}")
        self.best_trial = max(successful_trials, key=lambda trial: sign * trial.value)
        return self.best_trial.changes

    async def _run_trial(self, changes: Values, episodes: int) -> Trial:
        plan, policy = self._plan, self.policy.with_settings(changes)
        try:
            if isinstance(policy, TrainableSpec):
                policy = replace(policy, files=await self._train_agent(policy, None))
            params = self.scenario.params[TRAIN]
            job = self._make_job(EvaluationJob, policy, plan.config.seed, params, episodes, "tuning")
            files = await self._cache.get_files(job, f"tuning {self.title}")
        except WorkerLostError:
            raise  # this says nothing about the settings, so it must not affect the search
        except JobError as error:
            return Trial(changes, math.nan, error)
        result = add_counts(read_evaluation(files), plan.metrics)
        numerator, denominator = get_counts(result, plan.verdict_metric.name).sum(axis=1)
        value = float(numerator / denominator) if denominator else math.nan
        return Trial(changes, value if math.isfinite(value) else math.nan)

    def _make_job(self, job_class: type[Job], policy: PolicySpec, *arguments: Any) -> Job:
        return job_class(self._plan.versions, self._plan.env, self.scenario.params[TRAIN], policy, *arguments)


async def _gather_all[Result](awaitables: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like ``asyncio.gather``, but all finish before the first exception in their order is raised."""
    results: list[Any] = await asyncio.gather(*awaitables, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
