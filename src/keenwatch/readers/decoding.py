"""Decompression and conversion from UTF-16, both selected by a file's first bytes."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

GZIP_MAGIC = b"\x1f\x8b"
MAGIC_BYTES = 10  # The prefix that `is_encoded` needs.
COMPRESSED_SUFFIX = r"\.(?:gz|zst|xz|bz2)"  # A regular expression.

_BASE_LIMIT_BYTES = 32 << 20
_MAX_RATIO = 500  # Real logs reach a compression ratio of about 60, and gzip's maximum is 1,030.
DECOMPRESSION_LIMIT_MESSAGE = (
    f"it expands past the limit of {_BASE_LIMIT_BYTES >> 20} MiB plus {_MAX_RATIO} times its size"
)

_BLOCK_BYTES = 1 << 17
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    GZIP_MAGIC: gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,  # pzstd starts with a skippable frame.
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
}


def is_encoded(head: bytes) -> bool:
    """Return whether a file that starts with `head` needs a `DecodingReader`."""
    return head.startswith(_UTF16_MARKS) or _find_decompressor(head) is not None


def get_decompression_limit(compressed_bytes: int) -> int:
    return _BASE_LIMIT_BYTES + _MAX_RATIO * compressed_bytes


def _find_decompressor(head: bytes) -> Callable[[Any], Any] | None:
    return next((_DECOMPRESSORS[magic] for magic in _DECOMPRESSORS if re.match(magic, head)), None)


class _CountingReader:
    """Counts the bytes read, because a pipe does not support `tell`."""

    def __init__(self, stream: io.BufferedReader | io.FileIO) -> None:
        self._stream, self.byte_count = stream, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.byte_count += len(data)
        return data


class DecodingReader(io.RawIOBase):
    """Decodes up to the first corruption. Past the decompression limit it raises OSError.

    `head` is the start of `stream`, and has not been consumed.
    """

    def __init__(self, stream: io.BufferedReader | io.FileIO, head: bytes) -> None:
        self._input, self._output_bytes = _CountingReader(stream), 0
        decompress = _find_decompressor(head)
        self.is_compressed, self.is_truncated = decompress is not None, False
        source = decompress(self._input) if decompress else stream
        self._read: Callable[[int], bytes] = getattr(source, "read1", source.read)
        self._text_decoder: codecs.IncrementalDecoder | None = None
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending and (block := self._read_block()):
            if self._text_decoder:
                block = self._text_decoder.decode(block).encode()
            self._pending = memoryview(block)
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size

    def _read_block(self) -> bytes:
        try:
            block = b"" if self.is_truncated else self._read(_BLOCK_BYTES)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if getattr(error, "errno", None):  # gzip and bz2 report corruption without an errno.
                raise
            self.is_truncated = True
            return b""
        if not self._output_bytes and block.startswith(_UTF16_MARKS):
            self._text_decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
        self._output_bytes += len(block)
        limit = get_decompression_limit(self._input.byte_count)
        if self.is_compressed and self._output_bytes > limit:
            advice = "if you trust it, decompress it first"
            raise OSError(errno.EFBIG, f"{DECOMPRESSION_LIMIT_MESSAGE}; {advice}")
        return block
