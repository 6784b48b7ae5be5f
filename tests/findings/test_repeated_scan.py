"""A log that is scanned again counts once, and its findings keep their ids."""

import gzip
import json

import pytest

from keenwatch.samples import traces
from keenwatch.store import suppressions, totals
from keenwatch.store.directory import ModelDirectory


@pytest.fixture
def day(simulate_day):
    return simulate_day(1, port_scan=300, password_guessing=100)


def read_totals(model):
    with ModelDirectory(model).open_transaction() as db:
        return totals.get_counters(db), totals.list_hours(db), suppressions.list_active(db)


def get_ids(events):
    return [event["finding_info"]["uid"] for event in events]


def test_a_grown_renamed_and_gzipped_log_counts_once(flow_model, day, write_log, run_scan, cli):
    cli("suppress", flow_model, "dst_port=22").ok()
    cli("backup", flow_model, reference := flow_model.with_name("reference")).ok()
    log = write_log(day)
    lines = log.read_bytes().splitlines(keepends=True)
    lines[100:100] = [b"junk\n"] * 2
    for line_count in (20, 2000, 2000):
        log.write_bytes(b"".join(lines[:line_count]))
        run_scan(flow_model, log)
    (archive := log.with_name("old.gz")).write_bytes(gzip.compress(b"".join([*lines, b"junk\n"])))
    expected = get_ids(run_scan(reference, archive))
    for _ in range(2):
        assert get_ids(run_scan(flow_model, archive)) == expected != []
        assert read_totals(flow_model) == read_totals(reference)


def test_traces_count_once(trace_model, run_scan):
    first = get_ids(run_scan(trace_model, traces.FIRST.misbehaving))
    expected = read_totals(trace_model)
    assert get_ids(run_scan(trace_model, traces.FIRST.misbehaving)) == first != []
    assert read_totals(trace_model) == expected


def test_identical_runs_of_a_program_each_count(cli, get_status, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "run0").write_text("open read close\n")
    cli("learn", tmp_path / "model", logs).ok()
    for index in range(3):
        (logs / f"run{index}").write_text("open read close\n")
        cli("scan", tmp_path / "model", logs).ok()
    assert get_status(tmp_path / "model")["items_scored"] == 3


def test_a_learned_attack_keeps_its_id(flow_model, day, simulate_day, write_log, run_scan, cli):
    log = write_log(day)
    before = run_scan(flow_model, log)
    attack = write_log(simulate_day(2, port_scan=300).filter(label="port-scan"), "attack.log")
    cli("learn", flow_model, attack, "--label", "port-scan").ok()
    log = log.rename(log.with_name("conn.log.1"))
    for _ in range(2):
        after = run_scan(flow_model, log)
        assert get_ids(after)[:2] == get_ids(before)[:2]
        assert set(get_ids(after)) <= set(get_ids(before))
        assert [events[0]["unmapped"]["verdict"] for events in (before, after)] == [
            "unknown",
            "port-scan",
        ]


def test_another_budget_adds_findings_and_duplicates_none(flow_model, day, write_log, run_scan):
    log = write_log(day)
    before, after = run_scan(flow_model, log), run_scan(flow_model, log, "--false-alarm-rate", 0.01)
    assert get_ids(after)[:2] == get_ids(before)[:2]
    assert len(after) > len(before)


def test_a_labelled_finding_is_not_reopened(flow_model, day, write_log, run_scan, cli):
    log = write_log(day)
    before = run_scan(flow_model, log)
    group = max(json.loads(cli("review", flow_model, "--json").ok().out), key=lambda g: g["count"])
    cli("label", flow_model, group["id"], "port-scan").ok()
    after = run_scan(flow_model, log)
    assert get_ids(after)[0] == get_ids(before)[0] and set(get_ids(after)) <= set(get_ids(before))
    assert (after[0]["status"], after[0]["unmapped"]["verdict"]) == ("Resolved", "port-scan")
