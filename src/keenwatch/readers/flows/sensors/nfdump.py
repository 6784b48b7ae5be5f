"""nfdump's CSV. Its flows are one-way, unless it pairs them with -b or -B."""

import polars as pl

from keenwatch.readers.flows.sensor import (
    Sensor,
    compute_duration,
    map_columns,
    map_ports,
    normalize_protocol,
    parse_port,
)

# The names since version 1.7.5, and their older equivalents.
_OLD_NAMES = {
    **{"firstseen": "ts", "lastseen": "te", "duration": "td", "proto": "pr", "flags": "flg"},
    **{"srcaddr": "sa", "dstaddr": "da", "srcport": "sp", "dstport": "dp"},
    **{"packets": "ipkt", "inpackets": "ipkt", "outpackets": "opkt"},
    **{"bytes": "ibyt", "inbytes": "ibyt", "outbytes": "obyt"},
}
_MAX_SYN_BYTES = 80  # The IPv6 and TCP headers, with the usual options.

_DST_PORT = parse_port("dp")
_IS_ICMP = pl.col("pr") == "icmp"
# ICMP's destination port is `type.code`, or in older versions `256 * type + code`.
_FIRST, _SECOND = (
    pl.when(_IS_ICMP).then("dp").str.extract(pattern).cast(pl.Float64, strict=False)
    for pattern in (r"^(\d+)", r"[.,](\d+)$")
)
_IS_PACKED = _SECOND.is_null() | (_FIRST > 255)
# One direction shows a failure only as a handshake that was never acknowledged.
_IS_UNACKNOWLEDGED = pl.coalesce(
    pl.col("flg").is_in(["S", "CES"]),
    (pl.col("ipkt") == 1) & (pl.col("ibyt") <= _MAX_SYN_BYTES) & (pl.col("opkt") == 0),
)

SENSOR = Sensor(
    "nfdump",
    required={"ts", "sa", "da", "pr", "ipkt", "ibyt"},
    numeric={"sp", "td", "ipkt", "ibyt", "opkt", "obyt"},
    time_columns=("ts",),
    is_complete=pl.col("ipkt").is_not_null(),
    resolve_alias=lambda name: _OLD_NAMES.get(name, name),
    normalizers={
        "pr": normalize_protocol,
        "flg": lambda flags: flags.str.replace_all(".", "", literal=True),
    },
    derivations={"td": compute_duration("te"), "opkt": pl.lit(0.0), "obyt": pl.lit(0.0)},
    mapping={
        **map_columns(src="sa", dst="da"),
        "failed": pl.when(pl.col("pr") == "tcp").then(_IS_UNACKNOWLEDGED),
        **map_ports(pl.col("sp"), _DST_PORT, pl.col("pr")),
        "protocol": pl.col("pr"),
        "state": pl.col("flg"),
        **map_columns(duration="td", src_bytes="ibyt", src_packets="ipkt"),
        "dst_bytes": pl.col("obyt").fill_null(0),
        "dst_packets": pl.col("opkt").fill_null(0),
        "icmp_type": pl.when(_IS_PACKED).then(_FIRST // 256).otherwise(_FIRST),
        "icmp_code": pl.when(_IS_PACKED).then(_FIRST % 256).otherwise(_SECOND),
    },
)

# The lines that nfdump prints after its last flow.
SUMMARY = r'"?(Summary|No matching flows|flows\W+bytes\W).*|\W*(\d+\W+){5}\d+\W*'
