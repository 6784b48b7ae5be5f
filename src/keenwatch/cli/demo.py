"""`keenwatch demo`."""

import shlex
import shutil
import sysconfig
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from keenwatch.cli.options import define_option
from keenwatch.cli.terminal import print_lines
from keenwatch.text import format_count, format_percent

if TYPE_CHECKING:
    from keenwatch.operations.demo import Dataset, Scenario

LINE_WIDTH = 79
INDENT = "   "


def run_demo(
    directory: Annotated[
        Path | None, define_option("DIR", "A new or empty directory, by default a temporary one.")
    ] = None,
) -> None:
    """Learn, detect, label and recognise an attack on sample logs."""
    from keenwatch.operations.demo import OFFICE, SPOOL, write_sample_logs

    directory = write_sample_logs(directory)
    _print_wrapped(
        "keenwatch learns normal behaviour, flags a new attack, learns its label, and should "
        "recognise it next time. Every count below is computed live. The first run also "
        "compiles the numerical kernels, so expect a few pauses.",
        indent="",
    )
    for scenario in (SPOOL, OFFICE):
        _run_scenario(scenario, directory)

    _print_heading("Next steps")
    print_lines("", "You can keep or delete the models and logs. Try:", "")
    if not shutil.which("keenwatch"):
        print_lines(f'{INDENT}export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    print_lines(
        f"{INDENT}cd {shlex.quote(str(directory))}",
        f"{INDENT}keenwatch status {SPOOL.model}",
        f"{INDENT}keenwatch evaluate {OFFICE.model} {OFFICE.second.log}  # Writes an HTML report.",
        "",
        "To review the findings in a browser, open the URL that this prints:",
        "",
        f"{INDENT}keenwatch serve {OFFICE.model}",
    )


def _run_scenario(scenario: "Scenario", directory: Path) -> None:
    first, second = scenario.first, scenario.second
    _print_heading(scenario.title)
    _print_step(1, scenario.baseline_text)
    _run_learn(scenario, directory, scenario.baseline_log, rate=scenario.false_alarm_rate)
    _print_step(2, first.text)
    _run_scan(scenario, directory, first)
    _run_evaluate(scenario, directory, first)
    _print_step(3, scenario.labelling_text)
    label = scenario.attack if first.attack_log else None
    _run_learn(scenario, directory, first.attack_log or first.log, label)
    _print_step(4, second.text)
    _run_evaluate(scenario, directory, second)


def _run_learn(
    scenario: "Scenario", root: Path, log: str, label: str | None = None, rate: float | None = None
) -> None:
    from keenwatch.operations.learn import learn_logs
    from keenwatch.readers import read

    flags = f" --label {label}" * bool(label) + f" --false-alarm-rate {rate}" * bool(rate)
    _print_command(f"learn {scenario.model} {log}{flags}")
    outcome = learn_logs(root / scenario.model, read(root / log), label, false_alarm_rate=rate)
    learned = " and ".join(
        f"{n:,} {name}" for name, n in outcome.reports[outcome.detector.key].learned.items()
    )
    _print_wrapped(f"Learned {learned} {scenario.item_noun}.")
    _print_wrapped(*(f"Note: {note}" for note in outcome.notes))


def _run_scan(scenario: "Scenario", root: Path, dataset: "Dataset") -> None:
    from keenwatch.cli.findings import format_headline, format_reasons, select_most_severe
    from keenwatch.operations.scan import scan_logs
    from keenwatch.readers import read

    logs = list(filter(None, (dataset.log, dataset.attack_log)))
    _print_command(f"scan {scenario.model} {' '.join(logs)}")
    result = scan_logs(root / scenario.model, read(*(root / log for log in logs)))
    findings = format_count(len(result.finding_ids), "finding")
    _print_wrapped(f"{format_count(result.alert_count, 'alert')} in {findings}.")
    for finding in select_most_severe(result.load_findings(), 1):
        preamble = "The most severe is:" * (len(result.finding_ids) > 1)
        _print_wrapped(preamble, format_headline(finding), *format_reasons(finding.reasons))


def _run_evaluate(scenario: "Scenario", root: Path, dataset: "Dataset") -> None:
    from keenwatch.evaluation.metrics import format_ratio
    from keenwatch.operations.evaluate import LabelledLogs, evaluate_model
    from keenwatch.readers import read

    command = f"evaluate {scenario.model} {dataset.log}"
    sources: list[LabelledLogs] = [(read(root / dataset.log), None)]
    if dataset.attack_log:
        command += f" --attack {scenario.attack}={dataset.attack_log}"
        sources.append((read(root / dataset.attack_log), scenario.attack))
    _print_command(command)
    metrics = evaluate_model(root / scenario.model, sources).metrics

    verdicts = metrics.confusion[scenario.attack].items()
    alerts = ", ".join(f'{n:,} as "{name}"' for name, n in verdicts if n and name != "normal")
    print_lines(
        f"{INDENT}found         {metrics.found:,} of {metrics.attacks:,}: {alerts}".rstrip(": "),
        f"{INDENT}missed        {metrics.attacks - metrics.found:,}",
        f"{INDENT}false alarms  {metrics.false_alarms:,} of {metrics.normal:,} normal "
        f"{scenario.item_noun} ({format_ratio(metrics.false_alarms, metrics.normal)}; "
        f"the budget is {format_percent(metrics.budget)})",
    )


def _print_heading(title: str) -> None:
    print_lines("", title, "=" * len(title))


def _print_step(number: int, text: str) -> None:
    print_lines("", *textwrap.wrap(f"{number}. {text}", LINE_WIDTH, subsequent_indent=INDENT))


def _print_command(arguments: str) -> None:
    print_lines("", f"{INDENT}$ keenwatch {arguments}")


def _print_wrapped(*paragraphs: str, indent: str = INDENT) -> None:
    for text in paragraphs:
        print_lines(*(indent + line for line in textwrap.wrap(text, LINE_WIDTH - len(indent))))
