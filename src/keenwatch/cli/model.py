"""`keenwatch status`, `budget`, `history`, `rollback` and `backup`."""

from pathlib import Path
from typing import Annotated, Any

from keenwatch.cli import options
from keenwatch.cli.log import log_notes
from keenwatch.cli.options import define_argument, define_option
from keenwatch.cli.terminal import print_json, print_lines, print_table
from keenwatch.text import format_percent, format_timestamp


def show_status(model: options.Model, json: options.Json = False) -> None:
    """Show the model's version, budget, labels and health."""
    from keenwatch.operations.status import get_status

    info = get_status(model)
    if json:
        print_json(info)
        return
    rate, volume, members = info["false_alarm_rate"], info["items_a_day"], info["members"]
    daily = ""
    if volume:
        alarm_count = info["expected_false_alarm_rate"] * volume
        daily = f", about {alarm_count:,.0f} false alarms in {volume:,.0f} items a day"
    fields = {
        "version": f"{info['version']}, created {info['learned_at']}",
        "event type": f"{info['kind']} ({info['sensor']})",
        "blocks": str(info["blocks"]),
        "time span": " to ".join(info["time_span"] or ["no timestamps"]),
        "budget": format_percent(rate) + daily,
        "anomaly pool": "{standing} cumulative and {block} per-block members".format(**members),
        "fusion": "Boolean rules and means" if info["boolean_fusion"] else "means",
        "Learn++": f"{members['ensemble']} members",
        "items scored": f"{info['items_scored']:,}",
        "stored findings": ", ".join(f"{n:,} {s}" for s, n in info["findings"].items()) or "none",
        "held back": f"{info['findings_held_back']:,} of the open findings",
        "suppressions": str(info["suppressions"]),
        "local networks": " ".join(info["local_networks"]) or "inferred",
        **_describe_watcher(**info["watch"]),
    }
    fields |= {name.replace("_", " "): f"{total:,}" for name, total in info["totals"].items()}
    print_table(["", ""], fields.items())
    print_lines("")
    rows = [[name, f"{n['learned']:,}", f"{n['kept']:,}"] for name, n in info["labels"].items()]
    print_table(["label", "learned", "in replay buffer"], rows, numeric=(1, 2))
    if others := [d for d in info["detectors"] if any(d[k] != info[k] for k in ("kind", "sensor"))]:
        print_lines("")
        print_table(["other detector", "learned"], map(_describe_detector, others))
    log_notes(*info["notes"])


def _describe_detector(info: dict[str, Any]) -> list[str]:
    labels = ", ".join(f"{count:,} {label}" for label, count in info["labels"].items())
    return [f"{info['kind']} ({info['sensor']})", labels]


def _describe_watcher(
    running: bool, last_input: str | None, faults: list[str], drift: dict[str, Any] | None
) -> dict[str, str]:
    fields = {"watcher": "running" if running else "not running"}
    if last_input:
        fields["last input"] = last_input
    fields |= {f"fault {number}": fault for number, fault in enumerate(faults, 1)}
    if drift:
        state = "has drifted from the baseline" if drift["drifted"] else "matches the baseline"
        fields["traffic"] = f"{state}: {drift['unusual_share']:.0%} unusual, where 10% is expected"
    return fields


def configure_budget(
    model: options.Model,
    findings_a_day: Annotated[
        float | None, define_option("N", "Save a budget of N false findings a day.")
    ] = None,
    false_alarm_rate: options.SavedRate = None,
) -> None:
    """Show the false-alarm budget, or save a new one."""
    from keenwatch.operations.budget import save_budget
    from keenwatch.operations.detector import Detector

    if (findings_a_day, false_alarm_rate) != (None, None):
        version = save_budget(
            model, findings_per_day=findings_a_day, false_alarm_rate=false_alarm_rate
        )
        print_lines(f"Saved as version {version}.")
    detector = Detector.load(model)
    budget = detector.model.budget
    rate, volume = detector.false_alarm_rate, budget.items_per_day
    fields = {"false-alarm rate": f"{format_percent(rate)} of normal items"}
    if budget.daily_limit:
        fields = {"budget": f"{budget.findings_per_day:g} false findings a day"} | fields
    if volume:
        rate = detector.model.estimate_actual_rate(rate)
        finding_count = budget.estimate_daily_findings(rate) or 0.0
        fields["a normal day"] = (
            f"{volume:,.0f} items, about {rate * volume:,.0f} false alarms "
            f"in {finding_count:,.0f} findings"
        )
        if budget.daily_limit and round(finding_count) > budget.daily_limit:
            fields["reported"] = f"the strongest {budget.daily_limit:g}; the rest are held back"
    print_table(["", ""], fields.items())
    log_notes(*detector.caveats())


def show_history(model: options.Model) -> None:
    """List the model's versions."""
    from keenwatch.store import versions
    from keenwatch.store.directory import ModelDirectory

    directory = ModelDirectory(model)
    damaged = versions.find_corrupt_versions(directory)
    rows = []
    for version in versions.list_history(directory):
        state = "current" if version.is_current else "" if version.has_file else "deleted"
        if version.number in damaged:
            state = "current, " * version.is_current + "damaged"
        created, parent = format_timestamp(version.time), str(version.parent or "")
        rows.append([str(version.number), state, created, parent, version.summary])
    print_table(["version", "", "created", "parent", "learned"], rows, numeric=(0, 3))


def restore_version(
    model: options.Model,
    version: Annotated[
        int | None, define_argument("VERSION", "By default, the current version's parent.")
    ] = None,
) -> None:
    """Restore an earlier version. Later ones are kept, so this can be undone."""
    from keenwatch.store import versions
    from keenwatch.store.directory import ModelDirectory

    print_lines(
        f"The model is now at version {versions.roll_back(ModelDirectory(model), version)}."
    )


def create_backup(
    model: options.Model,
    destination: Annotated[Path, define_argument("DESTINATION", "A new or empty directory.")],
) -> None:
    """Copy the model consistently, even while other commands use it."""
    from keenwatch.store.backup import back_up_model
    from keenwatch.store.directory import ModelDirectory

    version = back_up_model(ModelDirectory(model), destination)
    print_lines(f"Backed up the model, at version {version}, to {destination}")
