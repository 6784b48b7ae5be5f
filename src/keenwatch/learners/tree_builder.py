"""Best-first construction of one extremely randomised tree (Geurts et al., 2006)."""

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import BoolArray, Float32Array, FloatArray, IndexArray, Int32Array
from keenwatch.kernels import compile_kernel

RowArray = NDArray[np.uint32]


@compile_kernel
def build_tree(
    columns: Float32Array,
    class_sizes: IndexArray,
    repeats: Int32Array,
    trial_count: int,
    max_leaves: int,
    seed: int,
) -> tuple[IndexArray, Float32Array, IndexArray, FloatArray]:
    """Return each node's feature, threshold, left child and class weights. A leaf has child 0.

    `columns` has shape (n_features, n_items), with the items sorted into classes of `class_sizes`.
    Items above the threshold go to the right child, whose index is the left child's plus one.
    """
    np.random.seed(seed)
    max_nodes = 2 * max_leaves - 1
    features, children = np.zeros(max_nodes, np.int64), np.zeros(max_nodes, np.int64)
    thresholds, gains = np.zeros(max_nodes, np.float32), np.zeros(max_nodes)
    rows, class_count = np.arange(len(repeats), dtype=np.uint32), len(class_sizes)
    ranges = np.empty((max_nodes, class_count, 2), np.int64)  # Slices of `rows` by node and class.
    for label in range(class_count):
        ranges[0, label, 0] = class_sizes[:label].sum()
        ranges[0, label, 1] = class_sizes[: label + 1].sum()
    weights, order = np.zeros((max_nodes, class_count)), np.arange(len(columns))
    is_constant = np.empty((max_nodes, len(columns)), np.bool_)  # At a node or an ancestor.
    is_constant[0] = False
    evaluated_count, node_count = 0, 1
    while True:
        for node in range(evaluated_count, node_count):
            items, counts, bounds = _collect_rows(rows, repeats, ranges[node], weights[node])
            features[node], thresholds[node], gains[node] = _find_best_split(
                columns, items, counts, bounds, weights[node], is_constant[node], order, trial_count
            )
        evaluated_count, node = node_count, int(gains[:node_count].argmax())
        if gains[node] == 0 or node_count == max_nodes:
            used = slice(node_count)
            return features[used], thresholds[used], children[used], weights[used]
        for label in range(class_count):
            start, end = ranges[node, label, 0], ranges[node, label, 1]
            middle = start + _partition_rows(
                rows[start:end], columns[features[node]], thresholds[node]
            )
            ranges[node_count, label, 0], ranges[node_count, label, 1] = start, middle
            ranges[node_count + 1, label, 0], ranges[node_count + 1, label, 1] = middle, end
        for feature in range(len(columns)):
            inherited = is_constant[node, feature]
            is_constant[node_count, feature] = is_constant[node_count + 1, feature] = inherited
        children[node], gains[node], node_count = node_count, 0, node_count + 2


@compile_kernel
def _collect_rows(
    rows: RowArray, repeats: Int32Array, ranges: IndexArray, weights: FloatArray
) -> tuple[RowArray, Int32Array, IndexArray]:
    """Return a node's rows, their repeats and the class boundaries in both. Fill in `weights`."""
    bounds = np.zeros(len(ranges) + 1, np.int64)
    for label in range(len(ranges)):
        bounds[label + 1] = bounds[label] + ranges[label, 1] - ranges[label, 0]
    node_rows, counts = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.int32)
    for label in range(len(ranges)):
        weight, offset = 0, bounds[label]
        for index, row in enumerate(rows[ranges[label, 0] : ranges[label, 1]]):
            node_rows[offset + index], counts[offset + index] = row, repeats[row]
            weight += repeats[row]
        weights[label] = weight
    return node_rows, counts, bounds


@compile_kernel
def _find_best_split(
    columns: Float32Array,
    rows: RowArray,
    counts: Int32Array,
    bounds: IndexArray,
    weights: FloatArray,
    is_constant: BoolArray,
    order: IndexArray,
    trial_count: int,
) -> tuple[int, np.float32, float]:
    """Return the feature, threshold and information gain of the best of `trial_count` splits.

    A constant feature counts as a trial, but trials continue until one splits the node.
    """
    best, entropy = (0, np.float32(0), 0.0), _compute_entropy(weights)
    if entropy == 0:
        return best
    values = np.empty(len(rows), np.float32)
    left, right = np.empty(len(weights)), np.empty(len(weights))
    for trial in range(len(order)):
        if trial >= trial_count and best[2] > 0:
            break
        swap_index = np.random.randint(trial, len(order))
        feature, order[swap_index] = order[swap_index], order[trial]
        order[trial] = feature
        if is_constant[feature]:
            continue
        low, high = _gather_column(columns[feature], rows, values)
        if low == high:
            is_constant[feature] = True
            continue
        threshold = np.float32(np.random.uniform(low, high))
        threshold = threshold if threshold < high else low
        for label in range(len(weights)):
            class_slice = slice(bounds[label], bounds[label + 1])
            right[label] = _sum_weight_above(values[class_slice], counts[class_slice], threshold)
            left[label] = weights[label] - right[label]
        # A split without gain is still valid, because it may enable a better one below it.
        gain = max(entropy - _compute_entropy(left) - _compute_entropy(right), 1e-9)
        if gain > best[2]:
            best = feature, threshold, gain
    return best


@compile_kernel
def _gather_column(
    column: Float32Array, rows: RowArray, values: Float32Array
) -> tuple[np.float32, np.float32]:
    """Copy `column[rows]` to `values`, and return the minimum and the maximum.

    They are compared as integers, because LLVM does not vectorise the floating-point loop.
    """
    for index in range(len(rows)):
        values[index] = column[rows[index]]
    bits = values.view(np.int32)
    low = high = _to_sortable_bits(bits[0])
    for index in range(len(bits)):
        key = _to_sortable_bits(bits[index])
        low, high = min(low, key), max(high, key)
    low, high = _to_sortable_bits(low), _to_sortable_bits(high)
    return np.int32(low).view(np.float32), np.int32(high).view(np.float32)


@compile_kernel
def _to_sortable_bits(bits: np.int32) -> np.int32:
    """Map the bits of a float32 to an int32 with the same order. This is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compile_kernel
def _sum_weight_above(values: Float32Array, counts: Int32Array, threshold: np.float32) -> np.int32:
    weight = np.int32(0)
    for index in range(len(values)):
        weight = np.int32(weight + counts[index] * (values[index] > threshold))
    return weight


@compile_kernel
def _compute_entropy(weights: FloatArray) -> float:
    """Return the entropy of the class distribution, multiplied by the total weight."""
    total, entropy = weights.sum(), 0.0
    for weight in weights:
        if 0 < weight < total:
            entropy += weight * np.log(total / weight)
    return entropy


@compile_kernel
def _partition_rows(rows: RowArray, column: Float32Array, threshold: np.float32) -> int:
    """Move the rows that are at most `threshold` to the front, and return their count."""
    left_count = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[left_count] = rows[left_count], row
        left_count += column[row] <= threshold
    return left_count
