"""Streaming accumulation of scores and confusion counts."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl

from keenwatch.arrays import FloatArray
from keenwatch.detector.columns import Replay
from keenwatch.detector.labels import validate_labels
from keenwatch.items import NORMAL


class MetricsAccumulator:
    def __init__(self) -> None:
        self.confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)  # Label, verdict.
        self.unlabelled_count = 0  # These items count as normal.
        self._normal_scores = [np.empty(0)]
        self._attack_scores = [np.empty(0)]

    def __len__(self) -> int:
        return sum(verdicts.total() for verdicts in self.confusion.values())

    def add_rows(self, rows: pl.DataFrame) -> None:
        """Add scored rows whose labels have been normalised."""
        for label, verdict, count in rows.group_by("label", "verdict").len().iter_rows():
            self.confusion[label][verdict] += count
        validate_labels(self.confusion, rows["source"][-1])
        self.unlabelled_count += int(rows[Replay.presumed].sum())
        scores, is_normal = rows["score"].to_numpy(), (rows["label"] == NORMAL).to_numpy()
        self._normal_scores.append(scores[is_normal])
        self._attack_scores.append(scores[~is_normal])

    def get_sorted_scores(self) -> tuple[FloatArray, FloatArray]:
        """Return the scores of normal items and of attacks, each in ascending order."""
        return np.sort(np.concatenate(self._normal_scores)), np.sort(
            np.concatenate(self._attack_scores)
        )
