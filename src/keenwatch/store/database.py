"""Connections to a model's SQLite database, in any supported format."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from keenwatch.errors import UnsafeDirectoryError, UnsupportedFormatError
from keenwatch.store.migrations import FORMAT, has_expected_schema, migrate_model
from keenwatch.store.migrations.version_files import VersionFiles

LOCK_TIMEOUT_SECONDS = 60

# EXTRA also syncs the removal of the journal, without which a power failure undoes a commit.
_SETTINGS = ("trusted_schema = OFF", "cell_size_check = ON", "synchronous = EXTRA")

_copy_lock = threading.RLock()
_migrated_copy: dict[tuple[int, ...], sqlite3.Connection] = {}  # At most one, by file status.


@contextmanager
def open_transaction(file: Path, *, write: bool) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Yield a connection in a transaction that commits at the end, and the format, 0 if empty."""
    uri = f"{file.absolute().as_uri()}?mode=rw"
    db = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
    with closing(db), db:
        for setting in _SETTINGS:
            db.execute(f"PRAGMA {setting}")
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise UnsupportedFormatError(file=str(file.parent), found=version, supported=FORMAT)
        if not has_expected_schema(db, version):
            message = "its database cannot be used: keenwatch did not create its tables"
            raise UnsafeDirectoryError(message, str(file.parent))
        yield db, version


@contextmanager
def open_current_format(
    file: Path, files: VersionFiles, *, write: bool
) -> Iterator[sqlite3.Connection]:
    """Like `open_transaction`, but the tables are always those of the current format.

    A write first commits the migration of an older database. A read leaves it untouched, and
    sees a migrated temporary copy.
    """
    with open_transaction(file, write=write) as (db, version):
        if write and version < FORMAT:
            migrate_model(db, version, files, write=True)
            db.execute("COMMIT")  # Staged files may be installed only after this.
            db.execute("BEGIN IMMEDIATE")
        if write or version == FORMAT:
            yield db
            return
        status = file.stat()
        key = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
        with _copy_lock:
            if key not in _migrated_copy:
                copy = sqlite3.connect("", check_same_thread=False)  # SQLite unlinks its file.
                db.backup(copy)
                with copy:
                    migrate_model(copy, version, files, write=False)
                while _migrated_copy:
                    _migrated_copy.popitem()[1].close()
                _migrated_copy[key] = copy
            yield _migrated_copy[key]
