"""A consistent copy of a model directory that other commands are using."""

import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from keenwatch.errors import OutputError
from keenwatch.store import versions
from keenwatch.store.database import open_transaction
from keenwatch.store.directory import DATABASE, VERSIONS, ModelDirectory
from keenwatch.store.staging import create_staging_directory, publish_path


def back_up_model(directory: ModelDirectory, destination: Path) -> int:
    """Copy the model, in its own format, to a new or empty directory. Return its version."""
    directory.verify_database()
    target = Path(os.path.realpath(destination))
    if target.is_relative_to(os.path.realpath(directory.path)):
        raise OutputError("is in the model's directory; back up elsewhere", str(destination))
    try:
        if target.exists() and any(target.iterdir()):
            raise OutputError("is not empty; a backup needs its own directory", str(destination))
        with create_staging_directory(target.parent) as staging:
            copy = ModelDirectory(Path(staging, "model"))
            version = _copy_model(directory, copy)
            for path in (copy.path, *copy.path.rglob("*")):
                path.chmod(0o700 if path.is_dir() else 0o600)
            publish_path(copy.path, target)
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", error)
        raise OutputError(f"the backup cannot be written: {reason}", str(destination)) from error
    return version


def _copy_model(source: ModelDirectory, copy: ModelDirectory) -> int:
    """Writers wait only for the database. An open version file stays readable if it is pruned."""
    (copy.path / VERSIONS).mkdir(parents=True)
    with ExitStack() as stack:
        target = stack.enter_context(closing(sqlite3.connect(copy.path / DATABASE)))
        target.execute("PRAGMA synchronous = OFF")  # `publish_path` syncs it.
        with open_transaction(source.path / DATABASE, write=False) as (db, _):
            with source.translate_errors():
                version = versions.get_current_version(db)
                versions.read_verified(source, db, version)
                kept = versions.list_kept_versions(db)
                streams = {
                    source.get_version_path(number).name: stack.enter_context(stream)
                    for number, sha256 in db.execute("SELECT number, sha256 FROM versions")
                    if number in kept and (stream := source.open_version(number, sha256))
                }
            db.backup(target)
        for name, stream in streams.items():
            with (copy.path / VERSIONS / name).open("xb") as file:
                shutil.copyfileobj(stream, file)
    return version
