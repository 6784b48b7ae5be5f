"""Suppression rules. Each function works in the caller's transaction."""

import json
import sqlite3
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from keenwatch.store.serialization import decode_rows


@dataclass(frozen=True)
class Suppression:
    id: int
    fields: dict[str, str]  # All must match.
    expires: float | None  # By the wall clock.
    reason: str
    alerts: int = field(compare=False)  # The number that it has suppressed.


def list_active(db: sqlite3.Connection) -> list[Suppression]:
    query = "SELECT * FROM suppressions WHERE expires IS NULL OR expires > ? ORDER BY id"
    return decode_rows(Suppression, db.execute(query, [time.time()]), ["fields"])


def add_rule(
    db: sqlite3.Connection, fields: dict[str, str], expires: float | None, reason: str
) -> int:
    """Add a rule, or renew the one with the same fields, and return its id."""
    db.execute("DELETE FROM suppressions WHERE expires <= ?", [time.time()])
    query = """
        INSERT INTO suppressions VALUES (NULL, ?1, ?2, ?3, 0)
        ON CONFLICT (fields) DO UPDATE SET expires = ?2, reason = ?3 RETURNING id
    """
    cursor = db.execute(query, (json.dumps(fields, sort_keys=True), expires, reason))
    return int(cursor.fetchone()[0])


def remove_rule(db: sqlite3.Connection, id: int) -> None:
    db.execute("DELETE FROM suppressions WHERE id = ?", [id])


def add_alert_counts(db: sqlite3.Connection, counts: Mapping[int, int]) -> None:
    db.executemany("UPDATE suppressions SET alerts = alerts + ?2 WHERE id = ?1", counts.items())
