"""Process events from audit records: each SYSCALL, joined with its CWD, PATH and SOCKADDR.

EXECVE and PROCTITLE records hold only command-line arguments, and are never read.
"""

import ipaddress
import re

import polars as pl

from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN, Batch
from keenwatch.readers.format import Chunk, State
from keenwatch.readers.processes import calls
from keenwatch.readers.processes.resolution import EXIT, resolve_events
from keenwatch.readers.traces.audit_lines import decode_string, extract_host
from keenwatch.readers.traces.text import map_distinct

MAX_EVENT_LINES = 100  # A record belongs to a SYSCALL at most this far from it.

_STAMP = r"^([^)]*)\)"
_RECORD_TYPES = {"PATH": 1302, "CWD": 1307, "SOCKADDR": 1306}
_VALUE = r'("[^"]*"|[^ ]*)'
_ARGUMENTS = r" a0=(?P<a0>[^ ]+) a1=(?P<a1>[^ ]+) a2=(?P<a2>[^ ]+) "
_ABSENT = ["-2", "-20"]  # ENOENT and ENOTDIR: a search that touches nothing.
_IN_PROGRESS = "-115"
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10


def parse_events(
    records: pl.DataFrame, processes: pl.DataFrame, chunk: Chunk, state: State
) -> tuple[tuple[Batch, ...], State]:
    """`records` are all lines, and `processes` the parsed ones that name a process.

    A call is held back until `MAX_EVENT_LINES` more lines have been read.
    """
    events = pl.concat([*_get_held(state, "held_events"), _parse_calls(records, processes)])
    parts = pl.concat([*_get_held(state, "held_parts"), _parse_parts(records)])
    last_line = chunk.first_line + len(records) - 1
    is_ready = (pl.col("line") <= last_line - MAX_EVENT_LINES) | chunk.is_last
    parts = parts.with_columns(call_line=_find_call_lines(parts, events))
    ready = events.filter(is_ready)
    is_open = pl.col("call_line").fill_null(pl.col("line")) > last_line - MAX_EVENT_LINES
    state = state.with_tables(
        held_events=events.filter(~is_ready), held_parts=parts.filter(is_open & (not chunk.is_last))
    )
    return resolve_events("auditd", chunk.source, _join_parts(ready, parts), state)


def _get_held(state: State, name: str) -> list[pl.DataFrame]:
    return [state.tables[name]] if name in state.tables else []


def _parse_calls(records: pl.DataFrame, processes: pl.DataFrame) -> pl.DataFrame:
    call, operation = pl.col("call"), pl.col("operation")
    rows = processes.with_columns(
        body=records["body"].gather(processes["line"] - (records["line"].first() or 0)),
        operation=calls.get_operation(call, pl.lit(False)),
    )
    body = pl.when(operation.is_not_null()).then("body")
    rows = rows.with_columns(body.str.extract_groups(_ARGUMENTS).struct.unnest())
    flags = pl.when(call == "open").then("a1").when(call == "openat").then("a2")
    has_write_flags = pl.coalesce(
        flags.str.to_integer(base=16, strict=False) & calls.WRITE_MASK != 0,
        flags.str.contains(calls.WRITE_FLAGS),
    )
    argument = (
        pl.when(call.is_in(["renameat", "renameat2", "linkat"]))
        .then("a2")
        .when(call == "symlinkat")
        .then("a1")
        .when(call.str.contains("at2?$"))
        .then("a0")
    )
    descriptor = argument.str.strip_prefix("0x").str.to_integer(base=16, strict=False)
    result = pl.col("exit").replace({"ENOENT(No": "-2", "EINPROGRESS(Operation": _IN_PROGRESS})
    number = pl.when(call.is_in(["setuid", "setgid"])).then("a0").otherwise("a1")
    identity = pl.coalesce(
        number.str.to_integer(base=16, strict=False).cast(pl.String), number.replace("root", "0")
    )
    is_identity = (operation == CHANGE_PRIVILEGE) & ~number.str.contains("^(ffffffff|unset)")
    return rows.select(
        *("line", "time", "host", "process", "parent_process", "pid", "user", "executable"),
        parent_pid="ppid",
        stamp=body.str.extract(_STAMP),
        operation=pl.when("ends")
        .then(pl.lit(EXIT))
        .when(~result.is_in(_ABSENT).fill_null(False))
        .then(calls.get_operation(call, has_write_flags)),
        failed=pl.col("outcome").eq_missing("failure") & result.ne_missing(_IN_PROGRESS),
        identity=pl.when(is_identity).then(calls.format_identity(call, identity)),
        directory_descriptor=pl.when(descriptor.is_between(0, 1 << 24)).then(descriptor),
        result=pl.when(call.is_in(calls.OPEN_CALLS)).then(result.cast(pl.Int64, strict=False)),
    )


def _parse_parts(records: pl.DataFrame) -> pl.DataFrame:
    """Return the paths, current directories and peers, each with the stamp of its event."""
    head, body, kind = pl.col("head"), pl.col("body"), pl.col("kind")
    kinds = (
        pl.when(
            head.str.ends_with(f"type={name} msg=") | head.str.ends_with(f"type={number} ")
        ).then(pl.lit(name))
        for name, number in _RECORD_TYPES.items()
    )
    rows = records.select("line", "head", "body", kind=pl.coalesce(kinds)).drop_nulls("kind")
    rows = rows.filter(~body.str.contains("type=PARENT", literal=True))
    is_interpreted = body.str.contains(") : ", literal=True)
    value = pl.when(~is_interpreted).then(body).str.extract(rf" (?:name|cwd|saddr)={_VALUE}")
    plain = (
        pl.when(is_interpreted)
        .then(body)
        .str.extract(r" (?:name|cwd|saddr)=(.*?)(?: inode=| nametype=|\s*$)")
    )
    rows = rows.with_columns(value=pl.coalesce(value, '"' + plain + '"').replace('"(null)"', None))
    peers, paths = (
        rows.select(pl.when(c).then("value")).to_series()
        for c in (kind == "SOCKADDR", kind != "SOCKADDR")
    )
    return rows.select(
        "line",
        "kind",
        host=extract_host(head),
        stamp=body.str.extract(_STAMP),
        value=map_distinct(peers, _decode_peer)
        .fill_null(map_distinct(paths, decode_string))
        .replace("", None),
        item=body.str.extract(r" item=([0-9]{1,4}) ").cast(pl.Int64).fill_null(0),
        is_directory=body.str.contains(" mode=(040|041|042|dir,)"),
        call_line=pl.lit(None, pl.Int64),
    ).drop_nulls("value")


def _find_call_lines(parts: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """A record follows its SYSCALL, except in the output of `ausearch`."""
    key = pl.concat_str("host", "stamp", ignore_nulls=True).hash().alias("key")
    own = parts.select("line", key)
    candidates = events.drop_nulls("stamp").select("line", key, call_line="line")
    lines = parts["call_line"]
    for strategy in ("backward", "forward"):
        joined = own.join_asof(
            candidates,
            on="line",
            by="key",
            strategy=strategy,
            tolerance=MAX_EVENT_LINES,
            check_sortedness=False,
        )
        if not (lines := lines.fill_null(joined["call_line"])).has_nulls():
            break
    return lines


def _join_parts(events: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """The last PATH is the object. That of an execution is the executable, as in later events."""
    for kind, columns in (
        ("PATH", {"path": "value", "is_directory": "is_directory"}),
        ("CWD", {"cwd": "value"}),
        ("SOCKADDR", {"peer": "value"}),
    ):
        latest = (
            parts.filter(kind=kind)
            .sort("item", maintain_order=True)
            .unique("call_line", keep="last")
        )
        events = events.join(
            latest.select(line="call_line", **columns), "line", "left", maintain_order="left"
        )
    operation = pl.col("operation")
    target = (
        pl.when(operation == EXECUTE, ~pl.col("failed"))
        .then("executable")
        .when(operation.is_in([CONNECT, LISTEN]))
        .then("peer")
        .when(operation == CHANGE_PRIVILEGE)
        .then("identity")
        .when(operation != EXIT)
        .then("path")
    )
    return events.with_columns(
        object=target,
        directory=pl.when(pl.col("directory_descriptor").is_null()).then("cwd"),
        opened_descriptor=pl.when("is_directory", pl.col("result") >= 0).then("result"),
    )


def _decode_peer(value: str) -> str:
    """Decode a `struct sockaddr`, raw or interpreted. Return "" for a family without peers."""
    if value.startswith('"'):
        if path := re.search(r"fam=local path=(.*?) \}", value):
            return f"unix:{path[1]}"
        peer = re.search(r"laddr=([0-9a-f.:]+) lport=([0-9]{1,5})", value)
        return _format_peer(peer[1], int(peer[2])) if peer else ""
    if not re.fullmatch("(?:[0-9A-F]{2}){4,}", value):
        return ""
    content = bytes.fromhex(value)
    family, port = content[0] or content[1], int.from_bytes(content[2:4])
    if family == _AF_UNIX:  # What follows the name is uninitialised memory.
        name = content[2:].removeprefix(b"\0").partition(b"\0")[0].decode(errors="replace")
        return f"unix:{'@' * (not content[2])}{name}" if name else ""
    packed = {_AF_INET: content[4:8], _AF_INET6: content[8:24]}.get(family, b"")
    if len(packed) != (4 if family == _AF_INET else 16):
        return ""
    address = ipaddress.ip_address(packed)
    return _format_peer(str(getattr(address, "ipv4_mapped", None) or address), port)


def _format_peer(address: str, port: int) -> str:
    return (f"[{address}]:{port}" if ":" in address else f"{address}:{port}") if port else ""
