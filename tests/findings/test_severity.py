"""Severity separates attacks from the false alarms beside them."""

import pytest
from sites.test_auditd import SHELL, WEB, WEB_USER, Host

from keenwatch.findings.formatting import SEVERITY_NAMES, compute_severity
from keenwatch.protocols import NEW_ACTION, NEW_ACTOR
from keenwatch.samples import traces
from keenwatch.store.findings import Finding


@pytest.mark.parametrize(
    ("verdict", "score", "count", "novelty", "expected"),
    [
        ("unknown", 2.5, 3, 0, "low"),
        ("unknown", 3.0, 1, 0, "medium"),
        ("unknown", 9.0, 1, 0, "medium"),
        ("unknown", 2.1, 100, 0, "medium"),
        ("unknown", 2.1, 1, NEW_ACTION, "medium"),
        ("unknown", 3.3, 20, 0, "high"),
        ("unknown", 2.1, 1, NEW_ACTOR, "high"),
        ("flood", 2.1, 1, 0, "high"),
    ],
)
def test_the_documented_rule(verdict, score, count, novelty, expected):
    finding = Finding("", "flows", verdict, {}, count=count, score=score, threshold=2.0)
    finding.novelty = novelty
    assert SEVERITY_NAMES[compute_severity(finding)] == expected


def test_a_web_shell_outranks_the_false_alarms_beside_it(cli, run_scan, tmp_path):
    cli("learn", tmp_path / "model", Host("web1", 0).run_jobs(40).write_log(tmp_path)).ok()
    host = Host("web2", 1).run_jobs(40)
    host.start_process(SHELL, host.daemons[WEB], WEB_USER)
    events = run_scan(tmp_path / "model", host.write_log(tmp_path), "--false-alarm-rate", 0.05)
    (shell,) = (e for e in events if f"never seen with parent {WEB}" in e["message"])
    false_alarms = [event["severity"] for event in events if event is not shell]
    assert shell["severity"] == "High"
    assert false_alarms and "High" not in false_alarms


def test_a_call_that_is_new_for_its_program_is_not_low(trace_model, run_scan):
    assert run_scan(trace_model, traces.FIRST.misbehaving)[0]["severity"] != "Low"
