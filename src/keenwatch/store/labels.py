"""Review groups and their labels. Each function works in the caller's transaction.

A label is active until `unlabel` removes it, and learned in the versions that descend from the one
that added it. A rollback changes only the second.
"""

import json
import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from keenwatch.store.findings import HEALTH, IN_JSON_LIST, LABELLED, OPEN
from keenwatch.store.serialization import decode_rows, encode_parquet
from keenwatch.store.versions import LINEAGE_QUERY, get_current_version

MAX_STORED_GROUPS = 500
MAX_STORED_GROUP_BYTES = 64 << 20


@dataclass(frozen=True)
class Label:
    number: int
    id: str  # Of its group.
    name: str
    description: str
    time: float
    block: int
    version: int  # That learned it.
    is_active: int
    removed_in: list[int]  # The versions that removed it.
    detector: str  # The key of the detector that learned it.
    is_learned: bool = False  # By the current version.


class StoredGroup(NamedTuple):
    detector: str  # The key of the detector whose items these are.
    description: str
    rows: pl.DataFrame


def list_open_findings(
    db: sqlite3.Connection, detector: str, after: int, limit: int
) -> list[tuple[int, str, str, int, float]]:
    """Return number, id, verdict, count and threshold of open findings numbered over `after`."""
    query = """
        SELECT number, id, verdict, count, threshold FROM findings
        WHERE state = ? AND kind != ? AND detector = ? AND number > ? ORDER BY number LIMIT ?
    """
    return db.execute(query, (OPEN, HEALTH, detector, after, limit)).fetchall()


def save_group(db: sqlite3.Connection, id: str, group: StoredGroup) -> None:
    """Store a snapshot of a group, because a finding's sample changes as the finding grows."""
    query = "INSERT OR REPLACE INTO offers VALUES (NULL, ?, ?, ?, ?)"
    db.execute(query, (id, group.description, encode_parquet(group.rows), group.detector))


def prune_groups(db: sqlite3.Connection, min_kept: int) -> None:
    """Delete the oldest groups beyond the limits, but none of the newest `min_kept`."""
    query = """
        DELETE FROM offers WHERE number IN (
            SELECT number FROM (
                SELECT number, count(*) OVER newer AS rank, sum(length(rows)) OVER newer AS bytes
                FROM offers WINDOW newer AS (ORDER BY number DESC)
            ) WHERE rank > ? AND (rank > ? OR bytes > ?)
        )
    """
    db.execute(query, (min_kept, MAX_STORED_GROUPS, MAX_STORED_GROUP_BYTES))


def load_group(db: sqlite3.Connection, id: str) -> StoredGroup | None:
    row = db.execute("SELECT detector, description, rows FROM offers WHERE id = ?", [id]).fetchone()
    return StoredGroup(row[0], row[1], pl.read_parquet(row[2])) if row else None


def list_open_detectors(db: sqlite3.Connection) -> list[str]:
    """Return the keys of the detectors that have open findings."""
    query = "SELECT DISTINCT detector FROM findings WHERE state = ? AND kind != ? ORDER BY 1"
    return [key for (key,) in db.execute(query, (OPEN, HEALTH))]


def list_labels(db: sqlite3.Connection) -> list[Label]:
    """Return the labels that are active or learned, the oldest first."""
    lineage = {number for (number,) in db.execute(LINEAGE_QUERY)}
    labels = [
        replace(label, is_learned=label.version in lineage and lineage.isdisjoint(label.removed_in))
        for label in decode_rows(
            Label, db.execute("SELECT * FROM labels ORDER BY number"), ["removed_in"]
        )
    ]
    return [label for label in labels if label.is_active or label.is_learned]


def find_label(db: sqlite3.Connection, id: str) -> Label | None:
    """Return the latest label of a group."""
    return next((label for label in reversed(list_labels(db)) if label.id == id), None)


def add_label(
    db: sqlite3.Connection,
    id: str,
    name: str,
    group: StoredGroup,
    block: int,
    items: Iterable[tuple[str | None, str, bool]],
) -> None:
    """Record that the current version learned a group.

    `items` has a finding, an item's key, and whether the item was trained on or only reclassified.
    """
    row = (id, name, group.description, time.time(), block, get_current_version(db), group.detector)
    cursor = db.execute("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, 1, '[]', ?)", row)
    is_evicted = "finding IS NOT NULL AND finding NOT IN (SELECT id FROM findings)"
    db.execute(f"DELETE FROM covered WHERE {is_evicted}")
    rows = ((cursor.lastrowid, *item) for item in items)
    db.executemany("INSERT INTO covered VALUES (?, ?, ?, ?)", rows)


def find_covered_items(db: sqlite3.Connection, keys: Iterable[str]) -> dict[str, bool]:
    """Return those `keys` that a label covers, and whether each item was trained on."""
    query = f"SELECT item, max(is_trained) FROM covered WHERE item {IN_JSON_LIST} GROUP BY item"
    return {key: bool(trained) for key, trained in db.execute(query, [json.dumps(list(keys))])}


def list_closed_findings(db: sqlite3.Connection, label: Label) -> list[str]:
    query = """
        SELECT id FROM findings
        WHERE state = ? AND id IN (SELECT finding FROM covered WHERE label = ?)
    """
    return [id for (id,) in db.execute(query, (LABELLED, label.number))]


def remove_label(db: sqlite3.Connection, label: Label) -> list[str]:
    """Remove a label as of the current version, and return the closed findings that it covered."""
    closed = list_closed_findings(db, label)
    db.execute("DELETE FROM covered WHERE label = ?", [label.number])
    removed_in = label.removed_in + [get_current_version(db)] * label.is_learned
    query = "UPDATE labels SET is_active = 0, removed_in = ? WHERE number = ?"
    db.execute(query, (json.dumps(removed_in), label.number))
    return closed
