"""`keenwatch hunt`."""

import sys
from pathlib import Path
from typing import Annotated

from keenwatch.cli import options
from keenwatch.cli.log import log_notes
from keenwatch.cli.options import define_option
from keenwatch.cli.terminal import print_lines, show_progress, write_stdout
from keenwatch.text import format_count


def hunt_logs(
    paths: options.Paths,
    top: Annotated[int, define_option("N", "List at most N findings.", min=1)] = 20,
    report: Annotated[
        Path | None, define_option("FILE", "Also write an HTML page with each finding's charts.")
    ] = None,
    local_networks: options.LocalNetworks = None,
    format: options.Format = None,
) -> None:
    """Rank beacons, tunnels and long connections, without a model.

    A terminal gets a table, and a pipe gets OCSF JSON lines. Nothing is stored.
    """
    from keenwatch.cli.findings import print_findings_table
    from keenwatch.findings import ocsf
    from keenwatch.operations import hunt, hunt_report
    from keenwatch.readers import read

    logs = read(*paths, format=format, protocol_records=True)
    if report:
        hunt_report.validate_report_path(report)
    with show_progress() as progress:
        result = hunt.hunt_logs(logs, top, options.split_networks(local_networks) or (), progress)
    if not sys.stdout.isatty():
        write_stdout("".join(map(ocsf.format_line, result.findings)))
    elif result.findings:
        print_findings_table(result.findings)
        print_lines("")
    if report:
        hunt_report.write_report(result, report, paths)
    log_notes(
        f"Hunted {format_count(result.record_count, 'record')}: "
        f"{format_count(len(result.findings), 'finding')}.",
        *result.notes,
        *[f"Wrote {report}"] * bool(report),
    )
