"""Skips the parts of logs that a model has learned, or that were rolled back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from keenwatch.items import Batch
from keenwatch.operations.log_identity import PrefixIndex, complete_prefix
from keenwatch.readers import Logs
from keenwatch.readers.files import decode_path
from keenwatch.store.versions import LearnedLog
from keenwatch.text import format_count

MAX_CONTEXT_BYTES = 64 << 20  # Of the learned rotations that are read again before a new one.

_LEARNED, _ROLLED_BACK = "already learned", "rolled back"


@dataclass
class _FilePlan:
    """What to skip of a file, and what reading it found."""

    is_skipped: bool = False
    ranges: Sequence[tuple[int, int]] = ()  # Of the lines to skip.
    reason: str = _LEARNED
    record: LearnedLog | None = None
    last_line: int = 0
    item_count: int = 0
    new_count: int = 0


class LogDeduplicator:
    """Yields the new batches. A log that was renamed, compressed or appended to is recognised.

    `learned` is in order of age. A log is new again if `labelling` is not empty and differs from
    the one that it last had. One in `rolled_back` is also new if its file is named explicitly.
    `records` receives the logs that are read.
    """

    def __init__(
        self, logs: Logs, learned: list[LearnedLog], rolled_back: list[LearnedLog], labelling: str
    ) -> None:
        self._logs, self._labelling = logs, labelling
        self._learned, self._rolled_back = PrefixIndex(learned), PrefixIndex(rolled_back)
        self._has_rolled_back = bool(rolled_back)
        self._file_statuses = {log.file_status for log in learned if not log.skipped_line}
        self._earlier_digests = {log.sha256 for log in learned}
        self.records: list[LearnedLog] = []
        self._skipped: Counter[tuple[str, bool]] = Counter()  # By reason, and if the whole file.

    def __iter__(self) -> Iterator[Batch]:
        for files in self._logs.groups:
            plans = {decode_path(file): self._plan_file(file) for file in files}
            first = next((i for i, plan in enumerate(plans.values()) if not plan.is_skipped), None)
            if first is not None:
                yield from self._read_new_rows(files[_find_context_start(files, first) :], plans)
            for file, plan in zip(files, plans.values(), strict=True):
                self._record_file(file, plan, is_rotated=len(files) > 1)

    def list_notes(self) -> list[str]:
        notes = []
        for reason in (_LEARNED, _ROLLED_BACK):
            counts = (
                ("", self._skipped[reason, True]),
                ("the start of ", self._skipped[reason, False]),
            )
            if skipped := [text + format_count(count, "file") for text, count in counts if count]:
                notes.append(f"Skipped as {reason}: {' and '.join(skipped)}.")
                if reason == _ROLLED_BACK:
                    notes.append("To learn a rolled-back log again, name its file or give --label.")
        return notes

    def _plan_file(self, file: str) -> _FilePlan:
        status = _read_file_status(file)
        if status in self._file_statuses and not self._labelling:
            return _FilePlan(is_skipped=True)
        if not (status and (identified := self._learned.identify_file(file))):
            return _FilePlan()  # A pipe can be read only once, and the reader reports a bad file.
        identity, matches = identified
        # A log grows between blocks. Within one block, a file that extends another is distinct.
        learned = self._match_labelling(
            log
            for log in matches
            if log.size == identity.size or log.sha256 in self._earlier_digests
        )
        rolled_back = self._find_rolled_back(file)
        plan = _FilePlan(ranges=merge_line_ranges([*learned, *rolled_back]))
        skipped_line = 0
        if plan.ranges != merge_line_ranges(learned):
            plan.reason, skipped_line = _ROLLED_BACK, max(log.line for log in rolled_back)
        is_whole = any(log.size == identity.size for log in (*learned, *rolled_back))
        plan.is_skipped = is_whole and len(plan.ranges) == 1 and plan.ranges[0][0] == 0
        if not plan.is_skipped:
            plan.record = LearnedLog(
                **vars(identity),
                file_status=status,
                labelling=self._labelling,
                skipped_line=skipped_line,
            )
        elif plan.reason == _LEARNED:  # The new status avoids reading it again.
            longest = max(learned, key=lambda log: log.size)
            plan.record = replace(longest, file_status=status, skipped_line=0)
        return plan

    def _read_new_rows(self, files: list[str], plans: dict[str, _FilePlan]) -> Iterator[Batch]:
        for batch in self._logs.read_group(files):
            for rows in batch.rows.partition_by("source") if len(files) > 1 else [batch.rows]:
                if not (plan := plans[rows["source"][0]]).is_skipped:
                    plan.last_line = max(plan.last_line, int(rows["line"].to_numpy().max()))
                    new_rows = rows.filter(~match_line_ranges(plan.ranges)) if plan.ranges else rows
                    plan.item_count += len(rows)
                    plan.new_count += len(new_rows)
                    yield batch.with_rows(new_rows)

    def _record_file(self, file: str, plan: _FilePlan, *, is_rotated: bool) -> None:
        if plan.is_skipped or plan.new_count < plan.item_count:
            self._skipped[plan.reason, not plan.new_count] += 1
        if plan.record and plan.is_skipped:
            self._add_record(plan.record)
        elif plan.record and plan.item_count:
            is_single = plan.item_count == 1 and not is_rotated
            self._add_record(
                complete_prefix(plan.record, file, plan.last_line, is_single=is_single)
            )

    def _find_rolled_back(self, file: str) -> list[LearnedLog]:
        if not self._has_rolled_back or self._logs.is_explicit(file):
            return []
        identified = self._rolled_back.identify_file(file)
        return self._match_labelling(identified[1]) if identified else []

    def _match_labelling(self, logs: Iterable[LearnedLog]) -> list[LearnedLog]:
        logs = list(logs)
        latest = {log.sha256: log.labelling for log in logs}
        return [log for log in logs if self._labelling in ("", latest[log.sha256])]

    def _add_record(self, log: LearnedLog) -> None:
        self.records.append(log)
        self._learned.add_prefix(log)
        if not log.skipped_line:
            self._file_statuses.add(log.file_status)


def merge_line_ranges(logs: Iterable[LearnedLog]) -> list[tuple[int, int]]:
    """Return the lines that prefixes of one log cover, as ranges that exclude their start."""
    ranges: list[tuple[int, int]] = []
    for start, end in sorted((log.skipped_line, log.line) for log in logs):
        if ranges and start <= ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(ranges[-1][1], end)
        else:
            ranges.append((start, end))
    return ranges


def match_line_ranges(ranges: Sequence[tuple[int, int]]) -> pl.Expr:
    return pl.any_horizontal(pl.col("line").is_between(*each, closed="right") for each in ranges)


def _find_context_start(files: list[str], index: int) -> int:
    """Return the index of the first file to read for the processes of `files[index]`."""
    total_bytes = 0
    while index and total_bytes < MAX_CONTEXT_BYTES:
        index -= 1
        with suppress(OSError):
            total_bytes += Path(files[index]).stat().st_size
    return index


def _read_file_status(file: str) -> str | None:
    try:
        status = Path(file).stat() if file != "-" and Path(file).is_file() else None
    except OSError:
        return None
    return status and f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
