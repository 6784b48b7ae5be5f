"""The operation and object of an audit event whose records a collector has already joined."""

import polars as pl

from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN
from keenwatch.readers.processes.calls import WRITE_MASK, format_identity, get_operation
from keenwatch.readers.processes.json_log import get_field
from keenwatch.readers.processes.resolution import format_peer

_UNCHANGED_ID = 0xFFFFFFFF


def map_calls(records: pl.LazyFrame) -> pl.LazyFrame:
    """Map `call`, `a0` to `a2`, `exit`, `failed`, `executable`, `cwd`, `paths` and `socket`."""
    call, operation, result, socket = map(pl.col, ("call", "operation", "exit", "socket"))
    a0, a1, a2 = (
        pl.col(name).str.strip_prefix("0x").str.to_integer(base=16, dtype=pl.Int128, strict=False)
        for name in ("a0", "a1", "a2")
    )
    flags = pl.when(call == "open").then(a1).when(call == "openat").then(a2)
    number = pl.when(call.is_in(["setuid", "setgid"])).then(a0).otherwise(a1)
    descriptor = (
        pl.when(call.is_in(["renameat", "renameat2", "linkat"]))
        .then(a2)
        .when(call == "symlinkat")
        .then(a1)
        .when(call.str.contains("at2?$"))
        .then(a0)
    )
    has_descriptor = descriptor.is_between(0, 1 << 24).fill_null(False)
    port = get_field(".port", within=socket).replace("0", None)
    peer = pl.coalesce(
        format_peer(get_field(".addr", within=socket), port),
        "unix:" + get_field(".path", within=socket),
    )
    path = get_field("[-1].name", within=pl.col("paths"))
    target = (
        pl.when(result.is_in(["-2", "ENOENT"]) | operation.is_null())
        .then(None)
        .when(operation == EXECUTE, ~pl.col("failed"))
        .then("executable")
        .when(operation.is_in([CONNECT, LISTEN]))
        .then(peer)
        .when(operation == CHANGE_PRIVILEGE)
        .then(pl.when(number < _UNCHANGED_ID).then(format_identity(call, number)))
        .otherwise(path)
    )
    has_write_flags = (flags.cast(pl.Int64, strict=False) & WRITE_MASK) > 0
    return records.with_columns(operation=get_operation(call, has_write_flags)).with_columns(
        object=target,
        failed=pl.col("failed") & ~result.is_in(["-115", "EINPROGRESS"]).fill_null(False),
        directory=pl.when(~has_descriptor).then("cwd"),
        directory_descriptor=pl.when(has_descriptor).then(descriptor),
    )
