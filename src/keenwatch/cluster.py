"""A Dask cluster as an executor that sends a model once, and reports each failure in one line."""

import asyncio
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any, ParamSpec, TypeVar

from keenwatch.errors import (
    ClusterConnectionError,
    ClusterVersionError,
    ClusterWorkerError,
    DependencyError,
    InvalidArgumentError,
)

MATCHED_PACKAGES = ("keenwatch", "polars", "numpy")  # Their pickles differ between versions.
POLL_SECONDS = 0.5  # Between two checks of the cluster while a result is pending.

P = ParamSpec("P")
T = TypeVar("T")

_unpickle_lock = threading.Lock()


class Cluster(futures.Executor):
    """The Dask cluster whose scheduler is at `address`, for `Detector(executor=...)`.

    Dask's configuration gives the certificates. Its `distributed.comm.timeouts.connect` is the
    timeout for an unresponsive scheduler and for a first worker.

    A function that is submitted repeatedly is sent only once. A result stays on its
    worker until `result` is called, so these futures are not for `concurrent.futures.wait`.
    """

    def __init__(self, address: str) -> None:
        try:
            import dask.config
            import dask.utils
            import distributed
        except ImportError as error:
            raise DependencyError("a cluster needs Dask; install keenwatch[dask]") from error
        self._address = address
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        self._timeout_seconds = float(dask.utils.parse_timedelta(timeout))
        self._workers: dict[str, int] = {}  # The thread count of each.
        self._task_count = 0
        self._last_function: tuple[object, Any] = (None, None)  # With its Dask future.
        if not address.rpartition("://")[2].rpartition(":")[0]:
            raise InvalidArgumentError(
                f"a scheduler's address is like tls://HOST:PORT, not {address!r}"
            )
        # A client that fails to start must still be closed, or it hangs as the process ends.
        self._client: Any = object.__new__(distributed.Client)
        with ExitStack() as cleanup:
            cleanup.callback(self.shutdown)
            self._connect()
            self._check_scheduler()
            self._check_workers()
            cleanup.pop_all()

    @property
    def thread_count(self) -> int:
        """The number of tasks that can run at once."""
        return sum(self._workers.values())

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> futures.Future[T]:
        self._check_workers()
        if fn is not self._last_function[0]:
            # A task rather than scattered data, so that it outlives the workers that hold it.
            key = f"function-{uuid.uuid4().hex}"
            self._last_function = fn, self._client.submit(_unpickle, pickle.dumps(fn), key=key)
        # By default the scheduler would prefer the first worker to hold the function.
        slots = [worker for worker, threads in self._workers.items() for _ in range(threads)]
        self._task_count += 1
        task = self._client.submit(
            _call_function,
            self._last_function[1],
            pickle.dumps((args, kwargs)),
            key=f"call-{uuid.uuid4().hex}",
            workers=[slots[self._task_count % len(slots)]],
            allow_other_workers=True,
        )
        return _LazyFuture(lambda: self._fetch_result(task))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Disconnect. The scheduler then drops the unfinished tasks."""
        if hasattr(self._client, "loop"):  # Otherwise it failed before it began to connect.
            self._client.close()

    def _connect(self) -> None:
        try:
            self._client.__init__(self._address, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            message = _get_first_line(error.__cause__ or error)
            if isinstance(error, FileNotFoundError):
                message = "a certificate or key that Dask's configuration names is missing"
            elif "ssl_context" in message:
                message = "Dask's configuration names no certificates"
            raise ClusterConnectionError(
                f"cannot connect to the scheduler: {message}", self._address
            ) from error

    def _fetch_result(self, task: Any) -> Any:
        from distributed import KilledWorker

        fetching = self._schedule_call(lambda: self._client.gather(task, asynchronous=True))
        try:
            while not futures.wait([fetching], POLL_SECONDS).done:
                self._check_workers()
            if fetching.cancelled() or fetching.exception():
                self._check_workers()  # It reports the most likely causes.
            return fetching.result()
        except KilledWorker as error:
            message = "one task killed several workers; they may lack memory"
            raise ClusterWorkerError(message, self._address) from error
        except (futures.CancelledError, OSError) as error:
            raise ClusterConnectionError("the scheduler dropped the job", self._address) from error
        finally:
            fetching.cancel()

    def _check_scheduler(self) -> None:
        try:
            found = self._call_client(lambda: self._client.run_on_scheduler(version, "keenwatch"))
        except ImportError as error:
            found = error
        self._compare_version("the scheduler", "keenwatch", found)

    def _check_workers(self) -> None:
        """Wait for a worker if there is none, and check the versions on new ones."""
        deadline = time.monotonic() + self._timeout_seconds
        while not (workers := self._call_client(lambda: self._client.nthreads(asynchronous=True))):
            if time.monotonic() > deadline:
                raise ClusterWorkerError("the cluster has no workers", self._address)
            time.sleep(POLL_SECONDS)
        new = [worker for worker in workers if worker not in self._workers]
        for package in MATCHED_PACKAGES:
            for worker, found in self._query_versions(package, new).items() if new else ():
                if isinstance(found, OSError):  # It has just died, and will take no tasks.
                    new.remove(worker)
                else:
                    self._compare_version(f"the worker at {worker}", package, found)
        self._workers = workers

    def _query_versions(self, package: str, workers: list[str]) -> Any:
        run = self._client.run
        return self._call_client(
            lambda: run(version, package, workers=workers, on_error="return"), 2
        )

    def _compare_version(self, node: str, package: str, found: object) -> None:
        if found != (expected := version(package)):
            found = found if isinstance(found, str) else None
            has = f"has {package} {found}" if found else f"lacks {package}"
            message = f"{node} {has}; install {package} {expected} there"
            raise ClusterVersionError(
                message, self._address, node=node, package=package, found=found
            )

    def _call_client(
        self, request: Callable[[], Coroutine[Any, Any, Any]], hop_count: int = 1
    ) -> Any:
        lost = ClusterConnectionError("lost the scheduler", self._address)
        if self._client.status != "running":
            raise lost
        response = self._schedule_call(request)
        try:
            return response.result(hop_count * self._timeout_seconds)
        except (futures.CancelledError, OSError) as error:
            raise lost from error
        finally:
            response.cancel()

    def _schedule_call(self, call: Callable[[], Coroutine[Any, Any, Any]]) -> futures.Future[Any]:
        """The client's blocking calls have no timeout, so they run in its event loop."""

        async def run() -> Any:
            return await call()

        return asyncio.run_coroutine_threadsafe(run(), self._client.loop.asyncio_loop)


class _LazyFuture(futures.Future[T]):
    """Dask drops a task, or its result, once nothing refers to it."""

    def __init__(self, fetch: Callable[[], T]) -> None:
        super().__init__()
        self._fetch = fetch

    def result(self, timeout: float | None = None) -> T:
        if not self.done():
            self.set_result(self._fetch())
        return super().result(timeout)


def _unpickle(content: bytes) -> Any:
    """Unpickling imports modules, and two threads that import one package can deadlock."""
    with _unpickle_lock:
        return pickle.loads(content)


def _call_function(function: Callable[..., T], pickled_arguments: bytes) -> T:
    args, kwargs = _unpickle(pickled_arguments)
    return function(*args, **kwargs)


def _get_first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
