"""NFStream's flows, exported or computed from a packet capture."""

import polars as pl

from keenwatch.readers.flows.sensor import Sensor, map_columns, map_ports, normalize_protocol

_COUNTERS = {
    "src_bytes": "src2dst_bytes",
    "dst_bytes": "dst2src_bytes",
    "src_packets": "src2dst_packets",
    "dst_packets": "dst2src_packets",
}
_START = "bidirectional_first_seen_ms"
_REQUIRED = {"bidirectional_duration_ms", *_COUNTERS.values()}

SENSOR = Sensor(
    "nfstream",
    required=_REQUIRED,
    numeric={_START, "src_port", "dst_port", "dst2src_rst_packets", *_REQUIRED},
    time_columns=(_START,),
    is_complete=pl.col("src2dst_packets").is_not_null(),
    normalizers={
        "protocol": normalize_protocol,
        "application_name": lambda name: name.str.to_lowercase().replace("unknown", None),
    },
    mapping={
        **map_columns(item="id", src="src_ip", dst="dst_ip"),
        "failed": pl.col("dst2src_packets") == pl.col("dst2src_rst_packets").fill_null(0),
        **map_ports(pl.col("src_port"), pl.col("dst_port"), pl.col("protocol")),
        "protocol": pl.col("protocol"),
        "service": pl.col("application_name"),
        "duration": pl.col("bidirectional_duration_ms") / 1e3,
        **map_columns(**_COUNTERS),
    },
)
