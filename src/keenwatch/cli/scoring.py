"""`keenwatch score`, `scan` and `watch`."""

import signal
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

from keenwatch.cli import options
from keenwatch.cli.log import log_notes
from keenwatch.cli.options import connect_cluster, define_option
from keenwatch.cli.terminal import print_lines, show_progress, write_stdout
from keenwatch.text import escape_unprintable, format_count

if TYPE_CHECKING:
    import polars as pl

    from keenwatch.store.findings import Finding

MAX_TABLE_FINDINGS = 30

_FORMULA_PATTERN = r'(^|;)([\s"]*[=+\-@])'  # Some spreadsheets also split cells at semicolons.
_CONTROL_PATTERN = r"[\p{Cc}\p{Cf}]"


def score_logs(
    model: options.Model,
    paths: options.Paths,
    false_alarm_rate: options.Rate = None,
    format: options.Format = None,
    type: Annotated[
        str | None, define_option("TYPE", "flows, traces, process_event, host_pair or dns_domain.")
    ] = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Print each item's score and verdict as CSV.

    The columns are source, item, score, verdict and closest. The model is not modified.
    """
    from keenwatch.operations import selection
    from keenwatch.operations.detector import RESULT_SCHEMA, Detector
    from keenwatch.readers import read

    event_class = selection.resolve_event_class(type) if type else None
    with connect_cluster(scheduler) as cluster:
        detector = Detector.load(model, cluster)
        if event_class and event_class.is_entity:
            logs = read(*paths, format=format, protocol_records=True)
            _print_csv(selection.score_entities(detector.site, logs, event_class))
            log_notes(*logs.notes())
            return
        logs = read(*paths, format=format)
        batches = selection.select_detector(detector, logs, event_class)
        _print_csv(
            rows.select(*RESULT_SCHEMA) for rows in detector.stream(batches, false_alarm_rate)
        )
    log_notes(*logs.notes(), *detector.caveats(false_alarm_rate))


def scan_logs(
    model: options.Model,
    paths: options.Paths,
    false_alarm_rate: options.Rate = None,
    output: options.Output = None,
    format: options.Format = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Aggregate alerts into explained findings.

    A terminal gets a table, and a pipe gets OCSF JSON lines.
    """
    from keenwatch.cli.findings import print_findings_table, select_most_severe
    from keenwatch.operations.output import FindingsFile
    from keenwatch.operations.scan import scan_logs
    from keenwatch.readers import read

    logs = read(*paths, format=format, protocol_records=True)
    # Open the output first, so that a bad path fails before the scan.
    with FindingsFile(output, model, paths) if output else nullcontext() as file:
        with connect_cluster(scheduler) as cluster, show_progress() as progress:
            result = scan_logs(model, logs, false_alarm_rate, progress, cluster)
        if file:
            file.append_findings(result.load_findings())
        elif not sys.stdout.isatty():
            _print_findings(result.load_findings())
        elif result.finding_ids:
            print_findings_table(select_most_severe(result.load_findings(), MAX_TABLE_FINDINGS))
            print_lines("")
            if len(result.finding_ids) > MAX_TABLE_FINDINGS:
                print_lines(f"Showing the {MAX_TABLE_FINDINGS} most severe. Use --output for all.")
    summary = format_count(len(result.finding_ids), "finding")
    if result.item_count or not result.finding_ids:
        items, alerts = format_count(result.item_count, "item"), result.alert_count
        summary = f"Scanned {items}: {format_count(alerts, 'alert')}, {summary}"
    else:
        summary = f"Hunted the logs: {summary}"
    log_notes(f"{summary}.", *result.notes)


def watch_logs(
    model: options.Model,
    paths: options.Paths,
    output: options.Output = None,
    false_alarm_rate: options.Rate = None,
    format: options.Format = None,
    metrics: Annotated[
        str | None,
        define_option("[HOST:]PORT", "Serve Prometheus metrics, by default on loopback."),
    ] = None,
) -> None:
    """Scan logs as they grow and rotate, and resume after a restart."""
    received_signals: list[int] = []

    def request_stop(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        signal.signal(signal_number, signal.SIG_DFL)  # A second signal kills, which is safe too.

    handlers = {s: signal.signal(s, request_stop) for s in (signal.SIGINT, signal.SIGTERM)}
    from keenwatch.operations.watch.watcher import watch_logs

    try:
        watch_logs(
            model,
            paths,
            output or _print_findings,
            false_alarm_rate=false_alarm_rate,
            format=format,
            metrics_address=metrics,
            should_stop=lambda: bool(received_signals),
        )
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
    if signal.SIGINT in received_signals:
        raise KeyboardInterrupt


def _print_findings(findings: Iterable["Finding"]) -> None:
    from keenwatch.cli.findings import print_finding
    from keenwatch.findings import ocsf

    is_tty = sys.stdout.isatty()
    for finding in findings:
        if is_tty:
            print_finding(finding)
        else:
            write_stdout(ocsf.format_line(finding))


def _print_csv(frames: Iterable["pl.DataFrame"]) -> None:
    for index, rows in enumerate(frames):
        rows = rows.with_columns(_escape_csv(c) for c in rows if not c.dtype.is_numeric())
        write_stdout(rows.write_csv(include_header=index == 0, float_precision=8))


def _escape_csv(cells: "pl.Series") -> "pl.Series":
    """Neutralise spreadsheet formulas and terminal control characters."""
    unsafe = cells.filter(cells.str.contains(f"{_FORMULA_PATTERN}|{_CONTROL_PATTERN}")).unique()
    unsafe = unsafe.filter(unsafe != "-")  # The source name of standard input.
    if unsafe.is_empty():
        return cells
    quoted = unsafe.str.replace_all(_FORMULA_PATTERN, "$1'$2")
    return cells.replace(unsafe, [escape_unprintable(cell) for cell in quoted])
