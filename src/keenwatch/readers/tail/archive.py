"""Zeek's archive: `current/conn.log` becomes `2026-01-05/conn.09:00:00-10:00:00.log.gz` beside it.

Files are ordered by the time in their paths, because compression can change their mtimes.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

LIVE_DIRECTORY = "current"
DAY_FACTOR = 10**6  # A timestamp is the integer YYYYMMDDHHMMSS.

_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_OPEN_TIME = re.compile(r"\.(?:[0-9]{4}-[0-9]{2}-[0-9]{2}.)?([0-9]{2})\D([0-9]{2})\D([0-9]{2})")


@dataclass(frozen=True)
class Archive:
    """The dated directories in `root`, which receive the logs of `live_directory`."""

    root: Path
    live_directory: str
    log_name: str | None  # None for every log.

    @classmethod
    def from_watched_path(cls, path: str) -> Self | None:
        """`path` is `current` or a file in it, either by that name or in the spool it links to."""
        is_directory = Path(path).name == LIVE_DIRECTORY or os.path.isdir(path)  # noqa: PTH112
        directory, name = (path, None) if is_directory else os.path.split(path)
        if Path(directory).name == LIVE_DIRECTORY:
            return cls(Path(directory).parent, directory, name)
        spool = Path(os.path.realpath(directory))
        link = spool.parent.parent / "logs" / LIVE_DIRECTORY
        return cls(link.parent, directory, name) if os.path.realpath(link) == str(spool) else None

    @property
    def key(self) -> str:
        """A name that is the same however the watched path is spelled."""
        return f"{os.path.realpath(self.root)}/{self.log_name or ''}"

    def list_days(self) -> dict[int, Path]:
        """Return the directories by the timestamp of their midnight, oldest first."""
        names = sorted(filter(_DAY.fullmatch, _list_names(self.root)))
        return {int(name.replace("-", "")) * DAY_FACTOR: self.root / name for name in names}

    def list_files(self, midnight: int, directory: Path) -> list[tuple[int, str]]:
        """Return the timestamp and path of each file of one day, oldest first."""
        stem, files = self.log_name and self.log_name.partition(".")[0], []
        for name in _list_names(directory):
            if not name.startswith(".") and stem in (None, name.partition(".")[0]):
                time = _OPEN_TIME.search(name)
                files.append(
                    (midnight + int("".join(time.groups()) if time else 0), f"{directory}/{name}")
                )
        return sorted(files)

    def get_log(self, path: str) -> str:
        """Return the live path of an archived file."""
        name = self.log_name or Path(path).name.partition(".")[0] + ".log"
        return os.path.join(self.live_directory, name)  # noqa: PTH118  It keeps a leading `./`.

    def find_newest(self, before_time: float) -> int:
        """Return the newest timestamp among the files last written before a Unix time, or 0."""
        for day in reversed(self.list_days().items()):
            for timestamp, path in reversed(self.list_files(*day)):
                with suppress(OSError):
                    if Path(path).stat().st_mtime < before_time:
                        return timestamp
        return 0


def _list_names(directory: Path) -> list[str]:
    with suppress(OSError):  # A file that cannot be found is reported as lost.
        return os.listdir(directory)  # noqa: PTH208
    return []
