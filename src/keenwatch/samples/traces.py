"""Real strace recordings of `spool.c`, a small document store. `record.sh` makes them.

Each process does one job and is one item.
"""

from dataclasses import dataclass
from pathlib import Path

_RECORDINGS = Path(__file__).with_name("recordings")


@dataclass(frozen=True)
class Recording:
    """Two logs: new normal jobs, and a few jobs that also copy files to a socket."""

    directory: Path

    @property
    def work(self) -> Path:
        return self.directory / "work.strace.gz"

    @property
    def misbehaving(self) -> Path:
        return self.directory / "snoop.strace.gz"


NORMAL = _RECORDINGS / "normal.strace.gz"
FIRST = Recording(_RECORDINGS / "first")
SECOND = Recording(_RECORDINGS / "second")
