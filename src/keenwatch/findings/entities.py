"""The findings of entity types. An entity has one finding, which its later items update."""

from collections.abc import Iterator

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.site import format_key
from keenwatch.items import NORMAL, UNKNOWN
from keenwatch.protocols import EventType, Explainer
from keenwatch.store.findings import Finding
from keenwatch.store.samples import compute_digest, encode_items


def select_latest(scored: pl.DataFrame, event_type: EventType) -> pl.DataFrame:
    """Return each entity's latest alert, or else its latest item, with its highest score.

    Applying this to consecutive parts and then to their results gives the same rows.
    """
    identity = event_type.keys.entity_names
    rows = scored.with_columns(Scored.score.col.max().over(identity))
    rows = rows.sort(Scored.verdict.col != NORMAL, maintain_order=True)
    return rows.unique(identity, keep="last", maintain_order=True)


def list_finding_ids(rows: pl.DataFrame, event_type: EventType) -> list[str]:
    """An id depends on the entity alone, so every scan of it updates one finding."""
    texts = rows.select(encode_items(event_type.keys.entity_names)).to_series()
    return [compute_digest(format_key(event_type) + text) for text in texts]


def build_findings(
    rows: pl.DataFrame, event_type: EventType, threshold: float, explainer: Explainer
) -> Iterator[Finding]:
    """Yield a finding for each row of `select_latest`."""
    keys = event_type.keys
    entity_names = [*keys.entity_names, *(column.name for column in keys.attributes)]
    example_names = ["source", "item", "line", "time", *keys.entity_names, *keys.details]
    items = rows.select(*event_type.schema, Scored.score, Scored.verdict).iter_rows(named=True)
    ids, reasons = list_finding_ids(rows, event_type), explainer.explain_rows(rows)
    for id, item, item_reasons in zip(ids, items, reasons, strict=True):
        score, verdict = item[Scored.score], item[Scored.verdict]
        yield Finding(
            id=id,
            kind=event_type.get_key(),
            detector=format_key(event_type),
            verdict=UNKNOWN if verdict == NORMAL else verdict,
            entity={name: item[name] for name in entity_names if item[name] is not None},
            count=round(item["count"]),
            first_time=item["first_time"],
            last_time=item["time"],
            score=score,
            threshold=threshold,
            source=item["source"],
            line=item["line"],
            reasons=item_reasons,
            examples=[{name: item[name] for name in example_names} | {"score": round(score, 4)}],
        )
