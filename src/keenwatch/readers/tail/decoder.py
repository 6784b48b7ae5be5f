"""Parsing of complete lines. Parser state belongs to a log, and outlives each of its files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from keenwatch.errors import InputError, InvalidArgumentError
from keenwatch.items import Batch
from keenwatch.readers import flows
from keenwatch.readers.errors import MalformedRecordError, UnsupportedLogError, copy_error
from keenwatch.readers.files import decode_path as decode_path
from keenwatch.readers.flows.table import is_header_only
from keenwatch.readers.format import HEAD_BYTES, decode_head
from keenwatch.readers.hosts import fill_host
from keenwatch.readers.position import Position
from keenwatch.readers.source_selection import BatchValidator
from keenwatch.readers.step import FORMATS, Step, advance
from keenwatch.readers.tail.checkpoints import LogState

MAX_IDLE_LOGS = 200  # The idle logs whose process lineage is retained.


@dataclass(frozen=True)
class ReadResult:
    """The result of one read of a log."""

    batch: Batch | None = None
    skipped_count: int = 0  # Of records.
    error: InputError | None = None  # Why they were skipped, or why the log cannot be read.
    line_count: int = 0
    watched_path: str | None = None  # The argument through which the lines came. None for a flush.
    #: From the same lines as `batch`, and to be processed before it. One checkpoint covers both.
    protocol_batches: tuple[Batch, ...] = ()


class Decoder:
    def __init__(
        self,
        logs: dict[str, LogState],
        format: str | None,
        accept: BatchValidator,
        protocol_records: bool,
    ):
        if format is not None and format not in FORMATS:
            message = f"cannot follow {format!r}; choose from {', '.join(FORMATS)}"
            raise InvalidArgumentError(message, format=format)
        self.logs, self._format, self._validate = logs, format, accept
        self._advance = partial(advance, protocol_records=protocol_records)
        self.dirty_logs: set[str] = set()
        self.find_host: Callable[[str], str | None] = lambda _: None  # Of a log.

    def start_file(self, log: str, source: str, lines: bytes) -> bool:
        """Detect a new file's format. Return False if more lines are needed; raise to reject it.

        The file inherits the state of the log's previous file if items span files in its format,
        or if truncation has removed its header.
        """
        previous = self.logs[log].position if log in self.logs else None
        has_full_head = len(lines) >= HEAD_BYTES
        lines = lines[: lines.find(b"\n", HEAD_BYTES) + 1 or None]
        if any(lines.startswith(format.magic) for format in flows.BINARY_FORMATS.values()):
            message = "Parquet files and captures cannot be followed; scan them"
            raise UnsupportedLogError(message, source)
        rejection, format = None, None
        try:
            step = self._try_parse(source, lines, Position(format=self._format))
            if step.batches or step.unreadable_count or has_full_head:
                format = step.position.format
        except InputError as error:
            rejection = error
        if previous and format == previous.format and _get_idle_timeout(previous):
            return True
        if previous and not (format and step.batches):
            with suppress(InputError):
                if self._try_parse(source, lines, previous).batches:
                    return True
        if rejection and lines.strip() and not is_header_only(decode_head(lines)):
            raise rejection
        if format:
            self._update_log(log, LogState(Position(format=format)))
        return format is not None

    def read(self, log: str, source: str, lines: bytes, line: int, mtime: float) -> ReadResult:
        """Parse `lines`, which start at `line` of a file that was last written at `mtime`."""
        position = self.logs[log].position
        spans_files = bool(_get_idle_timeout(position))
        position = position if spans_files else replace(position, line=line)
        try:
            step = self._advance(source, lines, position, idle=True)
        except InputError as error:
            line_count = lines.count(b"\n")
            return ReadResult(None, line_count, copy_error(error, source, line), line_count)
        write_time = mtime if spans_files else None
        self._update_log(log, LogState(step.position, position.line - line, write_time))
        result = self._build_result(log, source, step)
        return replace(result, line_count=step.position.line - position.line)

    def flush(self, log: str) -> ReadResult:
        """Close the log's open items. Reading can continue afterwards."""
        step = self._advance(decode_path(log), b"", self.logs[log].position, last=True)
        self._update_log(log, LogState(step.position, self.logs[log].line_shift))
        return self._build_result(log, decode_path(log), step)

    def flush_idle_logs(self, now: float) -> Iterator[ReadResult]:
        """Apply each format's idle timeout in wall-clock time, and evict the oldest lineage."""
        for name, log in list(self.logs.items()):
            write_time = log.last_write_time
            if write_time is not None and now - write_time > _get_idle_timeout(log.position):
                yield self.flush(name)
        if self.dirty_logs:
            idle_logs = [(name, log) for name, log in self.logs.items() if log.has_idle_tables]
            for name, log in idle_logs[:-MAX_IDLE_LOGS]:
                position = replace(log.position, state=replace(log.position.state, tables={}))
                self._update_log(name, replace(log, position=position))

    def prune_logs(self, retained: set[str]) -> None:
        for name in self.logs.keys() - retained:
            del self.logs[name]
            self.dirty_logs.add(name)

    def _try_parse(self, source: str, lines: bytes, position: Position) -> Step:
        step = self._advance(source, lines, position, last=True)
        accepted, rejection = self._filter_batches(step.batches)
        if rejection and not accepted:
            raise rejection
        return step

    def _filter_batches(self, batches: list[Batch]) -> tuple[list[Batch], InputError | None]:
        """Return the valid batches, and why the last of the others was rejected."""
        accepted, rejection = [], None
        for batch in batches:
            try:
                self._validate(batch)
                accepted.append(batch)
            except InputError as error:
                rejection = error
        return accepted, rejection

    def _update_log(self, name: str, log: LogState) -> None:
        self.logs.pop(name, None)  # Keeps `logs` in order of last update.
        self.logs[name] = log
        self.dirty_logs.add(name)

    def _build_result(self, log: str, source: str, step: Step) -> ReadResult:
        shift, error = self.logs[log].line_shift, None
        if line := step.first_unreadable_line:
            message = f"cannot be read as {step.position.format}"
            error = MalformedRecordError(message, source, max(line - shift, 1))
        batches = [fill_host(each, lambda: self.find_host(log)) for each in step.batches]
        if shift:  # An item that started in an earlier file gets line 1.
            lines = (pl.col("line") - shift).clip(1)
            batches = [each.with_rows(each.rows.with_columns(lines)) for each in batches]
        batch = batches[-1] if step.batch else None
        accepted, rejection = self._filter_batches(batches)
        return ReadResult(
            next((each for each in accepted if each is batch), None),
            step.unreadable_count + sum(map(len, batches)) - sum(map(len, accepted)),
            rejection or error,
            protocol_batches=tuple(each for each in accepted if each is not batch),
        )


def _get_idle_timeout(position: Position) -> float:
    """Return the timeout in seconds, or 0 if the format's items do not span records."""
    return FORMATS[position.format].idle_timeout_seconds or 0 if position.format else 0
