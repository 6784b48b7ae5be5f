"""Tetragon's JSON export: executions, exits, and the kprobes of `_OPERATIONS`."""

import polars as pl

from keenwatch.items import CONNECT, EXECUTE, READ, WRITE
from keenwatch.readers.processes.json_log import (
    RECORD,
    define_format,
    get_field,
    get_integer,
    parse_time,
)
from keenwatch.readers.processes.resolution import EXIT, format_peer

_OPERATIONS = {
    "process_exec": EXECUTE,
    "process_exit": EXIT,
    "security_file_permission": READ,  # Or a write, according to the mask.
    "security_path_truncate": WRITE,
    "tcp_connect": CONNECT,
}
_MAY_WRITE = 2
_EVENT_KEY = r'"(process_(?:exec|exit|kprobe))" ?: ?\{'


def _map_records(records: pl.LazyFrame) -> pl.LazyFrame:
    event, argument, operation = pl.col("event"), pl.col("argument"), pl.col("operation")
    name = pl.coalesce(get_field(".function_name", within=event), RECORD.str.extract(_EVENT_KEY))
    records = records.with_columns(
        event=get_field(".process_kprobe", ".process_exec", ".process_exit")
    ).with_columns(
        operation=name.replace_strict(_OPERATIONS, default=None),
        argument=get_field(".args[0]", within=event),
        executable=get_field(".process.binary", within=event),
    )
    is_write = (get_integer(".args[1].int_arg", within=event) & _MAY_WRITE) > 0
    peer = format_peer(
        get_field(".sock_arg.daddr", within=argument), get_field(".sock_arg.dport", within=argument)
    )
    path = get_field(".file_arg.path", ".path_arg.path", within=argument)
    return records.with_columns(
        time=parse_time(get_field(".time")),
        host=get_field(".node_name"),
        pid=get_integer(".process.pid", within=event),
        parent_pid=get_integer(".parent.pid", within=event),
        user=get_field(".process.uid", within=event),
        parent_executable=get_field(".parent.binary", within=event),
        operation=pl.when(operation == READ, is_write).then(pl.lit(WRITE)).otherwise(operation),
        object=pl.when(operation == EXECUTE)
        .then("executable")
        .when(operation == CONNECT)
        .then(peer)
        .when(operation.is_not_null())
        .then(path),
    )


FORMAT = define_format("tetragon", _EVENT_KEY + r'\s*"process"', _map_records)
