"""Health findings about `watch` itself, so that silence is never mistaken for safety."""

import math
from collections.abc import Mapping

import msgspec
from msgspec import field

from keenwatch.detector.budget import DAY_SECONDS
from keenwatch.errors import InputError, SchemaMismatchError
from keenwatch.operations.pipeline.item_stream import BatchResult
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.readers.tail.checkpoints import FileCheckpoint
from keenwatch.readers.tail.decoder import ReadResult, decode_path
from keenwatch.text import format_count, format_percent

STOPPED, UNREADABLE, MISMATCH = "input stopped", "input unreadable", "input does not fit"
LOST, OVERRUN, MODEL_UNUSABLE = "input lost", "budget overrun", "model unusable"

MIN_SILENCE_SECONDS = 60.0
SILENCE_FACTOR = 5  # The silence timeout, as a multiple of the longest recent pause.
INITIAL_PAUSE_ITEMS = 10  # That pause is at first so many mean gaps of the learned items,
UNTIMED_PAUSE_SECONDS = 720.0  # or this long.
PAUSE_DECAY_SECONDS = 7 * DAY_SECONDS  # Long enough to retain the last weekend.

SKIPPED_WINDOW_LINES = 100
SKIPPED_OPEN_COUNT, SKIPPED_RESOLVE_COUNT = 10, 2
OVERRUN_OPEN_FACTOR, OVERRUN_RESOLVE_FACTOR = 10, 3  # Multiples of the budget.
OVERRUN_MIN_ALERTS = 100
DRIFT_WINDOW_ITEMS = 50_000


class MovingRatio(msgspec.Struct):
    """The exponentially weighted share of recent items that have some property."""

    hit_count: float = field(name="hits", default=0.0)
    item_count: float = field(name="items", default=0.0)

    def add_counts(self, hit_count: int, item_count: int, window_items: float) -> None:
        decay, weight = _compute_decay(item_count, window_items)
        self.hit_count = self.hit_count * decay + hit_count * weight
        self.item_count = self.item_count * decay + item_count * weight

    @property
    def value(self) -> float:
        return self.hit_count / self.item_count if self.item_count else 0.0


class InputHealth(msgspec.Struct):
    """The state of one watched path."""

    longest_pause_seconds: float = field(name="pause")
    last_input_time: float | None = field(name="arrived", default=None)
    skipped_count: float = field(name="skipped", default=0.0)

    @property
    def timeout_seconds(self) -> float:
        return max(MIN_SILENCE_SECONDS, SILENCE_FACTOR * self.longest_pause_seconds)


class HealthState(msgspec.Struct):
    """What the monitor stores in the `watcher` table."""

    model_version: int | None = field(name="version", default=None)
    inputs: dict[str, InputHealth] = field(name="inputs", default={})
    alerting: MovingRatio = field(name="alerting", default_factory=MovingRatio)
    unusual: MovingRatio = field(name="unusual", default_factory=MovingRatio)  # With p below 0.1.


class HealthMonitor:
    """Opens and resolves health findings, continuing from an earlier run's `state`."""

    def __init__(
        self, pipeline: Pipeline, paths: list[str], state: HealthState, now: float
    ) -> None:
        self._pipeline, self.state, self._start_time = pipeline, state, now
        self._is_failing: dict[tuple[str, str], bool] = {}
        self.has_changes = False  # Whether a finding was opened or resolved since it was cleared.
        self.record_model(None)
        for path in state.inputs.keys() - paths:  # Nothing else would resolve these.
            for condition in (STOPPED, UNREADABLE, MISMATCH, LOST):
                self._set_condition(condition, path, None)
        volume = pipeline.model.budget.items_per_day
        pause = INITIAL_PAUSE_ITEMS * DAY_SECONDS / volume if volume else UNTIMED_PAUSE_SECONDS
        state.inputs = {path: state.inputs.get(path) or InputHealth(pause) for path in paths}

    def record_model(self, error_message: str | None) -> None:
        version, state = self._pipeline.version, self.state
        message = error_message and f"{error_message}; version {version} stays in use"
        self._set_condition(MODEL_UNUSABLE, "model", message)
        if version != state.model_version:
            state.model_version, state.alerting, state.unusual = (
                version,
                MovingRatio(),
                MovingRatio(),
            )

    def record_read(self, result: ReadResult, now: float) -> None:
        if (path := result.watched_path) is None:
            return
        health, valid_lines = (
            self.state.inputs[path],
            max(result.line_count - result.skipped_count, 0),
        )
        decay, weight = _compute_decay(valid_lines, SKIPPED_WINDOW_LINES)
        health.skipped_count = health.skipped_count * decay + result.skipped_count * weight
        if result.error and (health.skipped_count >= SKIPPED_OPEN_COUNT or not result.line_count):
            condition = MISMATCH if isinstance(result.error, SchemaMismatchError) else UNREADABLE
            self._set_condition(condition, path, str(result.error))
        elif valid_lines and health.skipped_count < SKIPPED_RESOLVE_COUNT:
            self._set_condition(UNREADABLE, path, None)
            self._set_condition(MISMATCH, path, None)

        # Lines without items are a sign of life only where an item spans many lines.
        spans_lines = any(each.spans_lines for each in self._pipeline.site.event_types)
        if result.batch or result.protocol_batches or (valid_lines and spans_lines):
            silence = self._measure_silence(health, now)
            decayed = health.longest_pause_seconds * math.exp(-silence / PAUSE_DECAY_SECONDS)
            health.longest_pause_seconds = max(decayed, min(silence, health.timeout_seconds))
            health.last_input_time = now
            self._set_condition(STOPPED, path, None)

    def record_scores(self, result: BatchResult) -> None:
        budget, calibration = self._pipeline.false_alarm_rate, self._pipeline.model.calibration
        # A model with few calibration items exceeds the budget, and has already reported that.
        rate = max(budget, calibration.finest_rate) if calibration else budget
        item_count, alerting = len(result.scores), self.state.alerting
        self.state.unusual.add_counts(
            int((result.scores > 1).sum()), item_count, DRIFT_WINDOW_ITEMS
        )
        alert_count = result.alert_count - result.suppressed_count
        alerting.add_counts(alert_count, item_count, OVERRUN_MIN_ALERTS / rate)
        open_rate = min(OVERRUN_OPEN_FACTOR * rate, (1 + rate) / 2)
        if alerting.hit_count >= OVERRUN_MIN_ALERTS and alerting.value > open_rate:
            message = (
                f"{alerting.value:.1%} of the latest items alert, against a budget of "
                f"{format_percent(budget)}: a large attack, or traffic that is not learned yet"
            )
            self._set_condition(OVERRUN, "model", message)
        elif alerting.value < min(OVERRUN_RESOLVE_FACTOR * rate, (1 + 3 * rate) / 4):
            self._set_condition(OVERRUN, "model", None)

    def check_silence(self, now: float, skipped_files: list[InputError]) -> None:
        """Call this once all input that had arrived by `now` has been read."""
        for path, health in self.state.inputs.items():
            if self._measure_silence(health, now) > health.timeout_seconds:
                message = f"no input for over {health.timeout_seconds:,.0f} seconds"
                if skipped_files and health.last_input_time is None:
                    message += f"; skipped {skipped_files[0]}"
                self._set_condition(STOPPED, path, message)

    def record_losses(self, lost_files: Mapping[str, list[FileCheckpoint]]) -> None:
        """A loss stays open until the file is found, or until the next run."""
        for path, files in lost_files.items():
            message = None
            if files:
                message = (
                    f"{format_count(len(files), 'file')} left while watch was stopped, first "
                    f"{files[0].source}; any lines from {files[0].line:,} on were not read"
                )
            self._set_condition(LOST, path, message)

    def _measure_silence(self, health: InputHealth, now: float) -> float:
        """Time during which no watcher ran does not count."""
        return max(now - max(health.last_input_time or 0.0, self._start_time), 0.0)

    def _set_condition(self, condition: str, subject: str, message: str | None) -> None:
        """A finding keeps its first message. One that an earlier run left open is resolved too."""
        if self._is_failing.get((condition, subject)) != bool(message):
            self._is_failing[condition, subject], self.has_changes = bool(message), True
            self._pipeline.set_health(
                condition, decode_path(subject), message and decode_path(message)
            )


def _compute_decay(steps: float, window: float) -> tuple[float, float]:
    """Return the decay of a sum over `steps`, and the weight of an amount spread across them."""
    decay = math.exp(-steps / window)
    return decay, (1 - decay) * window / steps if steps else 1.0
