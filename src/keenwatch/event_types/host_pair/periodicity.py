"""The regularity of a pair's latest connections, in time and in size.

The test is a likelihood ratio on the logarithms of the intervals. A beacon's lie in a narrow peak,
apart from outliers such as sleep gaps. Those of other traffic spread widely. Retries are first
merged into one callback, at each of several scales.
"""

import numpy as np
import polars as pl

from keenwatch.arrays import AnyArray, FloatArray
from keenwatch.event_types.entity.activity import COUNT, RING_SIZE, TICK_SECONDS
from keenwatch.kernels import compile_kernel

SIZE_STEPS_PER_DOUBLING = 8
MIN_INTERVALS = 5
MIN_PERIOD_SECONDS = 0.5
MAX_RETRY_SHARE = 0.25  # A gap below this share of the period is a retry.
MAX_INLIER_RATIO = 2.2  # Intervals within this factor of the median give the period and jitter.
MAX_SIZE_STEPS = 2  # Sizes this near the median count as the same: about 20%.

_PERIOD_QUANTILES = np.array([0.0, 0.6, 0.85])  # Of the gaps. The first merges nothing.
_BACKGROUND_DENSITY = 0.42  # The peak density of a Poisson process's log intervals, once merged.
# Merging makes random arrivals more regular too. So each merged gap costs nats, by its excess over
# the share of the period at which it is clearly a retry.
_CLEAR_RETRY_SHARE, _MERGE_PENALTY = 0.1, 10.0
_OUTLIER_SHARE = 0.25
_DEVIATIONS = np.array([0.08, 0.18, 0.33])[:, None]  # The last fits a jitter of 50%.
_STEPS_PER_NAT = 50
_DISTANCES = np.arange(2 * _STEPS_PER_NAT) / _STEPS_PER_NAT
_DENSITIES = np.exp(-0.5 * (_DISTANCES / _DEVIATIONS) ** 2) / (_DEVIATIONS * np.sqrt(2 * np.pi))
#: An interval's log likelihood ratio, by deviation and by its log distance from the median.
_GAINS = np.log((1 - _OUTLIER_SHARE) * _DENSITIES / _BACKGROUND_DENSITY + _OUTLIER_SHARE)

#: `regularity` is in nats, and `jitter` is the standard deviation as a share of `period`.
#: `callback_share` is the share of connections that are no retries.
COLUMNS = ["regularity", "period", "jitter", "callback_share", "size_regularity"]
COLUMNS += ["typical_bytes_out", "typical_bytes_in"]


def encode_sizes(byte_counts: FloatArray) -> AnyArray:
    steps = np.log2(1 + byte_counts, dtype=np.float32) * SIZE_STEPS_PER_DOUBLING + 0.5
    return np.ascontiguousarray(np.minimum(steps, 255), np.uint8)


def measure_periodicity(activity: AnyArray) -> pl.DataFrame:
    """Return the `COLUMNS` of `ACTIVITY` records. Those of timing are 0 without a period."""
    counts = activity["sums"][:, COUNT].astype(np.int64).clip(0, RING_SIZE)
    is_used = np.arange(RING_SIZE) < counts[:, None]
    ticks = np.sort(np.where(is_used, activity["ticks"], np.int32(2**31 - 1)), axis=1)
    timing = _measure_timing(ticks, counts, _GAINS, _PERIOD_QUANTILES)
    sizes = np.where(is_used, activity["sizes"].transpose(2, 0, 1), np.int16(999))
    medians = np.sort(sizes, axis=2)[:, np.arange(len(counts)), counts // 2]
    is_typical = np.abs(sizes[0] - medians[0, :, None]) <= MAX_SIZE_STEPS
    typical_bytes = 2 ** (medians.T / SIZE_STEPS_PER_DOUBLING) - 1
    values = np.column_stack([timing, is_typical.sum(axis=1) / counts.clip(1), typical_bytes])
    return pl.DataFrame(values, COLUMNS, orient="row")


@compile_kernel
def _measure_timing(
    ticks: AnyArray, counts: AnyArray, gains: FloatArray, quantiles: FloatArray
) -> FloatArray:
    results = np.zeros((len(counts), 4))
    gaps, intervals, scratch = np.empty(RING_SIZE), np.empty(RING_SIZE), np.empty(RING_SIZE)
    totals = np.empty(len(gains))
    for row in range(len(counts)):
        gap_count, previous_count = counts[row] - 1, -1
        if gap_count < MIN_INTERVALS:
            continue
        for index in range(gap_count):
            gaps[index] = (np.int64(ticks[row, index + 1]) - ticks[row, index]) * TICK_SECONDS
        for quantile in quantiles:
            scale = _select_quantile(gaps, gap_count, quantile, scratch) if quantile else 0.0
            count, elapsed, penalty = 0, 0.0, 0.0
            for index in range(gap_count):
                elapsed += gaps[index]
                if gaps[index] > MAX_RETRY_SHARE * scale:
                    intervals[count], elapsed = elapsed, 0.0
                    count += 1
                elif gaps[index]:
                    penalty += _MERGE_PENALTY * max(gaps[index] / scale - _CLEAR_RETRY_SHARE, 0.0)
            if count < MIN_INTERVALS or count == previous_count:
                continue
            previous_count, median = count, _select_quantile(intervals, count, 0.5, scratch)
            inlier_count, total, squares = 0, 0.0, 0.0
            totals[0], totals[1], totals[2] = 0.0, -penalty / 2, -penalty  # Chance is not exact.
            for index in range(count):
                distance = abs(np.log(intervals[index] / median))
                step = min(int(distance * _STEPS_PER_NAT + 0.5), gains.shape[1] - 1)
                for deviation in range(len(gains)):
                    totals[deviation] += gains[deviation, step]
                if distance < np.log(MAX_INLIER_RATIO):
                    inlier_count += 1
                    total, squares = total + intervals[index], squares + intervals[index] ** 2
            regularity, period = max(totals[0], totals[1], totals[2]), total / inlier_count
            if regularity > results[row, 0] and period >= MIN_PERIOD_SECONDS:
                results[row, 0], results[row, 1] = regularity, period
                results[row, 2] = np.sqrt(max(squares / inlier_count / period**2 - 1, 0.0))
                results[row, 3] = (count + 1) / counts[row]
    return results


@compile_kernel
def _select_quantile(values: FloatArray, count: int, quantile: float, scratch: FloatArray) -> float:
    """Return a quantile of the first `count` values, by Hoare's selection."""
    for index in range(count):
        scratch[index] = values[index]
    rank, low, high = int(quantile * count), 0, count - 1
    while low < high:
        pivot, left, right = scratch[rank], low, high
        while left <= right:
            while scratch[left] < pivot:
                left += 1
            while scratch[right] > pivot:
                right -= 1
            if left <= right:
                scratch[left], scratch[right] = scratch[right], scratch[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return float(scratch[rank])
