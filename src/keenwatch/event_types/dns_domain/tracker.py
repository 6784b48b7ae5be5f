"""Turns DNS queries into items: one for a client and a domain, and one for a client's lookups."""

from math import inf

import numpy as np
import polars as pl

from keenwatch.arrays import IndexArray
from keenwatch.event_types.dns_domain.evidence import weigh_evidence
from keenwatch.event_types.entity.activity import RECORD_INDEX, ActivityTable, Reports
from keenwatch.event_types.entity.key_table import DistinctTable, RecentKeys
from keenwatch.event_types.entity.tracker import (
    Tracker,
    derive_keys,
    describe_activity,
    hash_columns,
)

MAX_DOMAINS = 1 << 16  # Pairs of a client and a domain.
MAX_NAMES = 1 << 19  # Recent names. One that was evicted counts as distinct again.

#: The totals, each with the amount from which it is reported. All are over distinct names.
_MINIMUMS = {"count": 8, "open_seconds": inf} | dict.fromkeys(
    [
        "name_bytes",
        "name_bits",
        "payload_count",
        "nonexistent_count",
        "random_count",
        "domain_count",
    ],
    inf,
)
_NAME, _DOMAIN = range(2)  # The purposes of keys, which are part of the stored state.


class DomainTracker(Tracker):
    def __init__(self) -> None:
        self._domains = ActivityTable(MAX_DOMAINS, _MINIMUMS)
        self._clients = ActivityTable(MAX_DOMAINS // 2, _MINIMUMS)
        self._hosts = DistinctTable(4 * MAX_DOMAINS)  # The clients of each domain.
        self._resolvers = DistinctTable(MAX_DOMAINS // 2)  # The clients of each resolver.
        self._names = RecentKeys(MAX_NAMES)
        self._failures = RecentKeys(2 * MAX_DOMAINS)
        super().__init__(
            {"domains": self._domains, "clients": self._clients, "hosts": self._hosts}
            | {"names": self._names, "failures": self._failures, "resolvers": self._resolvers}
        )

    def add_records(self, records: pl.DataFrame) -> pl.DataFrame | None:
        if records.is_empty():
            return None
        src, domain = hash_columns(records, "src", "domain")
        times, keys = records["time"].to_numpy(writable=True), derive_keys(_DOMAIN, src, domain)
        names = derive_keys(_NAME, src, records["name_hash"].to_numpy())
        is_new_name = self._names.add_keys(names, times)
        # Both sides are looked up, but only the resolver gains a client.
        sides = np.column_stack([records["resolver_hash"].to_numpy(), src]).ravel()
        clients = np.column_stack([src * (sides[::2] != src), np.zeros_like(src)]).ravel()
        client_counts = self._resolvers.count_values(sides, clients, np.repeat(times, 2))[1::2]
        rows = records.select(
            *(
                "source",
                "item",
                "line",
                "time",
                "label",
                "src",
                "domain",
                "name_bytes",
                "name_bits",
            ),
            RECORD_INDEX.assign(pl.int_range(pl.len())),
            host_count=pl.Series(self._hosts.count_values(domain, src, times), dtype=pl.Float64),
            is_resolver=pl.Series(client_counts > 0),
            payload_count="is_payload_type",
            duration=0.0,
            count=1,
            **dict.fromkeys(["nonexistent_count", "random_count", "domain_count"], pl.lit(0)),
        )
        domains, is_first = self._domains.add_records(keys[is_new_name], rows.filter(is_new_name))

        # A client's item counts each domain once: when it is new, and when it first fails.
        is_new, is_failure = np.zeros((2, len(rows)), bool)
        is_new[is_new_name] = is_first
        failed = np.flatnonzero(records["is_nonexistent"].to_numpy())
        is_failure[failed] = self._failures.add_keys(keys[failed], times[failed])
        is_random = records["is_random"].to_numpy()
        lookups = rows.with_columns(
            domain=pl.lit(None, pl.String),
            host_count=1.0,
            count=pl.Series(np.where(is_random, is_new, is_failure)),
            nonexistent_count=pl.Series(is_failure),
            random_count=pl.Series(is_new & is_random),
            domain_count=pl.Series(is_new),
        ).filter(is_new | is_failure)
        reports, _ = self._clients.add_records(src[is_new | is_failure], lookups)
        return self.merge_reports((self._domains, domains), (self._clients, reports))

    def count_hosts(self, rows: pl.DataFrame) -> IndexArray:
        return self._hosts.get_counts(*hash_columns(rows, "domain"))

    def build_items(self, table: ActivityTable, reports: Reports) -> pl.DataFrame:
        return weigh_evidence(describe_activity(table, reports))
