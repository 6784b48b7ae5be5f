import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import polars as pl
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from keenwatch.errors import InvalidArgumentError, InvalidRateError, ModelNotFoundError, OutputError
from keenwatch.findings import ocsf
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.samples import traces
from keenwatch.store.directory import ModelDirectory

CONTROL_TEXT = "\x1b[2J[bold]\u202e"


@pytest.fixture
def log(simulate_day, write_log):
    log = simulate_day(1, port_scan=300, exfiltration=20)
    name = pl.when(label="exfiltration").then(pl.lit(CONTROL_TEXT)).otherwise("id.resp_h")
    return write_log(log.with_columns(name.alias("id.resp_h")))


def test_every_kind_of_finding_is_valid_ocsf(flow_model, trace_model, log, run_scan, cli):
    events = run_scan(flow_model, log) + run_scan(trace_model, traces.FIRST.misbehaving)
    pipeline = Pipeline(ModelDirectory(flow_model))
    pipeline.set_health("input stopped", "conn.log", "no line for an hour")
    pipeline.commit()
    events += map(ocsf.build_event, pipeline.list_due())
    pipeline.set_health("input stopped", "conn.log", None)
    pipeline.commit()
    events += map(ocsf.build_event, pipeline.list_due())
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(ocsf.SCHEMA_VERSION))
    validator = jsonschema.Draft202012Validator(schema.get_class_schema("detection_finding"))
    for event in events:
        validator.validate(event)
    kinds = {event["unmapped"]["kind"] for event in events}
    assert kinds >= {"flows", "traces", "health"}  # The others have tests of their own.
    assert not validator.is_valid(events[0] | {"severity_id": 7})


def test_a_repeated_scan_duplicates_no_finding(flow_model, log, run_scan, get_status):
    def scan_counts(path):
        return {
            event["finding_info"]["uid"]: event["count"] for event in run_scan(flow_model, path)
        }

    first = scan_counts(log)
    assert scan_counts(log.rename(log.with_name("conn.1.log"))) == first
    status = get_status(flow_model)
    assert status["findings"] == {"open": len(first)}
    assert status["totals"]["findings"] == len(first)
    assert status["items_scored"] == 2320


def test_an_appended_log_extends_its_finding(flow_model, simulate_day, write_log, run_scan):
    exfiltration = simulate_day(1, exfiltration=20).filter(label="exfiltration")
    (before,), (after,) = (
        run_scan(flow_model, write_log(exfiltration[:8]), kind="flows"),
        run_scan(flow_model, write_log(exfiltration), kind="flows"),
    )
    assert before["finding_info"]["uid"] == after["finding_info"]["uid"]
    assert (before["count"], after["count"]) == (8, 20)


def test_rollback_keeps_findings_and_score_writes_nothing(
    flow_model, log, run_scan, cli, get_status
):
    cli("budget", flow_model, "--false-alarm-rate", 0.001).ok()
    finding_count = len(run_scan(flow_model, log))
    cli("rollback", flow_model).ok()
    assert get_status(flow_model)["findings"] == {"open": finding_count}
    before = {file: file.read_bytes() for file in flow_model.rglob("*.*")}
    cli("score", flow_model, log).ok()
    assert {file: file.read_bytes() for file in flow_model.rglob("*.*")} == before


def test_unreadable_records_are_counted(flow_model, log, run_scan, get_status):
    log.write_text(log.read_text() + "junk\n" * 3)
    run_scan(flow_model, log)
    assert get_status(flow_model)["totals"]["records_skipped"] == 3


def test_output_is_appended_and_never_to_an_input(flow_model, log, cli, tmp_path):
    output = tmp_path / "findings.jsonl"
    for _ in range(2):
        assert cli("scan", flow_model, log, "--output", output).ok().out == ""
    lines = output.read_text("ascii").splitlines()
    assert len(lines) == 2 * len({json.loads(line)["finding_info"]["uid"] for line in lines})
    assert output.stat().st_mode & 0o777 == 0o600
    for path in (log, tmp_path):
        assert cli("scan", flow_model, log, "--output", path).assert_error(OutputError).file == str(
            path
        )
    error = cli("scan", tmp_path / "none", log).assert_error(ModelNotFoundError)
    assert error.file == str(tmp_path / "none")


def test_output_may_end_in_a_partial_line_and_be_in_the_log_directory(
    flow_model, log, cli, tmp_path
):
    (logs := tmp_path / "logs").mkdir()
    log, output = log.rename(logs / log.name), logs / "findings.json"
    cli("scan", flow_model, logs, "--output", output).ok()
    content = output.read_text()
    output.write_text(content + '{"partial":')
    cli("scan", flow_model, logs, "--output", output).ok()
    assert output.read_text() == content + '{"partial":\n' + content
    assert cli("scan", flow_model, logs, "--output", log).assert_error(OutputError).file == str(log)


def test_output_to_a_named_pipe_reaches_its_reader(flow_model, log, cli, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_text)
        cli("scan", flow_model, log, "--output", pipe).ok()
    assert received.result() == cli("scan", flow_model, log).out != ""


def test_a_terminal_gets_a_table_with_escaped_log_text(flow_model, log, command):
    master_fd, slave_fd = pty.openpty()
    subprocess.run([command, "scan", flow_model, log], stdout=slave_fd, check=True, timeout=600)
    output = os.read(master_fd, 1 << 16).decode()
    os.close(master_fd), os.close(slave_fd)
    assert "severity" in output and "many ports" in output and "worst at" in output
    assert r"\x1b[2J[bold]\u202e" in output and "\x1b[2J" not in output


def test_the_budget_can_be_findings_a_day(flow_model, cli, get_status):
    assert "100 false findings a day" in cli("budget", flow_model, "--findings-a-day", 100).ok().out
    status = get_status(flow_model)
    assert 100 <= round(status["false_alarm_rate"] * status["items_a_day"]) < 300
    cli("budget", flow_model, "--false-alarm-rate", 0.002).ok()
    assert "0.2% of normal items" in cli("budget", flow_model).ok().out
    for count in (0, "nan"):
        cli("budget", flow_model, "--findings-a-day", count).assert_error(InvalidArgumentError)
    error = cli("budget", flow_model, "--false-alarm-rate", 2).assert_error(InvalidRateError)
    assert error.details == {"rate": 2}
    both_units = ["--findings-a-day", 5, "--false-alarm-rate", 0.1]
    cli("budget", flow_model, *both_units).assert_error(InvalidArgumentError)
    assert get_status(flow_model)["version"] == 3
