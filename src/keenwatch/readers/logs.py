"""Files and directories as a lazy sequence of batches."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from keenwatch.errors import EmptyInputError, InputError, InvalidArgumentError, SchemaMismatchError
from keenwatch.items import Batch
from keenwatch.readers import flows
from keenwatch.readers.call_table import segment_call_rows
from keenwatch.readers.errors import CorruptFileError, copy_error
from keenwatch.readers.files import STDIN, decode_path, is_truncated, open_log, walk_directory
from keenwatch.readers.format import HEAD_BYTES, ParseResult, concatenate_batches
from keenwatch.readers.hosts import fill_host, infer_hosts
from keenwatch.readers.interleaving import Interleaver
from keenwatch.readers.ordering import parse_log_name, sort_by_period
from keenwatch.readers.position import Position
from keenwatch.readers.rotation import RotatedLog, find_log_name, group_rotations
from keenwatch.readers.source_selection import BatchValidator, select_source
from keenwatch.readers.step import FORMATS, Step, advance
from keenwatch.readers.traces import single_trace
from keenwatch.readers.traces.names import CALL_NUMBERS
from keenwatch.readers.traces.small_file_batching import build_batch, read_small_trace
from keenwatch.text import format_count

CHUNK_BYTES = 8 << 20
FORMAT_NAMES = (*FORMATS, *flows.BINARY_FORMATS)

_PROTOCOL_FORMATS = {"pcap", *(name for name in FORMATS if FORMATS[name].detect_protocol_log)}
_MAX_NOTES = 10  # For warnings, and again for skipped files.
_MIN_BATCH_ITEMS = 1000  # Smaller batches are merged, because each has a fixed cost downstream.
_TRUNCATED_DATA = "the compressed data is cut off or damaged"


def read(
    *paths: str | os.PathLike[str], format: str | None = None, protocol_records: bool = False
) -> "Logs":
    r"""Return the logs at `paths`, which are read when the result is iterated.

    Parameters
    ----------
    *paths : path
        Files, directories, or `-` for standard input.
    format : str, optional
        One of `FORMAT_NAMES`. By default each file's format is detected from its content.
    protocol_records : bool
        Whether to read DNS queries, sessions and open flows too. Each then comes before the
        flows of its directory that end after it.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "flows.csv"
    >>> _ = path.write_text("proto,bytes\ntcp,60\nudp,80\n")
    >>> [(batch.sensor, len(batch)) for batch in read(path)]
    [('table', 2)]
    """
    if invalid := [
        type(path).__name__ for path in paths if not isinstance(path, str | os.PathLike)
    ]:
        raise InvalidArgumentError(f"expected each path as an argument, not a {invalid[0]}")
    return Logs([os.fspath(path) for path in paths], format, protocol_records=protocol_records)


class Logs:
    """The result of `read`: non-empty batches in input order. Small files may share a batch.

    Attributes
    ----------
    files : list of str
        All files in reading order, with directories expanded.
    groups : list of list of str
        The same files. Those of one rotated trace log share a group, and are read as one.
    warnings : dict
        For each file that was read in part, what was lost.
    unreadable_counts : collections.Counter
        The number of unreadable records in each file that was read to its end.
    """

    def __init__(
        self, paths: list[str], format: str | None = None, *, protocol_records: bool = False
    ) -> None:
        if format is not None and format not in FORMAT_NAMES:
            message = f"unknown format {format!r}; choose from {', '.join(FORMAT_NAMES)}"
            raise InvalidArgumentError(message, format=format)
        self.format, self.protocol_records = format, protocol_records
        self.files: list[str] = []
        self._directories: dict[str, list[str]] = {}
        for path in paths:
            if path != STDIN and Path(path).is_dir():
                self._directories[path] = list(walk_directory(path))
                if not self._directories[path]:
                    raise EmptyInputError("the directory has no files", path)
            self.files += self._directories.get(path, [path])
        self.groups = group_rotations(self.files, format)
        if protocol_records:
            order = sort_by_period([group[0] for group in self.groups])
            self.groups = [self.groups[index] for index in order]
        self.files = list(chain.from_iterable(self.groups))
        self.warnings: dict[str, str] = {}
        self.unreadable_counts: Counter[str] = Counter()
        self._explicit_files = set(paths) - self._directories.keys()
        self._skipped_files: dict[str, InputError] = {}
        self._validate: BatchValidator = lambda _: None
        # Pairs of a kind and a sensor, only of formats with a fixed schema.
        self._valid_sources: set[tuple[str, str]] = set()

    def only(self, accept: BatchValidator | None) -> None:
        """Skip each file in a directory whose first batch makes `accept` raise an InputError.

        With None, as for a new model, a known sensor takes precedence over generic tables, and any
        other mixture raises `MixedLogsError`. A file that was named explicitly is never skipped.

        With `protocol_records`, `accept` receives a file's first batch of each kind. A rejected
        kind is left out with a warning, and the file is skipped if no kind is accepted.
        """
        self._validate = accept or select_source(self.read_first_batches())
        self._valid_sources = set()

    @cached_property
    def hosts(self) -> dict[str, str]:
        """The host of each file, as far as the directories name one."""
        return infer_hosts(self.files)

    def is_explicit(self, file: str) -> bool:
        """Return whether one of `self.files` was named, rather than found in a directory."""
        return file in self._explicit_files

    def __iter__(self) -> Iterator[Batch]:
        return self.read_groups(self.groups)

    def read_groups(self, groups: Iterable[list[str]]) -> Iterator[Batch]:
        """Read a subset of `self.groups`, merging consecutive small batches of one schema."""
        pending: list[Batch] = []
        item_count, pending_schema = 0, None
        for batch in self._read_unmerged(groups):
            schema = batch.kind, batch.sensor, batch.rows.columns, batch.rows.dtypes
            if pending and schema != pending_schema:
                yield concatenate_batches(pending)
                pending, item_count = [], 0
            pending.append(batch)
            item_count, pending_schema = item_count + len(batch), schema
            if item_count >= _MIN_BATCH_ITEMS:
                yield concatenate_batches(pending)
                pending, item_count = [], 0
        if pending:
            yield concatenate_batches(pending)

    def read_file(self, file: str) -> Iterator[Batch]:
        """Read one of `self.files`. An unusable file in a directory yields nothing."""
        return self.read_group([file])

    def read_group(self, files: list[str]) -> Iterator[Batch]:
        """Like `read_file`, for consecutive files of one of `self.groups`."""
        can_skip = self._explicit_files.isdisjoint(files)
        batches = self._read_rotations(files)
        try:
            for _, batch in self._filter_batches(files[0], batches) if can_skip else batches:
                can_skip = False
                yield fill_host(batch, lambda: self.hosts.get(files[0]))
        except InputError as error:
            if not can_skip:
                raise
            for file in files:
                self._skip_file(file, copy_error(error, file))

    def notes(self) -> list[str]:
        """Return one line for each loss so far, and one for each reason that files were skipped."""
        notes = [f"{file}: {warning}" for file, warning in self.warnings.items()]
        if (excess := len(notes) - _MAX_NOTES) > 0:
            notes[_MAX_NOTES:] = [f"{format_count(excess, 'more file')} had such damage"]
        by_cause: dict[str, list[InputError]] = {}
        for error in self._skipped_files.values():
            by_cause.setdefault(error.message.partition(";")[0], []).append(error)
        groups = list(by_cause.values())
        if len(groups) > _MAX_NOTES:
            groups[_MAX_NOTES:] = [list(chain(*groups[_MAX_NOTES:]))]
        return notes + [f"skipped {format_count(len(g), 'file')}, first {g[0]}" for g in groups]

    def _filter_batches(
        self, file: str, batches: Iterable[tuple[str | None, Batch]]
    ) -> Iterator[tuple[str | None, Batch]]:
        """Yield the batches of each kind whose first batch is valid. Raise if none is."""
        rejections: dict[str, InputError | None] = {}  # By kind.
        for format, batch in batches:
            if batch.kind not in rejections:
                rejections[batch.kind] = self._find_rejection(format, batch)
            if not rejections[batch.kind]:
                yield format, batch
            elif not (self.protocol_records and format in _PROTOCOL_FORMATS):
                break  # No other kind can follow.
        errors = {kind: error for kind, error in rejections.items() if error}
        if errors and len(errors) == len(rejections):
            raise next(iter(errors.values()))
        for kind, error in errors.items():
            warning = f"skipped its {kind.replace('_', ' ')}: {error.message}"
            self.warnings[file] = "; ".join(filter(None, [self.warnings.get(file), warning]))

    def _find_rejection(self, format: str | None, batch: Batch) -> InputError | None:
        if (batch.kind, batch.sensor) not in self._valid_sources:
            try:
                self._validate(batch)
            except InputError as error:
                return error
            if format in FORMATS and FORMATS[format].has_fixed_schema:
                self._valid_sources.add((batch.kind, batch.sensor))
        return None

    def _read_unmerged(self, groups: Iterable[list[str]]) -> Iterator[Batch]:
        traces: list[tuple[str, str]] = []
        allows_traces = self.format in (None, single_trace.FORMAT.name)
        interleaver = Interleaver()
        for file, *later_files in groups:
            is_valid = ("traces", CALL_NUMBERS) in self._valid_sources
            is_valid = is_valid and not self.is_explicit(file)
            if (
                text := read_small_trace(file)
                if allows_traces and is_valid and not later_files
                else None
            ):
                traces.append((file, text))
            if traces and (not text or len(traces) >= _MIN_BATCH_ITEMS):
                yield build_batch(traces)
                traces = []
            if not text:
                name = parse_log_name(file) if self.protocol_records else None
                batches = self.read_group([file, *later_files])
                if name and name.is_protocol_log:
                    yield from interleaver.add_protocol_log(batches)
                else:
                    yield from interleaver.merge_log(batches)
        yield from interleaver.merge_log([build_batch(traces)] if traces else [])

    def _skip_file(self, file: str, error: InputError) -> None:
        """Record the error, and raise if no file of some directory is left."""
        self.warnings.pop(file, None)
        skipped = self._skipped_files
        skipped[file] = error
        for directory, files in self._directories.items():
            if len(files) <= len(skipped) and all(file in skipped for file in files):
                errors = (skipped[file] for file in files)
                first = max(errors, key=lambda error: isinstance(error, SchemaMismatchError))
                message = f"no usable log among {format_count(len(files), 'file')}, first {first}"
                raise type(first)(message, directory, None, **first.details)

    def read_first_batches(self) -> Iterator[Batch]:
        """Yield the first flows or traces of each readable file in a directory."""
        for file in chain.from_iterable(self._directories.values()):
            with suppress(InputError):  # `read_file` reports it later.
                yield next(self._read_batches(file, HEAD_BYTES))[1]

    def _read_rotations(self, files: list[str]) -> Iterator[tuple[str | None, Batch]]:
        if len(files) == 1:
            yield from self._read_batches(files[0], CHUNK_BYTES, None, self.protocol_records)
            return
        log = RotatedLog(
            decode_path(find_log_name(files[-1], ())), self.format, self.protocol_records
        )
        results = chain.from_iterable(self._read_batches(f, CHUNK_BYTES, log) for f in files)
        has_items = False
        for result in results:
            has_items = True
            yield result
        remaining = log.close()
        yield from ((log.format, batch) for batch in remaining)
        if not (has_items or remaining):
            raise EmptyInputError("no usable record: it contains no calls", files[0])

    def _read_batches(
        self,
        file: str,
        chunk_bytes: int,
        log: RotatedLog | None = None,
        protocol_records: bool = False,
    ) -> Iterator[tuple[str | None, Batch]]:
        format, has_items, count, line, warnings = self.format, False, 0, None, []
        with open_log(file) as stream:
            for format, result in _parse_stream(
                decode_path(file), stream, self.format, chunk_bytes, log, protocol_records
            ):
                count, line = count + result.unreadable_count, line or result.first_unreadable_line
                if isinstance(result, ParseResult) and result.warning:
                    warnings.append(result.warning)
                for batch in filter(None, [*result.protocol_batches, result.batch]):
                    has_items = True
                    yield format, batch
            warnings = list(dict.fromkeys(warnings))  # A capture is read twice.
            if count:
                warnings.append(f"{format_count(count, 'unreadable record')}, first on line {line}")
            if is_truncated(stream):
                warnings.append(_TRUNCATED_DATA)
        if not (has_items or log):
            expected = (
                "flows, calls, DNS names or sessions" if protocol_records else "flows or calls"
            )
            reason = "; ".join(warnings) or f"it contains no {expected}"
            message = f"no usable record{f' as {format}' if format else ''}: {reason}"
            raise EmptyInputError(message, file, unreadable_count=count)
        if count:
            self.unreadable_counts[file] += count
        if warnings:
            self.warnings[file] = "; ".join(warnings)


def _parse_stream(
    source: str,
    stream: io.BufferedReader,
    format: str | None,
    chunk_bytes: int,
    log: RotatedLog | None,
    protocol_records: bool,
) -> Iterator[tuple[str | None, ParseResult | Step]]:
    """Yield the name of the format and the result of each chunk."""
    data = stream.read(HEAD_BYTES)
    for name, binary in flows.BINARY_FORMATS.items():
        if format == name or (not format and data.startswith(binary.magic)):
            results = segment_call_rows(source, binary.read(source, data, stream, protocol_records))
            yield from ((name, result) for result in results)
            return
    position, is_last = Position(format=format), len(data) < HEAD_BYTES
    parse = log.advance if log else partial(advance, protocol_records=protocol_records)
    while True:
        if not is_last:
            block = stream.read(chunk_bytes)
            is_last = len(block) < chunk_bytes
            # Ending on a newline saves a copy in `advance`.
            data = b"".join([data, block, b"" if is_last else stream.readline(HEAD_BYTES)])
        if is_last and is_truncated(stream):
            data = data[: data.rfind(b"\n") + 1]
            if not (data or position.offset):
                raise CorruptFileError(_TRUNCATED_DATA, source)
        step = parse(source, data, position, last=is_last)
        yield step.position.format, step
        if is_last:
            return
        data, position = data[step.position.offset - position.offset :], step.position
