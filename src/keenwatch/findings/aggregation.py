"""Aggregates alerts into findings. Python code runs for each finding, never for each alert."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import AnyArray, IndexArray
from keenwatch.detector.columns import Scored
from keenwatch.detector.entity_labels import hash_entities
from keenwatch.event_types.base import MAX_NAMED_VALUES
from keenwatch.event_types.explanation import describe_anonymous_rows
from keenwatch.findings import sessionization
from keenwatch.items import Column
from keenwatch.kernels.hashing import combine_hashes, hash_string, hash_strings
from keenwatch.protocols import EventType, Explainer
from keenwatch.records import Record
from keenwatch.store.findings import Finding
from keenwatch.store.samples import compute_digest, encode_items

EXAMPLE_COUNT = 3
DISTINCT_SAMPLE_FACTOR = 5  # Among so many samples' worth of alerts, every behaviour is kept.
BURST_REASON = "it is one of a burst of near-identical items, far larger than any learned"
UNTIMED_ITEM_SECONDS = 0.01  # The assumed time between items in a log without times.


class Alert:
    """Columns of an alert, beside those of its item and of `Scored`."""

    position = Column("_position", pl.Int64)  # Among all items.
    behaviour = Column("_behaviour", pl.String)
    novelty = Column("_novelty", pl.Int64)
    number = Column("_number", pl.Int64)  # Of its finding.
    index = Column("_index", pl.Int64)  # Within its finding.
    fixed_keys = Column("_fixed_keys", pl.Int64)
    slot = Column("_slot", pl.Int64)  # In its finding's sample.
    #: Its line if it has no time. This name and `Scored.verdict` are part of a finding's id.
    untimed_line = Column("_line", pl.Int64)


class AggregatorState(Record):
    slots: dict[str, AnyArray] = field(name="slots")
    rate_limiter: dict[str, AnyArray] = field(name="rate_limiter")
    item_count: int = field(name="item_count")
    finding_numbers: dict[str, int] = field(name="finding_numbers")  # By id.


class Aggregator:
    """Holds the findings that can still grow, and the changes since `clear_changes`."""

    def __init__(self, event_type: EventType, detector: str = "") -> None:
        self._detector = detector
        self._event_type, self._entity = event_type, event_type.keys.entity_names
        self._slots = np.zeros(sessionization.SLOT_COUNT, sessionization.SLOT)
        self._rate_limiter = np.zeros(1, sessionization.RATE_LIMITER)
        self._item_count = 0
        self._active: dict[int, Finding] = {}  # By number.
        self.changed_findings: dict[str, Finding] = {}
        self.changed_samples: dict[tuple[str, int], str] = {}  # By finding id and slot.

    @property
    def active_ids(self) -> list[str]:
        return [finding.id for finding in self._active.values()]

    def add_alerts(
        self, alerts: pl.DataFrame, item_count: int, threshold: float, explainer: Explainer
    ) -> pl.Series:
        """Add the `alerts` among the next `item_count` items, and return their findings' ids.

        `Alert.position` is relative.
        """
        offset, self._item_count = self._item_count, self._item_count + item_count
        if alerts.is_empty():
            return pl.Series(dtype=pl.String)
        alerts = alerts.with_columns(
            Alert.position.assign(Alert.position.col.cast(pl.Int64) + offset),
            Alert.behaviour.assign(
                describe_anonymous_rows(alerts, self._event_type.keys, explainer)
            ),
        )
        records = self._build_records(alerts)
        assignments = sessionization.assign_alerts(records, self._slots, self._rate_limiter)
        numbers, indices, fixed_keys = assignments.T
        alerts = alerts.with_columns(
            Alert.number.assign(numbers),
            Alert.index.assign(indices),
            Alert.fixed_keys.assign(fixed_keys),
            Alert.novelty.assign(explainer.rate_novelty(alerts)),
            Alert.slot.assign(self._assign_slots(alerts, indices)),
        )
        self._open_findings(alerts.filter(Alert.index.col == 0), threshold)
        self._update_findings(alerts)
        sampled = alerts.filter(Alert.slot.col >= 0).unique([Alert.number, Alert.slot], keep="last")
        items = sampled.select(Alert.number, Alert.slot, encode_items(self._event_type.schema))
        for number, slot, item in items.iter_rows():
            self.changed_samples[self._active[number].id, slot] = item
        self._update_examples(alerts, explainer)
        ids = {number: self._active[number].id for number in alerts[Alert.number].unique()}
        self._drop_inactive()
        return alerts[Alert.number].replace_strict(ids)

    def close_findings(self, ids: Collection[str]) -> None:
        """Make later alerts of these findings open new ones."""
        numbers = [number for number, finding in self._active.items() if finding.id in ids]
        self._slots["count"][np.isin(self._slots["number"], numbers)] = 0
        self._drop_inactive()

    def clear_changes(self) -> None:
        self.changed_findings, self.changed_samples = {}, {}

    def export_state(self) -> AggregatorState:
        slots, limiter = (
            {name: records[name] for name in records.dtype.names or ()}
            for records in (self._slots[: self._rate_limiter["opened"][0]], self._rate_limiter)
        )
        numbers = {finding.id: number for number, finding in self._active.items()}
        return AggregatorState(slots, limiter, self._item_count, numbers)

    def restore_state(self, state: AggregatorState, findings: Iterable[Finding]) -> None:
        """Continue from `export_state`, given those of its findings that are still stored."""
        for records, arrays in (
            (self._slots, state.slots),
            (self._rate_limiter, state.rate_limiter),
        ):
            for name in records.dtype.names or ():
                records[name][: len(arrays[name])] = arrays[name]
        self._item_count = state.item_count
        self._active = {state.finding_numbers[finding.id]: finding for finding in findings}
        self._slots["count"][~np.isin(self._slots["number"], list(self._active))] = 0

    def _assign_slots(self, alerts: pl.DataFrame, indices: IndexArray) -> IndexArray:
        """Return each alert's slot in its finding's sample, or -1.

        Repeats of a behaviour share a slot, so that they displace no other behaviour.
        """
        size = self._event_type.finding_sample_size
        if self._event_type.keys.behaviour:
            hashes = (hash_entities(alerts, self._event_type) >> np.uint64(1)).astype(np.int64)
            return np.where(indices < DISTINCT_SAMPLE_FACTOR * size, hashes, hashes % size)
        slots = _assign_reservoir_slots(indices, size)
        return np.where(slots < size, slots, -1)

    def _build_records(self, alerts: pl.DataFrame) -> AnyArray:
        """An anonymous alert's third key is its behaviour. A missing entity value hashes as ""."""
        is_named, flags = Alert.behaviour.col.is_null(), self._event_type.get_alert_flags()
        keys: list[pl.Expr] = [pl.col(name).cast(pl.String).fill_null("") for name in self._entity]
        if self._event_type.keys.behaviour:  # Its findings never merge by a shared column.
            keys = [pl.concat_str(keys, separator="\t")]
        keys += [pl.lit(None, pl.String)] * (3 - len(keys))
        columns = self._event_type.add_entity_columns(alerts).select(
            verdict=Scored.verdict.col,
            key0=pl.when(is_named).then(keys[0]),
            key1=pl.when(is_named).then(keys[1]),
            key2=pl.when(is_named).then(keys[2]).otherwise(Alert.behaviour.col),
            time=pl.col("time").fill_null(Alert.position.col * UNTIMED_ITEM_SECONDS),
            position=Alert.position.col,
            **{name: is_named & flag for name, flag in flags.items()},
        )
        records = np.empty(len(alerts), sessionization.ALERT)
        for column in columns:
            records[column.name] = hash_strings(column) if column.dtype == pl.String else column
        return records

    def _open_findings(self, alerts: pl.DataFrame, threshold: float) -> None:
        """A finding's id is a digest of its first alert's content, wherever the log is stored."""
        event_type, content = self._event_type, list_content_columns(self._event_type)
        alerts = alerts.with_columns(
            Alert.untimed_line.assign(pl.when(pl.col("time").is_null()).then("line"))
        )
        texts = alerts.select(encode_items([*content, Scored.verdict, Alert.untimed_line]))
        rows = event_type.add_entity_columns(alerts).select(
            Alert.number, Scored.verdict, Alert.behaviour, "source", "line", pl.struct(self._entity)
        )
        for text, row in zip(texts.to_series(), rows.iter_rows(), strict=True):
            number, verdict, behaviour, source, line, entity = row
            self._active[number] = Finding(
                id=compute_digest(text),
                kind=event_type.get_key(),
                detector=self._detector,
                verdict=verdict,
                entity={} if behaviour else entity,
                threshold=threshold,
                behaviour=behaviour,
                source=source,
                line=line,
            )

    def _update_findings(self, alerts: pl.DataFrame) -> None:
        entities, limit = self._event_type.add_entity_columns(alerts), MAX_NAMED_VALUES + 1
        totals = entities.group_by(Alert.number, maintain_order=True).agg(
            pl.col(Alert.index, Alert.fixed_keys).last(),
            pl.col(Scored.score, Alert.novelty).max(),
            first_time=pl.col("time").min(),
            last_time=pl.col("time").max(),
            **{name: pl.col(name).unique(maintain_order=True).head(limit) for name in self._entity},
        )
        totals = totals.select(pl.exclude(self._entity), pl.struct(self._entity))
        for number, index, fixed_keys, score, novelty, *times, new_values in totals.iter_rows():
            finding = self._active[number]
            finding.novelty = max(finding.novelty, novelty)
            finding.entity_values = merge_entity_values([finding.entity_values, new_values])
            finding.count, finding.score = index + 1, max(finding.score, score)
            times = [t for t in (*times, finding.first_time, finding.last_time) if t is not None]
            finding.first_time, finding.last_time = (
                min(times, default=None),
                max(times, default=None),
            )
            finding.behaviour = finding.behaviour if fixed_keys else None
            finding.entity = {
                name: finding.entity[name]
                for bit, name in enumerate(self._entity)
                if fixed_keys >> bit & 1 and finding.entity.get(name) is not None
            }
            self.changed_findings[finding.id] = finding

    def _update_examples(self, alerts: pl.DataFrame, explainer: Explainer) -> None:
        """Use the highest scores, so that a false alarm does not represent an attack."""
        top = alerts.with_columns(Scored.score.col.round(4))
        if behaviour := self._event_type.keys.behaviour:
            top = top.unique([Alert.number, *behaviour], keep="first", maintain_order=True)
        top = top.filter((-Scored.score.col).rank("ordinal").over(Alert.number) <= EXAMPLE_COUNT)
        names = ("source", "item", "line", "time", *self._entity, *self._event_type.keys.details)
        candidates = self._event_type.add_entity_columns(top).select(
            Alert.number, pl.struct(*names, score=Scored.score.col)
        )
        new_maxima: dict[int, int] = {}
        for row, (number, example) in enumerate(candidates.iter_rows()):
            examples = self._active[number].examples
            if behaviour and any(all(e[n] == example[n] for n in behaviour) for e in examples):
                continue
            rank = sum(other["score"] >= example["score"] for other in examples)
            examples[rank:] = [example, *examples[rank:]][: EXAMPLE_COUNT - rank]
            if not rank:
                new_maxima[number] = row
        reasons = explainer.explain_rows(top[list(new_maxima.values())]) if new_maxima else []
        for (number, row), item_reasons in zip(new_maxima.items(), reasons, strict=True):
            is_burst = top[Scored.cell][row] is not None
            self._active[number].reasons = [BURST_REASON] * is_burst + item_reasons

    def _drop_inactive(self) -> None:
        numbers = self._slots["number"][self._slots["count"] > 0].tolist()
        self._active = {number: self._active[number] for number in numbers}


def list_content_columns(event_type: EventType) -> list[str]:
    """Return the columns that depend neither on where an item is stored nor on earlier items."""
    excluded = {"source", "item", "line", "label"}
    excluded.update(*(transform.output_schema for transform in event_type.transforms))
    return [name for name in event_type.schema if name not in excluded]


def merge_entity_values(parts: Sequence[Mapping[str, list[Any]]]) -> dict[str, list[Any]]:
    """Return the first distinct values of each column in several `Finding.entity_values`."""
    merged: dict[str, list[Any]] = {}
    for name, values in (pair for part in parts for pair in part.items()):
        merged[name] = list(dict.fromkeys(merged.get(name, []) + values))[: MAX_NAMED_VALUES + 1]
    return merged


def _assign_reservoir_slots(indices: IndexArray, size: int) -> IndexArray:
    """Reservoir sampling with draws that depend on the index alone. A slot from `size` is none."""
    hashes = combine_hashes(indices.astype(np.uint64), hash_string("sample"))
    draws = hashes % (indices + 1).astype(np.uint64)
    return np.where(indices < size, indices, draws.astype(np.int64))
