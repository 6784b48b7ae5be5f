"""Cross-validated restarts of Baum-Welch, from which a pool selects its members."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from keenwatch.learners.forward_backward import Windows
from keenwatch.learners.hmm import ExpectedCounts, Mapper, deduplicate_windows, run_em

MAX_ITER = 100
TOL = 0.001


def fit_restarts(
    starts: Sequence[tuple[ExpectedCounts, float]],
    windows: Windows,
    rng: np.random.Generator,
    mapper: Mapper = map,
) -> Iterator[ExpectedCounts]:
    """Train from each pair of initial counts and learning rate, with early stopping on one fold.

    Each restart holds out a different fold, so ten restarts and ten folds cost ten fits in total.
    """
    folds = rng.permutation(len(windows)) % len(starts)
    train = partial(run_em, max_iter=MAX_ITER, tol=TOL, mapper=mapper)
    for fold, (counts, rate) in enumerate(starts):
        training = deduplicate_windows(windows[folds != fold])
        yield train(counts, *training, rate=rate, held_out=windows[folds == fold])[0]
