"""`watch`: a continuous `scan` of growing logs."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from sqlite3 import Connection

import msgspec

from keenwatch.errors import ModelError
from keenwatch.operations.notes import describe_unlearned, list_site_caveats
from keenwatch.operations.output import FindingsFile
from keenwatch.operations.pipeline.pipeline import RESEND_SECONDS, Pipeline
from keenwatch.operations.watch.health import HealthMonitor
from keenwatch.operations.watch.status import load_health_state
from keenwatch.parallel.workers import WorkerPool
from keenwatch.readers.tail.decoder import ReadResult
from keenwatch.readers.tail.listing import Entry
from keenwatch.readers.tail.tailer import Tailer
from keenwatch.store import checkpoints, totals
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import Finding

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
REFRESH_SECONDS = 0.25
# A commit rewrites about a megabyte of stream state, so a few normal lines wait longer for one.
URGENT_COMMIT_SECONDS, IDLE_COMMIT_SECONDS = 0.25, 5.0
URGENT_LINE_COUNT = 1_000
THREAD_COUNT = 2
MAX_LOGGED_NOTES = 50

Sink = Callable[[list[Finding]], None]


def watch_logs(
    model: Path,
    paths: list[str],
    sink: Sink | Path,
    *,
    false_alarm_rate: float | None = None,
    format: str | None = None,
    metrics_address: str | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Run until `should_stop`, or until every path is a pipe that has ended.

    Findings are passed to `sink`, or appended to it as OCSF lines if it is a path.
    """
    directory = ModelDirectory(model)
    with ExitStack() as stack:
        stack.enter_context(directory.lock_for_watching())
        workers = stack.enter_context(WorkerPool(thread_count=THREAD_COUNT))
        pipeline = Pipeline(directory, false_alarm_rate, workers=workers)
        is_output: Callable[[Entry], bool] = _is_stdout
        if isinstance(sink, Path):
            output = stack.enter_context(FindingsFile(sink, model, paths))
            sink, is_output = output.append_findings, output.matches_entry
        watcher = Watcher(pipeline, paths, sink, is_output, format)
        if metrics_address is not None:
            from keenwatch.operations.watch.metrics import serve_metrics

            url = stack.enter_context(serve_metrics(metrics_address, watcher.get_metrics))
            logger.info("Metrics are at %s", url)
        logger.info("Watching with version %d.", pipeline.version)
        for caveat in list_site_caveats(pipeline.site, false_alarm_rate):
            logger.warning("%s", caveat)
        for path in paths:
            if path != "-" and not os.path.exists(path):  # noqa: PTH110  `Path.exists` can raise.
                logger.warning("%s does not exist yet; waiting for it.", path)
        watcher.run_until(should_stop)


class Watcher:
    """Commits read positions, stream state and findings together, and only then sends findings."""

    def __init__(
        self,
        pipeline: Pipeline,
        paths: list[str],
        sink: Sink,
        is_output: Callable[[Entry], bool],
        format: str | None,
    ) -> None:
        self._pipeline, self._sink = pipeline, sink
        with pipeline.directory.open_transaction() as db:
            stored, health_state = checkpoints.load_checkpoints(db), load_health_state(db)
            self._metrics: dict[str, float] = dict(totals.get_counters(db))
        inputs = health_state.inputs.items()
        times = {path: each.last_input_time for path, each in inputs if each.last_input_time}
        with pipeline.directory.decode_checkpoint():
            pipeline.restore_checkpoints(stored)
            self._tailer = Tailer(
                paths,
                stored,
                format=format,
                accept=pipeline.validate_batch,
                protocol_records=True,
                ignore=is_output,
                last_input_times=times,
            )
        self._health = HealthMonitor(pipeline, paths, health_state, time.time())
        self._line_count = self._alert_count = 0  # Since the last commit.
        self._commit_time = self._refresh_time = -IDLE_COMMIT_SECONDS
        self._caught_up_time = time.monotonic()
        self._logged_notes: set[str] = set()

    def run_until(self, should_stop: Callable[[], bool]) -> None:
        while not (should_stop() or self._tailer.has_ended):
            start, wall_time = time.monotonic(), time.time()
            self._run_due_tasks()
            for result in self._tailer.poll():
                self._process_result(result)
                self._run_due_tasks()
                if should_stop():
                    break
            else:
                self._caught_up_time = start
                self._health.record_losses(self._tailer.lost_files or {})
                self._health.check_silence(wall_time, self._tailer.skipped_files)
                if not self._tailer.has_backlog:
                    time.sleep(max(start + POLL_SECONDS - time.monotonic(), 0))
        for result in self._tailer.close():
            self._process_result(result)
        if self._tailer.has_ended:
            self._pipeline.finish_stream()
        self._log_notes()
        self._commit_progress()
        self._send_findings(interval_seconds=0)

    def get_metrics(self) -> dict[str, float]:
        """Called from the metrics thread, so the lag keeps rising if this thread is blocked."""
        return self._metrics | {"lag_seconds": time.monotonic() - self._caught_up_time}

    def _process_result(self, read: ReadResult) -> None:
        self._health.record_read(read, time.time())
        self._pipeline.counters["records_skipped"] += read.skipped_count
        self._line_count += read.line_count or len(read.batch or ())
        for batch in filter(None, [*read.protocol_batches, read.batch]):
            result = self._pipeline.process_batch(batch)
            if result.detector == self._pipeline.site.primary_key:
                self._health.record_scores(result)
            self._alert_count += result.alert_count - result.suppressed_count

    def _run_due_tasks(self) -> None:
        now = time.monotonic()
        if should_refresh := now - self._refresh_time >= REFRESH_SECONDS:
            self._refresh_model()
            self._log_notes()
        has_news = self._alert_count or self._pipeline.uncommitted_count or self._health.has_changes
        is_urgent = has_news or self._line_count >= URGENT_LINE_COUNT
        interval = URGENT_COMMIT_SECONDS if is_urgent else IDLE_COMMIT_SECONDS
        if should_commit := (is_urgent or self._line_count) and now - self._commit_time >= interval:
            self._commit_progress()
        if should_refresh or should_commit:
            self._send_findings(RESEND_SECONDS)
            self._update_metrics()

    def _refresh_model(self) -> None:
        try:
            if self._pipeline.refresh():
                logger.info("Now watching with version %d.", self._pipeline.version)
        except ModelError as error:
            self._health.record_model(error.message)
        else:
            self._health.record_model(None)
        self._refresh_time = time.monotonic()

    def _log_notes(self) -> None:
        """Log each reason to skip files, and each sensor without a baseline, once."""
        notes = {
            e.message.partition(";")[0]: f"Skipping {e}" for e in self._tailer.skipped_files[::-1]
        }
        notes |= {str(each): describe_unlearned(each) for each in self._pipeline.unlearned_sensors}
        for key, note in notes.items():
            if key not in self._logged_notes and len(self._logged_notes) < MAX_LOGGED_NOTES:
                self._logged_notes.add(key)
                logger.warning("%s", note)

    def _commit_progress(self) -> None:
        changes = self._tailer.drain_checkpoints() | self._pipeline.drain_checkpoints()

        def save_progress(db: Connection) -> None:
            checkpoints.save_checkpoints(db, changes)
            checkpoints.save_health(db, msgspec.to_builtins(self._health.state))
            self._metrics = self._metrics | totals.get_counters(db)

        self._pipeline.commit(save_progress)
        self._line_count = self._alert_count = 0
        self._commit_time, self._health.has_changes = time.monotonic(), False

    def _send_findings(self, interval_seconds: float) -> None:
        while due := self._pipeline.list_due(interval_seconds):
            self._sink(due)
            self._pipeline.mark_sent(due)

    def _update_metrics(self) -> None:
        state = self._health.state
        times = (health.last_input_time or 0 for health in state.inputs.values())
        self._metrics = self._metrics | {
            "lag_bytes": self._tailer.lag_bytes,
            "last_input_timestamp_seconds": max(times),
            "files_passed_over": len(self._tailer.skipped_files),
            "alert_ratio": state.alerting.value,
            "budget_ratio": self._pipeline.false_alarm_rate,
            "unusual_ratio": state.unusual.value,
            "model_version": self._pipeline.version,
        }


def _is_stdout(entry: Entry) -> bool:
    return os.path.samestat(entry.status, os.fstat(1))
