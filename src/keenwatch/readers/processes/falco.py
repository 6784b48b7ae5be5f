"""Falco's alerts with `json_output`. An alert has only the fields that its rule prints."""

import polars as pl

from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN
from keenwatch.readers.processes.calls import WRITE_FLAGS, format_identity, get_operation
from keenwatch.readers.processes.json_log import define_format, get_field, parse_time
from keenwatch.readers.processes.resolution import format_peer


def _get_output(*names: str) -> pl.Expr:
    return get_field(*(f"['{name}']" for name in names), within=pl.col("fields"))


def _map_records(records: pl.LazyFrame) -> pl.LazyFrame:
    call, operation, name = pl.col("call"), pl.col("operation"), pl.col("name")
    records = records.with_columns(fields=get_field(".output_fields")).with_columns(
        call=_get_output("evt.type", "syscall.type"),
        name=_get_output("fd.name"),
        executable=_get_output("proc.exepath"),  # `proc.exe` is an argument: `argv[0]`.
        result=_get_output("evt.res"),
    )
    is_write = _get_output("evt.is_open_write") == "true"
    is_write |= _get_output("evt.arg.flags").str.contains(WRITE_FLAGS)
    server = name.str.extract_groups(r"^(?:.*->)?([0-9a-f.:]+):([1-9]\d*)$").struct
    peer = pl.coalesce(format_peer(server[0], server[1]), "unix:" + name.str.extract("(/.*)"))
    target = (
        pl.when(operation == EXECUTE)
        .then("executable")
        .when(operation.is_in([CONNECT, LISTEN]))
        .then(peer)
        .when(operation == CHANGE_PRIVILEGE)
        .then(format_identity(call, _get_output("evt.arg.euid", "evt.arg.uid", "evt.arg.gid")))
        .otherwise(pl.coalesce(_get_output("fs.path.target", "fs.path.name"), name))
    )
    failed = pl.col("result") != "SUCCESS"
    is_absent = (pl.col("result") == "ENOENT") | ((operation == EXECUTE) & failed)
    return records.with_columns(operation=get_operation(call, is_write)).with_columns(
        time=parse_time(get_field(".time")),
        host=get_field(".hostname"),
        pid=_get_output("proc.pid").cast(pl.Int64, strict=False),
        parent_pid=_get_output("proc.ppid").cast(pl.Int64, strict=False),
        user=_get_output("user.uid", "user.name"),
        parent_executable=_get_output("proc.pexepath"),
        object=pl.when(~is_absent.fill_null(False)).then(target),
        failed=failed,
    )


FORMAT = define_format("falco", r'"output_fields" ?: ?\{', _map_records)
