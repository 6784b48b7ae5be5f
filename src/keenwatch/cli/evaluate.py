"""`keenwatch evaluate`."""

import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from keenwatch.cli import options
from keenwatch.cli.log import log_notes
from keenwatch.cli.options import define_option
from keenwatch.cli.terminal import print_json, print_lines, print_table, show_progress
from keenwatch.errors import InvalidArgumentError

if TYPE_CHECKING:
    from keenwatch.evaluation.metrics import Metrics

MAX_MATRIX_COLUMNS = 6  # A wider confusion matrix does not fit a terminal.


def evaluate_logs(
    model: options.Model,
    paths: options.Paths,
    label: options.Label = None,
    label_map: options.LabelMap = None,
    attack: Annotated[
        list[str] | None, define_option("NAME=PATH", "Add logs of one attack. May be repeated.")
    ] = None,
    false_alarm_rate: options.Rate = None,
    format: options.Format = None,
    report: Annotated[
        Path | None, define_option("FILE", "The HTML report, by default evaluation.html.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Evaluate on labelled logs, and write an HTML report."""
    from keenwatch.evaluation.report import resolve_report_path
    from keenwatch.operations.evaluate import evaluate_model, write_report
    from keenwatch.readers import read, read_label_map

    attacks = [_parse_attack(argument) for argument in attack or []]
    sources = [(read(*paths, format=format), label)]
    sources += [(read(path, format=format), name) for name, path in attacks]
    replacements = read_label_map(label_map) if label_map else None
    report = resolve_report_path(report)

    with show_progress() as progress:
        result = evaluate_model(
            model, sources, replacements, false_alarm_rate=false_alarm_rate, progress=progress
        )
        write_report(result, report, model, paths + [path for _, path in attacks])
    if json:
        details = {"excluded": result.excluded_count, "notes": result.notes, "report": str(report)}
        print_json(asdict(result.metrics) | details)
    else:
        print_lines(result.summary, "")
        _print_metrics(result.metrics)
        print_lines("", f"The report with plots is {report}")
    log_notes(*result.notes)


def _parse_attack(argument: str) -> tuple[str, str]:
    name, _, path = argument.partition("=")
    if not (name and path):
        raise InvalidArgumentError(f"--attack takes NAME=PATH, as in snoop=a.log; got {argument!r}")
    return name, os.path.expanduser(path)  # noqa: PTH111  Not all shells expand `~` after `=`.


def _print_metrics(metrics: "Metrics") -> None:
    from keenwatch.evaluation.metrics import format_ratio

    print_table(["", "", ""], metrics.format_summary(), numeric=[1])
    print_lines("")
    rows = []
    for label, recall in metrics.labels.items():
        named = "not learned" if recall.named is None else format_ratio(recall.named, recall.items)
        rows.append([label, f"{recall.items:,}", format_ratio(recall.flagged, recall.items), named])
    print_table(["label", "items", "flagged", "named correctly"], rows, numeric=(1, 2, 3))
    print_lines("")
    confusion, verdicts = metrics.confusion.items(), metrics.verdicts
    if len(verdicts) <= MAX_MATRIX_COLUMNS:
        rows = [[label, *(f"{n:,}" for n in counts.values())] for label, counts in confusion]
        print_table(["label \\ verdict", *verdicts], rows, numeric=range(1, len(verdicts) + 1))
    else:
        rows = [[label, _format_counts(counts)] for label, counts in confusion]
        print_table(["label", "verdicts"], rows)


def _format_counts(counts: dict[str, int]) -> str:
    return "; ".join(f"{n:,} {verdict}" for verdict, n in Counter(counts).most_common() if n)
