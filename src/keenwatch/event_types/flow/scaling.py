"""Quantile scaling of numbers and one-hot encoding of categories, fitted to normal flows."""

import hashlib
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import Float32Array, FloatArray, HashArray, IndexArray, is_in_range
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import find_hashes
from keenwatch.kernels.simd import compare_greater, select, store
from keenwatch.kernels.tiling import TILE_WIDTH, broadcast, load, transpose_tile
from keenwatch.records import Record

_TAIL_LEVELS = np.array([0, 0.0005, 0.002, 0.005, 0.01, 0.02])
_LEVELS = np.concatenate([_TAIL_LEVELS, np.linspace(0.04, 0.96, 20), 1 - _TAIL_LEVELS[::-1]])
_KNOT_COUNT = len(_LEVELS)


class CategoryEncoder(Record):
    values: HashArray = field(name="values")  # Sorted. The next two end with an unseen value's.
    slots: IndexArray = field(name="slots")
    surprisal: Float32Array = field(name="surprisal")

    def __post_init__(self) -> None:
        self.require(self.slots.shape == self.surprisal.shape == (len(self.values) + 1,))
        self.require(
            is_in_range(self.slots, 0, self.slots[-1] + 1), self.slots[-1] < len(self.slots)
        )

    @classmethod
    def fit(cls, hashes: HashArray, max_categories: int) -> Self:
        values, counts = np.unique(hashes, return_counts=True)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        slots = np.minimum(np.append(ranks, len(values)), max_categories)
        # Good-Turing: unseen values are about as frequent as those seen once.
        unseen_count = min(1.0, (1 + np.sum(counts == 1)) / 20)
        frequencies, single_count = np.append(counts, unseen_count), np.sum(counts == 1)
        if single_count > max(len(hashes) / 2, max_categories):  # As for tokens: new is usual.
            frequencies[frequencies <= 1] = single_count
        surprisal = -np.log(frequencies / len(hashes))
        return cls(values, slots, surprisal.astype(np.float32))


class Scaler(Record):
    """Quantile scaling that continues beyond the fitted range."""

    tail_share: float = 0.02  # The share of a column, at each end, that is outside its bulk.
    max_categories: int = 12  # Values with a dimension of their own. The others share one.
    one_hot_value: float = 0.7  # Two categories are as far apart as the ends of a numeric column.
    #: A row for each numeric column. Knots are padded with infinity.
    knots: FloatArray = field(name="knots", default=np.empty((0, _KNOT_COUNT)))
    positions: FloatArray = field(name="positions", default=np.empty((0, _KNOT_COUNT)))
    #: Of a value on a knot (odd indices) or between two knots (even indices).
    surprisal: FloatArray = field(name="surprisal", default=np.empty((0, 2 * _KNOT_COUNT + 1)))
    encoders: tuple[CategoryEncoder, ...] = field(name="encoders", default=())

    def __post_init__(self) -> None:
        self.require(
            self.knots.shape == self.positions.shape == (len(self.knots), _KNOT_COUNT),
            self.surprisal.shape == (len(self.knots), 2 * _KNOT_COUNT + 1),
            np.isfinite(self.knots[:, 0]).all(),
        )

    @cached_property
    def digest(self) -> bytes:
        """Equal for scalers that give equal results."""
        return hashlib.sha256(msgspec.msgpack.encode(self, enc_hook=np.ndarray.tobytes)).digest()

    def fit(self, numbers: Float32Array, categories: HashArray) -> Self:
        knots = np.full((numbers.shape[1], _KNOT_COUNT), np.inf)
        positions, surprisal = np.zeros_like(knots), np.zeros((len(knots), 2 * _KNOT_COUNT + 1))
        for index, column in enumerate(np.sort(np.ascontiguousarray(numbers.T))):
            edges = np.unique(_get_quantiles(column, _LEVELS))
            left, right = np.searchsorted(column, edges), np.searchsorted(column, edges, "right")
            knots[index, : len(edges)] = edges
            ranks = (left + right) / (2 * len(column))
            positions[index, : len(edges)] = ranks + self._measure_overhang(edges, column)
            bounds = np.concatenate([[0], np.column_stack([left, right]).ravel(), [len(column)]])
            tail_counts = np.minimum(bounds[1:], len(column) - bounds[:-1])  # Two-sided.
            surprisal[index, : len(tail_counts)] = -np.log(
                (tail_counts + 0.5) / (len(column) + 0.5)
            )
        encoders = tuple(CategoryEncoder.fit(each, self.max_categories) for each in categories.T)
        return replace(
            self, knots=knots, positions=positions, surprisal=surprisal, encoders=encoders
        )

    def transform(
        self, numbers: Float32Array, categories: HashArray
    ) -> tuple[Float32Array, Float32Array]:
        """Return the scaled points, and the surprisal in nats of each number and each category."""
        row_count, width = numbers.shape
        self.require(width == len(self.knots), categories.shape[1] == len(self.encoders))
        sizes = [int(encoder.slots[-1]) + 1 for encoder in self.encoders]
        points = np.zeros((row_count, width + sum(sizes)), np.float32)
        surprisal = np.empty((row_count, width + len(sizes)), np.float32, order="F")
        _scale_numbers(numbers, self.knots, self.positions, self.surprisal, points, surprisal.T)
        starts = np.arange(row_count) * points.shape[1] + width
        for index, encoder in enumerate(self.encoders):
            indices = find_hashes(encoder.values, categories[:, index])
            points.ravel()[starts + encoder.slots[indices]] = self.one_hot_value
            surprisal[:, width + index] = encoder.surprisal[indices]
            starts += sizes[index]
        return points, surprisal

    def _measure_overhang(self, edges: Float32Array, column: Float32Array) -> FloatArray:
        """Return the distance outside the column's bulk. Ranks alone would hide a remote group."""
        low, high = _get_quantiles(column, np.array([self.tail_share, 1 - self.tail_share]))
        if high - low < 1:  # Flags, ratios and constant columns have no scale.
            return np.zeros(len(edges))
        gaps = edges - np.clip(edges, low, high)
        return np.asarray(np.copysign(np.log1p(4 * np.abs(gaps) / (high - low)), gaps))


def _get_quantiles(sorted_values: Float32Array, levels: FloatArray) -> Float32Array:
    return sorted_values[np.rint(levels * (len(sorted_values) - 1)).astype(np.int64)]


@compile_kernel
def _scale_numbers(
    numbers: Float32Array,
    knots: FloatArray,
    positions: FloatArray,
    bin_surprisal: FloatArray,
    points: Float32Array,
    surprisal: Float32Array,
) -> None:
    """Fill the leading columns of `points` and the leading rows of `surprisal`."""
    sizes = np.isfinite(knots).sum(axis=1)
    tile = np.zeros((len(knots), TILE_WIDTH), np.float32)
    knots_below = np.empty((1, TILE_WIDTH), np.float32)
    for start in range(0, len(numbers), TILE_WIDTH):
        transpose_tile(numbers[start:], tile)
        for column, size in enumerate(sizes):
            count = broadcast(np.float32(0))
            for knot in range(size):
                knot_value = broadcast(np.float32(knots[column, knot]))
                is_above = compare_greater(load(tile, column, 0), knot_value)
                count = select(is_above, broadcast(np.float32(knot + 1)), count)
            store(knots_below, 0, 0, count)
            for lane in range(min(TILE_WIDTH, len(numbers) - start)):
                next_knot = int(knots_below[0, lane])
                upper, lower = np.uint32(min(next_knot, size - 1)), np.uint32(max(next_knot - 1, 0))
                gap = tile[column, lane] - knots[column, upper]
                position, overhang = positions[column, upper], 0.0
                if (gap != 0) & (upper == lower):
                    span = max(knots[column, size - 1] - knots[column, 0], 0.5)
                    overhang = np.log1p(4 * abs(gap) / span)
                    position += np.copysign(overhang, gap)
                else:
                    interval = max(knots[column, upper] - knots[column, lower], 1e-300)
                    position += gap * (position - positions[column, lower]) / interval
                row, bin_index = np.uint64(start + lane), np.uint32(2 * next_knot + (gap == 0))
                points[row, column] = position
                surprisal[column, row] = bin_surprisal[column, bin_index] + overhang
