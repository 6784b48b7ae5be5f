"""strace's output: lines are parsed, attributed to processes, paired and segmented."""

import re
from dataclasses import replace

import polars as pl

from keenwatch.items import Batch
from keenwatch.readers.decoding import COMPRESSED_SUFFIX
from keenwatch.readers.format import Chunk, Format, ParseResult, State
from keenwatch.readers.processes.strace import parse_events
from keenwatch.readers.traces.call_pairing import NOTICE, pair_calls
from keenwatch.readers.traces.clock import IDLE_TIMEOUT_SECONDS
from keenwatch.readers.traces.lineage import resolve_programs
from keenwatch.readers.traces.names import CALL_NAMES, EXEC_CALLS, FORK_CALLS
from keenwatch.readers.traces.pid_inference import infer_processes
from keenwatch.readers.traces.segments import segment_events
from keenwatch.readers.traces.strace_lines import detect_format, parse_rows

_PID_SUFFIX = re.compile(rf"\.([0-9]{{1,7}})(?:{COMPRESSED_SUFFIX})?$")  # From -ff.


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    rows, unreadable_lines, state = parse_rows(chunk, state)
    if state.facts.get("has_pids"):
        rows = rows.with_columns(process=pl.col("pid").fill_null(0))
    else:
        rows, state = infer_processes(rows, state)
    if suffix := _PID_SUFFIX.search(chunk.source):
        rows = rows.with_columns(pl.col("pid").fill_null(int(suffix[1])))
    rows = rows.filter(pl.col("phase") != NOTICE).drop("attached")
    process_batches: tuple[Batch, ...] = ()
    if chunk.protocol_records:
        process_batches, state = parse_events(rows, chunk, state)
    rows, state = pair_calls(rows.drop("text"), state, chunk.is_last)

    call, result = pl.col("call"), pl.col("result")
    starts = (call.is_in(EXEC_CALLS) & (result == 0)).fill_null(False)
    events = rows.select(
        *("line", "process", "pid", "time", "call", "ends"),
        starts=starts,
        executable=pl.when(starts).then("path"),
        comm=pl.when(pl.col("comm") != "strace").then("comm"),
        parent_process=pl.lit(None, pl.Int64),
        child=pl.when(call.is_in(FORK_CALLS), result > 0).then(result),
    )
    events, state = resolve_programs(events, state)
    traces = segment_events(CALL_NAMES, events, chunk, state, unreadable_lines)
    return replace(traces, protocol_batches=process_batches)


FORMAT = Format(
    "strace",
    detect_format,
    _parse_chunk,
    IDLE_TIMEOUT_SECONDS,
    has_fixed_schema=True,
    detect_protocol_log=detect_format,
)
