"""N-gram counts with exponential decay and Witten-Bell smoothing."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import FloatArray, HashArray, sum_by_group
from keenwatch.kernels.hashing import find_hashes
from keenwatch.records import Record


class NGramCounts(Record):
    """The count of each event, which is a symbol in a context. The caller hashes both."""

    capacity: int = 1_000_000
    min_count: float = 0.02
    unseen_probability: float = 1 / 400  # Of a symbol without counts. Linux has about 400 calls.
    events: HashArray = field(name="events", default=np.empty(0, np.uint64))  # Sorted.
    contexts: HashArray = field(name="contexts", default=np.empty(0, np.uint64))
    counts: FloatArray = field(name="counts", default=np.empty(0))

    def add(self, events: HashArray, contexts: HashArray, counts: FloatArray, decay: float) -> Self:
        """Multiply the stored counts by `decay`, and add `counts`.

        The result has the `capacity` most frequent events, less those below `min_count`.
        """
        all_contexts = np.concatenate([self.contexts, contexts])
        keys, first_indices, inverse = np.unique(
            np.concatenate([self.events, events]), return_index=True, return_inverse=True
        )
        totals = sum_by_group(inverse, np.concatenate([self.counts * decay, counts]), len(keys))
        kept = np.sort(np.argsort(-totals, kind="stable")[: self.capacity])
        kept = kept[totals[kept] >= self.min_count]
        return replace(
            self, events=keys[kept], contexts=all_contexts[first_indices[kept]], counts=totals[kept]
        )

    def get_counts(self, events: HashArray) -> FloatArray:
        """Return the count of each event, or 0 for an unseen one."""
        return self._padded_counts.take(find_hashes(self.events, events))

    def get_max_counts(self, contexts: HashArray) -> FloatArray:
        """Return the count of each context's most frequent event, or 0 for an unseen context."""
        keys, _, _, max_counts = self._context_statistics
        return max_counts.take(find_hashes(keys, contexts))

    def compute_surprisal(self, events: HashArray, contexts: HashArray) -> FloatArray:
        """Return the negative log probability of each symbol.

        `events` and `contexts` have shape (n_orders, n_symbols), with the shortest context first.
        Interpolation starts from `unseen_probability`.
        """
        keys, totals, type_counts, _ = self._context_statistics
        probabilities = np.full(events.shape[1], self.unseen_probability)
        for order_events, order_contexts in zip(events, contexts, strict=True):
            indices = find_hashes(keys, order_contexts)
            seen = np.flatnonzero(indices < len(keys))
            indices = indices[seen]
            counts, weights = self.get_counts(order_events[seen]), type_counts[indices]
            smoothed_counts = counts + weights * probabilities[seen]
            probabilities[seen] = smoothed_counts / (totals[indices] + weights)
        return np.asarray(-np.log(probabilities))

    @cached_property
    def _context_statistics(self) -> tuple[HashArray, FloatArray, FloatArray, FloatArray]:
        """The sorted contexts, with their total count, distinct symbols and maximum count."""
        keys, inverse = np.unique(self.contexts, return_inverse=True)
        totals = sum_by_group(inverse, self.counts, len(keys))
        type_counts = sum_by_group(inverse, np.minimum(self.counts, 1.0), len(keys))
        max_counts = np.zeros(len(keys) + 1)  # The last entry is for unseen contexts.
        np.maximum.at(max_counts, inverse, self.counts)
        return keys, totals, np.maximum(type_counts, 1.0), max_counts

    @cached_property
    def _padded_counts(self) -> FloatArray:
        return np.append(self.counts, 0.0)
