import ipaddress
import time

import polars as pl
import pytest

import keenwatch
from keenwatch.errors import InvalidArgumentError, InvalidRuleError, NotFoundError
from keenwatch.event_types.flow.event_type import FlowEventType
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.samples import traces
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.suppressions import Suppression
from keenwatch.text import format_count
from keenwatch.triage.suppression_rules import match_rules, parse_terms


@pytest.fixture
def attack_log(simulate_day):
    log = simulate_day(1, port_scan=300, exfiltration=20)
    scanner = pl.when(label="port-scan").then(pl.lit("10.0.9.9")).otherwise("id.orig_h")
    return log.with_columns(scanner.alias("id.orig_h"))


def get_alert_sources(events):
    return {event["unmapped"]["who"].get("src") for event in events if event["is_alert"]}


def test_a_rule_applies_at_once_and_can_be_removed(
    flow_model, attack_log, write_log, cli, run_scan, get_status
):
    def read_listing():
        return cli("suppress", flow_model).ok().out.splitlines()[-1].split()

    log = write_log(attack_log)
    events = run_scan(flow_model, log)
    scan_event = next(event for event in events if event["unmapped"]["kind"] == "flows")
    others = [event for event in events if event["unmapped"]["who"].get("src") != "10.0.9.9"]
    matched_count = len(events) - len(others)  # The scanner can have a host pair finding too.
    added = cli("suppress", flow_model, "src=10.0.9.0/24", "--reason", "our scanner").ok()
    assert f"suppressed {format_count(matched_count, 'open finding')}." in added.out
    assert get_status(flow_model)["findings"] == {"open": len(others), "suppressed": matched_count}
    assert run_scan(flow_model, log) == others
    assert read_listing() == ["1", "src=10.0.9.0/24", "never", "0", "our", "scanner"]
    run_scan(flow_model, write_log(attack_log.filter(label="port-scan"), "other.log"))
    assert get_status(flow_model)["totals"]["alerts_suppressed"] == scan_event["count"]
    assert 0 <= int(read_listing()[3]) - scan_event["count"] < 10  # Plus its host pair items.
    removed = cli("suppress", flow_model, "--remove", 1).ok()
    assert f"reopened {format_count(matched_count, 'finding')}." in removed.out
    assert run_scan(flow_model, log) == events


def test_a_rule_expires(flow_model, attack_log, write_log, cli, run_scan, monkeypatch):
    log = write_log(attack_log)
    cli("suppress", flow_model, "src=10.0.9.9", "verdict=unknown", "--for", "2h").ok()
    assert "10.0.9.9" not in get_alert_sources(run_scan(flow_model, log))
    after_expiry = time.time() + 7_300
    monkeypatch.setattr(time, "time", lambda: after_expiry)
    assert "10.0.9.9" in get_alert_sources(run_scan(flow_model, log))
    assert "no suppressions" in cli("suppress", flow_model).ok().out


def test_a_rule_applies_to_an_uncommitted_finding(flow_model, attack_log, write_log, cli):
    pipeline = Pipeline(ModelDirectory(flow_model))
    pipeline.process_batch(*keenwatch.read(write_log(attack_log)))
    cli("suppress", flow_model, "src=10.0.9.9").ok()
    pipeline.commit()
    assert {f.state for f in pipeline.list_due() if f.entity["src"] == "10.0.9.9"} == {"suppressed"}


def test_a_program_can_be_suppressed(trace_model, cli, run_scan):
    program = run_scan(trace_model, traces.FIRST.misbehaving)[0]["unmapped"]["who"]["program"]
    cli("suppress", trace_model, f"program={program}").ok()
    assert run_scan(trace_model, traces.FIRST.misbehaving) == []


@pytest.mark.parametrize(
    "network", ["10.0.0.0/8", "10.0.0.1", "0.0.0.0/0", "2001:db8::/32", "2001:DB8:0::1", "::/1"]
)
def test_network_matching_agrees_with_ipaddress(network):
    addresses = ["10.0.0.1", "10.255.255.255", "11.0.0.0", "2001:db8::1", "2001:db9::", "::", "::1"]
    addresses += ["2001:0DB8:0:0:0:0:0:1", "ff02::1:2", "2001:db8:1:2:3:4:5::"]
    rule = Suppression(1, parse_terms([f"src={network}"], [FlowEventType]), None, "", 0)
    rows = pl.DataFrame({"src": [*addresses, "printer", "1.2.3", ":::", None]})
    expected = [ipaddress.ip_address(each) in ipaddress.ip_network(network) for each in addresses]
    assert (
        match_rules(rows, [rule], FlowEventType).is_not_null().to_list() == expected + [False] * 4
    )


@pytest.mark.parametrize(
    ("arguments", "error_class", "details"),
    [
        (["program=sh"], InvalidRuleError, {"field": "program"}),
        (["verdict=normal"], InvalidRuleError, {"field": "verdict"}),
        (["src"], InvalidRuleError, {"field": "src"}),
        (["src=10.0.0.300"], InvalidRuleError, {"field": "src"}),
        (["src=10.0.0.1/8"], InvalidRuleError, {"field": "src"}),
        (["dst_port=http"], InvalidRuleError, {"field": "dst_port"}),
        (["dst_port=1", "dst_port=2"], InvalidRuleError, {"field": "dst_port"}),
        (["dst_port=1", "--for", "7"], InvalidArgumentError, {}),
        (["--for", "7d"], InvalidArgumentError, {}),
        (["--remove", 10**30], NotFoundError, {"id": 10**30}),
    ],
)
def test_an_invalid_rule_is_refused(flow_model, cli, arguments, error_class, details):
    assert cli("suppress", flow_model, *arguments).assert_error(error_class).details == details


def test_learn_withholds_open_findings_and_suppressions(
    flow_model, attack_log, write_log, cli, run_scan
):
    log = write_log(attack_log)
    run_scan(flow_model, log)
    cli("suppress", flow_model, "src=10.0.9.9").ok()
    notes = cli("learn", flow_model, log).ok().err
    assert "Withheld 300 unlabelled items matching a suppression" in notes
    assert "matching an open finding" in notes
    buffer = keenwatch.Detector.load(flow_model).state.replay_buffer.collect().filter(_block=2)
    assert len(buffer) > 1_980
    assert (
        not buffer["item"]
        .is_in(attack_log.filter(pl.col("label") != "normal")["uid"].to_list())
        .any()
    )


def test_learn_withholds_an_attacks_items_from_before_its_first_alert(
    flow_model, simulate_day, write_log, cli, run_scan
):
    log = simulate_day(1, exfiltration=30)
    first_attack = log.filter(label="exfiltration")[0]
    mild = log.filter(label="normal", service="ssl")[:5].with_columns(
        *(
            pl.lit(first_attack[name][0]).alias(name)
            for name in ("id.orig_h", "id.resp_h", "id.resp_p")
        ),
        ts=first_attack["ts"][0] - 600 * pl.int_range(1, 6),
        uid=pl.lit("mild"),
    )
    path = write_log(pl.concat([mild, log], how="vertical_relaxed").sort("ts"))
    run_scan(flow_model, path)
    cli("learn", flow_model, path).ok()
    assert "mild" not in keenwatch.Detector.load(flow_model).state.replay_buffer.collect()["item"]


def test_labelled_items_are_never_withheld(flow_model, attack_log, write_log, cli, run_scan):
    log = write_log(attack_log.filter(label="exfiltration"))
    run_scan(flow_model, log)
    result = cli("learn", flow_model, log).ok()
    assert "Withheld 20 " in result.err
    assert keenwatch.Detector.load(flow_model).state.block_count == 1
    result = cli("learn", flow_model, log, "--label", "normal").ok()
    assert "Learned 20 flows" in result.out and "Withheld" not in result.err


def test_withheld_false_alarms_calibrate_but_train_nothing(
    flow_model, simulate_day, write_log, cli, run_scan
):
    log = write_log(simulate_day(1, 4_000))
    events = run_scan(flow_model, log, "--false-alarm-rate", 0.02)
    alerts = [each["data"]["item"] for event in events for each in event["evidences"]]
    cli("learn", flow_model, log).ok()
    buffer = keenwatch.Detector.load(flow_model).state.replay_buffer.collect()
    retained = buffer.filter(pl.col("item").is_in(alerts))
    assert set(retained["_role"]) == {"calibration"}
    assert 0.08 < len(retained) / len(alerts) < 0.4


def test_findings_from_before_any_normal_block_withhold_nothing(
    simulate_day, write_log, cli, run_scan, tmp_path
):
    model, log = tmp_path / "model", write_log(simulate_day(2, 300))
    attack_path = write_log(
        simulate_day(1, exfiltration=30).filter(label="exfiltration"), "theft.log"
    )
    cli("learn", model, attack_path, "--label", "theft").ok()
    assert run_scan(model, log)
    assert "Withheld" not in cli("learn", model, log).ok().err
