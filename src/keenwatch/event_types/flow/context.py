"""The stream transform that adds the recent activity of a flow's endpoints.

One flow of a scan or of password guessing looks normal, but its predecessors do not. Context is a
function of the preceding `window_rows` rows alone, so it can be rebuilt from any point in a log.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import combine_hashes, factorize
from keenwatch.records import Record

#: A series is the flows that share two key columns while the third varies. A source has one
#: series for each port and destination, so that a scanner's normal flows keep a normal context.
_SERIES = {
    "source": ("src", "dst_port", "dst", "targets"),
    "pair": ("src", "dst", "dst_port", "ports"),
    "target": ("dst", "dst_port", "src", "sources"),
}
CONTEXT_COLUMNS = [
    f"recent.{series}.{measure}"
    for series, (*_, varying) in _SERIES.items()
    for measure in ("flows", varying, "failed", "regularity")
]
SOURCE_COLUMN_COUNT = 8  # The leading columns, which depend only on the source's own flows.
IS_PERIODICITY = np.array([name.endswith("regularity") for name in CONTEXT_COLUMNS])


class FlowContext(Record):
    """The state is the key columns, `time` and `failed` of the last `window_rows` flows."""

    key: ClassVar[str] = "flow.context"
    state_version: ClassVar[int] = 1
    output_schema: ClassVar[Mapping[str, pl.DataType]] = dict.fromkeys(
        CONTEXT_COLUMNS, pl.Float32()
    )

    window_rows: int = 32_768
    horizon_seconds: float = 300.0
    max_depth: int = 48  # Predecessors read for each flow. Beyond it, the count is extrapolated.
    interval_count: int = 6  # The intervals that determine regularity, however long they are.

    @property
    def warmup_rows(self) -> int:
        return self.window_rows

    def transform(
        self, rows: pl.DataFrame, state: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        flows = rows.select(
            "src",
            "dst",
            dst_port=pl.col("dst_port") if "dst_port" in rows.columns else pl.lit(0.0),
            time=pl.when(pl.all_horizontal(pl.col("src", "dst").is_not_null())).then("time"),
            failed=pl.col("failed").fill_null(False),
        )
        flows = pl.concat([flows.clear(), state, flows], how="diagonal")
        # Rows migrated from format 1 have hashes in place of their keys, until they age out.
        keys = {name: flows[name].hash() for name in ("src", "dst", "dst_port")}
        if "src_hash" in flows.columns:
            keys = {name: flows[f"{name}_hash"].fill_null(keys[name]) for name in keys}
        times, failed = (flows[name].to_numpy(writable=True) for name in ("time", "failed"))
        limits = self.window_rows, self.horizon_seconds, self.max_depth, self.interval_count
        measures = []
        for first, second, varying, _ in _SERIES.values():
            series_keys = combine_hashes(keys[first].to_numpy(), keys[second].to_numpy())
            series = factorize(series_keys)[0]
            variants = factorize(combine_hashes(series_keys, keys[varying].to_numpy()))[0]
            measures.append(_measure_series(series, variants, times, failed, len(rows), limits))
        context = pl.DataFrame(np.vstack(measures), CONTEXT_COLUMNS, orient="col")
        return rows.hstack(context), flows.tail(self.window_rows)

    def merge_states(self, earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([earlier, later], how="diagonal").tail(self.window_rows)


@compile_kernel
def _measure_series(
    series: IndexArray,
    variants: IndexArray,
    times: FloatArray,
    failed: BoolArray,
    new_count: int,
    limits: tuple[int, float, int, int],
) -> Float32Array:
    """Return flows, distinct variants, failures and regularity for the last `new_count` rows."""
    window_rows, horizon_seconds, max_depth, interval_count = limits
    row_count = len(series)
    measures = np.zeros((4, new_count), np.float32)
    last_of_series, last_of_variant = np.full(row_count, -1), np.full(row_count, -1)
    previous = np.full(row_count, -1)
    for row in range(row_count):
        if np.isnan(times[row]):
            continue
        previous[row], last_of_series[series[row]] = last_of_series[series[row]], row
        last_of_variant[variants[row]] = row
        if row < row_count - new_count:
            continue
        flows, distinct, failures, span = 0, 0, 0, 0.0
        gaps, gap_sum, gap_squares = 0, 0.0, 0.0
        earlier, later = row, row
        for depth in range(max_depth + 1):
            if earlier < max(row - window_rows, 0):
                break
            age = abs(times[row] - times[earlier])
            if age <= horizon_seconds:
                flows += 1
                distinct += last_of_variant[variants[earlier]] == earlier
                failures += failed[earlier]
                span = max(span, age)
            elif depth > interval_count:
                break
            if 0 < depth <= interval_count:
                gap = abs(times[later] - times[earlier])
                gaps, gap_sum, gap_squares = gaps + 1, gap_sum + gap, gap_squares + gap * gap
            earlier, later = previous[earlier], earlier
        output = measures[:, row - (row_count - new_count)]
        output[0] = flows * horizon_seconds / max(span, 1.0) if flows > max_depth else flows
        output[1], output[2] = distinct, failures
        if gaps == interval_count and gap_sum > 0:
            mean = gap_sum / gaps
            deviation = np.sqrt(max(gap_squares / gaps - mean * mean, 0.0))
            output[3] = mean / (deviation + 0.02 * mean + 0.1)
    return measures
