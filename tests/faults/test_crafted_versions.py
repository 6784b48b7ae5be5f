"""Versions with valid checksums, whose arrays would make a kernel read out of bounds."""

from copy import copy

import numpy as np
import pytest
from msgspec.structs import asdict, force_setattr, replace
from support.synthetic import make_flows, make_shells, make_traces, make_uploads, train_detector

from keenwatch import Detector
from keenwatch.detector.score_fusion import Fusion
from keenwatch.detector.site import PRIMARY_KEY, Site
from keenwatch.errors import InvalidVersionError
from keenwatch.fusion.combination import OR, Combination
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory


@pytest.fixture(scope="module")
def states():
    """For each event type, a state with every kind of record."""
    generators = {"flows": (make_flows, make_uploads), "traces": (make_traces, make_shells)}
    states = {}
    for kind, (make_normal, make_attack) in generators.items():
        state = train_detector(make_normal(300, 0), (make_attack(30, 1), "attack")).state
        rates = np.array([0.0, 1.0])
        steps = np.zeros(1, np.int64), np.zeros((2, 1)), np.full((2, 1), OR, np.uint8)
        rules = Combination(rates, rates, *steps)
        fusion = replace(state.model.fusion, rules=rules, rule_inputs=("classifier",))
        states[kind] = replace(state, model=replace(state.model, fusion=fusion))
    return states


def replace_at_path(value, path, change):
    """Return a copy with `change` applied at `path`, unvalidated. "0" selects the first entry."""
    if not path:
        return change(value)
    key, _, rest = path.partition("/")
    if isinstance(value, tuple):
        return (replace_at_path(value[0], rest, change), *value[1:])
    if isinstance(value, dict):
        key = next(iter(value)) if key == "0" else key
        return value | {key: replace_at_path(value[key], rest, change)}
    force_setattr(record := copy(value), key, replace_at_path(getattr(value, key), rest, change))
    return record


def commit_state(model, state):
    directory = ModelDirectory(model)
    with directory.lock_for_writing():
        versions.commit_version(directory, Site({PRIMARY_KEY: state}), "")


def assert_rejected(model, state):
    commit_state(model, state)
    with pytest.raises(InvalidVersionError) as raised:
        Detector.load(model)
    assert (raised.value.file, raised.value.details["version"]) == (str(model), 1)


def add_offset(array):
    return array + 10**6


def drop_last(array):
    return array[:-1]


@pytest.mark.parametrize("kind", ["flows", "traces"])
def test_an_unchanged_state_loads(states, tmp_path, kind):
    commit_state(tmp_path, states[kind])
    assert Detector.load(tmp_path).state.label_counts == states[kind].label_counts


@pytest.mark.parametrize(
    ("kind", "path", "change"),
    [
        ("flows", "classifier/voters/0/features", add_offset),
        ("flows", "classifier/voters/0/roots", add_offset),
        ("flows", "classifier/voters/0/links", np.zeros_like),
        ("flows", "classifier/voters/0/links", lambda links: links - 10**6),
        ("flows", "classifier/voters/0/links", lambda links: links.astype(float)),
        ("flows", "classifier/voters/0/thresholds", drop_last),
        ("flows", "classifier/voters/0/thresholds", lambda array: array.astype(np.float16)),
        ("flows", "classifier/voters/0/classes", add_offset),
        ("flows", "classifier/weights", drop_last),
        ("flows", "classifier/regions/attack/prototypes", lambda array: array[:0]),
        ("traces", "fusion/calibrators/0/neg_log_p", drop_last),
        ("flows", "pool/members/0/scaler/knots", drop_last),
        ("flows", "pool/members/0/scaler/encoders/0/slots", lambda slots: slots - 3),
        ("flows", "pool/block_members/0/scaler/surprisal", lambda array: array[:, :2]),
        ("flows", "pool/members/flow.clusters/centroids", lambda array: array[:, :1]),
        ("flows", "event_type/numeric_columns", lambda names: (*names, "more")),
        ("flows", "event_type", lambda record: asdict(record) | {"type": "packets"}),
        ("flows", "budget/findings_per_day", lambda _: "many"),
        ("flows", "fusion", lambda _: None),
        ("flows", "fusion", lambda _: Fusion()),
        ("flows", "fusion/rule_inputs", lambda _: ("absent",)),
        ("flows", "fusion/rules/thresholds", drop_last),
        ("flows", "fusion/rules/columns", add_offset),
        ("traces", "pool/members/trace.neighbours/index/postings", add_offset),
        ("traces", "pool/members/trace.neighbours/index/offsets", add_offset),
        ("traces", "pool/members/trace.neighbours/index/families", drop_last),
        ("traces", "pool/block_members/0/hmm/emissions", drop_last),
    ],
)
def test_inconsistent_records_are_rejected(states, tmp_path, kind, path, change):
    assert_rejected(tmp_path, replace_at_path(states[kind], f"model/{path}", change))


def test_the_replay_buffer_must_match_the_schema(states, tmp_path):
    replay_buffer = states["flows"].replay_buffer.cast({"sent": str})
    assert_rejected(tmp_path, replace(states["flows"], replay_buffer=replay_buffer))
