"""What `watch` stores in a model. Each function works in the caller's transaction."""

import json
import sqlite3
import zlib
from collections.abc import Mapping
from typing import Any

_CHECKSUM_BYTES = 4


def load_checkpoints(db: sqlite3.Connection) -> dict[str, bytes]:
    """Each value has a checksum, as one wrong digit in an offset would skip or repeat items."""
    values = {}
    for name, stored in db.execute("SELECT name, value FROM positions ORDER BY rowid"):
        values[name] = stored[_CHECKSUM_BYTES:]
        if stored != _add_checksum(name, values[name]):
            raise sqlite3.DataError("a checkpoint is damaged")
    return values


def save_checkpoints(db: sqlite3.Connection, changes: Mapping[str, bytes | None]) -> None:
    """Store each value under its name. None deletes the name."""
    for name, value in changes.items():
        db.execute("DELETE FROM positions WHERE name = ?", (name,))
        if value is not None:
            db.execute("INSERT INTO positions VALUES (?, ?)", (name, _add_checksum(name, value)))


def load_health(db: sqlite3.Connection) -> Any:
    """Return the JSON record that the latest watcher stored, or an empty one."""
    row = db.execute("SELECT health FROM watcher").fetchone()
    return (row and json.loads(row[0])) or {}


def save_health(db: sqlite3.Connection, record: Any) -> None:
    db.execute("UPDATE watcher SET health = ?", (json.dumps(record),))


def _add_checksum(name: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES) + value
