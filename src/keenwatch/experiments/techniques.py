"""The techniques that the Boolean combination paper compares, evaluated after each block.

All get the same tuning: the same number of candidates for each state count and block, selected
by AUCH on the validation set, which also fixes every rule and operating point.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, FloatArray
from keenwatch.estimators.combiner import BooleanCombiner
from keenwatch.estimators.hmm_pool import HMMPool, make_auch_metric
from keenwatch.experiments.windows import Problem, Windows
from keenwatch.fusion import roc
from keenwatch.items import NORMAL
from keenwatch.learners.hmm import ExpectedCounts, MarkovModel
from keenwatch.learners.hmm_online import update_online
from keenwatch.learners.hmm_restarts import fit_restarts
from keenwatch.operations.detector import Detector

FALSE_ALARM_RATE = 0.1
SEARCH_TOL = 0.001
LIFETIMES = {
    "BC_search": inf,
    "BC_search, LT = 5": 5,
    "BC_search, LT = 3": 3,
    "BC_search, LT = 1": 1,
}
DETECTOR = "default detector"
DETECTOR_UNLABELLED = "default detector, no labels"


@dataclass(frozen=True)
class Trial:
    """One replication on one data set."""

    problem: Problem
    n_states: tuple[int, ...]
    restarts: int
    seed: int


@dataclass(frozen=True)
class Result:
    """A technique's test metrics after one block."""

    technique: str
    block: int
    area: float  # Under the test ROC points, joined in an order that test labels do not affect.
    auch: float  # Under their convex hull, as in the paper. Test labels select the vertices.
    detection: float  # Both at the operating point for FALSE_ALARM_RATE.
    false_alarms: float
    states: int | None = None
    ensemble: int | None = None
    pool: int | None = None


def evaluate_fusion(trial: Trial) -> Iterator[Result]:
    """Evaluate every fusion method on one growing pool."""
    validation, test = trial.problem.validation, trial.problem.test
    pool = HMMPool(trial.n_states, restarts=trial.restarts, random_state=trial.seed, n_jobs=1)
    combiners = {name: BooleanCombiner(SEARCH_TOL, lifetime=n) for name, n in LIFETIMES.items()}
    combiners["incrBC"] = BooleanCombiner()
    for block, windows in enumerate(trial.problem.blocks, start=1):
        pool.partial_fit(windows, validation=validation)
        validation_scores = pool.transform(validation.windows)
        test_scores = pool.transform(test.windows)
        for name, combiner in combiners.items():
            pool_size = len(getattr(combiner, "pool_", ())) + len(trial.n_states)
            (combiner.fit if block == 1 else combiner.add)(validation_scores, validation.anomalous)
            result = _evaluate_combiner(trial, name, block, combiner, test_scores)
            yield replace(result, ensemble=len(combiner.members_), pool=pool_size)
        both = validation_scores, test_scores
        yield _evaluate_scores(trial, "MED", block, *(np.median(s, axis=1) for s in both))
        thresholds = [_find_eer_threshold(s, validation.anomalous) for s in validation_scores.T]
        votes = ((scores >= thresholds).mean(axis=1) for scores in both)
        yield _evaluate_scores(trial, "VOTE", block, *votes)


def evaluate_batch(trial: Trial) -> Iterator[Result]:
    """BBW: the best single HMM, retrained on all blocks so far."""
    for block in range(1, len(trial.problem.blocks) + 1):
        pool = HMMPool(trial.n_states, restarts=trial.restarts, random_state=trial.seed, n_jobs=1)
        pool.fit(np.vstack(trial.problem.blocks[:block]), validation=trial.problem.validation)
        yield _evaluate_best_model(trial, "BBW", block, pool.members_)


def evaluate_online(trial: Trial) -> Iterator[Result]:
    """OBW: one pass over each block."""
    rates = np.geomspace(0.0003, 0.1, trial.restarts)

    def resume(
        block: int, starts: list[ExpectedCounts], windows: Windows
    ) -> Iterator[ExpectedCounts]:
        return (
            update_online(start, windows, rate) for start, rate in zip(starts, rates, strict=True)
        )

    return _evaluate_sequential(trial, "OBW", resume)


def evaluate_incremental(trial: Trial) -> Iterator[Result]:
    """IBW: iterations over each block. The first has nothing stored to mix with."""
    rng = np.random.default_rng([trial.seed, 1])

    def resume(
        block: int, starts: list[ExpectedCounts], windows: Windows
    ) -> Iterator[ExpectedCounts]:
        rates = np.geomspace(0.05, 0.8, trial.restarts) if block > 1 else np.ones(trial.restarts)
        return fit_restarts(list(zip(starts, rates, strict=True)), windows, rng)

    return _evaluate_sequential(trial, "IBW", resume)


def evaluate_detector(trial: Trial) -> Iterator[Result]:
    """keenwatch with its defaults and its own thresholds, with each window as one item.

    It can use the validation set only as training data, normal windows included, which the HMMs
    do not. So it is also evaluated without the validation set.
    """
    validation, test = trial.problem.validation, trial.problem.test
    labels = np.where(validation.anomalous, "anomaly", NORMAL)
    for name in (DETECTOR, DETECTOR_UNLABELLED):
        model = Detector(seed=trial.seed)
        if name == DETECTOR:
            model.learn(_to_traces(validation.windows).with_columns(label=labels))
        for block, windows in enumerate(trial.problem.blocks, start=1):
            model.learn(_to_traces(windows), NORMAL)
            rows = model.score(_to_traces(test.windows), FALSE_ALARM_RATE)
            scores, alerts = rows["score"].to_numpy(), (rows["verdict"] != NORMAL).to_numpy()
            yield _evaluate_ranking(trial, name, block, scores, alerts)


def _evaluate_sequential(
    trial: Trial,
    name: str,
    resume: Callable[[int, list[ExpectedCounts], Windows], Iterator[ExpectedCounts]],
) -> Iterator[Result]:
    """Update one HMM of each size with every block. Its candidates differ in learning rate."""
    rng = np.random.default_rng(trial.seed)
    metric = make_auch_metric(*trial.problem.validation)
    starts = [
        [ExpectedCounts.draw_random(n, trial.problem.n_symbols, rng) for _ in range(trial.restarts)]
        for n in trial.n_states
    ]
    for block, windows in enumerate(trial.problem.blocks, start=1):
        candidates = (resume(block, counts, windows) for counts in starts)
        kept = [max(fits, key=lambda counts: metric(counts.to_model())) for fits in candidates]
        yield _evaluate_best_model(trial, name, block, [counts.to_model() for counts in kept])
        starts = [[counts] * trial.restarts for counts in kept]


def _evaluate_best_model(trial: Trial, name: str, block: int, models: list[MarkovModel]) -> Result:
    validation, test = trial.problem.validation, trial.problem.test
    best = max(models, key=make_auch_metric(*validation))
    scores = (-best.compute_log_likelihood(subset.windows) for subset in (validation, test))
    return replace(_evaluate_scores(trial, name, block, *scores), states=len(best.start))


def _evaluate_scores(
    trial: Trial, name: str, block: int, validation_scores: FloatArray, test_scores: FloatArray
) -> Result:
    y = trial.problem.validation.anomalous
    combiner = BooleanCombiner(negations=False).fit(validation_scores[:, None], y)
    alerts = combiner.operate_within(FALSE_ALARM_RATE).predict(test_scores[:, None])
    return _evaluate_ranking(trial, name, block, test_scores, alerts)


def _evaluate_ranking(
    trial: Trial, name: str, block: int, scores: FloatArray, alerts: BoolArray
) -> Result:
    y = trial.problem.test.anomalous
    area = roc.compute_area(*roc.compute_curve(scores, y))
    auch = roc.compute_area(*roc.compute_hull(scores, y))
    return Result(name, block, area, auch, float(alerts[y].mean()), float(alerts[~y].mean()))


def _evaluate_combiner(
    trial: Trial, name: str, block: int, fitted: BooleanCombiner, test_scores: FloatArray
) -> Result:
    fired, y = fitted.combination_.compute_responses(test_scores), trial.problem.test.anomalous
    fp, tp = fired[~y].sum(axis=0), fired[y].sum(axis=0)
    fpr, tpr, vertices = fp / fp[-1], tp / tp[-1], roc.find_hull_vertices(fp, tp)
    area, auch = roc.compute_area(fpr, tpr), roc.compute_area(fpr[vertices], tpr[vertices])
    vertex = fitted.operate_within(FALSE_ALARM_RATE).vertex_
    return Result(name, block, area, auch, tpr[vertex], fpr[vertex])


def _find_eer_threshold(scores: FloatArray, anomalous: BoolArray) -> float:
    """Return the threshold closest to the equal error rate."""
    fpr, tpr = roc.compute_curve(scores, anomalous)
    return float(np.unique(scores)[::-1][np.abs(fpr + tpr - 1)[1:].argmin()])


def _to_traces(windows: Windows) -> pl.DataFrame:
    return pl.DataFrame({"calls": pl.Series(windows).cast(pl.List(pl.String))})
