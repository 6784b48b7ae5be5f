"""The block member for traces: a hidden Markov model of one block's windows."""

from typing import Self, cast

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, HashArray
from keenwatch.detector.batching import rebatch_rows
from keenwatch.event_types.trace.features import TraceFeatures
from keenwatch.kernels.hashing import find_hashes
from keenwatch.learners.hmm import MarkovModel, fit_baum_welch
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class BlockHMM(Record, tag="trace.block_hmm"):
    state_count: int = 12
    max_windows: int = 10_000
    max_iterations: int = 20
    tolerance: float = 1e-3
    symbols: HashArray = field(name="symbols", default=np.empty(0, np.uint64))  # Sorted.
    hmm: MarkovModel = field(name="hmm", default=MarkovModel(np.ones(1), np.eye(1), np.eye(1)))

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        rows = next(rebatch_rows(data.event_type, [data.new_rows]))
        features = cast("TraceFeatures", data.event_type.extract_features(rows))
        sample = rng.permutation(len(features.windows))[: self.max_windows]
        symbols = np.unique(features.windows[sample])
        hmm = fit_baum_welch(
            find_hashes(symbols, features.windows[sample]),
            np.bincount(features.window_sets.ids)[sample].astype(np.float64),
            self.state_count,
            len(symbols),
            max_iter=self.max_iterations,
            tol=self.tolerance,
            rng=rng,
        )
        return replace(self, symbols=symbols, hmm=hmm)

    def score_samples(self, features: TraceFeatures) -> dict[str, AnyArray]:
        log_likelihood = self.hmm.compute_log_likelihood(
            find_hashes(self.symbols, features.windows)
        )
        return {"surprisal": features.average_windows(-log_likelihood)}
