"""The training filter that holds out items matching an open finding or a suppression."""

import math
import sqlite3
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from keenwatch.detector.budget import SESSION_GAP_SECONDS, STRONG_SCORE_MARGIN
from keenwatch.detector.columns import Replay, Scored
from keenwatch.detector.state import DetectorState
from keenwatch.event_types.explanation import describe_anonymous_rows
from keenwatch.items import NORMAL, UNKNOWN
from keenwatch.protocols import FilterDecision, FilterStage, Workers
from keenwatch.store import findings, labels, suppressions
from keenwatch.store.directory import ModelDirectory
from keenwatch.triage.suppression_rules import match_rules

OPEN_FINDING, SUPPRESSION = "open_finding", "suppression"
MIN_FALSE_FINDING_ALERTS = 10  # A false finding may have this many, however small the budget.


class QuarantineFilter:
    """Most findings are false alarms, and form the tail on which thresholds are set.

    Dropping them would lower the thresholds with every block. So the items of a finding that is as
    small and as weak as a false alarm train nothing, but may calibrate.
    """

    key: ClassVar[str] = "quarantine"
    stage: ClassVar[FilterStage] = "batch"

    def __init__(self, state: DetectorState, detector: str, directory: ModelDirectory) -> None:
        self._model, self._event_type = state.model, state.model.event_type
        self._explainer = self._event_type.create_explainer(state.baseline)
        event_class = type(self._event_type)
        with directory.open_transaction() as db:
            self._rules = suppressions.list_active(db)
            summaries = findings.load_summaries(db, event_class)
            if attacks := _find_rolled_back_attacks(db):
                closed = findings.load_summaries(db, event_class, findings.LABELLED)
                names = pl.col("id").replace_strict(attacks, default=None, return_dtype=pl.String)
                summaries.extend(closed.with_columns(verdict=names).drop_nulls("verdict"))
        # At a threshold of 0, every item alerted.
        summaries = summaries.filter(pl.col("threshold") > 0, detector=detector)
        calibration = self._model.calibration
        max_score = (
            STRONG_SCORE_MARGIN - math.log10(calibration.finest_rate) if calibration else 0.0
        )
        block_alerts = (
            self._model.resolve_rate() * state.label_counts.get(NORMAL, 0) / state.block_count
        )
        self._findings = summaries.sort("first_time").with_columns(
            pl.col("first_time", "last_time").fill_null(0.0),
            is_timed=pl.col("first_time").is_not_null(),
            is_weak=(pl.col("verdict") == UNKNOWN)
            & (pl.col("score") <= max_score)
            & (pl.col("count") <= max(MIN_FALSE_FINDING_ALERTS, block_alerts)),
        )
        # The items of a burst alert by their number, each with a score below the threshold.
        threshold, burst_score = (
            pl.col("threshold"),
            -math.log10(self._model.config.bursts.max_p_value),
        )
        self._findings = self._findings.with_columns(
            pl.when("is_weak").then(threshold).otherwise(threshold.clip(upper_bound=burst_score))
        )

    def select_rows(
        self, rows: pl.DataFrame, rng: np.random.Generator, workers: Workers
    ) -> Iterator[FilterDecision]:
        times, event_type = rows["time"].fill_null(0.0), self._event_type
        overlapping = self._findings.filter(
            pl.col("last_time") + SESSION_GAP_SECONDS >= times.min(),
            pl.col("first_time") - SESSION_GAP_SECONDS <= times.max(),
        )
        if overlapping.is_empty() and not self._rules:
            return
        items = self._model.score_rows(rows, self._model.resolve_rate())
        items = event_type.add_entity_columns(items).with_columns(
            time=times,
            verdict=Scored.verdict.col,
            behaviour=describe_anonymous_rows(rows, event_type.keys, self._explainer),
        )
        is_suppressed = match_rules(items, self._rules, type(event_type)).is_not_null()
        is_presumed = rows[Replay.presumed]
        yield FilterDecision(np.flatnonzero(is_presumed & is_suppressed), "drop", SUPPRESSION)
        matches = self._match_findings(items, overlapping)
        matches = matches.filter((is_presumed & ~is_suppressed).gather(matches["index"]))
        indices, is_weak = matches["index"].to_numpy(), matches["is_weak"].to_numpy()
        yield FilterDecision(indices[~is_weak], "drop", OPEN_FINDING)
        yield FilterDecision(indices[is_weak], "calibrate", OPEN_FINDING)

    def _match_findings(self, items: pl.DataFrame, summaries: pl.DataFrame) -> pl.DataFrame:
        """Return the `index` of each item with findings, and whether all of those are `is_weak`.

        An item must have a finding's entity, lie in its time span, and exceed its threshold. A
        precise entity needs no threshold, which includes an attack's items that did not alert.
        Unless weak, it also covers an hour either side, since a burst's first items do not alert.
        """
        names = [*self._event_type.keys.entity_names, "behaviour"]
        items = items.select("time", Scored.score, *names).with_row_index().sort("time")
        summaries = summaries.with_columns(is_fixed=pl.struct(pl.col(names).is_not_null()))
        matches = [pl.DataFrame(schema={"index": pl.UInt32, "is_weak": pl.Boolean})]
        for group in summaries.partition_by("is_fixed", "is_weak", "is_timed"):
            keys = [name for name, is_fixed in group["is_fixed"][0].items() if is_fixed]
            is_precise = (
                group["is_timed"][0] and self._event_type.keys.affinity in keys and len(keys) > 1
            )
            if is_precise and not group["is_weak"][0]:
                group = group.with_columns(
                    pl.col("first_time") - SESSION_GAP_SECONDS,
                    pl.col("last_time") + SESSION_GAP_SECONDS,
                )
            end = pl.col("last_time").cum_max()
            spans = group.select(
                *keys, "first_time", "threshold", "is_weak", end=end.over(keys) if keys else end
            )
            joined = items.join_asof(
                spans,
                left_on="time",
                right_on="first_time",
                by=keys or None,
                check_sortedness=False,
            )
            is_alert = (Scored.score.col >= pl.col("threshold")) | is_precise
            joined = joined.filter(pl.col("time") <= pl.col("end"), is_alert)
            matches.append(joined.select("index", "is_weak"))
        return pl.concat(matches).group_by("index").agg(pl.col("is_weak").all())


def _find_rolled_back_attacks(db: sqlite3.Connection) -> dict[str, str]:
    """Return, by finding, each attack label that a rollback undid. Those findings count as open."""
    undone = [
        each for each in labels.list_labels(db) if not each.is_learned and each.name != NORMAL
    ]
    return {id: label.name for label in undone for id in labels.list_closed_findings(db, label)}
