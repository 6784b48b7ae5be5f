"""python -m benchmarks.hunt.export DATA OUTPUT [--trials N]: write the cases for tuning."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.hunt import captures, simulator
from benchmarks.hunt.parameters import TUNING


def export_cases(data_directory: Path, output_directory: Path, trial_count: int) -> None:
    """Write the captures and `trial_count` tuning trials, with ground truth in manifest.json."""
    groups = {
        "benign": captures.generate_benign_cases(data_directory),
        "captures": captures.generate_capture_cases(data_directory),
        "simulated": simulator.generate_trials(data_directory, TUNING, 0, trial_count),
    }
    manifest = [
        {
            "name": case.name,
            "group": group,
            "path": str(case.write_input(output_directory).relative_to(output_directory)),
            "targets": [asdict(target) for target in case.targets],
            "malicious_destinations": case.malicious_destinations,
            "attributes": case.attributes,
        }
        for group, cases in groups.items()
        for case in cases
    ]
    (output_directory / "manifest.json").write_text(json.dumps(manifest, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of public data sets")
    parser.add_argument("output", type=Path, help="the output directory")
    parser.add_argument("--trials", type=int, default=150)
    arguments = parser.parse_args()
    export_cases(arguments.data, arguments.output, arguments.trials)


if __name__ == "__main__":
    main()
