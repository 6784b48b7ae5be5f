"""The state of entities across restarts of `watch`."""

import shutil

import pytest
from msgspec.structs import replace
from support.events import list_findings
from support.site_log import DAY, START_TIME, SiteLog, make_times

from keenwatch.operations.pipeline import journal
from keenwatch.store.checkpoints import load_checkpoints
from keenwatch.store.directory import ModelDirectory

DAY_2 = START_TIME + DAY
TIMES = make_times(200, 300, 0.1, DAY_2)


def load_entity_findings(model):
    stored = list_findings(model)
    return {
        f.id: replace(f, updated=0, times_sent=0)
        for f in stored
        if f.kind not in ("flows", "health")
    }


@pytest.mark.parametrize("max_segments", [1, journal.MAX_SEGMENTS], ids=["snapshot", "journal"])
def test_restarts_equal_an_uninterrupted_run(max_segments, model, run_watch, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MAX_SEGMENTS", max_segments)
    reference, logs = shutil.copytree(model, tmp_path / "reference"), tmp_path / "logs"
    log = SiteLog().add_browsing(100, DAY_2).add_tunnel(start=TIMES[140])
    # Each restart falls between a TLS record and its flow.
    log.add_connections(TIMES, name="cdn.implant.example", duration=5)
    start = 0
    for end in (TIMES[145] + 1, TIMES[150] + 1, DAY_2 + 2 * DAY):
        log.write_zeek(logs, start=start, end=end)
        run_watch(model, logs, len(log.list_records("conn", end=end)))
        start = end
    with ModelDirectory(model).open_transaction() as db:
        assert ("tracker/host_pair/zeek/1" in load_checkpoints(db)) == (max_segments > 1)
    run_watch(reference, logs, 300)
    expected = load_entity_findings(reference)
    assert sorted(finding.kind for finding in expected.values()) == ["dns_domain", "host_pair"]
    assert load_entity_findings(model) == expected


def test_watch_hunts_a_second_sensor_in_the_same_directory(model, run_watch, tmp_path):
    SiteLog().add_connections(TIMES, dst="192.0.2.1").write_eve(tmp_path / "logs")
    logs = SiteLog().add_connections(TIMES, dst="192.0.2.2").write_zeek(tmp_path / "logs")
    output = run_watch(model, logs, lambda: len(load_entity_findings(model)) == 2)
    stored = {f.entity["dst"]: f.reasons[-1] for f in load_entity_findings(model).values()}
    assert {dst: "no baseline" in reason for dst, reason in stored.items()} == {
        "192.0.2.1": True,
        "192.0.2.2": False,
    }
    assert "to 192.0.2.1 port 443" in output
