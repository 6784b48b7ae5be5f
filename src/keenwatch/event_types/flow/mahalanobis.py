"""The pool member that scores flows by their distance under one regularised Gaussian."""

from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.learners.gaussian import Gaussian
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class MahalanobisMember(Record, tag="flow.mahalanobis"):
    ridge: float = 0.01  # In the units of quantile scaling, where a column spans about 1.
    scaler: Scaler = field(name="scaler", default=Scaler())
    gaussian: Gaussian = field(name="gaussian", default=Gaussian(np.empty(0), np.empty((0, 0))))

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        features = FlowFeatures(data.replay_rows)
        scaler = features.fit_scaler(self.scaler)
        gaussian = Gaussian.fit(features.apply_scaler(scaler)[0], self.ridge)
        return replace(self, scaler=scaler, gaussian=gaussian)

    def score_samples(self, features: FlowFeatures) -> dict[str, AnyArray]:
        return {"distance": self.gaussian.compute_distances(features.apply_scaler(self.scaler)[0])}
