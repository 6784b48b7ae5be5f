"""Event time, made robust to a single outlying timestamp."""

import numpy as np
import polars as pl

from keenwatch.arrays import FloatArray, IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.readers.format import State

IDLE_TIMEOUT_SECONDS = 60.0  # An item closes after this long without a call.
MIN_EPOCH_SECONDS = 1e8  # A smaller timestamp is a time of day: it gives intervals, but no date.
_MAX_EPOCH_SECONDS = 1e11
_MAX_STEP_SECONDS = 1.0  # A larger step must be confirmed by the next record.


def clamp_timestamps(
    events: pl.DataFrame, state: State, is_last: bool
) -> tuple[pl.DataFrame, State]:
    """Clamp each outlier in `time` between its neighbours, and add the monotonic `elapsed`.

    A final event with a large step stays in the state until the next record arrives.
    """
    if "unconfirmed" in state.tables:
        events = pl.concat([state.tables["unconfirmed"], events])
    clock = np.array(state.facts.get("clock", [None, None, 0.0]), dtype=np.float64)
    stamps, lines = (events[name].to_numpy(writable=True) for name in ("time", "line"))
    stamps[stamps > _MAX_EPOCH_SECONDS] = np.nan
    times, elapsed = _advance_clock(stamps, lines, is_last, clock)
    state = state.with_facts(clock=[None if np.isnan(value) else value for value in clock.tolist()])
    state = state.with_tables(unconfirmed=events.slice(len(times)))
    columns = pl.Series("time", times, nan_to_null=True), pl.Series("elapsed", elapsed)
    return events.head(len(times)).with_columns(columns), state


@compile_kernel
def _advance_clock(
    stamps: FloatArray, lines: IndexArray, is_last: bool, clock: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the time and the elapsed time of each confirmed event. Updates `clock` in place."""
    times, elapsed_times = np.empty_like(stamps), np.empty_like(stamps)
    now, latest, elapsed = clock[0], clock[1], clock[2]
    row = 0
    while row < len(stamps):
        stamp = stamps[row]
        if abs(stamp - now) > _MAX_STEP_SECONDS:
            next_row = row + 1
            while next_row < len(stamps) and lines[next_row] == lines[row]:
                next_row += 1
            if next_row == len(stamps) and not is_last:
                break
            if next_row < len(stamps) and not np.isnan(stamps[next_row]):
                stamp = min(max(stamp, min(now, stamps[next_row])), max(now, stamps[next_row]))
        if not np.isnan(stamp):
            now = stamp
        if np.isnan(latest):
            latest = now
        elif now > latest or now < latest - IDLE_TIMEOUT_SECONDS:  # The latter: concatenated logs.
            elapsed += min(abs(now - latest), 2 * IDLE_TIMEOUT_SECONDS)
            latest = now
        times[row], elapsed_times[row] = now, elapsed
        row += 1
    clock[0], clock[1], clock[2] = now, latest, elapsed
    return times[:row], elapsed_times[:row]
