"""The reading order that puts protocol logs before the flow log of their period, by file name."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from keenwatch.readers.decoding import COMPRESSED_SUFFIX

_PROTOCOL_LOGS = ("conn_long", "open_conn", "open_ssl", "open_http", "dns", "ssl", "tls", "http")
_FLOW_LOGS = ("conn", "flow", "eve")
_LOG_NAME = re.compile(
    rf"(.*?[-_.])??(?:eve[-_.])?({'|'.join(_PROTOCOL_LOGS + _FLOW_LOGS)})(?![a-z]|-summary)"
    rf"(.*?)(?:{COMPRESSED_SUFFIX})?",
    re.DOTALL,
)
_TIME_OF_DAY = r"[0-9]{2}[-_:.][0-9]{2}[-_:.][0-9]{2}"
_TIME_RANGE = re.compile(rf"((?:.*[^0-9])?)({_TIME_OF_DAY})-({_TIME_OF_DAY})(?![0-9])")
_ROTATION_NUMBER = re.compile(r"\.(?:log|json)\.([0-9]{1,3})$")
# The first element of a `SortKey`, oldest first.
_DATED, _NUMBERED, _ACTIVE = range(3)

SortKey = tuple[int, ...]


@dataclass(frozen=True)
class LogName:
    """What the path of a flow log or a protocol log implies."""

    site: tuple[str, str]  # The directory, and any prefix of the file name.
    is_protocol_log: bool
    start: SortKey
    end: SortKey | None = None

    @property
    def is_active(self) -> bool:
        """Whether the name has no suffix of a rotation."""
        return self.start[0] == _ACTIVE


def parse_log_name(path: str) -> LogName | None:
    """Return None unless the file has a name that Zeek or Suricata gives to such logs.

    >>> name = parse_log_name("dns.15:00:00-16:00:00.log.gz")
    >>> name.is_protocol_log, name.start[1:], name.end[1:]
    (True, (15, 0, 0), (16, 0, 0))
    """
    return _parse_absolute_path(os.path.abspath(path))  # noqa: PTH100  It resolves no links.


def sort_by_period(paths: Sequence[str]) -> list[int]:
    """Return the indices of `paths` in reading order. Only protocol logs change their position.

    >>> sort_by_period(["conn.log.1", "conn.log", "dns.log.1", "dns.log"])
    [2, 0, 3, 1]
    """
    names = {index: name for index, path in enumerate(paths) if (name := parse_log_name(path))}
    flow_logs: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index in sorted(names, key=lambda index: names[index].start):
        if not names[index].is_protocol_log:
            flow_logs[names[index].site].append(index)
    # A key is an index in `paths`, -1 or 1 for before or after that file, and the start time.
    keys: list[tuple[int, int, SortKey]] = [(index, 0, ()) for index in range(len(paths))]
    first_indices: dict[tuple[str, str], int] = {}
    for index, name in names.items():
        if name.is_protocol_log:
            candidates = flow_logs[name.site] or [first_indices.setdefault(name.site, index)]
            position = _find_period(name, candidates, names) if flow_logs[name.site] else 0
            is_last = position == len(candidates)
            keys[index] = candidates[position - is_last], 1 if is_last else -1, name.start
    return sorted(range(len(paths)), key=keys.__getitem__)


def _find_period(name: LogName, flow_logs: list[int], names: dict[int, LogName]) -> int:
    """Return the position in `flow_logs` of the log that covers `name.start`, or else the next.

    Zeek opens each log at its first record, so the logs of one period may differ in their start.
    """
    position = bisect_right(flow_logs, name.start, key=lambda index: names[index].start)
    if not position:
        return 0
    latest = names[flow_logs[position - 1]]
    if latest.end and latest.end <= name.start:
        return position
    while position and names[flow_logs[position - 1]].start == latest.start:
        position -= 1
    return position


@lru_cache(maxsize=1 << 14)  # `Tailer` sorts its files in each poll.
def _parse_absolute_path(path: str) -> LogName | None:
    directory, name = os.path.split(path)
    if not (match := _LOG_NAME.fullmatch(name)):
        return None
    prefix, log, suffix = match.groups("")
    site, is_protocol_log = (directory, prefix), log in _PROTOCOL_LOGS
    if time_range := _TIME_RANGE.match(suffix):
        date, start, end = map(_find_numbers, time_range.groups())
        end = end if end >= start else (24, 0, 0)
        return LogName(site, is_protocol_log, (_DATED, *date, *start), (_DATED, *date, *end))
    if number := _ROTATION_NUMBER.search(suffix):
        return LogName(site, is_protocol_log, (_NUMBERED, -int(number[1])))
    numbers = _find_numbers(suffix)
    return LogName(site, is_protocol_log, (_DATED, *numbers) if numbers else (_ACTIVE,))


def _find_numbers(text: str) -> SortKey:
    return tuple(map(int, re.findall("[0-9]+", text)))
