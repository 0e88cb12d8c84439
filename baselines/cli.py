"""The ``mtc`` command. Each command imports what it needs when it is called, so that ``--help`` is quick."""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from rich.console import Console

    from baselines.experiments.executors import Executor
    from baselines.experiments.plan import Plan
    from baselines.experiments.report import Comparison
    from baselines.experiments.results import Results
    from baselines.experiments.runner import FinishedExperiment

EXIT_POLICY_FAILED, EXIT_INVALID_INPUT = 1, 2
_RESULTS = Path("results")
_MAX_PRINTED_ROWS = 10
_MAX_JOB_TIMEOUT = 4_000_000  # seconds; below threading.TIMEOUT_MAX on every platform

app = typer.Typer(
    help="Compare RL agents with the papers' algorithms on machine-type communication. Start with `mtc list`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Env = Annotated[str, Argument(metavar="ENV", help="An id from `mtc list`, or your own as file.py:Id or module:Id.")]
Workers = Annotated[
    int | None, Option(metavar="N", min=1, max=1024, help="Processes on this machine. Default: one for each core.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster, as in tcp://127.0.0.1:8786.")]
JobTimeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Kill and fail a job that runs for longer. Default: no limit.")
]
Debug = Annotated[bool, Option("--debug", help="Run jobs in this process, so that breakpoint() works.")]


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="mtc")
    except (ValueError, OSError) as error:
        print(f"mtc: {error}", file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"mtc-envs {version('mtc-envs')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@app.command("run")
def run_experiments(
    configs: Annotated[
        list[str] | None,
        Argument(metavar="CONFIG", help="YAML files, or names from `mtc list`. None: the quick comparison."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The result directory; DIR/NAME for several configs. Default: results/NAME."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key, as in seeds=3 or policies.ppo.steps=1e5. Repeatable."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    job_timeout: JobTimeout = None,
    debug: Debug = False,
) -> None:
    """Train, evaluate and compare the policies of a config.

    Prints the table, and writes episodes.csv, summary.csv, report.html and the trained agents. A second run
    resumes and computes only new jobs. The exit status is 1 if a policy failed, and 2 if the input is invalid.
    """
    from baselines.experiments.config import QUICK_COMPARISON, find_config
    from baselines.experiments.plan import read_plan
    from baselines.terminal import open_console

    execution = _Execution(workers, scheduler, job_timeout, debug)
    paths = [find_config(name) for name in configs or QUICK_COMPARISON]
    directories = [out] if out and len(paths) == 1 else [(out or _RESULTS) / path.stem for path in paths]
    if len(set(directories)) < len(directories):
        raise ValueError("two of the configs have the same name, and would write the same directory")
    plans = {directory: read_plan(path, assignments or ()) for directory, path in zip(directories, paths, strict=True)}
    console = open_console()
    results = execution.run_plans(plans, console, lambda experiment: _report_experiment(experiment, console))
    if any(result.failures for result in results):
        raise typer.Exit(EXIT_POLICY_FAILED)


@app.command("benchmark")
def run_benchmark(
    learner: Annotated[
        str, Argument(metavar="LEARNER", help="What a config's `use` takes: ppo, file.py:Name, module:Name and so on.")
    ],
    further_tasks: Annotated[list[str] | None, Argument(metavar="", hidden=True)] = None,  # an option takes one value
    quick: Annotated[bool, Option("--quick", help="Smaller budgets: under ten minutes on two cores for ppo.")] = False,
    tasks: Annotated[
        list[str] | None, Option(metavar="TASK ...", help="Tasks, or ids of environments. Default: the whole suite.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output directory. Default: results/benchmark-LEARNER[-quick].")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting, as in gamma=0.9 or robot-team.shared=true. Repeatable."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    job_timeout: JobTimeout = None,
    debug: Debug = False,
) -> None:
    """Train and score a learner on the fixed suite of tasks.

    Prints a normalised score for each task (0 is random or a simple rule, 1 is the best rival that does no RL) and
    their interquartile mean. Writes scores.csv, a performance profile and report.html. A second run resumes. The exit
    status is 1 if the learner failed on a task, and 2 if the input is invalid.
    """
    from baselines.benchmark.plans import make_benchmark_plan
    from baselines.benchmark.report import OUTPUT_FILES, PAGE, print_benchmark, write_benchmark
    from baselines.benchmark.scores import score_benchmark
    from baselines.benchmark.suite import BenchmarkSuite
    from baselines.experiments.report import Comparison
    from baselines.output_directory import OutputDirectory
    from baselines.plotting import to_slug
    from baselines.terminal import open_console

    execution = _Execution(workers, scheduler, job_timeout, debug)
    if further_tasks and not tasks:
        raise ValueError(f"expected one learner, got also {further_tasks[0]!r}: tasks follow --tasks, settings --set")
    task_names = re.findall(r"[^,\s]+", " ".join([*(tasks or ()), *(further_tasks or ())]))
    plan = make_benchmark_plan(BenchmarkSuite.load(), quick, learner, task_names, assignments or ())
    directory = out or _RESULTS / f"benchmark-{to_slug(learner, 80)}{'-quick' if quick else ''}"
    if (directory / "run.json").exists():
        raise ValueError(f"{directory} contains the results of `mtc run`: change --out")
    output = OutputDirectory(directory, [path for item in plan.plans.values() for path in item.list_input_paths()])
    output.validate(OUTPUT_FILES, keep_edited=True)
    console = open_console()

    def report_experiment(experiment: FinishedExperiment) -> None:
        notes = _write_report(Comparison(experiment.results), experiment)
        console.print(*(f"{experiment.results.name}: {note}" for note in notes), sep="\n", soft_wrap=True)

    plans = {directory / group: item for group, item in plan.plans.items()}
    results = execution.run_plans(plans, console, report_experiment) if plans else []
    result = score_benchmark(plan, dict(zip(plan.plans, results, strict=True)))
    print_benchmark(result, console)
    if backup_path := write_benchmark(result, output):
        console.print(f"The earlier scores in this directory are kept in {backup_path}", soft_wrap=True)
    console.print(f"Report: {directory / PAGE}", soft_wrap=True)
    if result.has_failures:
        raise typer.Exit(EXIT_POLICY_FAILED)


@dataclass(frozen=True)
class _Execution:
    """The validated options that say where jobs run."""

    workers: int | None
    scheduler: str | None
    job_timeout: float | None
    debug: bool

    def __post_init__(self) -> None:
        timeout = self.job_timeout
        if self.workers and self.scheduler:
            raise ValueError("pass --workers or --scheduler, not both: a cluster has its own workers")
        if self.debug and (self.scheduler or timeout is not None or (self.workers or 1) > 1):
            raise ValueError(
                "--debug runs jobs in this process, so it excludes --workers, --scheduler and --job-timeout"
            )
        if timeout is not None and not 0 < timeout <= _MAX_JOB_TIMEOUT:
            raise ValueError(f"--job-timeout must be above 0 and at most {_MAX_JOB_TIMEOUT:,} seconds, got {timeout:g}")

    def run_plans(
        self, plans: Mapping[Path, Plan], console: Console, on_finish: Callable[[FinishedExperiment], None]
    ) -> list[Results]:
        from rich.console import Console

        from baselines.experiments.runner import run_plans

        for plan in () if self.scheduler else plans.values():  # a cluster's workers validate their own
            plan.validate_devices()
        progress_console = Console(force_terminal=False) if self.debug else console  # bars would cover pdb's prompt
        try:
            return run_plans(plans, self._make_executor(console), progress_console, on_finish)
        except KeyboardInterrupt:
            print("mtc: interrupted. Finished jobs are kept: the same command resumes the run.", file=sys.stderr)
            raise

    def _make_executor(self, console: Console) -> Executor:
        if self.debug:
            from baselines.experiments.executors.inline import InlineExecutor

            return InlineExecutor()
        if self.scheduler is None:
            from baselines.experiments.executors.local import LocalExecutor

            return LocalExecutor(self.workers, self.job_timeout)
        if find_spec("distributed") is None:
            raise ValueError('--scheduler needs Dask: install the extra "cluster", or pip install "dask[distributed]"')
        from baselines.experiments.executors.dask import DaskExecutor

        return DaskExecutor(self.scheduler, console, self.job_timeout)


def _report_experiment(experiment: FinishedExperiment, console: Console) -> None:
    from baselines.experiments.report import Comparison, print_comparison

    comparison = Comparison(experiment.results)
    print_comparison(comparison, console)
    console.print(*_write_report(comparison, experiment), "", sep="\n", soft_wrap=True)


def _write_report(comparison: Comparison, experiment: FinishedExperiment) -> list[str]:
    """Return notes for the user. Figures come last, so that an error or a kill while drawing loses no table."""
    from baselines.experiments.report import write_page, write_tables

    directory, cache = experiment.directory, experiment.cache
    computed_count, reused_count = len(cache.computed_keys), len(cache.cpu_seconds) - len(cache.computed_keys)
    notes = [f"Jobs: {computed_count:,} computed, {reused_count:,} reused. Report: {directory.path / 'report.html'}"]
    if experiment.backup_path:
        notes.append(f"The earlier results in this directory are kept in {experiment.backup_path}")
    for write_files in (write_tables, write_page):
        staging = directory.create_staging_directory()
        write_files(comparison, staging)
        if backup_path := directory.add_files(staging):
            notes.append(f"Files that had the names of the report's files are kept in {backup_path}")
    if cache.untracked_reasons:
        reasons = ", ".join(sorted(cache.untracked_reasons)[:3])
        notes.append(f"Some jobs will run again next time, since what they read cannot be tracked: they use {reasons}")
    if failures := experiment.results.failures:
        notes.append(f"Failed runs: {len(failures):,}. Tracebacks: {directory.path / 'failures.txt'}")
    return notes


@app.command("report")
def rewrite_report(
    directory: Annotated[Path, Argument(metavar="DIR", help="A directory that `mtc run` wrote.")],
    all_figures: Annotated[bool, Option("--all-figures", help="Draw every figure of a large sweep.")] = False,
) -> None:
    """Write a run's tables, figures and page again, with no training."""
    from baselines.experiments.report import Comparison, print_comparison, write_page, write_tables
    from baselines.experiments.result_directory import REPORT_FILES, open_result_directory
    from baselines.terminal import open_console

    if not (directory / "run.json").is_file():
        raise ValueError(f"{directory} contains no run.json: expected the directory of a finished `mtc run`")
    with open_result_directory(directory) as result_directory:
        comparison, output = Comparison.load(directory), result_directory.output
        output.validate([*REPORT_FILES, *(name for name in output.read_manifest() if name.startswith("figures/"))])
        with output.stage_files() as staging:
            write_tables(comparison, staging)
        with output.stage_files(obsolete=["figures/*.pdf", "figures/*.png"]) as staging:
            write_page(comparison, staging, all_figures)
    print_comparison(comparison, open_console())
    print(f"Report: {directory / 'report.html'}")


@app.command("list")
def list_catalog(
    env: Annotated[str | None, Argument(metavar="ENV", help="Describe this environment in full.")] = None,
) -> None:
    """Show environments, parameters, policies and configs."""
    from baselines.experiments.catalog import make_env_tables, make_overview_tables
    from baselines.terminal import open_console

    open_console().print(*(make_env_tables(env) if env else make_overview_tables()))
    if not env:
        print("`mtc list ENV` gives defaults and meanings, `mtc init ENV` a config, and `mtc run CONFIG` runs one.")


@app.command("init")
def write_starter_config(
    env: Env, out: Annotated[Path | None, Option(metavar="FILE", help="Write this new file. Default: print.")] = None
) -> None:
    """Print or write a commented config to start from."""
    from baselines.experiments.catalog import make_starter_config

    text = make_starter_config(env, out.parent if out else Path.cwd())
    if out is None:
        sys.stdout.buffer.write(text.encode())
        return
    if out.exists(follow_symlinks=False):
        raise ValueError(f"{out} already exists: choose another name")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    print(f"Wrote {out}. Run it with: mtc run {shlex.quote(str(out))}")


@app.command("reproduce")
def reproduce_papers(
    paper: Annotated[
        str | None,
        Argument(metavar="PAPER", help="finite-memory, directed-information, random-access or oco. Default: all."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Figures and data go in DIR/PAPER.")] = _RESULTS / "papers",
) -> None:
    """Compute the papers' results, beside their own numbers."""
    from baselines import reproduction
    from baselines.terminal import make_text_table, open_console

    console = open_console()
    for name in [paper] if paper else reproduction.PAPERS:
        with console.status(f"Computing {name}"):
            result = reproduction.reproduce(name, out)
        claims = result.comparison()
        console.print(make_text_table(list(claims), claims.itertuples(index=False), result.title))
        print(f"Figures and data: {out / name}\n")


@app.command()
def predict(
    logs: Annotated[
        list[Path],
        Argument(
            metavar="LOG", help="A row for each packet: CSV, JSON Lines, .gz, Parquet or xlsx. Several make one log."
        ),
    ],
    slot: Annotated[
        float | None, Option(metavar="SECONDS", help="The length of a slot. Default: chosen from the log.")
    ] = None,
    grants: Annotated[int, Option(metavar="N", help="The maximum number of grants in a slot.")] = 4,
    time_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The column of times. Give it twice for a date and a time of day. Default: time."),
    ] = None,
    device_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of device names; a.b for a nested field. Default: device.")
    ] = None,
    header: Annotated[bool, Option(help="With --no-header, the columns are named 1, 2, and so on.")] = True,
    time_unit: Annotated[
        str | None, Option(metavar="UNIT", help="The unit of numeric times: ns, us, ms, s, min, h or days.")
    ] = None,
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help="The strptime format of timestamps, as in '%d.%m.%Y %H:%M'.")
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="The zone of timestamps that have none, as in Europe/Berlin.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The text encoding, as in cp1252 or utf-16. Default: utf-8.")
    ] = None,
    skip_invalid_rows: Annotated[
        bool, Option("--skip-invalid-rows", help="Drop invalid rows, and report how many.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output directory. Default: results/predict-LOG.")
    ] = None,
) -> None:
    """Find how much of your own packet log can be predicted.

    Learns periods and directed-information links on the earlier 70% of the packets, and evaluates grants on the rest.
    Writes report.html, devices.csv, periods.csv, links.csv, scores.csv and links.png.
    """
    from baselines import predict_log
    from baselines.grant.logs.predict import open_output_directory
    from baselines.terminal import make_text_table, open_console

    options: dict[str, Any] = {
        "time_column": time_column[0] if time_column and len(time_column) == 1 else time_column or None,
        "device_column": device_column,
        "header": header,
        "time_unit": time_unit,
        "time_format": time_format,
        "timezone": timezone,
        "encoding": encoding,
        "skip_invalid_rows": skip_invalid_rows,
    }
    console = open_console()
    output_directory = out or _RESULTS / f"predict-{Path(logs[0].name.removesuffix('.gz')).stem}"
    open_output_directory(output_directory, [log.expanduser() for log in logs])  # raises before the log is read
    with console.status("Learning from the log"):
        result = predict_log(
            logs, slot, grants, **{name: value for name, value in options.items() if value is not None}
        )
        result.save(output_directory)
    for title, table in {"Periods": result.periods, "Links": result.links, "Scores": result.scores}.items():
        extent = f" ({_MAX_PRINTED_ROWS} of {len(table):,})" if len(table) > _MAX_PRINTED_ROWS else ""
        if len(table):
            rows = table.head(_MAX_PRINTED_ROWS).itertuples(index=False)
            console.print(make_text_table(list(table), rows, title + extent))
    console.print(*result.findings, f"Files: {output_directory}", sep="\n", soft_wrap=True)


@app.command("watch")
def record_episode(
    env: Env,
    policy: Annotated[
        str | None,
        Option(metavar="NAME", help="A baseline, a stored agent's directory or file.py:Name. Default: the paper's."),
    ] = None,
    out: Annotated[Path, Option(metavar="FILE.gif", help="The animation.")] = Path("episode.gif"),
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="A parameter, a setting as policy.NAME=VALUE, or reward. Repeatable."
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Which episode.")] = 0,
    frames: Annotated[int, Option(metavar="N", min=1, max=2000, help="The most frames.")] = 120,
    every: Annotated[
        int | None,
        Option(metavar="N", min=1, max=100_000, help="Steps between frames. Default: fit the whole episode."),
    ] = None,
) -> None:
    """Save an episode as an animation.

    A stored agent runs with the parameters that it was trained with, unless --set changes them.
    """
    from baselines.output_directory import OutputDirectory
    from baselines.recording import record_animation
    from baselines.terminal import open_console

    if out.suffix.lower() != ".gif":
        raise ValueError(f"--out must end in .gif, got {out}")
    output_directory = OutputDirectory(out.parent)
    output_directory.validate([out.name])
    with open_console().status("Drawing"):
        recording = record_animation(env, policy, assignments or (), seed, frames, every)
        with output_directory.stage_files() as staging:
            recording.save(staging / out.name)
    extent = "the whole episode" if recording.is_complete else "the episode's start (raise --frames for more)"
    print(f"Wrote {out}: {len(recording.frames):,} frames of {recording.step_count:,} steps, {extent}.")


if __name__ == "__main__":
    main()
