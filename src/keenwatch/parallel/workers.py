"""The implementation of `protocols.Workers`."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

MAX_THREADS = 8
MAX_PENDING_TASKS = 5
_MAX_REUSED_BYTES = 31 << 20  # See `M_MMAP_THRESHOLD` in mallopt(3).

S = TypeVar("S")
T = TypeVar("T")


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """Threads, and a `cluster` if the given executor runs tasks in other processes.

    Only files and the training of block members are worth sending to a cluster. Other tasks cost
    about as much to send as to run. The given executor stays open on exit.
    """

    def __init__(self, executor: Executor | None = None, thread_count: int = MAX_THREADS) -> None:
        self._own_threads = ThreadPoolExecutor(min(os.cpu_count() or 1, thread_count))
        self._threads = executor if isinstance(executor, ThreadPoolExecutor) else self._own_threads
        self.cluster = None if executor is self._threads else executor

    def __exit__(self, *_: object) -> None:
        self._own_threads.shutdown()

    def submit(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        return self._threads.submit(function, *args)

    def submit_remote(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        return (self.cluster or self._threads).submit(function, *args)

    def map_ordered(self, function: Callable[[S], T], inputs: Iterable[S]) -> Iterator[T]:
        # After freeing a block this large, glibc reuses memory instead of mapping each batch anew.
        np.empty(_MAX_REUSED_BYTES, np.uint8)
        pending: deque[Future[T]] = deque()
        for value in inputs:
            pending.append(self.submit(function, value))
            while pending and (len(pending) >= MAX_PENDING_TASKS or pending[0].done()):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()

    def consume_in_order(self, function: Callable[[S], object], inputs: Iterable[S]) -> None:
        """Call `function` on one input at a time, on a thread, while the next one is produced."""
        np.empty(_MAX_REUSED_BYTES, np.uint8)  # See `map_ordered`.
        running: Future[object] | None = None
        for value in inputs:
            if running:
                running.result()
            running = self.submit(function, value)
        if running:
            running.result()

    def map_nested(self, function: Callable[[S], T], inputs: Iterable[S]) -> Iterator[T]:
        """The caller runs each task that no thread has started, so it cannot deadlock."""
        reference = [function]  # A cancelled task stays queued, and must not keep its data alive.
        tasks = [(x, self.submit(lambda value: reference[0](value), x)) for x in inputs]
        results = [function(x) if future.cancel() else future.result() for x, future in tasks[::-1]]
        reference.clear()
        return reversed(results)
