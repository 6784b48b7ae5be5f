"""The stored state of a detector, and its validation."""

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.detector.columns import FIT, FUSION, IS_NORMAL, Replay, Scored
from keenwatch.detector.model import Model
from keenwatch.items import Column
from keenwatch.protocols import Baseline
from keenwatch.records import Record


class DetectorState(Record):
    """The model that scores, and what is needed to continue training it."""

    model: Model = field(name="model")
    seed: int = field(name="seed")
    #: Scoring never decodes it.
    replay_buffer: pl.LazyFrame = field(name="replay_buffer", default=pl.LazyFrame())
    block_count: int = field(name="block_count", default=0)
    #: The last block whose normal items the pool has learned.
    last_pool_block: int = field(name="last_pool_block", default=0)
    label_counts: dict[str, int] = field(name="label_counts", default={})  # All items learned.
    time_span: tuple[float, float] | None = field(name="time_span", default=None)

    @property
    def baseline(self) -> Baseline:
        fitted, held_out = (
            self.replay_buffer.filter(IS_NORMAL, Replay.role.col == role) for role in (FIT, FUSION)
        )
        return Baseline(self.model.scoring_members, fitted, held_out)

    def count_labels(self) -> dict[str, int]:
        """Return `label_counts`, and for each other label the entities that have it."""
        return self.model.entity_labels.count_entities() | self.label_counts

    def validate(self) -> None:
        """Raise an exception unless the records fit each other, by scoring one probe item.

        Each record has validated its own arrays. A checksum only shows that a file is as written.
        """
        model = self.model
        probe = model.event_type.create_probe_row()
        features = model.event_type.extract_features(probe)
        with np.errstate(all="ignore"):
            model.compute_member_scores(features, model.compute_support(features), all_members=True)
            scores = model.score_rows(probe, model.resolve_rate())[Scored.score]
            for region in model.classifier.regions.values() if model.classifier else ():
                region.compute_distances(features.embedding)
        self.require(scores.is_finite().all())
        stored = self.replay_buffer.select(probe.columns).collect_schema()
        self.require(stored == next(iter(model.event_type.compact_batches([probe]))).schema)


def create_state(model: Model, seed: int) -> DetectorState:
    """Return a state that has learned nothing. With a prior, it can already score and be stored."""
    columns = {str(c): c.dtype for c in vars(Replay).values() if isinstance(c, Column)}
    return DetectorState(model, seed, pl.LazyFrame(schema=model.event_type.schema | columns))
