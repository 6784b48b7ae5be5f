"""False findings per day on a busy network, compared with the default budget.

Learns one day of simulated normal flows, and scans later days. Each day's log takes about 130
bytes a flow on disk, and is deleted once it is read.

    python -m benchmarks.daily_budget [--flows 5000000] [--days 3] [--nightly]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.tables import print_table
from keenwatch.operations.learn import learn_logs
from keenwatch.operations.scan import scan_logs
from keenwatch.readers import read
from keenwatch.samples import flows

DAY_SECONDS, HOUR_SECONDS = 86_400, 3_600


def write_day(directory: Path, day: int, flow_count: int) -> None:
    """Write one log per hour, as Zeek rotates them."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for hour in range(24):
        start = flows.START + day * DAY_SECONDS + hour * HOUR_SECONDS
        log = flows.simulate(
            flow_count // 24, start=start, rate=flow_count / DAY_SECONDS, seed=24 * day + hour
        )
        flows.write_log(log, directory / f"conn.{hour:02}.log")


def count_false_findings(
    directory: Path, flow_count: int, days: int, nightly: bool
) -> pl.DataFrame:
    model, logs, rows = directory / "model", directory / "logs", []
    write_day(logs, 0, flow_count)
    detector = learn_logs(model, read(logs)).detector
    for day in range(1, days + 1):
        write_day(logs, day, flow_count)
        result = scan_logs(model, read(logs))
        rows.append(
            {
                "day": day,
                "flows": result.item_count,
                "rate": f"{detector.false_alarm_rate:.2g}",
                "budget": round(detector.model.budget.findings_per_day),
                "false findings": len(result.finding_ids),
                "false alarms": result.alert_count,
            }
        )
        if nightly and day < days:
            detector = learn_logs(model, read(logs)).detector
    return pl.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--flows", type=int, default=5_000_000, help="flows a day")
    parser.add_argument("--days", type=int, default=3, help="days to scan")
    parser.add_argument(
        "--nightly", action="store_true", help="learn each day too, with its findings still open"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        table = count_false_findings(
            Path(directory), arguments.flows, arguments.days, arguments.nightly
        )
    print_table("False findings a day at the default budget", table)


if __name__ == "__main__":
    main()
