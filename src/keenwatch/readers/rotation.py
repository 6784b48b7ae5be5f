"""Rotated logs: which files belong to one, and how they are parsed as one stream."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from keenwatch.errors import InputError
from keenwatch.items import Batch
from keenwatch.readers.decoding import COMPRESSED_SUFFIX
from keenwatch.readers.errors import copy_error
from keenwatch.readers.files import open_log
from keenwatch.readers.format import concatenate_batches
from keenwatch.readers.position import Position
from keenwatch.readers.step import FORMATS, Step, advance, detect_format
from keenwatch.readers.traces import single_trace, strace
from keenwatch.readers.traces.segments import MAX_ITEM_LINES

_DETECTION_BYTES = 1 << 14
# It starts with a year, an epoch time or a time of day, unlike an IPv4 address. It is longer than
# any PID, which strace also uses as a suffix.
_DATE = r"[-._](?=[0-9]{4}|[0-9]{2}:|[0-9_-]{8}[-_][0-9]{2}[._][0-9]{2}[._])[0-9][-0-9_T:.]{7,}"
_ROTATED = re.compile(
    rf"(.+?)(?:(\.[0-9]{{1,3}})|({_DATE})(\.log|\.json)?)?(?:{COMPRESSED_SUFFIX})?", re.DOTALL
)
_STRACE_PID = re.compile(r"^(?:\[pid +)?[0-9]+[] <]", re.MULTILINE)


def find_log_name(path: str, known_logs: Container[str]) -> str:
    """Return the path that a file had before rotation added a number, a date or `.gz`."""
    directory, name = os.path.split(path)
    stem, number, _, suffix = _split_name(name)
    log = os.path.join(directory, stem + suffix)  # noqa: PTH118  It keeps a leading `./`.
    if number and not (log in known_logs or log.endswith((".log", ".json")) or os.path.exists(log)):  # noqa: PTH110
        return log + number  # The suffix is a part number, or a PID from strace.
    return log


def group_rotations(files: Sequence[str], format: str | None) -> list[list[str]]:
    """Group the files of each log whose items span files, oldest first. Others stay single."""
    by_log: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        by_log[find_log_name(file, ())].append(file)
    groups: dict[str, list[str]] = {}
    other_names: set[str] = set()  # Zeek's archive repeats a few names in many directories.
    for log, members in by_log.items():
        if len(members) > 1 and (name := Path(log).name) not in other_names:
            group = _select_rotations(sorted(members, key=_get_age_key), format)
            groups |= dict.fromkeys(group or (), group or [])
            if group is None:
                other_names.add(name)
    result: list[list[str]] = []
    grouped: set[str] = set()
    for file in files:
        if file not in grouped:
            result.append(groups.get(file, [file]))
            grouped.update(groups.get(file, ()))
    return result


class RotatedLog:
    """Parses consecutive files as one. An item belongs to the file in which it starts."""

    def __init__(self, log: str, format: str | None, protocol_records: bool = False) -> None:
        self._advance = partial(advance, protocol_records=protocol_records)
        self._log, self._position = log, Position(format=format)
        self._first_lines: dict[str, int] = {}  # By source.
        self._pending: Batch | None = None

    @property
    def format(self) -> str | None:
        return self._position.format

    def advance(self, source: str, data: bytes, position: Position, *, last: bool) -> Step:
        """Like `step.advance`, but the end of a file closes no item."""
        shift = self._first_lines.setdefault(source, self._position.line) - 1
        if last and data and not data.endswith(b"\n"):
            data += b"\n"
        try:
            step = self._advance(
                self._log, data, replace(self._position, offset=position.offset), idle=last
            )
        except InputError as error:
            raise copy_error(error, source, error.line and max(error.line - shift, 1)) from error
        self._position, line = step.position, step.first_unreadable_line
        batch = self._release_items(step.batch, step.position.line - MAX_ITEM_LINES)
        return replace(
            step,
            batch=batch,
            protocol_batches=tuple(map(self._locate_rows, step.protocol_batches)),
            first_unreadable_line=line and max(line - shift, 1),
        )

    def close(self) -> list[Batch]:
        """Return the remaining process events and items."""
        step = self._advance(self._log, b"", replace(self._position, offset=1), last=True)
        items = self._release_items(step.batch, step.position.line + 1)
        return [*map(self._locate_rows, step.protocol_batches), *filter(None, [items])]

    def _locate_rows(self, batch: Batch) -> Batch:
        """Convert lines of the whole log to files and their lines."""
        first_lines = pl.Series(self._first_lines.values())
        indices = first_lines.search_sorted(batch.rows["line"], "right") - 1
        return batch.with_rows(
            batch.rows.with_columns(
                source=pl.Series(list(self._first_lines)).gather(indices),
                line=pl.col("line") - first_lines.gather(indices) + 1,
            )
        )

    def _release_items(self, batch: Batch | None, closed_line: int) -> Batch | None:
        """Items before `closed_line` are complete. A file's items wait for all earlier files'."""
        if not (batches := [each for each in (self._pending, batch) if each]):
            return None
        batch, first_lines = concatenate_batches(batches), pl.Series(self._first_lines.values())
        indices = first_lines.search_sorted(batch.rows["line"], "right") - 1
        is_ready = first_lines.gather(indices) <= max(closed_line, 1)
        self._pending = batch.with_rows(batch.rows.filter(~is_ready))
        rows = self._locate_rows(batch).rows
        return batch.with_rows(
            rows.filter(is_ready).sort(indices.filter(is_ready), maintain_order=True)
        )


def _split_name(name: str) -> tuple[str, str, str, str]:
    """Return the stem, the rotation number, the date, and the extension after the date."""
    match = _ROTATED.fullmatch(name)
    stem, number, date, suffix = match.groups("") if match else (name, "", "", "")
    return stem, number, date, suffix


def _get_age_key(file: str) -> tuple[bool, str, int]:
    _, number, date, _ = _split_name(Path(file).name)
    return not date, date, -int(number[1:] or -1)


def _select_rotations(files: list[str], format: str | None) -> list[str] | None:
    """Return the files that are to be joined, or None if they have a format of single records."""
    heads = {file: head for file in files[:1] if (head := _read_head(file, format))}
    if heads and not FORMATS[heads[files[0]][0]].idle_timeout_seconds:
        return None
    heads |= {file: head for file in files[1:] if (head := _read_head(file, format))}
    names, keys = {name for name, _ in heads.values()}, list(map(_get_age_key, files))
    if len(heads) < 2 or len(names) > 1 or len(set(keys)) < len(keys):
        return []
    name, newest_head = [*heads.values()][-1]
    # `strace -ff` numbers a file for each process, and writes no PIDs.
    is_per_process = name == strace.FORMAT.name and not _STRACE_PID.search(newest_head)
    if name == single_trace.FORMAT.name or (is_per_process and keys[-1][2] <= 0):
        return []
    return list(heads) if FORMATS[name].idle_timeout_seconds else None


def _read_head(file: str, format: str | None) -> tuple[str, str] | None:
    """Return the format and the first lines of a regular file, if it is a text log."""
    with suppress(InputError, OSError):
        if Path(file).is_file() and format in (None, *FORMATS):
            with open_log(file) as stream:
                head = (stream.read(_DETECTION_BYTES) + stream.readline(_DETECTION_BYTES)).decode(
                    "utf-8-sig", "replace"
                )
            return (format or detect_format(head).name, head) if head.strip() else None
    return None
