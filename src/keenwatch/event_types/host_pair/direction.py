"""Which side of a pair is in the site's own networks."""

from collections.abc import Sequence

import polars as pl

from keenwatch.addresses import match_networks

OUTBOUND, INBOUND, INTERNAL = "outbound", "inbound", "internal"

#: A public address is inferred to be local once this many servers have answered it.
MIN_LOCAL_SERVERS = 12
_PRIVATE = (
    r"^((10|127)\.|192\.168\.|172\.(1[6-9]|2\d|3[01])\.|100\.(6[4-9]|[7-9]\d|1[01]\d|12[0-7])\."
    r"|(?i:f[cd]\w\w):|::1$)"
)


def infer_direction(rows: pl.DataFrame, local_networks: Sequence[str]) -> pl.Series:
    """Private addresses are local. So are `local_networks`, or else the sensor's busy clients.

    A pair with no local side counts as outbound, as does a request through a proxy.
    """

    def is_local(name: str) -> pl.Series:
        if local_networks:
            is_own = match_networks(rows[name], local_networks)
        else:
            is_own = rows[f"{name}_server_count"] >= MIN_LOCAL_SERVERS
        return (rows[name].str.contains(_PRIVATE) | is_own).fill_null(False)

    is_outbound = ~is_local("dst") | rows["is_proxied"]
    direction = pl.when(is_outbound).then(pl.lit(OUTBOUND)).when(is_local("src"))
    return pl.select(direction=direction.then(pl.lit(INTERNAL)).otherwise(pl.lit(INBOUND)))[:, 0]
