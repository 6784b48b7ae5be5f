"""One growing file, resumed from the checkpoint that matches its content."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from keenwatch.errors import InputError
from keenwatch.readers.files import convert_os_error, decode_path
from keenwatch.readers.format import HEAD_BYTES
from keenwatch.readers.rotation import find_log_name
from keenwatch.readers.step import MAX_LINE_BYTES
from keenwatch.readers.tail import checkpoints
from keenwatch.readers.tail.checkpoints import CheckpointIndex, FileCheckpoint, HeadChecksums
from keenwatch.readers.tail.decoder import Decoder, ReadResult
from keenwatch.readers.tail.file_reader import FileReader
from keenwatch.readers.tail.listing import Entry

CHUNK_BYTES = 4 << 20
CTIME_RESOLUTION_SECONDS = 0.1  # A write within this time of the last may leave the ctime as it is.


@dataclass(eq=False)
class TailedFile:
    """The in-memory state of an inode. It is not stored, and is verified after each change."""

    entry: Entry
    index: CheckpointIndex
    decoder: Decoder
    reader: FileReader | None = None
    checkpoint_id: int | None = None
    is_partial: bool = False  # Its compressed data is cut off.
    read_signature: tuple[int, ...] | None = None  # The signature when nothing was left to read.
    rejection: InputError | None = None
    rejected_start: tuple[HeadChecksums, int] | None = None

    @property
    def lag_bytes(self) -> int:
        if not (self.reader and self.checkpoint_id):
            return 0
        return self.reader.estimate_remaining_bytes(self.index.by_id[self.checkpoint_id].offset)

    @property
    def log(self) -> str:
        return self.entry.log or find_log_name(self.entry.path, self.decoder.logs)

    def get_status(self) -> os.stat_result:
        return self.reader.get_status() if self.reader else self.entry.status

    def has_changed(self) -> bool:
        return self.read_signature != _get_signature(self.get_status())

    def close(self) -> None:
        if self.reader:
            self.reader.close()
        self.reader = None

    def is_open_at(self, checkpoint: FileCheckpoint) -> bool:
        """Return whether the file is open and still has the last bytes read for `checkpoint`."""
        if not self.reader or self.checkpoint_id != checkpoint.id:
            return False
        tail = _read_tail(self.reader, checkpoint.offset)
        return checkpoints.compute_digest(tail) == checkpoint.tail_digest

    def read(
        self, open_files: list["TailedFile"], max_size: int | None = None
    ) -> Iterator[ReadResult]:
        """Read to the current end, or a plain file only within its first `max_size` bytes.

        `open_files` are the other open, uncompressed files.
        """
        signature = None
        try:
            reader = self.reader = self.reader or FileReader(self.entry.path)
            status = reader.get_status()
            if not os.path.samestat(status, self.entry.status):
                self.close()  # It was rotated after it was listed.
                return
            is_limited = max_size is not None and status.st_size > max_size
            if abs(time.time() - status.st_ctime) > CTIME_RESOLUTION_SECONDS and not is_limited:
                signature = _get_signature(status)
            reader.reset()
            head = checkpoints.compute_head(reader.read(0, 1 << 16))
            head = head or checkpoints.compute_head(_read_lines(reader, 0)[1])
            # A rejected file is retried if its head changes, or if it doubles while it is small.
            start = head, min(status.st_size, HEAD_BYTES).bit_length()
            if start != self.rejected_start:
                self.checkpoint_id, self.rejection, self.rejected_start = None, None, None
                matches = self.index.find_by_head(head) if head else []
                if reader.is_encoded and any(f.is_open_at(m) for m in matches for f in open_files):
                    return  # This copy may be incomplete, and the original is still open.
                if head:
                    yield from self._read_chunks(reader, head, matches, max_size)
                self.is_partial = reader.is_truncated
                self.rejected_start = start if self.rejection else None
        except FileNotFoundError:
            return
        except OSError as error:
            self.rejection = convert_os_error(error, decode_path(self.entry.path))
            self.close()
        self.read_signature = signature

    def _read_chunks(
        self,
        reader: FileReader,
        head: HeadChecksums,
        candidates: list[FileCheckpoint],
        max_size: int | None,
    ) -> Iterator[ReadResult]:
        match, may_have_more = _match_checkpoint(reader, candidates)
        self.checkpoint_id = match.id if match else None
        if not (may_have_more and (match or self.entry.is_selected)):
            return
        checkpoint = match or self.index.create(self.log, decode_path(self.entry.path))
        log, source = checkpoint.log, checkpoint.source
        # Stopping at the current end keeps a fast writer from starving the other files.
        end = checkpoint.offset + reader.estimate_remaining_bytes(checkpoint.offset)
        while checkpoint.offset < end or reader.is_encoded:
            tail, lines = _read_lines(reader, checkpoint.offset)
            if max_size is not None and not reader.is_encoded:
                max_bytes = max(reader.get_offset(max_size) - checkpoint.offset, 0)
                if len(lines) > max_bytes:
                    lines = lines[: lines.rfind(b"\n", 0, max_bytes) + 1]
            digest = checkpoints.compute_digest(tail)
            if not lines or (checkpoint.offset and digest != checkpoint.tail_digest):
                return  # The file has no complete line, or was just truncated.
            if not checkpoint.offset and not self._start_file(head, log, source, lines):
                return
            terminated = lines if lines.endswith(b"\n") else lines + b"\n"
            mtime = reader.get_status().st_mtime
            result = self.decoder.read(log, source, terminated, checkpoint.line, mtime)
            checkpoint = self.index.advance(checkpoint, tail, lines, result.line_count)
            self.checkpoint_id = checkpoint.id
            yield result

    def _start_file(self, head: HeadChecksums, log: str, source: str, lines: bytes) -> bool:
        if any(old != new for old, new in zip(head, checkpoints.compute_head(lines), strict=False)):
            return False  # The file was just truncated.
        try:
            return self.decoder.start_file(log, source, lines)
        except InputError as error:
            self.rejection = error
            return False


def _match_checkpoint(
    reader: FileReader, candidates: list[FileCheckpoint]
) -> tuple[FileCheckpoint | None, bool]:
    """Return the file's checkpoint, if it has one, and whether there may be more to read."""
    past_end = None
    for checkpoint in candidates:
        if reader.is_encoded and reader.is_gzip_end(checkpoint.offset):
            return checkpoint, False
        tail = _read_tail(reader, checkpoint.offset)
        if checkpoints.compute_digest(tail) == checkpoint.tail_digest:
            return checkpoint, True
        if len(tail) < min(checkpoint.offset, checkpoints.TAIL_BYTES):
            past_end = checkpoint  # The file is an earlier copy, or a copy in progress.
    return past_end, past_end is None


def _read_tail(reader: FileReader, offset: int) -> bytes:
    size = min(offset, checkpoints.TAIL_BYTES)
    return reader.read(offset - size, size)


def _read_lines(reader: FileReader, offset: int) -> tuple[bytes, bytes]:
    """Return the tail before `offset` and the complete lines after it, from a single read."""
    start = min(offset, checkpoints.TAIL_BYTES)
    chunk_bytes = CHUNK_BYTES if offset else min(CHUNK_BYTES, 2 * HEAD_BYTES)  # For detection.
    for size in (chunk_bytes, MAX_LINE_BYTES + 1):
        data = reader.read(offset - start, start + size)
        is_at_end = len(data) < start + size
        end = len(data) if is_at_end and reader.is_complete else data.rfind(b"\n", start) + 1
        if end or is_at_end:
            return data[:start], data[start:end]
    return data[:start], data[start:]  # `advance` rejects a line this long, so it is skipped.


def _get_signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
