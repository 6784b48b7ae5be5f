import numpy as np
import pytest

from keenwatch.kernels.hashing import hash_string
from keenwatch.learners.neighbours import SetIndex


def make_sets(count, family_count, seed):
    """Return (family, keys) pairs, with duplicates and empty sets."""
    rng = np.random.default_rng(seed)
    keys = [hash_string(str(number)) for number in range(6 + seed)]
    return [
        (hash_string(f"f{rng.integers(family_count)}"), {k for k in keys if rng.random() < 0.3})
        for _ in range(count)
    ]


def pack_sets(sets):
    keys = np.array([key for _, members in sets for key in members], np.uint64)
    offsets = np.cumsum([0, *(len(members) for _, members in sets)])
    return keys, offsets, np.array([family for family, _ in sets], np.uint64)


def compute_reference_distance(indexed, family, query):
    candidates = [keys for other, keys in indexed if other == family]
    candidates = candidates or [keys for _, keys in indexed]
    return 1 - max(len(query & keys) / max(len(query) * len(keys), 1) ** 0.5 for keys in candidates)


@pytest.mark.parametrize("limit", [1, 20, 1000])
def test_distances_match_reference(limit):
    training, queries = make_sets(80, 2, seed=0), make_sets(200, 3, seed=1)
    indexed = [pair for i, pair in enumerate(training) if pair not in training[:i]][:limit]
    distances = SetIndex.fit(*pack_sets(training), limit).compute_distances(*pack_sets(queries))
    assert distances == pytest.approx([compute_reference_distance(indexed, *q) for q in queries])
