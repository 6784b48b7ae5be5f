"""The share of attack findings and of false findings at each severity.

Usage: python -m benchmarks.severity DATA [--validation]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.quality import splits
from benchmarks.quality.data import load_batch
from keenwatch import Detector
from keenwatch.findings.formatting import SEVERITY_NAMES, compute_severity
from keenwatch.items import NORMAL, Batch
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.samples import flows
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import Finding, get_findings
from keenwatch.store.samples import FINDING_ID, load_items


def split_simulated_days(_: Path, validation: bool) -> Iterator[splits.Task]:
    def simulate_day(seed: int, attacks: dict[str, int]) -> Batch:
        log = flows.simulate(20_000, attacks=attacks, start=flows.START + seed * 86_400, seed=seed)
        with tempfile.TemporaryDirectory() as directory:
            flows.write_log(log, path := Path(directory, "conn.log"), labelled=True)
            return load_batch(path)

    for seed in (0, 2) if validation else (4, 6):
        test = simulate_day(seed + 1, dict.fromkeys(flows.ATTACKS, 60))
        yield splits.Task("simulator", [simulate_day(seed, {})], test, 0.002)


def list_findings(task: splits.Task) -> Iterator[tuple[Finding, bool]]:
    """Yield each finding, and whether most of its sampled alerts are attacks."""
    detector = Detector()
    for block in task.blocks:
        detector.learn(block)
    rows, is_attack = task.test.rows, pl.col("label").ne_missing(NORMAL)
    # Without times, normal and attack traces would join the same findings.
    for stream in (
        [rows] if rows["time"].count() else [rows.filter(is_attack), rows.remove(is_attack)]
    ):
        with tempfile.TemporaryDirectory() as path:
            detector.save(path)
            pipeline = Pipeline(ModelDirectory(path), task.false_alarm_rate)
            pipeline.process_batch(task.test.with_rows(stream))
            ids = pipeline.commit()
            with pipeline.directory.open_transaction() as db:
                items, stored = (
                    load_items(db, pipeline.model.event_type, ids),
                    get_findings(db, ids),
                )
        shares = dict(items.group_by(FINDING_ID).agg(is_attack.mean()).rows())
        yield from ((finding, shares[finding.id] >= 0.5) for finding in stored)


SPLITS = {
    "ADFA-LD": splits.split_adfa_first_day,
    "UNM": splits.split_unm_first_day,
    "IoT-23": splits.split_iot_first_day,
    "simulator": split_simulated_days,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    for name, split in SPLITS.items():
        tasks = split(arguments.data, arguments.validation)
        results = [result for task in tasks for result in list_findings(task)]
        for kind, expected in (("attack", True), ("false", False)):
            levels = [compute_severity(f) for f, is_attack in results if is_attack == expected]
            shares = (
                f"{n} {levels.count(i) / (len(levels) or 1):.0%}" for i, n in SEVERITY_NAMES.items()
            )
            print(f"{name}: {len(levels)} {kind} findings: {', '.join(shares)}")


if __name__ == "__main__":
    main()
