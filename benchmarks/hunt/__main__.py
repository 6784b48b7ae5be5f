"""python -m benchmarks.hunt DATA [--tuning] [--who DETECTOR...] [--only PART...] [--seeds N]"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from benchmarks.hunt import captures, detectors, metrics, simulator
from benchmarks.hunt.cases import Case, Entry
from benchmarks.hunt.parameters import TUNING, Parameters
from benchmarks.hunt.reporting_parameters import REPORTING
from benchmarks.tables import print_table

DETECTORS = {"keenwatch": detectors.run_keenwatch, "rita": detectors.run_rita}
PARTS = ["captures", "simulated"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of public data sets")
    parser.add_argument("--tuning", action="store_true", help="simulate with the tuning parameters")
    parser.add_argument("--who", nargs="+", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=100, help="simulated beacons for each seed")
    arguments = parser.parse_args()

    if "captures" in arguments.only:
        report_captures(arguments.data, arguments.who)
    if "simulated" in arguments.only:
        parameters = TUNING if arguments.tuning else REPORTING
        report_trials(arguments.data, arguments.who, parameters, arguments.seeds, arguments.trials)


def report_captures(data_directory: Path, detector_names: list[str]) -> None:
    cases = captures.generate_capture_cases(data_directory)
    runs = run_cases(cases, detector_names, metrics.compute_rank_metrics)
    table = runs.pivot("detector", index="case", values=["ranks", "benign_above"], separator=" ")
    print_table("captures", table)
    print_table("captures: summary", metrics.summarize_captures(runs))
    cases = captures.generate_benign_cases(data_directory)
    print_table("benign captures", run_cases(cases, detector_names, metrics.compute_benign_metrics))


def report_trials(
    data_directory: Path,
    detector_names: list[str],
    parameters: Parameters,
    seed_count: int,
    trial_count: int,
) -> None:
    cases = (
        case
        for seed in range(seed_count)
        for case in simulator.generate_trials(data_directory, parameters, seed, trial_count)
    )
    runs = run_cases(cases, detector_names, metrics.compute_rank_metrics)
    title = f"simulated beacons ({parameters.name}; min and max over {seed_count} seeds)"
    print_table(title, metrics.summarize_trials(runs, pl.lit("all"), "seed"))
    bands = {"period": metrics.PERIOD_BAND, "jitter": metrics.JITTER_BAND}
    bands |= {column: pl.col(column) for column in ("transport", "is_inbound", "site")}
    for column, band in bands.items():
        print_table(f"by {column}", metrics.summarize_trials(runs, band, column))


def run_cases(
    cases: Iterable[Case],
    detector_names: list[str],
    compute_metrics: Callable[[Case, list[Entry]], metrics.Metrics],
) -> pl.DataFrame:
    runs = []
    for case in cases:
        with tempfile.TemporaryDirectory() as directory:
            path = case.write_input(Path(directory))
            for name in detector_names:
                results = compute_metrics(case, DETECTORS[name](path))
                runs.append({"case": case.name, "detector": name} | case.attributes | results)
    return pl.DataFrame(runs, infer_schema_length=None)


if __name__ == "__main__":
    main()
