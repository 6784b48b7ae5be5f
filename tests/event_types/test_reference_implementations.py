"""The trace, context and hash kernels, compared with plain reference implementations."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from support.synthetic import make_shells, make_traces

from keenwatch.event_types.flow.context import FlowContext
from keenwatch.event_types.trace.event_type import TraceEventType
from keenwatch.event_types.trace.neighbours import NeighbourMember
from keenwatch.event_types.trace.ngrams import NGramMember
from keenwatch.kernels.hashing import combine_hashes, find_hashes, hash_string, hash_strings
from keenwatch.protocols import TrainingData
from keenwatch.readers import from_frame

EVENT_TYPE = TraceEventType("test")
PRIOR_WINDOWS = EVENT_TYPE.config.prior_windows


def fit_and_score(member, blocks, test_items):
    for block in blocks:
        rows = from_frame(block).rows
        data = TrainingData(EVENT_TYPE, rows, rows, 1.0)
        member = member.partial_fit(data, np.random.default_rng(0))
    return member.score_samples(EVENT_TYPE.extract_features(from_frame(test_items).rows))


def list_windows(calls):
    return [tuple(calls[max(0, end - 6) : end]) for end in range(1, len(calls) + 1)]


def test_hashes_are_stable():
    assert hash_strings(pl.Series(["read", None])).tolist() == [0xCF660812E3283339, 0]
    assert combine_hashes(np.array([hash_string("read")]), hash_string("write")).tolist() == [
        0x324E762BB3732140
    ]


def test_n_gram_scores_are_witten_bell():
    normal, test_items = make_traces(30, 1), pl.concat([make_traces(5, 2), make_shells(5, 3)])
    followers = defaultdict(Counter)
    for calls in normal["calls"].to_list():
        for ngram in {
            window[start:] for window in list_windows(calls) for start in range(len(window))
        }:
            followers[ngram[:-1]][ngram[-1]] += 1

    def compute_surprisal(window):
        probability = 1 / 400
        for start in reversed(range(len(window))):
            if counts := followers.get(window[start:-1]):
                probability = (counts[window[-1]] + len(counts) * probability) / (
                    counts.total() + len(counts)
                )
        return -np.log(probability)

    means, window_maxima = [], []
    for calls in test_items["calls"].to_list():
        weights = {window: count**0.5 for window, count in Counter(list_windows(calls)).items()}
        total = sum(weight * compute_surprisal(window) for window, weight in weights.items())
        means.append(total / (sum(weights.values()) + PRIOR_WINDOWS))
        window_maxima.append(
            np.convolve([*map(compute_surprisal, list_windows(calls))], np.ones(16) / 16).max()
        )

    # Two blocks count exactly as one.
    scores = fit_and_score(NGramMember(), [normal[:12], normal[12:]], test_items)
    assert scores["mean_surprisal"] == pytest.approx(means)
    assert scores["max_window_surprisal"] == pytest.approx(window_maxima)


def test_rarity_is_the_share_of_traces_that_hold_a_window():
    frequent, rare = list("abcdefgh"), list("abcdefgx")
    block = pl.DataFrame({"calls": [frequent] * 99 + [rare]})
    scores = fit_and_score(NGramMember(), [block], pl.DataFrame({"calls": [frequent, rare]}))
    last_window = np.log(100.5 / np.array([99.5, 1.5]))
    assert scores["rarity"] == pytest.approx(last_window / (8 + PRIOR_WINDOWS))


def test_the_neighbour_score_is_the_cosine_distance_between_call_sets():
    rng = np.random.default_rng(0)
    traces = [rng.integers(30, size=rng.integers(1, 20)).astype(str).tolist() for _ in range(60)]
    expected = [
        1
        - max(
            len({*trace} & {*neighbour}) / (len({*trace}) * len({*neighbour})) ** 0.5
            for neighbour in traces[:40]
        )
        for trace in traces[40:]
    ]
    frame = pl.DataFrame({"calls": traces})
    scores = fit_and_score(NeighbourMember(), [frame[:40]], frame[40:])
    assert scores["distance"] == pytest.approx(expected)


def test_context_is_a_count_over_the_preceding_rows():
    rng = np.random.default_rng(0)
    size = 600
    rows = pl.DataFrame(
        {
            "src": rng.integers(4, size=size).astype(str),
            "dst": rng.integers(5, size=size).astype(str),
            "dst_port": rng.integers(6, size=size).astype(np.float32),
            "time": np.cumsum(rng.exponential(2, size)),
            "failed": rng.random(size) < 0.3,
        }
    )
    state, batches = pl.DataFrame(), []
    for batch in rows.iter_slices(47):
        batch, state = FlowContext().transform(batch, state)
        batches.append(batch)
    actual = pl.concat(batches)
    flows = rows.rows(named=True)
    for index, flow in enumerate(flows):
        pair = [f for f in flows[: index + 1] if (f["src"], f["dst"]) == (flow["src"], flow["dst"])]
        recent = [f for f in pair if flow["time"] - f["time"] <= 300]
        gaps = np.diff([f["time"] for f in pair[-7:]])
        regularity = gaps.mean() / (gaps.std() + 0.02 * gaps.mean() + 0.1) if len(gaps) == 6 else 0
        expected = (
            len(recent),
            len({f["dst_port"] for f in recent}),
            sum(f["failed"] for f in recent),
        )
        assert actual.select(r"^recent\.pair\..*$").row(index) == pytest.approx(
            (*expected, regularity)
        )


def test_context_can_be_rebuilt_from_a_bounded_number_of_rows():
    rng = np.random.default_rng(1)
    size = FlowContext().warmup_rows + 5000
    rows = pl.DataFrame(
        {
            "src": rng.integers(3000, size=size).astype(str),
            "dst": rng.integers(2, size=size).astype(str),
            "time": rng.random(size) * 1000,
            "failed": rng.random(size) < 0.3,
        }
    )
    expected, _ = FlowContext().transform(rows, pl.DataFrame())
    rebuilt, _ = FlowContext().transform(rows[4000:], pl.DataFrame())
    assert rebuilt[-1000:].equals(expected[-1000:])


@pytest.mark.parametrize("size", [0, 1, 5, 1000])
def test_find_hashes_matches_a_dictionary_lookup(size):
    keys = np.random.default_rng(size).integers(2**64, size=2 * size + 2, dtype=np.uint64)
    keys[:2] = 0, 2**64 - 1
    table = np.sort(keys[:size])
    indices = {key: index for index, key in enumerate(table.tolist())}
    assert find_hashes(table, keys).tolist() == [indices.get(key, size) for key in keys.tolist()]
