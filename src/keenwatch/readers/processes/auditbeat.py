"""The ECS events of Auditbeat's auditd module."""

import polars as pl

from keenwatch.readers.processes.audit_json import map_calls
from keenwatch.readers.processes.json_log import define_format, get_field, get_integer, parse_time


def _map_records(records: pl.LazyFrame) -> pl.LazyFrame:
    call = pl.col("data")
    records = records.with_columns(data=get_field(".auditd.data")).with_columns(
        **{name: get_field(f".{name}", within=call) for name in ("a0", "a1", "a2", "exit")},
        time=parse_time(get_field("['@timestamp']")),
        host=get_field(".host.name"),
        pid=get_integer(".process.pid"),
        parent_pid=get_integer(".process.parent.pid", ".process.ppid"),
        user=get_field(".user.id"),
        executable=get_field(".process.executable"),
        call=get_field(".syscall", within=call),
        failed=get_field(".auditd.result").eq_missing("fail"),
        cwd=get_field(".process.working_directory"),
        paths=get_field(".auditd.paths"),
        socket=get_field(".socket", within=call),
    )
    return map_calls(records)


FORMAT = define_format("auditbeat", r'"auditd" ?: ?\{', _map_records)
