"""Recognition of a log that was renamed, copied, compressed or appended to."""

import hashlib
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from keenwatch.errors import InputError
from keenwatch.readers import open_log
from keenwatch.readers.decoding import COMPRESSED_SUFFIX
from keenwatch.store.versions import LogPrefix

HEAD_BYTES = 4096  # Enough to reach past any header into the data rows.
READ_BYTES = 1 << 20

_SUFFIX = re.compile(f"{COMPRESSED_SUFFIX}$")

P = TypeVar("P", bound=LogPrefix)


class PrefixIndex(Generic[P]):
    """Prefixes of logs by their first lines. If `max_bytes` is given, only so many are compared."""

    def __init__(self, prefixes: Iterable[P], max_bytes: int | None = None) -> None:
        self._by_head: defaultdict[str, list[P]] = defaultdict(list)
        self._max_bytes = max_bytes
        for prefix in prefixes:
            self.add_prefix(prefix)

    def add_prefix(self, prefix: P) -> None:
        self._by_head[prefix.head_digest].append(prefix)

    def identify_file(self, file: str) -> tuple[LogPrefix, list[P]] | None:
        """Return the file's identity and its indexed prefixes. A pipe has none."""
        try:
            if file == "-" or not os.path.isfile(file):  # noqa: PTH113  A Path costs more.
                return None
            with open_log(file) as stream:
                head = stream.read(HEAD_BYTES)
                # When the log was shorter than HEAD_BYTES, its head ended with one of these lines.
                ends = [line.end() for line in re.finditer(b"\n", head)] or [len(head)]
                heads = [*_hash_prefixes(head, None, ends).values()][: len(ends)]
                name = _get_name_key(file)
                keys = heads + [digest + name for digest in heads]
                candidates = [prefix for key in keys for prefix in self._by_head.get(key, ())]
                if self._max_bytes:
                    head += stream.read(self._max_bytes - len(head))
                sizes = sorted({prefix.size for prefix in candidates})
                digests = _hash_prefixes(head, None if self._max_bytes else stream, sizes)
        except (InputError, OSError):  # The reader reports it.
            return None
        size = max(digests)
        matches = [prefix for prefix in candidates if digests.get(prefix.size) == prefix.sha256]
        return LogPrefix(heads[-1], size, digests[size], 0), matches


def complete_prefix(identity: P, file: str, last_line: int, *, is_single: bool) -> P:
    """Add what reading found. Two runs of a program can be equal, so one item needs a name too."""
    head_digest = identity.head_digest + _get_name_key(file) * is_single
    return replace(identity, head_digest=head_digest, line=last_line)


def _get_name_key(file: str) -> str:
    return ascii(_SUFFIX.sub("", file.rpartition("/")[2]))  # SQLite accepts only UTF-8.


def _hash_prefixes(
    chunk: bytes, stream: io.BufferedReader | None, sizes: list[int]
) -> dict[int, str]:
    """Return the digests of the first `sizes` bytes of `chunk` plus `stream`, and of all of it."""
    digest, digests, offset = hashlib.sha256(), {}, 0
    while chunk:
        start = 0
        for size in (size for size in sizes if offset < size <= offset + len(chunk)):
            digest.update(chunk[start : size - offset])
            digests[size], start = digest.hexdigest(), size - offset
        digest.update(chunk[start:])
        offset += len(chunk)
        chunk = stream.read(READ_BYTES) if stream else b""
    return digests | {offset: digest.hexdigest()}
