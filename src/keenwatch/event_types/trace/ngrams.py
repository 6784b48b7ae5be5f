"""The pool member that predicts each call from the preceding ones, with Witten-Bell counts."""

from typing import Self, cast

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, FloatArray, HashArray, IndexArray
from keenwatch.detector.batching import rebatch_rows
from keenwatch.event_types.trace.features import TraceFeatures, extend_contexts
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import NULL_HASH, combine_hashes, hash_string
from keenwatch.learners.ngrams import NGramCounts
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class NGramMember(Record, tag="trace.ngrams"):
    """It accumulates over all blocks, and counts an n-gram once for each trace that has it."""

    surprisal_window_calls: int = 16
    counts: NGramCounts = field(name="counts", default=NGramCounts())

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        counts = self.counts
        for index, rows in enumerate(rebatch_rows(data.event_type, [data.new_rows])):
            features = cast("TraceFeatures", data.event_type.extract_features(rows))
            counts = counts.add(*_count_traces(features), 1.0 if index else data.decay)
        return replace(self, counts=counts)

    def score_samples(self, features: TraceFeatures) -> dict[str, AnyArray]:
        events, contexts = build_call_events(features)
        surprisal = self.counts.compute_surprisal(events, contexts)
        return {
            "mean_surprisal": features.average_windows(surprisal),
            "max_window_surprisal": self.find_worst_windows(features, surprisal)[0],
            "rarity": features.average_windows(self._compute_rarity(features, events, contexts)),
        }

    def compute_surprisal(self, features: TraceFeatures) -> FloatArray:
        """Return the surprisal of the last call of each distinct window."""
        return self.counts.compute_surprisal(*build_call_events(features))

    def find_worst_windows(
        self, features: TraceFeatures, surprisal: FloatArray
    ) -> tuple[FloatArray, IndexArray]:
        """Return each trace's highest moving average of `surprisal`, and where it ends."""
        length = self.surprisal_window_calls
        return _find_worst_windows(surprisal, features.sequence, features.offsets, length)

    def _compute_rarity(
        self, features: TraceFeatures, events: HashArray, contexts: HashArray
    ) -> FloatArray:
        """Return -log of the share of its program's traces that contain each window.

        A few attacks in the baseline make their windows predictable, but not frequent.
        """
        lengths = (features.windows != NULL_HASH).sum(axis=1)
        columns, has_program = np.arange(len(lengths)), features.window_programs != NULL_HASH
        unigram_rows = np.where(has_program, features.config.window_calls, 0)
        window_counts = self.counts.get_counts(events[unigram_rows + lengths - 1, columns])
        trace_counts = self.counts.get_max_counts(contexts[unigram_rows, columns])
        return np.asarray(np.log((trace_counts + 0.5) / (window_counts + 0.5)))


def build_call_events(features: TraceFeatures) -> tuple[HashArray, HashArray]:
    """Return the keys of each window's last call and of its contexts, with a row for each context.

    The contexts are the preceding 0, 1, 2... calls in any program, and then in the same program.
    So a new program backs off to the host's behaviour.
    """
    windows, programs = features.windows, features.window_programs
    contexts = [np.full(len(windows), hash_string("calls"))]
    for distance in range(2, features.config.window_calls + 1):
        contexts.append(extend_contexts(contexts[-1], windows[:, -distance]))
    if programs.any():
        contexts += [extend_contexts(context, programs) for context in contexts]
    return combine_hashes(np.array(contexts), windows[:, -1]), np.array(contexts)


def _count_traces(features: TraceFeatures) -> tuple[HashArray, HashArray, FloatArray]:
    """Return the events, their contexts, and the number of traces that contain each."""
    parts = []
    for events, contexts in zip(*build_call_events(features), strict=True):
        keys, first_indices, sets = features.group_windows(events)
        is_defined = contexts[first_indices] != NULL_HASH
        parts.append(
            [a[is_defined] for a in (keys, contexts[first_indices], np.bincount(sets.ids))]
        )
    keys, contexts, counts = map(np.concatenate, zip(*parts, strict=True))
    return keys, contexts, counts


@compile_kernel
def _find_worst_windows(
    surprisal: FloatArray, sequence: IndexArray, offsets: IndexArray, length: int
) -> tuple[FloatArray, IndexArray]:
    maxima, ends = np.zeros(len(offsets) - 1), np.zeros(len(offsets) - 1, np.int64)
    for trace in range(len(maxima)):
        windows = sequence[offsets[trace] : offsets[trace + 1]]
        total = 0.0
        for index, window in enumerate(windows):
            total += surprisal[window]
            if 0 < length <= index:
                total -= surprisal[windows[index - length]]
            if total > maxima[trace]:
                maxima[trace], ends[trace] = total, index + 1
    return maxima / length, ends
