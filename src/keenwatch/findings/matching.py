"""Matches the findings of a repeated scan with those that earlier scans stored.

Another version or budget changes a finding's first alert, and so its id, and can split it into
fragments with different verdicts.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

import polars as pl
from msgspec.structs import replace

from keenwatch.findings.aggregation import list_content_columns, merge_entity_values
from keenwatch.protocols import EventType
from keenwatch.store import findings, samples
from keenwatch.store.findings import OPEN, Finding
from keenwatch.store.samples import FINDING_ID, encode_items

Samples = dict[tuple[str, int], str]  # By finding id and slot.


class FindingMatcher:
    """Compares with the stored findings that have items from `sources`."""

    def __init__(
        self, db: sqlite3.Connection, event_type: EventType, detector: str, sources: Collection[str]
    ):
        ids = samples.find_by_source(db, detector, sources)
        self._has_migrated_items = event_type.has_migrated_items
        self._content = encode_items([*list_content_columns(event_type), "line"]).alias("content")
        self._items = samples.load_items(db, event_type, ids).select(self._content, FINDING_ID)
        self._by_entity: defaultdict[frozenset[object], list[Finding]] = defaultdict(list)
        for finding in findings.get_findings(db, ids):
            self._by_entity[frozenset(finding.entity.items())].append(finding)
        self._shared_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By both ids.
        self._grown_ids: set[str] = set()  # Of the findings with items that are new.
        self._fragments: defaultdict[str, dict[str, Finding]] = defaultdict(dict)  # By both ids.

    def add_alerts(self, alerts: pl.DataFrame, ids: pl.Series, is_new: pl.Series) -> None:
        """Record that `alerts` joined the findings with `ids`."""
        self._grown_ids.update(ids.filter(is_new).unique())
        is_comparable = ~is_new | self._has_migrated_items
        shared = alerts.select(self._content, id=ids).filter(is_comparable)
        shared = shared.join(self._items, "content")
        for id, stored_id, count in shared.group_by("id", FINDING_ID).len().rows():
            self._shared_counts[id][stored_id] += count

    def merge_findings(
        self, db: sqlite3.Connection, changed: Mapping[str, Finding], changed_samples: Samples
    ) -> tuple[dict[str, Finding], Samples]:
        """Return the changes under the stored ids. Only new items replace stored samples."""
        matches = {id: self._find_match(finding) for id, finding in changed.items()}
        stored = {f.id: f for f in findings.get_findings(db, {*changed, *matches.values()})}
        for id, match in matches.items():
            # A closed finding would hide new items.
            if (
                id in stored
                or match not in stored
                or (id in self._grown_ids and stored[match].state != OPEN)
            ):
                matches[id] = id
            self._fragments[matches[id]][id] = changed[id]
        merged = {id: _merge_fragments(id, self._fragments[id].values()) for id in matches.values()}
        return merged, {
            (matches[id], slot): item
            for (id, slot), item in changed_samples.items()
            if id in self._grown_ids or matches[id] not in stored
        }

    def _find_match(self, finding: Finding) -> str:
        """A small fragment may be in no sample, but shares its finding's entity and time span."""
        if counts := self._shared_counts.get(finding.id):
            return max(sorted(counts), key=counts.__getitem__)
        if finding.id not in self._grown_ids:
            for size in range(len(finding.entity), 1, -1):
                for entity in combinations(finding.entity.items(), size):
                    for other in self._by_entity.get(frozenset(entity), ()):
                        if _is_within(finding, other):
                            return other.id
        return finding.id


def _is_within(finding: Finding, other: Finding) -> bool:
    times = [other.first_time, finding.first_time, finding.last_time, other.last_time]
    return times == sorted(time for time in times if time is not None)


def _merge_fragments(id: str, fragments: Iterable[Finding]) -> Finding:
    """The largest fragment supplies the verdict and the reasons."""
    largest, *_ = parts = sorted(fragments, key=lambda part: -part.count)
    times = [t for part in parts for t in (part.first_time, part.last_time) if t is not None]
    entity = largest.entity.items()
    return replace(
        largest,
        id=id,
        entity={k: v for k, v in entity if all(part.entity.get(k) == v for part in parts)},
        entity_values=merge_entity_values([part.entity_values for part in parts]),
        novelty=max(part.novelty for part in parts),
        count=sum(part.count for part in parts),
        score=max(part.score for part in parts),
        first_time=min(times, default=None),
        last_time=max(times, default=None),
    )
