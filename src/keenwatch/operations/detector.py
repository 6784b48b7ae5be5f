"""`Detector`, the library's interface to learning and scoring."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch import readers
from keenwatch.detector.budget import Budget, validate_rate
from keenwatch.detector.bursts import BurstCounts
from keenwatch.detector.columns import Scored
from keenwatch.detector.config import DetectorConfig
from keenwatch.detector.labels import apply_labels, check_label_map
from keenwatch.detector.model import Model
from keenwatch.detector.prior_training import forget_labels, learn_with_prior
from keenwatch.detector.replay_metrics import LabelMetrics, evaluate_on_replay
from keenwatch.detector.site import Site, format_key
from keenwatch.detector.state import DetectorState, create_state
from keenwatch.detector.training import forget_block, learn_block
from keenwatch.errors import (
    EmptyInputError,
    InvalidArgumentError,
    NotFittedError,
    StaleVersionError,
)
from keenwatch.event_types import infer_event_type
from keenwatch.items import Batch
from keenwatch.operations import notes
from keenwatch.operations.cluster_scoring import score_on_cluster
from keenwatch.operations.routing import Router
from keenwatch.operations.scoring import ScoringTask, TransformChain, score_frames
from keenwatch.parallel.workers import WorkerPool
from keenwatch.protocols import EventType, TrainingFilter
from keenwatch.readers import Logs
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory

logger = logging.getLogger(__name__)

RESULT_SCHEMA = {
    "source": pl.String,
    "item": pl.String,
    "score": pl.Float64,
    "verdict": pl.String,
    "closest": pl.String,
}
_SCORED_COLUMNS = Scored.score, Scored.verdict, Scored.closest


@dataclass(frozen=True)
class TrainingReport:
    """What one block changed. Each dictionary is by label."""

    learned: dict[str, int] = field(default_factory=dict)
    set_aside: dict[str, int] = field(default_factory=dict)  # Unlabelled items that were held out.
    before: dict[str, LabelMetrics] = field(default_factory=dict)  # On the replay buffer.
    after: dict[str, LabelMetrics] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Detector:
    """Learns items block by block, names known attacks and flags unknown ones.

    Wherever a method takes `items`, that is the result of `keenwatch.read`, a path, a batch, a
    Polars or pandas frame, or an iterable of those.

    Parameters
    ----------
    seed : int
        The same seed and blocks give the same model.
    executor : concurrent.futures.Executor, optional
        Threads for all parallel work, or other processes, such as a `Cluster`, that score files
        and train block members.
    config : DetectorConfig, optional
        The hyperparameters, which are stored with the model.

    Examples
    --------
    >>> normal = pl.DataFrame({"service": ["dns", "web"] * 500, "bytes": range(100, 1100)})
    >>> detector = Detector()
    >>> detector.learn(normal).learned
    {'normal': 1000}
    >>> later = pl.DataFrame({"service": ["web", "telnet"], "bytes": [601, 9_000_000]})
    >>> detector.score(later)["verdict"].to_list()
    ['normal', 'unknown']
    >>> detector.learn(later[1:], label="backdoor").learned
    {'backdoor': 1}
    >>> detector.score(later)["verdict"].to_list()
    ['normal', 'backdoor']
    """

    def __init__(
        self, seed: int = 0, executor: Executor | None = None, config: DetectorConfig | None = None
    ) -> None:
        if seed < 0:
            raise InvalidArgumentError(f"the seed cannot be negative; got {seed}")
        self._seed, self._executor, self._config = seed, executor, config or DetectorConfig()
        self.site = Site()  # All that is saved. The methods act on one of its detectors.
        self._state: DetectorState | None = None
        self._path: Path | None = None
        self.version = 0  # The one that was last loaded or saved.

    @classmethod
    def load(cls, path: str | os.PathLike[str], executor: Executor | None = None) -> Self:
        """Open the current version of the model directory at `path`, for its first sensor."""
        detector = cls(executor=executor)
        detector.site, detector.version = versions.load_version(ModelDirectory(path))
        detector._state = detector.site.primary
        detector._path = Path(path).resolve()
        return detector

    def save(self, path: str | os.PathLike[str]) -> int:
        """Commit a version to the model directory at `path`, and return its number.

        The directory is created if needed. If it has changed since this detector was loaded from
        it, saving would undo that change, and raises `StaleVersionError`.
        """
        directory, site = ModelDirectory(path), self.site.with_detector(self.state)
        with directory.lock_for_writing():
            if Path(path).resolve() == self._path and directory.has_model():
                with directory.open_transaction() as db:
                    current = versions.get_current_version(db)
                if current != self.version:
                    raise StaleVersionError(
                        file=directory.name, expected=self.version, current=current
                    )
            self.version = versions.commit_version(directory, site, "saved by a program")
        self._path = Path(path).resolve()
        return self.version

    @property
    def state(self) -> DetectorState:
        if self._state is None:
            raise NotFittedError
        return self._state

    @property
    def model(self) -> Model:
        return self.state.model

    @property
    def key(self) -> str:
        """The key of the selected detector in `site`."""
        return self.site.find_key(self.model.event_type)

    def select_event_type(self, event_type: EventType) -> DetectorState:
        """Act on the detector of `event_type` from now on. A new one takes the site's settings."""
        if (state := self.site.detectors.get(self.site.find_key(event_type))) is None:
            state = self._create_state(event_type)
        self._state = state
        return state

    @property
    def false_alarm_rate(self) -> float:
        """The budget that applies when none is given. Setting it overrides the default."""
        return self.model.resolve_rate()

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        self.update_budget(fixed_rate=validate_rate(rate))

    def update_budget(self, **changes: float | None) -> None:
        """Replace fields of the `Budget` of all the site's detectors."""
        event_type = self.model.event_type
        for state in self.site.detectors.values():
            model = replace(state.model, budget=replace(state.model.budget, **changes))
            self.site = self.site.with_detector(replace(state, model=model))
        self.select_event_type(event_type)

    def learn(
        self,
        items: Any,
        label: str | None = None,
        label_map: Mapping[str, str] | None = None,
        *,
        false_alarm_rate: float | None = None,
        representative: bool = True,
        filters: Sequence[TrainingFilter] = (),
    ) -> TrainingReport:
        """Learn one block. After an error the detector is unchanged.

        Parameters
        ----------
        items
            The block.
        label : str, optional
            The label of every item. By default each has its own, or is presumed normal.
        label_map : mapping of str to str, optional
            Replacements for labels.
        false_alarm_rate : float, optional
            The budget for the report's figures, by default the detector's.
        representative : bool
            False for items that were selected from a log. They set no thresholds and do not age.
        filters : sequence of TrainingFilter
            They run before the registered filters of their stage.
        """
        if false_alarm_rate is not None:
            validate_rate(false_alarm_rate)
        batches = _iterate_batches(items, self._state.model.event_type if self._state else None)
        if (first := next(batches, None)) is None:
            raise EmptyInputError("there are no items to learn")
        state = self._state or self._create_state(infer_event_type(first))
        event_type = state.model.event_type
        frames = map(event_type.conform_batch, chain([first], batches))
        rows = _prepare_block(state, frames, label, label_map)
        report = self._learn_rows(state, rows, false_alarm_rate, representative, filters)
        report.notes.extend(notes.describe_unused_columns(event_type, first))
        return report

    def learn_frames(
        self,
        frames: Iterable[pl.DataFrame],
        label: str | None,
        label_map: Mapping[str, str] | None,
        false_alarm_rate: float | None,
        filters: Sequence[TrainingFilter],
    ) -> TrainingReport:
        """Like `learn`, for rows that conform to the selected event type."""
        rows = _prepare_block(self.state, frames, label, label_map)
        return self._learn_rows(self.state, rows, false_alarm_rate, True, filters)

    def learn_group(self, rows: pl.DataFrame, label: str) -> TrainingReport:
        """Learn a review group, whose `rows` have already passed the stream transforms."""
        rows = apply_labels(rows.select(*self.model.event_type.schema), label, {})
        return self._learn_rows(self.state, [rows], None, False, ())

    @property
    def last_block(self) -> int:
        """The number by which `forget` removes what `learn_group` last learned."""
        if self.model.event_type.has_prior:
            return self.model.entity_labels.block_count
        return self.state.block_count

    def forget(self, block: int) -> None:
        """Remove a `block` that was not `representative`, and keep all later ones."""
        if self.model.event_type.has_prior:
            self._set_state(forget_labels(self.state, block))
            return
        rng = np.random.default_rng([self.state.seed, self.state.block_count, block])
        with WorkerPool(self._executor) as workers:
            self._set_state(forget_block(self.state, block, rng, workers))

    def score(self, items: Any, false_alarm_rate: float | None = None) -> pl.DataFrame:
        """Return one row for each item, in input order.

        The columns are `source`, `item`, `score`, `verdict` and `closest`. An item alerts at any
        `false_alarm_rate` above `10 ** -score`.
        """
        results = [rows.select(*RESULT_SCHEMA) for rows in self.stream(items, false_alarm_rate)]
        return pl.concat([pl.DataFrame(schema=RESULT_SCHEMA), *results])

    def stream(
        self,
        items: Any,
        false_alarm_rate: float | None = None,
        note: Callable[[str], None] = logger.info,
    ) -> Iterator[pl.DataFrame]:
        """Like `score`, but in batches, and also with each item's `line`, `time` and `label`.

        `note` is called with a line about files that a cluster leaves to this machine.
        """
        event_type = self.model.event_type
        task = ScoringTask(self.model, self.model.resolve_rate(false_alarm_rate), _select_results)
        items = readers.read(items) if isinstance(items, str | os.PathLike) else items
        transforms = TransformChain(event_type)
        with WorkerPool(self._executor) as workers:
            if workers.cluster and isinstance(items, Logs):
                scorers = {format_key(event_type): (task, transforms)}
                router = Router([event_type], is_hunting=False)
                parts = score_on_cluster(scorers, router, items, workers, workers.cluster, note)
                results: Iterator[pl.DataFrame] = (cast(pl.DataFrame, rows) for _, rows in parts)
            else:
                frames = map(event_type.conform_batch, _iterate_batches(items, event_type))
                results = score_frames(task, transforms, frames, workers)
            bursts = BurstCounts()
            results = (
                task.raise_bursts(bursts, rows, np.arange(len(rows)), len(rows))
                .drop(Scored.cell)
                .rename({column: column[1:] for column in _SCORED_COLUMNS})
                for rows in results
            )
            yield from _sort_by_line(results) if event_type.spans_lines else results

    def caveats(self, false_alarm_rate: float | None = None) -> list[str]:
        """Return the reasons why the model cannot yet keep to a budget."""
        return notes.list_caveats(self.model, self.model.resolve_rate(false_alarm_rate))

    def _learn_rows(
        self,
        state: DetectorState,
        batches: Iterable[pl.DataFrame],
        rate: float | None,
        representative: bool,
        filters: Sequence[TrainingFilter],
    ) -> TrainingReport:
        with WorkerPool(self._executor) as workers:
            has_prior = state.model.event_type.has_prior
            result = (learn_with_prior if has_prior else learn_block)(
                state, batches, workers, representative=representative, extra_filters=filters
            )
            set_aside = notes.count_set_aside(result.filter_counts)
            report = TrainingReport(
                result.label_counts,
                {label: count.item_count for label, count in set_aside.items()},
                notes=list(notes.describe_filter_counts(result.filter_counts)),
            )
            if result.state and has_prior:
                self._set_state(result.state)
            elif new := result.state:
                buffer, rate = new.replay_buffer.collect(), new.model.resolve_rate(rate)
                if state.block_count:
                    report.before.update(evaluate_on_replay(state.model, buffer, rate, workers))
                report.after.update(evaluate_on_replay(new.model, buffer, rate, workers))
                report.notes.extend(notes.describe_small_labels(new, list(result.label_counts)))
                self._set_state(new)
        return report

    def _set_state(self, state: DetectorState) -> None:
        self._state, self.site = state, self.site.with_detector(state)

    def _create_state(self, event_type: EventType) -> DetectorState:
        seed, config, budget = self._seed, self._config, Budget()
        if self.site.detectors:
            primary = self.site.primary
            seed, config, shared = primary.seed, primary.model.config, primary.model.budget
            budget = Budget(shared.fixed_rate, shared.findings_per_day)
        return create_state(Model(event_type, config, budget=budget), seed)


def _prepare_block(
    state: DetectorState,
    frames: Iterable[pl.DataFrame],
    label: str | None,
    label_map: Mapping[str, str] | None,
) -> Iterator[pl.DataFrame]:
    event_type = state.model.event_type
    if label is None and label_map and not event_type.has_prior:  # An entity may lack any label.
        frames = check_label_map(frames, label_map, state.label_counts)
    for rows in TransformChain(event_type).transform_frames(frames):
        yield apply_labels(rows, label, label_map or {})


def _iterate_batches(items: Any, event_type: EventType | None) -> Iterator[Batch]:
    if isinstance(items, str | os.PathLike):
        items = readers.read(items)
    if isinstance(items, Logs):
        items.only(event_type.conform_batch if event_type else None)
    if isinstance(items, pl.LazyFrame):
        items = items.collect()
    if isinstance(items, Batch) or hasattr(items, "columns"):
        if len(items):
            yield items if isinstance(items, Batch) else readers.from_frame(items)
    elif isinstance(items, Iterable) and not isinstance(items, np.ndarray | bytes | Mapping):
        for part in items:
            yield from _iterate_batches(part, event_type)
    else:
        message = f"expected paths, batches or data frames; got {type(items).__name__}"
        raise InvalidArgumentError(message)


def _select_results(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("source", "item", "line", "time", "label", *_SCORED_COLUMNS, Scored.cell)


def _sort_by_line(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Items that span lines are emitted as they end. Sort each source's by their first line."""
    unfinished: list[pl.DataFrame] = []
    for batch in batches:
        rows = pl.concat([*unfinished, batch])
        runs = rows["source"].rle_id()
        unfinished = [rows.filter(runs == runs[-1])]
        if runs[-1]:
            finished = rows.filter(runs < runs[-1])
            yield finished.sort(pl.col("source").rle_id(), "line", maintain_order=True)
    yield from (rows.sort("line", maintain_order=True) for rows in unfinished)
