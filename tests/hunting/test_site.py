"""One model directory for several sensors and event types."""

import json
import multiprocessing
import shutil
import tarfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from support.events import (
    find_event,
    get_score,
    get_title,
    list_findings,
    parse_events,
    select_entity_events,
)
from support.site_log import C2_ADDRESS, DAY, HOST, START_TIME, SiteLog, make_times

import keenwatch
from keenwatch.errors import InvalidArgumentError
from keenwatch.operations.scan import scan_logs
from keenwatch.readers import partitions
from keenwatch.samples import traces

TESTS_DIRECTORY = Path(__file__).parents[1]
DAY_2 = START_TIME + DAY
TIMES = make_times(200, 300, 0.1, DAY_2)


def test_a_mixed_directory_has_one_history_and_one_queue(cli, run_watch, tmp_path):
    model, first, second = tmp_path / "model", tmp_path / "first", tmp_path / "second"
    SiteLog().add_browsing(300).write_eve(SiteLog().add_browsing(300).write_zeek(first))
    shutil.copy(traces.FIRST.work, first / "calls.strace.gz")
    assert "version 1" in cli("learn", model, first, "--false-alarm-rate", 0.02).ok().out
    status = cli("status", model).ok().out
    for name in ("zeek", "suricata", "traces", "host_pair"):
        assert name in status

    SiteLog().add_connections(TIMES).add_tunnel(start=DAY_2).write_zeek(second)
    SiteLog().add_connections(TIMES, "10.0.0.6", "192.0.2.1").write_eve(second)
    shutil.copy(traces.FIRST.misbehaving, second / "calls.strace.gz")
    shutil.copy(TESTS_DIRECTORY / "fuzz/logs/auditd.sample", second / "audit.log")
    watched = shutil.copytree(model, tmp_path / "watched")
    result = cli("scan", model, second)
    assert "audit.log" in result.err and "no baseline" in result.err
    events = parse_events(result)
    assert {e["unmapped"]["kind"] for e in events} >= {"traces", "host_pair", "dns_domain"}
    groups = json.loads(cli("review", model, "--json").ok().out)
    for title in (
        f"beacon from {HOST} to {C2_ADDRESS} port 443",
        "beacon from 10.0.0.6 to 192.0.2.1 port 443",
        f"DNS tunnel from {HOST} to tunnel.example",
    ):
        [group] = [group for group in groups if group["description"] == title]
        assert group["count"] == find_event(events, title)["count"]
    for name, source in (("traces", "calls.strace.gz"), ("dns_domain", "dns.log")):
        rows = cli("score", model, second, "--type", name).rows()
        assert set(rows["source"]) == {str(second / source)}

    expected = {event["finding_info"]["uid"] for event in select_entity_events(events)}
    output = run_watch(watched, second, lambda: {f.id for f in list_findings(watched)} >= expected)
    assert len(expected) == 3 and all(id in output for id in expected)

    ids = [
        next(g["id"] for g in groups if text in g["description"])
        for text in ("beacon from 10.0.0.6", "tunnel")
    ]
    for version, group_id in enumerate(ids, 2):
        assert f"version {version}" in cli("label", model, group_id, "implant").ok().out
    cli("rollback", model).ok()
    for name, verdicts in (("host_pair", {"unknown", "implant"}), ("dns_domain", {"unknown"})):
        rows = cli("score", model, second, "--type", name).rows()
        assert set(rows["verdict"]) - {"normal"} == verdicts


def test_a_sensor_without_a_baseline_is_hunted_and_noted(model, cli, tmp_path):
    result = cli("scan", model, SiteLog().add_connections(TIMES).write_eve(tmp_path / "logs"))
    [event] = parse_events(result)
    assert get_title(event) == f"beacon from {HOST} to {C2_ADDRESS} port 443"
    assert "no baseline" in event["message"]
    assert "suricata" in result.err and "no baseline" in result.err


def test_a_released_model_gains_a_second_sensor(cli, scan_entities, tmp_path):
    with tarfile.open(TESTS_DIRECTORY / "released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model, flows = tmp_path / "flows", tmp_path / "flows.log.gz"
    expected = cli("score", model, flows).ok().out
    first = SiteLog().add_browsing(300).write_eve(tmp_path / "first")
    assert "version 3" in cli("learn", model, first).ok().out
    assert cli("score", model, flows).ok().out == expected
    assert len(cli("score", model, first).rows()) == 300
    second = SiteLog().add_connections(TIMES).write_eve(tmp_path / "second")
    [event] = scan_entities(model, second)
    assert "no baseline" not in event["message"]
    cli("rollback", model, 2).ok()
    assert "no baseline" in cli("scan", model, second).ok().err


def test_a_beacon_in_the_first_learned_log_is_reported(first_day, model, scan_entities, hunt):
    [event] = scan_entities(model, first_day / "logs")
    expected = hunt(first_day / "logs")[0]
    assert get_title(event) == f"beacon from {HOST} to {C2_ADDRESS} port 4444"
    assert event["count"] == 200 and get_score(event) >= get_score(expected)


def test_a_rescan_keeps_ids_and_counts(model, scan_entities, cli, tmp_path):
    log = SiteLog().add_connections(TIMES).add_tunnel(start=DAY_2)

    def scan_until(**span):
        events = scan_entities(model, log.write_zeek(tmp_path / "logs", **span))
        return {event["finding_info"]["uid"]: event["count"] for event in events}

    partial, complete = scan_until(end=TIMES[100]), scan_until(start=TIMES[100])
    assert sorted(partial.values()) == [100, 300] and sorted(complete.values()) == [200, 300]
    assert partial.keys() == complete.keys()
    status = json.loads(cli("status", model, "--json").ok().out)
    assert scan_until(end=0) == complete
    assert json.loads(cli("status", model, "--json").ok().out)["findings"] == status["findings"]


def test_score_prints_the_items_of_an_entity_type(first_day, model, cli):
    rows = cli("score", model, first_day / "logs", "--type", "host_pair").rows()
    beacon = rows.filter(destination=C2_ADDRESS)
    counts = beacon["count"].cast(int)
    assert (counts[0], counts[-1]) == (8, 200) and counts.is_sorted()
    assert beacon.select("behaviour", "verdict").row(-1) == ("beacon", "unknown")
    assert set(rows.filter(rows["destination"] != C2_ADDRESS)["verdict"]) == {"normal"}
    cli("score", model, first_day / "logs", "--type", "pairs").assert_error(InvalidArgumentError)


def test_learn_saves_the_local_networks(first_day, cli, scan_entities, tmp_path):
    cli("learn", tmp_path / "model", first_day / "logs", "--local-networks", "203.0.113.0/24").ok()
    logs = SiteLog().add_connections(TIMES, "192.0.2.1").write_zeek(tmp_path / "logs")
    [event] = scan_entities(tmp_path / "model", logs)
    assert get_title(event).startswith("inbound beacon")


@pytest.mark.parametrize("sensor", ["zeek", "suricata"])
def test_a_process_pool_gives_the_findings_of_a_local_scan(
    sensor, model, process_pool, tmp_path, monkeypatch
):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 1)
    log = SiteLog().add_browsing(300, DAY_2).add_tunnel(start=DAY_2 + 28_000)
    log.add_connections(TIMES, name="cdn.implant.example")
    if sensor == "suricata":
        log.write_eve(tmp_path / "logs")
    else:
        log.write_zeek(tmp_path / "logs", suffix=".00", end=TIMES[100])
        log.write_zeek(tmp_path / "logs", suffix=".01", start=TIMES[100])
    monkeypatch.setattr(process_pool, "submit", submit := Mock(wraps=process_pool.submit))
    results = []
    for directory, cluster in (
        (shutil.copytree(model, tmp_path / "b"), None),
        (model, process_pool),
    ):
        logs = keenwatch.read(tmp_path / "logs", protocol_records=True)
        scan = scan_logs(directory, logs, cluster=cluster)
        results.append(
            (
                {finding.id: replace(finding, updated=0) for finding in scan.load_findings()},
                scan.notes,
            )
        )
    assert results[1] == results[0]
    assert submit.call_count > 0
    assert sorted(f.count for f in results[1][0].values() if f.kind != "flows") == [200, 300]


@pytest.fixture(scope="module")
def process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool
