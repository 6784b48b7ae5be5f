"""The current files of the watched paths, and the log to which each file belongs."""

import math
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from keenwatch.readers.files import walk_directory
from keenwatch.readers.rotation import find_log_name
from keenwatch.readers.tail.archive import DAY_FACTOR, Archive
from keenwatch.readers.tail.checkpoints import RotationCutoffs

RECENT_DAY_COUNT = 2  # A log that was opened before midnight is archived after it.


@dataclass(frozen=True)
class Entry:
    path: str
    status: os.stat_result
    watched_path: str  # The argument through which the file was found.
    is_explicit: bool = False  # The file is a watched path, or a rotation of one.
    is_selected: bool = True  # If False, it is read only if it is a renamed file with a checkpoint.
    log: str | None = None  # Of an archived file. Otherwise `find_log_name` gives it.


class Listing:
    """Rotations up to a cutoff are older than the first run, or were read long ago.

    `cutoffs` has an mtime for each watched file, and a timestamp for each archive. If an earlier
    run stored no such cutoff, its `last_input_times` by path determine one.
    """

    def __init__(
        self, paths: list[str], cutoffs: RotationCutoffs, last_input_times: Mapping[str, float]
    ) -> None:
        self._paths = paths
        self.cutoffs = RotationCutoffs(dict(cutoffs.mtimes_ns), dict(cutoffs.archive_times))
        self._archives: dict[str, Archive] = {}
        self._pending_times: dict[str, int] = {}
        for path in paths:  # Sets `cutoffs` before the first commit.
            if not os.path.isdir(path):  # noqa: PTH112
                list(self._list_rotations(path))
            if archive := Archive.from_watched_path(path):
                self._archives[path] = archive
                if archive.key not in self.cutoffs.archive_times:
                    newest = archive.find_newest(last_input_times.get(path, math.inf))
                    self.cutoffs.archive_times[archive.key] = newest

    def advance_cutoffs(self) -> None:
        """Once the last listing is read, keep only each archive's newest days in later ones."""
        self.cutoffs.archive_times.update(self._pending_times)

    def __iter__(self) -> Iterator[Entry]:
        for path in self._paths:
            if path in self._archives:
                yield from self._list_archive(path, self._archives[path])
            if os.path.isdir(path):  # noqa: PTH112  Unlike `Path.is_dir`, it never raises.
                # A directory is yielded only if it cannot be listed; reading it reports the cause.
                for name, status in _get_statuses(walk_directory(path)):
                    yield Entry(name, status, path, is_explicit=name == path)
            else:
                yield from self._list_rotations(path)

    def _list_archive(self, path: str, archive: Archive) -> Iterator[Entry]:
        cutoff, days = self.cutoffs.archive_times[archive.key], archive.list_days()
        midnights = [midnight for midnight in days if midnight + DAY_FACTOR - 1 > cutoff]
        if len(midnights) > RECENT_DAY_COUNT:
            self._pending_times[archive.key] = midnights[-RECENT_DAY_COUNT - 1] + DAY_FACTOR - 1
        for midnight in midnights:
            times = {file: time for time, file in archive.list_files(midnight, days[midnight])}
            for file, status in _get_file_statuses(times).items():
                is_new = times[file] > cutoff
                yield Entry(
                    file,
                    status,
                    path,
                    is_new and bool(archive.log_name),
                    is_new,
                    archive.get_log(file),
                )

    def _list_rotations(self, path: str) -> Iterator[Entry]:
        directory, name = os.path.split(path)
        stem, prefix, names = name.partition(".")[0], path.removesuffix(name), []
        with suppress(OSError):  # The directory may be created later.
            names = [e.name for e in os.scandir(directory or ".") if e.name.startswith(stem)]
        siblings = _get_file_statuses(prefix + n for n in sorted(names, reverse=True) if n != name)
        rotated = {other for other in siblings if find_log_name(other, [path]) == path}
        newest = max((siblings[other].st_mtime_ns for other in rotated), default=0)
        cutoff = self.cutoffs.mtimes_ns.setdefault(os.path.realpath(path), newest)
        for other, status in sorted(siblings.items(), key=lambda pair: pair[1].st_mtime_ns):
            is_new_rotation = other in rotated and status.st_mtime_ns > cutoff
            yield Entry(other, status, path, is_new_rotation, is_new_rotation)
        for status in _get_file_statuses([path]).values():
            yield Entry(path, status, path, is_explicit=True)


def _get_statuses(paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path in list(paths):
        with suppress(OSError):  # The file was just rotated, or does not exist yet.
            yield path, os.stat(path)  # noqa: PTH116  Building a Path costs more than the call.


def _get_file_statuses(paths: Iterable[str]) -> dict[str, os.stat_result]:
    return {path: status for path, status in _get_statuses(paths) if stat.S_ISREG(status.st_mode)}
