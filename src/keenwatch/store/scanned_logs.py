"""The logs that `scan` has counted. Each function works in the caller's transaction."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from keenwatch.store.serialization import decode_rows
from keenwatch.store.versions import LogPrefix

MAX_SCANNED_LOGS = 200_000


@dataclass(frozen=True)
class ScannedLog(LogPrefix):
    """A log that starts with this prefix was counted up to `line`, which may be past the prefix."""

    source: str  # Its name in the stored items.
    unreadable_count: int


def list_scanned_logs(db: sqlite3.Connection) -> list[ScannedLog]:
    return decode_rows(ScannedLog, db.execute("SELECT * FROM scanned"))


def save_scanned_logs(db: sqlite3.Connection, logs: Iterable[ScannedLog]) -> None:
    db.executemany(
        "INSERT OR REPLACE INTO scanned VALUES "
        "(:head_digest, :size, :sha256, :line, :source, :unreadable_count)",
        map(vars, logs),
    )
    query = "DELETE FROM scanned WHERE rowid <= (SELECT max(rowid) FROM scanned) - ?"
    db.execute(query, [MAX_SCANNED_LOGS])
