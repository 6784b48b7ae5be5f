"""python -m benchmarks.quality DATA [--validation] [--only SPLIT...] [--who DETECTOR...]"""

import argparse
import time
from pathlib import Path

import polars as pl

from benchmarks.quality import detectors, metrics, splits
from benchmarks.tables import print_table

SPLITS = {
    "adfa-first-day": (splits.split_adfa_first_day, metrics.compute_distinct_trace_metrics),
    "unm-first-day": (splits.split_unm_first_day, metrics.compute_intrusion_metrics),
    "iot-first-day": (splits.split_iot_first_day, metrics.compute_ranking_metrics),
    "flows-first-day": (splits.split_flows_first_day, metrics.compute_ranking_metrics),
    "adfa-labelled": (splits.split_adfa_labelled, metrics.compute_ranking_metrics),
    "kdd99": (splits.split_kdd99, metrics.compute_kdd_cost),
    "nsl-kdd": (splits.split_nsl_kdd, metrics.compute_accuracy),
    "cic-by-class": (splits.split_cic_by_class, metrics.compute_macro_recall),
    "nsl-by-class": (splits.split_nsl_by_class, metrics.compute_macro_recall),
    "adfa-left-out": (splits.split_adfa_left_out, metrics.compute_held_out_metrics),
    "cic-left-out": (splits.split_cic_left_out, metrics.compute_held_out_metrics),
    "iot-left-out": (splits.split_iot_left_out, metrics.compute_held_out_metrics),
}
DETECTORS = {
    "keenwatch": detectors.run_keenwatch,
    "peer": detectors.run_peer,
    "river": detectors.run_river,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of public data sets")
    parser.add_argument("--validation", action="store_true", help="do not use the test items")
    parser.add_argument("--only", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--who", nargs="+", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--each", action="store_true", help="show each program, scenario or family")
    arguments = parser.parse_args()

    for name in arguments.only:
        create_tasks, compute_metrics = SPLITS[name]
        runs = [
            {"detector": detector, "task": task.name, "seed": seed}
            | run_task(DETECTORS[detector], task, seed, compute_metrics)
            for task in create_tasks(arguments.data, arguments.validation)
            for detector in arguments.who
            if detector != "river" or task.test.kind == "flows"
            for seed in range(arguments.seeds)
        ]
        if runs:
            table = pl.DataFrame(runs, infer_schema_length=None)
            keys = ["detector", "task"] if arguments.each else ["detector"]
            numbers = pl.selectors.numeric() - pl.selectors.by_name("seed")
            by_seed = table.group_by(*keys, "seed", maintain_order=True).agg(numbers.mean())
            groups = by_seed.group_by(keys, maintain_order=True)
            print_table(name, groups.agg(numbers.mean()))
            print_table("range over seeds", groups.agg(numbers.max() - numbers.min()))


def run_task(run_detector, task, seed, compute_metrics) -> metrics.Metrics:
    start = time.perf_counter()
    results = run_detector(task, seed).drop("source", "item", strict=False)
    seconds = time.perf_counter() - start
    return compute_metrics(task.test.rows.hstack(results)) | {"seconds": seconds}


if __name__ == "__main__":
    main()
