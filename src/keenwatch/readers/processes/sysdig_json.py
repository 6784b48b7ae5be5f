"""The default output of `sysdig -j`. It identifies threads, and programs by their short names."""

import polars as pl

from keenwatch.items import CONNECT, EXECUTE, LISTEN, READ, WRITE
from keenwatch.readers.processes.calls import WRITE_FLAGS, get_operation
from keenwatch.readers.processes.json_log import define_format, get_field, get_integer
from keenwatch.readers.processes.resolution import format_peer
from keenwatch.readers.traces.names import EXEC_CALLS, FORK_CALLS

_PATH = r"^fd=\d+\(<[fd]>(.*?)\) (?:dirfd|name)="
_DENIED_PATH = r"^fd=-\d+\(E(?:ACCES|PERM|ROFS)\) .*?name=(?:[^/].*?\()?(/.*?)\)? flags="
_PEER = r"^res=\S+ (?:tuple=\S+->|addr=)([0-9a-f.:]+):([1-9a-z][\w-]*)(?: |$)"
_SOCKET_PATH = r"^res=\S+ (?:tuple=\S+ |addr=)(/\S+)"


def _map_records(records: pl.LazyFrame) -> pl.LazyFrame:
    call, info, operation = pl.col("call"), pl.col("info"), pl.col("operation")
    records = records.with_columns(
        call=pl.when(get_field("['evt.dir']").ne_missing(">")).then(get_field("['evt.type']")),
        info=get_field("['evt.info']"),
        executable=get_field("['proc.name']"),
    )
    failed = info.str.contains(r"^(?:res|fd)=-") & ~info.str.starts_with("res=-115(")
    server = info.str.extract_groups(_PEER).struct
    target = (
        pl.when(operation == EXECUTE, ~failed)
        .then("executable")
        .when(operation.is_in([CONNECT, LISTEN]))
        .then(
            pl.coalesce(format_peer(server[0], server[1]), "unix:" + info.str.extract(_SOCKET_PATH))
        )
        .when(operation.is_in([READ, WRITE]))
        .then(pl.coalesce(info.str.extract(_PATH), info.str.extract(_DENIED_PATH)))
    )
    parent = info.str.extract_groups(r" pid=\d+\(.*?\) ptid=(\d+)\((.{1,15}?)\) cwd=").struct
    has_parent = call.is_in([*EXEC_CALLS, *FORK_CALLS])
    is_write = info.str.contains(rf" flags=\d+\([\w|]*{WRITE_FLAGS}")
    return records.with_columns(operation=get_operation(call, is_write)).with_columns(
        time=get_integer("['evt.outputtime']") / 1e9,
        host=get_field("['evt.hostname']"),
        pid=get_integer("['thread.tid']"),
        parent_pid=pl.when(has_parent).then(parent[0].cast(pl.Int64, strict=False)),
        parent_executable=pl.when(has_parent).then(parent[1]),
        object=target,
        failed=failed,
        directory=pl.lit("."),
    )


FORMAT = define_format("sysdig-json", r'"evt\.outputtime" ?:', _map_records)
