"""The stream of a detector that scores each record: flows or traces."""

import sqlite3
import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.detector.bursts import BurstCounts
from keenwatch.detector.columns import Scored
from keenwatch.detector.state import DetectorState
from keenwatch.errors import UnsupportedFormatError
from keenwatch.findings.aggregation import Aggregator, AggregatorState, Alert
from keenwatch.findings.matching import FindingMatcher
from keenwatch.items import NORMAL
from keenwatch.operations.pipeline.stream import Samples, Stream, Totals
from keenwatch.operations.scan_history import IS_NEW, ScanHistory, mark_new_items, summarize_sources
from keenwatch.operations.scoring import ScoringTask, TransformChain, score_frames
from keenwatch.protocols import Workers
from keenwatch.records import Record
from keenwatch.store import findings, totals
from keenwatch.store.findings import OPEN, Finding
from keenwatch.store.migrations import FORMAT
from keenwatch.store.serialization import build_record, serialize_record, unpack_record
from keenwatch.store.totals import HOUR_SECONDS, HourlyTotal, floor_to_hour


class BatchResult(NamedTuple):
    detector: str | None = None  # The key of the one that scored the items, if any did.
    scores: pl.Series = pl.Series(dtype=pl.Float64)  # Of every item, in order.
    alert_count: int = 0  # Including suppressed ones.
    suppressed_count: int = 0


class BatchSummary(NamedTuple):
    scores: pl.Series
    candidates: pl.DataFrame  # The alerts, and the items that a burst can make alerts.
    hours: list[HourlyTotal]  # Of the new items.
    new_count: int
    sources: list[tuple[str, int, int]]


class _TransformState(Record):
    version: int = field(name="version")
    rows: pl.LazyFrame = field(name="rows")


class _StreamCheckpoint(Record):
    transforms: dict[str, _TransformState] = field(name="transforms")
    aggregator: AggregatorState = field(name="aggregator")
    bursts: BurstCounts = field(name="bursts", default_factory=BurstCounts)


class ItemStream(Stream):
    """A finding's id is derived from its first alert, so reading a log again adds nothing to it.

    With a `history`, the totals omit the items of earlier scans, whose findings keep their ids.
    """

    def __init__(
        self,
        key: str,
        state: DetectorState,
        totals: Totals,
        requested_rate: float | None,
        history: ScanHistory | None,
        db: sqlite3.Connection,
    ) -> None:
        self._requested_rate, self._history = requested_rate, history
        self.is_counted = True  # False if another stream counts the same records as its items.
        super().__init__(key, state, totals)
        sources = history.earlier_sources if history else set()
        if history and self.event_type.has_migrated_items:  # Format 1 had no history.
            sources = sources | history.sources
        self._matcher = FindingMatcher(db, self.event_type, key, sources) if sources else None
        self.transforms = TransformChain(self.event_type)
        self._aggregator, self._bursts = Aggregator(self.event_type, key), BurstCounts()

    def set_state(self, state: DetectorState) -> None:
        super().set_state(state)
        scanned_lines = self._history.scanned_lines if self._history else {}
        rate = self.model.resolve_rate(self._requested_rate)
        self.task = ScoringTask(self.model, rate, partial(_summarize_batch, scanned_lines))

    @property
    def uncommitted_count(self) -> int:
        return len(self._aggregator.changed_findings)

    def close_findings(self, db: sqlite3.Connection) -> None:
        """Make later alerts of the findings that another process closed open new ones."""
        self._aggregator.close_findings(findings.find_closed(db, self._aggregator.active_ids))

    def process_rows(self, rows: pl.DataFrame, workers: Workers) -> BatchResult:
        return self.aggregate_summaries(score_frames(self.task, self.transforms, [rows], workers))

    def collect_changes(self, db: sqlite3.Connection) -> tuple[dict[str, Finding], Samples]:
        changes = self._aggregator.changed_findings, self._aggregator.changed_samples
        return self._matcher.merge_findings(db, *changes) if self._matcher else changes

    def merge_finding(self, finding: Finding, stored: Finding) -> Finding | None:
        """Keep one that was closed or that got further, unless its verdict has changed."""
        is_later = (finding.last_time or 0) > (stored.last_time or 0)
        has_grown = stored.state == OPEN and (stored.count < finding.count or is_later)
        if not (has_grown or stored.verdict != finding.verdict):
            return None
        finding.state = stored.state
        return finding

    def clear_changes(self) -> None:
        self._aggregator.clear_changes()

    def export_checkpoint(self) -> bytes:
        """Return what a restart needs for the same scores and findings, up to about a megabyte."""
        transforms = {
            each.key: _TransformState(each.state_version, self.transforms.states[each.key].lazy())
            for each in self.event_type.transforms
        }
        checkpoint = _StreamCheckpoint(transforms, self._aggregator.export_state(), self._bursts)
        return serialize_record(checkpoint, FORMAT)

    def restore_checkpoint(self, content: bytes, db: sqlite3.Connection) -> None:
        checkpoint = build_record(_StreamCheckpoint, *unpack_record(content)[:2])
        for transform in self.event_type.transforms:
            if state := checkpoint.transforms.get(transform.key):
                if state.version != transform.state_version:
                    found, supported = state.version, transform.state_version
                    raise UnsupportedFormatError(
                        file=transform.key, found=found, supported=supported
                    )
                self.transforms.states[transform.key] = state.rows.collect()
        active = findings.get_findings(db, checkpoint.aggregator.finding_numbers)
        self._aggregator.restore_state(checkpoint.aggregator, active)
        self._bursts = checkpoint.bursts
        self.close_findings(db)

    def aggregate_summaries(self, summaries: Iterable[BatchSummary]) -> BatchResult:
        """Add consecutive results of `task` to the findings and totals."""
        scores, alert_count, suppressed_count = [pl.Series(dtype=pl.Float64)], 0, 0
        threshold, hours = self.model.compute_threshold(self.task.rate), self._totals.hours
        for summary in summaries:
            positions = summary.candidates[Alert.position].to_numpy().astype(np.int64)
            rows = self.task.raise_bursts(
                self._bursts, summary.candidates, positions, len(summary.scores)
            )
            all_alerts = rows.filter(Scored.verdict.col != NORMAL)
            alerts = self._drop_suppressed(all_alerts)
            ids = self._aggregator.add_alerts(
                alerts, len(summary.scores), threshold, self._explainer
            )
            if self._matcher and len(alerts):
                self._matcher.add_alerts(alerts, ids, alerts[IS_NEW])
            if not self.is_counted:
                continue
            if self._history:
                self._history.add_sources(summary.sources)
            self._count_new_items(summary.new_count, all_alerts, alerts)
            hours += summary.hours
            hours += [HourlyTotal(start, 0, n, 0) for start, n in _count_new_by_hour(all_alerts)]
            scores.append(summary.scores)
            alert_count += len(all_alerts)
            suppressed_count += len(all_alerts) - len(alerts)
        return BatchResult(self.key, pl.concat(scores), alert_count, suppressed_count)

    def _count_new_items(
        self, count: int, alerts: pl.DataFrame, unsuppressed: pl.DataFrame
    ) -> None:
        alert_count = int(alerts[IS_NEW].sum())
        suppressed_count = alert_count - int(unsuppressed[IS_NEW].sum())
        self._totals.counters.update(
            items_scored=count, alerts=alert_count, alerts_suppressed=suppressed_count
        )

    def _drop_suppressed(self, alerts: pl.DataFrame) -> pl.DataFrame:
        if not self.rules:
            return alerts
        rule_ids = self._find_rule_ids(alerts)
        counts = rule_ids.filter(alerts[IS_NEW]).drop_nulls().value_counts()
        self._totals.rule_counts.update(dict(counts.rows()))
        return alerts.filter(rule_ids.is_null())


def _summarize_batch(scanned_lines: dict[str, int], rows: pl.DataFrame) -> BatchSummary:
    rows = mark_new_items(rows, scanned_lines)
    hours = [HourlyTotal(start, count, 0, 0) for start, count in _count_new_by_hour(rows)]
    is_candidate = (Scored.verdict.col != NORMAL) | Scored.cell.col.is_not_null()
    candidates = rows.with_row_index(Alert.position).filter(is_candidate)
    new_count = int(rows[IS_NEW].sum())
    return BatchSummary(rows[Scored.score], candidates, hours, new_count, summarize_sources(rows))


def _count_new_by_hour(rows: pl.DataFrame) -> list[tuple[int, int]]:
    start = pl.col("time").fill_null(time.time()) // HOUR_SECONDS * HOUR_SECONDS
    counts = rows.select("time").filter(rows[IS_NEW]).group_by(start).len()
    counts = counts.top_k(totals.MAX_HOURS, by="len").sort("time")
    return [(floor_to_hour(start), count) for start, count in counts.rows()]
