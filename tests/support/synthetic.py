"""Seeded synthetic flows and traces, and helpers that train and score a detector."""

import numpy as np
import polars as pl

from keenwatch import Detector

SERVICES = {"web": (7, 9), "dns": (4, 5), "mail": (9, 6)}
CALL_PATTERNS = [
    ["open", "fstat", "read", "read", "close"],
    ["open", "write", "fsync", "close"],
    ["stat", "getdents", "close"],
    ["mmap", "read", "munmap"],
]


def make_flows(count, seed, services=SERVICES):
    """A table without addresses or times. Each service has its usual sizes, as logarithms."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(services), count)
    sizes = np.exp(np.array([services[name] for name in names]) + rng.normal(0, 0.4, (count, 2)))
    return pl.DataFrame(
        {
            "service": names,
            "sent": sizes[:, 0],
            "received": sizes[:, 1],
            "duration": rng.exponential(1, count),
        }
    )


def make_uploads(count, seed):
    return make_flows(count, seed, {"web": (15, 5)})


def make_tunnels(count, seed):
    return make_flows(count, seed, {"dns": (9, 12)})


def make_traces(count, seed, extra=()):
    """Random sequences of `CALL_PATTERNS`, each with the `extra` calls at a random index."""
    rng = np.random.default_rng(seed)
    traces = []
    for _ in range(count):
        patterns = [
            CALL_PATTERNS[pattern]
            for pattern in rng.integers(len(CALL_PATTERNS), size=rng.integers(5, 30))
        ]
        patterns.insert(rng.integers(len(patterns)), list(extra))
        traces.append([call for pattern in patterns for call in pattern])
    return pl.DataFrame({"calls": traces})


def make_shells(count, seed):
    return make_traces(count, seed, ["socket", "connect", "dup2", "dup2", "execve"])


def train_detector(*blocks, seed=0, config=None):
    """A block is unlabelled items, or items and their label."""
    detector = Detector(seed, config=config)
    for block in blocks:
        detector.learn(*block) if isinstance(block, tuple) else detector.learn(block)
    return detector


def compute_verdict_share(detector, items, verdict, rate=0.01):
    return (detector.score(items, rate)["verdict"] == verdict).mean()


def compute_alert_rate(detector, items, rate=0.01):
    return 1 - compute_verdict_share(detector, items, "normal", rate)
