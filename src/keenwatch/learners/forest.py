"""The detector's weak learner: extremely randomised trees, stored as plain arrays."""

from functools import partial
from typing import Self

import numpy as np
from msgspec import field

from keenwatch.arrays import Float32Array, FloatArray, IndexArray, Int32Array, is_in_range
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.simd import compare_greater, select, store, subtract
from keenwatch.kernels.tiling import TILE_WIDTH, broadcast, load, transpose_tile
from keenwatch.learners.hmm import Mapper
from keenwatch.learners.tree_builder import build_tree
from keenwatch.records import Record

# Multiples of 1 / _QUANTIZATION_STEPS add exactly in float32 for up to 16 trees, in any order.
_QUANTIZATION_STEPS = 2**20
_QueueLengths = tuple[np.uint32, np.uint32]


class Forest(Record):
    """The split nodes of all trees in one table. A negative link `~k` is row `k` of `leaves`."""

    classes: IndexArray = field(name="classes")
    roots: Int32Array = field(name="roots")
    features: Int32Array = field(name="features")
    thresholds: Float32Array = field(name="thresholds")
    links: Int32Array = field(name="links")
    leaves: Float32Array = field(
        name="leaves"
    )  # The distinct class distributions; few, as most leaves are pure.

    def __post_init__(self) -> None:
        """Each link leads to a later node or to a leaf, so every descent terminates."""
        node_count, (leaf_count, class_count) = len(self.features), self.leaves.shape
        self.require(
            self.thresholds.shape == (node_count,),
            self.links.shape == (node_count, 2),
            self.classes.shape == (class_count,),
            is_in_range(self.roots, -leaf_count, node_count),
            is_in_range(self.links.ravel(), -leaf_count, node_count),
            np.all((self.links < 0) | (self.links > np.arange(node_count)[:, None])),
        )

    @classmethod
    def fit(
        cls,
        points: Float32Array,
        labels: IndexArray,
        repeats: IndexArray,
        seed: int,
        mapper: Mapper = map,
        *,
        tree_count: int,
        max_leaves: int,
        max_split_trials: int,
    ) -> Self:
        """Fit `tree_count` trees to `points`, which have the integer sample weights `repeats`.

        A node tries `max_split_trials` random splits, or half of the features if that is fewer.
        """
        order = np.argsort(labels, kind="stable")
        classes, class_sizes = np.unique(labels, return_counts=True)
        columns = np.ascontiguousarray(points[order].T, np.float32)
        varying = np.flatnonzero(columns.min(axis=1) < columns.max(axis=1))
        varying = varying if len(varying) else np.zeros(1, np.int64)
        data = columns[varying], class_sizes, repeats[order].astype(np.int32)
        trial_count = min(-(-len(varying) // 2), max_split_trials)
        seeds = np.random.default_rng(seed).integers(2**31, size=tree_count)
        trees = list(mapper(partial(build_tree, *data, trial_count, max_leaves), seeds))

        features, thresholds, children, weights = map(np.concatenate, zip(*trees, strict=True))
        node_counts = [len(tree[0]) for tree in trees]
        offsets, is_split = np.cumsum([0, *node_counts[:-1]]), children > 0
        distributions = weights[~is_split] / weights[~is_split].sum(axis=1, keepdims=True)
        leaves, leaf_rows = np.unique(distributions.astype(np.float32), axis=0, return_inverse=True)
        node_links = (np.cumsum(is_split) - 1).astype(np.int32)
        node_links[~is_split] = ~leaf_rows
        left_children = (np.repeat(offsets, node_counts) + children)[is_split]
        return cls(
            classes=classes,
            roots=node_links[offsets],
            features=varying[features[is_split]].astype(np.int32),
            thresholds=thresholds[is_split],
            links=node_links[left_children[:, None] + np.arange(2)],
            leaves=leaves,
        )

    def predict_proba(self, points: Float32Array) -> FloatArray:
        """Return the mean leaf distribution over the trees, of shape (n_points, n_classes)."""
        points = np.ascontiguousarray(points, np.float32)
        self.require(is_in_range(self.features, 0, points.shape[1]))
        steps = np.round(self.leaves * _QUANTIZATION_STEPS)
        leaves = (steps / _QUANTIZATION_STEPS).astype(np.float32)
        nonzero = leaves != 0  # Most leaves have one class, so their range skips all others.
        ends = nonzero.shape[1] - nonzero[:, ::-1].argmax(axis=1)
        class_ranges = np.column_stack([nonzero.argmax(axis=1), ends])
        nodes = self.features, self.thresholds, self.links
        return _evaluate_trees(points, self.roots, *nodes, leaves, class_ranges).T


@compile_kernel
def _evaluate_trees(
    points: Float32Array,
    roots: Int32Array,
    features: Int32Array,
    thresholds: Float32Array,
    links: Int32Array,
    leaves: Float32Array,
    class_ranges: IndexArray,
) -> FloatArray:
    """Return votes of shape (n_classes, n_points), by breadth-first traversal of all trees.

    A queue entry is a link and the bit mask of the tile's points that follow it. The masks of one
    tree are disjoint, so a tree has at most `TILE_WIDTH` entries in any queue.
    """
    votes = np.empty((leaves.shape[1], len(points)))
    tile = np.zeros((points.shape[1], TILE_WIDTH), np.float32)
    sums = np.empty((leaves.shape[1], TILE_WIDTH), np.float32)
    queue, next_queue, leaf_queue = np.empty((3, TILE_WIDTH * len(roots) + 1, 2), np.int64)
    for start in range(0, len(points), TILE_WIDTH):
        transpose_tile(points[start:], tile)
        lengths = np.uint32(0), np.uint32(0)  # Of the node queue being filled, and of `leaf_queue`.
        for root in roots:
            lengths = _push_link(root, -1, queue, leaf_queue, lengths)
        while lengths[0]:
            entry_count, lengths = lengths[0], (np.uint32(0), lengths[1])
            for entry in range(entry_count):
                node, mask = np.uint32(queue[entry, 0]), queue[entry, 1]
                threshold = broadcast(np.float32(thresholds[node]))
                right = compare_greater(load(tile, features[node], 0), threshold)
                lengths = _push_link(links[node, 0], mask & ~right, next_queue, leaf_queue, lengths)
                lengths = _push_link(links[node, 1], mask & right, next_queue, leaf_queue, lengths)
            queue, next_queue = next_queue, queue
        sums[:] = 0
        for entry in range(lengths[1]):
            leaf, mask = np.uint32(~leaf_queue[entry, 0]), leaf_queue[entry, 1]
            for label in range(class_ranges[leaf, 0], class_ranges[leaf, 1]):
                previous = load(sums, label, 0)
                updated = subtract(previous, broadcast(-np.float32(leaves[leaf, label])))
                store(sums, label, 0, select(mask, updated, previous))
        for label in range(len(sums)):
            for lane in range(min(TILE_WIDTH, len(points) - start)):
                votes[label, start + lane] = sums[label, lane] / len(roots)
    return votes


@compile_kernel
def _push_link(
    link: int, mask: int, queue: IndexArray, leaf_queue: IndexArray, lengths: _QueueLengths
) -> _QueueLengths:
    """Append a link with a non-empty mask to its queue. Writing to both queues avoids a branch."""
    node_count, leaf_count = lengths
    queue[node_count, 0] = leaf_queue[leaf_count, 0] = link
    queue[node_count, 1] = leaf_queue[leaf_count, 1] = mask
    is_node, is_leaf = (mask != 0) & (link >= 0), (mask != 0) & (link < 0)
    return np.uint32(node_count + is_node), np.uint32(leaf_count + is_leaf)
