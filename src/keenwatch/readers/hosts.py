"""Host names for audit logs that have none, but are collected in one directory for each host."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from keenwatch.items import Batch
from keenwatch.readers.files import decode_path
from keenwatch.readers.rotation import find_log_name

_DATE = re.compile(r"/(?:19|20)[0-9]{2}(?:[-_./]?[0-9]{2}){1,3}(?=/|$)")


def infer_hosts(files: Iterable[str]) -> dict[str, str]:
    """Name each file's host by what, apart from dates, distinguishes it from its namesakes.

    >>> [*infer_hosts(["/logs/web/audit/audit.log.1", "/logs/db/audit/audit.log"]).values()]
    ['web', 'db']
    """
    by_name: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for file in files:
        log = Path(os.path.abspath(find_log_name(file, ())))  # noqa: PTH100  A link names its host.
        by_name[log.name][file] = _DATE.sub("", str(log.parent)).split("/")
    hosts = {}
    for directories in by_name.values():
        start = _count_common_parts(directories.values())
        suffix_length = _count_common_parts(parts[start:][::-1] for parts in directories.values())
        for file, parts in directories.items():
            if host := "/".join(parts[start : len(parts) - suffix_length]):
                hosts[file] = decode_path(host)
    return hosts


def _count_common_parts(paths: Iterable[list[str]]) -> int:
    return len(os.path.commonprefix(list(paths)))  # noqa: RUF071  Lists compare by element.


def fill_host(batch: Batch, find_host: Callable[[], str | None]) -> Batch:
    """Other sensors' directories do not stand for hosts."""
    if batch.sensor != "auditd" or not batch.rows["host"].has_nulls() or not (host := find_host()):
        return batch
    return batch.with_rows(batch.rows.with_columns(pl.col("host").fill_null(host)))
