"""`budget`: the false alarms that the operator accepts."""

import math
from pathlib import Path

from keenwatch.errors import InvalidArgumentError
from keenwatch.operations.detector import Detector
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.versions import commit_version


def save_budget(
    model: Path, *, findings_per_day: float | None = None, false_alarm_rate: float | None = None
) -> int:
    """Commit a version with a budget in one of the two units, and return its number."""
    directory = ModelDirectory(model)
    directory.require_model()
    with directory.lock_for_writing():
        detector = Detector.load(model)
        if false_alarm_rate is not None and findings_per_day is None:
            detector.false_alarm_rate = false_alarm_rate
            return commit_version(
                directory, detector.site, f"false-alarm rate {false_alarm_rate:g}"
            )
        if findings_per_day is None or false_alarm_rate is not None:
            raise InvalidArgumentError("give the budget either as findings a day or as a rate")
        if not 0 < findings_per_day < math.inf:
            raise InvalidArgumentError(f"findings a day must be above 0; got {findings_per_day:g}")
        if detector.model.budget.items_per_day is None:
            message = "has learned no normal logs with times; give --false-alarm-rate"
            raise InvalidArgumentError(message, directory.name)
        detector.update_budget(fixed_rate=None, findings_per_day=findings_per_day)
        return commit_version(
            directory, detector.site, f"{findings_per_day:g} false findings a day"
        )
