"""The records that host pairs are built from: flows, sessions and DNS answers."""

import polars as pl

from keenwatch.event_types.entity.event_type import MAX_NAME_CHARACTERS, has_valid_time
from keenwatch.event_types.flow.ports import select_ports
from keenwatch.items import DNS_QUERIES, OPEN_FLOWS, SESSIONS, Batch
from keenwatch.kernels.hashing import hash_distinct_strings

MAX_DURATION_SECONDS = 366 * 86_400.0  # A value beyond a limit is a fault, and counts as 0.
_MAX_BYTES = 1e15
_MAX_LABEL_CHARACTERS = 40  # Of a protocol or a service.
_EMPTY_STATUSES = [204, 304]  # "No Content" and "Not Modified".
# Multicast, link-local, broadcast and unspecified addresses. Nothing remote is reached by them.
_LINK_SCOPED = r"^(2(2[4-9]|[3-5]\d)\.|169\.254\.|0\.0\.0\.0$|(?i:ff\w\w|fe80):|::$)"


def conform_batch(batch: Batch) -> pl.DataFrame:
    """Return only what the tracker needs, because `watch` stores these records."""
    rows = batch.rows
    if batch.kind == DNS_QUERIES:
        answers = rows.select("time", address="addresses").filter(has_valid_time())
        return answers.explode("address").drop_nulls()
    if batch.kind == SESSIONS:
        return rows.select(
            pl.Series("item_hash", hash_distinct_strings(rows["item"])),
            pl.col("server_name").str.head(MAX_NAME_CHARACTERS),
            client=pl.when(pl.col("client").is_not_null()).then(
                pl.Series(hash_distinct_strings(rows["client"]))
            ),
            is_proxied=pl.col("is_proxied").fill_null(False),
            is_empty=pl.col("status").is_in(_EMPTY_STATUSES).fill_null(False),
        )
    return _conform_flows(rows, is_open=batch.kind == OPEN_FLOWS)


def _conform_flows(rows: pl.DataFrame, *, is_open: bool) -> pl.DataFrame:
    def select_number(name: str, limit: float) -> pl.Expr:
        is_numeric = name in rows.columns and rows[name].dtype.is_numeric()
        value = pl.col(name) if is_numeric else pl.lit(0)
        return pl.when(value.is_between(0, limit)).then(value.cast(pl.Float64)).otherwise(0.0)

    def select_text(name: str) -> pl.Expr:
        return (
            (pl.col(name) if name in rows.columns else pl.lit(None))
            .cast(pl.String)
            .str.head(_MAX_LABEL_CHARACTERS)
        )

    flows = rows.select(
        *("source", "line", "time", "label"),
        pl.col("item", "src", "dst").str.head(MAX_NAME_CHARACTERS),
        select_ports(rows)["dst_port"],
        protocol=select_text("protocol"),
        service=select_text("service"),
        duration=select_number("duration", MAX_DURATION_SECONDS),
        bytes_out=select_number("src_bytes", _MAX_BYTES),
        bytes_in=select_number("dst_bytes", _MAX_BYTES),
        packets_out=select_number("src_packets", _MAX_BYTES),
        failed_count=pl.col("failed").fill_null(False),
        is_open=pl.lit(is_open),
    )
    is_link_scoped = pl.any_horizontal(pl.col("src", "dst").str.contains(_LINK_SCOPED))
    return flows.filter(has_valid_time(), ~is_link_scoped, pl.col("src") != pl.col("dst"))
