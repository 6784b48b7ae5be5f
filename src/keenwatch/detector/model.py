"""The model: everything that scoring needs."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import BoolArray, FloatArray, HashArray
from keenwatch.detector.batching import embed_rows, rebatch_rows
from keenwatch.detector.budget import Budget, validate_rate
from keenwatch.detector.bursts import BurstModel
from keenwatch.detector.calibration import BASE_ODDS, LOG_ODDS, Calibration
from keenwatch.detector.classifier import Classifier, Support
from keenwatch.detector.columns import Scored
from keenwatch.detector.config import DetectorConfig
from keenwatch.detector.entity_labels import EntityLabels, hash_entities
from keenwatch.detector.open_set import Allowlist
from keenwatch.detector.pool import Pool
from keenwatch.detector.score_fusion import Fusion, MemberScores
from keenwatch.items import NORMAL, PRIOR, UNKNOWN
from keenwatch.kernels.hashing import hash_strings
from keenwatch.protocols import EventType, Features, PoolMember, Workers
from keenwatch.records import Record

_ROUNDING_MARGIN = 1e-9  # Keeps the highest normal item below its own threshold.
_NAMED_MARGIN = 0.01  # By which an item that takes a label exceeds the threshold, at least.
_MAX_BATCH_VOTES = 500_000  # Items times labels that are scored at once.


class Model(Record):
    event_type: EventType = field(name="event_type")
    config: DetectorConfig = field(name="config")
    pool: Pool = field(name="pool", default=Pool())  # Empty until normal items are learned.
    classifier: Classifier | None = field(name="classifier", default=None)  # Until an attack is.
    allowlist: Allowlist | None = field(name="allowlist", default=None)
    #: The standing members, fitted also to the items that are labelled normal.
    extended_pool: Pool = field(name="extended_pool", default=Pool())
    #: `hash_entities` of its added items. It rescores only items that share one of these.
    extended_scope: HashArray = field(name="extended_scope", default=np.empty(0, np.uint64))
    #: The novelty that the extended pool leaves on fresh items of the labelled behaviours.
    residual_novelty: float = field(name="residual_novelty", default=0.0)
    bursts: BurstModel | None = field(name="bursts", default=None)
    fusion: Fusion = field(name="fusion", default=Fusion())
    calibration: Calibration | None = field(name="calibration", default=None)  # Or all alert.
    budget: Budget = field(name="budget", default=Budget())
    entity_labels: EntityLabels = field(name="entity_labels", default=EntityLabels())

    @property
    def scoring_members(self) -> dict[str, PoolMember]:
        """The standing members. With a prior, they include the items labelled normal."""
        return (
            self.extended_pool.members if self.event_type.has_prior else {}
        ) or self.pool.members

    def resolve_rate(self, rate: float | None = None) -> float:
        """Return the given false-alarm rate, validated, or else that of the budget.

        A budget in findings never asks for more than exceeding every normal item, which an attack
        could fail to reach. `scan` and `watch` then keep it by ranking the findings.
        """
        if self.event_type.has_prior:
            return self.config.prior.alert_rate
        if rate is not None:
            return validate_rate(rate)
        rate = self.budget.compute_rate(self.config.budget)
        if self.calibration and self.budget.daily_limit:
            return max(rate, self.calibration.finest_rate * (1 - _ROUNDING_MARGIN))
        return rate

    def estimate_actual_rate(self, rate: float) -> float:
        """Return the share of normal items that alert at `rate`, which may be unresolvable."""
        return float(10 ** -self.compute_threshold(rate))

    def compute_threshold(self, rate: float) -> float:
        """Return the score above which an item alerts at `rate`, or 0 if every item alerts."""
        if self.event_type.has_prior:
            return float(-np.log10(self.config.prior.alert_rate))
        if self.calibration is None:
            return 0.0
        return float(self.calibration.compute_threshold(rate, self.config.calibration) / np.log(10))

    def split_rows(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield batches of bounded cost, split further if there are many labels."""
        for batch in rebatch_rows(self.event_type, [rows]):
            size = (
                _MAX_BATCH_VOTES // len(self.classifier.labels) if self.classifier else len(batch)
            )
            yield from batch.iter_slices(size) if len(batch) > size else [batch]

    def score_rows(
        self, rows: pl.DataFrame, rate: float, workers: Workers | None = None
    ) -> pl.DataFrame:
        """Return `rows`, which must not be empty, with the columns of `Scored`."""
        map_batches = workers.map_ordered if workers else map
        results = map_batches(lambda batch: self._score_batch(batch, rate), self.split_rows(rows))
        return rows.with_columns(pl.concat(results))

    def score_members(
        self, rows: pl.DataFrame, workers: Workers | None = None, all_members: bool = False
    ) -> MemberScores:
        """Return `compute_member_scores` for any positive number of rows."""

        def score_batch(batch: pl.DataFrame) -> MemberScores:
            features = self.event_type.extract_features(batch)
            return self.compute_member_scores(features, self.compute_support(features), all_members)

        map_batches = workers.map_ordered if workers else map
        return MemberScores.concatenate(list(map_batches(score_batch, self.split_rows(rows))))

    def match_allowlist(self, rows: pl.DataFrame) -> BoolArray:
        if self.allowlist is None or rows.is_empty():
            return np.zeros(len(rows), bool)
        return self.allowlist.match_points(embed_rows(self.event_type, rows))

    def compute_support(self, features: Features) -> Support | None:
        if self.classifier is None:
            return None
        return self.classifier.compute_support(features.embedding, self.config.classifier)

    def compute_member_scores(
        self, features: Features, support: Support | None, all_members: bool = False
    ) -> MemberScores:
        """Run the standing members, and the selected block members or, if set, `all_members`."""
        scores = MemberScores({}, {}, {}, np.zeros(len(features), bool))
        selected = self.pool.block_members if all_members else self.fusion.selected_members
        block_members = {k: m for k, m in self.pool.block_members.items() if k in selected}
        for table, members in ((scores.standing, self.pool.members), (scores.block, block_members)):
            for key, member in members.items():
                for name, values in member.score_samples(features).items():
                    if values.dtype == bool:
                        scores.is_flagged[values] = True
                    else:
                        table[f"{key}:{name}"] = values.astype(np.float64)
        if self.allowlist:
            is_allowed = self.allowlist.match_points(features.embedding)
            for values in (scores.is_flagged, *scores.standing.values(), *scores.block.values()):
                values[is_allowed] = 0
        if support is not None:
            smoothing = self.config.classifier.odds_smoothing
            for key, shares in {LOG_ODDS: support.normal, BASE_ODDS: support.base_normal}.items():
                normal = np.where(is_allowed, 1.0, shares) if self.allowlist else shares
                scores.classifier[key] = np.log((1 - normal + smoothing) / (normal + smoothing))
        return scores

    def assign_cells(self, scored: pl.DataFrame) -> pl.DataFrame:
        """Add `Scored.cell` to the result of `score_rows`."""
        cells = pl.repeat(None, len(scored), dtype=pl.UInt64, eager=True)
        indices = (scored[Scored.score] >= -np.log10(self.config.bursts.max_p_value)).arg_true()
        if self.bursts and len(indices):
            cells.scatter(
                indices, self.bursts.find_cells(embed_rows(self.event_type, scored[indices]))
            )
        return scored.with_columns(Scored.cell.assign(cells))

    def hash_entities(self, rows: pl.DataFrame) -> HashArray:
        """Return the hashes of the hosts and programs, with shape (column_count, item_count)."""
        names = [each.name for each in self.event_type.keys.entity if each.value_type != "port"]
        return np.array([hash_strings(rows[name].cast(pl.String)) for name in names])

    def _apply_extended_pool(self, rows: pl.DataFrame, novelty: FloatArray) -> FloatArray:
        """Lower the novelty of the items that the extended pool explains, and of no others."""
        config = self.config.open_set
        indices = np.flatnonzero(novelty > config.min_rescored_novelty)
        if not (self.extended_pool.members and len(indices)):
            return novelty
        is_in_scope = np.isin(self.hash_entities(rows[indices]), self.extended_scope).any(axis=0)
        if len(indices := indices[is_in_scope]):
            scores = Model(self.event_type, self.config, self.extended_pool).score_members(
                rows[indices]
            )
            lowered = self.fusion.compute_novelty(scores, self.config)
            drop = novelty[indices] - lowered
            # An item that the labels hardly explain, such as an attack, gets little allowance.
            allowance = np.minimum(self.residual_novelty, drop)
            lowered = np.maximum(
                lowered - allowance, np.minimum(lowered, config.min_rescored_novelty)
            )
            is_explained = drop > config.min_novelty_drop
            novelty[indices[is_explained]] = lowered[is_explained]
        return novelty

    def _score_with_prior(self, rows: pl.DataFrame, rate: float) -> pl.DataFrame:
        """Add the members' scores to the prior. Only a label lowers the prior."""
        config, labels, threshold = self.config, self.entity_labels, self.compute_threshold(rate)
        has_column = PRIOR in rows.columns
        scores = np.nan_to_num(rows[PRIOR].to_numpy()) if has_column else np.zeros(len(rows))
        own = nearest = np.full(len(rows), -1)  # Indices of `labels.entries`.
        if self.scoring_members or labels.entries:
            features = self.event_type.extract_features(rows)
        for member in self.scoring_members.values():
            scores = scores + sum(member.score_samples(features).values())
        if labels.entries:
            own = labels.match_entities(hash_entities(rows, self.event_type))
            nearest, is_near = labels.match_behaviours(features.embedding, config.prior)
            own = np.where(
                (own < 0) & is_near & (scores >= config.prior.min_named_prior), nearest, own
            )
        names = [entry.label for entry in labels.entries]
        verdicts = np.array([*names, UNKNOWN])[own]
        scores = np.where(own < 0, scores, np.maximum(scores, threshold + _NAMED_MARGIN))
        scores[verdicts == NORMAL] = 0.0
        return pl.DataFrame(
            {
                Scored.score: scores,
                Scored.verdict: np.where(scores > threshold, verdicts, NORMAL),
                Scored.closest: pl.Series([*names, None], dtype=pl.String).gather(nearest),
            }
        )

    def _score_batch(self, rows: pl.DataFrame, rate: float) -> pl.DataFrame:
        if self.event_type.has_prior:
            return self._score_with_prior(rows, rate)
        features, config = self.event_type.extract_features(rows), self.config
        support = self.compute_support(features)
        neg_log_p, is_alert = np.zeros(len(rows)), np.ones(len(rows), bool)
        if self.calibration:
            scores = self.compute_member_scores(features, support)
            novelty = self._apply_extended_pool(rows, self.fusion.compute_novelty(scores, config))
            fused = self.fusion.fuse_scores(scores, novelty, config)
            neg_log_p = self.calibration.transform(fused, config.calibration)
            is_alert = neg_log_p > self.calibration.compute_threshold(rate, config.calibration)

        names = pl.Series([*(self.classifier.labels if self.classifier else [NORMAL]), UNKNOWN])
        verdicts = np.where(is_alert, len(names) - 1, 0)
        closest = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        if self.classifier and support is not None:
            points = features.embedding
            attacks = self.classifier.find_closest_attack(points, support.by_label, config.open_set)
            voted = np.flatnonzero(is_alert & (support.by_label[:, 0] < 0.5))
            shares = support.by_label[voted]
            named = voted[
                self.classifier.confirm_names(
                    points[voted], attacks[voted], shares, config.open_set
                )
            ]
            verdicts[named], closest = attacks[named], names.gather(attacks)
        return pl.DataFrame(
            {
                Scored.score: neg_log_p / np.log(10),
                Scored.verdict: names.gather(verdicts),
                Scored.closest: closest,
            }
        )
