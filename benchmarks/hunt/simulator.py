"""Simulated beacons in real benign traffic, one beacon for each trial."""

import ipaddress
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

from benchmarks.hunt import captures, zeek
from benchmarks.hunt.cases import Case, Target
from benchmarks.hunt.parameters import Parameters, Range
from benchmarks.hunt.records import Endpoints, LogBuilder

CALLBACK_COUNT = 24
PERIOD_SECONDS = (10, 3600)
MAX_JITTER = 0.5
HTTP_HEADER_BYTES = 180
BROWSER_JA3 = "b5001237acdf006056b409cc433726b0"  # The most frequent in benign-office.


@dataclass(frozen=True)
class Site:
    name: str
    logs: zeek.Logs
    hosts: tuple[str, ...]
    resolver: str
    start: float
    duration: float


@dataclass(frozen=True)
class Beacon:
    period: float
    jitter: float
    jitter_shape: str
    size_model: str
    transport: str
    is_inbound: bool
    has_retries: bool
    has_sleep: bool
    has_tasking: bool


def generate_trials(
    data_directory: Path, parameters: Parameters, seed: int, trial_count: int
) -> Iterator[Case]:
    """Yield trials, of which the even ones use TLS. Each is independent of `trial_count`."""
    day, office = _load_sites(data_directory / "sites")
    for index in range(trial_count):
        name = f"{parameters.name}-{seed}-{index:03}"
        random = Random(name)
        beacon = _sample_beacon(random, parameters, is_tls=index % 2 == 0)
        offsets = _sample_offsets(random, parameters, beacon)
        site = office if offsets[-1] < office.duration and random.random() < 0.5 else day
        # A beacon that is longer than the site's flows starts with them and ends after them.
        start = site.start + random.uniform(0, max(site.duration - offsets[-1], 0))
        times = [start + offset for offset in offsets]
        logs, target = _simulate_traffic(random, parameters, beacon, site, times)
        attributes = {"seed": seed, "site": site.name} | asdict(beacon)
        yield Case(name, zeek.merge_logs(site.logs, logs), (target,), attributes=attributes)


def _load_sites(directory: Path) -> tuple[Site, Site]:
    day, office = (zeek.read_logs(directory / name) for name in ("benign-day", "benign-office"))
    start, end = day["conn"]["ts"].min(), day["conn"]["ts"].max()
    office_start = office["conn"]["ts"].max() - 3600  # The last hour has 96% of the flows.
    office_hosts = ("10.0.0.11", "10.0.0.111", "10.0.0.238")
    return (
        Site("benign-day", day, (captures.DESKTOP,), captures.DESKTOP_RESOLVER, start, end - start),
        Site("benign-office", office, office_hosts, "75.75.75.75", office_start, 3600),
    )


def _sample_log_uniform(random: Random, bounds: Range) -> float:
    return math.exp(random.uniform(math.log(bounds[0]), math.log(bounds[1])))


def _sample_public_address(random: Random) -> str:
    while True:
        address = ipaddress.IPv4Address(random.getrandbits(32))
        if address.is_global and not address.is_multicast:
            return str(address)


def _sample_beacon(random: Random, parameters: Parameters, is_tls: bool) -> Beacon:
    transport = "tls" if is_tls else random.choice(list(parameters.ports))
    return Beacon(
        period=_sample_log_uniform(random, PERIOD_SECONDS),
        jitter=random.uniform(0, MAX_JITTER),
        jitter_shape=random.choice(list(parameters.jitter_shapes)),
        size_model=random.choice(list(parameters.size_models)),
        transport=transport,
        is_inbound=not is_tls and random.random() < parameters.inbound_share,
        has_retries=random.random() < parameters.retry_share,
        has_sleep=random.random() < parameters.sleep_share,
        has_tasking=random.random() < parameters.tasking_share,
    )


def _sample_offsets(random: Random, parameters: Parameters, beacon: Beacon) -> list[float]:
    """Return the seconds from the first callback to each callback."""
    sample_interval = parameters.jitter_shapes[beacon.jitter_shape]
    intervals = [sample_interval(random, beacon.jitter) for _ in range(CALLBACK_COUNT - 1)]
    if beacon.has_sleep:
        for index in random.sample(range(len(intervals)), random.randint(1, 2)):
            intervals[index] = _sample_log_uniform(random, parameters.sleep_periods)
    return [beacon.period * sum(intervals[:index]) for index in range(CALLBACK_COUNT)]


def _sample_sizes(random: Random, parameters: Parameters, beacon: Beacon) -> list[tuple[int, int]]:
    """Return the originator's and the responder's payload bytes for each callback."""
    ranges = parameters.request_bytes, parameters.response_bytes
    typical_sizes = [_sample_log_uniform(random, bounds) for bounds in ranges]
    overheads = [HTTP_HEADER_BYTES if beacon.transport == "http" else 0] * 2
    if beacon.transport == "tls":
        ranges = parameters.client_handshake_bytes, parameters.server_handshake_bytes
        overheads = [_sample_log_uniform(random, bounds) for bounds in ranges]
    sample_factor = parameters.size_models[beacon.size_model]
    callbacks = []
    for _ in range(CALLBACK_COUNT):
        sizes = [overheads[side] + typical_sizes[side] * sample_factor(random) for side in (0, 1)]
        if beacon.has_tasking and random.random() < parameters.tasking_probability:
            sizes[random.randrange(2)] += _sample_log_uniform(random, parameters.tasking_bytes)
        callbacks.append((round(sizes[0]), round(sizes[1])))
    return callbacks


def _simulate_traffic(
    random: Random, parameters: Parameters, beacon: Beacon, site: Site, times: list[float]
) -> tuple[zeek.Logs, Target]:
    host, remote = random.choice(site.hosts), _sample_public_address(random)
    src, dst = (remote, host) if beacon.is_inbound else (host, remote)
    is_tls, is_http = beacon.transport == "tls", beacon.transport == "http"
    port = 443 if is_tls else random.choice(parameters.ports[beacon.transport])
    endpoints = Endpoints(src, dst, port, "udp" if beacon.transport == "udp" else "tcp")
    has_name = is_tls or (is_http and not beacon.is_inbound and random.random() < 0.5)
    name = parameters.generate_name(random) if has_name else dst
    ja3 = random.choice([BROWSER_JA3, f"{random.getrandbits(128):032x}"])
    user_agent, ttl = random.choice(parameters.user_agents), random.choice(parameters.ttls)
    latency, expiry_time = random.uniform(0.01, 0.15), -math.inf

    builder = LogBuilder(random)
    for time, sizes in zip(times, _sample_sizes(random, parameters, beacon), strict=True):
        if has_name and time >= expiry_time:
            lookup_seconds = random.uniform(0.002, 0.05)
            resolver = Endpoints(host, site.resolver, 53, "udp")
            lookup_sizes = len(name) + 18, len(name) + 34
            key = builder.add_flow(time, resolver, lookup_seconds, lookup_sizes, "dns")
            builder.add_query(key, name, 1, lookup_seconds, 0, dst, ttl)
            time, expiry_time = time + lookup_seconds + 0.001, time + ttl
        if beacon.has_retries and random.random() < parameters.retry_probability:
            for _ in range(random.randint(1, 2)):
                failure_sizes = (sizes[0], 0) if endpoints.protocol == "udp" else None
                builder.add_flow(time, endpoints, latency, failure_sizes)
                time += _sample_log_uniform(random, parameters.retry_seconds)
        duration = latency * (4 if is_tls else 2) * random.uniform(1, 1.5) + sum(sizes) / 1e6
        service = "ssl" if is_tls else "http" if is_http else None
        key = builder.add_flow(time, endpoints, duration, sizes, service, 1 + max(sizes) // 1400)
        if is_tls:
            builder.add_tls_session(key | {"ts": time + latency}, name, ja3)
        elif is_http:
            body_bytes = sizes[1] - HTTP_HEADER_BYTES
            builder.add_http_request(key | {"ts": time + latency}, name, user_agent, body_bytes)
    target = Target("host_pair", (src,), tuple(dict.fromkeys([name, dst])), port)
    return builder.build_logs(), target
