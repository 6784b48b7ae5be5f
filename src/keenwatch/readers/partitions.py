"""Partitions of consecutive log files, which a worker on another machine can read."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import polars as pl

from keenwatch.errors import InputError
from keenwatch.items import Batch
from keenwatch.readers.decoding import COMPRESSED_SUFFIX
from keenwatch.readers.files import STDIN, decode_path
from keenwatch.readers.logs import Logs

PARTITION_BYTES = 64 << 20  # Of uncompressed text, as are the next two.
MAX_REMOTE_FILE_BYTES = 256 << 20  # A partition's results are sent as one message.
FILE_OVERHEAD_BYTES = 1 << 17  # The text that takes as long to read as a file takes to open.
COMPRESSION_RATIO = 8  # Assumed for compressed files and Parquet.

REASON_TOO_LARGE = "it is too large for one task"
REASON_NOT_VISIBLE = "a worker does not see the same file"
REASON_STREAM = "it is not a regular file"

T = TypeVar("T")


@dataclass(frozen=True)
class PartitionFile:
    name: str  # As results show it.
    path: str  # Absolute, because a worker has its own working directory.
    signature: tuple[int, int] | None  # Size and mtime. None unless it is a readable regular file.
    host: str | None  # It depends on the files of other partitions.

    @property
    def estimated_bytes(self) -> int:
        is_compressed = re.search(rf"({COMPRESSED_SUFFIX}|\.parquet)$", self.name)
        ratio = COMPRESSION_RATIO if is_compressed else 1
        return FILE_OVERHEAD_BYTES + (self.signature[0] * ratio if self.signature else 0)

    def is_visible(self) -> bool:
        """Compare the signature too, because each machine has its own /var/log."""
        return _get_signature(self.path) == self.signature


@dataclass
class ReadReport:
    """The problems that a worker found in a partition."""

    rejected_groups: list[list[str]] = field(
        default_factory=list
    )  # They had no usable first batch.
    warnings: dict[str, str] = field(default_factory=dict)
    unreadable_counts: dict[str, int] = field(default_factory=dict)

    def merge_into(self, logs: Logs) -> bool:
        """Add the problems to `logs`. Return False if `logs` would not skip a rejected file."""
        try:
            if any(next(logs.read_group(files), None) for files in self.rejected_groups):
                return False
        except InputError:
            return False
        logs.warnings |= self.warnings
        logs.unreadable_counts.update(self.unreadable_counts)
        return True


@dataclass(frozen=True)
class Partition:
    groups: list[list[PartitionFile]]  # See `Logs.groups`.
    format: str | None
    protocol_records: bool = False

    @property
    def files(self) -> list[PartitionFile]:
        return [file for group in self.groups for file in group]

    @property
    def local_only_reason(self) -> str | None:
        """Why the partition cannot be sent to a worker, if it cannot."""
        return _find_local_only_reason(self.groups[0])

    def read(self, conform: Callable[[Batch], T], report: ReadReport) -> Iterator[T]:
        """On a worker, yield the results of `conform` for the files that it accepts."""
        paths = [file.path for file in self.files]
        logs = Logs(paths, self.format, protocol_records=self.protocol_records)
        logs.hosts = {file.path: file.host for file in self.files if file.host}
        for group in self.groups:
            has_rows = False
            names = {decode_path(file.path): decode_path(file.name) for file in group}
            try:
                for batch in logs.read_group([file.path for file in group]):
                    rows = batch.rows.with_columns(pl.col("source").replace(names))
                    yield conform(batch.with_rows(rows))
                    has_rows = True
            except InputError:
                # If only one kind of a file is rejected, `merge_into` leaves it to the client.
                if has_rows and not self.protocol_records:
                    raise
                report.rejected_groups.append([file.name for file in group])
            for file in group:
                if has_rows and file.path in logs.warnings:
                    report.warnings[file.name] = logs.warnings[file.path]
                    report.unreadable_counts[file.name] = logs.unreadable_counts[file.path]

    def read_locally(self, logs: Logs) -> Iterable[Batch]:
        """On the client, read this partition of `logs`."""
        return logs.read_groups([file.name for file in group] for group in self.groups)


def partition_logs(logs: Logs) -> Iterator[Partition]:
    """Partition the groups in order. One that must stay local gets its own partition."""
    groups: list[list[PartitionFile]] = []
    total_bytes, is_local = 0, False
    for names in logs.groups:
        group = [_describe_file(name, logs.hosts.get(name)) for name in names]
        group_bytes = sum(file.estimated_bytes for file in group)
        was_local, is_local = is_local, bool(_find_local_only_reason(group))
        if groups and (total_bytes + group_bytes > PARTITION_BYTES or is_local or was_local):
            yield Partition(groups, logs.format, logs.protocol_records)
            groups, total_bytes = [], 0
        groups.append(group)
        total_bytes += group_bytes
    if groups:
        yield Partition(groups, logs.format, logs.protocol_records)


def _describe_file(name: str, host: str | None) -> PartitionFile:
    path = str(Path(name).absolute())
    return PartitionFile(name, path, None if name == STDIN else _get_signature(path), host)


def _find_local_only_reason(group: list[PartitionFile]) -> str | None:
    if not all(file.signature for file in group):
        return REASON_STREAM
    is_too_large = sum(file.estimated_bytes for file in group) > MAX_REMOTE_FILE_BYTES
    return REASON_TOO_LARGE if is_too_large else None


def _get_signature(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = Path(path).stat()
        if stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
            return status.st_size, status.st_mtime_ns
    return None
