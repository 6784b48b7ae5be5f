"""Figures 1 to 3 of "Incremental Boolean Combination of Classifiers", and their size tables."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from keenwatch.experiments import techniques, windows
from keenwatch.experiments.output import write_plot, write_table
from keenwatch.experiments.publishing import stage_results
from keenwatch.experiments.techniques import DETECTOR, DETECTOR_UNLABELLED, LIFETIMES, Result, Trial

Job = Callable[[Trial], Iterator[Result]]


@dataclass(frozen=True)
class Protocol:
    replications: int
    blocks: int
    n_states: tuple[int, ...]
    restarts: int


FULL = Protocol(replications=10, blocks=10, n_states=tuple(range(5, 101, 5)), restarts=10)
QUICK = Protocol(replications=1, blocks=4, n_states=(10, 30, 60), restarts=4)

# The slowest come first, which balances the load on the workers.
_JOBS: list[Job] = [
    techniques.evaluate_batch,
    techniques.evaluate_fusion,
    techniques.evaluate_incremental,
    techniques.evaluate_online,
    techniques.evaluate_detector,
]
_REFERENCES = [DETECTOR, DETECTOR_UNLABELLED, "BBW", "incrBC"]
_FIGURES = {
    "Figure 1: learning block by block": ["IBW", "OBW", "MED", "VOTE"],
    "Figure 2: selection": ["BC_search"],
    "Figure 3: pruning": [*LIFETIMES],
}
_ORDER = [*_REFERENCES, *LIFETIMES, "IBW", "OBW", "MED", "VOTE"]


def run(
    data: Path | None,
    output: Path,
    *,
    full: bool,
    executor: Executor,
    progress: Callable[[str], None],
) -> pl.DataFrame:
    """Write the tables and plots into `output`, and return the main table.

    Without `data`, sendmail is left out.
    """
    protocol = FULL if full else QUICK
    sources = {"synthetic": windows.generate_problem}
    if data is None:
        progress("--data was not given, so UNM sendmail is left out.")
    else:
        sources["sendmail"] = partial(windows.sample_problem, *windows.load_sendmail(data))
    output.mkdir(parents=True, exist_ok=True)

    trials = {}
    for name, source in sources.items():
        for replication in range(1, protocol.replications + 1):
            rng = np.random.default_rng(replication)
            problem, seed = source(protocol.blocks, rng), int(rng.integers(1 << 31))
            trials[name, replication] = Trial(problem, protocol.n_states, protocol.restarts, seed)
    results = _run_jobs(trials, executor, progress).sort(
        pl.col("data").cast(pl.Enum(list(sources))),
        pl.col("technique").cast(pl.Enum(_ORDER)),
        "replication",
        "block",
    )
    with stage_results(output) as staging:
        return _write_report(results, staging)


def _run_jobs(
    trials: dict[tuple[str, int], Trial], executor: Executor, progress: Callable[[str], None]
) -> pl.DataFrame:
    with threadpool_limits(1):
        futures = {
            executor.submit(_run_job, job, trial): (job.__name__.removeprefix("evaluate_"), *key)
            for job in _JOBS
            for key, trial in trials.items()
        }
        rows = []
        try:
            for done, future in enumerate(as_completed(futures), start=1):
                job, name, replication = futures[future]
                keys = {"data": name, "replication": replication}
                rows += [keys | vars(result) for result in future.result()]
                progress(f"{done} of {len(futures)}: {job}, {name}, replication {replication}")
        finally:  # After an error or an interrupt, cancel the queued jobs.
            for future in futures:
                future.cancel()
    return pl.DataFrame(rows, infer_schema_length=None)


def _run_job(job: Job, trial: Trial) -> list[Result]:
    with threadpool_limits(1):  # Again, for a worker in another process.
        return list(job(trial))


def _write_report(results: pl.DataFrame, output: Path) -> pl.DataFrame:
    results.write_csv(output / "results.csv")

    def average_by_block(*measures: str) -> pl.DataFrame:
        """Means over the replications, with a column a block."""
        long = results.unpivot(
            measures, index=["data", "technique", "block"], variable_name="measure"
        )
        return long.drop_nulls().pivot("block", values="value", aggregate_function="mean")

    write_table(average_by_block("area"), output / "area")
    write_table(average_by_block("auch"), output / "auch")
    write_table(average_by_block("detection", "false_alarms"), output / "operating-point")
    write_table(average_by_block("ensemble", "pool", "states"), output / "sizes")

    y = "area under the ROC curve on test data"
    for number, (title, names) in enumerate(_FIGURES.items(), start=1):
        shown = results.filter(pl.col("technique").is_in(_REFERENCES + names)).rename({"area": y})
        panels = {str(name): rows for (name,), rows in shown.group_by("data", maintain_order=True)}
        path = output / f"figure-{number}.png"
        write_plot(panels, path, title=title, x="block", y=y, line="technique")
    return average_by_block("area").drop("measure")
