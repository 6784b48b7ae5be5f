"""How far earlier scans counted some logs, so that no item counts twice."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain

import polars as pl

from keenwatch.items import Column
from keenwatch.operations.log_identity import PrefixIndex, complete_prefix
from keenwatch.readers.files import decode_path
from keenwatch.store import scanned_logs
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.scanned_logs import ScannedLog
from keenwatch.store.versions import LogPrefix

# Hashing whole logs would read them twice. A false match loses no finding, as all items are scored.
MAX_COMPARED_BYTES = 1 << 18

IS_NEW = Column("_is_new", pl.Boolean)  # No earlier scan counted the item.


def mark_new_items(rows: pl.DataFrame, scanned_lines: Mapping[str, int]) -> pl.DataFrame:
    if not scanned_lines:
        return rows.with_columns(IS_NEW.assign(True))
    last_line = pl.col("source").replace_strict(scanned_lines, default=0, return_dtype=pl.Int64)
    return rows.with_columns(IS_NEW.assign(pl.col("line") > last_line))


def summarize_sources(rows: pl.DataFrame) -> list[tuple[str, int, int]]:
    """Return each source with its item count and last line."""
    return rows.group_by("source").agg(pl.len(), pl.col("line").max()).rows()


class ScanHistory:
    """The history of `Logs.groups`. `scanned_lines` has the last line counted, by source."""

    def __init__(self, directory: ModelDirectory, groups: Collection[list[str]]) -> None:
        with directory.open_transaction() as db:
            index = PrefixIndex(scanned_logs.list_scanned_logs(db), MAX_COMPARED_BYTES)
        self._identities: dict[str, LogPrefix] = {}
        self.earlier_sources: set[str] = set()  # The names under which they were scanned.
        self.scanned_lines: dict[str, int] = {}
        self._unreadable_counts: Counter[str] = Counter()
        self._rotated_sources = {
            decode_path(file) for files in groups if files[1:] for file in files
        }
        for file in chain.from_iterable(groups):
            if identified := index.identify_file(file):
                source = decode_path(file)
                self._identities[source], matches = identified
                if matches:
                    self.earlier_sources.update(log.source for log in matches)
                    self.scanned_lines[source] = max(log.line for log in matches)
                    self._unreadable_counts[source] = max(log.unreadable_count for log in matches)
        self._last_lines: Counter[str] = Counter(self.scanned_lines)
        self._item_counts: Counter[str] = Counter()
        self._changed_sources: set[str] = set()

    @property
    def sources(self) -> set[str]:
        return set(self._identities)

    def add_sources(self, sources: list[tuple[str, int, int]]) -> None:
        """Record a batch, as `summarize_sources` returns it."""
        for source, item_count, line in sources:
            self._item_counts[source] += item_count
            self._last_lines[source] = max(self._last_lines[source], line)
            self._changed_sources.add(source)

    def add_unreadable_counts(self, counts: Mapping[str, int]) -> int:
        """Record each file's unreadable records, and return how many of them are new."""
        totals = Counter({decode_path(file): count for file, count in counts.items()})
        added = totals - self._unreadable_counts
        self._unreadable_counts += added
        self._changed_sources.update(added)
        return added.total()

    def save_progress(self, db: sqlite3.Connection) -> None:
        """Store how far each log has been counted, in the transaction that stores the totals."""
        logs = []
        for source in sorted(self._changed_sources & self._identities.keys()):
            line = self._last_lines[source]
            is_single = self._item_counts[source] == 1 and source not in self._rotated_sources
            prefix = complete_prefix(self._identities[source], source, line, is_single=is_single)
            unreadable_count = self._unreadable_counts[source]
            logs.append(
                ScannedLog(**vars(prefix), source=source, unreadable_count=unreadable_count)
            )
        scanned_logs.save_scanned_logs(db, logs)
        self._changed_sources.clear()
