"""Runs one task for each partition of the logs, with a bounded number in flight."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

from keenwatch.readers import Logs
from keenwatch.readers.partitions import Partition, partition_logs

DEFAULT_THREAD_COUNT = 3  # For an executor that, unlike a `Cluster`, has no `thread_count`.

T = TypeVar("T")


def map_partitions(
    task: Callable[[Partition], T], logs: Logs, cluster: Executor
) -> Iterator[tuple[Partition, T | None]]:
    """Yield the partitions in order with their results, or with None if they must stay local."""
    pending: deque[tuple[Partition, Future[T] | None]] = deque()

    def pop_result() -> tuple[Partition, T | None]:
        partition, future = pending.popleft()
        return partition, future.result() if future else None

    try:
        for partition in partition_logs(logs):
            is_local = partition.local_only_reason
            pending.append((partition, None if is_local else cluster.submit(task, partition)))
            while len(pending) >= 2 * getattr(cluster, "thread_count", DEFAULT_THREAD_COUNT):
                yield pop_result()
        while pending:
            yield pop_result()
    finally:
        for _, future in pending:
            if future:
                future.cancel()
