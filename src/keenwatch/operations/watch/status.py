"""What `status` and the console report about `watch`."""

import sqlite3
from typing import Any

import msgspec

from keenwatch.findings.formatting import format_title
from keenwatch.operations.watch.health import HealthState
from keenwatch.store import checkpoints, findings, versions
from keenwatch.store.directory import ModelDirectory

DRIFT_SHARE = 0.3
MIN_DRIFT_ITEMS = 500


def load_health_state(db: sqlite3.Connection) -> HealthState:
    return msgspec.convert(checkpoints.load_health(db), HealthState)


def get_watch_status(directory: ModelDirectory) -> dict[str, Any]:
    """Return `running`, the `last_input` time, open health findings as `faults`, and `drift`.

    Scores are calibrated, so without drift a tenth of the items score above 1.
    """
    with directory.open_transaction() as db:
        state, version = load_health_state(db), versions.get_current_version(db)
        faults = findings.list_open_health(db)
    drift = None
    if state.model_version == version and state.unusual.item_count >= MIN_DRIFT_ITEMS:
        drift = {
            "unusual_share": state.unusual.value,
            "drifted": state.unusual.value >= DRIFT_SHARE,
        }
    times = filter(None, (health.last_input_time for health in state.inputs.values()))
    return {
        "running": directory.is_watched(),
        "last_input": max(times, default=None),
        "faults": [f"{format_title(fault)}: {'; '.join(fault.reasons)}" for fault in faults],
        "drift": drift,
    }
