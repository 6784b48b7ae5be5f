"""Reasons for flow alerts, in the terms of the log's columns."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array, IndexArray
from keenwatch.event_types.explanation import (
    RARE_SURPRISAL,
    BaseExplainer,
    compare_categories,
    compare_numbers,
    format_category,
)
from keenwatch.event_types.flow.clusters import ClusterMember
from keenwatch.event_types.flow.context import CONTEXT_COLUMNS, FlowContext
from keenwatch.event_types.flow.context_wording import describe_excess, format_chart_title
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.ports import select_ports
from keenwatch.event_types.flow.private_columns import MAX_EXACT_INTEGER
from keenwatch.learners import kmeans
from keenwatch.protocols import Baseline, Contrast

_MAX_REASONS = 3  # Of each kind.
_MIN_CONTEXT_EXCESS = np.log(2.5)
_MIN_SCALED_DIFFERENCE = 0.1

_FLOWS, _DISTINCT, _FAILED, _REGULARITY = range(4)  # The order of each series' columns.


class FlowExplainer(BaseExplainer):
    def __init__(
        self,
        baseline: Baseline,
        member: ClusterMember,
        numeric_columns: tuple[str, ...],
        text_columns: tuple[str, ...],
        private_columns: tuple[str, ...],
        context: FlowContext | None,
    ) -> None:
        super().__init__(baseline)
        self._member, self._context, self._numbers = member, context, numeric_columns
        self._categories = text_columns + ("dst_port",) * ("dst_port" in numeric_columns)
        self._private = private_columns  # Their values are never shown.
        self._names = self._numbers + self._categories  # In the order of `Scaler.transform`.

    def describe_behaviours(self, rows: pl.DataFrame) -> pl.Series:
        _, surprisal = FlowFeatures(rows).apply_scaler(self._member.scaler)
        leading = np.sort(np.argsort(-surprisal, axis=1, kind="stable")[:, :2], axis=1)
        names = pl.Series(self._names)
        return names.gather(leading[:, 0]) + " and " + names.gather(leading[:, -1])

    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        features, member = FlowFeatures(rows), self._member
        points, surprisal = features.apply_scaler(member.scaler)
        has_port = select_ports(rows)["dst_port"].is_not_null().to_numpy()
        if "dst_port" in self._numbers:  # A port is explained as the last category.
            surprisal[:, self._numbers.index("dst_port")] = 0
            surprisal[~has_port, -1] = 0
        clusters, _ = kmeans.find_nearest(points, member.centroids)
        limits = np.minimum(member.cluster_limits, member.neighbourhood_limits)[clusters]
        neighbours, _ = kmeans.find_nearest(points, self._normal_points)
        return [
            self._explain_context(
                row, features.context[index], limits[index], bool(has_port[index])
            )
            + self._explain_values(row, surprisal[index])
            or self._explain_by_neighbour(row, points[index], neighbours[index], has_port[index])
            for index, row in enumerate(rows.iter_rows(named=True))
        ]

    def build_contrasts(self, rows: pl.DataFrame, normal: pl.DataFrame) -> Iterator[Contrast]:
        for name in dict.fromkeys(self._categories + self._numbers):
            if name in self._private:
                yield compare_categories(name, *_anonymize_values(rows[name], normal[name]))
            elif name in self._categories:
                yield compare_categories(name, rows[name], normal[name])
            else:
                yield compare_numbers(name, rows[name], normal[name])
        if self._context:
            has_port = select_ports(rows)["dst_port"].count() > 0
            for name in CONTEXT_COLUMNS:
                title = format_chart_title(name, has_port, self._context)
                yield compare_numbers(title, rows[name], normal[name])

    def _explain_context(
        self, row: dict[str, Any], context: Float32Array, limits: Float32Array, has_port: bool
    ) -> list[str]:
        """Give the largest excess of each measure in any series, with distinct counts first."""
        if self._context is None:
            return []
        reasons: dict[int, str] = {}
        for index in _find_largest(context - limits, _MIN_CONTEXT_EXCESS, len(limits)):
            name, usual = CONTEXT_COLUMNS[index], float(np.expm1(limits[index]))
            if has_port or not name.endswith(".ports"):
                reason = describe_excess(name, row[name], usual, has_port, self._context)
                reasons.setdefault(int(index) % 4, reason)
        order = _DISTINCT, _FLOWS, _FAILED, _REGULARITY
        return [reasons[measure] for measure in order if measure in reasons][:_MAX_REASONS]

    def _explain_values(self, row: dict[str, Any], surprisal: Float32Array) -> list[str]:
        names = [self._names[index] for index in _find_largest(surprisal, RARE_SURPRISAL)]
        return [
            self._describe_private(name, row[name])
            if name in self._private
            else f"{name} is {self._format_cell(row, name)}, "
            f"{self._describe_usual(name, row[name])}"
            for name in names
        ]

    def _describe_private(self, name: str, value: float | None) -> str:
        if value is None:
            return f"{name} is unset, which is rare"
        if value in self._private_values[name]:
            return f"{name} has a value that is rare"
        return f"{name} has a value that was never seen in the stored normal flows"

    def _describe_usual(self, name: str, value: Any) -> str:
        """A rare value can still be among the most frequent ones, or inside the usual range."""
        if name in self._categories:
            usual = list(takewhile(format_category(value).__ne__, self._frequent_values[name]))
            return f"usually {' or '.join(usual)}" if usual else "which is rare"
        low, high = self._usual_ranges[name]
        span = " to ".join(dict.fromkeys(map(_format_number, (low, high))))
        is_inside = None not in (low, value) and low <= value <= high
        return f"a rare value within the usual {span}" if is_inside else f"usually {span}"

    def _explain_by_neighbour(
        self, row: dict[str, Any], point: Float32Array, neighbour: int, has_port: bool
    ) -> list[str]:
        """No value is rare by itself, so give the differences from the nearest normal flow."""
        normal = self.normal_rows.row(int(neighbour), named=True)
        gaps = np.abs(point - self._normal_points[neighbour])[: len(self._numbers)]
        names = [name for name in self._categories if row[name] != normal[name]]
        names += [self._numbers[index] for index in _find_largest(gaps, _MIN_SCALED_DIFFERENCE)]
        names = [name for name in names if has_port or name != "dst_port"]
        return [
            f"{name} differs from the nearest normal flow"
            if name in self._private
            else f"{name} is {self._format_cell(row, name)}, "
            f"but {self._format_cell(normal, name)} in the nearest normal flow"
            for name in list(dict.fromkeys(names))[:_MAX_REASONS]
        ] or ["no single field deviates from normal"]

    def _format_cell(self, row: dict[str, Any], name: str) -> str:
        return (format_category if name in self._categories else _format_number)(row[name])

    @cached_property
    def _normal_points(self) -> Float32Array:
        return FlowFeatures(self.normal_rows).apply_scaler(self._member.scaler)[0]

    @cached_property
    def _private_values(self) -> dict[str, set[float]]:
        sides = self.baseline.fitted_rows, self.baseline.held_out_rows
        rows = pl.concat(side.select(self._private) for side in sides).collect()
        return {column.name: set(column.unique()) for column in rows}

    @cached_property
    def _usual_ranges(self) -> dict[str, tuple[Any, Any]]:
        columns = (c.filter(c.is_finite()) for c in self.normal_rows.select(self._numbers))
        return {column.name: (column.quantile(0.05), column.quantile(0.95)) for column in columns}

    @cached_property
    def _frequent_values(self) -> dict[str, list[str]]:
        frequent = {}
        for name in set(self._categories).difference(self._private):
            counts = self.normal_rows[name].alias("value").value_counts()
            values = counts.sort("count", "value", descending=True)["value"]
            frequent[name] = list(map(format_category, values[:_MAX_REASONS]))
        return frequent


def _anonymize_values(group: pl.Series, normal: pl.Series) -> Iterator[pl.Series]:
    """Replace each value on both sides with its rank by frequency in `normal`."""
    counts = normal.drop_nulls().alias("value").value_counts()
    values = counts.sort("count", "value", descending=True)["value"]
    names = [f"normal value {rank:,}" for rank in range(1, len(values) + 1)]
    for side in (group, normal):
        named = side.replace_strict(values, names, default="other values", return_dtype=pl.String)
        yield named.set(side.is_null(), None)


def _find_largest(values: Float32Array, minimum: float, limit: int = _MAX_REASONS) -> IndexArray:
    order = np.argsort(-values, kind="stable")[:limit]
    return order[values[order] > minimum]


def _format_number(value: float | None) -> str:
    if value is None or not np.isfinite(value):
        return "unset"
    if abs(value) >= MAX_EXACT_INTEGER:
        return f"about {float(f'{value:.3g}'):,.0f}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
