"""Which flows have ports. Some logs put a zero or ICMP's type in the port columns."""

import polars as pl
import polars.selectors as cs

_PORTLESS_PROTOCOLS = ["icmp", "igmp", "gre", "esp", "ah", "arp", "ospf", "pim", "vrrp"]
_PROTOCOL_COLUMNS = cs.matches("^(ip_|l4_)?proto(col)?(_type|_identifier)?$") & cs.string()


def select_ports(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `src_port` and `dst_port` as Int32, and null for a protocol without ports."""
    protocols = cs.expand_selector(rows, _PROTOCOL_COLUMNS)
    is_portless = pl.any_horizontal(
        False, *(pl.col(n).is_in(_PORTLESS_PROTOCOLS) for n in protocols)
    )
    ports = {n: pl.col(n) if n in rows.columns else pl.lit(None) for n in ("src_port", "dst_port")}
    return rows.with_columns(
        pl.when(~is_portless.fill_null(False)).then(port.cast(pl.Int32, strict=False)).alias(name)
        for name, port in ports.items()
    ).select(*ports)
