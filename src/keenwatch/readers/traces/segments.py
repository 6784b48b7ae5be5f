"""Segmentation of the interleaved calls of many processes into items, independent of chunking.

Each format supplies a frame of events, in log order:

| column | meaning |
| --- | --- |
| `line`, `process` | The event's line, and a key that is unique to its process. |
| `call` | Null for an event that is not a call. |
| `starts`, `ends` | Optional. The process's open item closes before, or after, this event. |
| `time` | Optional, in seconds. |
| `label`, any of `_ATTRIBUTES` | Optional. An item takes the first non-null value of its events. |
"""

from typing import Any

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, FloatArray, IndexArray
from keenwatch.items import MAX_SEGMENT_CALLS, TRACE_SCHEMA, Batch
from keenwatch.kernels import compile_kernel
from keenwatch.readers.format import Chunk, ParseResult, State
from keenwatch.readers.traces.clock import IDLE_TIMEOUT_SECONDS, MIN_EPOCH_SECONDS, clamp_timestamps

MAX_ITEM_LINES = 250_000  # An item spans fewer lines than this, which bounds the open calls.
_MAX_NAMED_PIDS = 100_000  # After this many PIDs, every item name includes its line.

_ATTRIBUTES = ("time", "host", "pid", "program", "parent", "user", "outcome")
_NO_OPEN_ITEMS = pl.DataFrame(
    schema={"process": pl.Int64, "line": pl.Int64, "last_call_time": pl.Float64}
    | {name: TRACE_SCHEMA[name] for name in (*_ATTRIBUTES, "calls")}
)
_NEVER = np.iinfo(np.int64).max


def segment_events(
    sensor: str,
    events: pl.DataFrame,
    chunk: Chunk,
    state: State,
    unreadable_lines: pl.Series,
    timeout_seconds: float = IDLE_TIMEOUT_SECONDS,
) -> ParseResult:
    """Return the items that `events` close, in closing order. `unreadable_lines` is sorted."""
    if "time" in events:
        events, state = clamp_timestamps(events, state, chunk.is_last)
    no_label = pl.lit(None, pl.String).alias("label")
    no_items = _NO_OPEN_ITEMS.with_columns(no_label) if "label" in events else _NO_OPEN_ITEMS
    items = _extend_items(state.tables.get("open", no_items), events, timeout_seconds)
    items = items.sort("close_line", "line")
    last_line = _NEVER if chunk.is_last else events["line"].last() or 0
    closed_count = int((items["close_line"] <= last_line).sum())
    state = state.with_tables(open=items.slice(closed_count).select(no_items.columns))
    items, state = _assign_names(items.head(closed_count), state)
    items = items.with_columns(
        source=pl.lit(chunk.source),
        label=pl.col("label") if "label" in events else no_label,
        time=pl.when(pl.col("time") >= MIN_EPOCH_SECONDS).then("time"),
    )
    batch = Batch("traces", sensor, items.select(*TRACE_SCHEMA)) if closed_count else None
    return ParseResult(batch, state, len(unreadable_lines), next(iter(unreadable_lines[:1]), None))


def factorize_runs(keys: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the distinct keys and each key's index among them. Fast for long runs of one key."""
    run_starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    distinct, indices = np.unique(keys[run_starts], return_inverse=True)
    return distinct, np.repeat(indices, np.diff(run_starts, append=len(keys)))


def _extend_items(old: pl.DataFrame, events: pl.DataFrame, timeout: float) -> pl.DataFrame:
    """Add `events` to the open items `old`, and compute each item's `close_line`."""

    def get_column(name: str, dtype: type) -> Any:
        return events[name].to_numpy(writable=True) if name in events else np.zeros(size, dtype)

    size, old_count = events.height, old.height
    processes, slots = factorize_runs(np.concatenate([old["process"], events["process"]]))
    lines, elapsed = get_column("line", np.int64), get_column("elapsed", np.float64)
    open_items = np.full(len(processes), -1)
    open_items[slots[:old_count]] = np.arange(old_count)
    table, call_times = np.empty((3, old_count + size), np.int64), np.empty(old_count + size)
    table[:, :old_count] = old["line"], old["calls"].list.len(), np.full(old_count, _NEVER)
    call_times[:old_count] = old["last_call_time"]
    is_call = events["call"].is_not_null().to_numpy(writable=True)
    flags = is_call, get_column("starts", np.bool_), get_column("ends", np.bool_)
    item_ids, item_count = _assign_items(
        slots[old_count:], lines, elapsed, flags, open_items, table, call_times, old_count, timeout
    )
    (first_lines, _, close_lines), call_times = table[:, :item_count], call_times[:item_count]
    idle_lines = np.append(lines, _NEVER)[np.searchsorted(elapsed, call_times + timeout, "right")]
    close_lines = np.minimum(close_lines, np.minimum(idle_lines, first_lines + MAX_ITEM_LINES))

    attributes = [name for name in (*_ATTRIBUTES, "label") if name in events]
    calls = pl.col("call") if is_call.all() else pl.col("call").drop_nulls()
    groups = events.lazy().group_by(pl.lit(pl.Series("index", item_ids)))
    new = groups.agg(pl.col("process", *attributes).first(ignore_nulls=True), calls=calls).collect()
    items = pl.DataFrame({"index": np.arange(item_count)})
    old = old.with_columns(index=pl.Series(np.arange(old_count)))
    items = items.join(old, "index", "left", maintain_order="left")
    items = items.join(new, "index", "left", maintain_order="left", suffix="_new")
    return items.select(
        *(name for name in _ATTRIBUTES if name not in attributes),
        *(pl.coalesce(name, f"{name}_new") for name in ("process", *attributes)),
        calls=pl.concat_list(pl.col("calls").fill_null([]), pl.col("calls_new").fill_null([])),
        line=pl.Series(first_lines),
        last_call_time=pl.Series(call_times),
        close_line=pl.Series(close_lines),
    )


@compile_kernel
def _assign_items(
    slots: IndexArray,
    lines: IndexArray,
    elapsed: FloatArray,
    flags: tuple[BoolArray, BoolArray, BoolArray],
    open_items: IndexArray,
    table: IndexArray,
    call_times: FloatArray,
    item_count: int,
    timeout: float,
) -> tuple[IndexArray, int]:
    """Return each event's item or -1, and the item count. `open_items` is indexed by slot."""
    is_call, starts, ends = flags
    first_lines, call_counts, close_lines = table[0], table[1], table[2]
    item_ids = np.empty(len(slots), np.int64)
    for row in range(len(slots)):
        item, line = open_items[slots[row]], lines[row]
        if item >= 0:
            is_idle = elapsed[row] > call_times[item] + timeout
            if starts[row] or is_idle or line >= first_lines[item] + MAX_ITEM_LINES:
                close_lines[item], item = line, -1
        if is_call[row]:
            if item < 0:
                item, item_count = item_count, item_count + 1
                first_lines[item], call_counts[item], close_lines[item] = line, 0, _NEVER
            call_counts[item] += 1
            call_times[item] = elapsed[row]
        item_ids[row] = item
        if item >= 0 and (ends[row] or call_counts[item] == MAX_SEGMENT_CALLS):
            close_lines[item], item = line, -1
        open_items[slots[row]] = item
    return item_ids, item_count


def _assign_names(items: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """Name a PID's first item `PID` and later ones `PID@LINE`, which needs no counter."""
    named = state.tables.get("named_pids", _NO_OPEN_ITEMS.select("pid"))
    pid = items["pid"].fill_null(1)
    is_first = pid.is_first_distinct() & ~pid.is_in(named["pid"].implode())
    is_first &= is_first.cum_sum() <= _MAX_NAMED_PIDS - named.height
    name = pl.when(is_first).then(pid.cast(pl.String)).otherwise(pl.format("{}@{}", pid, "line"))
    named = pl.concat([named, pid.filter(is_first).to_frame()]).rechunk()
    return items.with_columns(item=name), state.with_tables(named_pids=named)
