"""The block member for flows: online k-means on one block, in that block's own scaling."""

from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, Float32Array
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.learners import kmeans
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class BlockKMeans(Record, tag="flow.block_kmeans"):
    max_clusters: int = 32
    flows_per_cluster: int = 10
    scaler: Scaler = field(name="scaler", default=Scaler())
    centroids: Float32Array = field(name="centroids", default=np.empty((0, 0), np.float32))

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        features = FlowFeatures(data.new_rows)
        scaler = features.fit_scaler(self.scaler)
        count = min(self.max_clusters, -(-len(features) // self.flows_per_cluster))
        centroids = kmeans.fit_online(features.apply_scaler(scaler)[0], count, rng, passes=1)
        return replace(self, scaler=scaler, centroids=centroids.astype(np.float32))

    def score_samples(self, features: FlowFeatures) -> dict[str, AnyArray]:
        points, _ = features.apply_scaler(self.scaler)
        return {"distance": kmeans.find_nearest(points, self.centroids)[1]}
