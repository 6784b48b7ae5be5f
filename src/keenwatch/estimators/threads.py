"""scikit-learn's `n_jobs`, as threads."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral

from sklearn.utils import check_scalar

from keenwatch.learners.hmm import Mapper


@contextmanager
def open_thread_pool(n_jobs: int) -> Iterator[Mapper]:
    """Yield a `map` on `n_jobs` threads (-1 for all cores). An exception cancels queued tasks."""
    thread_count = (os.cpu_count() or 1) if n_jobs == -1 else n_jobs
    check_scalar(thread_count, "n_jobs", Integral, min_val=1)
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield executor.map if thread_count > 1 else map
    finally:
        executor.shutdown(cancel_futures=True)
