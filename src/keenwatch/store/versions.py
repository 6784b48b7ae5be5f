"""A model's versions: commit, load, list and roll back."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from keenwatch.errors import (
    CorruptVersionError,
    InvalidVersionError,
    ModelError,
    UnsupportedFormatError,
    VersionNotFoundError,
)
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.migrations import FORMAT, upgrade_state
from keenwatch.store.serialization import (
    VALIDATION_ERRORS,
    build_record,
    decode_rows,
    serialize_record,
    unpack_record,
)

if TYPE_CHECKING:  # It loads Numba, which `history` and `rollback` do not need.
    from keenwatch.detector.site import Site

MAX_KEPT_VERSIONS = 30  # Older ones stay in the history, but their files are deleted.
MAX_LEARNED_LOGS = 200_000

#: The current version and its ancestors.
LINEAGE_QUERY = """
    WITH RECURSIVE lineage (number) AS (
        SELECT current FROM state UNION SELECT parent FROM versions JOIN lineage USING (number)
    )
    SELECT number FROM lineage WHERE number IS NOT NULL
"""
_KEPT_QUERY = """
    SELECT number FROM (SELECT number FROM versions ORDER BY number DESC LIMIT ?)
    UNION SELECT current FROM state
    UNION SELECT parent FROM versions JOIN state ON number = current WHERE parent IS NOT NULL
"""


@dataclass(frozen=True)
class Version:
    number: int
    parent: int | None
    time: float
    summary: str
    is_current: bool = False
    has_file: bool = False


@dataclass(frozen=True)
class LogPrefix:
    """The first `size` bytes of a log."""

    head_digest: str  # Of its first lines, for look-up.
    size: int
    sha256: str
    line: int  # On which the last item starts.


@dataclass(frozen=True)
class LearnedLog(LogPrefix):
    """A prefix that some version has learned."""

    file_status: str  # The inode, size and change time, which avoid reading the file again.
    labelling: str  # The label or label map that it was given.
    skipped_line: int  # The items up to this line had been rolled back, and were not learned.


def commit_version(
    directory: ModelDirectory,
    site: "Site",
    summary: str,
    logs: Iterable[LearnedLog] = (),
    write_extra: Callable[[sqlite3.Connection], object] = lambda _: None,
) -> int:
    """Store `site` as the new current version, in one transaction with `write_extra`.

    The caller holds `directory.lock_for_writing()`.
    """
    content = serialize_record(site, FORMAT)
    directory.create_layout()
    try:
        with directory.open_transaction(write=True) as db:
            newest: int = db.execute("SELECT coalesce(max(number), 0) FROM versions").fetchone()[0]
            number, parent = newest + 1, get_current_version(db) if newest else None
            row = (number, parent, time.time(), summary, _compute_digest(content))
            db.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?)", row)
            _set_current_version(db, number)
            db.executemany(
                "INSERT INTO learned VALUES (:version, :file_status, :head_digest, :size, "
                ":sha256, :line, :labelling, :skipped_line)",
                (asdict(log) | {"version": number} for log in logs),
            )
            query = "DELETE FROM learned WHERE rowid <= (SELECT max(rowid) FROM learned) - ?"
            db.execute(query, [MAX_LEARNED_LOGS])
            write_extra(db)
            directory.write_version(number, content)
    finally:  # This also removes the file of a failed commit. The next commit tries again.
        with suppress(ModelError), directory.open_transaction() as db:
            directory.prune_versions(list_kept_versions(db))
    return number


def load_version(directory: ModelDirectory) -> tuple["Site", int]:
    """Return the current version's validated site, and its number."""
    directory.verify_database()
    with directory.open_transaction() as db:  # While it is open, no commit can prune the file.
        number = get_current_version(db)
        content = read_verified(directory, db, number)
    return _decode_site(directory, number, content), number


def _decode_site(directory: ModelDirectory, number: int, content: bytes) -> "Site":
    from keenwatch.detector.site import Site

    try:
        record, arrays, format_version = unpack_record(content)
        if format_version > FORMAT:
            raise UnsupportedFormatError(
                file=directory.name, found=format_version, supported=FORMAT
            )
        site = build_record(Site, upgrade_state(record, arrays, format_version), arrays)
        site.validate()
    except VALIDATION_ERRORS as error:
        reason = str(error).partition("\n")[0][:200]
        raise InvalidVersionError(file=directory.name, version=number, reason=reason) from error
    return site


def list_history(directory: ModelDirectory) -> list[Version]:
    """Return every version, the oldest first."""
    with directory.open_transaction() as db:
        history = decode_rows(Version, db.execute("SELECT * FROM versions ORDER BY number"))
        current, stored = _find_current_version(db), directory.list_versions()
    return [
        replace(v, is_current=v.number == current, has_file=v.number in stored) for v in history
    ]


def find_corrupt_versions(directory: ModelDirectory) -> set[int]:
    """Return the versions that fail their checksums, and the current one if it has no file."""
    directory.verify_database()
    with directory.open_transaction() as db:
        current = _find_current_version(db)
        digests = db.execute("SELECT number, sha256 FROM versions").fetchall()
    corrupt = set()
    with directory.translate_errors():  # Outside the transaction, which would block writers.
        for number, sha256 in digests:
            content = directory.read_version(number, sha256)
            if number == current if content is None else _compute_digest(content) != sha256:
                corrupt.add(number)
    return corrupt


def roll_back(directory: ModelDirectory, number: int | None = None) -> int:
    """Make a version current: by default, the parent of the current one."""
    directory.verify_database()
    with directory.lock_for_writing(), directory.open_transaction(write=True) as db:
        parents = dict(db.execute("SELECT number, parent FROM versions"))
        number = parents[get_current_version(db)] if number is None else number
        if number is None:
            raise VersionNotFoundError("is at its first version", directory.name, version=None)
        if number not in parents:
            message = f"has no version {number}; `keenwatch history` lists them"
            raise VersionNotFoundError(message, directory.name, version=number)
        if not directory.get_version_path(number).exists():
            message = f"version {number} was deleted; the newest {MAX_KEPT_VERSIONS} are kept"
            raise VersionNotFoundError(message, directory.name, version=number)
        read_verified(directory, db, number)
        _set_current_version(db, number)
    return number


def list_learned_logs(directory: ModelDirectory) -> list[LearnedLog]:
    """Return the logs that the current version and its ancestors learned, in that order."""
    query = f"SELECT * FROM learned WHERE version IN ({LINEAGE_QUERY}) ORDER BY rowid"
    with directory.open_transaction() as db:
        return decode_rows(LearnedLog, db.execute(query))


def list_rolled_back_logs(directory: ModelDirectory) -> list[LearnedLog]:
    """Return the logs of the other versions. Leaving a damaged version does not reject its logs."""
    others = f"FROM learned WHERE version NOT IN ({LINEAGE_QUERY})"
    with directory.open_transaction() as db:
        numbers = {number for (number,) in db.execute(f"SELECT DISTINCT version {others}")}
        numbers &= list_kept_versions(db)
    damaged = [number for number in numbers if not _can_load(directory, number)]
    query = f"SELECT * {others} AND version NOT IN (SELECT value FROM json_each(?)) ORDER BY rowid"
    with directory.open_transaction() as db:
        return decode_rows(LearnedLog, db.execute(query, [json.dumps(damaged)]))


def list_kept_versions(db: sqlite3.Connection) -> set[int]:
    """Return the versions whose files are not pruned."""
    return {number for (number,) in db.execute(_KEPT_QUERY, [MAX_KEPT_VERSIONS])}


def _can_load(directory: ModelDirectory, number: int) -> bool:
    try:
        with directory.open_transaction() as db:
            content = read_verified(directory, db, number)
        _decode_site(directory, number, content)
    except ModelError:
        return False
    return True


def get_current_version(db: sqlite3.Connection) -> int:
    if (number := _find_current_version(db)) is None:
        raise sqlite3.DataError("it has no current version; `keenwatch rollback` can set one")
    return number


def get_commit_time(db: sqlite3.Connection, number: int) -> float:
    return float(db.execute("SELECT time FROM versions WHERE number = ?", [number]).fetchone()[0])


def _find_current_version(db: sqlite3.Connection) -> int | None:
    rows = db.execute("SELECT number FROM state JOIN versions ON number = current").fetchall()
    return rows[0][0] if len(rows) == 1 else None


def _set_current_version(db: sqlite3.Connection, number: int) -> None:
    db.execute("DELETE FROM state")
    db.execute("INSERT INTO state VALUES (?)", [number])


def read_verified(directory: ModelDirectory, db: sqlite3.Connection, number: int) -> bytes:
    (sha256,) = db.execute("SELECT sha256 FROM versions WHERE number = ?", [number]).fetchone()
    content = directory.read_version(number, sha256)
    if not content or _compute_digest(content) != sha256:
        raise CorruptVersionError(file=directory.name, version=number)
    return content


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
