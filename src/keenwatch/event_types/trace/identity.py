"""The pool member that scores who ran what: program, parent, user and outcome."""

from typing import Self

import numpy as np
import polars as pl
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, HashArray
from keenwatch.event_types.trace.features import TraceFeatures, extend_contexts
from keenwatch.kernels.hashing import NULL_HASH, combine_hashes, hash_string, hash_strings
from keenwatch.learners.ngrams import NGramCounts
from keenwatch.protocols import TrainingData
from keenwatch.records import Record

#: Each column, and the column that it is conditioned on.
IDENTITY_PAIRS = (("program", "parent"), ("user", "program"), ("outcome", "program"))


class IdentityMember(Record, tag="trace.identity"):
    """It gives no score for logs that name no programs, users or outcomes."""

    seen_weight: float = 0.01  # A rare program is routine once seen. A first time is evidence.
    counts: NGramCounts = field(name="counts", default=NGramCounts())

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        events, contexts = build_identity_events(data.new_rows)
        is_defined = contexts != NULL_HASH
        added = events[is_defined], contexts[is_defined], np.ones(is_defined.sum())
        return replace(self, counts=self.counts.add(*added, data.decay))

    def score_samples(self, features: TraceFeatures) -> dict[str, AnyArray]:
        if not len(self.counts.events):
            return {}
        events, contexts = build_identity_events(features.rows)
        is_new = ((self.counts.get_counts(events) == 0) & (contexts != NULL_HASH)).any(axis=0)
        surprisal = self.counts.compute_surprisal(events, contexts)
        surprisal *= np.where(is_new, 1, self.seen_weight)
        return {"surprisal": surprisal.reshape(-1, len(features)).max(axis=0)}


def build_identity_events(rows: pl.DataFrame) -> tuple[HashArray, HashArray]:
    """Return event and context keys of shape (2, pair_count * trace_count).

    The first row is unconditional, and the second is conditioned as in `IDENTITY_PAIRS`.
    """
    symbols, contexts = [], []
    for column, condition in IDENTITY_PAIRS:
        symbols.append(hash_strings(rows[column]))
        unconditional = np.where(symbols[-1] != NULL_HASH, hash_string(column), NULL_HASH)
        contexts.append(
            [unconditional, extend_contexts(unconditional, hash_strings(rows[condition]))]
        )
    return combine_hashes(np.hstack(contexts), np.concatenate(symbols)), np.hstack(contexts)
