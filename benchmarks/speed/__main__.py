"""python -m benchmarks.speed DATA [--only NAME...] [--keep DIR]"""

import argparse
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.speed import boolean, calls, commands, hmm, online, scaling
from benchmarks.speed.inputs import Inputs
from benchmarks.tables import print_table

COMPARISONS = {
    "hmm-training": hmm.compare_training,
    "hmm-scoring": hmm.compare_scoring,
    "boolean": boolean.compare_combination,
    "score-zeek": commands.compare_zeek_scoring,
    "score-iot": commands.compare_iot_scoring,
    "score-adfa": commands.compare_adfa_scoring,
    "score-stide": commands.compare_stide_scoring,
    "score-traces": commands.compare_trace_scoring,
    "learn-kdd": commands.compare_kdd_training,
    "river": online.compare_with_river,
}
MEASUREMENTS = {
    "start": commands.measure_startup,
    "flow-commands": scaling.measure_flow_commands,
    "trace-commands": scaling.measure_trace_commands,
    "other-commands": scaling.measure_other_commands,
    "detector-calls": calls.measure_detector_calls,
    "estimator-calls": calls.measure_estimator_calls,
}


def main() -> None:
    names = [*COMPARISONS, *MEASUREMENTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of public data sets")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave logs and models here, and reuse the logs"
    )
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.keep or Path(temporary_directory)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        inputs = Inputs(arguments.data.resolve(), directory)

        def run_benchmark(name, measure):
            print(f"Timing {name}", file=sys.stderr)
            return list(measure(inputs))

        selected = [name for name in COMPARISONS if name in arguments.only]
        if selected:
            comparisons = [
                comparison
                for name in selected
                for comparison in run_benchmark(name, COMPARISONS[name])
            ]
            print_table("targets", pl.DataFrame(comparison.to_row() for comparison in comparisons))
        for name in MEASUREMENTS:
            if name in arguments.only:
                print_table(name, pl.DataFrame(run_benchmark(name, MEASUREMENTS[name])))


if __name__ == "__main__":
    main()
