"""The Linux audit log, as events of processes that are identified by host, boot and PID."""

import re
from dataclasses import replace
from functools import cache

import polars as pl
import system_calls

from keenwatch.items import Batch
from keenwatch.readers.format import Chunk, Format, ParseResult, State
from keenwatch.readers.migrations import upgrade_process_keys
from keenwatch.readers.process_keys import hash_hosts
from keenwatch.readers.processes.auditd import parse_events
from keenwatch.readers.traces.audit_lines import (
    decode_string,
    detect_format,
    parse_records,
    split_records,
)
from keenwatch.readers.traces.lineage import resolve_programs
from keenwatch.readers.traces.names import ALIASES, EXEC_CALLS, FORK_CALLS
from keenwatch.readers.traces.segments import segment_events
from keenwatch.readers.traces.text import map_distinct

# Audit logs seldom record an exit, so a live log's findings are delayed by this timeout.
IDLE_TIMEOUT_SECONDS = 5.0
_MAX_HOSTS = 100_000  # The hosts whose latest boot is retained.

_X32_BIT = 1 << 30  # Set in the call numbers of x86-64's x32 ABI.

# The kernel's AUDIT_ARCH values, with the names of their tables in `system_calls`.
_ARCHITECTURES = {
    **{"c000003e": "x86_64", "40000003": "i386", "c00000b7": "arm64", "40000028": "arm"},
    **{"c0000015": "powerpc64", "80000015": "powerpc64", "14": "powerpc"},
    **{"80000016": "s390x", "16": "s390", "c00000f3": "riscv64", "c0000102": "loongarch64"},
}


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    records = split_records(chunk)
    rows, unreadable_lines = parse_records(records)
    rows, state = _add_boot_lines(rows, state)
    rows = rows.filter(pl.col("pid").is_not_null())
    state = upgrade_process_keys(state, rows, chunk.first_line)
    rows = rows.with_columns(
        pl.col("pid", "ppid").cast(pl.Int64, strict=False),
        map_distinct(rows["call"], _get_call_name),
        map_distinct(rows["exe"], decode_string),
        map_distinct(rows["comm"], decode_string),
        *(map_distinct(rows[name], _decode_user) for name in ("uid", "euid")),
        host_key=hash_hosts(rows),
    )
    call, success, exe = map(pl.col, ("call", "success", "exe"))
    result = pl.col("exit").cast(pl.Int64, strict=False)
    host_key, uid, euid = map(pl.col, ("host_key", "uid", "euid"))
    succeeded = success.eq_missing("yes")
    events = rows.select(
        *("line", "host", "pid", "call"),
        time="time",
        process=host_key ^ pl.col("pid"),
        parent_process=host_key ^ pl.col("ppid"),
        child=pl.when(call.is_in(FORK_CALLS), succeeded, result > 0).then(host_key ^ result),
        starts=call.is_in(EXEC_CALLS) & succeeded,
        ends=call.eq_missing("exit_group"),
        executable=pl.when(exe != "").then(exe).when(pl.col("comm") != "").then("comm"),
        comm=pl.lit(None, pl.String),
        user=pl.when(uid == euid).then(uid).otherwise(uid + " as " + euid),
        outcome=success.replace({"yes": "success", "no": "failure"}),
    )
    process_batches: tuple[Batch, ...] = ()
    if chunk.protocol_records:
        processes = events.hstack(rows.select("ppid", "exit"))
        process_batches, state = parse_events(records, processes, chunk, state)
    events, state = resolve_programs(events, state)
    traces = segment_events("auditd", events, chunk, state, unreadable_lines, IDLE_TIMEOUT_SECONDS)
    return replace(traces, protocol_batches=process_batches)


def _add_boot_lines(rows: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """Add `boot`, the line of the host's latest boot, because PIDs are reused after it."""
    new_boots = rows.filter("is_boot").select("host", boot="line")
    old_boots = state.tables.get("boots", new_boots.clear())
    boots = pl.concat([old_boots, rows.select("host", boot=pl.when("is_boot").then("line"))])
    boot = boots.select(pl.col("boot").forward_fill().over("host")).to_series()[len(old_boots) :]
    latest = pl.concat([old_boots, new_boots]).unique("host", keep="last", maintain_order=True)
    return rows.with_columns(boot), state.with_tables(boots=latest.tail(_MAX_HOSTS))


def _get_call_name(fields: str) -> str:
    architecture, name = fields.split(" syscall=")
    if match := re.fullmatch(r"(?:unknown-syscall\()?(-?[0-9]{1,10})\)?", name):
        table, number = _ARCHITECTURES.get(architecture), int(match[1])
        if architecture in ("c000003e", "x86_64") and number & _X32_BIT:
            table = "x32"
        name = (_load_call_table(table) if table else {}).get(number, f"{architecture}_{number}")
    name = name.partition("(")[0]  # Interpreted logs have `socketcall(connect)`.
    return ALIASES.get(name, name)


def _decode_user(user: str) -> str:
    """Return the uid if an interpreted name determines it, and otherwise the name."""
    return "0" if user == "root" else user.removeprefix("unknown(").removesuffix(")")


@cache
def _load_call_table(table: str) -> dict[int, str]:
    return dict(system_calls.syscalls().load_reverse_arch_table(table))


FORMAT = Format(
    "auditd",
    detect_format,
    _parse_chunk,
    IDLE_TIMEOUT_SECONDS,
    has_fixed_schema=True,
    detect_protocol_log=detect_format,
)
