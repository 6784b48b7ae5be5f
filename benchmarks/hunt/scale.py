"""python -m benchmarks.hunt.scale [--scale FACTOR] [--only WORKLOAD...] [--directory PATH]

Wall time and peak memory of `keenwatch hunt` on large synthetic logs. At full scale the flood of
names needs 6 GB of disk space.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.hunt import synthetic
from benchmarks.speed.timing import KEENWATCH, measure_command
from benchmarks.tables import print_table

#: The size of the site is in rows, and that of a flood in distinct keys.
WORKLOADS = {
    "site": (synthetic.generate_site_chunk, 1_000_000),
    "pair-flood": (synthetic.generate_pair_flood, 10_000_000),
    "name-flood": (synthetic.generate_name_flood, 10_000_000),
}
TRAINING_ROW_COUNT = 50_000
#: Each flooding host may have findings. With this limit, only an evicted beacon is not listed.
FLOOD_FINDING_COUNT = 4 * synthetic.HOST_COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each size")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--directory", type=Path, help="the parent of the temporary directories")
    arguments = parser.parse_args()

    for name in arguments.only:
        with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
            rows = list(measure_workload(name, arguments.scale, Path(directory)))
        print_table(name, pl.DataFrame(rows))


def measure_workload(name: str, scale: float, directory: Path) -> Iterator[dict[str, object]]:
    generate_chunk, size = WORKLOADS[name]
    logs, output = directory / "logs", directory / "findings.jsonl"
    row_count = synthetic.write_directory(logs, generate_chunk, round(size * scale))
    options = () if name == "site" else ("--top", FLOOD_FINDING_COUNT)
    cost = measure_command(KEENWATCH, "hunt", logs, *options, output=output)
    rank = find_beacon_rank(output) or "not listed"
    yield {"command": "hunt", "rows": row_count} | cost.to_row() | {"beacon rank": str(rank)}
    if name == "site":
        model = train_model(directory)
        cost = measure_command(KEENWATCH, "score", model, logs)
        yield {"command": "score", "rows": row_count} | cost.to_row()


def find_beacon_rank(findings_path: Path) -> int | None:
    """Return the number of the first JSON line that names the beacon's source and destination."""
    for rank, line in enumerate(findings_path.read_text().splitlines(), 1):
        has_destination = synthetic.BEACON_NAME in line or synthetic.BEACON_ADDRESS in line
        if has_destination and synthetic.BEACON_SRC in line:
            return rank
    return None


def train_model(directory: Path) -> Path:
    logs, model = directory / "training", directory / "model"
    synthetic.write_directory(logs, synthetic.generate_site_chunk, TRAINING_ROW_COUNT)
    measure_command(KEENWATCH, "learn", model, logs / "conn.log")
    return model


if __name__ == "__main__":
    main()
