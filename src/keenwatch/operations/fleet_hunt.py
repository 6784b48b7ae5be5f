"""The part of `hunt` that compares hosts: what a program does on few of those that run it."""

import math
from collections.abc import Iterator

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.config import PriorConfig
from keenwatch.detector.prior_training import DistinctItems
from keenwatch.event_types import find_prior_type
from keenwatch.event_types.explanation import BaseExplainer
from keenwatch.findings.aggregation import Aggregator, Alert
from keenwatch.items import UNKNOWN, Batch
from keenwatch.protocols import Baseline, EventType
from keenwatch.store.findings import Finding

MIN_HOSTS = 3


class _RarityExplainer(BaseExplainer):
    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        return [[reason] for reason in rows["reason"]]


class FleetHunt:
    def __init__(self) -> None:
        self._sensors: dict[str, tuple[EventType, DistinctItems]] = {}
        self._notes: list[str] = []

    def accepts_batch(self, batch: Batch) -> bool:
        """A sensor's other batches repeat the same records, so they are accepted and ignored."""
        if batch.sensor not in self._sensors and (event_type := find_prior_type(batch)):
            self._sensors[batch.sensor] = event_type, DistinctItems(event_type)
        return batch.sensor in self._sensors

    def add_batch(self, batch: Batch) -> None:
        event_type, items = self._sensors[batch.sensor]
        if batch.kind in event_type.record_kinds:
            items.add_rows(event_type.conform_batch(batch))

    def list_findings(self, min_score: float) -> Iterator[Finding]:
        """A finding counts the first and the last item of each behaviour."""
        explainer = _RarityExplainer(Baseline({}, pl.LazyFrame(), pl.LazyFrame()))
        for sensor, (event_type, items) in self._sensors.items():
            rows = items.collect_rows()
            if rows.is_empty() or rows[event_type.keys.source].n_unique() < MIN_HOSTS:
                self._notes.append(
                    f"The {event_type.item_noun}s ({sensor}) are from under {MIN_HOSTS} hosts, "
                    "so none is rare. `keenwatch learn` gives them a baseline."
                )
            elif (rarity := event_type.rate_rarity(rows)) is not None:
                alerts = rows.hstack(rarity).filter(pl.col("score") >= min_score)
                alerts = alerts.with_row_index(Alert.position).with_columns(
                    Scored.score.assign(pl.col("score")),
                    Scored.verdict.assign(UNKNOWN),
                    Scored.cell.assign(None),
                )
                aggregator, threshold = (
                    Aggregator(event_type),
                    -math.log10(PriorConfig().alert_rate),
                )
                aggregator.add_alerts(alerts.drop("score"), len(rows), threshold, explainer)
                yield from aggregator.changed_findings.values()

    def list_notes(self) -> list[str]:
        return self._notes
