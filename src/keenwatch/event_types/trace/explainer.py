"""Reasons for trace alerts, in terms of calls, programs and users."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, FloatArray, IndexArray, sum_by_group
from keenwatch.event_types import explanation
from keenwatch.event_types.explanation import BaseExplainer, format_category
from keenwatch.event_types.trace.features import IDENTITY_COLUMNS, TraceConfig, TraceFeatures
from keenwatch.event_types.trace.identity import (
    IDENTITY_PAIRS,
    IdentityMember,
    build_identity_events,
)
from keenwatch.event_types.trace.ngrams import NGramMember, build_call_events
from keenwatch.kernels.hashing import NULL_HASH
from keenwatch.protocols import NEW_ACTION, NEW_ACTOR, Baseline, Contrast, Timeline

_MAX_QUOTED_CALLS = 12
_CONTEXT_CALLS = 2  # Quoted before a change.
_ACTOR_PAIR_COUNT = 2  # The leading `IDENTITY_PAIRS`. An outcome is not part of the actor.
_MAX_COMPARED_CALLS = 8
_NO_NEW_EVIDENCE = "it is unusual, but its one call and who ran it have been seen before"


class TraceExplainer(BaseExplainer):
    max_compared_items: ClassVar[int] = 200

    def __init__(
        self, baseline: Baseline, ngrams: NGramMember, identity: IdentityMember, config: TraceConfig
    ) -> None:
        super().__init__(baseline)
        self._ngrams, self._identity, self._config = ngrams, identity, config

    def describe_behaviours(self, rows: pl.DataFrame) -> pl.Series:
        _, ends = self._find_worst_windows(TraceFeatures(rows, self._config))
        return "use of call " + rows["calls"].list.get(pl.Series(np.maximum(ends - 1, 0)))

    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        features, order = TraceFeatures(rows, self._config), self._config.window_calls
        surprisal = self._ngrams.compute_surprisal(features)
        _, ends = self._ngrams.find_worst_windows(features, surprisal)
        is_new_ngram, is_new_identity = self._find_new_events(features)
        reasons = []
        for index, row in enumerate(rows.iter_rows(named=True)):
            windows = features.sequence[features.offsets[index] : features.offsets[index + 1]]
            is_known_program = row["program"] is not None and not is_new_identity[0, 0, index]
            scope = "this program" if is_known_program else "any normal trace"
            is_new = is_new_ngram[order * is_known_program :][:order, windows]
            end = max(int(ends[index]), 1)
            worst = slice(max(end - self._ngrams.surprisal_window_calls, 0), end)
            span = _locate_change(is_new, surprisal[windows], worst)
            call_reasons = _explain_calls(row["calls"], is_new, span, scope)
            identity_reasons = _explain_identity(row, is_new_identity[:, :, index])
            reasons.append(identity_reasons + call_reasons or [_NO_NEW_EVIDENCE])
        return reasons

    def rate_novelty(self, rows: pl.DataFrame) -> IndexArray:
        """A call counts only if it is new for a named program, since programs differ in calls."""
        features = TraceFeatures(rows, self._config)
        is_new_ngram, is_new_identity = self._find_new_events(features)
        is_new_call = is_new_ngram[self._config.window_calls :][:1].sum(axis=0, dtype=np.float64)
        sets = features.window_sets
        has_new_call = sum_by_group(sets.owners, is_new_call[sets.ids], len(rows)) > 0
        is_new_actor = is_new_identity[:, :_ACTOR_PAIR_COUNT].any(axis=(0, 1))
        return np.where(is_new_actor, NEW_ACTOR, NEW_ACTION * has_new_call)

    def _find_new_events(self, features: TraceFeatures) -> tuple[BoolArray, BoolArray]:
        """Return a mask over `build_call_events`, and one of shape (2, pair_count, trace_count)."""
        is_new_ngram, is_new_identity = (
            (member.counts.get_counts(events) == 0) & (contexts != NULL_HASH)
            for member, (events, contexts) in (
                (self._ngrams, build_call_events(features)),
                (self._identity, build_identity_events(features.rows)),
            )
        )
        return is_new_ngram, is_new_identity.reshape(2, len(IDENTITY_PAIRS), len(features))

    def build_contrasts(self, rows: pl.DataFrame, normal: pl.DataFrame) -> Iterator[Contrast]:
        group_calls, normal_calls = (
            side["calls"].list.unique().explode(empty_as_null=False).cast(pl.String)
            for side in (rows, normal)
        )
        shares = explanation.count_shares(group_calls, len(rows), normal_calls, len(normal))
        shares = shares.with_columns(gap=(pl.col("group") - pl.col("normal")).abs())
        shares = shares.sort("gap", descending=True, maintain_order=True)[:_MAX_COMPARED_CALLS]
        shares = shares.filter(pl.col("gap") >= min(explanation.MIN_DISTANCE, shares["gap"][0]))
        yield explanation.build_contrast("Traces that make each call", shares, shares["gap"][0])
        lengths = rows["calls"].list.len(), normal["calls"].list.len()
        yield explanation.compare_numbers("Length", *lengths)
        for name in IDENTITY_COLUMNS:
            yield explanation.compare_categories(name, rows[name], normal[name])

    def compute_timeline(self, rows: pl.DataFrame) -> Timeline | None:
        if len(calls := rows["calls"][0]) < 2:
            return None
        features, length = (
            TraceFeatures(rows[:1], self._config),
            self._ngrams.surprisal_window_calls,
        )
        surprisal = self._ngrams.compute_surprisal(features)[features.sequence]
        means = np.convolve(surprisal, np.ones(length))[: len(surprisal)] / length
        end = int(means.argmax()) + 1
        start = max(end - length, 0)
        is_rare = (surprisal[start:end] > explanation.RARE_SURPRISAL).tolist()
        window = list(zip(calls[start:end], is_rare, strict=True))
        return Timeline(means.tolist(), self._normal_limit, start, window)

    @cached_property
    def _normal_limit(self) -> float:
        held_out = self.thin_rows(self.baseline.held_out_rows.collect())
        features = TraceFeatures(held_out if len(held_out) else self.normal_rows, self._config)
        return float(np.quantile(self._find_worst_windows(features)[0], 0.95))

    def _find_worst_windows(self, features: TraceFeatures) -> tuple[FloatArray, IndexArray]:
        return self._ngrams.find_worst_windows(features, self._ngrams.compute_surprisal(features))


def _explain_identity(row: dict[str, Any], is_new: BoolArray) -> list[str]:
    """`is_new` has a column for each of `IDENTITY_PAIRS`: new at all, and new in its pair."""
    reasons = []
    for (column, condition), is_new_value, is_new_pair in zip(IDENTITY_PAIRS, *is_new, strict=True):
        if row[column] is None:
            continue
        reason = f"{column} {format_category(row[column])} was never seen"
        is_implied = condition == "program" and is_new[0, 0]
        if is_new_value:
            reasons.append(reason)
        elif is_new_pair and row[condition] is not None and not is_implied:
            reasons.append(f"{reason} with {condition} {format_category(row[condition])}")
    return reasons


def _locate_change(is_new: BoolArray, surprisal: FloatArray, worst_window: slice) -> slice:
    """Return the calls around the most surprising of the shortest new n-grams.

    Without a new one, return the n-gram that ends at the most surprising call of `worst_window`.
    """
    if not is_new.any():
        end = worst_window.start + int(surprisal[worst_window].argmax()) + 1
        return slice(max(end - len(is_new), 0), end)
    predecessor_count = int(is_new.any(axis=1).argmax())
    index = int(np.where(is_new[predecessor_count], surprisal, -np.inf).argmax())
    start = max(index - max(predecessor_count, _CONTEXT_CALLS), 0)
    is_changed = is_new[: max(predecessor_count, 1) + 1, start : start + _MAX_QUOTED_CALLS].any(
        axis=0
    )
    return slice(start, start + int(np.flatnonzero(is_changed)[-1]) + 1)


def _explain_calls(calls: list[str], is_new: BoolArray, span: slice, scope: str) -> list[str]:
    """`is_new[n, i]` says whether call `i` is new after its `n` predecessors."""
    reasons = []
    if names := list(dict.fromkeys(calls[index] for index in np.flatnonzero(is_new[0]))):
        quoted = ", ".join(map(format_category, names[:_MAX_QUOTED_CALLS]))
        reasons.append(f"calls never seen in {scope}: {quoted}")
    if len(calls) > 1:  # Most processes in an audit log have one call.
        novelty = f"never seen in {scope}" if is_new.any() else "that is rare, but not new"
        quoted = " ".join(map(format_category, calls[span]))
        position = f"calls {span.start + 1:,} to {span.stop:,}"
        reasons.append(f"{position} are a sequence {novelty}: {quoted}")
    return reasons
