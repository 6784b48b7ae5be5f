"""The base class of entity types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array, HashArray
from keenwatch.event_types.base import BaseEventType
from keenwatch.event_types.entity.key_table import MAX_DISTINCT_VALUES
from keenwatch.event_types.entity.known_peers import KnownPeerMember
from keenwatch.event_types.entity.tracker import Tracker
from keenwatch.event_types.explanation import BaseExplainer
from keenwatch.items import COMMON_ORIGIN, PRIOR, Batch
from keenwatch.kernels.hashing import hash_distinct_strings, hash_strings
from keenwatch.protocols import Baseline, Explainer, PoolMember
from keenwatch.text import MAX_TIMESTAMP_SECONDS

MAX_NAME_CHARACTERS = 253  # Of a domain name. A longer address or name is cut.
_BEHAVIOUR_DISTANCE = 100.0  # In the embedding, so that a label never names another behaviour.

#: The columns of every entity item. `source`, `item` and `line` are those of its latest record.
ENTITY_SCHEMA: dict[str, pl.DataType] = COMMON_ORIGIN | {
    "src": pl.String(),
    "origin": pl.Float64(),  # The time of the record that started the entity.
    "first_time": pl.Float64(),  # `time` is the end of its latest activity.
    "count": pl.Float64(),  # Of its records.
    "behaviour": pl.String(),  # The one with the strongest evidence.
    PRIOR: pl.Float64(),  # That evidence.
}


@dataclass(frozen=True)
class EntityFeatures:
    embedding: Float32Array  # In units within which two items show the same implant.
    peers: HashArray  # Of the destinations or domains.

    def __len__(self) -> int:
        return len(self.peers)


class EntityEventType(BaseEventType):
    """An event type whose item summarises the records of one entity so far.

    Its features have a known direction, so it has a prior score and needs no baseline.
    `conform_batch` returns records, which its tracker turns into items.
    """

    record_kinds: ClassVar[tuple[str, ...]] = ()
    has_prior: ClassVar[bool] = True
    is_entity: ClassVar[bool] = True
    members: ClassVar[Sequence[PoolMember]] = (KnownPeerMember(),)
    peer_column: ClassVar[str]  # The entity column that names the remote side.
    item_noun: ClassVar[str]
    record_noun: ClassVar[str]

    @classmethod
    def from_batch(cls, batch: Batch) -> Self | None:
        return cls(batch.sensor) if cls.accepts_batch(batch) else None

    @classmethod
    def accepts_batch(cls, batch: Batch) -> bool:
        raise NotImplementedError

    def create_tracker(self, local_networks: Sequence[str]) -> Tracker:
        raise NotImplementedError

    def list_unused_columns(self, batch: Batch) -> list[str]:
        return []

    def summarize_examples(self, rows: pl.DataFrame) -> Mapping[str, pl.Series]:
        return {f"{self.record_noun.capitalize()}s": rows["count"].cast(pl.Int64)}

    def build_embedding(self) -> list[pl.Expr]:
        """Return the columns by which a label recognises a behaviour on any host and address."""
        raise NotImplementedError

    def extract_features(self, rows: pl.DataFrame) -> EntityFeatures:
        columns = (c.cast(pl.Float32).alias(str(i)) for i, c in enumerate(self.build_embedding()))
        numbers = np.nan_to_num(rows.select(columns).to_numpy(), posinf=0, neginf=0)
        behaviours = hash_strings(rows["behaviour"]) % np.uint64(251) * _BEHAVIOUR_DISTANCE
        embedding = np.column_stack([numbers, behaviours]).astype(np.float32, order="C")
        return EntityFeatures(embedding, hash_distinct_strings(rows[self.peer_column]))

    def create_explainer(self, baseline: Baseline) -> Explainer:
        return _EntityExplainer(baseline, self)

    @classmethod
    def explain_item(cls, item: Mapping[str, Any]) -> list[str]:
        """Return what was measured, the strongest evidence first."""
        raise NotImplementedError


class _EntityExplainer(BaseExplainer):
    def __init__(self, baseline: Baseline, event_type: EntityEventType) -> None:
        super().__init__(baseline)
        self._event_type = event_type

    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        event_type = self._event_type
        reasons = [event_type.explain_item(item) for item in rows.iter_rows(named=True)]
        if member := self.baseline.members.get(KnownPeerMember.get_key()):
            is_new = member.score_samples(event_type.extract_features(rows))["novelty"] > 0
            for index in np.flatnonzero(
                is_new & rows[event_type.peer_column].is_not_null().to_numpy()
            ):
                reasons[index].append("it is not among the peers that the model has learned")
        return reasons


def select_strongest(evidence: Mapping[str, pl.Expr]) -> list[pl.Expr]:
    """Return `behaviour` and `PRIOR`, given the evidence for each behaviour or null."""
    scores = pl.concat_arr(score.fill_null(-np.inf).cast(pl.Float64) for score in evidence.values())
    names = pl.lit(pl.Series(list(evidence))).gather(scores.arr.arg_max())
    return [names.alias("behaviour"), scores.arr.max().clip(0).alias(PRIOR)]


def has_valid_time() -> pl.Expr:
    return pl.col("time").is_between(0, MAX_TIMESTAMP_SECONDS)


def rate_prevalence() -> pl.Expr:
    """Return the evidence against a peer that many hosts use. An implant may be on a few."""
    return (2.2 * (pl.col("host_count") / 2).log10()).clip(0)


def describe_prevalence(item: Mapping[str, Any], verb: str) -> str:
    if (count := round(item["host_count"])) <= 1:
        return f"no other host had {verb} it"
    return f"{count}{' or more' * (count >= MAX_DISTINCT_VALUES)} hosts had {verb} it"
