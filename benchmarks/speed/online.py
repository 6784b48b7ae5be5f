"""Training and scoring flows in the library, compared with River's adaptive random forest."""

from collections.abc import Iterator

import polars as pl
import polars.selectors as cs

import keenwatch
from benchmarks.quality.data import load_batch, map_to_categories
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import Comparison, measure_call, require_agreement
from keenwatch.items import NORMAL, Batch

PEER = "River's adaptive random forest"
FLOW_COUNTS = 20_000, 100_000


def compare_with_river(inputs: Inputs) -> Iterator[Comparison]:
    """NSL-KDD has no repeated rows. Each side gets them in memory, in the form that it takes."""
    flows = map_to_categories(
        inputs.data_directory, load_batch(inputs.data_directory / "nsl-kdd" / "KDDTrain+.txt.gz")
    )
    for size in FLOW_COUNTS:
        yield from _compare_at_size(flows, size)


def _compare_at_size(flows: Batch, size: int) -> Iterator[Comparison]:
    """Learn the first flows, and score as many of the last."""
    from river.forest import ARFClassifier

    block, test = flows.with_rows(flows.rows[:size]), flows.with_rows(flows.rows[-size:])
    training_cost, detector = measure_call(_train_detector, block, repeats=2)
    scoring_cost, rows = measure_call(detector.score, test, repeats=3)

    # River's compiled trees take only numbers, and a one-hot encoding would slow them.
    numbers = flows.rows.select(flows.evidence).with_columns(cs.string().rank("dense")).cast(float)
    first, last = numbers[:size].to_dicts(), numbers[-size:].to_dicts()
    forest, labels = ARFClassifier(seed=0), block.rows["label"].to_list()
    peer_training_cost, _ = measure_call(lambda: list(map(forest.learn_one, first, labels)))
    peer_scoring_cost, verdicts = measure_call(lambda: list(map(forest.predict_one, last)))

    is_same = (rows["verdict"] == NORMAL) == (pl.Series(verdicts) == NORMAL)
    require_agreement("keenwatch and River", is_same.mean() > 0.95)
    yield Comparison(
        f"`Detector.learn`, {size:,} flows", PEER, training_cost, peer_training_cost, 5
    )
    yield Comparison(f"`Detector.score`, {size:,} flows", PEER, scoring_cost, peer_scoring_cost, 20)


def _train_detector(block: Batch) -> keenwatch.Detector:
    detector = keenwatch.Detector()
    detector.learn(block)
    return detector
