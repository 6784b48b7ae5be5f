"""Processes for an experiment's jobs."""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Literal, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class WorkerPool(ProcessPoolExecutor):
    """One process for each core. An error or Ctrl-C terminates them without tracebacks."""

    def __init__(self) -> None:
        # A fork would copy locks that the threads of Polars and BLAS may hold.
        super().__init__(mp_context=multiprocessing.get_context("spawn"))
        self._other_children = set(multiprocessing.active_children())

    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Workers start here and inherit the signal mask, so SIGINT is blocked even in imports."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return super().submit(fn, *args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> Literal[False]:
        self.shutdown(wait=error is None, cancel_futures=True)
        for worker in set(multiprocessing.active_children()) - self._other_children:
            worker.terminate()
        return False
