"""Every command, on a small, a large and a ten times larger input."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import KEENWATCH, measure_command

FLOW_COUNTS = 1000, 100_000, 1_000_000
TRACE_COUNTS = 100, 2000, 20_000
CALL_COUNTS = 100, 10_000, 100_000

Rows = Iterator[dict[str, str]]


def measure_flow_commands(inputs: Inputs) -> Rows:
    for size in FLOW_COUNTS:
        labelled, log = inputs.get_zeek_log(size, labelled=True), inputs.get_zeek_log(size)
        yield from _measure_workflow(inputs, f"{size:,} flows", labelled, log, [labelled])


def measure_trace_commands(inputs: Inputs) -> Rows:
    for size in TRACE_COUNTS:
        normal, attacks = inputs.get_trace_log(size), inputs.get_trace_log(size // 10, attacks=True)
        log = inputs.get_trace_log(size + 1)  # A different random sample.
        labelled = [log, "--label", "normal", "--attack", f"attack={attacks}"]
        yield from _measure_workflow(inputs, f"{size:,} traces", normal, log, labelled)


def measure_other_commands(inputs: Inputs) -> Rows:
    """Measure `record`, and `demo` and `reproduce`, which supply their own input."""
    directory = _recreate_directory(inputs.directory / "other")
    for size in CALL_COUNTS:
        copy = "dd", "if=/dev/zero", "of=/dev/null", f"count={size // 2}"
        yield _measure_row(f"{size:,} calls", "record", "-o", directory / "trace", "--", *copy)
    yield _measure_row("", "demo", "--directory", directory / "demo")
    for paper in ("boolean", "hybrid"):
        yield _measure_row(
            paper,
            "reproduce",
            paper,
            "--data",
            inputs.data_directory,
            "--output",
            directory / paper,
        )


def _measure_workflow(
    inputs: Inputs, size: str, block: Path, log: Path, labelled: list[object]
) -> Rows:
    """The model, its findings and its groups all come from input of this size."""
    directory = _recreate_directory(inputs.directory / "loop")
    model, groups = directory / "model", directory / "groups.json"
    # High enough to give at least one finding.
    budget_options = "--false-alarm-rate", 0.05 if log.stat().st_size < 1e6 else 0.002
    yield _measure_row(size, "learn", model, block)
    yield _measure_row(size, "score", model, log)
    yield _measure_row(size, "evaluate", model, *labelled, "--report", directory / "report.html")
    yield _measure_row(
        size, "watch", shutil.copytree(model, directory / "watched"), "-", input_file=log
    )
    yield _measure_row(size, "scan", model, log, *budget_options)
    yield _measure_row(size, "review", model, "--json", output=groups)
    group = json.loads(groups.read_text())[0]["id"]
    yield _measure_row(size, "label", model, group, "named")
    yield _measure_row(size, "unlabel", model, group)
    for command in ("status", "history", "budget", "suppress", "rollback"):
        yield _measure_row(size, command, model)


def _measure_row(size: str, command: str, *arguments: object, **files: Path) -> dict[str, str]:
    return {"command": command, "input": size} | measure_command(
        KEENWATCH, command, *arguments, **files
    ).to_row()


def _recreate_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    return directory
