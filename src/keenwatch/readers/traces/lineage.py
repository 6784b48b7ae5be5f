"""Tracking of the program that each process runs, and of its parent's program.

It uses these columns of a format's events, as well as `line`, `process` and `ends`:

| column | meaning |
| --- | --- |
| `executable` | The process's program, if the event gives it. |
| `comm` | Its short name, used until the executable is known. |
| `starts` | Whether the event is a successful execve. |
| `parent_process` | The parent's key, if the event gives it. |
| `child` | The key of the process that the event created. |
"""

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.readers.format import State
from keenwatch.readers.process_keys import PROCESS_TTL_LINES
from keenwatch.readers.traces.segments import factorize_runs

_MAX_FORK_DELAY_LINES = 10_000  # A fork can be logged this many lines after its child's calls.
_NONE = -1

_PROCESS_SCHEMA = {
    **dict.fromkeys(["process", "parent_process"], pl.Int64()),
    **dict.fromkeys(["program", "parent"], pl.String()),
    **dict.fromkeys(["last_line", "forked"], pl.Int64()),  # `forked` is 1 until the first execve.
}


def resolve_programs(events: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """Add `program` and `parent`, and set `starts` wherever a PID changes program or is reused."""
    old = state.tables.get("processes", pl.DataFrame(schema=_PROCESS_SCHEMA))
    events = _insert_child_events(events)
    keys = [old["process"], old["parent_process"], events["process"], events["parent_process"]]
    processes, slots = factorize_runs(pl.concat(keys).fill_null(_NONE).to_numpy())
    slots = np.where(processes == _NONE, _NONE, np.arange(len(processes)))[slots]
    bounds = np.cumsum([len(key) for key in keys[:-1]])
    old_slots, old_parent_slots, slots, parent_slots = np.split(slots, bounds)

    texts = [old["program"], old["parent"], events["executable"], events["comm"]]
    names = pl.concat([text.drop_nulls().unique() for text in texts]).unique()
    programs, parents, executables, comms = (_encode_names(text, names) for text in texts)

    table = np.full((5, len(processes)), _NONE)
    table[:, old_slots] = old_parent_slots, programs, parents, old["last_line"], old["forked"]
    lines = events["line"].to_numpy(writable=True)
    flags = tuple(events[name].to_numpy(writable=True) for name in ("is_child", "starts", "ends"))
    resolved = _track_processes((lines, slots, parent_slots, executables, comms), flags, table)

    columns = [pl.Series(processes), _decode_names(table[0], pl.Series(processes))]
    columns += [*(_decode_names(codes, names) for codes in table[1:3]), *map(pl.Series, table[3:])]
    oldest_line = max(lines.max(initial=0) - PROCESS_TTL_LINES, 0)
    new = pl.DataFrame(dict(zip(_PROCESS_SCHEMA, columns, strict=True)))
    program, parent = (_decode_names(codes, names) for codes in resolved)
    events = events.drop("executable", "comm", "parent_process", "is_child")
    events = events.with_columns(program=program, parent=parent, starts=pl.Series(flags[1]))
    return events, state.with_tables(processes=new.filter(pl.col("last_line") >= oldest_line))


def _insert_child_events(events: pl.DataFrame) -> pl.DataFrame:
    """After each fork, insert an event that belongs to the child."""
    forks = events.filter(pl.col("child").is_not_null())
    children = forks.select("line", "time", process="child", parent_process="process")
    children = children.with_columns(starts=False, ends=False, is_child=True)
    events = events.drop("child").with_columns(is_child=False)
    merged = pl.concat([events, children], how="diagonal")
    return merged[np.argsort(merged["line"].to_numpy(), kind="stable")] if len(forks) else events


def _encode_names(texts: pl.Series, names: pl.Series) -> IndexArray:
    codes = texts.cast(pl.Enum(names)).to_physical()
    return codes.cast(pl.Int64).fill_null(_NONE).to_numpy(writable=True)


def _decode_names(codes: IndexArray, names: pl.Series) -> pl.Series:
    return names.extend_constant(None, 1).rechunk().gather(np.where(codes < 0, len(names), codes))


@compile_kernel
def _track_processes(
    events: tuple[IndexArray, ...], flags: tuple[BoolArray, ...], table: IndexArray
) -> IndexArray:
    """Return each event's program and parent program. Updates `table` and `starts` in place."""
    lines, slots, parent_slots, executables, comms = events
    is_child, starts, ends = flags
    creator, program, parent, last_line, forked = table[0], table[1], table[2], table[3], table[4]
    resolved = np.empty((2, len(lines)), np.int64)
    for row in range(len(lines)):
        line, pid, ppid, executable = lines[row], slots[row], parent_slots[row], executables[row]
        is_exec = starts[row]
        for slot in (pid, ppid):
            if slot != _NONE and line - last_line[slot] > PROCESS_TTL_LINES:
                creator[slot] = program[slot] = parent[slot] = forked[slot] = _NONE
        if ppid != _NONE:
            last_line[ppid] = line
            is_stale = line - last_line[pid] > _MAX_FORK_DELAY_LINES
            if is_child[row] and (creator[pid] != ppid or is_stale):
                creator[pid], forked[pid], starts[row] = ppid, 1, True
                program[pid] = parent[pid] = program[ppid]
            elif creator[pid] != ppid and forked[pid] != 1:  # The PID is new or reused.
                starts[row] |= creator[pid] != _NONE
                creator[pid], program[pid], parent[pid] = ppid, _NONE, program[ppid]
            elif parent[pid] == _NONE or (is_exec and forked[pid] != 1):
                parent[pid] = program[ppid] if program[ppid] != _NONE else parent[pid]
            if is_child[row] and program[pid] == _NONE:
                program[pid] = program[ppid]
        if program[pid] == _NONE:
            program[pid] = comms[row]
        if is_exec:
            parent[pid] = program[pid] if parent[pid] == _NONE else parent[pid]
            program[pid], forked[pid] = executable, _NONE
        elif executable != _NONE and executable != program[pid]:
            starts[row] |= program[pid] != _NONE
            program[pid] = executable
        last_line[pid] = line
        resolved[0, row], resolved[1, row] = program[pid], parent[pid]
        if ends[row]:
            table[:, pid] = _NONE
    return resolved
