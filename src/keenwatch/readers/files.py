"""Directory traversal, and files as streams of decompressed bytes."""

import errno
import io
import os
import re
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from keenwatch.errors import InputError, LimitExceededError
from keenwatch.readers.decoding import COMPRESSED_SUFFIX, MAGIC_BYTES, DecodingReader, is_encoded
from keenwatch.readers.errors import FileAccessError

STDIN = "-"

_ROTATED = re.compile(
    rf"(.+?)(?:\.([0-9]{{1,3}})|([-.][0-9][-0-9_T:.]{{5,}}))?(?:{COMPRESSED_SUFFIX})?", re.DOTALL
)


def walk_directory(directory: str, visited: set[Path] | None = None) -> Iterator[str]:
    """Yield the regular files under `directory`, except hidden ones, oldest first by name."""
    real_path, visited = Path(directory).resolve(), visited or set()
    if real_path in visited:  # Links such as Zeek's `current` are followed, and may form a cycle.
        return
    visited.add(real_path)
    try:
        entries = {entry.name: entry for entry in os.scandir(directory) if entry.name[0] != "."}
        for name in sorted(entries, key=lambda name: _get_rotation_key(name, entries)):
            if entries[name].is_dir():
                yield from walk_directory(entries[name].path, visited)
            elif entries[name].is_file():
                yield entries[name].path
    except OSError:
        yield directory  # Opening it reports the cause, as for any unreadable file.


def _get_rotation_key(name: str, siblings: Container[str]) -> tuple[object, ...]:
    """Rotation appends a date, or a number that grows with age. The active log has neither."""
    log, number, date = _ROTATED.fullmatch(name).groups()  # type: ignore[union-attr]
    if number and not (log in siblings or log.endswith((".log", ".json"))):
        log, number = name, None  # The suffix is a part number, or a PID from strace.
    return _get_natural_key(log), not date, _get_natural_key(date or ""), -int(number or -1), name


def _get_natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def decode_path(path: str) -> str:
    """Replace invalid UTF-8, which a path may contain but a string column may not."""
    return os.fsencode(path).decode(errors="replace")


def convert_os_error(error: OSError, file: str) -> InputError:
    if error.errno == errno.EFBIG:  # From `DecodingReader`.
        return LimitExceededError(f"cannot be read: {error.strerror}", file)
    return FileAccessError(file=file, reason=error.strerror or str(error))


@contextmanager
def open_log(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader]:
    """Open a file as a binary stream, decompressed, and converted to UTF-8 if it is UTF-16.

    Parameters
    ----------
    path : path
        A file, a named pipe, or `-` for standard input. The last two can be read only once.

    Examples
    --------
    >>> with open_log(os.devnull) as stream:
    ...     stream.read()
    b''
    """
    name = os.fspath(path)
    if name == STDIN and sys.stdin is None:
        raise FileAccessError(file=name, reason="standard input is closed")
    try:
        file = sys.stdin.fileno() if name == STDIN else name
        with open(file, "rb", closefd=name != STDIN) as stream:
            head = stream.peek(MAGIC_BYTES)
            yield io.BufferedReader(DecodingReader(stream, head)) if is_encoded(head) else stream
    except OSError as error:
        raise convert_os_error(error, name) from error


def is_truncated(stream: io.BufferedReader) -> bool:
    """Return whether a stream from `open_log` ended at truncated or corrupt compressed data."""
    return isinstance(stream.raw, DecodingReader) and stream.raw.is_truncated
