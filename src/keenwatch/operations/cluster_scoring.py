"""Scoring on a cluster, with the same results as on one machine.

A worker reads a partition of consecutive files. It lacks the transform state at the start, so it
returns the first rows unscored, together with its final state. It returns the records of entity
types too, which the client tracks in order. Partitions therefore never wait for each other, and any
of them can be retried. A partition that a worker cannot finish is read locally, so errors are the
same as on one machine.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Generic, TypeVar, cast

import polars as pl

from keenwatch.detector.batching import BATCH_COST, rebatch_rows
from keenwatch.detector.site import format_key
from keenwatch.errors import InputError
from keenwatch.operations.routing import Route, Router
from keenwatch.operations.scoring import ScoringTask, TransformChain, score_frames
from keenwatch.parallel.scheduling import map_partitions
from keenwatch.protocols import Workers
from keenwatch.readers import Logs
from keenwatch.readers.partitions import REASON_NOT_VISIBLE, REASON_TOO_LARGE, Partition, ReadReport

MAX_PARTITION_COST = 100 * BATCH_COST  # A file's size does not bound its decompressed size.

T = TypeVar("T")

Scorers = Mapping[str, tuple[ScoringTask[T], TransformChain]]  # By `format_key`.


@dataclass(frozen=True)
class _ScoredRun(Generic[T]):
    """One detector's items of a partition."""

    warmup_frames: list[pl.DataFrame]  # Unscored, and before the `results`.
    results: list[T]
    states: dict[str, pl.DataFrame]


@dataclass(frozen=True)
class _PartitionResult(Generic[T]):
    runs: dict[str, _ScoredRun[T]] = field(default_factory=dict)
    entity_routes: list[Route] = field(default_factory=list)
    report: ReadReport = field(default_factory=ReadReport)


@dataclass(frozen=True)
class _Declined:
    reason: str | None = None  # None if reading the partition locally will report the cause.
    file: str = ""


def score_on_cluster(
    scorers: Scorers[T],
    router: Router,
    logs: Logs,
    workers: Workers,
    cluster: Executor,
    notify: Callable[[str], None],
) -> Iterator[tuple[str, T | Route]]:
    """Yield each task's results, and the records of entity types, in order and with their keys.

    `notify` is called once for each reason to read locally.
    """
    tasks = {key: task for key, (task, _) in scorers.items()}
    parts = _collect_partitions(tasks, router, logs, cluster, notify)
    for (key, part_type), group in groupby(parts, lambda part: (part[0], type(part[1]))):
        values = (value for _, value in group)
        results: Iterable[T | Route]
        if key not in scorers:
            results = cast(Iterator[Route], values)
        elif part_type is Route:  # Consecutive frames are batched together, as on one machine.
            frames = (route.rows for route in cast(Iterator[Route], values))
            results = score_frames(*scorers[key], frames, workers)
        else:
            runs = cast(Iterator[_ScoredRun[T]], values)
            results = (each for run in runs for each in _complete_run(run, *scorers[key], workers))
        yield from ((key, result) for result in results)


def _collect_partitions(
    tasks: Mapping[str, ScoringTask[T]],
    router: Router,
    logs: Logs,
    cluster: Executor,
    notify: Callable[[str], None],
) -> Iterator[tuple[str, Route | _ScoredRun[T]]]:
    """Yield each run of which a worker scored any rows, and all other records as routes."""
    logs.only(router.validate_batch)
    reported: set[str] = set()
    for partition, reply in map_partitions(partial(_score_partition, tasks, router), logs, cluster):
        if isinstance(reply, _PartitionResult) and reply.report.merge_into(logs):
            yield from ((format_key(route.event_type), route) for route in reply.entity_routes)
            for key, run in reply.runs.items():
                routes = [Route(tasks[key].model.event_type, rows) for rows in run.warmup_frames]
                yield from [(key, run)] if run.results else ((key, route) for route in routes)
            continue
        declined = reply or _Declined(partition.local_only_reason, partition.files[0].name)
        for routes in map(router.route_batch, partition.read_locally(logs)):
            if isinstance(declined, _Declined) and declined.reason not in (None, *reported):
                reported.add(str(declined.reason))
                notify(f"{declined.file} is read here, like any other such file: {declined.reason}")
            yield from ((format_key(route.event_type), route) for route in routes)


def _complete_run(
    run: _ScoredRun[T], task: ScoringTask[T], chain: TransformChain, workers: Workers
) -> Iterator[T]:
    states = dict(chain.states)
    yield from score_frames(task, chain, run.warmup_frames, workers)
    yield from run.results
    for transform in task.model.event_type.transforms:
        key = transform.key
        chain.states[key] = transform.merge_states(states[key], run.states[key])


def _score_partition(
    tasks: Mapping[str, ScoringTask[T]], router: Router, partition: Partition
) -> _PartitionResult[T] | _Declined:
    """This runs on a worker."""
    if invisible := next((file for file in partition.files if not file.is_visible()), None):
        return _Declined(REASON_NOT_VISIBLE, invisible.name)
    reply, cost = _PartitionResult[T](), 0
    frames: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    try:
        for routes in partition.read(router.route_batch, reply.report):
            cost += sum(int(each.measure_cost(rows).sum()) for each, rows in routes[:1])
            if cost > MAX_PARTITION_COST:
                return _Declined(REASON_TOO_LARGE, partition.files[0].name)
            for route in routes:
                if (key := format_key(route.event_type)) in tasks:
                    frames[key].append(route.rows)
                else:
                    reply.entity_routes.append(route)
    except InputError:
        return _Declined()
    reply.runs.update({key: _score_run(tasks[key], frames[key]) for key in frames})
    return reply


def _score_run(task: ScoringTask[T], frames: Iterable[pl.DataFrame]) -> _ScoredRun[T]:
    event_type = task.model.event_type
    chain = TransformChain(event_type)
    run = _ScoredRun([], list[T](), chain.states)
    warmup_rows = sum(transform.warmup_rows for transform in event_type.transforms)
    for rows in rebatch_rows(event_type, frames):
        batches = list(chain.transform_frames([rows]))
        if sum(map(len, run.warmup_frames)) < warmup_rows:
            run.warmup_frames.append(rows)
        else:
            run.results.extend(map(task, batches))
    return run
