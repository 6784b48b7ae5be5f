"""The contract of `PoolMember`, for every member of every registered event type."""

import numpy as np
import polars as pl
import pytest

from keenwatch.event_types import EVENT_TYPES
from keenwatch.protocols import PoolMember, TrainingData
from keenwatch.store.migrations import FORMAT
from keenwatch.store.serialization import build_record, serialize_record, unpack_record

CASES = [
    pytest.param((each.get_key(), member), id=f"{member.get_key()}-{index}")
    for each in EVENT_TYPES
    for index, member in enumerate([*each.members, *each.block_members])
]


class Case:
    def __init__(self, sample, unfitted):
        self.event_type, self.unfitted = sample.event_type, unfitted
        self.data = TrainingData(self.event_type, sample.normal_rows, sample.normal_rows, 0.8)
        self.rows = pl.concat([sample.attack_rows, sample.normal_rows[:100]])
        self.member = unfitted.partial_fit(self.data, np.random.default_rng(0))

    def score_rows(self, member, rows=None):
        features = self.event_type.extract_features(self.rows if rows is None else rows)
        return member.score_samples(features)


@pytest.fixture(scope="module", params=CASES)
def case(request, samples):
    key, unfitted = request.param
    return Case(samples[key], unfitted)


def serialize_member(member):
    return serialize_record(member, FORMAT)


def test_keys_identify_member_classes():
    members = [member for each in EVENT_TYPES for member in (*each.members, *each.block_members)]
    assert len({member.get_key() for member in members}) == len(set(map(type, members)))
    assert all(isinstance(member.__struct_config__.tag, str) for member in members)
    assert not any(":" in member.get_key() for member in members)


def test_scores_are_finite_with_one_value_for_each_item(case):
    for rows in (case.rows, case.event_type.create_probe_row()):
        scores = case.score_rows(case.member, rows)
        assert scores
        for values in scores.values():
            assert values.shape == (len(rows),)
            assert values.dtype.kind in "fb"
            assert np.isfinite(values).all()


def test_a_score_is_independent_of_the_rest_of_the_batch(case):
    together = case.score_rows(case.member)
    parts = [case.score_rows(case.member, rows) for rows in (case.rows[:1], case.rows[1:])]
    for name, values in together.items():
        np.testing.assert_allclose(
            np.concatenate([part[name] for part in parts]), values, rtol=1e-9
        )


def test_the_same_seed_gives_the_same_member(case):
    again = case.unfitted.partial_fit(case.data, np.random.default_rng(0))
    assert serialize_member(again) == serialize_member(case.member)


def test_fitting_and_scoring_leave_the_member_unchanged(case):
    before = serialize_member(case.unfitted), serialize_member(case.member)
    case.score_rows(case.member)
    for member in (case.unfitted, case.member):
        member.partial_fit(case.data, np.random.default_rng(1))
    assert (serialize_member(case.unfitted), serialize_member(case.member)) == before


def test_the_stored_record_gives_the_same_scores(case):
    record, arrays, _ = unpack_record(serialize_member(case.member))
    assert record["type"] == case.member.get_key()
    loaded = build_record(PoolMember, record, arrays)
    np.testing.assert_equal(case.score_rows(loaded), case.score_rows(case.member))


def test_a_single_item_can_be_fitted(case):
    data = TrainingData(case.event_type, case.rows[:1], case.rows[:1], 1.0)
    scores = case.score_rows(case.unfitted.partial_fit(data, np.random.default_rng(0)))
    assert all(np.isfinite(values).all() for values in scores.values())


def test_repeated_blocks_do_not_grow_the_member(case):
    member, rng = case.member, np.random.default_rng(2)
    for _ in range(4):
        member = member.partial_fit(case.data, rng)
    assert len(serialize_member(member)) <= 1.1 * len(serialize_member(case.member))
