"""What `hunt` finds, and what it ranks down, in generated traffic."""

import random
import re
import string
from itertools import product

import pytest
from support.events import LOW_SEVERITY, find_event, get_score, get_title, list_techniques
from support.site_log import (
    C2_ADDRESS,
    HOST,
    HOUR,
    START_TIME,
    WORDS,
    SiteLog,
    make_labels,
    make_times,
)

CHANNEL, NAME = f"from {HOST} to {C2_ADDRESS} port 443", "cdn.implant.example"
ALERT_SCORE = 3  # Above this, `scan` reports an entity.
TIMES = make_times(200, 300, 0.1)


def parse_period(event):
    return int(re.search(r"every (\d+) s", event["message"])[1])


@pytest.mark.parametrize(("period", "jitter"), [(10, 0), (60, 0.2), (600, 0.5), (HOUR, 0.5)])
def test_a_resolved_tls_beacon_is_first_after_24_callbacks(period, jitter, hunt):
    log = SiteLog().add_browsing().add_queries([START_TIME - 1], [NAME], answer=C2_ADDRESS)
    event = hunt(log.add_connections(make_times(24, period, jitter), name=NAME))[0]
    assert (get_title(event), event["count"]) == (f"beacon from {HOST} to {NAME} port 443", 24)


def test_sleep_gaps_leave_the_period(hunt):
    times = [time + index // 12 * 3 * HOUR for index, time in enumerate(make_times(72, 120))]
    [event] = hunt(SiteLog().add_connections(times))
    assert (get_title(event), parse_period(event)) == (f"beacon {CHANNEL}", 120)
    assert get_score(event) > ALERT_SCORE


def test_retries_count_as_one_callback(hunt):
    times = [time + delay for time in make_times(100, 300) for delay in (0, 2, 6)]
    [event] = hunt(SiteLog().add_connections(times))
    assert (event["count"], parse_period(event)) == (300, 300)
    assert "counting a burst as one" in event["message"]


def test_poisson_arrivals_do_not_alert(hunt):
    log, rng = SiteLog(), random.Random(0)
    for index in range(30):
        times = [START_TIME + rng.uniform(0, 24 * HOUR) for _ in range(300)]
        log.add_connections(times, dst=f"192.0.2.{index}")
    scores = list(map(get_score, hunt(log, "--top", 30)))
    assert max(scores, default=0) < ALERT_SCORE


def test_an_inbound_beacon_is_named_so(hunt):
    [event] = hunt(SiteLog().add_connections(TIMES, C2_ADDRESS, HOST))
    assert get_title(event) == f"inbound beacon from {C2_ADDRESS} to {HOST} port 443"
    assert get_score(event) > ALERT_SCORE


def test_a_server_name_joins_changing_addresses(hunt):
    log = SiteLog()
    for index, time in enumerate(TIMES):
        log.add_connections([time], dst=f"203.0.113.{index + 1}", name=NAME)
    [event] = hunt(log)
    assert (get_title(event), event["count"]) == (f"beacon from {HOST} to {NAME} port 443", 200)
    assert "last at 203.0.113.200" in event["message"]


def test_a_proxy_is_split_by_requested_name(hunt):
    log = SiteLog()
    for name, times in ((NAME, TIMES), ("www.market.com", make_times(7, 999))):
        request = {"method": "CONNECT", "uri": f"{name}:443"}
        log.add_connections(times, dst="10.0.0.80", port=3128, http=request)
    [event] = hunt(log)
    assert (get_title(event), event["count"]) == (f"beacon from {HOST} to {NAME} port 3128", 200)
    assert "through the proxy 10.0.0.80" in event["message"]


def test_time_synchronisation_ranks_down_unless_its_packets_are_large(hunt):
    log = SiteLog()
    for dst, size in (("192.0.2.1", 48), ("192.0.2.2", 1_200)):
        log.add_connections(TIMES, HOST, dst, 123, proto="udp", orig_bytes=size, orig_pkts=1)
    events = [event for event in hunt(log) if get_score(event) > 2]
    assert list(map(get_title, events)) == [f"beacon from {HOST} to 192.0.2.2 port 123"]


def test_a_destination_of_16_hosts_scores_two_less(hunt):
    log = SiteLog().add_connections(TIMES)
    for index in range(16):
        log.add_connections(TIMES, f"10.0.1.{index}", "192.0.2.1")
    rare, *common = hunt(log)
    assert get_title(rare) == f"beacon {CHANNEL}"
    assert list(map(get_score, common)) == pytest.approx([get_score(rare) - 2] * 16, abs=0.05)
    assert all("16 or more hosts" in event["message"] for event in common)


def test_an_empty_http_reply_ranks_a_beacon_down(hunt):
    log = SiteLog().add_connections(TIMES, port=80, http={"host": NAME})
    log.add_connections(TIMES, port=80, http={"host": "check.market.com", "status_code": 204})
    implant, check = hunt(log)
    assert NAME in get_title(implant)
    assert get_score(implant) - get_score(check) == pytest.approx(1.2, abs=0.02)


def test_a_cdn_ranks_far_below_a_tunnel_with_as_many_names(hunt):
    names = [f"{word}{index}.edge.silver.net" for word, index in product(WORDS, range(40))]
    tunnel, *others = hunt(SiteLog().add_tunnel(320).add_queries(make_times(320, 20), names))
    assert get_title(tunnel) == f"DNS tunnel from {HOST} to tunnel.example"
    assert list_techniques(tunnel) == ["T1071.004"] and tunnel["severity"] == "High"
    assert all(get_score(event) < ALERT_SCORE for event in others)


def test_reverse_lookups_and_local_protocols_are_ignored(hunt):
    log, labels = SiteLog(), make_labels(200, 40)
    log.add_queries(TIMES, [f"{n}.2.0.192.in-addr.arpa" for n in range(200)], kind="PTR")
    log.add_queries(TIMES, [f"{n % 10}.{n // 20}.{'f.' * 30}ip6.arpa" for n in range(200)])
    for port in (137, 5353, 5355):
        log.add_queries(TIMES, [f"{label}._tcp.local" for label in labels], kind="TXT", port=port)
    for address in ("224.0.0.251", "255.255.255.255", "ff02::fb", "169.254.1.1"):
        log.add_connections(TIMES, dst=address, port=4444)
    assert hunt(log) == []


def test_a_tunnel_cannot_hide_in_the_reverse_zone(hunt):
    [event] = hunt(SiteLog().add_tunnel(domain="2.0.192.in-addr.arpa"))
    assert "DNS tunnel" in get_title(event) and event["count"] == 300


@pytest.mark.parametrize("is_closed", [False, True])
def test_an_open_connection_counts_once(is_closed, hunt):
    log = SiteLog().add_connections([START_TIME], port=22, duration=75 * HOUR, orig_bytes=75_000)
    [(_, flow)] = log.records["conn"] if is_closed else log.records.pop("conn")
    log.records["open_conn"] = [
        (START_TIME + hours * HOUR, flow | {"duration": hours * HOUR, "orig_bytes": hours * 1_000})
        for hours in range(1, 76 - is_closed)
    ]
    [event] = hunt(log)
    assert get_title(event) == f"long connection from {HOST} to {C2_ADDRESS} port 22"
    assert event["count"] == 1 and event["severity_id"] > LOW_SEVERITY
    expected = ["1 connection, open for 75 h", "75 kB sent, 1,500 bytes received"]
    assert event["unmapped"]["reasons"][:2] == expected


def test_slow_scans_of_hosts_and_of_ports(hunt):
    log = SiteLog()
    for index, time in enumerate(make_times(200, 180, 0.9)):
        log.add_failures([time], HOST, f"10.0.2.{index}", 445)
        log.add_failures([time], "10.0.0.6", "10.0.3.1", 1_000 + index)
    events = hunt(log)
    assert [list_techniques(event) for event in events] == [["T1046"]] * 2
    assert "each of 200 hosts" in find_event(events, f"{HOST} to many hosts port 445")["message"]
    assert "each of 200 ports" in find_event(events, "10.0.0.6 to 10.0.3.1, many ports")["message"]


def test_an_upload_is_listed_but_not_a_download(hunt):
    log = SiteLog().add_connections([START_TIME], duration=600, orig_bytes=3 * 10**9)
    log.add_connections([START_TIME], dst="192.0.2.1", duration=600, resp_bytes=3 * 10**9)
    [event] = hunt(log)
    assert (get_title(event), list_techniques(event)) == (f"upload {CHANNEL}", ["T1048"])
    assert "3.0 GB sent" in event["message"]


def test_generated_domains_are_counted_once_each(hunt):
    names = [f"{label}.com" for label in make_labels(100, 14, string.ascii_lowercase)]
    [event] = hunt(SiteLog().add_queries(TIMES, names * 2, code="NXDOMAIN"))
    assert get_title(event) == f"generated domains looked up by {HOST}"
    assert list_techniques(event) == ["T1568.002"] and event["severity_id"] > LOW_SEVERITY
    assert re.search("100 distinct domains .*; 100 do not exist", event["message"])
