"""The findings that compete for the daily budget. Functions use the caller's transaction."""

import json
import sqlite3
from collections.abc import Iterable

from keenwatch.store.findings import IN_JSON_LIST, OPEN


def save_ranks(db: sqlite3.Connection, rows: Iterable[tuple[str, int, float]]) -> None:
    """Store rows of a finding's id, hour and evidence. A new finding starts as held back."""
    query = (
        "INSERT INTO ranks VALUES (?, ?, ?, 1) ON CONFLICT DO UPDATE SET hour = ?2, evidence = ?3"
    )
    db.executemany(query, rows)


def delete_ranks(db: sqlite3.Connection, ids: Iterable[str]) -> None:
    db.executemany("DELETE FROM ranks WHERE id = ?", ((id,) for id in ids))


def get_last_hour(db: sqlite3.Connection, at_most: int) -> int:
    return int(db.execute("SELECT max(hour) FROM ranks WHERE hour <= ?", [at_most]).fetchone()[0])


def list_strongest(
    db: sqlite3.Connection, first_hour: int, last_hour: int, limit: int
) -> list[str]:
    query = "SELECT id FROM ranks WHERE hour BETWEEN ? AND ? ORDER BY evidence DESC, rowid LIMIT ?"
    return [id for (id,) in db.execute(query, (first_hour, last_hour, limit))]


def count_released(db: sqlite3.Connection, first_hour: int, last_hour: int) -> int:
    query = "SELECT count(*) FROM ranks WHERE hour BETWEEN ? AND ? AND NOT is_held"
    return int(db.execute(query, (first_hour, last_hour)).fetchone()[0])


def release_finding(db: sqlite3.Connection, id: str) -> None:
    db.execute("UPDATE ranks SET is_held = 0 WHERE id = ?", [id])


def find_held(db: sqlite3.Connection, ids: Iterable[str]) -> set[str]:
    query = f"SELECT id FROM ranks WHERE id {IN_JSON_LIST} AND is_held"
    return {id for (id,) in db.execute(query, [json.dumps(list(ids))])}


def count_held(db: sqlite3.Connection) -> int:
    """Return the number of open findings that are held back."""
    query = "SELECT count(*) FROM ranks JOIN findings USING (id) WHERE is_held AND state = ?"
    return int(db.execute(query, [OPEN]).fetchone()[0])
