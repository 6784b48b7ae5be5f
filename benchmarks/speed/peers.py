"""Code shared by the peer commands. It does not import keenwatch, which would slow them."""

import sys
from collections.abc import Callable

import numpy as np
import polars as pl

HELD_OUT_FRACTION = 0.2
FALSE_ALARM_RATE = 0.01


def split_normal_indices(labels: pl.Series) -> list[np.ndarray]:
    """Return the indices of the normal items that set the threshold, and of those to fit."""
    normal = np.random.default_rng(0).permutation((labels == "normal").arg_true().to_numpy())
    return np.split(normal, [round(HELD_OUT_FRACTION * len(normal))])


def compute_threshold(normal_scores: np.ndarray) -> float:
    return float(np.quantile(normal_scores, 1 - FALSE_ALARM_RATE))


def write_verdicts(
    rows: pl.DataFrame,
    names: pl.Series,
    support: np.ndarray,
    score_novelty: Callable[[np.ndarray], np.ndarray],
    threshold: float,
) -> None:
    """Print the columns of `keenwatch score`. Only items predicted normal get a novelty score."""
    normal, predicted = names.index_of("normal"), support.argmax(axis=1)
    scores, normal_indices = 2 - support[:, normal], np.flatnonzero(predicted == normal)
    scores[normal_indices] = score_novelty(normal_indices)
    is_unknown = pl.Series((predicted == normal) & (scores > threshold))
    support[:, normal] = -1
    rows.select(
        "source",
        "item",
        score=pl.Series(scores),
        verdict=pl.when(is_unknown).then(pl.lit("unknown")).otherwise(names.gather(predicted)),
        closest=names.gather(support.argmax(axis=1)),
    ).write_csv(sys.stdout.buffer)
