"""Accuracy gained from a few group labels, with a simulated analyst on NSL-KDD.

    python -m benchmarks.analyst DATA [--validation]

It learns KDDTrain+ and scans the even rows of KDDTest+. The analyst labels the top group 25 times,
by the majority of its first five examples. Accuracy, as attack or normal, is on the odd rows.
`--validation` does the same within a sample of KDDTrain+, with some attack types left unlearned.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import polars as pl

import keenwatch
from benchmarks.quality.data import filter_batch, load_batch, map_to_categories
from benchmarks.tables import print_table
from keenwatch.items import NORMAL, Batch
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.store.directory import ModelDirectory

FALSE_ALARM_RATE = 0.03
LABEL_COUNT = 25
ROW_INDEX = pl.int_range(pl.len())


def split_data(data_directory: Path, validation: bool) -> tuple[Batch, Batch]:
    training = load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz")
    if not validation:
        return training, load_batch(data_directory / "nsl-kdd" / "KDDTest+.txt.gz")
    held_out = sorted(set(training.rows["label"]) - {NORMAL})[::2]
    training = filter_batch(training, ROW_INDEX % 16 == 0, ~pl.col("label").is_in(held_out))
    max_rows = pl.when(pl.col("label") == NORMAL).then(3000).otherwise(400)
    return training, filter_batch(
        filter_batch(training, ROW_INDEX % 16 != 0), ROW_INDEX.over("label") < max_rows
    )


def compute_metrics(model: Path, test: Batch) -> dict[str, float]:
    verdicts = keenwatch.Detector.load(model).score(test)["verdict"]
    alerts, attacks = verdicts != NORMAL, test.rows["label"] != NORMAL
    return {
        "accuracy": (alerts == attacks).mean(),
        "detection": alerts.filter(attacks).mean(),
        "false alarms": alerts.filter(~attacks).mean(),
        "correct verdict": (verdicts == test.rows["label"]).mean(),
    }


def simulate_analyst(model: Path, training: Batch, test: Batch) -> None:
    scanned, held_out = (
        filter_batch(test, ROW_INDEX % 2 == 0),
        filter_batch(test, ROW_INDEX % 2 == 1),
    )
    true_labels = dict(scanned.rows.select("item", "label").rows())
    detector = keenwatch.Detector()
    detector.learn(training)
    detector.false_alarm_rate = FALSE_ALARM_RATE
    detector.save(model)
    pipeline = Pipeline(ModelDirectory(model), outbox=False)
    pipeline.process_batch(
        scanned.with_rows(scanned.rows.with_columns(label=pl.lit(None, pl.String)))
    )
    pipeline.commit()

    results, steps = [{"labels": 0} | compute_metrics(model, held_out)], []
    while len(steps) < LABEL_COUNT and (groups := keenwatch.review(model)):
        group = groups[0]
        if group.verdict == NORMAL:  # Only presumed-normal groups are left.
            break
        votes = [true_labels[example["item"]] for example in group.examples[:5]]
        name, wall, cpu = statistics.mode(votes), time.perf_counter(), time.process_time()
        keenwatch.label(model, group.id, name)
        times = {"seconds": time.perf_counter() - wall, "CPU seconds": time.process_time() - cpu}
        summary = {"verdict": group.verdict, "count": group.count, "label": name}
        steps.append(summary | {"votes": votes.count(name)} | times)
        if len(steps) in (5, 10):
            results.append({"labels": len(steps)} | compute_metrics(model, held_out))
    results.append({"labels": len(steps)} | compute_metrics(model, held_out))
    print_table("Labels", pl.DataFrame(steps))
    print_table("Median time per label", pl.DataFrame(steps).select("^.*seconds$").median())
    print_table("On the odd rows", pl.DataFrame(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory that holds nsl-kdd/ and kdd99/")
    parser.add_argument("--validation", action="store_true", help="stay within KDDTrain+")
    arguments = parser.parse_args()
    batches = split_data(arguments.data, arguments.validation)
    with tempfile.TemporaryDirectory() as directory:
        simulate_analyst(
            Path(directory), *(map_to_categories(arguments.data, batch) for batch in batches)
        )


if __name__ == "__main__":
    main()
