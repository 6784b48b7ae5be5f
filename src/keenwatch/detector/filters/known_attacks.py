"""Drops unlabelled items that match a known attack."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from keenwatch.detector.columns import Replay
from keenwatch.detector.state import DetectorState
from keenwatch.protocols import FilterDecision, FilterStage, Workers


class KnownAttackFilter:
    """The reason of each decision is the attack's label."""

    key: ClassVar[str] = "known_attack"
    stage: ClassVar[FilterStage] = "batch"

    def __init__(self, state: DetectorState) -> None:
        self._model = state.model

    def select_rows(
        self, rows: pl.DataFrame, rng: np.random.Generator, workers: Workers
    ) -> Iterator[FilterDecision]:
        model, classifier, config = self._model, self._model.classifier, self._model.config
        if not (model.pool.members and classifier):
            return
        offset = 0
        for batch in model.split_rows(rows):
            points = model.event_type.extract_features(batch).embedding
            support = classifier.compute_support(points, config.classifier).by_label
            is_certain = support[:, 0] <= 1 - config.filters.known_attack_support
            indices = np.flatnonzero(batch[Replay.presumed].to_numpy() & is_certain)
            labels = classifier.find_closest_attack(
                points[indices], support[indices], config.open_set
            )
            labels[~classifier.match_regions(points[indices], labels, config.open_set)] = 0
            for label in np.unique(labels[labels > 0]):
                matched = offset + indices[labels == label]
                yield FilterDecision(matched, "drop", classifier.labels[label])
            offset += len(batch)
