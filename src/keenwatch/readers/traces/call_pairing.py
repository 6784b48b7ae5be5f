"""Pairing of the two lines that log a call's entry and exit. Either line may be missing.

A call is positioned at its entry. The result of a fork or an execve (`needs_result`) determines
the program of later events, so those stay pending until it arrives.
"""

import numpy as np
import polars as pl

from keenwatch.arrays import IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import hash_strings
from keenwatch.readers.format import State
from keenwatch.readers.process_keys import ANY_CALL, PROCESS_TTL_LINES
from keenwatch.readers.traces.segments import factorize_runs

# The values of the `phase` column. A notice only reports that strace attached to a process.
NOTICE, COMPLETE, ENTRY, EXIT = -1, 0, 1, 2
_RESULT_TIMEOUT_LINES = 10_000
_NONE = -1
_UNFINISHED_SCHEMA = dict.fromkeys(["process", "call_hash", "line"], pl.Int64)


def pair_calls(rows: pl.DataFrame, state: State, is_last: bool) -> tuple[pl.DataFrame, State]:
    """Clear the `call` of each paired exit, and move its `result` and `path` to the entry.

    A row with a `former_process` takes over that one's unfinished call, as in a thread's execve.
    """
    old = state.tables.get("unfinished", pl.DataFrame(schema=_UNFINISHED_SCHEMA))
    keys = [old["process"], rows["process"], rows["former_process"].fill_null(rows["process"])]
    processes, slots = factorize_runs(pl.concat(keys).to_numpy())
    old_slots, slots, former_slots = np.split(slots, [len(old), len(old) + len(rows)])
    table = np.full((2, len(processes)), _NONE)
    table[:, old_slots] = old["call_hash"], old["line"]
    lines, phases = (rows[name].to_numpy(writable=True) for name in ("line", "phase"))
    is_split, calls = phases != COMPLETE, np.zeros(len(rows), np.int64)
    calls[is_split] = hash_strings(rows["call"].filter(is_split)).view(np.int64)
    entry_line = pl.Series(_find_entry_lines((lines, slots, former_slots, phases, calls), table))
    unfinished = pl.DataFrame([processes, *table], _UNFINISHED_SCHEMA, orient="col")
    oldest_line = max(lines.max(initial=0) - PROCESS_TTL_LINES, 0)
    unfinished = unfinished.filter(pl.col("line") >= oldest_line)

    is_timely = rows["line"] - entry_line <= _RESULT_TIMEOUT_LINES
    results = rows.select("process", "pid", "result", "path", line=entry_line)
    results = results.filter(rows["needs_result"] & (entry_line != _NONE) & is_timely)
    rows = rows.drop("phase", "former_process")
    rows = rows.with_columns(pl.when(entry_line == _NONE).then(pl.col("call", "result")))
    if "pending" in state.tables:
        rows = pl.concat([state.tables["pending"], rows], rechunk=True)
    entries = rows["line"].filter(rows["needs_result"])
    rows = _apply_results(rows, results.filter(pl.col("line").is_in(entries.implode())))

    expiry_line = rows["line"].tail(1).sum() - _RESULT_TIMEOUT_LINES
    recent_lines = unfinished["line"].filter(unfinished["line"] > expiry_line)
    blocking = entries.filter(entries.is_in(recent_lines.implode()))
    count = len(rows) if is_last or blocking.is_empty() else rows["line"].search_sorted(blocking[0])
    return rows.head(count), state.with_tables(unfinished=unfinished, pending=rows.slice(count))


def _apply_results(rows: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    if results.is_empty():
        return rows
    results = results.sort("line")
    indices = rows["line"].search_sorted(results["line"])
    results = results.with_columns(path=rows["path"].gather(indices).fill_null(results["path"]))
    return rows.with_columns(rows[new.name].scatter(indices, new) for new in results.drop("line"))


@compile_kernel
def _find_entry_lines(columns: tuple[IndexArray, ...], table: IndexArray) -> IndexArray:
    """Return the line of each exit's entry. Updates each process's unfinished call in `table`."""
    lines, slots, former_slots, phases, calls = columns
    open_calls, open_lines = table[0], table[1]
    entry_lines = np.full(len(lines), _NONE)
    for row in range(len(lines)):
        slot, former = slots[row], former_slots[row]
        if former != slot:
            open_calls[slot], open_lines[slot] = open_calls[former], open_lines[former]
            open_lines[former] = _NONE
            continue
        is_match = open_calls[slot] == calls[row] or open_calls[slot] == ANY_CALL
        if phases[row] == EXIT and is_match and lines[row] - open_lines[slot] <= PROCESS_TTL_LINES:
            entry_lines[row] = open_lines[slot]
        open_calls[slot] = calls[row]
        open_lines[slot] = lines[row] if phases[row] == ENTRY else _NONE
    return entry_lines
