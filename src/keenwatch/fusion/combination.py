"""The result of Boolean combination: a convex hull in ROC space with a rule at each vertex."""

from collections.abc import Sequence

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from keenwatch.arrays import BoolArray, ByteArray, FloatArray, IndexArray, Int32Array
from keenwatch.fusion.roc import compute_area
from keenwatch.kernels import compile_kernel
from keenwatch.records import Record

# A Boolean function is encoded as its truth table: bit 2a + b holds the result, where `a` is the
# result of the previous steps and `b` is the current threshold test.
KEEP, AND, OR = 0b1100, 0b1000, 0b1110

#: The ten functions of Algorithm 1, with their text templates. Earlier ones win ties.
FUNCTIONS = {
    OR: "{a} or {b}",
    AND: "{a} and {b}",
    0b0010: "not {a} and {b}",
    0b0100: "{a} and {not_b}",
    0b0111: "not {a} or {not_b}",
    0b1011: "not {a} or {b}",
    0b1101: "{a} or {not_b}",
    0b0001: "not {a} and {not_b}",
    0b0110: "{a} xor {b}",
    0b1001: "{a} xor {not_b}",
}

_BATCH_SIZE = 2048


class Combination(Record):
    """Rules by ascending false positive rate. The first never fires and the last always does.

    A rule starts as false and has one step for each entry of `columns`. A step applies its function
    to the previous result and `score > threshold`. Most steps are `KEEP`, which reads no score.
    """

    fpr: FloatArray = field(name="fpr")
    tpr: FloatArray = field(name="tpr")
    columns: IndexArray = field(name="columns")
    thresholds: FloatArray = field(
        name="thresholds"
    )  # Shape (n_vertices, n_steps), like `functions`.
    functions: ByteArray = field(name="functions")

    def __post_init__(self) -> None:
        vertex_count, step_count = self.functions.shape
        self.require(vertex_count, self.thresholds.shape == self.functions.shape)
        self.require(self.columns.shape == (step_count,))

    @property
    def used_columns(self) -> IndexArray:
        """The columns that some rule reads, in the order in which they were combined."""
        return np.extract((self.functions != KEEP).any(axis=0), self.columns)

    @property
    def auch(self) -> float:
        """The area under the convex hull, on the items that it was fitted to."""
        return compute_area(self.fpr, self.tpr)

    def compute_responses(self, scores: NDArray[np.floating]) -> BoolArray:
        """Return whether each rule fires, with shape (n_items, n_vertices)."""
        used = (self.functions != KEEP).any(axis=0)
        step_scores = np.ascontiguousarray(scores.T[self.columns[used]], np.float64)
        fired = _evaluate_rules(step_scores, np.cumsum(used) - 1, self.thresholds, self.functions)
        return fired.view(np.bool_).T

    def find_first_vertex(self, scores: NDArray[np.floating]) -> Int32Array:
        """Return the first vertex whose rule fires for each item. Lower is more suspicious."""
        first_vertices = np.empty(len(scores), np.int32)
        for start in range(0, len(scores), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            _fill_first_vertices(self.compute_responses(scores[batch]).T, first_vertices[batch])
        return first_vertices

    def find_vertex_within(self, false_alarm_rate: float) -> int:
        """Return the vertex of highest detection rate that does not exceed `false_alarm_rate`."""
        return int(np.argmax(np.where(self.fpr <= false_alarm_rate, self.tpr, -1)))

    def find_min_cost_vertex(self, false_alarm_cost: float, miss_cost: float, prior: float) -> int:
        """Return the vertex of least expected cost. `prior` is the probability of an attack."""
        costs = (1 - prior) * false_alarm_cost * self.fpr + prior * miss_cost * (1 - self.tpr)
        return int(np.argmin(costs))

    def format_rule(self, vertex: int, names: Sequence[str]) -> str:
        """Return the rule of `vertex` as a Boolean expression over the column `names`."""
        text = ""
        for step in np.flatnonzero(self.functions[vertex] != KEEP):
            name, threshold = names[self.columns[step]], self.thresholds[vertex, step]
            b, not_b = f"{name} > {threshold:.6g}", f"{name} <= {threshold:.6g}"
            function = int(self.functions[vertex, step])
            if text:
                text = FUNCTIONS[function].format(a=f"({text})", b=f"({b})", not_b=f"({not_b})")
            else:
                text = b if function & 0b10 else not_b
        return text or ("always" if self.tpr[vertex] else "never")


@compile_kernel
def _evaluate_rules(
    scores: FloatArray,
    row_of_step: IndexArray,
    thresholds: FloatArray,
    functions: ByteArray,
) -> ByteArray:
    fired = np.zeros((len(functions), scores.shape[1]), np.uint8)
    fired[-1] = 1
    for vertex in range(len(functions)):
        a = fired[vertex]
        for step, function in enumerate(functions[vertex]):
            if function != KEEP:
                score, threshold = scores[row_of_step[step]], thresholds[vertex, step]
                for i in range(len(a)):
                    a[i] = (function >> (2 * a[i] + (score[i] > threshold))) & 1
    return fired


@compile_kernel
def _fill_first_vertices(fired: BoolArray, first_vertices: Int32Array) -> None:
    for vertex in range(len(fired) - 1, -1, -1):
        for i in range(len(first_vertices)):
            first_vertices[i] = vertex if fired[vertex, i] else first_vertices[i]
