"""The peer: the beacon score of RITA v5 (Active Countermeasures), with its default settings.

Written from the algorithm in its analysis/beacons.go. RITA's long-connection, strobe and DNS
detections, and its score modifiers, are not part of the beacon score. On proxy-beacon this module
gives 0.980, and RITA's integration test expects 0.979.
"""

import ipaddress
import math
from functools import cache
from itertools import groupby

import numpy as np
import polars as pl

from benchmarks.hunt import zeek
from benchmarks.hunt.cases import Entry

INTERNAL_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fd00::/8")
MIN_DISTINCT_TIMES = 4
STROBE_CONNECTIONS = 86_400
WINDOW_SECONDS = 86_400
BIN_COUNT = 24
MIN_QUARTILE_RANGE = 10
MODE_SENSITIVITY = 0.05
BIMODAL_MIN_BINS = 11
BIMODAL_OUTLIER_BINS = 1
DURATION_MIN_BINS = 6
DURATION_IDEAL_BINS = 12


def rank_beacons(logs: zeek.Logs) -> list[Entry]:
    """Return each pair that has enough connections, by descending beacon score."""
    connections = _select_connections(logs)
    if connections.is_empty():
        return []
    end = connections["time"].max()
    start = max(connections["time"].min(), end - WINDOW_SECONDS)
    connections = connections.filter(pl.col("time") >= start - start % 3600)

    named = _select_candidates(connections.drop_nulls("name"), "name")
    # An address pair is not scored if one of its connections belongs to a scored name.
    unnamed = connections.join(named, on=["src", "dst"], how="anti")
    entries = [
        Entry("host_pair", src, destination, score=compute_beacon_score(times, sizes, start, end))
        for rows, column in ((named, "name"), (_select_candidates(unnamed, "dst"), "dst"))
        for src, destination, times, sizes in rows.group_by("src", column)
        .agg("time", "size")
        .rows()
    ]
    return sorted(entries, key=lambda entry: (-entry.score, entry.src, entry.destination))


def compute_beacon_score(times: list[int], sizes: list[int], start: int, end: int) -> float:
    """Score connections at whole seconds `times`, in a data set from `start` to `end`."""
    histogram = np.histogram(np.clip(times, start, end), BIN_COUNT, (start, end))[0]
    scores = (
        _score_regularity(np.diff(np.unique(times))),
        _score_regularity(np.array(sizes)),
        _score_histogram(histogram),
        _score_duration(histogram, (max(times) - min(times)) / (end - start)),
    )
    return round(float(np.mean(scores)), 3)


def _score_regularity(values: np.ndarray) -> float:
    """Average a score for Bowley skewness and one for the median absolute deviation."""
    values, half = np.sort(values), len(values) // 2
    lower, median, upper = map(np.median, (values[:half], values, values[-half:]))
    skewness = 0.0
    if upper - lower >= MIN_QUARTILE_RANGE and lower < median < upper:
        skewness = (upper + lower - 2 * median) / (upper - lower)
    deviation = np.median(np.abs(values - median))
    dispersion_score = max(1 - deviation / median, 0) if median >= 1 else 0
    return round((1 - abs(skewness) + dispersion_score) / 2, 3)


def _score_histogram(histogram: np.ndarray) -> float:
    """Return the higher of the flatness and the share of non-empty bins at two heights."""
    score = max(1 - histogram.std() / histogram.mean(), 0)
    heights = histogram[histogram > 0]
    if len(heights) >= BIMODAL_MIN_BINS:
        bin_counts = np.bincount(heights // math.ceil(heights.max() * MODE_SENSITIVITY))
        score = max(score, np.sort(bin_counts)[-2:].sum() / (len(heights) - BIMODAL_OUTLIER_BINS))
    return round(min(score, 1), 3)


def _score_duration(histogram: np.ndarray, coverage: float) -> float:
    """Return the higher of `coverage` and the longest circular run of non-empty bins."""
    if np.count_nonzero(histogram) < DURATION_MIN_BINS:
        return 0.0
    runs = groupby(np.tile(histogram > 0, 2))
    longest_run = max(len(list(run)) for is_active, run in runs if is_active)
    return min(math.ceil(max(coverage, longest_run / DURATION_IDEAL_BINS) * 1000) / 1000, 1)


def _select_connections(logs: zeek.Logs) -> pl.DataFrame:
    """Return the internal-to-external and the proxied connections, with their server names."""
    names = [pl.DataFrame(schema={"uid": pl.String, "name": pl.String, "is_proxied": pl.Boolean})]
    if "http" in logs:
        is_proxied = pl.col("method") == "CONNECT"
        names.append(logs["http"].select("uid", name="host", is_proxied=is_proxied))
    if "ssl" in logs:
        names.append(logs["ssl"].select("uid", name="server_name", is_proxied=False))
    name_by_uid = pl.concat(names).drop_nulls("name").unique("uid", keep="first")
    flows = logs["conn"].select(
        "uid",
        src="id.orig_h",
        dst="id.resp_h",
        time=pl.col("ts").cast(pl.Int64),
        size=pl.col("orig_ip_bytes").cast(pl.Int64).fill_null(0),
    )
    scopes = {address: _classify_address(address) for address in {*flows["src"], *flows["dst"]}}
    return flows.join(name_by_uid, on="uid", how="left").filter(
        pl.col("src").replace_strict(scopes) == "internal",
        (pl.col("dst").replace_strict(scopes) == "external") | pl.col("is_proxied"),
    )


def _select_candidates(connections: pl.DataFrame, destination_column: str) -> pl.DataFrame:
    is_scored = (pl.col("time").n_unique() >= MIN_DISTINCT_TIMES) & (pl.len() < STROBE_CONNECTIONS)
    return connections.filter(is_scored.over("src", destination_column))


@cache
def _classify_address(text: str) -> str:
    address = ipaddress.ip_address(text)
    if any(address in ipaddress.ip_network(network) for network in INTERNAL_NETWORKS):
        return "internal"
    is_excluded = (
        address.is_multicast
        or address.is_link_local
        or address.is_loopback
        or address.is_unspecified
        or text == "255.255.255.255"
    )
    return "excluded" if is_excluded else "external"
