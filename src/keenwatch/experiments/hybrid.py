"""Figures 7 and 8 of "Incremental Hybrid Intrusion Detection", and what its text claims."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
from threadpoolctl import threadpool_limits

from keenwatch.estimators.learnpp import LearnPP
from keenwatch.estimators.mlp import WeakMLP
from keenwatch.experiments import kdd
from keenwatch.experiments.hybrid_report import DETECTOR, PUBLISHED, compute_metrics, write_report
from keenwatch.experiments.publishing import stage_results
from keenwatch.experiments.systems import BUILT_IN, MISUSE_FIRST, DefaultDetector, Hybrid
from keenwatch.items import NORMAL, UNKNOWN

System = Hybrid | DefaultDetector


@dataclass(frozen=True)
class Protocol:
    replications: int
    fraction: float  # Of the training and test files.
    members: int  # Added for each block.
    draws: int  # Training samples for each member.


FULL = Protocol(replications=2, fraction=1.0, members=10, draws=5000)
QUICK = Protocol(replications=1, fraction=0.05, members=2, draws=1000)


def run(
    data: Path | None, output: Path, *, full: bool, progress: Callable[[str], None]
) -> pl.DataFrame:
    """Write the tables and plots into `output`, and return the main table."""
    protocol = FULL if full else QUICK
    records = kdd.load_records(data)
    output.mkdir(parents=True, exist_ok=True)
    results = []
    with threadpool_limits(1):
        for replication in range(1, protocol.replications + 1):
            split = kdd.split_records(records, protocol.fraction, replication)
            for name, factory in make_systems(split, protocol).items():
                progress(f"Replication {replication} of {protocol.replications}: {name}")
                keys = {"system": pl.lit(name), "replication": pl.lit(replication)}
                results += [
                    rows.select(**keys).hstack(rows) for rows in _run_studies(factory, split)
                ]
    with stage_results(output) as staging:
        return write_report(pl.concat(results), staging)


def make_systems(split: kdd.Split, protocol: Protocol) -> dict[str, Callable[[], System]]:
    """Return factories for the paper's system, two variants with the same MLPs, and keenwatch."""

    def make_hybrid(ensemble: LearnPP, *, learns_normal: bool) -> Hybrid:
        ensemble = deepcopy(ensemble).set_params(
            n_estimators=protocol.members, max_samples=protocol.draws, random_state=split.seed
        )
        return Hybrid(ensemble, split, learns_normal=learns_normal)

    return {
        PUBLISHED: partial(make_hybrid, LearnPP.as_published(), learns_normal=False),
        "with a normal class": partial(make_hybrid, LearnPP.as_published(), learns_normal=True),
        "new-class variant": partial(make_hybrid, LearnPP(WeakMLP()), learns_normal=True),
        DETECTOR: partial(DefaultDetector, split),
    }


def _run_studies(factory: Callable[[], System], split: kdd.Split) -> Iterator[pl.DataFrame]:
    system = factory()
    yield from _evaluate_blocks("blocks", system, split.blocks, split.test)
    yield from _evaluate_relabelling(system, split.test)

    training = pl.concat(split.blocks)
    first = split.blocks[0].filter(pl.col("label").is_in([NORMAL, kdd.CATEGORIES[0]]))
    later = [training.filter(label=category) for category in kdd.CATEGORIES[1:]]
    yield from _evaluate_blocks("classes", factory(), [first, *later], split.test)


def _evaluate_blocks(
    study: str, system: System, blocks: list[pl.DataFrame], test: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    for number, block in enumerate(blocks, start=1):
        if len(block):  # A small share of the file may hold none of a rare category.
            system.learn(block)
        yield from compute_metrics(study, number, test, system.predict(test))


def _evaluate_relabelling(system: System, test: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Label and learn the `unknown` records of one half of `test`, then score the other half."""
    reviewed, held_out = test[::2], test[1::2]
    arrangement = MISUSE_FIRST if isinstance(system, Hybrid) else BUILT_IN
    unknown_rows = reviewed.filter(system.predict(reviewed)[arrangement]["verdict"] == UNKNOWN)
    before = system.predict(held_out)
    labels = {
        "finds by category": pl.col("label"),
        "finds as new classes": pl.when("_new").then("_type").otherwise("label"),
    }
    for study, label in labels.items():
        retrained = deepcopy(system)
        if len(unknown_rows):
            retrained.learn(unknown_rows.with_columns(label=label), representative=False)
        yield from compute_metrics(study, 0, held_out, before)
        yield from compute_metrics(study, 1, held_out, retrained.predict(held_out))
