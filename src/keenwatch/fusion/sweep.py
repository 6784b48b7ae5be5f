"""Evaluation of all thresholds of one classifier against a list of rules, from counts alone.

Lowering the threshold past an item changes a function's result in a way that depends only on
the item's class and the rule's response. So four running counts along the sorted scores give
every candidate's ROC point. The counts are stored in a segment tree, and a range of thresholds is
skipped in one step if its best case cannot improve on the known points.
"""

import numpy as np

from keenwatch.arrays import BoolArray, ByteArray, IndexArray, Int32Array
from keenwatch.kernels import compile_kernel


@compile_kernel
def sweep_thresholds(
    ranks: IndexArray,
    y: BoolArray,
    flips: IndexArray,
    flip_ends: IndexArray,
    functions: ByteArray,
    max_tp: IndexArray,
) -> IndexArray:
    """Find the candidates that detect more than `max_tp[fp]` attacks at `fp` false positives.

    `ranks` is the dense rank of each item's score, from 0 for the highest. Rule r differs from rule
    r - 1 on the items `flips[flip_ends[r - 1] : flip_ends[r]]`, and rule -1 never fires. Return the
    best candidate for each fp, as rows of (fp, tp, rule, function, last rank above the threshold).
    """
    leaf_count = 1
    while leaf_count <= ranks.max():
        leaf_count *= 2
    tree = np.zeros((2 * leaf_count, 4), np.int32)  # Item counts, by 2 * class + response.
    for item in range(len(y)):
        tree[leaf_count + ranks[item], 2 * y[item]] += 1
    for node in range(leaf_count - 1, 0, -1):
        for cell in range(4):
            tree[node, cell] = tree[2 * node, cell] + tree[2 * node + 1, cell]

    candidates = np.full((len(max_tp), 5), -1)
    responses = np.zeros(len(y), np.int64)
    for rule in range(len(flip_ends)):
        source_cells = 0  # A bit for each cell that loses an item.
        for item in flips[flip_ends[rule - 1] if rule else 0 : flip_ends[rule]]:
            node, cell = leaf_count + ranks[item], 2 * y[item] + responses[item]
            responses[item] ^= 1
            source_cells |= 1 << cell
            while node:
                tree[node, cell] -= 1
                tree[node, cell ^ 1] += 1
                node >>= 1
        for function in functions:
            if not rule or _can_improve(function, source_cells):
                _scan_thresholds(tree, rule, function, max_tp, candidates)
    return candidates[candidates[:, 0] >= 0]


@compile_kernel
def _can_improve(function: int, source_cells: int) -> bool:
    """Return whether any threshold can do better with this rule than with the previous one."""
    if_false, if_true = function & 0b11, function >> 2
    # Whether the function's result can rise or fall when the rule starts to fire.
    rises, falls = if_true & ~if_false, if_false & ~if_true
    # A rise helps if the rule turns on for an attack or off for a normal item; a fall, the reverse.
    return bool((rises and source_cells & 0b0110) or (falls and source_cells & 0b1001))


@compile_kernel
def _scan_thresholds(
    tree: Int32Array, rule: int, function: int, max_tp: IndexArray, candidates: IndexArray
) -> None:
    """Scan the thresholds in descending order, for one rule and one function."""
    leaf_count = len(tree) // 2
    # The function's result for an item below the threshold, where the rule is off and on.
    off, on = function & 1, function >> 2 & 1
    fp = off * tree[1, 0] + on * tree[1, 1]
    tp = off * tree[1, 2] + on * tree[1, 3]
    off, on = (function >> 1 & 1) - off, (function >> 3 & 1) - on  # The change above it.
    node, span, rank_count = 1, leaf_count, 0
    while rank_count < leaf_count:
        lowest_fp = fp + min(off, 0) * tree[node, 0] + min(on, 0) * tree[node, 1]
        highest_tp = tp + max(off, 0) * tree[node, 2] + max(on, 0) * tree[node, 3]
        if highest_tp > max_tp[lowest_fp] and span > 1:
            node, span = 2 * node, span >> 1
            continue
        fp += off * tree[node, 0] + on * tree[node, 1]
        tp += off * tree[node, 2] + on * tree[node, 3]
        rank_count += span
        if tp > max_tp[fp]:
            for field, value in enumerate((fp, tp, rule, np.int64(function), rank_count - 1)):
                candidates[fp, field] = value
            larger_fp = fp
            while larger_fp < len(max_tp) and max_tp[larger_fp] < tp:
                max_tp[larger_fp] = tp
                larger_fp += 1
        while node & 1 and node > 1:
            node, span = node >> 1, span << 1
        node += 1
