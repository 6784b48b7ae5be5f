"""`keenwatch review`, `label`, `unlabel`, `suppress` and `serve`."""

import signal
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from keenwatch.cli import options
from keenwatch.cli.log import log_notes
from keenwatch.cli.options import define_argument, define_option
from keenwatch.cli.terminal import print_json, print_lines, print_table
from keenwatch.errors import InvalidArgumentError
from keenwatch.text import format_count, format_timestamp

if TYPE_CHECKING:
    from keenwatch.store.labels import Label
    from keenwatch.triage.groups import Group

MAX_TABLE_GROUPS = 15
DEFAULT_PORT = 8471

GroupId = Annotated[str, define_argument("ID", "A group id from `keenwatch review`.")]


def list_groups(model: options.Model, json: options.Json = False) -> None:
    """List open groups of findings by labelling priority."""
    from keenwatch.operations.review import list_labels, review

    groups = review(model)
    if json:
        print_json([asdict(group) for group in groups])
        return
    if groups:
        _print_groups(groups[:MAX_TABLE_GROUPS])
        print_lines("")
        if len(groups) > MAX_TABLE_GROUPS:
            print_lines(f"Showing {MAX_TABLE_GROUPS} of {len(groups)} groups. Use --json for all.")
        print_lines("To label a group as an attack or as normal: keenwatch label MODEL ID NAME")
    else:
        print_lines("There is nothing to review.")
    if labels := list_labels(model):
        print_lines("")
        print_table(["id", "label given", "time", "group"], map(_format_label, labels))


def label_group(
    model: options.Model,
    group_id: GroupId,
    name: Annotated[str, define_argument("NAME", "An attack name, new or known, or normal.")],
) -> None:
    """Label a group as an attack or as normal, and learn it."""
    from keenwatch.operations.review import label

    result = label(model, group_id, name)
    report = result.lesson
    learned = format_count(report.learned[result.name], "sampled item")
    print_lines(f"Learned {learned} as {result.name}, in version {result.version}.")
    if result.followed:
        others = format_count(result.followed, "other sampled item")
        print_lines(f"The model now gives this verdict to {others}.")
    print_lines(f"Closed {format_count(result.closed, 'finding')}.")
    rows = [
        [label_name, f"{report.before[label_name].recall:.1%}", f"{after.recall:.1%}"]
        for label_name, after in report.after.items()
    ]
    if rows:
        print_lines("")
        print_table(["label", "recall before", "after"], rows, numeric=(1, 2))
    log_notes(*report.notes)


def unlabel_group(model: options.Model, group_id: GroupId) -> None:
    """Undo one label and reopen its findings. Later labels are kept."""
    from keenwatch.operations.review import unlabel

    result = unlabel(model, group_id)
    change = f"in version {result.version}" if result.version else "which was already rolled back"
    print_lines(f"Removed the label {result.name}, {change}.")
    print_lines(f"Reopened {format_count(result.reopened, 'finding')}.")


def suppress_alerts(
    model: options.Model,
    terms: Annotated[
        list[str] | None,
        define_argument(
            "FIELD=VALUE",
            "src, dst, dst_port, destination, domain, host, program or verdict. All must match.",
        ),
    ] = None,
    duration: Annotated[
        str | None, define_option("TIME", "Expire after this time, such as 12h or 7d.", "--for")
    ] = None,
    reason: Annotated[str, define_option("TEXT", "A comment to store with the rule.")] = "",
    remove: Annotated[int | None, define_option("ID", "Remove this rule.")] = None,
) -> None:
    """Suppress the alerts that match a rule, or list the rules."""
    from keenwatch.operations import suppress

    if terms and remove is None:
        rule_id, closed_count = suppress.add_suppression(model, terms, duration, reason)
        closed = format_count(closed_count, "open finding")
        print_lines(f"Added rule {rule_id}, which suppressed {closed}.")
    elif terms or duration or reason:
        raise InvalidArgumentError(
            "--for and --reason go with FIELD=VALUE, and --remove goes alone"
        )
    elif remove is not None:
        reopened = format_count(suppress.remove_suppression(model, remove), "finding")
        print_lines(f"Removed rule {remove}, which reopened {reopened}.")
    elif rules := suppress.list_suppressions(model):
        rows = []
        for rule in rules:
            fields = " ".join(f"{name}={value}" for name, value in rule.fields.items())
            expiry = format_timestamp(rule.expires) if rule.expires else "never"
            rows.append([str(rule.id), fields, expiry, f"{rule.alerts:,}", rule.reason])
        print_table(["id", "rule", "expires", "alerts", "reason"], rows, numeric=(0, 3))
    else:
        print_lines("There are no suppressions.")


def serve_console(
    model: options.Model,
    port: Annotated[
        int, define_option("N", "The port, or 0 for any free port.", min=0, max=65535)
    ] = DEFAULT_PORT,
) -> None:
    """Serve the review console on localhost."""
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    from keenwatch.console.server import run_server

    try:
        run_server(model, port, _print_url)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _print_url(url: str) -> None:
    log_notes("Open this URL in a browser. Anyone who has it can change the model. Ctrl-C stops.")
    print_lines(url)


def _print_groups(groups: list["Group"]) -> None:
    from keenwatch.cli.findings import format_reasons

    rows = []
    for group in groups:
        lines = format_reasons(group.reasons)
        if group.closest not in (None, group.verdict):
            lines.append(f"closest known attack: {group.closest}")
        lines += [f"example: {item['source']}, line {item['line']}" for item in group.examples[:2]]
        rows += [("", "", ""), (group.id, group.verdict, group.description)]
        rows += [("", "", line) for line in lines]
    print_table(["id", "verdict", "group"], rows[1:])


def _format_label(label: "Label") -> list[str]:
    state = " (rolled back)" * (not label.is_learned) + " (restored by a rollback)" * (
        not label.is_active
    )
    return [label.id, label.name + state, format_timestamp(label.time), label.description]
