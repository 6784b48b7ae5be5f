"""The pool member that compares a trace's set of calls with the nearest normal trace's."""

from typing import Self, cast

import numpy as np
import polars as pl
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, HashArray, IndexArray
from keenwatch.event_types.trace.features import TraceFeatures
from keenwatch.items import MAX_SEGMENT_CALLS
from keenwatch.learners.neighbours import SetIndex
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class NeighbourMember(Record, tag="trace.neighbours"):
    max_sets: int = 2000
    max_prefixed_traces: int = 40
    index: SetIndex = field(name="index", default=SetIndex())

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        rows = data.replay_rows[rng.permutation(len(data.replay_rows))[: 2 * self.max_sets]]
        # The last segment of a long process can end anywhere, so add prefixes of full segments.
        calls = pl.col("calls").list
        full = rows.filter(calls.len() >= MAX_SEGMENT_CALLS)[: self.max_prefixed_traces]
        rows = pl.concat([*(full.with_columns(calls.head(3**power)) for power in range(8)), rows])
        features = cast("TraceFeatures", data.event_type.extract_features(rows))
        return replace(self, index=SetIndex.fit(*_build_call_sets(features), limit=self.max_sets))

    def score_samples(self, features: TraceFeatures) -> dict[str, AnyArray]:
        return {"distance": self.index.compute_distances(*_build_call_sets(features))}


def _build_call_sets(features: TraceFeatures) -> tuple[HashArray, IndexArray, HashArray]:
    keys, _, sets = features.group_windows(features.windows[:, -1])
    return keys[sets.ids], sets.offsets, features.programs
