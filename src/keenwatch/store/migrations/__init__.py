"""Numbered migrations. Format N is the result of `001.sql` to `N.sql`, and of their functions.

A database is migrated in one transaction. A version file in an older format is upgraded in memory
each time that it is loaded, unless `version_files` has replaced it.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from importlib.resources import files
from typing import Any

from keenwatch.arrays import AnyArray
from keenwatch.store.migrations import format_1
from keenwatch.store.migrations.version_files import VersionFiles, remove_private_values

FORMAT = 3

#: By the format that they upgrade from.
_ROW_UPGRADES: dict[int, Callable[[sqlite3.Connection], None]] = {1: format_1.upgrade_rows}
_STATE_UPGRADES: dict[int, Callable[[Any, Any], Any]] = {
    1: format_1.upgrade_state,
    2: lambda detector, _: {"detectors": {"": detector}, "needs_backfill": True},
}


def migrate_database(db: sqlite3.Connection, source: int, target: int = FORMAT) -> None:
    """Migrate from format `source`, where 0 is empty, within the caller's transaction."""
    for version in range(source, target):
        script = files(__name__).joinpath(f"{version + 1:03}.sql").read_text("utf-8")
        for statement in script.split(";\n"):  # `executescript` would commit.
            db.execute(statement)
        if version in _ROW_UPGRADES:
            _ROW_UPGRADES[version](db)
        db.execute(f"PRAGMA user_version = {version + 1}")


def migrate_model(db: sqlite3.Connection, source: int, files: VersionFiles, *, write: bool) -> None:
    """Like `migrate_database`, with the steps that need `files`. Only `write` stages new ones."""
    if source == 1:
        try:
            remove_private_values(db, files, write=write)
        except (LookupError, TypeError, ValueError) as error:
            raise sqlite3.IntegrityError("its rows do not match its versions") from error
    migrate_database(db, source)


def upgrade_state(record: Any, arrays: dict[str, AnyArray], source: int) -> Any:
    """Return a version file's JSON record, of format `source`, in the current format."""
    for version in range(source, FORMAT):
        record = _STATE_UPGRADES[version](record, arrays)
    return record


def has_expected_schema(db: sqlite3.Connection, version: int) -> bool:
    """SQLite runs any trigger or view in a file, so only our own objects are accepted."""
    return _read_schema(db) == _build_schema(version)


def _read_schema(db: sqlite3.Connection) -> set[str]:
    rows = db.execute("SELECT CAST(sql AS TEXT) FROM sqlite_master WHERE sql IS NOT NULL")
    statistics = "CREATETABLEsqlite_stat1(tbl,idx,stat)"  # Left by ANALYZE, and harmless.
    return {"".join(sql.split()) for (sql,) in rows} - {statistics}


@cache
def _build_schema(version: int) -> set[str]:
    with closing(sqlite3.connect(":memory:")) as db:
        migrate_database(db, 0, version)
        return _read_schema(db)
