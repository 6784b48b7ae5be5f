"""The stored progress of tailing. A file is identified by its content, never by name or inode."""

import hashlib
import zlib
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

import msgspec

from keenwatch.readers import migrations
from keenwatch.readers.position import Position
from keenwatch.readers.serialization import decode_record, encode_record
from keenwatch.records import Record

HEAD_LINES = 32  # Zeek's header, which all its logs share, has eight lines.
TAIL_BYTES = 1024
MAX_ABSENT_FILES = 1000  # The checkpoints retained for files that are no longer listed.

# The keys in the store. The first two are prefixes.
FILE_KEY, LOG_KEY, CUTOFFS_KEY, LIVE_KEY = "file ", "log ", "since", "live"

HeadChecksums = tuple[int, ...]


class FileCheckpoint(Record):
    """A file with this head, and with this digest of the bytes before `offset`, resumes there."""

    id: int = msgspec.field(name="id")
    log: str = msgspec.field(name="log")  # All rotations of a file belong to one log.
    source: str = msgspec.field(name="source")  # The path at which the file was first found.
    offset: int = msgspec.field(name="offset", default=0)
    line: int = msgspec.field(name="line", default=1)
    head: HeadChecksums = msgspec.field(name="head_checksums", default=())
    tail_digest: str = msgspec.field(name="tail_digest", default="")


class RotationCutoffs(Record):
    mtimes_ns: dict[str, int] = msgspec.field(name="mtimes_ns")  # See `Listing`.
    archive_times: dict[str, int] = msgspec.field(name="archive_times", default_factory=dict)


class LiveFiles(Record):
    """The checkpoints of the files that were not yet rotated, by watched path."""

    ids: dict[str, list[int]] = msgspec.field(name="ids")


class _LogRecord(Record):
    log: str = msgspec.field(name="log")
    line_shift: int = msgspec.field(name="line_shift")
    last_write_time: float | None = msgspec.field(name="last_write_time")


@dataclass(frozen=True)
class LogState:
    position: Position  # If items span files, its line count continues across them.
    line_shift: int = 0  # The log's line number minus that in its latest file.
    last_write_time: float | None = None  # Set while items may be open.

    @property
    def has_idle_tables(self) -> bool:
        return not self.last_write_time and bool(self.position.state.tables)

    def to_bytes(self, name: str) -> bytes:
        record = _LogRecord(name, self.line_shift, self.last_write_time)
        return encode_record(record) + self.position.to_bytes()


def decode_checkpoints(
    saved: Mapping[str, bytes],
) -> tuple["CheckpointIndex", dict[str, LogState], RotationCutoffs, LiveFiles]:
    """Return the file checkpoints, the log states, the rotation cutoffs and the live files."""
    files, logs, cutoffs, live = [], {}, RotationCutoffs({}), LiveFiles({})
    for key, value in saved.items():
        line, _, payload = value.partition(b"\n")
        if key.startswith(FILE_KEY):
            files.append(decode_record(line, FileCheckpoint, migrations.upgrade_file_checkpoint))
        elif key.startswith(LOG_KEY):
            log = decode_record(line, _LogRecord, migrations.upgrade_log_checkpoint)
            position = Position.from_bytes(payload)
            logs[log.log] = LogState(position, log.line_shift, log.last_write_time)
        elif key == CUTOFFS_KEY:
            upgrade = migrations.upgrade_rotation_cutoffs
            cutoffs = decode_record(line, RotationCutoffs, upgrade)
        elif key == LIVE_KEY:
            live = decode_record(line, LiveFiles, dict)
    return CheckpointIndex(files), logs, cutoffs, live


def compute_head(data: bytes, previous: HeadChecksums = ()) -> HeadChecksums:
    """Extend `previous` with the running CRC-32 after each line, up to `HEAD_LINES` in total."""
    head, start = list(previous), 0
    while len(head) < HEAD_LINES and (end := data.find(b"\n", start) + 1):
        head.append(zlib.crc32(data[start:end], head[-1] if head else 0))
        start = end
    return tuple(head)


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class CheckpointIndex:
    """File checkpoints by id and by head."""

    def __init__(self, checkpoints: Iterable[FileCheckpoint]) -> None:
        self.by_id = {each.id: each for each in sorted(checkpoints, key=lambda each: each.id)}
        self.dirty_ids: set[int] = set()
        self._by_head: dict[HeadChecksums, list[FileCheckpoint]] = {}
        for checkpoint in self.by_id.values():
            self._by_head.setdefault(checkpoint.head, []).append(checkpoint)

    def create(self, log: str, source: str) -> FileCheckpoint:
        """Return a checkpoint at offset 0. It is indexed by its first `advance`."""
        return FileCheckpoint(next(reversed(self.by_id), 0) + 1, log, source)

    def find_by_head(self, head: HeadChecksums) -> list[FileCheckpoint]:
        """Return those whose head is a prefix or an extension of `head`, largest offset first."""
        prefixes = (head[:length] for length in range(1, len(head) + 1))
        matches = [match for prefix in prefixes for match in self._by_head.get(prefix, ())]
        if len(head) < HEAD_LINES:
            longer = (each for each in self.by_id.values() if len(each.head) > len(head))
            matches += [each for each in longer if each.head[len(head) - 1] == head[-1]]
        return sorted(matches, key=lambda match: -match.offset)

    def advance(
        self, old: FileCheckpoint, preceding: bytes, data: bytes, line_count: int
    ) -> FileCheckpoint:
        """Move a checkpoint past `data`, which follows the bytes `preceding`."""
        if old.id in self.by_id:
            self._remove_head(old)
        offset, line = old.offset + len(data), old.line + line_count
        digest = compute_digest((preceding + data[-TAIL_BYTES:])[-TAIL_BYTES:])
        head = compute_head(data, old.head)
        new = FileCheckpoint(old.id, old.log, old.source, offset, line, head, digest)
        self.by_id[new.id] = new
        self._by_head.setdefault(head, []).append(new)
        self.dirty_ids.add(new.id)
        return new

    def evict_absent(self, present_ids: Container[int | None]) -> bool:
        """Drop the oldest checkpoints of absent files. Return whether any was dropped."""
        evicted_ids = [id for id in self.by_id if id not in present_ids][:-MAX_ABSENT_FILES]
        for id in evicted_ids:
            self._remove_head(self.by_id.pop(id))
        self.dirty_ids.update(evicted_ids)
        return bool(evicted_ids)

    def _remove_head(self, checkpoint: FileCheckpoint) -> None:
        self._by_head[checkpoint.head].remove(checkpoint)
        if not self._by_head[checkpoint.head]:
            del self._by_head[checkpoint.head]
