"""Batches of items as readers produce them, and the declaration of internal columns."""

from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

NORMAL = "normal"
UNKNOWN = "unknown"

#: The column of an item's score without any baseline, for an event type that `has_prior`.
PRIOR = "prior"

MAX_SEGMENT_CALLS = 5_000  # A process is split into items of at most this many calls.

#: The origin of an item of any event type.
COMMON_ORIGIN: dict[str, pl.DataType] = {
    "source": pl.String(),  # The file's path.
    "item": pl.String(),  # Identifies the item within its source.
    "line": pl.Int64(),  # The line on which the item starts, from 1.
    "time": pl.Float64(),  # The start, in Unix seconds by the log's clock.
    "label": pl.String(),
}

#: The origin columns of each kind of batch. They are never features, and null if not logged.
ORIGIN_SCHEMAS: dict[str, dict[str, pl.DataType]] = {
    "flows": COMMON_ORIGIN
    | {
        "src": pl.String(),
        "src_port": pl.Int32(),
        "dst": pl.String(),
        "failed": pl.Boolean(),  # Refused or unanswered.
    },
    "traces": COMMON_ORIGIN | {"host": pl.String(), "pid": pl.Int64()},
}

#: All columns of a trace. A flow's feature columns depend on its sensor, and are Float32 or String.
TRACE_SCHEMA: dict[str, pl.DataType] = ORIGIN_SCHEMAS["traces"] | {
    "calls": pl.List(pl.String()),
    "program": pl.String(),
    "parent": pl.String(),  # The parent's program.
    "user": pl.String(),
    "outcome": pl.String(),
}

_ENDPOINTS = {"src": pl.String(), "dst": pl.String(), "dst_port": pl.Int32()}

#: The kinds of protocol records, which are read only on request. They become no items themselves.
DNS_QUERIES, SESSIONS, OPEN_FLOWS = "dns_queries", "sessions", "open_flows"
ORIGIN_SCHEMAS |= {
    DNS_QUERIES: COMMON_ORIGIN | _ENDPOINTS,  # `src` is the client, and `dst` the resolver.
    SESSIONS: COMMON_ORIGIN | _ENDPOINTS,  # `item` equals that of the session's flow.
    OPEN_FLOWS: ORIGIN_SCHEMAS["flows"],  # With the columns of the sensor's flows.
}

#: All columns of a DNS query together with its response.
DNS_QUERY_SCHEMA: dict[str, pl.DataType] = ORIGIN_SCHEMAS[DNS_QUERIES] | {
    "query": pl.String(),  # In lower case, without a closing full stop.
    "query_type": pl.String(),  # A mnemonic such as "TXT", or else the number.
    "response_code": pl.String(),  # A mnemonic such as "NXDOMAIN". Null without a response.
    "addresses": pl.List(pl.String()),  # Those among the answers, spelled as in flows.
}

#: All columns of a TLS handshake or an HTTP request.
SESSION_SCHEMA: dict[str, pl.DataType] = ORIGIN_SCHEMAS[SESSIONS] | {
    "protocol": pl.String(),  # "tls" or "http".
    "server_name": pl.String(),  # In lower case, without a port. Null if absent or an address.
    "client": pl.String(),  # The user agent, or the JA4 or JA3 fingerprint.
    "is_proxied": pl.Boolean(),  # The request is a CONNECT, or has an absolute URI.
    "status": pl.Int32(),  # Of the HTTP response.
}

#: What processes do to programs, files and peers. Like protocol records, they are read on request.
PROCESS_EVENTS = "process_events"
ORIGIN_SCHEMAS[PROCESS_EVENTS] = ORIGIN_SCHEMAS["traces"]
EXECUTE, READ, WRITE, CONNECT, LISTEN = "execute", "read", "write", "connect", "listen"
CHANGE_PRIVILEGE = "change privilege"

#: All columns of a process event. `item` is the PID.
PROCESS_EVENT_SCHEMA: dict[str, pl.DataType] = ORIGIN_SCHEMAS[PROCESS_EVENTS] | {
    "parent_pid": pl.Int64(),
    "user": pl.String(),
    "program": pl.String(),  # The path of the program that acts. For `EXECUTE`, the one before.
    "parent": pl.String(),  # The program that executed `program`.
    "operation": pl.String(),
    #: A normalised path, absolute if the log allows; "ADDRESS:PORT", "[ADDRESS]:PORT" or
    #: "unix:PATH"; or for `CHANGE_PRIVILEGE`, "uid N" or "gid N".
    "object": pl.String(),
    "failed": pl.Boolean(),
    "lineage": pl.String(),  # Such as "nginx > sh > id", ending with `program`.
    "service": pl.String(),  # The program at the top of the lineage, below any init process.
    "tree": pl.String(),  # Identifies the process at that top among those of its host.
}


@dataclass(frozen=True)
class Batch:
    """Consecutive records of one source.

    Attributes
    ----------
    kind : str
        A key of `ORIGIN_SCHEMAS`.
    sensor : str
        What measured the records, independent of the file format.
    rows : polars.DataFrame
        One row for each record: the origin columns, then the feature columns.
    """

    kind: str
    sensor: str
    rows: pl.DataFrame

    def __len__(self) -> int:
        return self.rows.height

    @property
    def evidence(self) -> list[str]:
        """The names of the feature columns."""
        return [name for name in self.rows.columns if name not in ORIGIN_SCHEMAS[self.kind]]

    def with_rows(self, rows: pl.DataFrame) -> Self:
        return replace(self, rows=rows)


class Column(str):
    """The name of an internal column, with its type.

    Internal names start with an underscore, and no log column that does so is used as a feature.

    >>> weight = Column("_weight", pl.Float64)
    >>> pl.DataFrame({"n": [2]}).select(weight.assign(pl.col("n"))).filter(weight.col > 1).rows()
    [(2.0,)]
    """

    col: pl.Expr
    dtype: Any

    def __new__(cls, name: str, dtype: Any) -> Self:
        column = super().__new__(cls, name)
        column.col, column.dtype = pl.col(name), dtype
        return column

    def assign(self, value: Any) -> pl.Expr:
        """Return an expression that sets this column to an expression, an array or a scalar."""
        expression = value if isinstance(value, pl.Expr) else pl.lit(value)
        return expression.cast(self.dtype).alias(self)


def copy_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the text columns. Those of a filtered frame keep all the original text in memory."""
    return rows.with_columns((pl.col(pl.String) + " ").str.strip_suffix(" "))


def normalize_labels(labels: pl.Expr) -> pl.Expr:
    """Convert labels to lower case without a closing full stop, and to null if unlabelled."""
    names = labels.str.strip_chars().str.strip_suffix(".").str.strip_chars().str.to_lowercase()
    is_unlabelled = names.is_in(["", "-", "background", UNKNOWN])
    return pl.when(~is_unlabelled).then(names.replace("benign", NORMAL))
