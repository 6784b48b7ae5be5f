"""`evaluate`: measure a model on labelled logs, without modifying it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from keenwatch.detector.labels import apply_labels, check_label_map, validate_label
from keenwatch.errors import EmptyInputError, InvalidArgumentError
from keenwatch.evaluation import report
from keenwatch.evaluation.accumulator import MetricsAccumulator
from keenwatch.evaluation.metrics import Metrics, compute_metrics
from keenwatch.operations.deduplication import merge_line_ranges
from keenwatch.operations.detector import Detector
from keenwatch.operations.log_identity import PrefixIndex
from keenwatch.operations.selection import select_detector
from keenwatch.readers import Logs
from keenwatch.readers.files import decode_path
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.versions import LearnedLog
from keenwatch.text import format_count

_ORIGIN = ["source", "item", "line", "time"]

# Logs with the label of all their items, or with None to keep the labels in the logs.
LabelledLogs = tuple[Logs, str | None]


@dataclass(frozen=True)
class Evaluation:
    detector: Detector
    accumulator: MetricsAccumulator
    metrics: Metrics
    notes: list[str]
    excluded_count: int  # The items that the model has learned, which are in no metric.

    @property
    def summary(self) -> str:
        metrics, noun = self.metrics, self.detector.model.event_type.item_noun
        total = format_count(metrics.normal + metrics.attacks, noun)
        attacks = format_count(metrics.attacks, "attack")
        return f"Scored {total}: {metrics.normal:,} normal and {attacks}."


def evaluate_model(
    model: Path,
    sources: Sequence[LabelledLogs],
    label_map: Mapping[str, str] | None = None,
    *,
    false_alarm_rate: float | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Evaluation:
    """Score the logs and compare verdicts with labels, which are assigned as in `learn`."""
    _reject_label_conflicts(sources)
    detector = Detector.load(model)
    batches = [select_detector(detector, sources[0][0]), *(logs for logs, _ in sources[1:])]
    budget = detector.model.resolve_rate(false_alarm_rate)
    accumulator, excluded_count = MetricsAccumulator(), 0
    learned_logs = PrefixIndex(versions.list_learned_logs(ModelDirectory(model)))
    origins = detector.state.replay_buffer.select(_ORIGIN).collect()
    for (logs, label), items in zip(sources, batches, strict=True):
        frames, ranges = detector.stream(items, budget), _find_learned_ranges(logs, learned_logs)
        if label is None and label_map:
            frames = check_label_map(frames, label_map, detector.state.label_counts)
        for rows in frames:
            unlearned = _drop_learned(rows, ranges, origins)
            excluded_count += len(rows) - len(unlearned)
            if len(unlearned):
                accumulator.add_rows(apply_labels(unlearned, label, label_map or {}))
            progress(f"Scoring: {len(accumulator):,} items")

    excluded = format_count(excluded_count, "item")
    if not len(accumulator):
        message = f"the model has learned these {excluded}; evaluate it on other logs"
        raise EmptyInputError(message, sources[0][0].files[0], excluded_count=excluded_count)
    notes = [note for logs, _ in sources for note in logs.notes()]
    if excluded_count:
        notes.append(f"Excluded as learned by the model: {excluded}.")
    if accumulator.unlabelled_count:
        notes.append(
            f"Presumed normal, for lack of a label: {accumulator.unlabelled_count:,} of the items."
        )
    metrics = compute_metrics(accumulator, budget, detector.state.label_counts)
    return Evaluation(
        detector, accumulator, metrics, notes + detector.caveats(budget), excluded_count
    )


def write_report(evaluation: Evaluation, path: Path, model: Path, paths: Sequence[str]) -> None:
    """Draw the plots and write the HTML report to `path`. It names `model` and the log `paths`."""
    from keenwatch.evaluation.plots import create_plots

    fitted = evaluation.detector.model
    threshold = fitted.compute_threshold if fitted.calibration else None
    report.render_report(
        path,
        report.EVALUATION_TEMPLATE,
        model=model,
        paths=paths,
        summary=evaluation.summary,
        metrics=evaluation.metrics,
        notes=evaluation.notes,
        plots=create_plots(
            evaluation.metrics, *evaluation.accumulator.get_sorted_scores(), threshold
        ),
    )


def _find_learned_ranges(logs: Logs, learned_logs: PrefixIndex[LearnedLog]) -> pl.DataFrame:
    """Return the ranges of learned lines, by source."""
    rows = [
        (decode_path(file), *line_range)
        for file in dict.fromkeys(logs.files)
        if (identified := learned_logs.identify_file(file))
        for line_range in merge_line_ranges(identified[1])
    ]
    schema = {"source": pl.String, "start": pl.Int64, "end": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def _drop_learned(rows: pl.DataFrame, ranges: pl.DataFrame, origins: pl.DataFrame) -> pl.DataFrame:
    """The replay buffer's `origins` add the timed items that came from review or a program."""
    lines = rows.select("source", "line").join(ranges, "source")
    lines = lines.filter(pl.col("line").is_between("start", "end", closed="right"))
    rows = rows.join(lines, ["source", "line"], "anti")
    return rows.join(origins, _ORIGIN, "anti")


def _reject_label_conflicts(sources: Sequence[LabelledLogs]) -> None:
    """Reject a file with two labels, such as an attack log inside a directory of normal logs."""
    labels: dict[str, str | None] = {}
    for logs, label in sources:
        name = None if label is None else validate_label(label)
        for file in logs.files:
            if labels.setdefault(os.path.realpath(file), name) != name:
                raise InvalidArgumentError("is given twice, with different labels", file)
