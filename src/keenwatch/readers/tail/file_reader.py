"""Reads by offset from a plain or encoded file, which stays readable after it is unlinked."""

import io
import os
from contextlib import suppress

from keenwatch.readers.decoding import GZIP_MAGIC, MAGIC_BYTES, DecodingReader, is_encoded

_SKIP_BYTES = 1 << 20


class FileReader:
    """Offsets count from the first non-zero byte.

    A writer without `O_APPEND` leaves a hole of zeros where its log was truncated.
    """

    def __init__(self, path: str) -> None:
        self._file = io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        self.is_encoded, self._origin = False, 0
        self._buffer_offset, self._buffer = 0, b""  # The last bytes decompressed, for rereading.

    @property
    def is_complete(self) -> bool:
        """Whether the end that was reached is final, as it is for intact compressed data."""
        return self.is_encoded and self._decoder.is_compressed and not self._decoder.is_truncated

    @property
    def is_truncated(self) -> bool:
        return self.is_encoded and self._decoder.is_truncated

    def get_status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def reset(self) -> None:
        """Discard what is cached, after the file has changed."""
        self._magic = os.pread(self._file.fileno(), MAGIC_BYTES, 0)
        self.is_encoded, self._origin = is_encoded(self._magic), 0
        if self.is_encoded:
            self._rewind()
        else:
            with suppress(OSError):  # The file is empty, or is one hole.
                self._origin = os.lseek(self._file.fileno(), 0, os.SEEK_DATA)
        while (block := self.read(0, 1 << 16)).startswith(b"\0"):
            self._origin += len(block) - len(block.lstrip(b"\0"))

    def read(self, offset: int, size: int) -> bytes:
        offset += self._origin
        if not self.is_encoded:
            return os.pread(self._file.fileno(), size, offset)
        if offset < self._buffer_offset:
            self._rewind()
        while (end := self._buffer_offset + len(self._buffer)) < offset:
            self._buffer_offset, self._buffer = end, self._stream.read(_SKIP_BYTES)
            if not self._buffer:
                return b""
        self._buffer_offset, self._buffer = offset, self._buffer[offset - self._buffer_offset :]
        self._buffer += self._stream.read(max(size - len(self._buffer), 0))
        return self._buffer[:size]

    def is_gzip_end(self, offset: int) -> bool:
        """Compare `offset` with the length in the gzip trailer, which avoids decompression."""
        if not self._magic.startswith(GZIP_MAGIC):
            return False
        trailer = os.pread(self._file.fileno(), 4, max(self.get_status().st_size - 4, 0))
        return int.from_bytes(trailer, "little") == (self._origin + offset) % (1 << 32)

    def get_offset(self, file_size: int) -> int:
        """Return the offset at which a plain file of `file_size` bytes ends."""
        return file_size - self._origin

    def estimate_remaining_bytes(self, offset: int) -> int:
        consumed = self._file.tell() if self.is_encoded else self._origin + offset
        return max(self.get_status().st_size - consumed, 0)

    def _rewind(self) -> None:
        self._file.seek(0)
        self._decoder = DecodingReader(self._file, self._magic)
        self._stream = io.BufferedReader(self._decoder)
        self._buffer_offset, self._buffer = 0, b""
