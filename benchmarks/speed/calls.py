"""Every library call, on a small, a large and a ten times larger input.

Each size has a process of its own, whose peak memory includes Python, the imports and the input.
A first pass on the small input loads the kernels, and is not shown.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import keenwatch
from benchmarks.speed.boolean import generate_scores
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.scaling import FLOW_COUNTS, Rows
from benchmarks.speed.timing import KEENWATCH, measure_call, measure_command

ROW_COUNTS = 1000, 20_000, 200_000

Calls = Iterator[tuple[str, Callable[[], object]]]


def measure_detector_calls(inputs: Inputs) -> Rows:
    for size in FLOW_COUNTS:  # Written first, to exclude that from the calls' peak memory.
        inputs.get_zeek_log(size), inputs.get_zeek_log(size, labelled=True)
    return _measure_in_subprocesses(_list_detector_calls, inputs, FLOW_COUNTS, "flows")


def measure_estimator_calls(inputs: Inputs) -> Rows:
    return _measure_in_subprocesses(_list_estimator_calls, inputs, ROW_COUNTS, "rows")


def _list_detector_calls(inputs: Inputs, size: int) -> Calls:
    detector, log = keenwatch.Detector(), inputs.get_zeek_log(size)
    yield "read", lambda: sum(map(len, keenwatch.read(log)))
    yield "Detector.learn", lambda: detector.learn(inputs.get_zeek_log(size, labelled=True))
    yield "Detector.stream", lambda: sum(map(len, detector.stream(log)))
    yield "Detector.score", lambda: detector.score(log)
    with tempfile.TemporaryDirectory() as directory:
        model, groups = Path(directory, "model"), []
        yield "Detector.save", lambda: detector.save(model)
        yield "Detector.load", lambda: keenwatch.Detector.load(model)
        measure_command(KEENWATCH, "scan", model, log)
        yield "review", lambda: groups.extend(keenwatch.review(model))
        yield "label", lambda: keenwatch.label(model, groups[0].id, "named")
        yield "unlabel", lambda: keenwatch.unlabel(model, groups[0].id)
    detector.learn(inputs.get_zeek_log(100), "picked", representative=False)
    yield "Detector.forget", lambda: detector.forget(2)


def _list_estimator_calls(_: Inputs, size: int) -> Calls:
    windows = np.random.default_rng(0).integers(0, 9, (size, 8)).cumsum(axis=1) % 50
    hmm, online = keenwatch.HMM(20, 10, tol=0), keenwatch.HMM(20, update="online")
    pool = keenwatch.HMMPool([5, 10], restarts=2, random_state=0)
    yield "HMM.fit", lambda: hmm.fit(windows)
    yield "HMM.partial_fit", lambda: hmm.partial_fit(windows)
    yield "HMM.partial_fit, on-line", lambda: online.partial_fit(windows)
    yield "HMM.score_samples", lambda: hmm.score_samples(windows)
    yield "HMMPool.partial_fit", lambda: pool.partial_fit(windows)
    yield "HMMPool.transform", lambda: pool.transform(windows)

    x, y = generate_scores(size, 10)
    combiner = keenwatch.BooleanCombiner()
    yield "BooleanCombiner.fit, 2 columns", lambda: combiner.fit(x[:, :2], y)
    yield "BooleanCombiner.add, 8 more", lambda: combiner.add(x, y)
    yield "BooleanCombiner.predict", lambda: combiner.predict(x)
    yield "BooleanCombiner.fit, BC_search", lambda: keenwatch.BooleanCombiner(0.001).fit(x, y)

    ensemble, kmeans = keenwatch.LearnPP(random_state=0), keenwatch.OnlineKMeans(random_state=0)
    yield "LearnPP.partial_fit", lambda: ensemble.partial_fit(x, y)
    yield "LearnPP.predict", lambda: ensemble.predict(x)
    yield "OnlineKMeans.fit", lambda: kmeans.fit(x)
    yield "OnlineKMeans.partial_fit", lambda: kmeans.partial_fit(x)
    yield "OnlineKMeans.score_samples", lambda: kmeans.score_samples(x)


def _measure_in_subprocesses(
    calls: Callable[..., Calls], inputs: Inputs, sizes: tuple[int, ...], unit: str
) -> Rows:
    for size in sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            executor.submit(_measure_calls, calls, inputs, sizes[0]).result()
            for name, cost in executor.submit(_measure_calls, calls, inputs, size).result():
                yield {"call": name, "input": f"{size:,} {unit}"} | cost.to_row()


def _measure_calls(calls: Callable[..., Calls], inputs: Inputs, size: int) -> list:
    return [(name, measure_call(call)[0]) for name, call in calls(inputs, size)]
