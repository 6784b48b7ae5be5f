"""The stored form of records, and the compatibility of stored models."""

import json
from unittest import mock

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from msgspec import ValidationError, field
from polars.testing import assert_frame_equal
from support.synthetic import make_flows, make_shells, make_traces, make_uploads, train_detector

from keenwatch import Detector
from keenwatch.arrays import FloatArray
from keenwatch.detector.config import CalibrationConfig, DetectorConfig, ReplayConfig
from keenwatch.detector.site import PRIMARY_KEY
from keenwatch.errors import InvalidVersionError
from keenwatch.records import Record
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.migrations import FORMAT
from keenwatch.store.serialization import build_record, serialize_record, unpack_record


class Example(Record):
    arrays: dict[str, dict[str, FloatArray]] = field(name="stored_arrays", default={})
    frames: tuple[pl.LazyFrame | None, ...] = ()


@pytest.fixture(scope="module", params=[(make_flows, make_uploads), (make_traces, make_shells)])
def case(request):
    """Two blocks, a detector trained on them, and test items."""
    make_normal, make_attack = request.param
    blocks = [make_normal(1500, 1), (make_attack(60, 2), "attack")]
    return blocks, train_detector(*blocks), pl.concat([make_normal(400, 3), make_attack(40, 4)])


def unpack(record):
    return unpack_record(serialize_record(record, FORMAT))[:2]


def save_edited(detector, path, edit_record):
    """Commit the result of `edit_record(record, arrays)` on the JSON form of the state."""
    record, arrays = unpack(detector.state)
    record = edit_record(record, arrays)
    directory = ModelDirectory(path)
    content = safetensors.numpy.save(
        arrays
        | {
            "structure": encode_json(
                {"format": FORMAT, "record": {"detectors": {PRIMARY_KEY: record}}}
            )
        }
    )
    with (
        directory.lock_for_writing(),
        mock.patch.object(versions, "serialize_record", return_value=content),
    ):
        versions.commit_version(directory, detector.site, "")


def encode_json(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def reverse_keys(value):
    if isinstance(value, dict):
        return {key: reverse_keys(value[key]) for key in reversed(value)}
    return list(map(reverse_keys, value)) if isinstance(value, list) else value


def assert_same_results(actual, expected):
    """The order of a sum may change the last bits of a score."""
    assert_frame_equal(actual, expected, rel_tol=1e-9, abs_tol=1e-9)


def test_a_record_survives_a_round_trip():
    values, rows = np.arange(6.0).reshape(2, 3).T, pl.DataFrame({"calls": [["open"], []]})
    content = serialize_record(Example({"type": {"x": values}}, (rows.lazy(), None)), FORMAT)
    record, arrays, format_version = unpack_record(content)
    assert (set(record), format_version) == ({"stored_arrays", "frames"}, FORMAT)
    loaded = build_record(Example, record, arrays)
    assert np.array_equal(loaded.arrays["type"]["x"], values)
    assert loaded.frames[0].collect().equals(rows)
    assert loaded.frames[1] is None


def test_keys_with_slashes_do_not_share_arrays():
    example = Example({"a/b": {"c": np.zeros(1)}, "a": {"b/c": np.ones(1)}})
    loaded = build_record(Example, *unpack(example)).arrays
    assert (loaded["a/b"]["c"][0], loaded["a"]["b/c"][0]) == (0, 1)


def test_a_wrong_dtype_is_refused_with_its_path():
    with pytest.raises(ValidationError, match=r"float16.*stored_arrays"):
        build_record(Example, *unpack(Example({"a": {"b": np.ones(1, np.float16)}})))


def set_wrong_dtype(record, arrays):
    name = record["model"]["calibration"]["overall"]["knots"]
    arrays[name] = arrays[name].astype(np.float16)
    return record


def set_unknown_member(record, arrays):
    next(iter(record["model"]["pool"]["members"].values()))["type"] = "subprocess.Popen"
    return record


def set_unknown_event_type(record, arrays):
    record["model"]["event_type"]["type"] = "subprocess.Popen"
    return record


def add_unknown_field(record, arrays):
    record["model"]["budget"]["extra_field"] = 1
    return record


@pytest.mark.parametrize(
    ("edit_record", "names"),
    [
        (set_wrong_dtype, ["float16", "calibration.overall.knots"]),
        (set_unknown_member, ["subprocess.Popen", "pool.members"]),
        (set_unknown_event_type, ["subprocess.Popen", "event_type"]),
        (add_unknown_field, ["extra_field", "budget"]),
    ],
)
def test_an_invalid_model_is_refused_by_name(case, tmp_path, edit_record, names):
    save_edited(case[1], tmp_path, edit_record)
    with pytest.raises(InvalidVersionError) as error:
        Detector.load(tmp_path)
    assert (error.value.file, error.value.details["version"]) == (str(tmp_path), 1)
    assert all(name in error.value.details["reason"] for name in names)


def test_a_stored_config_applies_to_later_blocks(tmp_path):
    config = DetectorConfig(
        replay=ReplayConfig(normal_fit_items=150), calibration=CalibrationConfig(knot_count=20)
    )
    detector = train_detector(make_flows(100, 1), config=config)
    detector.save(tmp_path)
    loaded = Detector.load(tmp_path)
    assert unpack(loaded.model.config)[0] == unpack(config)[0] != unpack(DetectorConfig())[0]
    for each in (detector, loaded):
        each.learn(make_flows(2000, 2))
    assert len(loaded.state.replay_buffer.filter(_role="fit").collect()) == 150
    assert len(loaded.model.calibration.overall.knots) <= 20
    assert loaded.score(make_flows(200, 3)).equals(detector.score(make_flows(200, 3)))


def test_the_order_of_member_scores_changes_no_verdict(case, tmp_path, monkeypatch):
    _, detector, items = case
    expected = detector.score(items, 0.05)
    detector.save(tmp_path)
    for member_class in {type(member) for member in detector.model.pool.members.values()}:

        def score_in_reverse(member, features, score_samples=member_class.score_samples):
            return dict(reversed(score_samples(member, features).items()))

        monkeypatch.setattr(member_class, "score_samples", score_in_reverse)
    assert_same_results(Detector.load(tmp_path).score(items, 0.05), expected)


def test_the_order_of_stored_keys_changes_no_verdict(case, tmp_path):
    _, detector, items = case
    save_edited(detector, tmp_path, lambda record, _: reverse_keys(record))
    loaded = Detector.load(tmp_path)
    assert list(loaded.model.pool.members) == list(detector.model.pool.members)[::-1]
    assert_same_results(loaded.score(items, 0.05), detector.score(items, 0.05))


def test_a_model_gains_a_new_standing_member_at_its_next_block(case, tmp_path, monkeypatch):
    blocks, detector, items = case
    event_class = type(detector.model.event_type)
    new_member, *old_members = event_class.members
    key = new_member.get_key()
    with monkeypatch.context() as patch:
        patch.setattr(event_class, "members", old_members)
        old_detector = train_detector(*blocks)
        expected = old_detector.score(items)
        old_detector.save(tmp_path)

    loaded = Detector.load(tmp_path)
    assert key not in loaded.model.pool.members
    assert_frame_equal(loaded.score(items), expected, check_exact=True)
    loaded.learn(items[:400])
    assert key in loaded.model.pool.members
    assert any(name.startswith(f"{key}:") for name in loaded.model.fusion.calibrators)
    verdicts = loaded.score(items, 0.01)["verdict"]
    assert (verdicts[:400] == "normal").mean() > 0.95 and (verdicts[400:] == "attack").mean() > 0.9
