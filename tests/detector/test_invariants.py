"""Invariants of a detector, for each event type."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support.synthetic import make_flows, make_shells, make_traces, make_uploads, train_detector

from keenwatch import Detector
from keenwatch.errors import InvalidArgumentError, NotFittedError, SchemaMismatchError
from keenwatch.readers import from_frame
from keenwatch.samples.flows import simulate


def make_office_flows(count, seed):
    return simulate(count, seed=seed).drop("label")


def make_scans(count, seed):
    log = simulate(1000, attacks={"port-scan": count}, seed=seed)
    return log.filter(pl.col("label") != "normal").drop("label")


@pytest.fixture(
    scope="module",
    params=[
        (make_flows, make_uploads),
        (make_traces, make_shells),
        (make_office_flows, make_scans),
    ],
)
def case(request):
    make_normal, make_attack = request.param
    blocks = [make_normal(1500, 1), (make_attack(60, 2), "attack"), make_normal(500, 3)]
    return blocks, train_detector(*blocks), pl.concat([make_normal(400, 4), make_attack(40, 5)])


def test_the_same_seed_gives_the_same_scores(case):
    blocks, detector, test_items = case
    assert_frame_equal(
        train_detector(*blocks).score(test_items), detector.score(test_items), check_exact=True
    )
    assert not train_detector(*blocks, seed=1).score(test_items).equals(detector.score(test_items))


def test_a_saved_detector_scores_and_learns_the_same(case, tmp_path):
    blocks, detector, test_items = case
    detector.save(tmp_path / "model")
    loaded, unsaved = Detector.load(tmp_path / "model"), train_detector(*blocks)
    assert_frame_equal(loaded.score(test_items), detector.score(test_items), check_exact=True)
    loaded.learn(test_items[400:], "again")
    unsaved.learn(test_items[400:], "again")
    assert_frame_equal(loaded.score(test_items), unsaved.score(test_items), check_exact=True)


def test_a_row_depends_on_no_later_item_batch_size_or_worker(case, tmp_path, monkeypatch):
    _, detector, test_items = case
    expected, batch = detector.score(test_items), from_frame(test_items)
    assert_frame_equal(detector.score(test_items[:123]), expected[:123], check_exact=True)
    detector.save(tmp_path / "model")
    monkeypatch.setattr("keenwatch.detector.batching.BATCH_COST", 700)
    batches = [batch.with_rows(rows) for rows in batch.rows.iter_slices(37)]
    for worker_count in (1, 5):
        with ThreadPoolExecutor(worker_count) as executor:
            scores = Detector.load(tmp_path / "model", executor).score(batches)
        assert_frame_equal(scores, expected, check_exact=True)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.5])
def test_an_item_alerts_at_the_budgets_above_its_score(case, rate):
    _, detector, test_items = case
    rows = detector.score(test_items, rate)
    assert rows["score"].equals(detector.score(test_items, 0.2)["score"])
    assert (rows["verdict"] != "normal").equals(rows["score"] > -np.log10(rate))


def test_scores_are_finite_and_mostly_distinct(case):
    _, detector, test_items = case
    scores = detector.score(test_items)["score"]
    assert scores.is_finite().all()
    assert scores.n_unique() > 0.98 * len(test_items)


def test_a_known_attack_gets_its_label_as_verdict(case):
    _, detector, test_items = case
    rows = detector.score(test_items, 0.01)
    assert (rows["verdict"][400:] == "attack").mean() >= 0.9
    assert (rows["verdict"][:400] == "normal").mean() >= 0.97
    assert rows["closest"].unique().to_list() == ["attack"]


def test_a_failed_block_changes_nothing(case):
    _, detector, test_items = case
    before = detector.state
    mismatched = from_frame(pl.DataFrame({"height": [1.0], "width": [2.0]}))
    with pytest.raises(SchemaMismatchError) as error:
        detector.learn([from_frame(test_items), mismatched])
    assert error.value.file == mismatched.rows["source"][0]
    assert error.value.details.keys() in ({"sensor"}, {"columns"})
    assert detector.state is before


def test_extreme_values_and_unseen_categories_get_finite_scores():
    detector = train_detector(make_flows(1000, 1), (make_uploads(30, 2), "upload"))
    extreme_rows = pl.DataFrame(
        {
            "service": ["gopher", None, "web"],
            "sent": [1e38, None, -1e30],
            "received": [float("inf"), None, float("nan")],
            "duration": [0.0, None, 1e300],
        }
    )
    rows = detector.score(extreme_rows, 0.01)
    assert rows["score"].is_finite().all()
    assert "normal" not in rows["verdict"]


def test_an_unfitted_detector_raises_an_error():
    with pytest.raises(NotFittedError):
        Detector().score(make_flows(1, 0))


def test_items_may_be_frames_paths_or_lists_of_them(tmp_path):
    first, second = make_flows(300, 1), make_flows(200, 2)
    second.write_csv(tmp_path / "second.csv")
    detector = Detector()
    assert detector.learn([first, tmp_path / "second.csv"]).learned == {"normal": 500}
    assert detector.score(first.clear()).columns == [
        "source",
        "item",
        "score",
        "verdict",
        "closest",
    ]
    for items in (None, np.zeros((3, 4))):
        with pytest.raises(InvalidArgumentError):
            detector.score(items)
