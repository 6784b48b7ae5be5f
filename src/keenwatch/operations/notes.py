"""The notes that accompany training and scoring."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.filters import FilterCount
from keenwatch.detector.filters.known_attacks import KnownAttackFilter
from keenwatch.detector.filters.outliers import DISTRIBUTION_SHIFT, UNUSUAL_ITEM, OutlierFilter
from keenwatch.detector.model import Model
from keenwatch.detector.site import Site
from keenwatch.detector.state import DetectorState
from keenwatch.items import NORMAL, PRIOR, UNKNOWN, Batch
from keenwatch.protocols import EventType
from keenwatch.text import format_count, format_percent
from keenwatch.triage.quarantine import SUPPRESSION, QuarantineFilter


def list_caveats(model: Model, rate: float) -> list[str]:
    """Return the reasons why the model cannot yet keep to a false-alarm `rate`."""
    if model.event_type.has_prior:
        return []
    if model.calibration is None:
        return ["No normal items are learned yet, so every item alerts. Learn a normal log next."]
    actual_rate = model.estimate_actual_rate(rate)
    if rate == model.resolve_rate():
        rate = model.budget.compute_rate(model.config.budget)
    if (ratio := actual_rate / rate) < 1.05:
        return []
    return [
        "The model has too few calibration items to promise a false-alarm rate of "
        f"{format_percent(rate)}. It flags only what exceeds them all, about "
        f"{format_percent(actual_rate)} of normal items, until it has learned some "
        f"{ratio:,.{int(ratio < 10)}f} times as many."
    ]


def list_site_caveats(site: Site, rate: float | None = None) -> list[str]:
    """Return `list_caveats` of each detector, after its key unless it is the primary one."""
    return [
        f"{key}: " * bool(key) + caveat
        for key, state in site.detectors.items()
        for caveat in list_caveats(state.model, state.model.resolve_rate(rate))
    ]


def describe_suspects(model: Model, frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    """Name the strongest unlabelled entity that alerts although it was learned, if any does."""
    event_type, rate = model.event_type, model.resolve_rate()
    is_suspect = pl.col("label").is_null() & (pl.col(PRIOR) > model.compute_threshold(rate))
    parts = [
        model.score_rows(part, rate) for rows in frames if len(part := rows.filter(is_suspect))
    ]
    alerts = pl.concat(parts).filter(Scored.verdict.col != NORMAL) if parts else None
    if alerts is not None and len(alerts):
        top = alerts.top_k(1, by=Scored.score).to_dicts()
        other_count = alerts.n_unique(event_type.keys.entity_names) - 1
        others = f", and {other_count:,} more" * bool(other_count)
        yield (
            f"Learning does not clear this: {event_type.describe_entity({}, top, 1)}{others}. "
            "Run `keenwatch scan` on these logs, then label what it finds."
        )


def describe_unlearned(source: tuple[str, str, bool]) -> str:
    """`source` is a kind of batch, its sensor, and whether it is hunted."""
    kind, sensor, is_hunted = source
    effect = "only hunted" if is_hunted else "not scored"
    return (
        f"The model has no baseline for {kind.replace('_', ' ')} ({sensor}), so they are {effect}. "
        "`keenwatch learn` gives them one."
    )


def describe_unused_columns(event_type: EventType, batch: Batch) -> Iterator[str]:
    if unused := event_type.list_unused_columns(batch):
        yield (
            f"The model makes no use of {', '.join(unused[:8])}, which its first block lacked. "
            "A new model would."
        )


def count_set_aside(counts: Sequence[FilterCount]) -> dict[str, FilterCount]:
    """Return the held-out items by the attack that they match, or else as unknown."""
    return {
        count.reason if count.filter_key == KnownAttackFilter.key else UNKNOWN: count
        for count in counts
        if count.filter_key == KnownAttackFilter.key
        or (count.filter_key == OutlierFilter.key and count.reason != UNUSUAL_ITEM)
    }


def describe_filter_counts(counts: Sequence[FilterCount]) -> Iterator[str]:
    def describe_items(count: FilterCount, description: str) -> str:
        items = format_count(count.item_count, "unlabelled item")
        return f"{items} {description}, the first at {count.first_source}, line {count.first_line}."

    quarantined = [count for count in counts if count.filter_key == QuarantineFilter.key]
    for count in quarantined:
        match = "a suppression" if count.reason == SUPPRESSION else "an open finding"
        yield f"Withheld {describe_items(count, f'matching {match}')}"
    if quarantined:
        yield "To learn withheld items too, give --label normal."
    set_aside = count_set_aside(counts)
    for label, count in sorted(set_aside.items()):
        match = "in a new or growing outlier cluster" if label == UNKNOWN else f"matching {label}"
        if (count.filter_key, count.reason) == (OutlierFilter.key, DISTRIBUTION_SHIFT):
            match = "unlike the normal known so far, which `keenwatch review` lists"
        yield f"Set aside {describe_items(count, match)}"
    if set_aside:
        yield "If they are harmless, learn them with --label normal."


def describe_small_labels(state: DetectorState, labels: Sequence[str]) -> Iterator[str]:
    minimum = state.model.config.sampling.min_split_items
    for label in labels:
        if label != NORMAL and (count := state.label_counts[label]) < minimum:
            yield (
                f"{label} has {count} of the {minimum} items needed to hold some out, so its "
                "figures are from training items, and only close repeats are sure to be named."
            )
