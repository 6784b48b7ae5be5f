"""Suricata's `dns`, `tls` and `http` events.

A DNS request and its response are separate events, and each gives a row.
"""

import polars as pl

from keenwatch.readers.flows.json_lines import JsonSchema
from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.format import ParseResult
from keenwatch.readers.protocol_records.columns import DNS_PORT, build_dns_queries, build_sessions

_ADDRESS_TYPES = ["A", "AAAA"]


def _create_struct(*strings: str, **others: pl.DataType) -> pl.Struct:
    return pl.Struct(dict.fromkeys(strings, pl.String()) | others)


#: The keys to read, besides the endpoints and the identifiers that flows have too.
SCHEMA: JsonSchema = {
    "timestamp": pl.String,
    "dns": _create_struct(
        *("version", "type", "rrname", "rrtype", "rcode"),
        *("ttl", "rdata"),  # Version 1.
        queries=pl.List(_create_struct("rrname", "rrtype")),  # Version 3.
        answers=pl.List(_create_struct("rrtype", "rdata")),
        grouped=pl.Struct(dict.fromkeys(_ADDRESS_TYPES, pl.List(pl.String))),
    ),
    "tls": _create_struct("sni", "ja4", ja3=_create_struct("hash")),
    "http": _create_struct("hostname", "url", "http_user_agent", "http_method", "status"),
}
#: The flattened columns of `SCHEMA`.
COLUMNS = pl.selectors.matches("^(timestamp$|dns_|tls_|http_)")


def map_events(source: str, rows: pl.DataFrame) -> list[ParseResult]:
    """Map those of `rows` that are `dns`, `tls` or `http` events."""
    results = []
    if len(events := rows.filter(event_type="dns")):
        results.append(build_dns_queries(source, "suricata", _select_dns_columns(events)))
    if len(events := rows.filter(pl.col("event_type").is_in(["tls", "http"]))):
        sessions = events.select(
            **_get_origin(is_reversed=pl.lit(False)),
            protocol="event_type",
            server_name=pl.coalesce("tls_sni", "http_hostname"),
            client=pl.coalesce("tls_ja4", "tls_ja3_hash", "http_http_user_agent"),
            method="http_http_method",
            uri="http_url",
            status="http_status",
        )
        results.append(build_sessions(source, "suricata", sessions))
    return results


def _get_origin(is_reversed: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "line": pl.col(LINE_COLUMN),
        "time": pl.col("timestamp"),
        "item": pl.col("flow_id"),
        "src": pl.when(is_reversed).then("dest_ip").otherwise("src_ip"),
        "dst": pl.when(is_reversed).then("src_ip").otherwise("dest_ip"),
        "dst_port": pl.when(is_reversed).then("src_port").otherwise("dest_port").cast(pl.String),
    }


def _select_dns_columns(events: pl.DataFrame) -> pl.DataFrame:
    # Version 1 has an event for each record of a response, with the record's name and type.
    events = events.filter(pl.col("dns_ttl").is_null() | pl.col("dns_rrtype").is_in(_ADDRESS_TYPES))
    is_response = pl.col("dns_type").is_in(["answer", "response"]).fill_null(False)
    is_from_server, is_to_server = (
        pl.col(name).cast(pl.Float64, strict=False).eq_missing(DNS_PORT)
        for name in ("src_port", "dest_port")
    )
    # Version 2 has the flow's direction. Versions 1 and 3 have the packet's, in most releases.
    is_reversed = (
        pl.when(is_from_server != is_to_server)
        .then(is_from_server)
        .otherwise(is_response & pl.col("dns_version").ne_missing("2"))
    )
    question, answer = pl.col("dns_queries").list.first().struct, pl.element().struct
    detailed = pl.col("dns_answers").list.filter(answer["rrtype"].is_in(_ADDRESS_TYPES))
    grouped = [pl.col(f"dns_grouped_{name}").fill_null([]) for name in _ADDRESS_TYPES]
    return events.select(
        **_get_origin(is_reversed),
        query=pl.coalesce(question["rrname"], "dns_rrname"),
        query_type=pl.coalesce(question["rrtype"], "dns_rrtype"),
        response_code=pl.when(is_response).then("dns_rcode"),  # Requests have one in version 3.
        addresses=pl.coalesce(
            detailed.list.eval(answer["rdata"]), pl.concat_list(*grouped, "dns_rdata")
        ),
    )
