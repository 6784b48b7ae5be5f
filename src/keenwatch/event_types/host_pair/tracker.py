"""Turns flows, sessions and DNS answers into host pair items."""

from collections.abc import Sequence
from math import inf

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, BoolArray, FloatArray, HashArray, IndexArray
from keenwatch.event_types.entity.activity import RECORD_INDEX, ActivityTable, Reports
from keenwatch.event_types.entity.domains import find_registered_domains
from keenwatch.event_types.entity.key_table import NO_SLOT, DistinctTable, KeyTable
from keenwatch.event_types.entity.tracker import (
    Tracker,
    TrackerState,
    derive_keys,
    describe_activity,
    hash_columns,
)
from keenwatch.event_types.host_pair.direction import infer_direction
from keenwatch.event_types.host_pair.evidence import weigh_evidence
from keenwatch.event_types.host_pair.periodicity import encode_sizes, measure_periodicity
from keenwatch.event_types.host_pair.sessions import SessionBuffer
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import hash_distinct_strings

MAX_PAIRS = 1 << 18
MIN_REPEATED_SECONDS = 60.0  # A shorter flow is not looked up among the open connections.
MAX_ANSWER_DELAY_SECONDS = 5.0  # The log may time an answer slightly after its connection.

_GROWING = ["duration", "bytes_out", "bytes_in", "packets_out"]  # While a connection is open.
#: The totals of a pair, each with the amount from which it is reported.
_MINIMUMS = {"count": 8, "open_seconds": 1_800, "bytes_out": 2e7} | dict.fromkeys(
    ["bytes_in", "packets_out", "failed_count", "empty_count", "resolved_count"], inf
)
# The purposes of keys. They are part of the stored state.
_PAIR, _SWEEP, _PORT_SCAN, _ANY_ANSWER = range(4)


class PairTracker(Tracker):
    def __init__(self, local_networks: Sequence[str]) -> None:
        self._local_networks, self._sessions = local_networks, SessionBuffer()
        self._pairs = ActivityTable(MAX_PAIRS, _MINIMUMS)
        self._scans = ActivityTable(MAX_PAIRS // 8, _MINIMUMS)
        self._hosts = DistinctTable(MAX_PAIRS)  # The sources of each destination and service.
        self._servers = DistinctTable(MAX_PAIRS // 2)  # The addresses that answered each source.
        self._names = DistinctTable(MAX_PAIRS // 2)  # The server names of each registered domain.
        self._clients = DistinctTable(MAX_PAIRS // 8)  # The destinations of each client program.
        self._answers = KeyTable(2 * MAX_PAIRS, np.dtype([("first_time", "f8")]), is_cache=True)
        self._open = KeyTable(
            MAX_PAIRS // 2, np.dtype([("totals", "f8", len(_GROWING))]), is_cache=True
        )
        super().__init__(
            {"pairs": self._pairs, "scans": self._scans, "hosts": self._hosts}
            | {"servers": self._servers, "names": self._names, "clients": self._clients}
            | {"answers": self._answers, "open": self._open}
        )

    def __len__(self) -> int:
        return super().__len__() + len(self._sessions.rows)

    def add_records(self, records: pl.DataFrame) -> pl.DataFrame | None:
        if records.is_empty():
            return None
        if "address" in records.columns:
            self._add_answers(records)
        elif "server_name" in records.columns:
            self._sessions.add_sessions(records)
        else:
            return self._add_flows(self._sessions.join_flows(records))
        return None

    def build_items(self, table: ActivityTable, reports: Reports) -> pl.DataFrame:
        rows = describe_activity(table, reports).hstack(measure_periodicity(reports.activity))
        rows = rows.with_columns(infer_direction(rows, self._local_networks))
        return weigh_evidence(rows.with_columns(is_scan=table is self._scans))

    def count_hosts(self, rows: pl.DataFrame) -> IndexArray:
        keys = derive_keys(_PAIR, *hash_columns(rows, "destination"), _hash_services(rows))
        return self._hosts.get_counts(keys)

    def export_state(self) -> TrackerState:
        state = super().export_state()
        return replace(state, frames=state.frames | {"sessions": self._sessions.rows.lazy()})

    def restore_state(self, state: TrackerState) -> None:
        super().restore_state(state)
        self._sessions.add_sessions(state.frames["sessions"].collect())

    def _add_answers(self, answers: pl.DataFrame) -> None:
        """Keep the time of each address's first answer, and of the first answer at all."""
        addresses, times = hash_distinct_strings(answers["address"]), answers["time"].to_numpy()
        keys = np.column_stack([addresses, np.full_like(addresses, _ANY_ANSWER)]).ravel()
        times = np.repeat(times, 2)
        slots, is_new = self._answers.assign_slots(keys, times)
        self._answers.values["first_time"][slots[is_new]] = times[is_new]

    def _has_answer(self, keys: HashArray, times: FloatArray) -> BoolArray:
        slots = self._answers.find_slots(keys)
        first_times = self._answers.values["first_time"][slots]
        return np.asarray((slots != NO_SLOT) & (first_times <= times + MAX_ANSWER_DELAY_SECONDS))

    def _add_flows(self, flows: pl.DataFrame) -> pl.DataFrame | None:
        flows = flows.with_columns(destination=pl.coalesce("server_name", "dst"))
        src, dst, destination = hash_columns(flows, "src", "dst", "destination")
        service = _hash_services(flows)
        keys, times = derive_keys(_PAIR, src, destination, service), flows["time"].to_numpy()
        sizes = encode_sizes(flows.select("bytes_out", "bytes_in").to_numpy())
        rows = self._subtract_repeats(flows, keys).with_columns(
            *self._count_peers(flows, src, dst, destination, service),
            RECORD_INDEX.assign(pl.int_range(pl.len())),
            pl.col("is_proxied").fill_null(False),
            pl.Series("has_dns", self._has_answer(np.full_like(dst, _ANY_ANSWER), times)),
            pl.Series("resolved_count", self._has_answer(dst, times)),
            empty_count=pl.col("is_empty").fill_null(False) & pl.col("count"),
            failed_count=pl.col("failed_count") & pl.col("count"),
        )
        rows = rows.drop("server_name", "client", "is_empty", "is_open")
        pairs, is_new = self._pairs.add_records(keys, rows, sizes)

        # A probe is a new pair's failed flow. It counts for its port, and for its destination.
        probes = np.repeat(np.flatnonzero(is_new & rows["failed_count"].to_numpy()), 2)
        is_sweep = np.arange(len(probes)) % 2 == 0
        scan_keys = np.where(
            is_sweep,
            derive_keys(_SWEEP, src[probes], service[probes]),
            derive_keys(_PORT_SCAN, src[probes], dst[probes]),
        )
        if not len(probes):
            return self.merge_reports((self._pairs, pairs))
        probe_rows = rows[probes].with_columns(
            destination=pl.when(pl.Series(~is_sweep)).then("dst"),
            dst_port=pl.when(pl.Series(is_sweep)).then("dst_port"),
            duration=0.0,
            host_count=1.0,
            bytes_out=0.0,
        )
        scans, _ = self._scans.add_records(scan_keys, probe_rows)
        return self.merge_reports((self._pairs, pairs), (self._scans, scans))

    def _subtract_repeats(self, flows: pl.DataFrame, keys: HashArray) -> pl.DataFrame:
        """A connection that is logged again adds only its growth, and has a `count` of false."""
        indices = (flows["is_open"] | (flows["duration"] >= MIN_REPEATED_SECONDS)).arg_true()
        if not len(indices):
            return flows.with_columns(count=True)
        repeatable, is_first = flows[indices], np.ones(len(flows), bool)
        # An `item` that is a line number is not unique, so the start time is part of the key.
        starts = repeatable["time"].to_numpy().astype(np.uint64)
        (items,) = hash_columns(repeatable, "item")
        ends = (repeatable["time"] + repeatable["duration"]).to_numpy(writable=True)
        slots, is_new = self._open.assign_slots(
            derive_keys(_PAIR, keys[indices], items, starts), ends
        )
        totals = repeatable.select(_GROWING).to_numpy(order="c", writable=True)
        _subtract_totals(self._open.values, slots, is_new, totals)
        is_first[indices] = is_new | (slots == NO_SLOT)
        return flows.with_columns(
            pl.Series("count", is_first),
            *(flows[n].clone().scatter(indices, totals[:, i]) for i, n in enumerate(_GROWING) if i),
        )

    def _count_peers(
        self,
        flows: pl.DataFrame,
        src: HashArray,
        dst: HashArray,
        destination: HashArray,
        service: HashArray,
    ) -> list[pl.Series]:
        """Return each flow's prevalence measures, from the flows up to it."""
        times, counts = flows["time"].to_numpy(writable=True), {}
        counts["host_count"] = self._hosts.count_values(
            derive_keys(_PAIR, destination, service), src, times
        )
        # Both sides are looked up, but only a source gains a server.
        servers = np.column_stack([dst * ~flows["failed_count"].to_numpy(), np.zeros_like(dst)])
        sides = np.column_stack([src, dst]).ravel()
        both = self._servers.count_values(sides, servers.ravel(), np.repeat(times, 2))
        counts["src_server_count"], counts["dst_server_count"] = both.reshape(-1, 2).T
        names = flows["server_name"].drop_nulls()
        distinct = names.unique()
        domains = names.replace_strict(distinct, find_registered_domains(distinct), default=None)
        for name, table, column, keys in (
            (
                "sibling_count",
                self._names,
                "server_name",
                hash_distinct_strings(domains.fill_null(names)),
            ),
            (
                "client_use_count",
                self._clients,
                "client",
                flows["client"].drop_nulls().to_numpy(writable=True),
            ),
        ):
            is_set, counts[name] = flows[column].is_not_null().to_numpy(), np.zeros(len(flows), int)
            counts[name][is_set] = table.count_values(keys, destination[is_set], times[is_set])
        return [pl.Series(name, values, pl.Float64) for name, values in counts.items()]


def _hash_services(flows: pl.DataFrame) -> HashArray:
    ports = flows["dst_port"].fill_null(-1).to_numpy().astype(np.uint64)
    return derive_keys(_PAIR, ports, hash_distinct_strings(flows["protocol"]))


@compile_kernel
def _subtract_totals(
    connections: AnyArray, slots: IndexArray, is_new: BoolArray, totals: FloatArray
) -> None:
    for row in range(len(slots)):
        if slots[row] != NO_SLOT:
            known = connections[slots[row]].totals
            for index in range(len(known)):
                before = 0.0 if is_new[row] else known[index]
                known[index] = max(before, totals[row, index])
                totals[row, index] = known[index] - before
