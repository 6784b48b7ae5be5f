"""The one loop that scores a stream, for `score`, `evaluate`, `scan`, `watch` and a cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import polars as pl

from keenwatch.arrays import IndexArray
from keenwatch.detector.batching import rebatch_rows
from keenwatch.detector.bursts import BurstCounts
from keenwatch.detector.model import Model
from keenwatch.protocols import EventType, Workers

T = TypeVar("T")


class TransformChain:
    """An event type's stream transforms, with their `states` by key."""

    def __init__(self, event_type: EventType) -> None:
        self._event_type = event_type
        self.states = {transform.key: pl.DataFrame() for transform in event_type.transforms}

    def transform_frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the items of conformed `frames`, in batches of bounded cost."""
        for rows in rebatch_rows(self._event_type, frames):
            for transform in self._event_type.transforms:
                rows, self.states[transform.key] = transform.transform(
                    rows, self.states[transform.key]
                )
            yield rows


@dataclass(frozen=True)
class ScoringTask(Generic[T]):
    """Scores a batch and reduces it with `summarize`, which must be picklable for a cluster."""

    model: Model
    rate: float
    summarize: Callable[[pl.DataFrame], T]

    def __call__(self, rows: pl.DataFrame) -> T:
        return self.summarize(self.model.assign_cells(self.model.score_rows(rows, self.rate)))

    def raise_bursts(
        self, counts: BurstCounts, rows: pl.DataFrame, indices: IndexArray, item_count: int
    ) -> pl.DataFrame:
        """Apply `BurstCounts.raise_scores`. Call it for each batch's result, in input order."""
        if self.model.bursts is None:
            return rows
        threshold, config = self.model.compute_threshold(self.rate), self.model.config.bursts
        return counts.raise_scores(rows, indices, item_count, self.model.bursts, threshold, config)


def score_frames(
    task: ScoringTask[T], chain: TransformChain, frames: Iterable[pl.DataFrame], workers: Workers
) -> Iterator[T]:
    """Yield the result of `task` for each batch of the conformed `frames`, in order."""
    return workers.map_ordered(task, chain.transform_frames(frames))
