"""Run sections of the benchmark, print their tables, and write them into ``docs/speed.md``."""

import os

for _library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{_library}_NUM_THREADS"] = "1"

import argparse  # noqa: E402
import multiprocessing  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402
import traceback  # noqa: E402
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed  # noqa: E402

from benchmarks.measurement import run_section  # noqa: E402
from docs.tables import DOCS, update_page  # noqa: E402

# Sections that measure wall time or the headline rates run one at a time, on an otherwise idle machine.
EXCLUSIVE_SECTIONS = {
    "machine": "benchmarks.measurement:describe_machine",
    "adapters": "benchmarks.environments:benchmark_adapters",
    "peers": "benchmarks.environments:benchmark_peers",
    "threads": "benchmarks.scaling:benchmark_threads",
    "batches": "benchmarks.scaling:benchmark_batch_sizes",
    "commands": "benchmarks.commands:benchmark_commands",
}
# These measure CPU time and share the workers, the longest first.
CONCURRENT_SECTIONS = {
    "learning": "benchmarks.training:benchmark_learning",
    "baselines": "benchmarks.algorithms:benchmark_baselines",
    "startup": "benchmarks.commands:benchmark_startup",
    "throughput": "benchmarks.training:benchmark_throughput",
    "fitting": "benchmarks.algorithms:benchmark_fitting",
    "options": "benchmarks.environments:benchmark_options",
    "traces": "benchmarks.logs:benchmark_traces",
    "formats": "benchmarks.logs:benchmark_formats",
    "information": "benchmarks.algorithms:benchmark_information",
    "hindsight": "benchmarks.algorithms:benchmark_hindsight",
    "field": "benchmarks.environments:benchmark_large_field",
    "access": "benchmarks.environments:benchmark_large_burst",
}
SECTIONS = EXCLUSIVE_SECTIONS | CONCURRENT_SECTIONS


def _run_in_new_process(name: str, is_quick: bool) -> tuple[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(run_section, SECTIONS[name], is_quick).result()


def _run_sections(names: list[str], worker_count: int, is_quick: bool) -> list[str]:
    """Print and store each section's table as soon as it is complete. Return the names of the sections that failed."""
    failed_names = []
    executor = ThreadPoolExecutor(worker_count)
    try:
        futures = {executor.submit(_run_in_new_process, name, is_quick): name for name in names}
        for future in as_completed(futures):
            name = futures[future]
            if error := future.exception():
                failed_names.append(name)
                print(f"## {name} failed\n\n{''.join(traceback.format_exception(error))}", flush=True)
                continue
            table, seconds = future.result()
            print(f"## {name} ({seconds:.0f} s)\n\n{table}\n", flush=True)
            if not is_quick:
                update_page(DOCS / "speed.md", {f"benchmark: {name}": table})
    finally:
        executor.shutdown(cancel_futures=True)
    return failed_names


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"by default all: {', '.join(SECTIONS)}")
    parser.add_argument("--workers", type=int, default=2, help="processes for the sections that may run together")
    parser.add_argument("--quick", action="store_true", help="run tiny workloads, and leave docs/speed.md unchanged")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}: choose from {', '.join(SECTIONS)}")
    if arguments.workers < 1:
        parser.error(f"--workers must be at least 1, got {arguments.workers}")
    failed_names, start = [], time.perf_counter()
    for sections, worker_count in ((EXCLUSIVE_SECTIONS, 1), (CONCURRENT_SECTIONS, arguments.workers)):
        names = [name for name in sections if name in (arguments.sections or SECTIONS)]
        failed_names += _run_sections(names, worker_count, arguments.quick)
    print(f"Finished in {time.perf_counter() - start:.0f} s")
    if failed_names:
        sys.exit(f"Failed sections: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
