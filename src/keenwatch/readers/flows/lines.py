"""A chunk's lines, kept in one buffer so that Polars can parse any subset of them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, IndexArray
from keenwatch.readers.format import split_lines


@dataclass(frozen=True)
class Lines:
    """Newline-terminated lines, with their line numbers."""

    data: bytes
    ends: IndexArray  # The offset after each newline.
    numbers: IndexArray

    @classmethod
    def from_bytes(cls, data: bytes, first_line: int) -> "Lines":
        if data and not data.endswith(b"\n"):
            data += b"\n"
        if b"\r" in data:  # Python's csv module doubles it on Windows, without `newline=""`.
            data = data.replace(b"\r\r\n", b"\r\n")
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        return cls(data, ends, np.arange(first_line, first_line + len(ends)))

    def filter(self, mask: BoolArray) -> "Lines":
        if mask.all():
            return self
        bounds = np.concatenate([[0], self.ends])
        runs = bounds[np.flatnonzero(np.diff(mask, prepend=False, append=False))].reshape(-1, 2)
        data = b"".join([self.data[start:end] for start, end in runs.tolist()])
        return Lines(data, np.cumsum(np.diff(bounds)[mask]), self.numbers[mask])

    def to_series(self) -> pl.Series:
        return split_lines(self.data)

    def find_nonblank(self, blank_pattern: str = r"\s*") -> list[int]:
        """Return the numbers of the lines that do not match `blank_pattern`."""
        if not self.data:
            return []
        is_blank = self.to_series().str.contains(f"^({blank_pattern})$")
        return pl.Series(self.numbers).filter(~is_blank).to_list()
