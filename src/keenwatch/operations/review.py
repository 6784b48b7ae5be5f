"""`review`, `label` and `unlabel`: from findings back into the model."""

import os
import sqlite3
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.labels import validate_label
from keenwatch.detector.model import Model
from keenwatch.errors import BlockNotFoundError, EmptyInputError, NotFoundError, StaleGroupError
from keenwatch.operations.detector import Detector, TrainingReport
from keenwatch.store import findings, labels, suppressions, versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import LABELLED, OPEN, SUPPRESSED
from keenwatch.store.labels import Label, StoredGroup
from keenwatch.triage import pending
from keenwatch.triage.groups import Group
from keenwatch.triage.pending import Pending
from keenwatch.triage.queue import build_queue, find_detector
from keenwatch.triage.suppression_rules import find_suppressed_findings


@dataclass(frozen=True)
class LabelResult:
    name: str
    version: int
    lesson: TrainingReport
    followed: int  # Other stored items of open findings that now have this verdict.
    closed: int  # Findings.
    followed_excluded: int  # Items that were excluded, but now have this verdict anyway.


@dataclass(frozen=True)
class UnlabelResult:
    name: str
    version: int | None  # None if a rollback had already undone the label.
    reopened: int  # Findings.


def review(model: str | os.PathLike[str]) -> list[Group]:
    """Return the open groups of the model directory `model`, the most valuable to label first.

    A snapshot of each group is stored, so that `label` learns the items that were listed.
    """
    directory = ModelDirectory(model)
    snapshots = build_queue(directory, Detector.load(model).site).snapshots
    with directory.open_transaction(write=True) as db:
        for snapshot in snapshots:
            labels.save_group(db, snapshot.group.id, snapshot.stored)
        labels.prune_groups(db, len(snapshots))
    return [snapshot.group for snapshot in snapshots]


def list_labels(model: str | os.PathLike[str]) -> list[Label]:
    """Return the labels that `unlabel` can remove, the oldest first."""
    with ModelDirectory(model).open_transaction() as db:
        return labels.list_labels(db)


def label(model: str | os.PathLike[str], id: str, name: str) -> LabelResult:
    """Learn the group `id` from `review` as one block with the label `name`.

    The new version and the states of the findings are committed together.
    """
    name, directory = validate_label(name), ModelDirectory(model)
    with directory.open_transaction() as db:
        _require_unlabelled(db, id)
        group = labels.load_group(db, id) if id.isprintable() else None
    if group is None:
        raise NotFoundError(
            f"there is no group {id!r}; `keenwatch review` lists the open ones", id=id
        )
    return label_rows(directory, id, group, name)


def label_rows(
    directory: ModelDirectory,
    id: str,
    group: StoredGroup,
    name: str,
    excluded_keys: Collection[str] = (),
) -> LabelResult:
    """Like `label`, for a caller that holds the group's rows."""
    name = validate_label(name)
    directory.require_model()
    with directory.lock_for_writing():
        rows = select_training_rows(directory, id, group.rows, excluded_keys)
        detector = load_detector(directory, group.detector)
        with ThreadPoolExecutor(1) as executor:  # A full store is slow to read.
            queue = executor.submit(pending.load_queue, directory, group.detector)
            report = detector.learn_group(rows, name)
        resolved, counts = _find_resolved(directory, detector.model, queue.result(), rows, name)
        items = [
            (finding, key, True)
            for finding, key in rows.select(Pending.finding, Pending.key).rows()
        ]
        items += [(*item, False) for item in resolved]
        closed: list[str] = []

        def save_label(db: sqlite3.Connection) -> None:
            labels.add_label(db, id, name, group, detector.last_block, items)
            stored = findings.get_findings(db, counts)  # A watcher may have extended them since.
            closed.extend(f.id for f in stored if f.state == OPEN and f.count == counts[f.id])
            findings.set_state(db, closed, LABELLED)

        summary = f"{len(rows):,} {name}, from group {id}"
        version = versions.commit_version(directory, detector.site, summary, (), save_label)
    followed = {key for _, key in resolved} - set(rows[Pending.key])
    excluded = followed.intersection(excluded_keys)
    return LabelResult(name, version, report, len(followed - excluded), len(closed), len(excluded))


def unlabel(model: str | os.PathLike[str], id: str) -> UnlabelResult:
    """Remove the label of the group `id`, keep later labels, and reopen its findings."""
    directory = ModelDirectory(model)
    directory.require_model()
    with directory.lock_for_writing():
        with directory.open_transaction() as db:
            removed = labels.find_label(db, id)
        if removed is None:
            raise NotFoundError(f"there is no label {id!r}; `keenwatch review` lists them", id=id)
        reopened = set[str]()

        def remove_label(db: sqlite3.Connection) -> None:
            reopened.update(labels.remove_label(db, removed))
            findings.set_state(db, reopened, OPEN)
            if rules := suppressions.list_active(db):
                suppressed = find_suppressed_findings(db, rules)
                findings.set_state(db, suppressed, SUPPRESSED)
                reopened.difference_update(suppressed)

        version = None
        if removed.is_learned:  # After a rollback, its block number may belong to another block.
            detector = load_detector(directory, removed.detector)
            with suppress(BlockNotFoundError):  # The replay buffer has dropped its items.
                detector.forget(removed.block)
            summary = f"removed {removed.name}, from group {id}"
            version = versions.commit_version(directory, detector.site, summary, (), remove_label)
        else:
            with directory.open_transaction(write=True) as db:
                remove_label(db)
    return UnlabelResult(removed.name, version, len(reopened))


def load_detector(directory: ModelDirectory, key: str) -> Detector:
    """Open the current version, with the detector of a group selected."""
    detector = Detector.load(directory.path)
    if (state := find_detector(detector.site, key)) is None:
        raise StaleGroupError(
            "the model was rolled back to before this group's sensor; review again"
        )
    detector.select_event_type(state.model.event_type)
    return detector


def select_training_rows(
    directory: ModelDirectory, id: str, rows: pl.DataFrame, excluded_keys: Collection[str]
) -> pl.DataFrame:
    """Return a group's rows without the excluded ones and those that another label trained on."""
    with directory.open_transaction() as db:
        _require_unlabelled(db, id)
        covered = labels.find_covered_items(db, rows[Pending.key])
    rows = rows.filter(~Pending.key.col.is_in([key for key in covered if covered[key]]))
    if rows.is_empty():
        raise StaleGroupError(
            f"all items of group {id} have been labelled since; review again", id=id
        )
    rows = rows.filter(~Pending.key.col.is_in(list(excluded_keys)))
    if rows.is_empty():
        raise EmptyInputError("every item is excluded, so there is nothing to learn")
    return rows


def _require_unlabelled(db: sqlite3.Connection, id: str) -> None:
    if existing := labels.find_label(db, id):
        message = (
            f"group {id} is already labelled {existing.name}; `keenwatch unlabel` removes that"
        )
        raise StaleGroupError(message, id=id, label=existing.name)


def _find_resolved(
    directory: ModelDirectory, model: Model, queue: pl.DataFrame, trained: pl.DataFrame, name: str
) -> tuple[list[tuple[str, str]], dict[str, int]]:
    """Return the items that a label resolves, and the counts of findings with none pending.

    Only the group's findings and the first page of the queue are read, which bounds the time.
    """
    with directory.open_transaction() as db:
        names = {name, *(each.name for each in labels.list_labels(db))}
    own = queue.filter(Pending.finding.col.is_in(trained[Pending.finding].drop_nulls().to_list()))
    page = pl.concat([own, *islice(pending.split_queue(queue, model), 1)]).unique(Pending.finding)
    if (rows := pending.load_finding_items(directory, model, page, names)) is None:
        return [], {}
    is_renamed = (Scored.verdict.col == name) & (Pending.finding_verdict.col != name)
    is_resolved = is_renamed | Pending.key.col.is_in(trained[Pending.key].to_list())
    has_pending = (Pending.is_pending.col & ~is_resolved).any().over(Pending.finding)
    complete = rows.filter(is_resolved, ~has_pending).select(Pending.finding, Pending.finding_count)
    return rows.filter(is_resolved).select(Pending.finding, Pending.key).rows(), dict(
        complete.rows()
    )
