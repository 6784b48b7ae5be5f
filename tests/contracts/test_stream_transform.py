"""The contract of `StreamTransform`, for the transforms of every registered event type."""

import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from keenwatch.store.serialization import encode_parquet


@pytest.fixture(scope="module")
def cases(samples):
    """Each transform, with input rows that span more than twice its `warmup_rows`."""
    result = []
    for sample in samples.values():
        rows = sample.event_type.conform_batch(sample.batch)
        for transform in sample.event_type.transforms:
            duration = rows["time"].max() - rows["time"].min()
            repeats = range(2 * transform.warmup_rows // len(rows) + 2)
            long = pl.concat(rows.with_columns(pl.col("time") + i * duration) for i in repeats)
            result.append((transform, long))
    assert result
    return result


def run_transform(transform, batches, state=None):
    state, outputs = pl.DataFrame() if state is None else state, []
    for rows in batches:
        output, state = transform.transform(rows, state)
        outputs.append(output)
    return pl.concat(outputs), state


def test_output_has_the_declared_columns(cases):
    for transform, rows in cases:
        output, _ = run_transform(transform, [rows[:100]])
        assert dict(output.schema) == dict(rows.schema) | dict(transform.output_schema)


def test_output_is_independent_of_batch_boundaries_and_of_later_rows(cases):
    for transform, rows in cases:
        expected, _ = run_transform(transform, [rows])
        cuts = [0, 1, *np.sort(np.random.default_rng(0).integers(2, len(rows), 6)), len(rows)]
        batches = [rows[start:end] for start, end in itertools.pairwise(cuts)]
        assert_frame_equal(run_transform(transform, batches)[0], expected)


def test_a_stored_state_resumes_exactly(cases):
    for transform, rows in cases:
        _, state = run_transform(transform, [rows[:1000]])
        stored = pl.read_parquet(encode_parquet(state))
        resumed, _ = run_transform(transform, [rows[1000:2000]], stored)
        assert_frame_equal(resumed, run_transform(transform, [rows[:2000]])[0][1000:])


def test_the_state_is_bounded_and_forgets_its_start(cases):
    for transform, rows in cases:
        warmup_rows = transform.warmup_rows
        expected, final_state = run_transform(transform, [rows])
        late_start, _ = run_transform(transform, [rows[500:]])
        assert_frame_equal(late_start[warmup_rows:], expected[500 + warmup_rows :])
        assert len(final_state) <= len(run_transform(transform, [rows[:warmup_rows]])[1])


def test_merged_states_equal_the_state_of_the_whole_stream(cases):
    for transform, rows in cases:
        for cut in (300, len(rows) - 300):
            earlier, later = (
                run_transform(transform, [part])[1] for part in (rows[:cut], rows[cut:])
            )
            assert_frame_equal(
                transform.merge_states(earlier, later), run_transform(transform, [rows])[1]
            )


def test_only_relative_event_time_matters(cases):
    for transform, rows in cases:
        shifted = rows[:500].with_columns(pl.col("time") - 7 * 86_400)
        outputs = (
            run_transform(transform, [each])[0].drop("time") for each in (rows[:500], shifted)
        )
        assert_frame_equal(*outputs)
