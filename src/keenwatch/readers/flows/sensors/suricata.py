"""Suricata's `flow` and `netflow` events, with nested keys joined by an underscore."""

import polars as pl

from keenwatch.readers.flows.sensor import (
    Normalizer,
    Sensor,
    compute_duration,
    map_columns,
    map_ports,
    normalize_protocol,
)

_COUNTERS = {
    "src_bytes": "flow_bytes_toserver",
    "dst_bytes": "flow_bytes_toclient",
    "src_packets": "flow_pkts_toserver",
    "dst_packets": "flow_pkts_toclient",
}
_ONLY_RESET = pl.col("tcp_tcp_flags_tc").is_in(["04", "4", "14"]).fill_null(False)
_NORMALIZERS: dict[str, Normalizer] = {
    "proto": normalize_protocol,
    "app_proto": lambda name: name.replace(["failed", "unknown"], None),
}
# A table of events has these columns only if one of the events is ICMP.
_NO_ICMP = dict.fromkeys(["icmp_type", "icmp_code"], pl.lit(None, pl.Float64))
_ENDPOINTS = {
    **map_columns(item="flow_id", src="src_ip", dst="dest_ip"),
    **map_ports(pl.col("src_port"), pl.col("dest_port"), pl.col("proto")),
    **map_columns(protocol="proto", service="app_proto"),
}

SENSOR = Sensor(
    "suricata",
    required=set(_COUNTERS.values()),
    numeric={"src_port", "dest_port", "icmp_type", "icmp_code", *_COUNTERS.values()},
    time_columns=("flow_start", "flow_end"),  # `timestamp` is only when the event was written.
    # Alerts carry a flow's counts too, and `netflow` events repeat each of its directions.
    is_flow=pl.col("event_type").fill_null("flow") == "flow",
    is_complete=pl.col("flow_pkts_toserver").is_not_null(),
    normalizers=_NORMALIZERS,
    derivations=_NO_ICMP,
    mapping={
        **_ENDPOINTS,
        "failed": (pl.col("flow_pkts_toclient") == 0) | _ONLY_RESET,
        "state": pl.col("flow_state"),
        "duration": compute_duration("flow_end"),
        **map_columns(**_COUNTERS, icmp_type="icmp_type", icmp_code="icmp_code"),
        **map_columns(src_flags="tcp_tcp_flags_ts", dst_flags="tcp_tcp_flags_tc"),
    },
)

# One-way flows, which a model of two-way flows cannot score.
NETFLOW_SENSOR = Sensor(
    "suricata-netflow",
    required={"netflow_pkts", "netflow_bytes", "event_type"},
    numeric={"src_port", "dest_port", "netflow_pkts", "netflow_bytes", *_NO_ICMP},
    time_columns=("netflow_start", "netflow_end"),
    is_flow=pl.col("event_type") == "netflow",
    is_complete=pl.col("netflow_pkts").is_not_null(),
    normalizers=_NORMALIZERS,
    derivations=_NO_ICMP,
    mapping={
        **_ENDPOINTS,
        "failed": pl.col("tcp_tcp_flags").is_in(["02", "2", "c2"]),  # Only SYN and ECN flags.
        "duration": compute_duration("netflow_end"),
        **map_columns(src_bytes="netflow_bytes", src_packets="netflow_pkts"),
        **map_columns(icmp_type="icmp_type", icmp_code="icmp_code", src_flags="tcp_tcp_flags"),
    },
)
