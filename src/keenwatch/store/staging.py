"""Atomic outputs: write in a directory beside the destination, then rename."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path


def create_staging_directory(parent: Path) -> tempfile.TemporaryDirectory[str]:
    """Return a private, hidden directory in `parent`, which is removed at the end of `with`."""
    return tempfile.TemporaryDirectory(prefix=".keenwatch-", dir=parent)


def publish_path(staged: Path, destination: Path) -> None:
    """Sync a file or a directory tree, and rename it. A replaced file keeps its permissions."""
    for path in (*staged.rglob("*"), staged):
        _sync_path(path)
    if staged.is_file():
        with suppress(FileNotFoundError):
            shutil.copymode(destination, staged)
    staged.replace(destination)
    _sync_path(destination.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
