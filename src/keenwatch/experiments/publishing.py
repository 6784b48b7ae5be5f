"""The output directory of an experiment, in which only earlier results are replaced."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keenwatch.errors import OutputError
from keenwatch.store.staging import create_staging_directory, publish_path

MANIFEST = ".keenwatch-results"  # The SHA-256 and name of each file that was published.


@contextmanager
def stage_results(output: Path) -> Iterator[Path]:
    """Yield a directory whose files move to `output` once all of them are written."""
    output.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(output) as name:
        staging, manifest = Path(name), output / MANIFEST
        yield staging
        results = sorted(staging.iterdir())
        entries = set(manifest.read_bytes().splitlines()) if manifest.exists() else set()
        for path in (output / result.name for result in results):
            if os.path.lexists(path) and not (path.is_file() and _build_entry(path) in entries):
                kept = staging.replace(tempfile.mkdtemp(prefix="results-", dir=output))
                message = f"exists and is not an unedited result, so the results are in {kept}"
                raise OutputError(message, str(path))
        entries.update(map(_build_entry, results))
        (staging / MANIFEST).write_bytes(b"".join(sorted(entry + b"\n" for entry in entries)))
        for path in (staging / MANIFEST, *results):
            publish_path(path, output / path.name)


def _build_entry(path: Path) -> bytes:
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}".encode()
