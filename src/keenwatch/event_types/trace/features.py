"""Traces as arrays. Traces are repetitive, so members work on their distinct windows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array, FloatArray, HashArray, IndexArray, sum_by_group
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import (
    NULL_HASH,
    combine_hashes,
    factorize,
    hash_string,
    hash_strings,
)
from keenwatch.records import Record

IDENTITY_COLUMNS = ("program", "parent", "user", "outcome")


class TraceConfig(Record):
    window_calls: int = 6
    embedding_width: int = 1024
    length_columns: int = 8  # Trees sample columns, and would seldom draw a single one.
    prior_windows: int = 20  # Windows of value 0 in every mean, so that a short trace scores low.


@dataclass(frozen=True)
class Multisets:
    """The distinct ids of trace `t`, `ids[offsets[t]:offsets[t + 1]]`, and their counts."""

    ids: IndexArray
    counts: IndexArray
    offsets: IndexArray

    @cached_property
    def owners(self) -> IndexArray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class TraceFeatures:
    """A batch of traces. Every call ends one window, which is padded at the start of a trace.

    Attributes
    ----------
    offsets : ndarray of shape (trace_count + 1,)
        The index of each trace's first call.
    sequence : ndarray of shape (call_count,)
        The row of `windows` that each call ends.
    windows : ndarray of shape (window_count, window_calls)
        The distinct windows of each program, as call hashes with the oldest first.
    programs, window_programs : ndarray
        The hash of each trace's program, and of each window's.
    """

    def __init__(self, rows: pl.DataFrame, config: TraceConfig) -> None:
        self.rows, self.config = rows, config
        self.programs = hash_strings(rows["program"])
        lengths = rows["calls"].list.len().to_numpy()
        self.offsets: IndexArray = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        calls = hash_strings(rows["calls"].explode(empty_as_null=False))
        keys = _hash_windows(calls, self.offsets, self.programs, config.window_calls)
        self.sequence, ends = factorize(keys)
        owners = np.searchsorted(self.offsets, ends, side="right") - 1
        indices = ends[:, None] + np.arange(1 - config.window_calls, 1)
        is_inside = indices >= self.offsets[owners, None]
        self.windows: HashArray = np.where(is_inside, calls.take(indices, mode="clip"), NULL_HASH)
        self.window_programs: HashArray = self.programs[owners]
        self.window_sets = Multisets(*_count_ids(self.sequence, None, self.offsets, len(ends)))

    def __len__(self) -> int:
        return self.rows.height

    def average_windows(self, values: FloatArray) -> FloatArray:
        """Return each trace's mean of `values`, weighted by the root of each window's count."""
        sets = self.window_sets
        weights = np.sqrt(sets.counts)
        totals = sum_by_group(sets.owners, weights * values[sets.ids], len(self))
        return totals / (sum_by_group(sets.owners, weights, len(self)) + self.config.prior_windows)

    def group_windows(self, keys: HashArray) -> tuple[HashArray, IndexArray, Multisets]:
        """Given keys for each window, return the distinct keys, their indices, and each trace's."""
        keys, sets = keys.reshape(len(keys), -1), self.window_sets
        ids, first_indices = factorize(keys.ravel())
        grouped = _count_ids(
            ids.reshape(keys.shape)[sets.ids].ravel(),
            np.repeat(sets.counts, keys.shape[1]),
            sets.offsets * keys.shape[1],
            len(first_indices),
        )
        return keys.ravel()[first_indices], first_indices, Multisets(*grouped)

    @cached_property
    def embedding(self) -> Float32Array:
        """Hashed root frequencies of calls, call pairs and identity columns; then the length."""
        calls, width = self.windows[:, -1], np.uint64(self.config.embedding_width)
        pairs = combine_hashes(self.windows[:, -2], calls)
        keys, _, sets = self.group_windows(np.column_stack([calls, pairs]))
        frequencies = np.zeros((len(self), width), np.float32)
        shares = sets.counts / (2 * np.diff(self.offsets)[sets.owners])
        np.add.at(frequencies, (sets.owners, (keys % width)[sets.ids]), shares.astype(np.float32))
        for column in IDENTITY_COLUMNS:
            hashes = hash_strings(self.rows[column])
            indices = np.flatnonzero(hashes)
            frequencies[indices, combine_hashes(hashes[indices], hash_string(column)) % width] += (
                0.25
            )
        lengths = np.log1p(np.diff(self.offsets), dtype=np.float32)[:, None] / 50
        return np.hstack([np.sqrt(frequencies), np.repeat(lengths, self.config.length_columns, 1)])


def extend_contexts(contexts: HashArray, conditions: HashArray) -> HashArray:
    """Return each context narrowed by a condition, or `NULL_HASH` if either is null."""
    is_defined = (contexts != NULL_HASH) & (conditions != NULL_HASH)
    return np.where(is_defined, combine_hashes(contexts, conditions), NULL_HASH)


@compile_kernel
def _hash_windows(
    calls: HashArray, offsets: IndexArray, programs: HashArray, window_calls: int
) -> HashArray:
    keys = np.empty(len(calls), np.uint64)
    for trace, program in enumerate(programs):
        for end in range(offsets[trace], offsets[trace + 1]):
            key = program
            for index in range(max(offsets[trace], end + 1 - window_calls), end + 1):
                key = (key ^ (key >> np.uint64(29)) ^ calls[index]) * np.uint64(0x9E3779B97F4A7C15)
            keys[end] = key
    return keys


@compile_kernel
def _count_ids(
    ids: IndexArray, weights: IndexArray | None, offsets: IndexArray, id_count: int
) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Merge equal ids within each trace, and sum their weights."""
    distinct, counts = np.empty(len(ids), np.int64), np.zeros(len(ids), np.int64)
    starts = np.zeros(len(offsets), np.int64)
    last_slot = np.full(id_count, -1)
    size = 0
    for trace in range(len(offsets) - 1):
        for index in range(offsets[trace], offsets[trace + 1]):
            if last_slot[ids[index]] < starts[trace]:
                last_slot[ids[index]], distinct[size] = size, ids[index]
                size += 1
            counts[last_slot[ids[index]]] += 1 if weights is None else weights[index]
        starts[trace + 1] = size
    return distinct[:size].copy(), counts[:size].copy(), starts
