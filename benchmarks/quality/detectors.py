"""The compared detectors. Each takes a task and a seed, and returns one result row per item."""

from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import keenwatch
from benchmarks.quality.data import concat_batches, filter_batch
from benchmarks.quality.splits import CALL_TEXT, Task
from keenwatch.items import NORMAL, UNKNOWN, Batch

HELD_OUT_FRACTION = 0.2  # Of the normal items, for a peer's novelty threshold.
MAX_RIVER_ITEMS = 20_000  # River learns about a thousand flows a second, so it gets a sample.

_SUPPORT_CACHE = WeakKeyDictionary()  # The peer's classifiers are deterministic: fit once per task.


def run_keenwatch(task: Task, seed: int) -> pl.DataFrame:
    detector = keenwatch.Detector(seed)
    for block in task.blocks:
        detector.learn(block)
    test = task.test.rows.with_columns(item=pl.int_range(pl.len()).cast(str))
    results = detector.score(task.test.with_rows(test), task.false_alarm_rate)
    return results.sort(pl.col("item").cast(int))


def run_peer(task: Task, seed: int) -> pl.DataFrame:
    """Train a classifier on all blocks, and run a novelty model on what it classifies as normal."""
    training = concat_batches(*task.blocks)
    labels = training.rows["label"].to_numpy()
    normal_indices = np.random.default_rng(seed).permutation(np.flatnonzero(labels == NORMAL))
    held_out, fitted = np.split(
        normal_indices, [max(1, round(HELD_OUT_FRACTION * len(normal_indices)))]
    )
    names, classes = np.unique(labels, return_inverse=True)
    if training.kind == "flows":
        x, test = encode_features(training, task.test)
        forest = IsolationForest(random_state=seed).fit(x[fitted])
        normal_scores, novelty = -forest.score_samples(x[held_out]), -forest.score_samples(test)
        classifier = XGBClassifier()
    else:
        normal_windows = {
            window for calls in training.rows[fitted]["calls"] for window in _list_windows(calls)
        }
        normal_scores, novelty = (
            _score_stide(normal_windows, training.rows[held_out]),
            _score_stide(normal_windows, task.test.rows),
        )
        vectorizer = TfidfVectorizer(ngram_range=(1, 3), token_pattern=r"\S+")
        x = vectorizer.fit_transform(training.rows.select(CALL_TEXT).to_series())
        test = vectorizer.transform(task.test.rows.select(CALL_TEXT).to_series())
        classifier = LogisticRegression(C=100, max_iter=1000)
    if task not in _SUPPORT_CACHE:
        supervised = len(names) > 1
        _SUPPORT_CACHE[task] = (
            classifier.fit(x, classes).predict_proba(test)
            if supervised
            else np.ones((len(novelty), 1))
        )
    return apply_cascade(
        names, _SUPPORT_CACHE[task], novelty, np.quantile(normal_scores, 1 - task.false_alarm_rate)
    )


def run_river(task: Task, seed: int) -> pl.DataFrame:
    """Run River's adaptive random forest, then its half-space trees, one flow at a time."""
    from river import anomaly, drift, forest

    fraction = MAX_RIVER_ITEMS / sum(map(len, task.blocks))
    quota = (pl.len().over("label") * fraction).clip(500 / len(task.blocks))
    rank = pl.int_range(pl.len()).shuffle(seed).over("label")
    blocks = [filter_batch(block, rank < quota) for block in task.blocks]
    training = concat_batches(*blocks)
    x, test = encode_features(training, task.test)
    test, inverse = np.unique(test, axis=0, return_inverse=True)
    x, test = (np.sign(part) * np.log1p(np.abs(part)) for part in (x, test))
    low, span = x.min(axis=0), np.maximum(np.ptp(x, axis=0), 1e-9)
    x, test = (np.clip((part - low) / span, 0, 1) for part in (x, test))
    labels = training.rows["label"].to_numpy()
    names = np.unique(labels)
    # By default a new class counts as drift, and the forest then forgets every other.
    no_drift = drift.NoDrift()
    classifier = forest.ARFClassifier(drift_detector=no_drift, warning_detector=no_drift, seed=seed)
    trees = anomaly.HalfSpaceTrees(window_size=min(250, sum(labels == NORMAL) // 2), seed=seed)

    rng, held_out, start = np.random.default_rng(seed), [], 0
    for block in blocks:  # Shuffled within a block, which favours an on-line learner.
        for row in start + rng.permutation(len(block)):
            flow = dict(enumerate(x[row].tolist()))
            if len(names) > 1:
                classifier.learn_one(flow, labels[row])
            if labels[row] == NORMAL:
                if rng.random() < HELD_OUT_FRACTION:
                    held_out.append(flow)
                else:
                    trees.learn_one(flow)
        start += len(block)
    support, novelty = np.ones((len(test), len(names))), np.empty(len(test))
    for row, values in enumerate(test):
        flow = dict(enumerate(values.tolist()))
        novelty[row] = trees.score_one(flow)
        if len(names) > 1:
            votes = classifier.predict_proba_one(flow)
            support[row] = [votes.get(name, 0.0) for name in names]
    threshold = np.quantile([trees.score_one(flow) for flow in held_out], 1 - task.false_alarm_rate)
    return apply_cascade(names, support[inverse], novelty[inverse], threshold)


def apply_cascade(names, support, novelty, threshold) -> pl.DataFrame:
    """Combine both stages. `alone` is the classifier's own score, which can rank better."""
    normal = list(names).index(NORMAL)
    is_attack = support.argmax(axis=1) != normal
    closest = np.where(np.arange(len(names)) == normal, -1, support).argmax(axis=1)
    verdicts = np.where(is_attack, names[closest], np.where(novelty > threshold, UNKNOWN, NORMAL))
    attack = 1 - support[:, normal].astype(float)
    return pl.DataFrame(
        {
            "score": np.where(is_attack, 1 + attack, novelty),
            "alone": attack if len(names) > 1 else novelty,
            "verdict": verdicts.astype(str),
            "closest": names[closest].astype(str),
        }
    )


def encode_features(training: Batch, test: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Keep numeric columns, and one-hot encode each category's 100 most frequent values."""
    evidence = training.rows.select(training.evidence)
    one_hot = [
        pl.col(column.name).eq_missing(value).alias(f"{column.name}={value}")
        for column in evidence.select(cs.string())
        for value in column.value_counts(sort=True, name="n")[:100, 0].sort()
    ]
    numbers = cs.by_name(evidence.select(cs.numeric()).columns).fill_null(-1)
    return tuple(
        batch.rows.select(numbers, *one_hot).cast(pl.Float32).to_numpy()
        for batch in (training, test)
    )


def _list_windows(calls: pl.Series) -> list[tuple[str, ...]]:
    names = calls.to_list()
    return list(zip(*(names[start:] for start in range(6)), strict=False)) or [tuple(names)]


def _score_stide(normal_windows: set[tuple[str, ...]], rows: pl.DataFrame) -> np.ndarray:
    """Return the fraction of each trace's windows that are not in `normal_windows`."""
    windows = map(_list_windows, rows["calls"])
    return np.array(
        [
            1 - sum(map(normal_windows.__contains__, trace_windows)) / len(trace_windows)
            for trace_windows in windows
        ]
    )
