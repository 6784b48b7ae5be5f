"""Cosine distance from a set of keys to its nearest neighbour among indexed sets."""

from typing import Self

import numpy as np
from msgspec import field

from keenwatch.arrays import FloatArray, HashArray, IndexArray, is_in_range
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import find_hashes
from keenwatch.records import Record


class SetIndex(Record):
    """An inverted index of sets. A query is compared within its family, if that is indexed."""

    keys: HashArray = field(name="keys", default=np.empty(0, np.uint64))  # Sorted.
    #: The start of each key's postings: the ids of its sets. An unknown key has an empty range.
    offsets: IndexArray = field(name="offsets", default=np.zeros(2, np.int64))
    postings: IndexArray = field(name="postings", default=np.empty(0, np.int64))
    sizes: IndexArray = field(name="sizes", default=np.empty(0, np.int64))
    families: HashArray = field(name="families", default=np.empty(0, np.uint64))

    def __post_init__(self) -> None:
        self.require(
            self.offsets.shape == (len(self.keys) + 2,),
            self.families.shape == self.sizes.shape == (len(self.sizes),),
            is_in_range(self.offsets, 0, len(self.postings) + 1),
            is_in_range(self.postings, 0, len(self.sizes)),
        )

    @classmethod
    def fit(cls, keys: HashArray, offsets: IndexArray, families: HashArray, limit: int) -> Self:
        """Index the first `limit` distinct sets. Set `i` is `keys[offsets[i] : offsets[i + 1]]`."""
        sizes = np.diff(offsets)
        set_ids = np.repeat(np.arange(len(sizes)), sizes)
        signatures = families.copy()
        np.add.at(signatures, set_ids, keys)
        kept = np.sort(np.unique(signatures, return_index=True)[1])[:limit]

        is_kept = np.isin(set_ids, kept)
        unique_keys, key_ids, counts = np.unique(
            keys[is_kept], return_inverse=True, return_counts=True
        )
        postings = np.searchsorted(kept, set_ids[is_kept])[np.argsort(key_ids, kind="stable")]
        posting_offsets = np.cumsum(np.concatenate([[0], counts, [0]]))
        return cls(unique_keys, posting_offsets, postings, sizes[kept], families[kept])

    def compute_distances(
        self, keys: HashArray, offsets: IndexArray, families: HashArray
    ) -> FloatArray:
        """Return each set's cosine distance to the nearest set. Arguments are as in `fit`."""
        key_ids = find_hashes(self.keys, keys)
        known_families = np.where(np.isin(families, self.families), families, np.uint64(0))
        return _compute_distances(
            key_ids, offsets, known_families, self.offsets, self.postings, self.sizes, self.families
        )


@compile_kernel
def _compute_distances(
    key_ids: IndexArray,
    offsets: IndexArray,
    families: HashArray,
    posting_offsets: IndexArray,
    postings: IndexArray,
    sizes: IndexArray,
    indexed_families: HashArray,
) -> FloatArray:
    distances = np.ones(len(families))
    overlaps = np.zeros(len(sizes), np.int64)
    for query, family in enumerate(families):
        overlaps[:] = 0
        for key in key_ids[offsets[query] : offsets[query + 1]]:
            for posting in range(posting_offsets[key], posting_offsets[key + 1]):
                overlaps[postings[posting]] += 1
        best = 0.0
        for set_id, size in enumerate(sizes):
            if overlaps[set_id] and (family == 0 or family == indexed_families[set_id]):
                best = max(best, overlaps[set_id] ** 2 / size)
        distances[query] -= np.sqrt(best / max(offsets[query + 1] - offsets[query], 1))
    return distances
