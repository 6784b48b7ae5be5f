"""The interface of a text format: a chunk and a state in, a batch and the next state out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from keenwatch.items import DNS_QUERIES, OPEN_FLOWS, PROCESS_EVENTS, SESSIONS, Batch

HEAD_BYTES = 1 << 18  # The prefix of a source from which its format and schema are inferred.
PROTOCOL_KINDS = (DNS_QUERIES, SESSIONS, OPEN_FLOWS, PROCESS_EVENTS)  # In a chunk's order.


@dataclass(frozen=True)
class Chunk:
    """Complete lines of one source. Only the last chunk may be empty or lack its final newline."""

    source: str
    data: bytes
    first_line: int
    is_last: bool
    protocol_records: bool = False  # Whether to parse the records of `PROTOCOL_KINDS` too.


@dataclass(frozen=True)
class State:
    """What a parser carries from one chunk to the next.

    The keys and the tables' columns are stored, so changing one needs a step in `migrations`.
    """

    facts: dict[str, Any] = field(default_factory=dict)  # JSON values, such as the header.
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # Such as the open processes.
    #: Stored in place of the `facts` with the same keys, which may hold secrets.
    redacted_facts: dict[str, Any] = field(default_factory=dict, compare=False)

    def with_facts(self, **facts: object) -> "State":
        return State(self.facts | facts, self.tables, self.redacted_facts)

    def with_tables(self, **tables: pl.DataFrame) -> "State":
        return State(self.facts, self.tables | tables, self.redacted_facts)


@dataclass(frozen=True)
class ParseResult:
    """The items that a chunk completed, and its unreadable records."""

    batch: Batch | None
    state: State
    unreadable_count: int = 0
    first_unreadable_line: int | None = None
    warning: str | None = None  # What else was lost, such as the end of a capture.
    protocol_batches: tuple[Batch, ...] = ()  # At most one for each of `PROTOCOL_KINDS`.


@dataclass(frozen=True)
class Format:
    """A text format.

    Parameters
    ----------
    name : str
        The value of `--format`, and the key in stored positions.
    detect : callable
        Returns whether the head of a source is in this format.
    parse : callable
        Parses one chunk. Its results must not depend on where chunks end.
    idle_timeout_seconds : float, optional
        For a format whose items span records, the inactivity after which an item closes. Under
        `watch`, the state and line count of such a format continue across rotated files.
    has_fixed_schema : bool
        Whether all batches of a sensor have the same columns, so that one validation covers all.
    detect_protocol_log : callable, optional
        Only for a format that has protocol records. Like `detect`, when those are requested.
    """

    name: str
    detect: Callable[[str], bool]
    parse: Callable[[Chunk, State], ParseResult]
    idle_timeout_seconds: float | None = None
    has_fixed_schema: bool = False
    detect_protocol_log: Callable[[str], bool] | None = None


def concatenate_batches(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    if len(kinds := {batch.kind for batch in batches}) > 1:
        raise ValueError(f"batches must have one kind, not {sorted(kinds)}")
    frames = [batch.rows for batch in batches]
    if len({tuple(rows.columns) for rows in frames}) > 1:  # Concatenated logs can differ.
        shared = [name for name in frames[0].columns if all(name in rows for rows in frames)]
        frames = [rows.select(shared) for rows in frames]
    return batches[0].with_rows(pl.concat(frames, rechunk=True))


def merge_results(results: list[ParseResult], state: State) -> ParseResult:
    """Merge results of one source. Those with a `batch` must be consecutive."""
    batches = [result.batch for result in results if result.batch]
    count = sum(result.unreadable_count for result in results)
    line = min(filter(None, (result.first_unreadable_line for result in results)), default=None)
    batch = concatenate_batches(batches) if batches else None
    records = [each for result in results for each in result.protocol_batches]
    by_kind = ([each for each in records if each.kind == kind] for kind in PROTOCOL_KINDS)
    merged = tuple(_merge_by_line(parts) for parts in by_kind if parts)
    return ParseResult(batch, state, count, line, protocol_batches=merged)


def _merge_by_line(batches: list[Batch]) -> Batch:
    """TLS and HTTP records are parsed separately, and may alternate in a log."""
    batch = concatenate_batches(batches)
    return batch if batch.rows["line"].is_sorted() else batch.with_rows(batch.rows.sort("line"))


def decode_head(data: bytes) -> str:
    """Return the lines within `HEAD_BYTES`, so that detection is independent of the chunk size."""
    if len(data) >= HEAD_BYTES:
        data = data[: data.rfind(b"\n", 0, HEAD_BYTES) + 1 or HEAD_BYTES]
    return data.decode(errors="replace")


def get_magic_guard(data: bytes) -> bytes:
    """Return a blank line to prepend if Polars could mistake text such as `x^` for zlib data."""
    return b"\n" if data[:1] in b"x(\x1f" else b""


def split_lines(data: bytes) -> pl.Series:
    """Split at newlines only, replacing invalid UTF-8."""
    text = data if data.isascii() else data.decode(errors="replace").encode()
    guard = get_magic_guard(text)
    return pl.read_lines(guard + text, name="text").to_series()[len(guard) :]
