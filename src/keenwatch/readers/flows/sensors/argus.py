"""Argus, as `ra` prints it with commas or tabs."""

import polars as pl

from keenwatch.readers.flows.sensor import (
    Sensor,
    compute_duration,
    map_columns,
    map_ports,
    normalize_protocol,
    parse_port,
)

_DERIVATIONS = {"dur": compute_duration("lasttime")} | {
    name: expression
    for total, src, dst in (("totpkts", "srcpkts", "dstpkts"), ("totbytes", "srcbytes", "dstbytes"))
    for name, expression in (
        (total, pl.col(src) + pl.col(dst)),
        (src, pl.col(total) - pl.col(dst)),
        (dst, pl.col(total) - pl.col(src)),
    )
}
_DST_PACKETS = pl.coalesce("dstpkts", _DERIVATIONS["dstpkts"])
_DST_BYTES = pl.coalesce("dstbytes", _DERIVATIONS["dstbytes"])
# An unanswered or refused request: by default, with -z, and with -Zb.
_FAILED_STATES = ["INT", "REQ", "s", "sR"]
_FAILED_STATES += [f"{syn}_{reply}" for syn in ("S", "SEC") for reply in ("", "R", "RA")]
# The default state is also RST if an established connection ends with a reset.
_IS_REFUSED = (pl.col("state") == "RST") & (pl.col("totpkts") <= 2)


def _extract_label(label: pl.Expr) -> pl.Expr:
    """Stratosphere's labels look like `flow=From-Normal-V42-Jist` and `flow=Background-ARP`."""
    name = label.str.strip_prefix("flow=")
    side = name.str.extract(r"(?i)^(?:from-|to-)?(background|normal)\b")
    return pl.coalesce(side, name)


SENSOR = Sensor(
    "argus",
    required={"proto", "srcaddr", "dstaddr", "state", "totpkts", "totbytes"},
    numeric={"dur", "totpkts", "srcpkts", "dstpkts", "totbytes", "srcbytes", "dstbytes"},
    time_columns=("starttime",),
    allows_time_of_day=True,
    derivations=_DERIVATIONS,
    is_flow=pl.col("proto").ne_missing("man"),  # Argus's management records.
    is_complete=pl.col("totpkts").is_not_null(),
    extract_label=_extract_label,
    normalizers={"proto": normalize_protocol},
    mapping={
        **map_columns(src="srcaddr", dst="dstaddr"),
        "failed": (_DST_BYTES == 0) | pl.col("state").is_in(_FAILED_STATES) | _IS_REFUSED,
        **map_ports(parse_port("sport"), parse_port("dport"), pl.col("proto")),
        "protocol": pl.col("proto"),
        **map_columns(state="state", direction="dir", duration="dur"),
        **map_columns(packets="totpkts", bytes="totbytes", src_bytes="srcbytes"),
        "dst_bytes": _DST_BYTES,
        "src_packets": pl.col("srcpkts"),
        "dst_packets": _DST_PACKETS,
    },
)
