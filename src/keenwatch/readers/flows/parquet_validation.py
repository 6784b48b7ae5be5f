"""A script that decodes a Parquet file, or prints the limit exceeded: `FILE MAX_BYTES MESSAGE`.

It runs in its own process because Polars may panic or abort on a corrupt file, and a small file
can demand any amount of memory.
"""

import os
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

import polars as pl

BASE_MEMORY_BYTES = 768 << 20
MEMORY_RATIO = 100  # A large file may have large row groups, and each is decoded at once.


def validate_file(file: str, max_bytes: str, size_message: str) -> None:
    size = 0

    def count_bytes(rows: pl.DataFrame) -> None:
        nonlocal size  # Approximates the size as CSV: one byte for each cell, plus all strings.
        size += rows.height * rows.width + int(rows.select(pl.selectors.nested()).estimated_size())
        for strings in rows.select(pl.col(pl.String)):
            size += int(strings.str.len_bytes().cast(pl.Int64).sum())
        if size > int(max_bytes):
            _exit_with_message(size_message)

    threading.Thread(target=_watch_memory, args=[Path(file).stat().st_size], daemon=True).start()
    try:
        pl.scan_parquet(file, glob=False, hive_partitioning=False).sink_batches(count_bytes)
    except pl.exceptions.PolarsError:
        sys.exit(1)  # The message is not printed, because it may quote the file's content.


def _watch_memory(file_bytes: int) -> None:
    """An rlimit would also count the memory that Polars reserves for each core and never uses."""
    max_bytes = BASE_MEMORY_BYTES + MEMORY_RATIO * file_bytes
    while True:
        resident, shared = map(int, Path("/proc/self/statm").read_text().split()[1:3])
        if (resident - shared) * os.sysconf("SC_PAGESIZE") > max_bytes:
            limit = f"{BASE_MEMORY_BYTES >> 20} MiB plus {MEMORY_RATIO} times its size"
            _exit_with_message(f"it exceeds the memory limit of {limit}; write smaller row groups")
        time.sleep(0.01)


def _exit_with_message(message: str) -> NoReturn:
    print(message, flush=True)
    os._exit(1)  # Unlike `sys.exit`, it works in any thread.


if __name__ == "__main__":
    validate_file(*sys.argv[1:])
