"""The pool member that tells new destinations and domains from learned ones."""

from typing import Any, Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, FloatArray, HashArray
from keenwatch.kernels.hashing import find_hashes
from keenwatch.protocols import TrainingData
from keenwatch.records import Record


class KnownPeerMember(Record, tag="entity.known_peers"):
    max_peers: int = 100_000
    min_weight: float = 0.1  # A peer whose decayed count is below this is new again.
    max_score: float = 1.5
    peers: HashArray = field(name="peers", default=np.empty(0, np.uint64))  # Sorted.
    weights: FloatArray = field(name="weights", default=np.empty(0))
    #: The peers in the later half of each block, and those of them that were new. Both decay.
    active_count: float = field(name="active_count", default=0.0)
    new_count: float = field(name="new_count", default=0.0)

    def __post_init__(self) -> None:
        self.require(self.peers.shape == self.weights.shape == (self.peers.size,))

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        features: Any = data.event_type.extract_features(data.new_rows)
        peers, indices = np.unique(np.append(self.peers, features.peers), return_inverse=True)
        weights = np.bincount(indices, np.append(self.weights * data.decay, np.ones(len(features))))
        kept = np.sort(np.argsort(-weights, kind="stable")[: self.max_peers])
        kept = kept[weights[kept] >= self.min_weight]
        times = data.new_rows["time"].fill_null(0).to_numpy()
        is_late = times > np.median(times)
        active = np.unique(features.peers[is_late])
        new = np.setdiff1d(active, np.append(self.peers, features.peers[~is_late]))
        return replace(
            self,
            peers=peers[kept],
            weights=weights[kept],
            active_count=self.active_count * data.decay + len(active),
            new_count=self.new_count * data.decay + len(new),
        )

    def score_samples(self, features: Any) -> dict[str, AnyArray]:
        """A new peer scores -log10 of the share of peers that are new at this site."""
        is_new = find_hashes(self.peers, features.peers) == len(self.peers)
        score = np.log10((self.active_count + 2) / (self.new_count + 1))
        return {"novelty": is_new * min(score, self.max_score)}
