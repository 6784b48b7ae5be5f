"""Large synthetic Zeek directories of one day. Each holds one beacon that lasts the whole day."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.hunt import zeek

START_TIME, DAY_SECONDS = 1_700_006_400, 86_400
CHUNK_COUNT = 96
FLOOD_START_CHUNK = 24  # The beacon has 72 callbacks in the 6 hours before a flood.
BEACON_SRC, BEACON_ADDRESS, BEACON_NAME = "10.0.0.77", "45.77.10.9", "api.beacon-example.net"
BEACON_PERIOD, BEACON_JITTER = 300, 0.1
RESOLVER = "10.0.255.53"
HOST_COUNT, SERVER_COUNT = 500, 20_000
LOOKUP_SHARE = 0.4  # Of a site's sessions. The others use a cached answer.
POLLING_SERVER_COUNT = 2  # Every host polls each of these once in a chunk.

#: Maps a random generator, the index of a chunk and a size to the sessions of that chunk.
ChunkGenerator = Callable[[np.random.Generator, int, int], pl.DataFrame]

_CHUNK_SECONDS = DAY_SECONDS / CHUNK_COUNT
_KEY_FIELDS = ("ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")


def generate_site_chunk(rng: np.random.Generator, chunk: int, row_count: int) -> pl.DataFrame:
    """TLS to servers of Zipf popularity, and polling by all hosts: about `row_count` rows a day."""
    session_count = round(row_count / (2 + 2 * LOOKUP_SHARE) / CHUNK_COUNT)
    host_count = min(HOST_COUNT, max(session_count // 8, 1))
    polls = np.arange(host_count * POLLING_SERVER_COUNT)
    count = max(session_count - len(polls), 0)
    weights = 1 / np.arange(1, SERVER_COUNT + 1)
    servers = POLLING_SERVER_COUNT + rng.choice(SERVER_COUNT, count, p=weights / weights.sum())
    phases = np.r_[polls / len(polls), rng.random(count)]
    sessions = pl.DataFrame(
        {
            "ts": START_TIME + (chunk + phases) * _CHUNK_SECONDS,
            "host": np.r_[polls // POLLING_SERVER_COUNT, rng.integers(host_count, size=count)],
            "server": np.r_[polls % POLLING_SERVER_COUNT, servers],
            "has_lookup": rng.random(len(phases)) < LOOKUP_SHARE,
            "orig_bytes": np.r_[np.full(len(polls), 700), 600 + rng.lognormal(6.5, 1.3, count)],
            "resp_bytes": np.r_[np.full(len(polls), 4200), 3000 + rng.lognormal(9, 2, count)],
        }
    )
    server = pl.col("server")
    return sessions.with_columns(name=pl.format("www{}.site{}.com", server % 4, server // 4))


def generate_pair_flood(rng: np.random.Generator, chunk: int, key_count: int) -> pl.DataFrame:
    """Flows without names to `key_count` distinct addresses in a day."""
    first, last = (
        key_count * max(index - FLOOD_START_CHUNK, 0) // (CHUNK_COUNT - FLOOD_START_CHUNK)
        for index in (chunk, chunk + 1)
    )
    count = last - first
    sessions = pl.DataFrame(
        {
            "ts": START_TIME + (chunk + rng.random(count)) * _CHUNK_SECONDS,
            "host": rng.integers(HOST_COUNT, size=count),
            "server": np.arange(first, last),
            "has_lookup": np.zeros(count, bool),
            "orig_bytes": rng.uniform(600, 2000, count),
            "resp_bytes": rng.uniform(3000, 9000, count),
        }
    )
    return sessions.with_columns(name=pl.lit(None, pl.String))


def generate_name_flood(rng: np.random.Generator, chunk: int, key_count: int) -> pl.DataFrame:
    """A lookup and a TLS session for each of `key_count` distinct registered domains in a day."""
    name = pl.format("www.site{}.com", "server")
    return generate_pair_flood(rng, chunk, key_count).with_columns(name=name, has_lookup=True)


def write_directory(directory: Path, generate_chunk: ChunkGenerator, size: int) -> int:
    """Write the logs of `generate_chunk` and of the beacon, and return their number of rows."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, row_count, files = np.random.default_rng(0), 0, {}
    beacon = _generate_beacon(rng)
    with ExitStack() as stack:
        for chunk in range(CHUNK_COUNT):
            sessions = generate_chunk(rng, chunk, size).with_columns(
                src=_format_address(pl.col("host") + (10 << 24) + 1),
                dst=_format_address(pl.col("server") + (23 << 24) + 1),
            )
            callbacks = beacon.filter((pl.col("ts") - START_TIME) // _CHUNK_SECONDS == chunk)
            sessions = pl.concat([sessions.select(beacon.columns), callbacks])
            for name, rows in _convert_sessions(rng, sessions, chunk).items():
                if name not in files:
                    files[name] = stack.enter_context((directory / f"{name}.log").open("wb"))
                    zeek.write_header(files[name], name, rows.columns)
                zeek.write_rows(files[name], rows.sort(zeek.estimate_write_time(name)))
                row_count += len(rows)
    return row_count


def _generate_beacon(rng: np.random.Generator) -> pl.DataFrame:
    factors = 1 + rng.uniform(-BEACON_JITTER, BEACON_JITTER, DAY_SECONDS // BEACON_PERIOD)
    return pl.DataFrame({"ts": START_TIME + np.cumsum(factors) * BEACON_PERIOD}).with_columns(
        src=pl.lit(BEACON_SRC),
        dst=pl.lit(BEACON_ADDRESS),
        name=pl.lit(BEACON_NAME),
        has_lookup=True,
        orig_bytes=910.0,
        resp_bytes=3850.0,
    )


def _format_address(number: pl.Expr) -> pl.Expr:
    return pl.format("{}.{}.{}.{}", *(number // (1 << shift) % 256 for shift in (24, 16, 8, 0)))


def _convert_sessions(rng: np.random.Generator, sessions: pl.DataFrame, chunk: int) -> zeek.Logs:
    sessions = sessions.cast({"orig_bytes": pl.Int64, "resp_bytes": pl.Int64}).with_columns(
        pl.col("src").alias("id.orig_h"),
        pl.Series("id.orig_p", rng.integers(32768, 61000, len(sessions))),
        pl.col("dst").alias("id.resp_h"),
        pl.lit(443).alias("id.resp_p"),
        uid=pl.format(f"C{chunk:02}x{{}}", pl.int_range(pl.len()).cast(pl.String).str.zfill(13)),
        proto=pl.lit("tcp"),
        service=pl.when(pl.col("name").is_not_null()).then(pl.lit("ssl")),
        duration=0.1 + pl.col("resp_bytes") / 1e5,
        history=pl.lit("ShADadFf"),
    )
    lookups = sessions.filter("has_lookup").with_columns(
        pl.col("ts") - 0.02,
        pl.col("uid") + "d",
        pl.lit(RESOLVER).alias("id.resp_h"),
        pl.lit(53).alias("id.resp_p"),
        proto=pl.lit("udp"),
        service=pl.lit("dns"),
        duration=0.01,
        orig_bytes=pl.col("name").str.len_bytes().cast(pl.Int64) + 18,
        resp_bytes=pl.col("name").str.len_bytes().cast(pl.Int64) + 34,
        history=pl.lit("Dd"),
    )
    return {
        "conn": _select_flow_fields(pl.concat([sessions, lookups])),
        "dns": lookups.select(
            *_KEY_FIELDS,
            "proto",
            trans_id="id.orig_p",
            rtt="duration",
            query="name",
            qtype=1,
            qtype_name=pl.lit("A"),
            rcode=0,
            rcode_name=pl.lit("NOERROR"),
            answers="dst",
            TTLs=300.0,
            rejected=pl.lit("F"),
        ),
        "ssl": sessions.drop_nulls("name").select(
            *_KEY_FIELDS,
            version=pl.lit("TLSv13"),
            cipher=pl.lit("TLS_AES_128_GCM_SHA256"),
            server_name="name",
            resumed=pl.lit("F"),
            established=pl.lit("T"),
        ),
    }


def _select_flow_fields(flows: pl.DataFrame) -> pl.DataFrame:
    is_tcp = pl.col("proto") == "tcp"
    counters = {}
    for side in ("orig", "resp"):
        size = pl.col(f"{side}_bytes")
        packets = size // 1448 + pl.when(is_tcp).then(7).otherwise(1)
        counters[f"{side}_pkts"] = packets
        counters[f"{side}_ip_bytes"] = size + packets * pl.when(is_tcp).then(52).otherwise(28)
    return flows.select(
        *_KEY_FIELDS,
        "proto",
        "service",
        "duration",
        "orig_bytes",
        "resp_bytes",
        conn_state=pl.lit("SF"),
        missed_bytes=0,
        history="history",
        **counters,
    )
