"""Completes raw process events with their lineage and with absolute paths.

A format supplies a frame in log order, with any of `RAW_SCHEMA`. An `operation` is that of a
process event, one of the bookkeeping ones below, or null for a record that only names a process.
"""

import posixpath
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from keenwatch.items import (
    EXECUTE,
    PROCESS_EVENT_SCHEMA,
    PROCESS_EVENTS,
    READ,
    WRITE,
    Batch,
)
from keenwatch.readers.format import State
from keenwatch.readers.traces.clock import MIN_EPOCH_SECONDS

#: For `FORK`, the event's process is the child.
FORK, EXIT, CHANGE_DIRECTORY = "fork", "exit", "change directory"

MAX_PROCESSES = 50_000  # Beyond this, the least recently seen are forgotten,
MAX_DIRECTORIES = 10_000  # as are descriptors of open directories beyond this.
MAX_LINEAGE = 6  # The latest programs are kept.
MAX_OBJECT_CHARACTERS = 500
UNKNOWN_DIRECTORY = "?"  # Starts a path that is relative to an unknown descriptor.

RAW_SCHEMA: dict[str, pl.DataType] = {
    "line": pl.Int64(),
    "time": pl.Float64(),
    "host": pl.String(),
    "process": pl.Int64(),  # A key that is unique among the log's live processes.
    "parent_process": pl.Int64(),
    "pid": pl.Int64(),
    "parent_pid": pl.Int64(),
    "user": pl.String(),
    "executable": pl.String(),  # What the process runs after the event.
    "parent_executable": pl.String(),
    "operation": pl.String(),
    "object": pl.String(),
    "failed": pl.Boolean(),
    "directory": pl.String(),  # To which a relative path is relative, if the log gives it.
    "directory_descriptor": pl.Int64(),  # Otherwise its descriptor, unless it is the current one.
    "opened_descriptor": pl.Int64(),  # The result, if the event opened a directory.
}


class _Process(NamedTuple):
    parent_process: int | None
    parent_pid: int | None
    program: str | None
    parent: str | None
    lineage: str | None
    service: str | None
    tree: str | None
    current_directory: str


_PROCESS_SCHEMA: dict[str, pl.DataType] = {
    **dict.fromkeys(["process", "parent_process", "parent_pid"], pl.Int64()),
    **dict.fromkeys(_Process._fields[2:], pl.String()),
}
_DIRECTORY_SCHEMA = {"process": pl.Int64, "descriptor": pl.Int64, "path": pl.String}
_OPERATION, _OBJECT = pl.col("operation"), pl.col("object")


def resolve_events(
    sensor: str, source: str, events: pl.DataFrame, state: State
) -> tuple[tuple[Batch, ...], State]:
    """Return the batch of process events, if there are any, and the next state."""
    events = events.select(
        (pl.col(name) if name in events.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in RAW_SCHEMA.items()
    ).with_columns(pl.col("failed").fill_null(False), _OBJECT.str.head(MAX_OBJECT_CHARACTERS))
    if events.is_empty():
        return (), state
    events, state = _add_lineage(events, state)
    events, state = _resolve_paths(events.filter(_OBJECT.is_not_null()), state)
    is_reported = ~_OPERATION.is_in([FORK, EXIT, CHANGE_DIRECTORY])
    # A tracer's start of its command has no actor, and would excuse that program for all others.
    is_reported &= (_OPERATION != EXECUTE) | pl.coalesce("program", "parent_pid").is_not_null()
    rows = events.filter(is_reported).with_columns(
        source=pl.lit(source),
        item=pl.col("pid").fill_null(1).cast(pl.String),
        label=pl.lit(None, pl.String),
        time=pl.when(pl.col("time") >= MIN_EPOCH_SECONDS).then("time"),
    )
    batch = Batch(PROCESS_EVENTS, sensor, rows.select(*PROCESS_EVENT_SCHEMA))
    return (batch,) if len(batch) else (), state


def format_peer(address: pl.Expr, port: pl.Expr) -> pl.Expr:
    """Return the object of a connection. An IPv4-mapped address becomes plain IPv4."""
    address = address.str.replace(r"^::ffff:(\d+\.)", "$1")
    is_ipv6 = address.str.contains(":", literal=True)
    return pl.format("{}:{}", pl.when(is_ipv6).then("[" + address + "]").otherwise(address), port)


def _add_lineage(events: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """Python handles only the events that can change a process. The others repeat its values."""
    known = state.tables.get("lineages", pl.DataFrame(schema=_PROCESS_SCHEMA))
    is_mentioned = known["process"].is_in(
        pl.concat([events["process"], events["parent_process"]]).implode()
    )
    table = {key: _Process(*values) for key, *values in known.filter(is_mentioned).rows()}
    is_transition = _OPERATION.is_in([FORK, EXIT, EXECUTE, CHANGE_DIRECTORY]).fill_null(False)
    previous = (
        pl.col("executable", "parent_process", "is_transition").shift().name.suffix("_before")
    )
    events = events.with_row_index().with_columns(is_transition=is_transition)
    marked = events.with_columns(previous.over("process"))
    is_change = pl.col("is_transition") | pl.col("is_transition_before").fill_null(True)
    for name in ("executable", "parent_process"):
        is_change |= pl.col(name).ne_missing(pl.col(f"{name}_before"))
    changes = marked.filter(is_change).select("index", *RAW_SCHEMA)
    actors = [
        _apply_event(table, *row)
        for row in changes.drop(
            "index", "host", "user", "directory_descriptor", "opened_descriptor"
        ).rows()
    ]
    resolved = pl.DataFrame(actors, {k: _PROCESS_SCHEMA[k] for k in _Process._fields}, orient="row")
    position = pl.when(is_change).then(is_change.cum_sum() - 1).alias("position")
    numbered = marked.select(position, "process")
    positions = numbered.select(pl.col("position").forward_fill().over("process")).to_series()
    events = events.drop("index", "is_transition", "parent_process", "parent_pid").hstack(
        resolved[positions]
    )
    updated = pl.DataFrame([(key, *table[key]) for key in table], _PROCESS_SCHEMA, orient="row")
    known = pl.concat([known.filter(~is_mentioned), updated], rechunk=True).tail(MAX_PROCESSES)
    return events, state.with_tables(lineages=known)


def _apply_event(
    table: dict[int, _Process],
    line: int,
    time: float | None,
    key: int,
    parent_key: int | None,
    pid: int | None,
    parent_pid: int | None,
    executable: str | None,
    parent_executable: str | None,
    operation: str | None,
    target: str | None,
    failed: bool,
    directory: str | None,
) -> _Process:
    """Update `table`, and return the process as it was when it acted."""
    process, is_execution = table.get(key), operation == EXECUTE and not failed
    is_orphan = parent_pid is not None and parent_pid <= 1  # Or a service that init started.
    # Another parent means that the PID was reused.
    is_reused = process and parent_key not in (None, process.parent_process) and not is_orphan
    if process is None or operation == FORK or is_reused:
        parent = None if is_orphan or parent_key is None else table.get(parent_key)
        if parent is None:
            has_parent = parent_pid is not None and not is_orphan
            tree = str(parent_pid) if has_parent else f"{pid or 1}@{int(time or 0) or line}"
            parent = _Process(None, None, None, None, None, None, tree, ".")
            parent = _run_program(parent, parent_executable) if has_parent else parent
        process = parent._replace(parent_process=parent_key, parent_pid=parent_pid)
    if not is_execution and executable != process.program:
        process = _run_program(process, executable)
    actor = process
    if target and is_execution:
        target = _join_path(directory or process.current_directory, target)
        process = _run_program(process, executable or target)
        actor = actor._replace(service=process.service)
    elif target and operation == CHANGE_DIRECTORY and not failed:
        path = _join_path(directory or process.current_directory, target)
        process = process._replace(current_directory=path[-MAX_OBJECT_CHARACTERS:])
    table[key] = process
    if operation == EXIT:
        del table[key]
    return actor


def _run_program(process: _Process, program: str | None) -> _Process:
    if program is None:
        return process
    names, name = (
        process.lineage.split(" > ") if process.lineage else [],
        program.rpartition("/")[2],
    )
    lineage = " > ".join([*names, name][-MAX_LINEAGE:]) if names[-1:] != [name] else process.lineage
    service = process.service or program
    return process._replace(
        program=program, parent=process.program, lineage=lineage, service=service
    )


@lru_cache(maxsize=1 << 14)
def _join_path(directory: str, path: str) -> str:
    path = posixpath.normpath(posixpath.join(directory, path))
    return "/" + path.lstrip("/") if path.startswith("/") else path


def _resolve_paths(events: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """A descriptor's path may itself be relative to another, so those are resolved in order."""
    is_path = _OPERATION.is_in([EXECUTE, READ, WRITE, CHANGE_DIRECTORY])
    is_irregular = _OBJECT.str.contains(r"^[^/]|//|/\.\.?(/|$)|./$")
    is_selected = is_path & (is_irregular | pl.col("opened_descriptor").is_not_null())
    indices = events.select(is_selected).to_series().arg_true()
    if indices.is_empty():
        return events, state
    stored = state.tables.get("directories", pl.DataFrame(schema=_DIRECTORY_SCHEMA))
    opened = {(process, descriptor): path for process, descriptor, path in stored.rows()}
    paths, names = (
        [],
        ("directory", "directory_descriptor", "opened_descriptor", "current_directory"),
    )
    for process, path, directory, descriptor, result, current in (
        events[indices].select("process", "object", *names).rows()
    ):
        base = (
            current if descriptor is None else opened.get((process, descriptor), UNKNOWN_DIRECTORY)
        )
        paths.append(_join_path(directory or base, path)[:MAX_OBJECT_CHARACTERS])
        if result is not None:
            opened.pop((process, result), None)
            opened[process, result] = paths[-1]
    stored = pl.DataFrame([(*key, opened[key]) for key in opened], _DIRECTORY_SCHEMA, orient="row")
    events = events.with_columns(events["object"].scatter(indices, paths))
    return events, state.with_tables(directories=stored.tail(MAX_DIRECTORIES))
