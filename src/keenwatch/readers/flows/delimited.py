"""Parsing of delimited lines into columns.

Polars pads a short line, and lets an unmatched quote consume the following lines. Each line is
therefore validated first, on bit masks of 64 bytes a word, and Polars receives only valid lines.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, IndexArray
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.flows.table_schema import TableSchema
from keenwatch.readers.format import get_magic_guard

BitMask = Any  # An array of uint64, whose operators NumPy leaves untyped.


def partition_lines(lines: Lines, separator: str, width: int, quoted: bool) -> tuple[Lines, Lines]:
    """Return the lines that have `width` well-formed cells, and the other lines."""
    codes = np.frombuffer(lines.data, np.uint8)
    separators, is_valid = _pack_bits(codes == ord(separator)), np.ones(len(lines.ends), np.bool_)
    if quoted and b'"' in lines.data:
        is_valid, in_quotes = _validate_quotes(lines, separators)
        separators &= ~in_quotes
    is_valid &= _count_bits(separators, lines.ends) == width - 1
    return lines.filter(is_valid), lines.filter(~is_valid)


def read_columns(
    lines: Lines, separator: str, schema: TableSchema, quoted: bool, null: str | None = None
) -> pl.DataFrame:
    """Read the columns in `schema.dtypes`. If any number needs normalising, all stay strings."""
    if not schema.decimal_comma:
        with suppress(pl.exceptions.ComputeError):
            return read_csv(lines, separator, schema.names, schema.dtypes, quoted, null)
    strings = dict.fromkeys(schema.dtypes, pl.String())
    return read_csv(lines, separator, schema.names, strings, quoted, null)


def read_csv(
    lines: Lines,
    separator: str,
    names: list[str],
    dtypes: Mapping[str, pl.DataType],
    quoted: bool,
    null: str | None = None,
) -> pl.DataFrame:
    """Read the columns in `dtypes` from valid lines, and add `LINE_COLUMN`."""
    guard = get_magic_guard(lines.data)
    table = pl.scan_csv(
        guard + lines.data,
        skip_lines=len(guard),
        has_header=False,
        schema={
            name or f"unused {i}": dtypes.get(name, pl.String()) for i, name in enumerate(names)
        },
        separator=separator,
        quote_char='"' if quoted else None,
        null_values=null,
        encoding="utf8" if lines.data.isascii() else "utf8-lossy",
    )
    return table.select(*dtypes).collect().with_columns(pl.Series(LINE_COLUMN, lines.numbers))


def _validate_quotes(lines: Lines, separators: BitMask) -> tuple[BoolArray, BitMask]:
    """Return whether each line's quotes enclose entire cells, and the mask of quoted bytes."""
    codes, ends = np.frombuffer(lines.data, np.uint8), lines.ends
    quotes = _pack_bits(codes == ord('"'))
    is_balanced = _count_bits(quotes, ends) % 2 == 0
    # An unmatched quote is closed at the end of its line.
    in_quotes = _accumulate_parity(quotes | _set_bits(ends[~is_balanced] - 1, len(quotes)))
    boundaries = separators | quotes | _set_bits(ends - 1, len(quotes))
    misplaced = quotes & in_quotes & ~_shift_bits(boundaries, 1)
    if b"\r" in lines.data:
        before_newlines = _set_bits(np.maximum(ends - 2, 0), len(quotes))
        boundaries |= _pack_bits(codes == ord("\r")) & before_newlines
    misplaced |= _shift_bits(quotes & ~in_quotes, 0) & ~boundaries
    return is_balanced & (_count_bits(misplaced, ends) == 0), in_quotes


def _pack_bits(flags: BoolArray) -> BitMask:
    words, packed = np.zeros(len(flags) // 64 + 1, np.uint64), np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def _set_bits(indices: IndexArray, word_count: int) -> BitMask:
    words = np.zeros(word_count, np.uint64)
    np.bitwise_or.at(words, indices >> 6, np.uint64(1) << (indices & 63).astype(np.uint64))
    return words


def _shift_bits(bits: BitMask, first_bit: int) -> BitMask:
    """Move each bit to the next byte's position."""
    return (bits << 1) | np.concatenate([np.full(1, first_bit, np.uint64), bits[:-1] >> 63])


def _accumulate_parity(bits: BitMask) -> BitMask:
    """Return the prefix XOR of the bits."""
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits ^ (bits << shift)
    word_parity = bits >> 63
    return bits ^ -(np.bitwise_xor.accumulate(word_parity) ^ word_parity)


def _count_bits(bits: BitMask, ends: IndexArray) -> Any:
    """Return the number of set bits in each line."""
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int64)[ends >> 6]
    past_end = np.bitwise_count(bits[ends >> 6] >> (ends & 63).astype(np.uint64))
    return np.diff(through_word - past_end, prepend=0)
