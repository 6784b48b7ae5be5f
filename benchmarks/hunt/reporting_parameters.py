"""The held-out parameters of the reported figures. Do not tune a detector on them."""

from random import Random

from benchmarks.hunt.parameters import Parameters


def _generate_name(random: Random) -> str:
    def generate_word(syllable_count: int) -> str:
        return "".join(
            random.choice("bdfgklmnprstvz") + random.choice("aeiou") for _ in range(syllable_count)
        )

    return random.choice(
        [
            f"{generate_word(4)}.{random.choice(['io', 'info', 'xyz', 'co.uk'])}",
            f"{random.choice(['login', 'updates', 'mail'])}.{generate_word(2)}-services.com",
            f"d{random.getrandbits(52):013x}.cloudfront.net",
            f"{generate_word(3)}.{random.choice(['azureedge.net', 'duckdns.org'])}",
        ]
    )


REPORTING = Parameters(
    name="reporting",
    jitter_shapes={
        "subtractive": lambda random, jitter: 1 - jitter * random.random(),
        "triangular": lambda random, jitter: random.triangular(1 - jitter, 1 + jitter),
        "log-uniform": lambda random, jitter: (
            (1 - jitter) * ((1 + jitter) / (1 - jitter)) ** random.random()
        ),
    },
    size_models={
        "block padding": lambda random: 1 + random.randrange(3) / 64,
        "log-normal": lambda random: random.lognormvariate(0, 0.25),
        "two messages": lambda random: random.choice([1, 1, 1.7]),
        "exponential padding": lambda random: 1 + random.expovariate(4),
    },
    generate_name=_generate_name,
    request_bytes=(60, 1400),
    response_bytes=(30, 2500),
    client_handshake_bytes=(330, 1900),
    server_handshake_bytes=(1400, 6800),
    ttls=(30, 120, 600, 1800, 14400),
    ports={
        "tcp": (80, 995, 2222, 6606, 50050),
        "udp": (443, 1194, 27015),
        "http": (80, 8000, 8888),
    },
    user_agents=(
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/108.0 Safari/537.36",
        "Mozilla/5.0 (Macintosh; Intel Mac OS X 10.15; rv:123.0) Gecko/20100101 Firefox/123.0",
        "Go-http-client/1.1",
    ),
    inbound_share=0.3,
    retry_share=0.3,
    retry_probability=0.2,
    retry_seconds=(0.5, 8),
    sleep_share=0.2,
    sleep_periods=(2.5, 20),
    tasking_share=0.35,
    tasking_probability=0.15,
    tasking_bytes=(1_000, 1_000_000),
)
