"""The counters of `scan` and `watch`, in total and by the hour."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

HOUR_SECONDS = 3_600
MAX_HOURS = 90 * 24


class HourlyTotal(NamedTuple):
    start: int  # By the log's clock, or by the wall clock if it has none.
    items: int
    alerts: int
    findings: int


def floor_to_hour(seconds: float) -> int:
    return int(min(max(seconds, 0), 1 << 40) // HOUR_SECONDS * HOUR_SECONDS)


def add_counts(
    db: sqlite3.Connection, counts: Mapping[str, int], hours: Sequence[HourlyTotal] = ()
) -> None:
    """Evict the least recently updated hours, so that a wrong timestamp displaces only one."""
    db.executemany(
        "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT DO UPDATE SET total = total + ?2",
        counts.items(),
    )
    db.executemany(
        """
        INSERT INTO hours VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
        SET items = items + ?2, alerts = alerts + ?3, findings = findings + ?4, updated = ?5
        """,
        ((*hour, time.time()) for hour in hours),
    )
    stale = "SELECT start FROM hours ORDER BY updated DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM hours WHERE start IN ({stale})", [MAX_HOURS])


def get_counters(db: sqlite3.Connection) -> dict[str, int]:
    return dict(db.execute("SELECT name, total FROM counters ORDER BY name"))


def list_hours(db: sqlite3.Connection, limit: int = MAX_HOURS) -> list[HourlyTotal]:
    """Return the most recently updated hours, in time order."""
    query = "SELECT start, items, alerts, findings FROM hours ORDER BY updated DESC LIMIT ?"
    return sorted(HourlyTotal(*row) for row in db.execute(query, [limit]))
