"""The distributions from which beacons are simulated, and their values for tuning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random

Range = tuple[float, float]


@dataclass(frozen=True)
class Parameters:
    """A `Range` is sampled log-uniformly. A share is the probability that a beacon has a trait."""

    name: str  # Part of each seed.
    #: Functions from a jitter of 0 to 0.5 to one interval, as a multiple of the period.
    jitter_shapes: Mapping[str, Callable[[Random, float], float]]
    #: Functions that return one payload size, as a multiple of the beacon's typical size.
    size_models: Mapping[str, Callable[[Random], float]]
    generate_name: Callable[[Random], str]
    request_bytes: Range
    response_bytes: Range
    client_handshake_bytes: Range
    server_handshake_bytes: Range
    ttls: tuple[int, ...]
    ports: Mapping[str, tuple[int, ...]]  # By transport other than TLS: tcp, udp or http.
    user_agents: tuple[str, ...]
    inbound_share: float  # Of the beacons that do not use TLS.
    retry_share: float
    retry_probability: float  # For each callback of a beacon with retries.
    retry_seconds: Range
    sleep_share: float
    sleep_periods: Range
    tasking_share: float
    tasking_probability: float  # For each callback of a beacon with tasking.
    tasking_bytes: Range


def _generate_name(random: Random) -> str:
    words = ["cloud", "sync", "data", "edge", "metric", "static", "secure", "net", "app", "hub"]
    prefix = random.choice(["www.", "api.", "cdn.", ""])
    return f"{prefix}{''.join(random.sample(words, 2))}.{random.choice(['com', 'net', 'org'])}"


TUNING = Parameters(
    name="tuning",
    jitter_shapes={
        "uniform": lambda random, jitter: 1 + random.uniform(-jitter, jitter),
        "normal": lambda random, jitter: 1 + jitter * min(max(random.gauss(0, 0.5), -1), 1),
    },
    size_models={
        "constant": lambda random: 1,
        "narrow uniform": lambda random: random.uniform(0.9, 1.1),
        "wide uniform": lambda random: random.uniform(0.4, 1.6),
    },
    generate_name=_generate_name,
    request_bytes=(40, 900),
    response_bytes=(20, 1200),
    client_handshake_bytes=(400, 750),
    server_handshake_bytes=(2500, 5500),
    ttls=(60, 300, 3600),
    ports={"tcp": (443, 1337, 4444, 8443), "udp": (4500, 5555, 40000), "http": (80, 8080)},
    user_agents=(
        "Mozilla/5.0 (X11; Ubuntu; Linux x86_64; rv:109.0) Gecko/20100101 Firefox/110.0",
        "Mozilla/5.0 (Windows NT 6.1; Trident/7.0; rv:11.0) like Gecko",
        "python-requests/2.28.1",
    ),
    inbound_share=0.25,
    retry_share=0.25,
    retry_probability=0.15,
    retry_seconds=(1, 4),
    sleep_share=0.25,
    sleep_periods=(3, 10),
    tasking_share=0.3,
    tasking_probability=0.1,
    tasking_bytes=(2_000, 200_000),
)
