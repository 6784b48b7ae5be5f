"""Tracee's JSON events, with the arguments in an `args` list."""

import polars as pl

from keenwatch.items import CONNECT, EXECUTE, LISTEN, READ, WRITE
from keenwatch.readers.processes.calls import WRITE_FLAGS, WRITE_MASK
from keenwatch.readers.processes.json_log import define_format, get_field, get_integer
from keenwatch.readers.processes.resolution import format_peer

_OPERATIONS = {
    "sched_process_exec": EXECUTE,
    "security_file_open": READ,  # Or a write, according to the flags.
    "security_inode_unlink": WRITE,
    "security_inode_rename": WRITE,
    "security_socket_connect": CONNECT,
    "security_socket_bind": LISTEN,
}


def _get_argument(*names: str) -> pl.Expr:
    return get_field(*(f".args[?(@.name == '{name}')].value" for name in names))


def _map_records(records: pl.LazyFrame) -> pl.LazyFrame:
    operation, flags, address = pl.col("operation"), pl.col("flags"), pl.col("address")
    records = records.with_columns(
        operation=get_field(".eventName").replace_strict(_OPERATIONS, default=None),
        flags=_get_argument("flags"),
        address=_get_argument("remote_addr", "local_addr"),
        path=_get_argument("pathname", "new_path"),
    )
    is_write = (flags.cast(pl.Int64, strict=False) & WRITE_MASK) > 0
    is_write |= flags.str.contains(WRITE_FLAGS)
    port = get_field(".sin_port", ".sin6_port", within=address).replace("0", None)
    peer = pl.coalesce(
        format_peer(get_field(".sin_addr", ".sin6_addr", within=address), port),
        "unix:" + get_field(".sun_path", within=address),
    )
    return records.with_columns(
        time=get_integer(".timestamp") / 1e9,
        host=get_field(".hostName"),
        pid=get_integer(".hostProcessId"),
        parent_pid=get_integer(".hostParentProcessId"),
        user=get_field(".userId"),
        executable=pl.when(operation == EXECUTE)
        .then("path")
        .otherwise(get_field(".executable.path")),
        operation=pl.when(operation == READ, is_write).then(pl.lit(WRITE)).otherwise(operation),
        object=pl.when(operation.is_in([CONNECT, LISTEN]))
        .then(peer)
        .when(operation.is_not_null())
        .then("path"),
    )


FORMAT = define_format("tracee", r'"hostParentProcessId" ?:', _map_records)
