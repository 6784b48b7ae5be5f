"""Routes a site's batches to its detectors, and stores their findings together."""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future

from keenwatch.detector.site import format_key
from keenwatch.findings.admission import admit_findings
from keenwatch.findings.formatting import compute_severity
from keenwatch.findings.health import save_health
from keenwatch.findings.incidents import assign_incidents
from keenwatch.items import Batch
from keenwatch.operations.cluster_scoring import score_on_cluster
from keenwatch.operations.pipeline.entity_stream import EntityStream
from keenwatch.operations.pipeline.item_stream import BatchResult, ItemStream
from keenwatch.operations.pipeline.journal import TrackerJournal
from keenwatch.operations.pipeline.stream import Samples, Stream, Totals
from keenwatch.operations.routing import Route, Router
from keenwatch.operations.scan_history import ScanHistory
from keenwatch.operations.tracking import TrackerSet
from keenwatch.parallel.workers import WorkerPool
from keenwatch.protocols import EventType, Workers
from keenwatch.readers import Logs
from keenwatch.store import findings, suppressions, totals, versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import SUPPRESSED, Finding
from keenwatch.store.totals import HourlyTotal, floor_to_hour
from keenwatch.triage.suppression_rules import find_suppressed_findings

RESEND_SECONDS = 60.0  # Between two deliveries of one finding.
MAX_DUE_FINDINGS = 1_000
INCIDENT_CONTEXT_FINDINGS = 200  # The newest open findings with which a due one may be grouped.

_STREAM_CHECKPOINT = "stream"  # The key of a detector follows it.


class Pipeline:
    """Scores one stream of batches and stores its findings. It is for one thread.

    The same records in the same order give the same findings, however they are split into batches
    and commits. Nothing is stored before `commit`. Without `outbox`, findings never become due.
    """

    def __init__(
        self,
        directory: ModelDirectory,
        false_alarm_rate: float | None = None,
        *,
        outbox: bool = True,
        workers: Workers | None = None,
        history: ScanHistory | None = None,
    ) -> None:
        self.directory, self._requested_rate, self._history = directory, false_alarm_rate, history
        self._has_outbox, self._workers = outbox, workers or WorkerPool()
        self._item_streams: dict[str, ItemStream] = {}
        self._entity_streams: dict[str, EntityStream] = {}
        self._totals = Totals()
        self.counters = self._totals.counters
        self.unlearned_sensors: dict[tuple[str, str, bool], None] = {}  # See `describe_unlearned`.
        self._health_events: list[tuple[str, str, str | None]] = []
        self._due_changes: dict[str, int] = {}
        self._journal: TrackerJournal | None = None
        with directory.open_transaction() as db:
            self._rules = suppressions.list_active(db)
        self.trackers = TrackerSet(())
        self._load_site()

    @property
    def uncommitted_count(self) -> int:
        """The number of findings that the next `commit` affects."""
        return sum(stream.uncommitted_count for stream in self._streams)

    @property
    def _streams(self) -> list[Stream]:
        return [*self._item_streams.values(), *self._entity_streams.values()]

    def validate_batch(self, batch: Batch) -> None:
        """Raise `SchemaMismatchError` if no detector of the current version can use `batch`."""
        self._router.validate_batch(batch)

    def refresh(self) -> bool:
        """Apply other processes' changes, and return whether `version` changed.

        Those are a new version, suppressions, and closed findings. If a version cannot be loaded,
        the old one stays in use.
        """
        with self.directory.open_transaction() as db:
            version, self._rules = versions.get_current_version(db), suppressions.list_active(db)
            for item_stream in self._item_streams.values():
                item_stream.close_findings(db)
        for stream in self._streams:
            stream.rules = self._rules
        if has_changed := version != self.version:
            self._load_site()
        return has_changed

    def process_batch(self, batch: Batch) -> BatchResult:
        """Score and aggregate the next records. A `SchemaMismatchError` changes nothing."""
        if not len(batch):
            return BatchResult()
        if routes := self._router.route_batch(batch):
            return self._process_routes(routes)
        self.unlearned_sensors[batch.kind, batch.sensor, False] = None
        return BatchResult()

    def process_on_cluster(
        self, logs: Logs, cluster: Executor, notify: Callable[[str], None]
    ) -> Iterator[BatchResult]:
        """Like `process_batch` on each batch of `logs`, but a cluster reads and scores them."""
        streams = {format_key(each.event_type): each for each in self._item_streams.values()}
        scorers = {key: (stream.task, stream.transforms) for key, stream in streams.items()}
        parts = score_on_cluster(scorers, self._router, logs, self._workers, cluster, notify)
        for key, part in parts:
            if isinstance(part, Route):
                self._track_entities([part])
            else:
                yield streams[key].aggregate_summaries([part])

    def finish_stream(self) -> None:
        """Bring the findings of entities up to the last record, once no more will follow."""
        for event_type, items in self.trackers.list_unreported():
            self._get_entity_stream(event_type).process_items(items)

    def set_health(self, condition: str, subject: str, message: str | None) -> None:
        """Open or update the health finding of a condition and subject. None resolves it."""
        self._health_events.append((condition, subject, message))

    def commit(
        self, write_extra: Callable[[sqlite3.Connection], object] = lambda _: None
    ) -> list[str]:
        """Store findings and totals in one transaction with `write_extra`.

        Return the ids of the affected findings. After an error the commit can be retried.
        """
        now = time.time()
        with self.directory.open_transaction(write=True) as db:
            changed, stored, updated = self._save_changes(db, now)
            if updated and (rules := suppressions.list_active(db)) != self._rules:
                findings.set_state(db, find_suppressed_findings(db, rules), SUPPRESSED)
            ids = [*changed, *(id for e in self._health_events for id in save_health(db, *e, now))]
            daily_limit = None if self._requested_rate else self.model.budget.daily_limit
            held = admit_findings(db, (changed | stored | updated).values(), daily_limit)
            if self._has_outbox:
                findings.add_to_outbox(db, (id for id in ids if id not in held))
                findings.mark_urgent(
                    db, (id for id in updated if _is_escalated(updated[id], stored))
                )

            new = [finding for id, finding in changed.items() if id not in stored]
            starts = (floor_to_hour(now if f.first_time is None else f.first_time) for f in new)
            hours = [HourlyTotal(start, 0, 0, count) for start, count in Counter(starts).items()]
            evicted_count = findings.evict_findings(db) if ids else 0
            counters = self.counters + Counter(findings=len(new), findings_evicted=evicted_count)
            totals.add_counts(db, counters, self._totals.hours + hours)
            suppressions.add_alert_counts(db, self._totals.rule_counts)
            write_extra(db)
        for stream in self._streams:
            stream.clear_changes()
        self._totals.clear()
        self._health_events.clear()
        return ids

    def list_due(self, interval_seconds: float = RESEND_SECONDS) -> list[Finding]:
        """Return committed findings to send: new ones, and changed ones after the interval.

        They stay due, even across a crash, until `mark_sent`.
        """
        with self.directory.open_transaction() as db:
            self._due_changes = findings.list_due(
                db, time.time(), interval_seconds, MAX_DUE_FINDINGS
            )
            due = findings.get_findings(db, self._due_changes)
            recent = findings.list_newest(db, limit=INCIDENT_CONTEXT_FINDINGS) if due else []
        assign_incidents({finding.id: finding for finding in recent + due}.values())
        return due

    def mark_sent(self, delivered: Iterable[Finding]) -> None:
        """Mark findings from the last `list_due` as delivered, once they are safely written."""
        if changes := {finding.id: self._due_changes[finding.id] for finding in delivered}:
            with self.directory.open_transaction(write=True) as db:
                findings.mark_sent(db, changes, time.time())

    def restore_checkpoints(self, stored: Mapping[str, bytes]) -> None:
        """Continue from the committed results of `drain_checkpoints`, before the first batch."""
        self._journal = TrackerJournal(self.trackers)
        self._journal.restore_checkpoints(stored)
        with self.directory.open_transaction() as db:
            for key, stream in self._item_streams.items():
                if content := stored.get(_STREAM_CHECKPOINT + key):
                    stream.restore_checkpoint(content, db)

    def drain_checkpoints(self) -> dict[str, bytes | None]:
        """Return what a restart needs for the same scores and findings. None deletes a key.

        Store it through `commit(write_extra)`, together with the read positions. It covers the
        records since `restore_checkpoints`, which must have been called.
        """
        changes = self._journal.drain_checkpoints() if self._journal else {}
        for key, stream in self._item_streams.items():
            changes[_STREAM_CHECKPOINT + key] = stream.export_checkpoint()
        return changes

    def _load_site(self) -> None:
        """A detector that a rollback removed keeps its stream, but gets no more records."""
        self.site, self.version = versions.load_version(self.directory)
        self.model, self._router = self.site.primary.model, Router(self.site.event_types)
        self.false_alarm_rate = self.model.resolve_rate(self._requested_rate)
        self.trackers.set_local_networks(self.site.local_networks)
        for entity_stream in self._entity_streams.values():
            entity_stream.set_state(self.site.get_entity_state(entity_stream.event_type))
        for key, state in self.site.detectors.items():
            if stream := self._item_streams.get(key):
                stream.set_state(state)
            elif not state.model.event_type.is_entity:
                with self.directory.open_transaction() as db:
                    arguments = self._totals, self._requested_rate, self._history, db
                    self._item_streams[key] = ItemStream(key, state, *arguments)
                self._item_streams[key].rules = self._rules
                self._item_streams[key].is_counted = (
                    key == self.site.primary_key or not state.model.event_type.has_prior
                )

    def _get_entity_stream(self, event_type: EventType) -> EntityStream:
        if (key := format_key(event_type)) not in self._entity_streams:
            state = self.site.get_entity_state(event_type)
            stream = EntityStream(key, state, self._totals, self._history)
            self._entity_streams[key], stream.rules = stream, self._rules
        return self._entity_streams[key]

    def _process_routes(self, routes: list[Route]) -> BatchResult:
        if routes[0].event_type.is_entity:
            self._track_entities(routes)
            return BatchResult()
        # The entities share no state with the items, so the two proceed in parallel.
        tracking: Future[None] = self._workers.submit(self._track_entities, routes[1:])
        try:
            stream = self._item_streams[self.site.find_key(routes[0].event_type)]
            return stream.process_rows(routes[0].rows, self._workers)
        finally:
            tracking.result()

    def _track_entities(self, routes: list[Route]) -> None:
        for event_type, items in self.trackers.add_routes(routes):
            self._get_entity_stream(event_type).process_items(items)
        for event_type, records in routes:
            learned = (each.sensor for each in self._router.item_types)
            if "dst" in records.columns and event_type.sensor not in learned:
                self.unlearned_sensors["flows", event_type.sensor, True] = None
        if self._journal:
            self._journal.add_routes(routes)

    def _save_changes(
        self, db: sqlite3.Connection, now: float
    ) -> tuple[dict[str, Finding], dict[str, Finding], dict[str, Finding]]:
        """Return, by id, the changed findings, their earlier rows, and the rows now written."""
        changed, stored, updated = (dict[str, Finding]() for _ in range(3))
        samples: Samples = {}
        for stream in self._streams:
            stream_findings, stream_samples = stream.collect_changes(db)
            stored |= {f.id: f for f in findings.get_findings(db, stream_findings)}
            for id, finding in stream_findings.items():
                if merged := stream.merge_finding(finding, stored[id]) if id in stored else finding:
                    updated[id], merged.updated = merged, now
            changed, samples = changed | stream_findings, samples | stream_samples
        findings.save_findings(db, updated.values())
        findings.save_samples(db, ((*k, item) for k, item in samples.items() if k[0] in updated))
        return changed, stored, updated


def _is_escalated(finding: Finding, stored: dict[str, Finding]) -> bool:
    return compute_severity(finding) > compute_severity(stored.get(finding.id, finding))
