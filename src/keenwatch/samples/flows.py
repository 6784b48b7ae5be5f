"""Simulated Zeek connection logs of a small office, with optional attacks.

The office is the same for every seed. Only private and documentation addresses occur.

>>> log = simulate(1000, attacks={"port-scan": 50})
>>> log["label"].value_counts().sort("label").rows()
[('normal', 1000), ('port-scan', 50)]
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from keenwatch.arrays import FloatArray
from keenwatch.errors import InvalidArgumentError
from keenwatch.items import NORMAL

START = 1_767_600_000.0  # A Monday morning.


@dataclass(frozen=True)
class _Service:
    """The traffic profile of a service. Byte counts and durations are medians."""

    name: str | None
    proto: str
    port: int
    servers: list[str]
    sent: float
    received: float
    seconds: float
    sigma: float = 1.0  # The standard deviation of their logarithms.
    failure_rate: float = 0.02  # The fraction that is refused or unanswered.


_CLIENTS = [f"10.0.1.{host}" for host in range(10, 70)]
_SITES = [f"{net}.{host}" for host in range(1, 200) for net in ("198.51.100", "203.0.113")]

_HTTPS = _Service("ssl", "tcp", 443, _SITES, 1500, 14_000, 2.0, 1.2)
_HTTP = _Service("http", "tcp", 80, _SITES, 450, 4000, 0.4)
_DNS = _Service("dns", "udp", 53, ["10.0.0.2", "10.0.0.3"], 42, 110, 0.015, 0.3, 0.01)
_NTP = _Service("ntp", "udp", 123, ["10.0.0.2"], 48, 48, 0.002, 0.0, 0.01)
_SMTP = _Service("smtp", "tcp", 587, ["10.0.0.4"], 9000, 600, 0.8)
_IMAP = _Service("ssl", "tcp", 993, ["10.0.0.4"], 900, 7000, 4.0)
_SSH = _Service("ssh", "tcp", 22, ["10.0.0.5", "10.0.0.6", "10.0.0.7"], 4000, 7000, 12.0, 1.2)
_SMB = _Service("smb", "tcp", 445, ["10.0.0.8", "10.0.0.9"], 6000, 40_000, 9.0, 1.4)

#: Each service, its fraction of the flows, and its mean burst size.
_NORMAL_TRAFFIC = [
    (_HTTPS, 0.44, 4.0),
    (_DNS, 0.32, 2.0),
    (_HTTP, 0.08, 2.0),
    (_SMB, 0.06, 2.0),
    (_IMAP, 0.04, 1.0),
    (_SMTP, 0.02, 1.0),
    (_SSH, 0.02, 1.0),
    (_NTP, 0.02, 1.0),
]

#: Each attack's service profile, and the mean interval between its connections in seconds.
_ATTACKS = {
    "port-scan": (
        replace(_SSH, name=None, sent=1, received=1, seconds=0.002, failure_rate=0.98),
        0.02,
    ),
    "address-sweep": (replace(_SMB, sent=200, received=200, seconds=0.02, failure_rate=0.9), 0.05),
    "flood": (replace(_HTTP, servers=["10.0.0.5"], sigma=0.3, failure_rate=0.3), 0.002),
    "password-guessing": (replace(_SSH, sent=1900, received=2900, seconds=3.5, sigma=0.08), 1.0),
    "beacon": (replace(_HTTPS, servers=["192.0.2.66"], sent=900, received=4200, sigma=0.03), 30.0),
    "exfiltration": (
        replace(_HTTPS, servers=["192.0.2.99"], sent=4e6, seconds=9, sigma=0.3),
        10.0,
    ),
}
ATTACKS = tuple(_ATTACKS)

_ZEEK_TYPES = {
    "ts": "time",
    "uid": "string",
    "id.orig_h": "addr",
    "id.orig_p": "port",
    "id.resp_h": "addr",
    "id.resp_p": "port",
    "proto": "enum",
    "service": "string",
    "duration": "interval",
    "orig_bytes": "count",
    "resp_bytes": "count",
    "conn_state": "string",
    "local_orig": "bool",
    "local_resp": "bool",
    "missed_bytes": "count",
    "history": "string",
    "orig_pkts": "count",
    "orig_ip_bytes": "count",
    "resp_pkts": "count",
    "resp_ip_bytes": "count",
    "tunnel_parents": "set[string]",
    "label": "string",
}

#: A connection's state and history. The last two of each protocol are failures.
_OUTCOMES = {
    "tcp": (
        ["SF", "SF", "RSTO", "S1", "REJ", "S0"],
        ["ShADadFf", "ShADadfF", "ShADadR", "ShADad", "Sr", "S"],
    ),
    "udp": (["SF"] * 4 + ["S0"] * 2, ["Dd"] * 4 + ["D"] * 2),
}


def simulate(
    flows: int,
    *,
    attacks: Mapping[str, int] | None = None,
    start: float = START,
    rate: float = 5.0,
    seed: int = 0,
) -> pl.DataFrame:
    """Return simulated flows in time order, with Zeek's columns and the true `label`.

    Parameters
    ----------
    flows : int
        The number of normal flows.
    attacks : mapping of str to int, optional
        The number of flows of each of `ATTACKS`. An attack is sped up if the log is too short.
    start, rate : float
        The Unix time at which the log starts, and the normal flows per second.
    seed : int
        The random seed.
    """
    if unknown := sorted(set(attacks or ()) - set(ATTACKS)):
        raise InvalidArgumentError(
            f"unknown attack '{unknown[0]}'; choose from {', '.join(ATTACKS)}", attack=unknown[0]
        )
    rng, span_seconds = np.random.default_rng(seed), flows / rate
    counts = rng.multinomial(flows, [fraction for _, fraction, _ in _NORMAL_TRAFFIC])
    parts = [
        _simulate_normal(rng, service, count, burst_size, span_seconds)
        for (service, _, burst_size), count in zip(_NORMAL_TRAFFIC, counts, strict=True)
    ]
    parts += [
        _simulate_attack(rng, name, count, span_seconds) for name, count in (attacks or {}).items()
    ]
    log = pl.concat(parts).sort("ts", maintain_order=True)
    local = pl.col("id.resp_h").str.starts_with("10.")
    return log.with_columns(
        ts=(pl.col("ts") + start).round(6),
        uid="C" + pl.Series(rng.integers(10**16, 10**17, len(log))).cast(pl.String),
        local_orig=pl.lit("T"),
        local_resp=pl.when(local).then(pl.lit("T")).otherwise(pl.lit("F")),
        missed_bytes=0,
        tunnel_parents=pl.lit(None, pl.String),
    ).select(*_ZEEK_TYPES)


def write_log(log: pl.DataFrame, path: Path, *, labelled: bool = False) -> None:
    """Write simulated flows as Zeek writes its conn.log, with a `label` column if asked."""
    types = {
        name: zeek_type for name, zeek_type in _ZEEK_TYPES.items() if labelled or name != "label"
    }
    header = [
        "#separator \\x09",
        "#set_separator\t,",
        "#empty_field\t(empty)",
        "#unset_field\t-",
        "#path\tconn",
        "\t".join(["#fields", *types]),
        "\t".join(["#types", *types.values()]),
    ]
    with path.open("wb") as file:
        file.write("".join(f"{line}\n" for line in header).encode())
        log.select(*types).write_csv(
            file, include_header=False, separator="\t", null_value="-", float_precision=6
        )


def _simulate_normal(
    rng: np.random.Generator, service: _Service, count: int, burst_size: float, span_seconds: float
) -> pl.DataFrame:
    """Simulate bursts from one client to one server, with skewed server popularity."""
    burst_ids = np.cumsum(rng.random(count) < 1 / burst_size)
    times = rng.uniform(0, span_seconds, count + 1)[burst_ids] + rng.exponential(0.3, count)
    clients = rng.integers(len(_CLIENTS), size=count + 1)[burst_ids]
    servers = (len(service.servers) * rng.random(count + 1) ** 3).astype(int)[burst_ids]
    if service is _NTP:  # NTP polls are periodic, like a benign beacon.
        times, clients = np.linspace(0, span_seconds, count), np.arange(count) % len(_CLIENTS)
    endpoints = pl.Series(_CLIENTS).gather(clients), pl.Series(service.servers).gather(servers)
    return _simulate_connections(rng, service, np.minimum(times, span_seconds), *endpoints, NORMAL)


def _simulate_attack(
    rng: np.random.Generator, name: str, count: int, span_seconds: float
) -> pl.DataFrame:
    service, interval_seconds = _ATTACKS[name]
    steps = rng.normal(1, 0.02, count) if name == "beacon" else rng.gamma(4, 0.25, count)
    length = min(interval_seconds * count, 0.8 * span_seconds)
    begin = 0.1 * span_seconds + rng.random() * (0.8 * span_seconds - length)
    times = begin + length * steps.cumsum() / steps.sum()
    source = pl.repeat(str(rng.choice(_CLIENTS)), count, eager=True)
    target = pl.repeat(str(rng.choice(service.servers)), count, eager=True)
    if name == "address-sweep":
        target = pl.Series(
            [f"10.0.{n // 254 % 256}.{n % 254 + 1}" for n in range(count)], dtype=pl.String
        )
    flows = _simulate_connections(rng, service, times, source, target, name)
    if name == "port-scan":
        ports = rng.permutation(np.arange(max(count, 1024)) % 65_535 + 1)[:count]
        return flows.with_columns(pl.Series("id.resp_p", ports))
    return flows


def _simulate_connections(
    rng: np.random.Generator,
    service: _Service,
    times: FloatArray,
    sources: pl.Series,
    targets: pl.Series,
    label: str,
) -> pl.DataFrame:
    """Draw what Zeek would measure of connections made at these times."""
    count, tcp = len(times), service.proto == "tcp"
    probabilities = np.array([0.6, 0.28, 0.1, 0.02]) * (1 - service.failure_rate)
    outcome = rng.choice(
        6, count, p=[*probabilities, service.failure_rate / 2, service.failure_rate / 2]
    )
    states, histories = (pl.Series(values).gather(outcome) for values in _OUTCOMES[service.proto])
    failed, refused = outcome >= 4, (states == "REJ").to_numpy()
    size = rng.normal(size=count)  # A latent factor that correlates bytes and duration.

    def draw_lognormal(median: float, sigma: float) -> FloatArray:
        return median * np.exp(sigma * (0.7 * size + 0.7 * rng.normal(size=count)))

    sent, received = (
        draw_lognormal(m, service.sigma).astype(int) for m in (service.sent, service.received)
    )
    seconds = draw_lognormal(service.seconds, max(service.sigma, 0.2))
    seconds = np.where(failed, draw_lognormal(0.0005, 0.5), seconds).round(6)
    sent, received = sent * ~(failed & tcp), received * ~failed
    packets_sent = np.where(failed, 1, sent // 1400 + 1 + tcp * (4 + received // 5600))
    packets_received = np.where(failed, refused, received // 1400 + 1 + tcp * (3 + sent // 5600))
    header_bytes, answered = 52 if tcp else 28, pl.lit(pl.Series(~failed | refused))
    return pl.DataFrame(
        {
            "ts": times,
            "id.orig_h": sources,
            "id.orig_p": rng.integers(32_768, 61_000, count),
            "id.resp_h": targets,
            "id.resp_p": np.full(count, service.port),
            "duration": seconds,
            "orig_bytes": sent,
            "resp_bytes": received,
            "conn_state": states,
            "history": histories,
            "orig_pkts": packets_sent,
            "orig_ip_bytes": sent + header_bytes * packets_sent,
            "resp_pkts": packets_received,
            "resp_ip_bytes": received + header_bytes * packets_received,
        }
    ).with_columns(
        pl.when(answered).then(pl.col("duration", "orig_bytes", "resp_bytes")),
        proto=pl.lit(service.proto),
        service=pl.when(pl.Series(~(failed & tcp))).then(pl.lit(service.name, pl.String)),
        label=pl.lit(label),
    )
