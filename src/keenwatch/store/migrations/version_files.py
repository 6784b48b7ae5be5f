"""The part of the upgrade from format 1 that reads and replaces version files."""

import hashlib
import sqlite3
from collections.abc import Iterator
from typing import Any, Protocol

import polars as pl

from keenwatch.arrays import AnyArray
from keenwatch.store.migrations import format_1
from keenwatch.store.serialization import pack_record, unpack_record


class VersionFiles(Protocol):
    """`ModelDirectory` implements it."""

    def list_versions(self) -> set[int]: ...

    def read_version(self, version: int, sha256: str) -> bytes | None: ...

    def stage_version(self, version: int, sha256: str, content: bytes) -> None: ...


def remove_private_values(db: sqlite3.Connection, files: VersionFiles, *, write: bool) -> None:
    """Convert a format 1 database, and with `write`, stage a replacement for each version file."""
    query = "SELECT number, sha256 FROM versions ORDER BY number IN state DESC, number DESC"
    stored = files.list_versions()
    digests = {number: sha256 for number, sha256 in db.execute(query) if number in stored}
    has_converted_tables = False
    for number, record, arrays in _load_versions(files, digests):
        if record["model"]["layout"]["sensor"] != "table":  # Sensors have no private columns.
            break
        from keenwatch.store.migrations import format_1_privacy  # It loads Numba.

        replay_rows = pl.scan_parquet(arrays[record["memory"]].tobytes())
        state = format_1.upgrade_state(record, arrays)
        if not has_converted_tables:
            if write:
                _erase_free_pages(db)
            format_1_privacy.convert_tables(db, state["model"]["event_type"], replay_rows)
            has_converted_tables = True
        if not write:
            return
        content = pack_record(state, arrays, 2)
        sha256 = hashlib.sha256(content).hexdigest()
        files.stage_version(number, sha256, content)
        db.execute("UPDATE versions SET sha256 = ? WHERE number = ?", (sha256, number))
        stored.remove(number)
    else:  # A damaged or uncommitted file can be neither converted nor used, so it is emptied.
        for number in stored if has_converted_tables else ():
            files.stage_version(number, digests.get(number, ""), b"")


def _load_versions(
    files: VersionFiles, digests: dict[int, str]
) -> Iterator[tuple[int, Any, dict[str, AnyArray]]]:
    for number, sha256 in digests.items():
        content = files.read_version(number, sha256)
        if content and hashlib.sha256(content).hexdigest() == sha256:
            yield number, *unpack_record(content)[:2]


def _erase_free_pages(db: sqlite3.Connection) -> None:
    """Overwrite rows that were deleted earlier. Unlike VACUUM, this is part of the transaction."""
    db.execute("PRAGMA secure_delete = ON")  # Pages that are freed from here on are zeroed.
    (page_size,), (free_count,) = (
        db.execute(f"PRAGMA {name}").fetchone() for name in ("page_size", "freelist_count")
    )
    db.execute("CREATE TABLE padding (zeros BLOB)")
    db.executemany("INSERT INTO padding VALUES (zeroblob(?))", [(page_size,)] * free_count)
    db.execute("DROP TABLE padding")
