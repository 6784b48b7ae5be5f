"""sysdig's text output, in its default column layout or in those of LID-DS."""

import re

import polars as pl

from keenwatch.readers.format import Chunk, Format, ParseResult, State
from keenwatch.readers.traces.call_pairing import COMPLETE, ENTRY, EXIT, pair_calls
from keenwatch.readers.traces.clock import IDLE_TIMEOUT_SECONDS
from keenwatch.readers.traces.lineage import resolve_programs
from keenwatch.readers.traces.names import ALIASES, EXEC_CALLS, FORK_CALLS
from keenwatch.readers.traces.segments import segment_events
from keenwatch.readers.traces.text import extract_groups, parse_seconds, read_lines

_DIRECTION, _CALL = r" (?P<direction>[<>])", r" (?P<call>[^ ]+)"
_EVENT = _DIRECTION + _CALL
_PREFIX = r"^[0-9]+ (?P<time>[0-9]+[:.][0-9:.]+) [0-9]+ "
_ID = r"(?P<pid>-?[0-9]{1,10})"
_COMM = r"(?P<comm>[^=]*?|.{0,15}?) "  # It must not extend into the arguments.
_SIMPLE_COMM = r"(?P<comm>[^ ]+) "
_CONTAINER = r"(?:[^ ]+ \((?:host|[0-9a-f]{12})\) )?"  # With -pc.

# Each layout's patterns: fast ones for a name without spaces, and then the general one.
_LAYOUTS = {
    "sysdig": [
        rf"{_PREFIX}{_SIMPLE_COMM}\({_ID}\){_EVENT}",
        rf"{_PREFIX}{_SIMPLE_COMM}\([0-9]+\.{_ID}\){_EVENT}",
        rf"{_PREFIX}{_CONTAINER}{_COMM}\((?:-?[0-9]*\.)?{_ID}(?::-?[0-9]*)?\){_EVENT}",
    ],
    "LID-DS 2019": [rf"{_PREFIX}[^ ]+ {comm}{_ID}{_EVENT}" for comm in (_SIMPLE_COMM, _COMM)],
    "LID-DS 2021": [
        rf"^(?P<time>[0-9]{{19}}) [^ ]+ [^ ]+ {comm}{_ID}{_CALL}{_DIRECTION}"
        for comm in (_SIMPLE_COMM, _COMM)
    ],
}
_NON_CALL_EVENTS = [
    *("switch", "procexit", "signaldeliver", "page_fault", "procinfo", "cpu_hotplug", "drop"),
    *("container", "notification", "infra", "k8s", "mesos", "tracer", "sysdigevent", "scapevent"),
    *("useradded", "userdeleted", "groupadded", "groupdeleted", "pluginevent", "asyncevent"),
]


def _detect_layout(row: str) -> str | None:
    return next((name for name in _LAYOUTS if re.match(_LAYOUTS[name][-1], row[:200])), None)


def _detect_format(head: str) -> bool:
    rows = [row for row in head.split("\n", 20)[:20] if row.strip()]
    return sum(_detect_layout(row) is not None for row in rows) >= max(len(rows) / 2, 1)


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    rows = read_lines(chunk)
    text, call, pid, ends = map(pl.col, ("text", "call", "pid", "ends"))
    layouts = filter(None, map(_detect_layout, rows["text"].head(100)))
    layout = state.facts.get("layout") or next(layouts, None)
    rows = rows.hstack(extract_groups(rows["text"], *_LAYOUTS[layout or "sysdig"]))
    unreadable_lines = rows.filter(call.is_null()).filter(text.str.strip_chars() != "")["line"]
    rows = rows.filter(~call.is_in(_NON_CALL_EVENTS) | (call == "procexit"))

    def extract_field(name: str, condition: pl.Expr, value: str = "(-?[0-9]{1,10})") -> pl.Expr:
        return pl.when(condition).then(text).str.extract(f" {name}={value}")

    is_exit, is_exec = pl.col("direction") == "<", pl.col("needs_result")
    comm, is_child = pl.when(pl.col("comm") != "<NA>").then("comm"), pl.col("is_child")
    rows = rows.with_columns(
        pid.cast(pl.Int64),
        ends=call == "procexit",
        needs_result=call.is_in(EXEC_CALLS),
        is_child=call.is_in(FORK_CALLS) & is_exit & text.str.contains(" res=0 ", literal=True),
    )
    # The child's return from a fork names its creator even in a container: `pid` for a thread.
    group_id, parent_id = (extract_field(name, is_child).cast(pl.Int64) for name in ("pid", "ptid"))
    time, is_exec_exit = parse_seconds(rows["time"]), is_exec & is_exit
    filename = extract_field("filename", is_exec, r"([^(]*[^( ])")
    parent_comm = extract_field("ptid", is_exec, r"[0-9]+\(([^)]+)\)")
    rows = rows.select(
        *("line", "pid", "ends", "needs_result"),
        process=pid,
        former_process=pl.lit(None, pl.Int64),
        time=time / 1e9 if layout == "LID-DS 2021" else time,
        call=pl.when(~ends & ~is_child).then(call.replace(ALIASES)),
        phase=pl.when(ends).then(COMPLETE).when(is_exit).then(EXIT).otherwise(ENTRY).cast(pl.Int64),
        result=extract_field("res", is_exec_exit).cast(pl.Int64),
        path=pl.when(is_exec_exit).then(comm).otherwise(filename),
        # Until its execve, a process runs its parent's program.
        comm=pl.when(is_exec_exit).then(parent_comm).otherwise(comm),
        creator=pl.when(group_id != pid).then(group_id).otherwise(parent_id),
    )
    rows, state = pair_calls(rows, state.with_facts(layout=layout), chunk.is_last)

    starts = is_exec & call.is_not_null() & (pl.col("result").fill_null(0) == 0)
    events = rows.select(
        *("line", "pid", "time", "call", "ends"),
        process=pl.coalesce("creator", "process"),
        starts=starts,
        executable=pl.when(starts).then("path"),
        comm="comm",
        parent_process=pl.lit(None, pl.Int64),
        child=pl.when(pl.col("creator").is_not_null()).then("process"),
    )
    events, state = resolve_programs(events, state)
    return segment_events("sysdig", events, chunk, state, unreadable_lines)


FORMAT = Format("sysdig", _detect_format, _parse_chunk, IDLE_TIMEOUT_SECONDS, has_fixed_schema=True)
