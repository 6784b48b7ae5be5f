"""HMMs compared with hmmlearn, pomegranate and a bare matrix product, on one thread each."""

from collections.abc import Iterator
from dataclasses import astuple
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
import polars as pl
from msgspec import structs
from threadpoolctl import threadpool_limits

import keenwatch
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import Comparison, Cost, format_number, measure_call, require_agreement
from benchmarks.tables import print_table
from keenwatch.learners.hmm import ExpectedCounts, MarkovModel

STATE_COUNTS = 5, 10, 20, 50, 100
ITERATION_COUNT = 10
TRAINING_WINDOWS, SCORING_WINDOWS = 10_000, 50_000


def compare_training(inputs: Inputs) -> Iterator[Comparison]:
    windows, costs = inputs.sample_windows(TRAINING_WINDOWS), {"keenwatch": [], "hmmlearn": []}
    for state_count in STATE_COUNTS:
        hmm = keenwatch.HMM(state_count, ITERATION_COUNT, tol=0, n_jobs=1, random_state=0)
        peer = _build_hmmlearn(
            ExpectedCounts.draw_random(
                state_count, windows.max() + 1, np.random.default_rng(0)
            ).to_model()
        )
        with threadpool_limits(1):
            costs["keenwatch"].append(measure_call(hmm.fit, windows, repeats=5)[0])
            costs["hmmlearn"].append(measure_call(peer.fit, *_flatten_windows(windows))[0])
        fitted = peer.startprob_, peer.transmat_, peer.emissionprob_
        # Not exact, since hmmlearn lets a probability fall under keenwatch's floor.
        require_agreement(
            "HMM training",
            abs(MarkovModel(*fitted).compute_log_likelihood(windows).mean() - hmm.score(windows))
            < 0.01,
        )
    # A step takes three products: forward, backward, and the count of transitions.
    _print_by_state_count("hmm-training", costs, 3 * ITERATION_COUNT * windows[:, 1:].size)
    yield _build_comparison("HMM training", costs, "hmmlearn", 75)


def compare_scoring(inputs: Inputs) -> Iterator[Comparison]:
    windows, costs = inputs.sample_windows(SCORING_WINDOWS), {"keenwatch": [], "hmmlearn": []}
    for state_count in STATE_COUNTS:
        hmm = keenwatch.HMM(state_count, ITERATION_COUNT, tol=0, n_jobs=1, random_state=0).fit(
            windows
        )
        with threadpool_limits(1):
            cost, scores = measure_call(hmm.score_samples, windows, repeats=10)
            costs["keenwatch"].append(cost)
            # Only their sum: a call for each window would cost hmmlearn many times as much.
            cost, total = measure_call(
                _build_hmmlearn(hmm.model_).score, *_flatten_windows(windows), repeats=2
            )
            costs["hmmlearn"].append(cost)
            require_agreement("HMM scoring", np.isclose(scores.sum(), total, rtol=1e-4))
            if find_spec("pomegranate"):
                cost, peer_scores = _measure_pomegranate(hmm.model_, windows)
                costs.setdefault("pomegranate", []).append(cost)
                require_agreement(
                    "HMM scoring", np.isclose(scores, peer_scores, rtol=1e-3).mean() > 0.99
                )
    _print_by_state_count("hmm-scoring", costs, windows[:, 1:].size)
    for peer, target in {"hmmlearn": 35, "pomegranate": 10}.items():
        if peer in costs:
            yield _build_comparison("HMM scoring", costs, peer, target)


def _build_hmmlearn(model: MarkovModel):
    from hmmlearn.hmm import CategoricalHMM

    peer = CategoricalHMM(
        len(model.start),
        n_iter=ITERATION_COUNT,
        tol=-np.inf,
        init_params="",
        implementation="scaling",
    )
    peer.startprob_, peer.transmat_, peer.emissionprob_ = structs.astuple(model)
    return peer


def _flatten_windows(windows: np.ndarray) -> tuple[np.ndarray, list[int]]:
    return windows.reshape(-1, 1), [windows.shape[1]] * len(windows)


def _measure_pomegranate(model: MarkovModel, windows: np.ndarray) -> tuple[Cost, np.ndarray]:
    import torch
    from pomegranate.distributions import Categorical
    from pomegranate.hmm import DenseHMM

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    start, edges, emissions = (torch.tensor(p, dtype=torch.float32) for p in structs.astuple(model))
    states = [Categorical(row[None]) for row in emissions]
    peer = DenseHMM(states, edges, start, torch.ones(len(start)) / len(start), check_data=False)
    parts = torch.tensor(windows)[:, :, None].split(5000)  # Quicker than all at once.
    cost, scores = measure_call(
        lambda: torch.cat([peer.log_probability(p) for p in parts]), repeats=3
    )
    torch.set_flush_denormal(False)
    return cost, scores.numpy() + np.log(len(start))  # It includes an end probability.


def _build_comparison(
    workload: str, costs: dict[str, list[Cost]], peer: str, target: int
) -> Comparison:
    keenwatch_cost, peer_cost = (
        Cost(*map(geometric_mean, zip(*map(astuple, costs[library]), strict=True)))
        for library in ("keenwatch", peer)
    )
    return Comparison(
        f"{workload}, {STATE_COUNTS[0]} to {STATE_COUNTS[-1]} states",
        peer,
        keenwatch_cost,
        peer_cost,
        target,
    )


def _print_by_state_count(title: str, costs: dict[str, list[Cost]], product_count: int) -> None:
    """`product_count` is the number of state vector by transition matrix products."""
    a, b, out = np.random.default_rng(0).random((3, 1024, 1024), np.float32)
    with threadpool_limits(1):
        peak_gflops = (
            2 * 1024**3 / measure_call(np.matmul, a, b, out, repeats=10)[0].cpu_seconds / 1e9
        )
    rows = []
    for index, state_count in enumerate(STATE_COUNTS):
        gflops = (
            2
            * state_count
            * state_count
            * product_count
            / costs["keenwatch"][index].cpu_seconds
            / 1e9
        )
        rows.append(
            {"states": state_count}
            | {
                f"{library} CPU ms": format_number(1000 * library_costs[index].cpu_seconds)
                for library, library_costs in costs.items()
            }
            | {
                "GFLOP/s": format_number(gflops),
                f"of BLAS's {peak_gflops:.0f}": f"{gflops / peak_gflops:.0%}",
            }
        )
    print_table(title, pl.DataFrame(rows))
