"""Joins TLS and HTTP records to the flows that follow them."""

import polars as pl

from keenwatch.items import copy_strings
from keenwatch.kernels.hashing import hash_distinct_strings

MAX_SESSIONS = 1_000_000  # Beyond this, the oldest that await their flows are dropped.
_MAX_FRAGMENTS = 64

_SCHEMA = {
    "item_hash": pl.UInt64,
    "server_name": pl.String,
    "client": pl.UInt64,
    "is_proxied": pl.Boolean,
    "is_empty": pl.Boolean,
}


class SessionBuffer:
    """Holds each session until its flow ends. A sensor logs a session first."""

    def __init__(self) -> None:
        self.rows = pl.DataFrame(schema=_SCHEMA)

    def add_sessions(self, rows: pl.DataFrame) -> None:
        rows = pl.concat([self.rows, copy_strings(rows)])
        if len(rows) > MAX_SESSIONS:
            rows = copy_strings(rows.tail(MAX_SESSIONS * 3 // 4))
        self.rows = rows.rechunk() if rows.n_chunks() > _MAX_FRAGMENTS else rows

    def join_flows(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Add the columns of each flow's first session with a name. Open flows keep theirs."""
        if self.rows.is_empty():
            return flows.hstack(self.rows.drop("item_hash").clear(len(flows)))
        hashes = pl.Series("item_hash", hash_distinct_strings(flows["item"]))
        is_matched = self.rows["item_hash"].is_in(hashes.implode())
        matched = self.rows.filter(is_matched)
        if not flows["is_open"].any():
            self.rows = self.rows.filter(~is_matched)
        # A proxy's request and the handshake inside it are two sessions of one flow.
        is_proxied = pl.col("item_hash").is_in(
            pl.col("item_hash").filter(pl.col("is_proxied")).implode()
        )
        matched = matched.with_columns(is_proxied=is_proxied)
        matched = matched.sort(pl.col("server_name").is_null(), maintain_order=True)
        matched = matched.filter(pl.col("item_hash").is_first_distinct())
        joined = hashes.to_frame().join(matched, "item_hash", "left", maintain_order="left")
        return flows.hstack(joined.drop("item_hash"))
