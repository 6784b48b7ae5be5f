"""What the explainers of all event types share: value formatting and distribution contrasts."""

from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from keenwatch.arrays import FloatArray, IndexArray
from keenwatch.protocols import Baseline, Contrast, Explainer, GroupingKeys, Timeline

RARE_SURPRISAL = np.log(100)  # In nats. A value above it deviates from normal.
MIN_DISTANCE = 0.2  # A field that differs less is shown only if none differs more.

_MAX_NAME_CHARACTERS = 80
_MAX_CONTRASTS = 6
_MAX_CATEGORIES = 5
_BIN_COUNT = 24


class BaseExplainer:
    """The explainer of a type without one of its own, and of a model without normal items."""

    max_compared_items: ClassVar[int] = 4_000  # On each side of a contrast.

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline

    @cached_property
    def normal_rows(self) -> pl.DataFrame:
        return self.thin_rows(self.baseline.fitted_rows.collect())

    def thin_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.gather_every(len(rows) // self.max_compared_items + 1)

    def describe_behaviours(self, rows: pl.DataFrame) -> pl.Series:
        return pl.repeat("anything", len(rows), eager=True)

    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        if self.baseline.members:
            return [["its score is above the threshold"] for _ in range(len(rows))]
        return [["no normal items are learned yet"] for _ in range(len(rows))]

    def rate_novelty(self, rows: pl.DataFrame) -> IndexArray:
        return np.zeros(len(rows), np.int64)

    def compare_rows(self, rows: pl.DataFrame) -> list[Contrast]:
        if self.normal_rows.is_empty():
            return []
        contrasts = self.build_contrasts(self.thin_rows(rows), self.normal_rows)
        ranked = sorted(contrasts, key=lambda contrast: -contrast.distance)[:_MAX_CONTRASTS]
        return [contrast for contrast in ranked if contrast.distance >= MIN_DISTANCE] or ranked[:1]

    def build_contrasts(self, rows: pl.DataFrame, normal: pl.DataFrame) -> Iterable[Contrast]:
        """Return a contrast for every field. `compare_rows` selects among them."""
        return ()

    def compute_timeline(self, rows: pl.DataFrame) -> Timeline | None:
        return None


def describe_anonymous_rows(
    rows: pl.DataFrame, keys: GroupingKeys, explainer: Explainer
) -> pl.Series:
    """Return the behaviour of each row whose log names no entity, and null for the others."""
    indices = rows.select(pl.all_horizontal(pl.col(keys.identity).is_null())).to_series().arg_true()
    behaviours = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    if len(indices):
        behaviours.scatter(indices, explainer.describe_behaviours(rows[indices]))
    return behaviours


def format_category(value: str | float | None) -> str:
    text = "unset" if value is None else value if isinstance(value, str) else f"{value:g}"
    return text if len(text) <= _MAX_NAME_CHARACTERS else f"{text[: _MAX_NAME_CHARACTERS - 3]}..."


def compare_numbers(title: str, group: pl.Series, normal: pl.Series) -> Contrast:
    """Return histograms on a scale that is linear near zero and logarithmic beyond."""
    sides = [np.arcsinh(side.cast(pl.Float64).to_numpy()) for side in (group, normal)]
    finite = [side[np.isfinite(side)] for side in sides]
    if not all(map(len, finite)):  # The difference is whether the field is set at all.
        is_set = (
            side.is_finite().replace_strict({True: "set"}, default=None, return_dtype=pl.String)
            for side in (group, normal)
        )
        return compare_categories(title, *is_set)
    edges = np.histogram_bin_edges(np.concatenate(finite), _BIN_COUNT)
    group_shares = np.histogram(finite[0], edges)[0] / len(group)
    normal_shares = np.histogram(finite[1], edges)[0] / len(normal)
    distance = _compute_distance(group_shares, normal_shares)
    return Contrast(
        title, group_shares.tolist(), normal_shares.tolist(), [], np.sinh(edges).tolist(), distance
    )


def compare_categories(title: str, group: pl.Series, normal: pl.Series) -> Contrast:
    """Return the shares of the most frequent values, and of all others together."""

    def convert_to_text(values: pl.Series) -> pl.Series:
        values = values.cast(pl.Int64, strict=False) if values.dtype.is_numeric() else values
        return values.cast(pl.String).fill_null("unset")

    table = count_shares(convert_to_text(group), len(group), convert_to_text(normal), len(normal))
    distance = _compute_distance(table["group"].to_numpy(), table["normal"].to_numpy())
    table = table.sort(pl.max_horizontal("group", "normal"), descending=True, maintain_order=True)
    if len(table) > _MAX_CATEGORIES:
        head, tail = table[: _MAX_CATEGORIES - 1], table[_MAX_CATEGORIES - 1 :]
        others = tail.select(pl.sum("group", "normal"), value=pl.lit(f"{len(tail):,} others"))
        table = pl.concat([head, others], how="diagonal")
    return build_contrast(title, table, distance)


def count_shares(
    group: pl.Series, group_size: int, normal: pl.Series, normal_size: int
) -> pl.DataFrame:
    """Return each `value` with its count in `group` and in `normal`, divided by their sizes."""
    left = group.alias("value").value_counts(name="group")
    right = normal.alias("value").value_counts(name="normal")
    counts = left.join(right, "value", how="full", coalesce=True).fill_null(0).sort("value")
    return counts.with_columns(pl.col("group") / group_size, pl.col("normal") / normal_size)


def build_contrast(title: str, shares: pl.DataFrame, distance: float) -> Contrast:
    group, normal, values = (shares[name].to_list() for name in ("group", "normal", "value"))
    return Contrast(title, group, normal, values, [], distance)


def _compute_distance(left: FloatArray, right: FloatArray) -> float:
    """Return the total variation distance. The mass that a side lacks counts as unset values."""
    return float(np.abs(left - right).sum() + abs(left.sum() - right.sum())) / 2
