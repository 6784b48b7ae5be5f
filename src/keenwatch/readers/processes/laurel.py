"""Laurel's audit events. Calls and socket addresses must be translated."""

import polars as pl

from keenwatch.readers.processes.audit_json import map_calls
from keenwatch.readers.processes.json_log import define_format, get_field, get_integer


def _map_records(records: pl.LazyFrame) -> pl.LazyFrame:
    call = pl.col("syscall")
    records = records.with_columns(syscall=get_field(".SYSCALL")).with_columns(
        **{f"a{i}": get_field(f".ARGV[{i}]", f".a{i}", within=call) for i in range(3)},
        time=get_field(".ID").str.extract(r"^([0-9.]+):").cast(pl.Float64, strict=False),
        host=get_field(".NODE"),
        pid=get_integer(".pid", within=call),
        parent_pid=get_integer(".ppid", within=call),
        user=get_field(".uid", within=call),
        executable=get_field(".exe", within=call),
        parent_executable=get_field(".PPID.exe", within=call),
        call=get_field(".SYSCALL", within=call),
        exit=get_field(".exit", within=call),
        failed=get_field(".success", within=call).eq_missing("no"),
        cwd=get_field(".CWD.cwd"),
        paths=get_field(".PATH"),
        socket=get_field(".SOCKADDR[0].SADDR"),
    )
    return map_calls(records)


FORMAT = define_format("laurel", r'"ID" ?: ?"[0-9]+\.[0-9]{3}:[0-9]+"', _map_records)
