"""`keenwatch learn`."""

from typing import TYPE_CHECKING, Annotated

from keenwatch.cli import options
from keenwatch.cli.log import log_notes
from keenwatch.cli.options import connect_cluster, define_option
from keenwatch.cli.terminal import print_lines, print_table, show_progress
from keenwatch.text import format_count, format_percent, format_timestamp

if TYPE_CHECKING:
    from keenwatch.detector.state import DetectorState
    from keenwatch.operations.detector import TrainingReport


def learn_logs(
    model: options.Model,
    paths: options.Paths,
    label: options.Label = None,
    label_map: options.LabelMap = None,
    format: options.Format = None,
    false_alarm_rate: options.SavedRate = None,
    seed: Annotated[
        int | None, define_option("N", "The random seed of a new model, by default 0.", min=0)
    ] = None,
    local_networks: options.LocalNetworks = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Learn one block of logs. Unlabelled items are presumed normal."""
    from keenwatch.operations.learn import learn_logs
    from keenwatch.readers import read, read_label_map

    with connect_cluster(scheduler) as cluster, show_progress() as progress:
        outcome = learn_logs(
            model,
            read(*paths, format=format, protocol_records=True),
            label,
            read_label_map(label_map) if label_map else None,
            false_alarm_rate=false_alarm_rate,
            seed=seed,
            local_networks=options.split_networks(local_networks),
            progress=progress,
            cluster=cluster,
        )
    site, reports = outcome.detector.site, outcome.reports
    learned = [(site.detectors[key], report) for key, report in reports.items() if report.learned]
    if outcome.version is None:
        print_lines("Nothing new to learn. The model is unchanged.")
    elif not learned:
        rate = format_percent(outcome.detector.false_alarm_rate)
        saved = f"a budget of {rate}" if false_alarm_rate else "the local networks"
        print_lines(f"Nothing new to learn. Version {outcome.version} saves {saved}.")
    has_several = sum(not state.model.event_type.has_prior for state, _ in learned) > 1
    for index, (state, report) in enumerate(learned):
        event_type = state.model.event_type
        items = format_count(sum(report.learned.values()), event_type.item_noun)
        items += f" ({event_type.sensor})" * has_several
        print_lines(*[""] * (index > 0 and bool(learned[index - 1][1].after)))
        print_lines(
            f"Also learned {items}." if index else f"Learned {items} as version {outcome.version}."
        )
        if report.after:
            _print_training_report(state, report)
    log_notes(*outcome.notes)


def _print_training_report(state: "DetectorState", report: "TrainingReport") -> None:
    if state.time_span:
        print_lines("The model has seen {} to {}.".format(*map(format_timestamp, state.time_span)))
    rate = format_percent(state.model.resolve_rate())
    print_lines(f"Results on the replay buffer at a budget of {rate}, before and after:", "")
    rows = []
    for label, after in report.after.items():
        alert_rate, recall = f"{after.alert_rate:.1%}", f"{after.recall:.1%}"
        if before := report.before.get(label):
            alert_rate = f"{before.alert_rate:.1%} -> {alert_rate}"
            recall = f"{before.recall:.1%} -> {recall}"
        counts = f"{report.learned.get(label, 0):,}", f"{state.label_counts[label]:,}"
        rows.append([label, *counts, alert_rate, recall])
    print_table(["label", "this block", "total", "alert rate", "recall"], rows, numeric=range(1, 5))
