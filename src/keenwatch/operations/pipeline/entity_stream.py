"""The stream of a detector whose items summarise entities: host pairs or DNS domains."""

import sqlite3

import polars as pl
from msgspec.structs import replace

from keenwatch.detector.columns import Scored
from keenwatch.detector.state import DetectorState
from keenwatch.findings.entities import build_findings, list_finding_ids, select_latest
from keenwatch.items import NORMAL
from keenwatch.operations.pipeline.stream import Samples, Stream, Totals
from keenwatch.operations.scan_history import IS_NEW, ScanHistory, mark_new_items
from keenwatch.store.findings import OPEN, Finding
from keenwatch.store.samples import encode_items

NO_BASELINE = "; hunted with no baseline"


class EntityStream(Stream):
    def __init__(
        self, key: str, state: DetectorState, totals: Totals, history: ScanHistory | None
    ) -> None:
        super().__init__(key, state, totals)
        self._scanned_lines = history.scanned_lines if history else {}
        self._findings: dict[str, Finding] = {}
        self._samples: Samples = {}

    @property
    def uncommitted_count(self) -> int:
        return len(self._findings)

    def process_items(self, items: pl.DataFrame) -> None:
        """Update the findings of the items that alert."""
        model, event_type = self.model, self.event_type
        if (items := items.select(*event_type.schema)).is_empty():
            return
        alerts = model.score_rows(items, model.resolve_rate()).filter(Scored.verdict.col != NORMAL)
        if self.rules:
            rule_ids = self._find_rule_ids(alerts)
            new_ids = rule_ids.filter(mark_new_items(alerts, self._scanned_lines)[IS_NEW])
            self._totals.rule_counts.update(dict(new_ids.drop_nulls().value_counts().rows()))
            alerts = alerts.filter(rule_ids.is_null())
        if alerts.is_empty():
            return
        # A slot follows from the item alone, so that a restart or another scan fills the same one.
        slots = alerts["count"].cast(pl.Int64) % (event_type.finding_sample_size - 1)
        texts = alerts.select(encode_items(event_type.schema)).to_series()
        keys = zip(list_finding_ids(alerts, event_type), slots, strict=True)
        self._samples.update(zip(keys, texts, strict=True))
        latest, threshold = select_latest(alerts, event_type), model.compute_threshold(0)
        for finding in build_findings(latest, event_type, threshold, self._explainer):
            finding.score = _find_peak_score(finding, self._findings.get(finding.id, finding))
            finding.reasons[-1] += NO_BASELINE * (not model.pool.members)
            self._findings[finding.id] = finding

    def collect_changes(self, db: sqlite3.Connection) -> tuple[dict[str, Finding], Samples]:
        return self._findings, self._samples

    def merge_finding(self, finding: Finding, stored: Finding) -> Finding | None:
        """New activity that still alerts reopens a closed finding."""
        progress, stored_progress = ((f.last_time or 0, f.count) for f in (finding, stored))
        if progress > stored_progress:
            return replace(finding, score=_find_peak_score(finding, stored), state=OPEN)
        return (
            None if finding.verdict == stored.verdict else replace(stored, verdict=finding.verdict)
        )

    def clear_changes(self) -> None:
        self._findings, self._samples = {}, {}


def _find_peak_score(finding: Finding, earlier: Finding) -> float:
    """A scan of later logs starts the entity again, and its counts and score with it."""
    is_continued = (finding.first_time or 0) <= (earlier.first_time or 0)
    return max(finding.score, earlier.score) if is_continued else finding.score
