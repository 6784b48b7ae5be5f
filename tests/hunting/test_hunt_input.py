"""`hunt` on each sensor's format, and on odd input."""

import math
import random

import pytest
from support.events import find_event, get_score, get_title
from support.site_log import C2_ADDRESS, HOST, SiteLog, make_times

from keenwatch.errors import SchemaMismatchError

NAME, TIMES = "cdn.implant.example", make_times(60, 300, 0.1)
BEACON = f"beacon from {HOST} to {C2_ADDRESS} port 443"


def summarize_events(events):
    return [(get_title(e), e["count"], e["unmapped"]["reasons"], get_score(e)) for e in events]


def test_each_sensor_gives_the_same_channels(hunt, tmp_path):
    log = SiteLog().add_browsing(100).add_connections(TIMES, name=NAME).add_tunnel()
    events = hunt(log)
    expected = summarize_events(events)
    assert [count for _, count, *_ in expected] == [300, 60]
    assert summarize_events(hunt(log.write_zeek(tmp_path / "json", is_json=True))) == expected
    assert summarize_events(hunt(log.write_eve(tmp_path / "eve"))) == expected

    rows = "".join(f"{time:.3f},{HOST},{C2_ADDRESS},443,tcp\n" for time in TIMES)
    (tmp_path / "flows.csv").write_text("time,src_ip,dst_ip,dst_port,protocol\n" + rows)
    for path in (log.write_zeek(tmp_path / "flows", log_names=["conn"]), tmp_path / "flows.csv"):
        [event] = hunt(path)
        assert get_title(event) == BEACON
        assert event["unmapped"]["reasons"][0] == find_event(events, NAME)["unmapped"]["reasons"][0]


def test_flows_without_times_are_refused(cli, tmp_path):
    (tmp_path / "flows.csv").write_text("src_ip,dst_ip,bytes\n" + f"{HOST},{C2_ADDRESS},60\n" * 50)
    error = cli("hunt", tmp_path / "flows.csv").assert_error(SchemaMismatchError)
    assert "addresses and times" in error.message


@pytest.mark.parametrize("timestamp", [None, 0, 4e9, -5, math.nan])
def test_one_wrong_timestamp_does_not_change_a_beacon(timestamp, hunt):
    log = SiteLog().add_connections(TIMES)
    [expected] = hunt(log)
    for dst in ("192.0.2.1", C2_ADDRESS):
        log.add_connections([TIMES[30] + 1], dst=dst).records["conn"][-1][1]["ts"] = timestamp
    assert [event["message"] for event in hunt(log)] == [expected["message"]]


@pytest.mark.parametrize("order", ["shuffled", "newest first"])
def test_unsorted_rows_give_the_same_reasons(order, hunt):
    period = 300 if order == "shuffled" else 3_600  # The second spans more than the idle timeout.
    log, rng = SiteLog().add_connections(make_times(200, period, 0.1)), random.Random(0)
    [expected] = hunt(log)
    log.records["conn"] = [
        (rng.random() if order == "shuffled" else -time, flow) for time, flow in log.records["conn"]
    ]
    assert [event["message"] for event in hunt(log)] == [expected["message"]]


def test_huge_and_negative_values_give_finite_scores(hunt, tmp_path):
    log = SiteLog().add_connections(TIMES)
    for index, value in enumerate([2**64 - 1, 1e29, -1]):
        fields = dict.fromkeys(["duration", "orig_bytes", "orig_pkts"], value)
        log.add_connections(TIMES, dst=f"192.0.2.{index}", **fields)
    events = hunt(log, "--report", tmp_path / "hunt.html")
    assert find_event(events, BEACON)["count"] == 60
    assert all(math.isfinite(get_score(event)) for event in events)


def test_a_dns_log_is_hunted_alone(hunt):
    [event] = hunt(SiteLog().add_tunnel())
    assert get_title(event) == f"DNS tunnel from {HOST} to tunnel.example"


@pytest.mark.parametrize(("log_name", "count"), [("ssl", 60), ("conn", 3)])
def test_an_empty_result_is_stated(log_name, count, cli, tmp_path):
    log = SiteLog().add_connections(TIMES[:count], name=NAME)
    directory = log.write_zeek(tmp_path / "logs", log_names=[log_name])
    result = cli("hunt", directory, "--report", tmp_path / "hunt.html").ok()
    assert result.out == "" and f"Hunted {count} records: 0 findings." in result.err
    assert "Findings: 0" in (tmp_path / "hunt.html").read_text()
