"""The kernels of entity types, against plain implementations."""

import math
import random
import statistics
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from support.site_log import DAY, HOUR, START_TIME, make_labels, make_times

from keenwatch.event_types.dns_domain import character_model
from keenwatch.event_types.entity.activity import BIN_COUNT, RECORD_INDEX, ActivityTable
from keenwatch.event_types.entity.key_table import NO_SLOT, DistinctTable, KeyTable
from keenwatch.event_types.host_pair.periodicity import encode_sizes, measure_periodicity
from keenwatch.kernels.hashing import hash_distinct_strings

MASK = 2**64 - 1


def assign_keys(keys, times, set_count):
    """Yield whether each record starts its key, or None if it is refused."""
    sets = defaultdict(dict)  # Each maps a key to the times of its records.
    for key, time in zip(keys, times, strict=True):
        entries = sets[(key >> 32) % set_count]
        if key not in entries and len(entries) == 16:
            is_crowded = sum(len(each) >= 8 for each in entries.values()) > 8
            victims = []
            for other, each in entries.items():
                pause, interval = time - each[-1], (each[-1] - each[0]) / len(each)
                has_stopped = is_crowded and pause > max(8 * interval, HOUR)
                if len(each) < 8 or pause > 2 * DAY or has_stopped:
                    victims.append((pause, other))
            if not victims:
                yield None
                continue
            del entries[max(victims)[1]]
        if is_new := key not in entries or time - entries[key][-1] > 2 * DAY:
            entries[key] = []
        entries[key].append(time)
        yield is_new


def test_key_table():
    rng = random.Random(0)
    pool = [rng.getrandbits(64) for _ in range(200)]
    keys = [key for start in range(0, 150, 30) for key in rng.choices(pool[start:][:36], k=1_500)]
    keys = [key for key in keys[::5] for _ in range(rng.choice([1, 1, 9]))]
    gaps = rng.choices([1, 5 * HOUR, 3 * DAY], [2_000, 3, 1], k=len(keys))
    times = START_TIME + np.cumsum(gaps, dtype=float)
    table, expected = KeyTable(32, np.dtype([("value", "f8")])), list(assign_keys(keys, times, 2))
    slots, is_new = table.assign_slots(np.array(keys, np.uint64), times)
    assert set(expected) == {None, True, False} and len(table) == 32
    assert np.where(slots == NO_SLOT, None, is_new).tolist() == expected
    owners = {}
    for key, slot, starts in zip(keys, slots, expected, strict=True):
        if starts:
            owners[slot] = key
        assert starts is None or owners[slot] == key
    found = table.find_slots(np.array(pool, np.uint64))
    assert {slot: key for slot, key in zip(found, pool, strict=True) if slot != NO_SLOT} == owners


def test_distinct_table():
    keys, values = np.random.default_rng(0).integers(0, [[5], [25]], (2, 400)).astype(np.uint64)
    seen, expected = defaultdict(set), []
    for key, value in zip(keys, values, strict=True):
        seen[key] |= {value} - {0}
        expected.append(min(len(seen[key]), 16))
    assert DistinctTable(16).count_values(keys, values, np.zeros(400)).tolist() == expected


def accumulate_activity(times, durations=0.0, amounts=0.0):
    """Return the final `ACTIVITY` of one entity with these records."""
    table = ActivityTable(16, {"count": 1, "open_seconds": math.inf, "amount": math.inf})
    columns = {"time": np.array(times, float), "duration": durations, "count": 1, "amount": amounts}
    rows = pl.DataFrame(columns).with_row_index(RECORD_INDEX)
    sizes = encode_sizes(rows.select("amount", other="amount").to_numpy())
    table.add_records(np.ones(len(rows), np.uint64), rows, sizes)
    return table.values[:1]


@pytest.mark.parametrize("span", [100, HOUR, 20 * DAY])
def test_activity_totals_and_timeline(span):
    rng = np.random.default_rng(span)
    times = np.sort(START_TIME + rng.uniform(0, span, 300))
    durations, amounts = rng.exponential(span / 300, 300), rng.uniform(0, 1e4, 300)
    [activity] = accumulate_activity(times, durations, amounts)
    ends = times + durations
    open_seconds = sum(
        right - left
        for left, right in pairwise(sorted([*times, *ends]))
        if ((times <= left) & (right <= ends)).any()
    )
    assert activity["sums"][:3] == pytest.approx([300, open_seconds, amounts.sum()])
    weights = np.exp((np.maximum.accumulate(ends) - ends.max()) / DAY)
    assert activity["recent_sums"][2] == pytest.approx(weights @ amounts, rel=1e-4)
    assert (activity["first_time"], activity["end_time"]) == (times[0], ends.max())
    assert activity["longest_seconds"] == durations.max()
    width = HOUR / 1_024
    while times[-1] // width - times[0] // width >= BIN_COUNT:
        width *= 2
    counts = Counter(int(time // width) % BIN_COUNT for time in times)
    assert activity["bin_seconds"] == width
    assert activity["bins"].tolist() == [counts[index] for index in range(BIN_COUNT)]


def measure_timing(times):
    """Return the regularity, period, jitter and callback share of the last 64 times."""
    times = [int((time - times[0]) / 0.1) * 0.1 for time in times][-64:]
    gaps, best = [later - earlier for earlier, later in pairwise(times)], (0, 0, 0, 0)
    for scale in [0, *(sorted(gaps)[int(quantile * len(gaps))] for quantile in (0.6, 0.85))]:
        starts = [times[0], *(b for a, b in pairwise(times) if b - a > scale / 4)]
        if len(intervals := [later - earlier for earlier, later in pairwise(starts)]) < 5:
            continue
        median = statistics.median_high(intervals)
        distances = [min(round(abs(math.log(x / median)) * 50), 99) / 50 for x in intervals]
        penalty = sum(10 * (gap / scale - 0.1) for gap in gaps if scale / 10 < gap <= scale / 4)
        regularity = -penalty + max(
            sum(math.log(0.75 * peak.pdf(distance) / 0.42 + 0.25) for distance in distances)
            for peak in (statistics.NormalDist(0, sigma) for sigma in (0.08, 0.18, 0.33))
        )
        inliers = [x for x in intervals if 1 / 2.2 < x / median < 2.2]
        period = statistics.mean(inliers)
        if regularity > best[0] and period >= 0.5:
            best = regularity, period, statistics.pstdev(inliers) / period, len(starts) / len(times)
    return best


@pytest.mark.parametrize("count", [5, 6, 30, 200])
def test_periodicity(count):
    rng = random.Random(count)
    for times in (
        make_times(count, 60.03),
        make_times(count, 300, 0.5),
        make_times(count, 0.3, 0.1),
        [time + delay for time in make_times(count, 600, 0.1) for delay in (0, 3.03, 9.07)],
        [time + index // 10 * HOUR for index, time in enumerate(make_times(count, 30, 0.2))],
        sorted(START_TIME + rng.uniform(0, DAY) for _ in range(count)),
    ):
        sizes = np.array(rng.choices([1_023.0, 40.0, 9e4], [8, 1, 1], k=len(times)))
        row = measure_periodicity(accumulate_activity(times, amounts=sizes)).row(0)
        assert row[:4] == pytest.approx(measure_timing(times), abs=1e-6)
        assert row[4:] == pytest.approx(((sizes[-64:] == 1_023).mean(), 1_023, 1_023))


def test_surprisal():
    symbols, bits = character_model._fit_model()
    names = ["", "a", "weather-station", "zürich.9", *make_labels(20, 30)]
    expected = [
        sum(bits[pair] for pair in pairwise(symbols[list(f".{n}".encode())])) for n in names
    ]
    assert character_model.measure_surprisal(pl.Series(names)) == pytest.approx(expected)
    multiplicities = [1] * 27 + [10, 128]  # Of letters, the separator, digits and other bytes.
    assert 2**-bits @ multiplicities == pytest.approx(np.ones(29))


def hash_text(text):
    """FNV-1a, then the finaliser of SplitMix64."""
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 & MASK
    value = value * 0x9E3779B97F4A7C15 + 1 & MASK
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ value >> shift) * factor & MASK
    return value ^ value >> 31


def test_hash_distinct_strings():
    texts = ["", "10.0.0.5", "zürich.example", *make_labels(20, 300)]
    hashes = hash_distinct_strings(pl.Series(texts)).tolist()
    assert hashes == list(map(hash_text, texts))
    assert hashes[:3] == [
        0x33701998BA713CA4,
        0x480032FBBB6518B1,
        0x86E80EF9EF8FA1ED,
    ]  # Models store these values.
    assert hash_distinct_strings(pl.Series(texts)[2:5]).tolist() == hashes[2:5]
