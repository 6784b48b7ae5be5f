"""The prior score of a client's use of one domain, or of its lookups of unrelated domains."""

import polars as pl

from keenwatch.event_types.entity.event_type import rate_prevalence, select_strongest

TUNNEL, GENERATED = "DNS tunnel", "generated domains"

ORDINARY_NAME_BITS = 70.0  # About what a CDN's host name has. Only the rest can be data.

_COUNT = pl.col("recent_count")  # Like all amounts here, of about the last day.


def weigh_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `behaviour` and `PRIOR`."""
    has_domain = pl.col("domain").is_not_null()
    evidence = {
        TUNNEL: pl.when(has_domain).then(_rate_tunnel()),
        GENERATED: pl.when(~has_domain).then(_rate_generation()),
    }
    # A resolver repeats the queries of its clients, which have their own items.
    forwarding = 1.5 * pl.col("is_resolver")
    return rows.with_columns(select_strongest({k: v - forwarding for k, v in evidence.items()}))


def _rate_tunnel() -> pl.Expr:
    """A tunnel needs a new name for each message, since resolvers cache the others."""
    volume = (1.4 * (_COUNT / 2).log10()).clip(upper_bound=4.2)
    content = (pl.col("recent_name_bits") / _COUNT / ORDINARY_NAME_BITS).log(2).clip(-1.5, 2)
    return (
        volume + 0.6 * content + 2.0 * pl.col("recent_payload_count") / _COUNT - rate_prevalence()
    )


def _rate_generation() -> pl.Expr:
    """A busy client or a resolver meets some such domains too, but as a small share."""
    share = (_COUNT / pl.col("recent_domain_count").clip(1)).clip(0, 0.5) / 0.5
    failures = 1.8 * pl.col("recent_nonexistent_count").clip(1).log10() + 0.5
    volume = pl.max_horizontal(failures, 1.8 * _COUNT.log10() - 0.5)
    return volume.clip(upper_bound=5.0) + 1.0 + 3.0 * share.log10().clip(-1.5)
