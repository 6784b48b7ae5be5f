"""The model directory: a SQLite database, and a safetensors file for each version.

A version's file is written and synced first. The version exists once the database commits the row
that names it, so a crash at any point leaves the model as before or as after. A migration
replaces a file by staging one under its checksum, committing that checksum, and then renaming it.
"""

import fcntl
import os
import re
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from keenwatch.errors import (
    CorruptDatabaseError,
    ModelAccessError,
    ModelBusyError,
    ModelError,
    ModelNotFoundError,
    UnsafeDirectoryError,
)
from keenwatch.store.database import open_current_format, open_transaction
from keenwatch.store.serialization import DECODING_ERRORS, VALIDATION_ERRORS

DATABASE = "keenwatch.db"
VERSIONS = "versions"
WATCH_LOCK = "watch.lock"
MAX_VERIFIED_BYTES = 32 << 20  # A larger database would take too long to read at each start.

_FILES = [WATCH_LOCK, *(DATABASE + suffix for suffix in ("", "-journal", "-wal", "-shm"))]
_SUPER_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_LOCK_POLL_SECONDS = 0.05
_WATCH_LOCK_TIMEOUT_SECONDS = 1.0  # `is_watched` and a killed watcher each hold it briefly.
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class ModelDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.name = str(self.path)  # For the `file` of errors.

    def has_model(self) -> bool:
        """Return whether a version was ever committed here."""
        with self.translate_errors():
            was_created = (self.path / VERSIONS).exists()  # It is created after the tables.
            if not os.path.lexists(self.path / DATABASE):
                if self.list_versions():
                    raise CorruptDatabaseError(file=self.name, reason=f"{DATABASE} is missing")
                return False
            self._validate_entries()
            with open_transaction(self.path / DATABASE, write=False) as (db, format_version):
                if format_version and db.execute("SELECT 1 FROM versions").fetchone():
                    return True
            # The first `learn` may have been killed.
            if self.list_versions() <= {1} if format_version else not was_created:
                return False
        raise CorruptDatabaseError(file=self.name, reason="it has been emptied")

    def require_model(self) -> None:
        if not self.has_model():
            raise ModelNotFoundError(file=self.name)

    def read_format(self) -> int:
        with self.translate_errors(), open_transaction(self.path / DATABASE, write=False) as result:
            return result[1]

    def verify_database(self) -> None:
        """Check all pages and column types. A query notices damage only in the pages it reads."""
        with self.open_transaction() as db:
            is_small = (self.path / DATABASE).stat().st_size <= MAX_VERIFIED_BYTES
            if is_small and db.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
                raise CorruptDatabaseError(file=self.name, reason="it is damaged")

    def create_layout(self) -> None:
        """Create what is missing, private regardless of the umask. Requires `lock_for_writing`."""
        if self.has_model():
            return
        with self.translate_errors():
            self.path.chmod(0o700)
            self._touch_file(DATABASE)
            (self.path / DATABASE).chmod(0o600)
            with open_current_format(self.path / DATABASE, self, write=True):
                pass
            (self.path / VERSIONS).mkdir(0o700, exist_ok=True)
            (self.path / VERSIONS).chmod(0o700)
            self._transfer_ownership(self.path / VERSIONS)

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a consistent view of the database, whose changes commit together at the end."""
        with self.translate_errors():
            self._validate_entries() if write else self.require_model()
            with open_current_format(self.path / DATABASE, self, write=write) as db:
                if write:
                    self._install_staged_versions(db)
                yield db
                status = self.path.stat()  # An archive or a copy may have widened the permissions.
                if write and status.st_mode & 0o077 and os.geteuid() in (0, status.st_uid):
                    self.path.chmod(status.st_mode & 0o700)

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Wait to be the model's only writer. A first block that fails leaves nothing behind."""
        with self.translate_errors():
            created = [path for path in (self.path, *self.path.parents) if not path.exists()]
            descriptor = self._acquire_lock()
        try:
            with self.translate_errors():
                if self.has_model():
                    self.verify_database()
                is_new = not (self.path / DATABASE).exists()
                if is_new and any(self.path.iterdir()):
                    message = "holds other files; a new model needs a directory of its own"
                    raise UnsafeDirectoryError(message, self.name)
            try:
                yield
            finally:
                if is_new:
                    self._remove_if_unused(created)
        finally:
            os.close(descriptor)

    def wait_for_writer(self, timeout_seconds: float) -> None:
        """Return once no command is changing the model, or raise `ModelBusyError`."""
        self.require_model()
        message = "another command is changing the model; try again when it has finished"
        with self._lock_file(self.path, fcntl.LOCK_SH, timeout_seconds, message):
            pass

    @contextmanager
    def lock_for_watching(self) -> Iterator[None]:
        """Be the model's only watcher. The kernel releases the lock however the process ends."""
        self.require_model()
        with self.translate_errors():
            self._touch_file(WATCH_LOCK)
        lock, message = (
            self.path / WATCH_LOCK,
            "is already being watched; give one `watch` all paths",
        )
        with self._lock_file(lock, fcntl.LOCK_EX, _WATCH_LOCK_TIMEOUT_SECONDS, message):
            yield

    def is_watched(self) -> bool:
        if not (self.path / WATCH_LOCK).exists():
            return False
        with (
            suppress(ModelBusyError),
            self._lock_file(self.path / WATCH_LOCK, fcntl.LOCK_SH, 0, ""),
        ):
            return False
        return True

    def get_version_path(self, version: int) -> Path:
        return self.path / VERSIONS / f"{version:06}.safetensors"

    def read_version(self, version: int, sha256: str = "") -> bytes | None:
        """Return a version's file, or None if it is missing or not a regular file."""
        with self.open_version(version, sha256) or nullcontext() as stream:
            return stream.read() if stream else None

    def open_version(self, version: int, sha256: str) -> BinaryIO | None:
        """Like `read_version`, but return a stream that the caller closes."""
        for file in (self._get_staged_path(version, sha256), self.get_version_path(version)):
            with suppress(FileNotFoundError):  # A writer may rename the staged file.
                if file.is_file() and not file.is_symlink():
                    return file.open("rb")
        return None

    def write_version(self, version: int, content: bytes) -> None:
        self._write_file(self.get_version_path(version), content)

    def stage_version(self, version: int, sha256: str, content: bytes) -> None:
        """Write a file that replaces the version's once the database has committed `sha256`."""
        self._write_file(self._get_staged_path(version, sha256), content)

    def _get_staged_path(self, version: int, sha256: str) -> Path:
        checksum = sha256 if re.fullmatch("[0-9a-f]{64}", str(sha256)) else "none"
        return self.get_version_path(version).with_suffix(f".{checksum}.staged")

    def _install_staged_versions(self, db: sqlite3.Connection) -> None:
        """Finish a committed migration, and delete what an uncommitted one staged."""
        if staged_files := set((self.path / VERSIONS).glob("*.staged")):
            digests = dict(db.execute("SELECT number, sha256 FROM versions"))
            for version in self.list_versions():
                if (file := self._get_staged_path(version, digests.get(version, ""))).exists():
                    file.replace(self.get_version_path(version))
            for file in staged_files:
                file.unlink(missing_ok=True)
            self._sync_directories()

    def _write_file(self, file: Path, content: bytes) -> None:
        file.unlink(missing_ok=True)  # Left by a killed process, or a link to another file.
        with self._create_file(file) as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        self._sync_directories()

    def _sync_directories(self) -> None:
        for directory in (self.path / VERSIONS, self.path):
            descriptor = os.open(directory, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def prune_versions(self, kept: Iterable[int]) -> None:
        """Delete the other versions' files. A failed deletion is retried by the next call."""
        for version in self.list_versions() - set(kept):
            with suppress(OSError):
                self.get_version_path(version).unlink()

    def list_versions(self) -> set[int]:
        files = (self.path / VERSIONS).glob("*.safetensors")
        return {int(file.stem) for file in files if file.stem.isdecimal()}

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the failures of the file system, SQLite and the decoders as `ModelError`."""
        try:
            yield
        except OSError as error:
            raise ModelAccessError(f"cannot be used: {error.strerror}", self.name) from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            is_corrupt = code in _CORRUPTION_CODES or isinstance(error, sqlite3.IntegrityError)
            error_class = CorruptDatabaseError if is_corrupt else ModelAccessError
            raise error_class(f"its database cannot be used: {error}", self.name) from error
        except DECODING_ERRORS as error:
            raise CorruptDatabaseError(file=self.name, reason="a row is damaged") from error

    @contextmanager
    def decode_checkpoint(self) -> Iterator[None]:
        """Raise `CorruptDatabaseError` if the stored state of `watch` cannot be restored."""
        try:
            yield
        except VALIDATION_ERRORS as error:
            raise CorruptDatabaseError(file=self.name, reason="a checkpoint is damaged") from error

    @contextmanager
    def _lock_file(
        self, path: Path, mode: int, timeout_seconds: float, busy_message: str
    ) -> Iterator[None]:
        with self.translate_errors():
            descriptor, deadline = os.open(path, os.O_RDONLY), time.monotonic() + timeout_seconds
        try:
            while not _try_lock(descriptor, mode):
                if time.monotonic() >= deadline:
                    raise ModelBusyError(busy_message, self.name)
                time.sleep(_LOCK_POLL_SECONDS)
            yield
        finally:
            os.close(descriptor)

    def _acquire_lock(self) -> int:
        while True:
            if self.path.exists() and not self.path.is_dir():
                message = "is a file, but the model's directory comes first"
                raise ModelNotFoundError(message, self.name)
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:  # Otherwise a failed first block removed it.
                return descriptor
            os.close(descriptor)

    def _touch_file(self, name: str) -> None:
        with suppress(FileExistsError), self._create_file(self.path / name):
            pass

    @contextmanager
    def _create_file(self, file: Path) -> Iterator[BinaryIO]:
        with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            os.fchmod(stream.fileno(), 0o600)
            self._transfer_ownership(stream.fileno())
            yield stream

    def _transfer_ownership(self, entry: int | Path) -> None:
        """What root creates in another user's model would otherwise lock that user out."""
        owner = self.path.stat()
        if os.geteuid() == 0 != owner.st_uid:
            os.chown(entry, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(entry, int))

    def _remove_if_unused(self, created: list[Path]) -> None:
        with suppress(OSError, ModelError):  # The original error is the one to report.
            if not self.has_model():
                shutil.rmtree(self.path / VERSIONS, ignore_errors=True)
                (self.path / DATABASE).unlink(missing_ok=True)
                for directory in created:
                    directory.rmdir()

    def _validate_entries(self) -> None:
        """No entry may lead out of the directory, or block the process that opens it."""
        expected_types = {VERSIONS: stat.S_ISDIR, **dict.fromkeys(_FILES, stat.S_ISREG)}
        for name, has_type in expected_types.items():
            with suppress(FileNotFoundError):
                if not has_type((self.path / name).lstat().st_mode):
                    raise UnsafeDirectoryError(f"{name} is a link or a special file", self.name)
        # A journal with this trailer names another file, which SQLite deletes during recovery.
        with suppress(FileNotFoundError), (self.path / f"{DATABASE}-journal").open("rb") as journal:
            journal.seek(max(journal.seek(0, os.SEEK_END) - len(_SUPER_JOURNAL_MAGIC), 0))
            if journal.read(len(_SUPER_JOURNAL_MAGIC)) == _SUPER_JOURNAL_MAGIC:
                message = "its database cannot be used: its journal names another file"
                raise UnsafeDirectoryError(message, self.name)


def _try_lock(descriptor: int, mode: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        return True
    return False
