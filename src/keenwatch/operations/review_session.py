"""A model held ready for review while `watch` and other commands change it.

Grouping is too slow for a request, so a thread repeats it as findings arrive. Each request checks
the latest grouping against the store, so a group that was labelled or suppressed is never listed.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl

from keenwatch.errors import KeenwatchError, ModelError, StaleGroupError
from keenwatch.operations.operating_curve import OperatingCurve
from keenwatch.protocols import EventType, Explainer
from keenwatch.store import findings, labels, suppressions, totals, versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.triage.groups import GroupSnapshot
from keenwatch.triage.pending import Pending
from keenwatch.triage.queue import build_queue, find_detector

POLL_SECONDS = 0.2
LOCK_TIMEOUT_SECONDS = 2.0
# The pause after a grouping, as a multiple of its duration: with a request since, and without.
ACTIVE_PAUSE_FACTOR, IDLE_PAUSE_FACTOR = 2, 20
MAX_CACHED_BYTES = 128 << 20
MAX_CACHED_GROUPS = 2_000


class VersionToken(NamedTuple):
    """The groups are unchanged for as long as this is."""

    version: int
    decisions: object  # The labels and the suppressions.
    alert_count: int  # With the findings, since the items of entities are not counted.


@dataclass(frozen=True)
class ReviewQueue:
    snapshots: list[GroupSnapshot]
    pending: dict[str, pl.DataFrame | None]  # All the items that were grouped, by detector.
    token: VersionToken | None
    time: float
    error_message: str | None = None  # Why there are no groups.
    is_outdated: bool = False


class ModelSnapshot:
    """One version of the model, with cached values that are derived from it."""

    def __init__(self, directory: ModelDirectory) -> None:
        self.site, self.version = versions.load_version(directory)
        self.state, self._explainers = self.site.primary, dict[str, Explainer]()

    def get_detector(self, key: str) -> tuple[EventType, Explainer]:
        if (state := find_detector(self.site, key)) is None:
            raise StaleGroupError("the model was rolled back to before this group's sensor")
        event_type = state.model.event_type
        if key not in self._explainers:
            self._explainers[key] = event_type.create_explainer(state.baseline)
        return event_type, self._explainers[key]

    @cached_property
    def curve(self) -> OperatingCurve:
        return OperatingCurve(self.state)

    def measure_review_attacks(self) -> None:
        """Add the attacks from review to `curve`. It takes as long as a label."""
        self.curve = OperatingCurve(self.state, retrain=True)


class ReviewSession:
    """A context manager that is safe for any number of threads."""

    def __init__(self, directory: ModelDirectory) -> None:
        self.directory = directory
        self._model: ModelSnapshot | None = None
        self._filtered: tuple[object, list[GroupSnapshot]] = None, []  # With its cache key.
        self._listed: OrderedDict[str, GroupSnapshot] = OrderedDict()
        self._load_lock, self._cache_lock, self._change_lock = (threading.Lock() for _ in range(3))
        self._was_requested, self._is_closed = threading.Event(), threading.Event()
        self._executor = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self.directory.require_model()
        self._queue = self._build_queue()
        self._refresher = self._executor.submit(self._refresh_until_closed)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        self._executor.shutdown()

    def get_model(self) -> ModelSnapshot:
        with self.directory.open_transaction() as db:
            version = versions.get_current_version(db)
        with self._load_lock:
            if self._model is None or self._model.version != version:
                self._model = ModelSnapshot(self.directory)
            return self._model

    def get_queue(self) -> ReviewQueue:
        """Return the latest groups that are still open. `get_group` can then find them."""
        if self._refresher.done():
            self._refresher.result()  # A failure there must not look like an empty queue.
        self._was_requested.set()
        queue, token = self._queue, self._read_token()
        if queue.token is None or queue.token.decisions != token.decisions:
            cache_key, snapshots = self._filtered
            if cache_key != (queue.time, token.decisions):
                snapshots = self._filter_open(queue.snapshots)
                self._filtered = (queue.time, token.decisions), snapshots
            queue = replace(queue, snapshots=snapshots)
        self._cache_groups(queue.snapshots)
        return replace(queue, is_outdated=queue.token != token)

    def get_group(self, id: str) -> GroupSnapshot:
        """Return a group with the same items as when it was listed."""
        if (snapshot := self._listed.get(id)) is None:
            raise StaleGroupError("this group is no longer in the queue, which has been regrouped")
        if not self._filter_open([snapshot]):
            with self.directory.open_transaction() as db:
                label = labels.find_label(db, id)
            if label:
                raise StaleGroupError(
                    f"this group is labelled {label.name}; undo that under Labels"
                )
            raise StaleGroupError(
                "this group, or part of it, has been labelled or suppressed since"
            )
        self._cache_groups([snapshot])
        return snapshot

    @contextmanager
    def lock_for_change(self) -> Iterator[None]:
        """Allow one change at a time. While a long `learn` runs, raise `ModelBusyError`."""
        with self._change_lock:
            self.directory.wait_for_writer(LOCK_TIMEOUT_SECONDS)
            yield

    def _refresh_until_closed(self) -> None:
        end, duration = time.monotonic(), 0.0
        while not self._is_closed.wait(POLL_SECONDS):
            try:
                token, previous = self._read_token(), self._queue.token
            except ModelError:  # Every request gets the same error, and reports it.
                continue
            factor = ACTIVE_PAUSE_FACTOR if self._was_requested.is_set() else IDLE_PAUSE_FACTOR
            is_due = time.monotonic() - end > duration * factor
            is_urgent = previous is not None and previous[:2] != token[:2]
            if token != previous and (is_due or is_urgent) and not self._change_lock.locked():
                self._was_requested.clear()
                start = time.monotonic()
                self._queue = self._build_queue()
                end = time.monotonic()
                duration = end - start

    def _build_queue(self) -> ReviewQueue:
        now = time.time()
        try:
            token, model = self._read_token(), self.get_model()
            _ = model.curve  # Computed here, so that no request waits for it.
            return ReviewQueue(*build_queue(self.directory, model.site), token, now)
        except KeenwatchError as error:
            return ReviewQueue([], {}, None, now, error.message)

    def _read_token(self) -> VersionToken:
        with self.directory.open_transaction() as db:
            decisions = labels.list_labels(db), suppressions.list_active(db)
            counters = totals.get_counters(db)
            alert_count = counters.get("alerts", 0) + counters.get("findings", 0)
            return VersionToken(versions.get_current_version(db), decisions, alert_count)

    def _filter_open(self, snapshots: list[GroupSnapshot]) -> list[GroupSnapshot]:
        keys = [each.rows[Pending.key].to_list() for each in snapshots]
        ids = [each.rows[Pending.finding].drop_nulls().to_list() for each in snapshots]
        with self.directory.open_transaction() as db:
            covered = labels.find_covered_items(db, set().union(*keys)).keys()
            closed = findings.find_closed(db, set().union(*ids))
        return [
            snapshot
            for snapshot, item_keys, finding_ids in zip(snapshots, keys, ids, strict=True)
            if covered.isdisjoint(item_keys) and closed.isdisjoint(finding_ids)
        ]

    def _cache_groups(self, snapshots: list[GroupSnapshot]) -> None:
        with self._cache_lock:
            for snapshot in snapshots:
                self._listed[snapshot.group.id] = snapshot
                self._listed.move_to_end(snapshot.group.id)
            size = sum(snapshot.rows.estimated_size() for snapshot in self._listed.values())
            while size > MAX_CACHED_BYTES or len(self._listed) > MAX_CACHED_GROUPS:
                size -= self._listed.popitem(last=False)[1].rows.estimated_size()
