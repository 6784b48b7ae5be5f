"""The file that `scan` and `watch` append findings to."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from keenwatch.errors import InputError, OutputError
from keenwatch.findings import ocsf
from keenwatch.readers import read
from keenwatch.readers.rotation import find_log_name
from keenwatch.readers.tail.listing import Entry
from keenwatch.store.findings import Finding


class FindingsFile(AbstractContextManager["FindingsFile"]):
    """A file is opened for each write, so it can be rotated without a signal.

    A pipe or device is held open instead, because closing it would signal the end to its reader.
    """

    def __init__(self, path: Path, model: Path, inputs: Iterable[str]) -> None:
        self._path, self._real_path = path, os.path.realpath(path)
        if self._real_path in map(os.path.realpath, inputs):
            raise OutputError("is an input, so findings cannot be added to it", str(path))
        if Path(self._real_path).is_relative_to(os.path.realpath(model)):
            raise OutputError("is in the model's directory; write findings elsewhere", str(path))
        with self._translate_errors():
            if path.is_file() and _is_log(self._real_path):
                raise OutputError("holds a log, so findings cannot be added to it", str(path))
            self._pipe = path.open("wb") if path.exists() and not path.is_file() else None
        self.append_findings([])

    def __exit__(self, *_: object) -> None:
        if self._pipe:
            with suppress(OSError):  # Only after a failed write, which has been reported.
                self._pipe.close()

    def append_findings(self, findings: Iterable[Finding]) -> None:
        """Return once they are on disk. A partial line from a crash is terminated first."""
        lines = (ocsf.format_line(finding).encode() for finding in findings)
        with self._translate_errors():
            if self._pipe:
                self._pipe.writelines(lines)
                self._pipe.flush()
                return
            with open(self._path, "a+b", opener=lambda n, flags: os.open(n, flags, 0o600)) as file:
                if (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n":
                    file.write(b"\n")
                for line in lines:  # One write each, so that two writers cannot interleave.
                    file.write(line)
                    file.flush()
                os.fsync(file.fileno())

    def matches_entry(self, entry: Entry) -> bool:
        """Return whether a file is this one, or a rotation of it."""
        with suppress(OSError):
            if os.path.samestat(entry.status, self._path.stat()):
                return True
        if not entry.path.rpartition("/")[2].startswith(self._path.stem):
            return False
        return find_log_name(os.path.realpath(entry.path), [self._real_path]) == self._real_path

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"cannot be written: {error.strerror}", str(self._path)) from error


def _is_log(path: str) -> bool:
    try:
        return any(read(path))
    except InputError:
        return False
