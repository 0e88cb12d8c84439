"""From plans to stored results. Several plans share one executor, so that no core waits for the end of one."""

import asyncio
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import Progress

from baselines.experiments.agent_specs import AGENT_FILES, TrainableSpec
from baselines.experiments.cache import JobCache, write_files
from baselines.experiments.executors import Executor
from baselines.experiments.plan import Plan, describe_scenario, get_agent_directory
from baselines.experiments.policy_runner import PolicyRunner
from baselines.experiments.progress import ProgressTracker, make_progress_bars
from baselines.experiments.result_directory import JOBS, RESULT_FILES, ResultDirectory, open_result_directory
from baselines.experiments.results import Results, Scenario
from baselines.experiments.storage import save_results
from baselines.experiments.user_files import to_raw_values
from mtc_envs.core.tables import write_table


@dataclass(frozen=True)
class FinishedExperiment:
    """`results` that are stored in `directory`. `backup_path` has the earlier results, if they were superseded."""

    results: Results
    directory: ResultDirectory
    cache: JobCache
    backup_path: Path | None


def run_plans(
    plans: Mapping[Path, Plan], executor: Executor, console: Console, on_finish: Callable[[FinishedExperiment], None]
) -> list[Results]:
    """Run each plan into its result directory, reusing the jobs that are cached there.

    Args:
        plans: The plans, by result directory.
        executor: Where the jobs run.
        console: Where progress is displayed.
        on_finish: Called as each experiment ends, one call at a time, while its directory is still locked.

    Returns:
        The results, in the order of `plans`.
    """
    inputs = [path for plan in plans.values() for path in plan.list_input_paths()]
    callback_lock = asyncio.Lock()

    async def run_plan(plan: Plan, directory: ResultDirectory, bars: Progress) -> Results:
        progress = ProgressTracker(bars, plan.name, plan.job_count)
        cache = JobCache(directory.path / JOBS, executor, progress)
        if plan.config.tensorboard:
            cache.live_log_directory.mkdir(exist_ok=True)
        indices = range(len(plan.scenarios))
        runners = [PolicyRunner(plan, policy, index, cache) for index in indices for policy in plan.policies]
        status_logger = asyncio.create_task(progress.log_status())
        await asyncio.gather(*(runner.run_jobs() for runner in runners))
        status_logger.cancel()
        results = _collect_results(plan, runners, sum(cache.cpu_seconds.values()))
        async with callback_lock:  # in a thread, so that the workers keep receiving other experiments' jobs
            backup_path = await asyncio.to_thread(_store_results, results, runners, directory)
            await asyncio.to_thread(on_finish, FinishedExperiment(results, directory, cache, backup_path))
        shutil.rmtree(cache.live_log_directory, ignore_errors=True)
        progress.close()
        return results

    async def run_all_plans(directories: Sequence[ResultDirectory]) -> list[Results]:
        with make_progress_bars(console) as bars:
            async with executor:
                pairs = zip(plans.values(), directories, strict=True)
                return await asyncio.gather(*(run_plan(plan, directory, bars) for plan, directory in pairs))

    with ExitStack() as stack:
        directories = [stack.enter_context(open_result_directory(path, inputs)) for path in plans]
        for plan, directory in zip(plans.values(), directories, strict=True):
            directory.output.validate([*RESULT_FILES, *_list_agent_files(plan)], keep_edited=True)
        return asyncio.run(run_all_plans(directories))


def _list_agent_files(plan: Plan) -> list[str]:
    return [
        f"{get_agent_directory(policy, scenario, run_index)}/{name}"
        for policy in plan.policies
        if isinstance(policy, TrainableSpec)
        for scenario in plan.scenarios
        for run_index in range(plan.count_runs(policy))
        for name in AGENT_FILES
    ]


def _collect_results(plan: Plan, runners: Sequence[PolicyRunner], cpu_seconds: float) -> Results:
    return Results(
        name=plan.name,
        env_id=plan.env.env_id,
        policies=plan.policies,
        scenarios=[Scenario(to_raw_values(item.values), to_raw_values(item.params)) for item in plan.scenarios],
        runs=[run for runner in runners for run in runner.runs],
        metrics=plan.metrics,
        verdict=plan.verdict_metric.name,
        reference=plan.reference,
        paper=plan.suite.paper,
        config=plan.config.model_dump(mode="json") | {"reference": plan.reference},
        versions=plan.versions,
        cpu_seconds=cpu_seconds,
        parameter_descriptions=plan.env.describe_parameters(plan.config.sweep),
    )


def _store_results(results: Results, runners: Sequence[PolicyRunner], directory: ResultDirectory) -> Path | None:
    """Replace the directory's results, and return the path of their backup if one was made."""
    staging = directory.create_staging_directory()
    save_results(results, staging)
    for runner in runners:
        for path, files in runner.agent_files.items():
            write_files(staging / path, files)
    if not (trials := _tabulate_trials(runners, results.verdict)).empty:
        write_table(trials, staging / "tuning.csv")
    errors = (f"{runner.title}\n{error.details or error.message}" for runner in runners for error in runner.errors)
    if tracebacks := "\n".join(dict.fromkeys(errors)):
        (staging / "failures.txt").write_text(tracebacks, "utf-8")
    return directory.replace_results(staging, set[str]().union(*(runner.evaluation_ids for runner in runners)))


def _tabulate_trials(runners: Sequence[PolicyRunner], metric_name: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "policy": runner.policy.label,
            "case": describe_scenario(runner.scenario),
            "trial": index,
            "chosen": int(trial is runner.best_trial),
            metric_name: trial.value,
            "changes": json.dumps(to_raw_values(trial.changes)),
            "failure": trial.error.message if trial.error else "",
        }
        for runner in runners
        for index, trial in enumerate(runner.trials)
    )
