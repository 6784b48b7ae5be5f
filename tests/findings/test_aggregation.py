import re

import numpy as np
import polars as pl
import pytest

from keenwatch.samples import traces


def make_addresses(count, first_octet="172"):
    return pl.Series(
        [f"{first_octet}.{16 + n // 65536}.{n // 256 % 256}.{n % 256}" for n in range(count)]
    )


def replace_attack_column(log, label, column, values):
    """Return `log` with `column` set to `values` in the flows that have `label`."""
    return log.with_columns(log[column].clone().scatter((log["label"] == label).arg_true(), values))


def get_entity(event):
    return event["unmapped"]["who"]


def test_a_port_scan_is_one_explained_finding(flow_model, simulate_day, write_log, run_scan):
    log = simulate_day(1, port_scan=50_000)
    probes = log.filter(label="port-scan")
    finding, *others = run_scan(flow_model, write_log(log), kind="flows")
    assert get_entity(finding) == {"src": probes["id.orig_h"][0], "dst": probes["id.resp_h"][0]}
    assert finding["count"] > 49_900
    assert sum(other["count"] for other in others) < 5
    assert finding["start_time"] / 1000 == pytest.approx(probes["ts"].min(), abs=1)
    assert finding["end_time"] / 1000 == pytest.approx(probes["ts"].max(), abs=1)
    assert (
        "at least 48 ports of this host within 5 minutes of this flow, usually"
        in finding["message"]
    )
    assert finding["severity"] == "High"


def test_a_flood_from_spoofed_sources_is_one_finding(flow_model, simulate_day, write_log, run_scan):
    log = replace_attack_column(
        simulate_day(1, flood=50_000), "flood", "id.orig_h", make_addresses(50_000)
    )
    finding, *others = run_scan(flow_model, write_log(log))
    assert get_entity(finding) == {"dst": "10.0.0.5", "dst_port": 80}
    assert finding["count"] > 49_900
    assert sum(other["count"] for other in others) < 5


def test_unrelated_behaviours_of_one_host_are_separate_findings(
    flow_model, simulate_day, write_log, run_scan
):
    log = simulate_day(1, port_scan=500, address_sweep=500, exfiltration=30)
    for label in ("port-scan", "address-sweep", "exfiltration"):
        log = replace_attack_column(log, label, "id.orig_h", "10.0.1.99")
    events = run_scan(flow_model, write_log(log), kind="flows")
    entities = [get_entity(event) for event in events if event["count"] > 20]
    assert sorted(map(sorted, entities)) == [
        ["dst", "dst_port", "src"],
        ["dst", "src"],
        ["dst_port", "src"],
    ]


def test_a_scan_of_many_hosts_and_ports_is_a_few_findings(
    flow_model, simulate_day, write_log, run_scan
):
    log = replace_attack_column(
        simulate_day(1, port_scan=5_000), "port-scan", "id.resp_h", make_addresses(5_000)
    )
    finding, *others = run_scan(flow_model, write_log(log))
    assert list(get_entity(finding)) == ["src"]
    assert len(others) < 25


def test_a_flood_of_unrelated_alerts_is_bounded_and_masks_no_other_finding(
    flow_model, simulate_day, write_log, run_scan
):
    noise = simulate_day(1, port_scan=20_000).filter(label="port-scan")
    noise = noise.with_columns(
        make_addresses(20_000).alias("id.orig_h"),
        make_addresses(20_000, "100").alias("id.resp_h"),
        orig_pkts=10**7,
    )
    exfiltration = simulate_day(2, exfiltration=30).filter(label="exfiltration")
    exfiltration = exfiltration.with_columns(noise["ts"].gather(np.arange(30) * 100 + 15_000))
    log = pl.concat([noise, exfiltration], how="vertical_relaxed").sort("ts")
    events = run_scan(flow_model, write_log(log), kind="flows")
    assert len(events) < 1_300
    assert 20_028 <= sum(event["count"] for event in events) <= 20_030
    assert get_entity(events[0]) == {}
    assert get_entity(events[1])["dst"] == "192.0.2.99" and events[1]["count"] >= 28


def test_an_outlying_timestamp_does_not_split_a_finding(
    flow_model, simulate_day, write_log, run_scan
):
    log = simulate_day(1, exfiltration=30)
    middle = (log["label"] == "exfiltration").arg_true()[15]
    log = log.with_columns(log["ts"].clone().scatter(middle, 4e9))
    events = run_scan(flow_model, write_log(log), kind="flows")
    assert [e["count"] for e in events if get_entity(e).get("dst") == "192.0.2.99"] == [29, 1]


def test_a_table_without_times_or_addresses_groups_by_behaviour(cli, run_scan, tmp_path):
    rng = np.random.default_rng(0)
    usual = pl.DataFrame({name: rng.integers(100, 200, 3000) for name in "abcd"})
    usual.write_csv(tmp_path / "usual.csv")
    outliers = [usual[:40].with_columns(a=10**6, b=10**6), usual[:25].with_columns(c=0, d=0)]
    pl.concat(outliers, how="vertical_relaxed").write_csv(tmp_path / "outliers.csv")
    cli("learn", tmp_path / "model", tmp_path / "usual.csv").ok()
    events = run_scan(tmp_path / "model", tmp_path / "outliers.csv")
    assert [(event["count"], event["finding_info"]["title"]) for event in events] == [
        (40, "unknown: unusual a and b"),
        (25, "unknown: unusual c and d"),
    ]
    assert "a is 1,000,000, usually 10" in events[0]["message"]
    assert "Withheld 65 " in cli("learn", tmp_path / "model", tmp_path / "outliers.csv").ok().err


def test_a_trace_is_explained_by_its_calls(trace_model, run_scan):
    finding = run_scan(trace_model, traces.FIRST.misbehaving)[0]
    assert get_entity(finding)["program"].endswith("spool")
    assert "calls never seen in this program: " in finding["message"]
    assert "socket" in finding["message"]
    assert finding["evidences"][0]["process"]["pid"] > 0


def test_an_unseen_program_is_named_in_the_reasons(trace_model, run_scan, tmp_path):
    calls = ['execve("/tmp/x", [], []) = 0', *["socket(1) = 3", "ptrace(1) = 0"] * 20]
    (tmp_path / "x.strace").write_text("".join(f"7 1767600000.0 {call}\n" for call in calls))
    (finding,) = run_scan(trace_model, tmp_path / "x.strace")
    assert "program /tmp/x was never seen" in finding["unmapped"]["reasons"]


def test_an_attack_is_explained_even_if_a_false_alarm_opened_its_finding(trace_model, run_scan):
    logs = traces.FIRST.work, traces.FIRST.misbehaving
    (finding,) = run_scan(trace_model, *logs, "--false-alarm-rate", 0.1)
    assert finding["unmapped"]["source"] == str(traces.FIRST.work)
    assert {e["data"]["source"] for e in finding["evidences"]} == {str(traces.FIRST.misbehaving)}
    assert "socketpair" in finding["message"]


def test_reasons_are_consistent_with_the_log(flow_model, simulate_day, write_log, run_scan):
    events = run_scan(
        flow_model, write_log(simulate_day(1, port_scan=300)), "--false-alarm-rate", 0.05
    )
    reasons = [reason for event in events for reason in event["unmapped"]["reasons"]]
    counts = re.findall(r"made at least ([\d,]+) flows", " ".join(reasons))
    assert max(int(count.replace(",", "")) for count in counts) <= 300
    assert any(re.search(r"49 flows .* within \d+ seconds? ", reason) for reason in reasons)
    pairs = re.findall(r" is (\S+), usually (.*)", "\n".join(reasons))
    assert pairs and not any(value in usual.split(" or ") for value, usual in pairs)


def test_a_short_process_gets_no_reason_about_its_call_sequence(cli, run_scan, tmp_path):
    def write_strace(name, programs):
        lines = (f'{n} execve("{p}", [], []) = 0\n' for n, p in enumerate(programs, 1))
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    cli("learn", tmp_path / "model", write_strace("usual", ["/bin/ls", "/bin/cat"] * 200)).ok()
    (finding,) = run_scan(tmp_path / "model", write_strace("outlier", ["/tmp/x"]))
    assert finding["unmapped"]["reasons"] == ["program /tmp/x was never seen"]
