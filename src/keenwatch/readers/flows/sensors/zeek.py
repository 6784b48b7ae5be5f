"""Zeek's connection log, in any file format."""

import polars as pl

from keenwatch.readers.flows.sensor import (
    Sensor,
    map_columns,
    map_ports,
    normalize_protocol,
    normalize_text,
)

# Logs with the same columns, which repeat connections that are still open.
OPEN_CONNECTION_LOGS = ("open_conn", "conn_long")

_ICMP = pl.col("proto") == "icmp"
_COUNTERS = {
    "duration": "duration",
    "src_bytes": "orig_bytes",
    "dst_bytes": "resp_bytes",
    "src_packets": "orig_pkts",
    "dst_packets": "resp_pkts",
    "src_ip_bytes": "orig_ip_bytes",
    "dst_ip_bytes": "resp_ip_bytes",
    "missed_bytes": "missed_bytes",
}
_HAS_TRANSPORT = pl.col("proto").ne_missing("unknown_transport")
_PROTOCOL = pl.when(_HAS_TRANSPORT).then("proto").otherwise(pl.coalesce("ip_proto", "proto"))
_PORTS = [pl.when(_HAS_TRANSPORT).then(name) for name in ("id_orig_p", "id_resp_p")]
_PROTOCOL_NAMES = {"51": "ah", "89": "ospf", "103": "pim", "112": "vrrp"}


def _sort_services(services: pl.Expr) -> pl.Expr:
    """`service` is a set, which Zeek prints in any order and with any `set_separator`."""
    return normalize_text(services).str.extract_all("[^,;|]+").list.sort().list.join(",")


SENSOR = Sensor(
    "zeek",
    required={"proto", "conn_state", "duration", "orig_bytes", "resp_bytes"},
    numeric={"id_orig_p", "id_resp_p", *_COUNTERS.values()},
    time_columns=("ts", "timestamp", "time"),
    is_flow=~pl.col("path").is_in(OPEN_CONNECTION_LOGS).fill_null(False),
    # A fractional port is the result of a spreadsheet's digit grouping, as in `40.001`.
    is_complete=pl.col("conn_state").is_not_null()
    & (pl.col("id_orig_p").floor() == pl.col("id_orig_p")).fill_null(True),
    normalizers={
        "proto": normalize_protocol,
        "ip_proto": lambda number: normalize_protocol(number).replace(_PROTOCOL_NAMES),
        "service": _sort_services,
        "conn_state": lambda c: c.str.to_uppercase(),
    },
    mapping={
        **map_columns(item="uid", src="id_orig_h", dst="id_resp_h"),
        "failed": pl.col("conn_state").is_in(["S0", "REJ", "RSTOS0", "SH"]),
        **map_ports(_PORTS[0], _PORTS[1], pl.col("proto")),
        "protocol": _PROTOCOL,
        **map_columns(service="service", state="conn_state", history="history"),
        **map_columns(**_COUNTERS),
        "icmp_type": pl.when(_ICMP).then("id_orig_p"),
        "icmp_code": pl.when(_ICMP).then("id_resp_p"),
    },
)
