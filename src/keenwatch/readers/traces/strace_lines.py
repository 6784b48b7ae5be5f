"""The syntax of strace's lines, from a file or from standard error, with any extra columns."""

import re

import polars as pl

from keenwatch.readers.format import Chunk, State
from keenwatch.readers.traces.call_pairing import COMPLETE, ENTRY, EXIT, NOTICE
from keenwatch.readers.traces.names import ALIASES, EXEC_CALLS, EXIT_CALLS, FORK_CALLS, KNOWN_CALLS
from keenwatch.readers.traces.text import extract_groups, map_distinct, parse_seconds, read_lines

_EVENT = (
    r"(?:(?P<call>[a-z_][a-z0-9_]*)\(|<\.\.\. (?P<resumed>[a-z0-9_]+) resumed>"
    r"|(?P<marker>\+\+\+|---) )"
)
_PID, _TIME = r"(?P<pid>[0-9]{1,7})", r"(?:(?P<time>[0-9][0-9:.]*) )?"
_SELINUX_CONTEXT = r"[a-z0-9_:]+_t(?::[a-z0-9:.,-]+)?"
_COMMON_PREFIX = rf"^(?:\[pid +)?{_PID}\]? +{_TIME}{_EVENT}"
_PREFIX = (  # The program's own output may precede `[pid`.
    rf'^(?:(?:[^"]*?\[pid +)?{_PID}(?:<(?P<comm>[^>]*)>)?\]? )? *{_TIME}'
    rf"(?:\(\+ *[0-9.]+\) )?(?:\[(?:[ 0-9a-f?]+|{_SELINUX_CONTEXT})\] ){{0,3}}{_EVENT}"
)
_RESULT = r'\) += (-1|0x[0-9a-f]{1,8}|[0-9]{1,10})(?:<[^>]*>)?(?: [^"]*)?$'
# It never matches in argv. With -N, the argument's name precedes it.
_PATH = r'^[^"]*execve(?:at)?\((?:[^"\[]*, )?(?:[a-z_]+=)?"((?:[^"\\]|\\.)+)"'
_ATTACHED = r"Process ([0-9]{1,7}) attached[a-z0-9 ]*$"
_SUPERSEDED = r"superseded by execve in pid ([0-9]{1,7})"
_CALL_END = r"\) += [-?0-9]|\.\.\.>$"
# Valid lines that are not calls: notices, stack traces, dumps and the summary.
_IGNORED = (
    rf"^\s*$|{_ATTACHED}|{_CALL_END}|\[ Process PID=|^ *[0-9]+\.[0-9]+ +[0-9]+\.[0-9]+ "
    r"|^(?:\S*strace: |Process [0-9]+ | [>|*] |% time |------ |System call usage)"
)


def detect_format(head: str) -> bool:
    """Return whether known system calls start the text, or make up most of it."""
    rows = [row.rstrip() for row in head[:20_000].split("\n")[:100] if row.strip()]
    matches = [m for row in rows if (m := re.match(_PREFIX, row[:200])) and not m["marker"]]
    calls = [match for match in matches if (match["call"] or match["resumed"]) in KNOWN_CALLS]
    if len(calls) <= 0.7 * len(matches) or not any(re.search(_CALL_END, row) for row in rows):
        return False
    starts_with_call = rows[0].startswith(calls[0].string) or re.search(_ATTACHED, rows[0])
    return bool(starts_with_call) or len(calls) > len(rows) / 2


def parse_rows(chunk: Chunk, state: State) -> tuple[pl.DataFrame, pl.Series, State]:
    """Return the calls, exits and attach notices, and the unreadable lines.

    Their `text` has the arguments, and must not be stored.
    """
    rows, state = _join_interrupted_calls(_parse_prefixes(read_lines(chunk)), state)
    text, call, phase = map(pl.col, ("text", "call", "phase"))
    other = rows.select("line", "text").filter(rows["call"].is_null() & rows["marker"].is_null())
    unreadable_lines = other.filter(~text.str.contains(_IGNORED))["line"]

    def extract_where(condition: pl.Expr, pattern: str) -> pl.Expr:
        return pl.when(condition).then(text).str.extract(pattern)

    needs_result, result, is_exit_call = map(pl.col, ("needs_result", "result", "is_exit_call"))
    has_exited = pl.col("marker").eq_missing("+++")
    may_attach = text.str.contains(" attached", literal=True)
    rows = rows.with_columns(
        call=call.replace(ALIASES),
        pid=pl.col("pid").cast(pl.Int64),
        time=parse_seconds(rows["time"]),
        needs_result=call.is_in(FORK_CALLS + EXEC_CALLS).fill_null(False),
        is_exit_call=call.is_in(EXIT_CALLS).fill_null(False),
    ).with_columns(
        result=extract_where(needs_result, _RESULT),
        path=extract_where(needs_result & call.is_in(EXEC_CALLS) & (phase != EXIT), _PATH),
        former_process=extract_where(has_exited, _SUPERSEDED).cast(pl.Int64),
        attached=extract_where(may_attach, _ATTACHED).cast(pl.Int64),
    )
    hexadecimal = result.str.strip_prefix("0x").str.to_integer(base=16, strict=False)
    lacks_result = needs_result & result.is_null() & (phase == COMPLETE)
    new_phase = pl.when(has_exited | is_exit_call).then(COMPLETE).when(call.is_null()).then(NOTICE)
    rows = rows.with_columns(
        result=pl.coalesce(result.cast(pl.Int64, strict=False), hexadecimal),
        path=map_distinct(rows["path"], decode_escapes),
        ends=(has_exited & pl.col("former_process").is_null()) | is_exit_call,
        call=pl.when(~is_exit_call | (phase != EXIT)).then(call),
        phase=new_phase.when(lacks_result).then(ENTRY).otherwise(phase),
    ).filter((phase != NOTICE) | pl.col("attached").is_not_null())
    if "has_pids" not in state.facts and len(rows):  # With -f and -o, every line has a PID.
        has_pids = rows["pid"][0] is not None and "[pid " not in rows["text"][0][:40]
        state = state.with_facts(has_pids=has_pids)
    return rows.drop("marker", "is_exit_call"), unreadable_lines, state


def _parse_prefixes(rows: pl.DataFrame) -> pl.DataFrame:
    """Parse the text before the arguments, and add `phase` and `is_interrupted`."""
    text, call, resumed, is_unfinished = map(pl.col, ("text", "call", "resumed", "is_unfinished"))
    is_complete = text.str.contains(" = ", literal=True) & ~is_unfinished
    phase = pl.when(resumed.is_not_null()).then(EXIT).when(is_complete).then(COMPLETE)
    rows = rows.hstack(extract_groups(rows["text"], _COMMON_PREFIX, _PREFIX))
    rows = rows.with_columns(is_unfinished=text.str.ends_with("...>"))
    rows = rows.with_columns(phase=phase.otherwise(ENTRY).cast(pl.Int64))
    is_interrupted = (pl.col("phase") == ENTRY) & ~is_unfinished
    # The program's own output, such as `f(x)`, can resemble an interrupted call.
    is_call = pl.when(is_interrupted).then(call).is_in(list(KNOWN_CALLS)).fill_null(True)
    call = pl.coalesce(resumed, pl.when(is_call).then(call))
    return rows.with_columns(call=call, is_interrupted=is_interrupted).drop(
        "resumed", "is_unfinished"
    )


def _join_interrupted_calls(rows: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """Where a notice or the program's output split a call's line, make the remainder its exit."""
    has_call = pl.col("call").is_not_null()
    unprefixed_text = pl.when(~has_call, pl.col("marker").is_null()).then("text")
    is_remainder = unprefixed_text.str.contains(r"\) += [-?0-9]").fill_null(False)
    parts = rows.select("pid", "call", "is_interrupted", is_remainder=is_remainder).with_row_index()
    parts, rows = parts.filter(pl.col("is_remainder") | has_call), rows.drop("is_interrupted")
    if parts.is_empty():
        return rows, state
    pid, call = state.facts.get("interrupted_call", (None, None))
    exits = parts.with_columns(
        pid=pl.when("is_interrupted").then("pid").shift(fill_value=pid),
        call=pl.when("is_interrupted").then("call").shift(fill_value=call),
    ).filter("is_remainder", has_call)
    if len(exits):
        updates = exits.select("pid", "call", phase=pl.lit(EXIT, pl.Int64))
        rows = rows.with_columns(rows[new.name].scatter(exits["index"], new) for new in updates)
    _, pid, call, is_interrupted, _ = parts.row(-1)
    return rows, state.with_facts(interrupted_call=[pid, call] if is_interrupted else [None, None])


def decode_escapes(path: str) -> str:
    """Decode strace's octal and hexadecimal escapes."""

    def decode_byte(escape: re.Match[bytes]) -> bytes:
        return escape[3] or bytes([int(escape[1], 16) if escape[1] else int(escape[2], 8)])

    pattern = rb'\\(?:x([0-9a-f]{2})|([0-3][0-7]{2}|[0-7]{1,2})|(["\\]))'
    return re.sub(pattern, decode_byte, path.encode()).decode(errors="replace")
