"""`scan`: the findings in some logs, which are also stored for review."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path

from keenwatch.errors import ClusterError, InputError
from keenwatch.event_types import get_event_classes
from keenwatch.findings.incidents import assign_incidents
from keenwatch.operations.notes import describe_unlearned, list_site_caveats
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.operations.scan_history import ScanHistory
from keenwatch.parallel.workers import WorkerPool
from keenwatch.readers import Logs
from keenwatch.store import ranks
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import Finding, get_findings
from keenwatch.text import format_count

MAX_UNCOMMITTED = 20_000  # Findings.


@dataclass
class ScanResult:
    directory: ModelDirectory
    finding_ids: dict[str, None] = field(default_factory=dict)  # An ordered set.
    item_count: int = 0
    alert_count: int = 0
    notes: list[str] = field(default_factory=list)

    def load_findings(self) -> Iterator[Finding]:
        """Yield the findings as stored, by detector, in the order in which they began."""
        with self.directory.open_transaction() as db:
            stored = sorted(get_findings(db, self.finding_ids), key=_get_sort_key)
        assign_incidents(stored)
        yield from stored


def _get_sort_key(finding: Finding) -> tuple[bool, str, float, str]:
    """Only within one detector of items is the order of commits independent of the batches."""
    if get_event_classes()[finding.kind].has_prior:
        return True, finding.detector, finding.first_time or 0.0, finding.id
    return False, finding.detector, 0.0, ""


def scan_logs(
    model: Path,
    logs: Logs,
    false_alarm_rate: float | None = None,
    progress: Callable[[str], None] = lambda _: None,
    cluster: Executor | None = None,
) -> ScanResult:
    """Read the logs to their end. Findings from before an error stay in the store."""
    scan, suppressed_count = ScanResult(ModelDirectory(model)), 0
    history = ScanHistory(scan.directory, logs.groups)

    def commit_findings() -> None:
        scan.finding_ids |= dict.fromkeys(pipeline.commit(history.save_progress))

    with WorkerPool() as workers:
        pipeline = Pipeline(
            scan.directory, false_alarm_rate, outbox=False, workers=workers, history=history
        )
        logs.only(pipeline.validate_batch)
        try:
            for result in (
                pipeline.process_on_cluster(logs, cluster, scan.notes.append)
                if cluster
                else map(pipeline.process_batch, logs)
            ):
                # In a repeated scan, any later alert can show that a finding is already stored.
                if not history.scanned_lines or pipeline.uncommitted_count > MAX_UNCOMMITTED:
                    commit_findings()
                scan.item_count += len(result.scores)
                scan.alert_count += result.alert_count
                suppressed_count += result.suppressed_count
                items = format_count(scan.item_count, "item")
                finding_count = len(scan.finding_ids) + pipeline.uncommitted_count
                progress(f"Scanning: {items}, {format_count(finding_count, 'finding')}")
        except (InputError, ClusterError):
            pipeline.finish_stream()
            commit_findings()
            raise
    pipeline.finish_stream()
    if skipped_count := history.add_unreadable_counts(logs.unreadable_counts):
        pipeline.counters["records_skipped"] += skipped_count
    if pipeline.counters or pipeline.uncommitted_count:
        commit_findings()
    scan.notes += logs.notes() + pipeline.trackers.list_notes()
    scan.notes += map(describe_unlearned, pipeline.unlearned_sensors)
    scan.notes += list_site_caveats(pipeline.site, false_alarm_rate)
    with scan.directory.open_transaction() as db:
        held = ranks.find_held(db, scan.finding_ids)
    if held:
        scan.finding_ids = {id: None for id in scan.finding_ids if id not in held}
        scan.notes.append(
            f"Held back {format_count(len(held), 'weaker finding')} beyond the daily budget. "
            "`keenwatch review` lists them."
        )
    if suppressed_count:
        scan.notes.append(f"Suppressed: {suppressed_count:,} of the alerts.")
    return scan
