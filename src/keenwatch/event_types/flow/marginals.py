"""The pool member that scores each flow by its most surprising single value."""

from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class MarginalMember(Record, tag="flow.marginals"):
    scaler: Scaler = field(name="scaler", default=Scaler())

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        return replace(self, scaler=FlowFeatures(data.replay_rows).fit_scaler(self.scaler))

    def score_samples(self, features: FlowFeatures) -> dict[str, AnyArray]:
        """Return `unseen_surprisal` separately, because numeric outliers reach the same surprisal.

        It is 0 unless a category is as rare as one that the baseline lacks, such as a new protocol.
        """
        surprisal = features.apply_scaler(self.scaler)[1]
        unseen = np.zeros(len(features), np.float32)
        categories = surprisal.T[features.numbers.shape[1] :]
        for values, encoder in zip(categories, self.scaler.encoders, strict=True):
            np.maximum(unseen, values * (values >= encoder.surprisal[-1]), out=unseen)
        return {"max_surprisal": surprisal.max(axis=1), "unseen_surprisal": unseen}
