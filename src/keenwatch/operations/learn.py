"""`learn`: one block from logs into a model directory."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from keenwatch.addresses import normalize_networks
from keenwatch.detector.budget import validate_rate
from keenwatch.detector.labels import validate_label
from keenwatch.detector.site import Site
from keenwatch.detector.state import DetectorState
from keenwatch.errors import EmptyInputError
from keenwatch.items import NORMAL, Batch
from keenwatch.operations.deduplication import LogDeduplicator
from keenwatch.operations.detector import Detector, TrainingReport
from keenwatch.operations.notes import list_site_caveats
from keenwatch.operations.site_training import create_validator, learn_site
from keenwatch.protocols import TrainingFilter
from keenwatch.readers import Logs
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.triage.quarantine import QuarantineFilter


@dataclass(frozen=True)
class LearnResult:
    detector: Detector
    reports: dict[str, TrainingReport]  # By the key of each detector that had records.
    version: int | None  # None if nothing changed.
    notes: list[str]


def learn_logs(
    model: Path,
    logs: Logs,
    label: str | None = None,
    label_map: Mapping[str, str] | None = None,
    *,
    false_alarm_rate: float | None = None,
    seed: int | None = None,
    local_networks: Sequence[str] | None = None,
    progress: Callable[[str], None] = lambda _: None,
    cluster: Executor | None = None,
) -> LearnResult:
    """Learn what is new in `logs` and commit a version. After an error the model is unchanged."""
    if false_alarm_rate is not None:
        validate_rate(false_alarm_rate)
    networks = None if local_networks is None else normalize_networks(local_networks)
    labelling, directory = _encode_labelling(label, label_map), ModelDirectory(model)
    with directory.lock_for_writing():
        exists = directory.has_model()
        detector = Detector.load(model, cluster) if exists else Detector(seed or 0, cluster)
        logs.only(create_validator(logs, detector.site.event_types))
        learned_logs = versions.list_learned_logs(directory) if exists else []
        rolled_back = versions.list_rolled_back_logs(directory) if exists and label is None else []
        new_logs = LogDeduplicator(logs, learned_logs, rolled_back, labelling)

        changes = []
        if networks not in (None, detector.site.local_networks):
            detector.site = replace(detector.site, local_networks=networks)
            changes.append(f"local networks {' '.join(networks or ['inferred'])}")
        site, reports = detector.site, dict[str, TrainingReport]()

        def create_filters(state: DetectorState) -> list[TrainingFilter]:
            return [QuarantineFilter(state, site.find_key(state.model.event_type), directory)]

        passes: dict[bool | None, LogDeduplicator] = {None: new_logs}  # By `has_prior`.
        if site.needs_backfill and all(Path(file).is_file() for file in logs.files):
            attacks = [log for log in learned_logs if log.labelling not in ("", json.dumps(NORMAL))]
            passes = {False: new_logs, True: LogDeduplicator(logs, attacks, rolled_back, labelling)}
            detector.site = replace(site, needs_backfill=False)
        for has_prior, batches in passes.items():
            arguments = label, label_map, false_alarm_rate, create_filters, has_prior
            reports |= learn_site(detector, _report_progress(batches, progress), *arguments)
        if not detector.site.detectors:
            raise EmptyInputError("there are no items to learn", logs.files[0])
        detector.select_event_type(detector.site.primary.model.event_type)
        changes[:0] = _summarize_reports(detector.site, reports)
        if false_alarm_rate and false_alarm_rate != detector.model.budget.fixed_rate:
            detector.false_alarm_rate = false_alarm_rate
            changes.append(f"false-alarm rate {false_alarm_rate:g}")
        version, summary = None, ", ".join(changes)
        if changes:
            version = versions.commit_version(directory, detector.site, summary, new_logs.records)

    notes = logs.notes() + new_logs.list_notes()
    notes += [note for report in reports.values() for note in report.notes]
    notes += list_site_caveats(detector.site)
    if seed not in (None, detector.state.seed):
        notes.append(
            f"The model keeps its seed of {detector.state.seed}; --seed is for a new model."
        )
    return LearnResult(detector, reports, version, notes)


def _summarize_reports(site: Site, reports: Mapping[str, TrainingReport]) -> list[str]:
    """Return what was learned. The entities are named only if nothing else was."""
    parts: dict[bool, list[str]] = {False: [], True: []}
    for key, report in reports.items():
        for label, count in report.learned.items():
            has_prior = site.detectors[key].model.event_type.has_prior
            parts[has_prior].append(f"{count:,} {label}" + f" in {key}" * bool(key))
    return parts[False] or parts[True]


def _encode_labelling(label: str | None, label_map: Mapping[str, str] | None) -> str:
    """Return a canonical form of how a block is labelled, empty if the logs' own labels apply."""
    if label is None:
        return json.dumps(label_map, sort_keys=True) if label_map else ""
    name = validate_label(label)
    return json.dumps((label_map or {}).get(name, name))


def _report_progress(batches: Iterable[Batch], progress: Callable[[str], None]) -> Iterator[Batch]:
    item_count = 0
    for batch in batches:
        item_count += len(batch)
        progress(f"Reading: {item_count:,} records")
        yield batch
    if item_count:
        progress(f"Learning from {item_count:,} records")
