"""Fusion of the members' scores into a novelty score and a known-attack score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import BoolArray, FloatArray
from keenwatch.detector.calibration import (
    BASE_ODDS,
    LOG_ODDS,
    NOVELTY,
    RULES,
    TIE_BREAK_WEIGHT,
    TailCalibrator,
)
from keenwatch.detector.config import DetectorConfig
from keenwatch.fusion.combination import Combination
from keenwatch.fusion.search import search_combination
from keenwatch.records import Record


@dataclass(frozen=True)
class MemberScores:
    """Raw scores of shape (item_count,), under keys of the form "member:score"."""

    standing: dict[str, FloatArray]
    block: dict[str, FloatArray]
    classifier: dict[str, FloatArray]  # The log odds of an attack, once one is known.
    is_flagged: BoolArray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def join_scores(tables: Sequence[dict[str, FloatArray]]) -> dict[str, FloatArray]:
            return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}

        return cls(
            join_scores([part.standing for part in parts]),
            join_scores([part.block for part in parts]),
            join_scores([part.classifier for part in parts]),
            np.concatenate([part.is_flagged for part in parts]),
        )

    def select_rows(self, rows: BoolArray) -> Self:
        tables = self.standing, self.block, self.classifier
        standing, block, classifier = ({key: t[key][rows] for key in t} for t in tables)
        return type(self)(standing, block, classifier, self.is_flagged[rows])

    def get_rule_inputs(self, novelty: FloatArray) -> dict[str, FloatArray]:
        return {LOG_ODDS: self.classifier[LOG_ODDS], NOVELTY: novelty} | self.standing | self.block


class Fusion(Record):
    calibrators: dict[str, TailCalibrator] = field(name="calibrators", default={})  # By score key.
    rules: Combination | None = field(name="rules", default=None)
    rule_inputs: tuple[str, ...] = field(name="rule_inputs", default=())  # The rules' columns.

    @classmethod
    def fit(
        cls,
        normal: MemberScores,
        weights: FloatArray,
        config: DetectorConfig,
        masks: Mapping[str, BoolArray] | None = None,
    ) -> Self:
        """Calibrate each standing score on normal items that the members were not fitted to.

        `masks` selects the items for each score key.
        """
        calibrators = {}
        for key, values in normal.standing.items():
            rows = masks[key] if masks else slice(None)
            calibrators[key] = TailCalibrator.fit(values[rows], weights[rows], config.calibration)
        return cls(calibrators)

    def fit_rules(self, scores: MemberScores, is_attack: BoolArray, config: DetectorConfig) -> Self:
        """Search for Boolean rules. They are kept only if they improve on the classifier."""
        fusion = type(self)(self.calibrators)
        if min(is_attack.sum(), (~is_attack).sum()) < config.fusion.min_rule_items:
            return fusion
        inputs = scores.get_rule_inputs(fusion.compute_novelty(scores, config))
        columns, order = np.column_stack([*inputs.values()]), np.argsort(is_attack, kind="stable")
        training, validation = order[::2], order[1::2]
        rules = search_combination(
            columns[training],
            is_attack[training],
            tol=config.fusion.min_rule_gain,
            held_out=(columns[validation], is_attack[validation]),
            negations=False,  # A negation would rank a more anomalous item as more normal.
            first=0,
        )
        if len(rules.used_columns) <= 1:
            return fusion
        used = np.unique(rules.used_columns)
        rules = replace(rules, columns=np.searchsorted(used, rules.columns))
        return replace(fusion, rules=rules, rule_inputs=tuple([*inputs][column] for column in used))

    @property
    def selected_members(self) -> set[str]:
        """The keys of the members that the rules read."""
        return {key.partition(":")[0] for key in self.rule_inputs}

    def fuse_scores(
        self, scores: MemberScores, novelty: FloatArray, config: DetectorConfig
    ) -> dict[str, FloatArray]:
        if not scores.classifier:
            return {NOVELTY: novelty}
        fused = {NOVELTY: novelty, LOG_ODDS: scores.classifier[LOG_ODDS]}
        if self.rules is None:
            fused[RULES] = scores.classifier[BASE_ODDS] + TIE_BREAK_WEIGHT * np.log1p(novelty)
        else:  # Rules need not nest, so the strictest that fires counts.
            inputs = scores.get_rule_inputs(novelty)
            vertices = self.rules.find_first_vertex(
                np.column_stack([inputs[k] for k in self.rule_inputs])
            )
            tie_break = fused[LOG_ODDS] + TIE_BREAK_WEIGHT * np.log1p(novelty)
            fused[RULES] = tie_break - config.fusion.vertex_step * vertices
        return fused

    def compute_novelty(self, scores: MemberScores, config: DetectorConfig) -> FloatArray:
        """Return a soft maximum of -log p. A mean would hide a single confident member."""
        temperature, total = config.fusion.temperature, np.zeros(len(scores.is_flagged))
        for key, calibrator in self.calibrators.items():
            total += np.exp(
                calibrator.transform(scores.standing[key], config.calibration) / temperature
            )
        novelty: FloatArray = temperature * np.log(total / len(self.calibrators))
        np.logaddexp(novelty, config.fusion.flagged_neg_log_p, out=novelty, where=scores.is_flagged)
        return novelty
