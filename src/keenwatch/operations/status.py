"""`status`: what a model has learned, and its totals."""

from pathlib import Path
from typing import Any

from keenwatch.detector.columns import NEVER_DUE, Replay
from keenwatch.operations.detector import Detector
from keenwatch.operations.notes import list_site_caveats
from keenwatch.operations.watch.status import get_watch_status
from keenwatch.store import findings, ranks, suppressions, totals, versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.text import format_timestamp


def get_status(path: Path) -> dict[str, Any]:
    """Return the object that `keenwatch status --json` prints."""
    directory, detector = ModelDirectory(path), Detector.load(path)
    state, model = detector.state, detector.model
    learned_rows = state.replay_buffer.filter(Replay.due.col != NEVER_DUE)
    replay_counts = dict(learned_rows.group_by("label").len().collect().rows())
    with directory.open_transaction() as db:
        counters, finding_counts = totals.get_counters(db), findings.count_by_state(db)
        rules, hours = suppressions.list_active(db), totals.list_hours(db, 24)
        held_count = ranks.count_held(db)
        commit_time = versions.get_commit_time(db, detector.version)
    watch = get_watch_status(directory)
    watch["last_input"] = watch["last_input"] and format_timestamp(watch["last_input"])
    return {
        "version": detector.version,
        "format": directory.read_format(),
        "learned_at": format_timestamp(commit_time),
        "kind": model.event_type.get_key(),
        "sensor": model.event_type.sensor,
        "blocks": state.block_count,
        "detectors": [
            {
                "kind": each.model.event_type.get_key(),
                "sensor": each.model.event_type.sensor,
                "labels": each.count_labels(),
            }
            for each in detector.site.detectors.values()
        ],
        "local_networks": list(detector.site.local_networks),
        "labels": {
            label: {"learned": count, "kept": replay_counts.get(label, 0)}
            for label, count in sorted(state.label_counts.items())
        },
        "time_span": state.time_span and [format_timestamp(end) for end in state.time_span],
        "false_alarm_rate": detector.false_alarm_rate,
        "expected_false_alarm_rate": model.estimate_actual_rate(detector.false_alarm_rate),
        "finest_false_alarm_rate": model.calibration and model.calibration.finest_rate,
        "items_a_day": model.budget.items_per_day,
        "members": {
            "standing": len(model.fusion.calibrators),
            "block": len(model.pool.block_members),
            "selected": len(model.fusion.selected_members & model.pool.block_members.keys()),
            "ensemble": len(model.classifier.voters) if model.classifier else 0,
        },
        "boolean_fusion": model.fusion.rules is not None,
        "items_scored": counters.pop("items_scored", 0),
        "totals": counters,
        "findings": finding_counts,
        "findings_held_back": held_count,
        "suppressions": len(rules),
        "hours": [hour._asdict() | {"start": format_timestamp(hour.start)} for hour in hours],
        "watch": watch,
        "notes": list_site_caveats(detector.site),
    }
