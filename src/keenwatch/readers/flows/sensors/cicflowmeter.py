"""CICFlowMeter, whose releases abbreviate and order the words of each name differently."""

import polars as pl

from keenwatch.readers.flows.sensor import Sensor, map_columns, normalize_protocol

_SYNONYMS = {
    **{"source": "src", "destination": "dst", "forward": "fwd", "backward": "bwd", "of": ""},
    **{"pkt": "packet", "pkts": "packet", "packets": "packet", "byts": "bytes", "cnt": "count"},
    **{"tot": "total", "len": "length", "totlen": "total length", "var": "variance"},
    **{"avg": "mean", "average": "mean", "seg": "segment", "b": "bulk", "blk": "bulk"},
    **{"cwe": "cwr"},
}
_SUMMARIES = ("min", "max", "mean", "std")
_PER_DIRECTION = (
    *(f"packet_length_{statistic}" for statistic in _SUMMARIES),
    *(f"iat_{statistic}" for statistic in (*_SUMMARIES, "total")),
    *("psh_flags", "urg_flags", "header_length", "packets_s", "segment_size_mean"),
    *("bulk_bytes_mean", "bulk_packets_mean", "bulk_rate_mean"),
    *("subflow_packets", "subflow_bytes", "init_win_bytes"),
)
_STATISTICS = (
    *(f"{side}_{statistic}" for side in ("fwd", "bwd") for statistic in _PER_DIRECTION),
    *(f"{n}_{s}" for n in ("flow_iat", "packet_length", "active", "idle") for s in _SUMMARIES),
    *(f"{flag}_flag_count" for flag in ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")),
    *("flow_bytes_s", "flow_packets_s", "packet_length_variance", "packet_size_mean"),
    *("down_up_ratio", "fwd_act_data_packets", "fwd_segment_size_min"),
)
_COUNTERS = {
    "src_bytes": "total_fwd_packet_length",
    "dst_bytes": "total_bwd_packet_length",
    "src_packets": "total_fwd_packets",
    "dst_packets": "total_bwd_packets",
}
_NUMBERS = {"src_port", "dst_port", "flow_duration", *_COUNTERS.values(), *_STATISTICS}


def _get_tokens(name: str) -> frozenset[str]:
    return frozenset(" ".join(_SYNONYMS.get(word, word) for word in name.split("_")).split())


_NAMES = {_get_tokens(name): name for name in (*_NUMBERS, "src_ip", "dst_ip")}
_NO_PAYLOAD = pl.col("total_fwd_packet_length") + pl.col("total_bwd_packet_length") == 0

SENSOR = Sensor(
    "cicflowmeter",
    required={"flow_duration", "flow_iat_mean", *_COUNTERS.values()},
    numeric=_NUMBERS,
    time_columns=("timestamp",),
    day_first=True,
    is_complete=pl.col("total_fwd_packets").is_not_null(),
    resolve_alias=lambda name: _NAMES.get(_get_tokens(name), name),
    normalizers={"protocol": normalize_protocol},
    mapping={
        **map_columns(src="src_ip", dst="dst_ip", src_port="src_port", dst_port="dst_port"),
        "failed": (pl.col("total_bwd_packets") == 0)
        | (_NO_PAYLOAD & (pl.col("rst_flag_count").fill_null(0) > 0)),
        "protocol": pl.col("protocol"),
        "duration": pl.col("flow_duration") / 1e6,
        **map_columns(**_COUNTERS),
        **{name: pl.col(name) for name in _STATISTICS},
    },
)
