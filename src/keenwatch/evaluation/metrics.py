"""Evaluation metrics. The field names are the keys of `keenwatch evaluate --json`."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from keenwatch.arrays import FloatArray
from keenwatch.evaluation.accumulator import MetricsAccumulator
from keenwatch.fusion import roc
from keenwatch.items import NORMAL, UNKNOWN
from keenwatch.text import format_percent


@dataclass(frozen=True)
class LabelCounts:
    items: int
    flagged: int
    named: int | None  # Items whose verdict equals their label; None if the label is not learned.


@dataclass(frozen=True)
class Metrics:
    """A metric is None where it needs a class that has no items."""

    budget: float
    normal: int
    presumed_normal: int
    attacks: int
    found: int
    false_alarms: int
    detection_rate: float | None
    false_alarm_rate: float | None
    accuracy: float  # Binary: attack or normal.
    auc: float | None
    labels: dict[str, LabelCounts]
    confusion: dict[str, dict[str, int]]  # By label, then by verdict.

    @property
    def verdicts(self) -> list[str]:
        return list(next(iter(self.confusion.values())))

    def format_summary(self) -> list[tuple[str, str, str]]:
        """Return (name, value, explanation) for each of the main metrics."""
        no_attacks, no_normal = "no item is labelled as an attack", "no item is normal"
        detection, false_alarms = ("none", no_attacks), ("none", no_normal)
        auc = "none", no_normal if self.attacks else no_attacks
        if self.attacks:
            counts = f"{self.found:,} of {self.attacks:,}"
            detection = format_ratio(self.found, self.attacks), counts
        if self.normal:
            counts = f"{self.false_alarms:,} of {self.normal:,}"
            budget = f"at a budget of {format_percent(self.budget)}"
            false_alarms = format_ratio(self.false_alarms, self.normal), f"{counts}, {budget}"
        if self.auc is not None:
            auc = f"{self.auc:.4f}", "over all budgets; chance is 0.5"
        correct, total = self.found + self.normal - self.false_alarms, self.normal + self.attacks
        return [
            ("detection", *detection),
            ("false alarms", *false_alarms),
            ("accuracy", format_ratio(correct, total), "attack versus normal"),
            ("AUC", *auc),
        ]


def compute_metrics(
    accumulator: MetricsAccumulator, budget: float, learned_labels: Container[str]
) -> Metrics:
    """Compute the metrics of items that were scored at the false-alarm rate `budget`."""
    verdicts = sorted({NORMAL, UNKNOWN}.union(*accumulator.confusion.values()), key=_get_sort_key)
    labels, confusion = {}, {}
    for label in sorted(accumulator.confusion, key=_get_sort_key):
        counts = accumulator.confusion[label]
        named = counts[label] if label in learned_labels else None
        labels[label] = LabelCounts(counts.total(), counts.total() - counts[NORMAL], named)
        confusion[label] = {verdict: counts[verdict] for verdict in verdicts}
    normal = labels.get(NORMAL, LabelCounts(0, 0, None))
    attacks = len(accumulator) - normal.items
    found = sum(counts.flagged for counts in labels.values()) - normal.flagged
    has_both_classes = attacks and normal.items
    return Metrics(
        budget=budget,
        normal=normal.items,
        presumed_normal=accumulator.unlabelled_count,
        attacks=attacks,
        found=found,
        false_alarms=normal.flagged,
        detection_rate=found / attacks if attacks else None,
        false_alarm_rate=normal.flagged / normal.items if normal.items else None,
        accuracy=(found + normal.items - normal.flagged) / len(accumulator),
        auc=roc.compute_area(*compute_roc(*accumulator.get_sorted_scores()))
        if has_both_classes
        else None,
        labels=labels,
        confusion=confusion,
    )


def compute_roc(normal: FloatArray, attack: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the false-positive and true-positive rates for the scores of the two classes."""
    is_attack = np.repeat([False, True], [len(normal), len(attack)])
    return roc.compute_curve(np.concatenate([normal, attack]), is_attack)


def format_ratio(numerator: int, denominator: int) -> str:
    """Format a ratio as a percentage that is never rounded to 0% or 100%.

    >>> format_ratio(1, 3), format_ratio(1, 100_000), format_ratio(99_999, 100_000)
    ('33.3%', '0.001%', '>99.9%')
    """
    text = format_percent(numerator / denominator)
    return ">99.9%" if text == "100%" and numerator < denominator else text


def _get_sort_key(name: str) -> tuple[bool, bool, str]:
    """Order labels and verdicts as normal, attacks by name, unknown."""
    return name != NORMAL, name == UNKNOWN, name
