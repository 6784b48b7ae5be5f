import numpy as np
import pytest
from msgspec.structs import replace

from keenwatch.learners.ngrams import NGramCounts

EVENTS, CONTEXTS = np.array([1, 2, 3], np.uint64), np.array([7, 7, 8], np.uint64)


@pytest.fixture
def counts():
    values = np.array([6.0, 2.0, 1.0])
    return NGramCounts(capacity=3, min_count=0, unseen_probability=0.1).add(
        EVENTS, CONTEXTS, values, 1
    )


@pytest.mark.parametrize(
    ("capacity", "min_count", "expected"),
    [(3, 0, [4, 1, 0.5]), (3, 1, [4, 1, 0]), (1, 0, [4, 0, 0])],
)
def test_add_decays_and_evicts(counts, capacity, min_count, expected):
    counts = replace(counts, capacity=capacity, min_count=min_count)
    updated = counts.add(EVENTS[:1], CONTEXTS[:1], np.ones(1), 0.5)
    assert updated.get_counts(EVENTS).tolist() == expected


def test_surprisal_is_witten_bell(counts):
    events, contexts = np.array([[1, 4, 5]], np.uint64), np.array([[7, 7, 9]], np.uint64)
    expected = [(6 + 2 * 0.1) / (8 + 2), 2 * 0.1 / (8 + 2), 0.1]
    assert counts.compute_surprisal(events, contexts) == pytest.approx(-np.log(expected))
    assert counts.get_max_counts(contexts[0]).tolist() == [6, 6, 0]
