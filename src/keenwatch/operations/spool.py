"""Frames that wait in an unnamed temporary file, so that their number does not bound memory."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager

import polars as pl

from keenwatch.errors import OutputError

MAX_MEMORY_BYTES = 32 << 20


class FrameSpool(AbstractContextManager["FrameSpool"]):
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self._sizes: list[int] = []

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add_frame(self, rows: pl.DataFrame) -> None:
        try:
            self._sizes.append(self._file.write(rows.write_ipc(None, compression="lz4").getvalue()))
        except OSError as error:
            message = f"a temporary file cannot be written: {error.strerror}; set TMPDIR"
            raise OutputError(message, tempfile.gettempdir()) from error

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self._file.seek(0)
        return (pl.read_ipc(self._file.read(size)) for size in self._sizes)
