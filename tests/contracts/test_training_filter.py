"""The contract of `TrainingFilter`, for every filter on every registered event type."""

from functools import partial

import numpy as np
import polars as pl
import pytest

from keenwatch import Detector
from keenwatch.detector.block import sample_block
from keenwatch.detector.columns import Replay
from keenwatch.detector.filters import TRAINING_FILTERS
from keenwatch.detector.labels import apply_labels
from keenwatch.operations.suppress import add_suppression
from keenwatch.parallel.workers import WorkerPool
from keenwatch.store.directory import ModelDirectory
from keenwatch.triage.quarantine import QuarantineFilter

ALLOWED_ACTIONS = {
    "batch": {"drop", "calibrate", "hold"},
    "buffer": {"drop", "defer", "hold"},
}
FILTER_CLASSES = [*TRAINING_FILTERS, QuarantineFilter]


@pytest.fixture(scope="module")
def cases(samples, tmp_path_factory):
    """By filter class: for each event type, the filter and a block of which half is labelled."""
    result = {filter_class: [] for filter_class in FILTER_CLASSES}
    for key, sample in samples.items():
        path = tmp_path_factory.mktemp(key) / "model"
        sample.detector.save(path)
        detector = Detector.load(path)
        scores = detector.model.score_rows(sample.attack_rows, 0.01)
        detector.learn_group(scores.filter(pl.col("_verdict") != "normal")[:30], "attack")
        detector.save(path)
        add_suppression(path, ["verdict=attack"])

        rows = pl.concat([sample.attack_rows, sample.normal_rows])
        rows = pl.concat([apply_labels(rows, label, {}) for label in (None, "normal")])
        block = sample_block(detector.state, [rows], True, np.random.default_rng(0)).rows
        options = {"detector": detector.key, "directory": ModelDirectory(path)}
        factories = {QuarantineFilter: partial(QuarantineFilter, **options)}
        for filter_class, entries in result.items():
            create_filter = partial(factories.get(filter_class, filter_class), detector.state)
            entries.append((create_filter, rows if filter_class.stage == "batch" else block))
    return result


def collect_decisions(create_filter, rows):
    with WorkerPool() as workers:
        decisions = create_filter().select_rows(rows, np.random.default_rng(1), workers)
        return [(sorted(d.indices.tolist()), d.action, d.reason) for d in decisions]


def test_keys_are_distinct():
    assert len({filter_class.key for filter_class in FILTER_CLASSES}) == len(FILTER_CLASSES)


@pytest.mark.parametrize("filter_class", FILTER_CLASSES)
def test_only_unlabelled_rows_are_selected_and_each_has_a_reason(cases, filter_class):
    selected_count = 0
    for create_filter, rows in cases[filter_class]:
        for indices, action, reason in collect_decisions(create_filter, rows):
            assert rows[Replay.presumed].gather(indices).all()
            assert action in ALLOWED_ACTIONS[filter_class.stage]
            assert reason
            selected_count += len(indices)
    assert selected_count, "the samples must exercise every filter"


@pytest.mark.parametrize("filter_class", FILTER_CLASSES)
def test_the_same_seed_gives_the_same_decisions(cases, filter_class):
    for create_filter, rows in cases[filter_class]:
        assert collect_decisions(create_filter, rows) == collect_decisions(create_filter, rows)
