"""Zeek's `dns`, `ssl` and `http` logs, in any file format."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.format import ParseResult
from keenwatch.readers.protocol_records.columns import build_dns_queries, build_sessions

REQUIRED_FIELDS = ("ts", "id_orig_h", "id_resp_h")
_COMMON_FIELDS = (*REQUIRED_FIELDS, "uid", "id_resp_p")


@dataclass(frozen=True)
class ProtocolLog:
    """One of Zeek's logs.

    Attributes
    ----------
    name : str
        Its default path.
    signatures : tuple of tuple of str
        A log that has all fields of one signature is this log, whatever its path.
    own_fields : tuple of str
        The fields to read, besides those that all logs share.
    """

    name: str
    signatures: tuple[tuple[str, ...], ...]
    own_fields: tuple[str, ...]

    @property
    def fields(self) -> tuple[str, ...]:
        return (*_COMMON_FIELDS, *self.own_fields)

    @property
    def paths(self) -> list[str]:
        """zeek-open-connections logs the sessions of open connections under the second path."""
        return [self.name, f"open_{self.name}"]


DNS = ProtocolLog(
    "dns",
    (("query", "trans_id"), ("query", "qtype_name")),
    ("query", "qtype", "qtype_name", "rcode", "rcode_name", "answers"),
)
SSL = ProtocolLog(
    "ssl", (("established", "resumed"), ("server_name", "cipher")), ("server_name", "ja3", "ja4")
)
HTTP = ProtocolLog(
    "http",
    (("uri", "method", "host"), ("trans_depth", "request_body_len", "tags")),
    ("method", "host", "uri", "user_agent", "status_code"),
)
LOGS = (DNS, SSL, HTTP)


def find_log(path: str, fields: Collection[str]) -> ProtocolLog | None:
    """Identify a log by its `#path` or its normalised `#fields`."""
    for log in LOGS:
        if path in log.paths or any(set(fields).issuperset(each) for each in log.signatures):
            return log
    return None


def map_records(source: str, log: ProtocolLog, rows: pl.DataFrame) -> ParseResult:
    """Map `rows`, which have `LINE_COLUMN` and any of `log.fields`.

    `answers` is a list of strings, and the other fields are strings.
    """
    rows = rows.with_columns(
        pl.lit(None, pl.List(pl.String) if name == "answers" else pl.String).alias(name)
        for name in log.fields
        if name not in rows
    )
    common = {"line": LINE_COLUMN, "time": "ts", "item": "uid"}
    common |= {"src": "id_orig_h", "dst": "id_resp_h", "dst_port": "id_resp_p"}
    if log is DNS:
        rows = rows.select(
            **common,
            query="query",
            query_type=pl.coalesce("qtype_name", "qtype"),
            response_code=pl.coalesce("rcode_name", "rcode"),
            addresses="answers",
        )
        return build_dns_queries(source, "zeek", rows)
    if log is SSL:
        rows = rows.select(
            **common,
            **dict.fromkeys(["method", "uri", "status"], pl.lit(None, pl.String)),
            protocol=pl.lit("tls"),
            server_name="server_name",
            client=pl.coalesce(pl.col("ja4").replace(["", "(empty)"], None), "ja3"),
        )
    else:
        rows = rows.select(
            **common,
            protocol=pl.lit("http"),
            server_name="host",
            client="user_agent",
            method="method",
            uri="uri",
            status="status_code",
        )
    return build_sessions(source, "zeek", rows)
