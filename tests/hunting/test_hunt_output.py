"""The options of `hunt`, its OCSF events, its reasons and its report."""

import random
import re
import statistics
from itertools import pairwise

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from support.events import find_event, get_score, get_title, list_techniques
from support.site_log import C2_ADDRESS, HOST, HOUR, START_TIME, SiteLog, make_times

from keenwatch.errors import InvalidArgumentError, OutputError
from keenwatch.findings import ocsf

TIMES = make_times(200, 300, 0.1)


def test_top_lists_a_prefix_of_the_ranking(hunt, cli, tmp_path):
    log = SiteLog()
    for index in range(25):
        log.add_connections(TIMES[: 20 + index], f"10.0.1.{index}", f"192.0.2.{index}")
    events = hunt(directory := log.write_zeek(tmp_path / "logs"), "--top", 100)
    assert len(events) == 25 and events == sorted(events, key=get_score, reverse=True)
    assert hunt(directory) == events[:20] and hunt(directory, "--top", 2) == events[:2]
    assert "--top" in cli("hunt", directory, "--top", 0).assert_error_line()


def test_local_networks_set_the_direction(hunt, cli, tmp_path):
    directory = SiteLog().add_connections(TIMES, "192.0.2.1").write_zeek(tmp_path / "logs")
    for networks, prefix in [
        ("192.0.2.0/24", "beacon"),
        ("203.0.113.0/24,2001:db8::/32", "inbound beacon"),
        ("192.0.2.0/24,203.0.113.0/24", "internal beacon"),
    ]:
        [event] = hunt(directory, "--local-networks", networks)
        assert get_title(event).startswith(f"{prefix} from")
    cli("hunt", directory, "--local-networks", "192.0.2.0/33").assert_error(InvalidArgumentError)


def test_events_are_valid_ocsf_with_techniques_and_an_incident(hunt):
    log = SiteLog().add_tunnel().add_connections(TIMES, name="cdn.implant.example")
    log.add_connections(TIMES, "10.0.0.6", port=4444)
    for index, time in enumerate(TIMES):
        log.add_failures([time], "10.0.0.7", f"10.0.2.{index}", 445)
    events = hunt(log)
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(ocsf.SCHEMA_VERSION))
    validator = jsonschema.Draft202012Validator(schema.get_class_schema("detection_finding"))
    assert [error.message for event in events for error in validator.iter_errors(event)] == []
    ordered = [find_event(events, text) for text in ("tunnel", "implant", "4444", "scan")]
    assert list(map(list_techniques, ordered)) == [["T1071.004"], ["T1071"], ["T1571"], ["T1046"]]
    first, second, *others = (event["metadata"].get("correlation_uid") for event in ordered)
    assert first == second and others == [None, None]
    assert first in [event["finding_info"]["uid"] for event in ordered[:2]]


def test_an_incident_outranks_a_lone_finding_of_the_same_strength(hunt):
    log = SiteLog().add_connections(TIMES).add_connections(TIMES, dst="192.0.2.200")
    for index in range(6):
        log.add_connections(TIMES, f"10.0.1.{index}", f"192.0.2.{index}")
    events = hunt(log)
    assert len(events) == 8 and len(set(map(get_score, events))) == 1
    assert [event["unmapped"]["who"]["src"] for event in events[:2]] == [HOST, HOST]


@pytest.mark.parametrize("count", [50, 150])
def test_the_numbers_of_a_beacon_can_be_counted_in_the_log(count, hunt):
    log, rng, times = SiteLog(), random.Random(0), make_times(count, 900, 0.1)
    for time in times:
        log.add_connections([time], orig_bytes=rng.randrange(640, 700), resp_bytes=2_000)
    log.add_connections([START_TIME - 1], "10.0.0.6")
    intervals = [later - earlier for earlier, later in pairwise(times[-64:])]
    period = statistics.mean(intervals)
    sizes = [flow["orig_bytes"] for flow in log.list_records("conn") if flow["id.orig_h"] == HOST]
    [event] = hunt(log)
    timing, content, context = event["unmapped"]["reasons"]
    assert timing == (
        f"{count} connections in {(times[-1] - times[0]) / HOUR:.0f} h, every {period:.0f} s "
        f"± {statistics.pstdev(intervals) / period:.0%}" + " (over the last 64)" * (count > 64)
    )
    totals = f"{sum(sizes) / 1_000:.0f} kB sent, {2 * count} kB received"
    typical_size = re.fullmatch(rf"{totals}, most send about (\d+) bytes", content)[1]
    assert int(typical_size) == pytest.approx(statistics.median(sizes), rel=0.05)
    assert context == "2 hosts had contacted it on that port"
    span = event["start_time"], event["end_time"]
    assert span == pytest.approx((1_000 * times[0], 1_000 * (times[-1] + 0.25)), abs=2)


def test_the_numbers_of_failures_and_tunnels_can_be_counted_in_the_log(hunt):
    log = SiteLog().add_failures(TIMES[:150]).add_connections(TIMES[150:]).add_tunnel(300)
    queries = log.list_records("dns")
    log.add_queries(TIMES[:10], [queries[0]["query"]] * 10, kind="TXT")
    log.add_queries(TIMES[:5], [f"w{n}.tunnel.example" for n in range(5)], answer="192.0.2.1")
    events, minutes = hunt(log), (queries[-1]["ts"] - START_TIME) / 60
    _, content, context = find_event(events, C2_ADDRESS)["unmapped"]["reasons"]
    assert content == "30 kB sent, 75 kB received, 150 refused or unanswered"
    assert "no earlier DNS answer gave its address" in context
    span = f"{minutes:.0f} min" if minutes < 100 else f"{minutes / 60:.1f} h"
    names, content, _ = find_event(events, "tunnel")["unmapped"]["reasons"]
    assert names.startswith(f"305 distinct names in {span}, 300 for record types")
    assert content.startswith("their subdomains hold 15 kB")


def test_the_report_has_charts_and_escapes_log_text(hunt, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    log = (
        SiteLog()
        .add_connections(TIMES, name=f"{markup}.example")
        .add_tunnel(domain=f"{markup}.com")
    )
    events = hunt(log.write_zeek(tmp_path / markup), "--report", tmp_path / "hunt.html")
    page = (tmp_path / "hunt.html").read_text()
    assert markup in find_event(events, "DNS tunnel")["message"] and markup not in page
    assert "&lt;img src=x onerror=alert(1)&gt;.com" in page
    assert all(event["unmapped"]["reasons"][0] in page for event in events)
    assert page.count("<figure") == 2 * len(events) == 4


def test_the_report_replaces_only_a_report(hunt, cli, tmp_path):
    directory = SiteLog().add_connections(TIMES).write_zeek(tmp_path / "logs")
    hunt(SiteLog().add_tunnel(), "--report", report := tmp_path / "hunt.html")
    hunt(directory, "--report", report)
    assert C2_ADDRESS in report.read_text() and "tunnel.example" not in report.read_text()
    (tmp_path / "notes.html").write_text("<!doctype html><p>Notes")
    for path in (tmp_path / "notes.html", directory / "conn.log"):
        content = path.read_bytes()
        cli("hunt", directory, "--report", path).assert_error(OutputError)
        assert path.read_bytes() == content
