"""The stored items that await a label, as the current model scores them."""

import math
from collections.abc import Collection, Iterator

import polars as pl

from keenwatch.detector.columns import NEVER_DUE, Replay, Scored
from keenwatch.detector.model import Model
from keenwatch.detector.state import DetectorState
from keenwatch.items import NORMAL, UNKNOWN, Column
from keenwatch.store import labels, samples
from keenwatch.store.directory import ModelDirectory

RETENTION_MARGIN = math.log10(4)  # A label may lower an unrelated score by this much.
_FINDINGS_PER_TRANSACTION = 4_000  # A long read would block the commits of `watch`.


class Pending:
    """Columns of an item in review, beside those of `Scored`. Stored groups keep these names."""

    finding = samples.FINDING_ID
    finding_number = Column("_finding_number", pl.Int64)
    finding_verdict = Column("_finding_verdict", pl.String)
    finding_count = Column("_finding_count", pl.Int64)
    threshold = Column("_threshold", pl.Float64)  # Of its finding.
    key = Column("_key", pl.String)  # A digest of the item.
    weight = Replay.weight  # The number of alerts that it represents.
    is_retained = Column("_is_retained", pl.Boolean)  # It is pending, but does not alert by itself.
    is_pending = Column("_is_pending", pl.Boolean)  # It still needs a label.


def load_queue(directory: ModelDirectory, detector: str) -> pl.DataFrame:
    """Return a detector's open findings, the largest first, alternating unknown and named."""
    number, verdict, count = Pending.finding_number, Pending.finding_verdict, Pending.finding_count
    schema = {str(c): c.dtype for c in (number, Pending.finding, verdict, count, Pending.threshold)}
    parts: list[pl.DataFrame] = []
    while not parts or len(parts[-1]) == _FINDINGS_PER_TRANSACTION:
        with directory.open_transaction() as db:
            after = parts[-1][number][-1] if parts else 0
            rows = labels.list_open_findings(db, detector, after, _FINDINGS_PER_TRANSACTION)
        parts.append(pl.DataFrame(rows, schema, orient="row"))
    queue = pl.concat(parts).sort(count, number, descending=True)
    return queue.sort(pl.int_range(pl.len()).over(verdict.col == UNKNOWN), number).drop(number)


def split_queue(queue: pl.DataFrame, model: Model) -> Iterator[pl.DataFrame]:
    """Yield runs of findings that store about one page of items each."""
    sizes = Pending.finding_count.col.clip(upper_bound=model.event_type.finding_sample_size)
    page_number = sizes.cum_sum() // model.event_type.review_page_size
    return (page for _, page in queue.group_by(page_number, maintain_order=True))


def load_pending_items(
    directory: ModelDirectory, detector: str, model: Model
) -> pl.DataFrame | None:
    """Return about one page of pending items. The others follow once these are labelled."""
    with directory.open_transaction() as db:
        names = {label.name for label in labels.list_labels(db)}
    parts = []
    for page in split_queue(load_queue(directory, detector), model):
        if (rows := load_finding_items(directory, model, page, names)) is not None:
            parts.append(rows.filter(Pending.is_pending))
        if 2 * sum(map(len, parts)) >= model.event_type.review_page_size:
            break
    return pl.concat(parts).unique(Pending.key, keep="first").sort(Pending.key) if parts else None


def load_finding_items(
    directory: ModelDirectory, model: Model, page: pl.DataFrame, label_names: Collection[str]
) -> pl.DataFrame | None:
    """Return the items of a page. One whose verdict has become a `label_names` is not pending."""
    with directory.open_transaction() as db:
        rows = samples.load_items(db, model.event_type, page[Pending.finding])
    if rows.is_empty():  # Evicted since the queue was read.
        return None
    weight = Pending.finding_count.col / pl.len().over(Pending.finding)
    rows = rows.join(page, Pending.finding, maintain_order="left")
    rows = rescore_items(model, rows.with_columns(Pending.weight.assign(weight)))
    rows = _mark_retained(model, rows)
    verdict = Scored.verdict.col
    is_renamed = verdict.is_in(list(label_names)) & (verdict != Pending.finding_verdict.col)
    rows = _mark_unlabelled(directory, model, rows)
    return rows.with_columns(Pending.is_pending.col & (verdict != NORMAL) & ~is_renamed)


def rescore_items(model: Model, rows: pl.DataFrame) -> pl.DataFrame:
    """Score each item at the budget that found it, which `scan` may have overridden."""
    return pl.concat(
        model.score_rows(part, 10**-threshold if threshold else model.resolve_rate())
        for (threshold,), part in rows.group_by(Pending.threshold, maintain_order=True)
    )


def load_presumed_items(state: DetectorState, *, held_out: bool) -> pl.DataFrame:
    """Return the unlabelled replay items that were `held_out` until a label, or else the others."""
    rows = state.replay_buffer.filter(Replay.presumed, (Replay.due.col == NEVER_DUE) == held_out)
    return rows.select(
        *state.model.event_type.schema,
        Pending.finding.assign(None),
        Pending.weight.assign(Replay.weight.col.clip(1) if held_out else 1.0),
        Pending.is_retained.assign(False),
    ).collect()


def score_presumed_items(
    directory: ModelDirectory, model: Model, rows: pl.DataFrame, verdict: str
) -> pl.DataFrame:
    """Return those of some `load_presumed_items` that are pending, with this `verdict`."""
    rows = model.score_rows(rows.cast(pl.Schema(model.event_type.schema)), model.resolve_rate())
    rows = _mark_unlabelled(directory, model, rows.with_columns(Scored.verdict.assign(verdict)))
    return rows.filter(Pending.is_pending)


def _mark_retained(model: Model, rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the verdict of the items of a burst, and of those that a label barely displaced."""
    score, threshold = Scored.score.col, Pending.threshold.col
    baseline_size = model.bursts.baseline_size if model.bursts else math.inf
    is_burst = (10.0**-score <= model.config.bursts.max_p_value) & (
        Pending.finding_count.col >= 10.0**-score * baseline_size
    )
    margin = RETENTION_MARGIN if model.classifier else 0.0
    is_retained = rows.select(
        (Pending.finding_verdict.col == UNKNOWN)
        & (Scored.verdict.col == NORMAL)
        & (is_burst | ((score > threshold - margin) & (threshold > 0)))
    ).to_series()
    is_retained.scatter(is_retained.arg_true(), ~model.match_allowlist(rows.filter(is_retained)))
    verdict = pl.when(is_retained).then(pl.lit(UNKNOWN)).otherwise(Scored.verdict.col)
    return rows.with_columns(
        Pending.is_retained.assign(is_retained), Scored.verdict.assign(verdict)
    )


def _mark_unlabelled(directory: ModelDirectory, model: Model, rows: pl.DataFrame) -> pl.DataFrame:
    texts = rows.select(samples.encode_items(model.event_type.schema)).to_series()
    keys = pl.Series([samples.compute_digest(text) for text in texts], dtype=pl.String)
    with directory.open_transaction() as db:
        covered = list(labels.find_covered_items(db, keys))
    return rows.with_columns(
        Pending.key.assign(keys), Pending.is_pending.assign(~keys.is_in(covered))
    )
