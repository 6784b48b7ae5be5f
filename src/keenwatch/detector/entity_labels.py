"""The labels of an event type with a prior score: by entity, and by behaviour.

A labelled channel is a single example, from which a classifier would generalise to every periodic
channel. So an attack label names only what lies within a fixed distance of it.
"""

from typing import Self

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import BoolArray, Float32Array, HashArray, IndexArray
from keenwatch.detector.config import PriorConfig
from keenwatch.items import NORMAL
from keenwatch.kernels.hashing import find_hashes, hash_distinct_strings
from keenwatch.learners import kmeans
from keenwatch.protocols import EventType
from keenwatch.records import Record


class LabelledEntities(Record):
    """The entities that one block gave one label."""

    block: int = field(name="block")
    label: str = field(name="label")
    entities: HashArray = field(name="entities")  # Sorted.
    prototypes: Float32Array = field(name="prototypes")  # None for `NORMAL`, which is local.


class EntityLabels(Record):
    """Labels never age, and a later one prevails."""

    entries: tuple[LabelledEntities, ...] = field(name="entries", default=())
    block_count: int = field(name="block_count", default=0)

    def add_block(self, rows: pl.DataFrame, event_type: EventType, config: PriorConfig) -> Self:
        added, block = [], self.block_count + 1
        for (label,), part in sorted(rows.partition_by("label", as_dict=True).items()):
            sample = part.gather_every(len(part) // config.max_prototypes + 1)
            points = event_type.extract_features(sample).embedding
            entities = np.unique(hash_entities(part, event_type))
            prototypes = points[:0] if label == NORMAL else np.unique(points, axis=0)
            added.append(LabelledEntities(block, str(label), entities, prototypes))
        return type(self)((*self.entries, *added), block)

    def remove_block(self, block: int) -> Self:
        return type(self)(tuple(e for e in self.entries if e.block != block), self.block_count)

    def count_entities(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for entry in self.entries:
            counts[entry.label] = counts.get(entry.label, 0) + len(entry.entities)
        return counts

    def match_entities(self, entities: HashArray) -> IndexArray:
        """Return the index of the latest entry that has each entity, or -1."""
        indices = np.full(len(entities), -1)
        for index, entry in enumerate(self.entries):
            indices[find_hashes(entry.entities, entities) < len(entry.entities)] = index
        return indices

    def match_behaviours(
        self, points: Float32Array, config: PriorConfig
    ) -> tuple[IndexArray, BoolArray]:
        """Return the index of the nearest attack's entry or -1, and whether it gives the name."""
        sizes = [len(entry.prototypes) for entry in self.entries]
        if not sum(sizes):
            return np.full(len(points), -1), np.zeros(len(points), bool)
        prototypes = np.vstack([entry.prototypes for entry in self.entries])
        nearest, _ = kmeans.find_nearest(points, prototypes)
        distances = np.square(points - prototypes[nearest]).sum(axis=1)
        indices = np.repeat(np.arange(len(sizes)), sizes)[nearest]
        return np.where(
            distances <= config.closest_radius, indices, -1
        ), distances <= config.name_radius


def hash_entities(rows: pl.DataFrame, event_type: EventType) -> HashArray:
    columns = (
        pl.col(name).cast(pl.String).fill_null("") for name in event_type.keys.behaviour_names
    )
    return hash_distinct_strings(rows.select(pl.concat_str(columns, separator="\t")).to_series())
