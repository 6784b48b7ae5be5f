"""Titles and reasons state what an analyst finds in the log."""

import json
import re

import numpy as np
import polars as pl
import pytest

import keenwatch
from keenwatch.operations.scoring import TransformChain
from keenwatch.samples import flows

SPAN = re.compile(r"within (\d+) (second|minute)s? of this flow")
FAILURES = pl.col("failed").sum()
#: A reason, the columns that the counted flows share, and what is counted. `PORT` is either phrase.
CLAIMS = [
    ("the source made at least N flows PORT", ["src", "dst_port"], pl.len()),
    ("the source reached at least N hosts with flows PORT", ["src", "dst_port"], "dst"),
    ("at least N of the source's flows PORT failed", ["src", "dst_port"], FAILURES),
    ("the source made at least N flows to this host", ["src", "dst"], pl.len()),
    ("the source reached at least N ports of this host", ["src", "dst"], "dst_port"),
    ("at least N of the source's flows to this host failed", ["src", "dst"], FAILURES),
    ("all sources made at least N flows PORT (of the|to this) host", ["dst", "dst_port"], pl.len()),
    ("at least N sources made flows PORT (of the|to this) host", ["dst", "dst_port"], "src"),
    ("at least N flows PORT (of the|to this) host failed", ["dst", "dst_port"], FAILURES),
]


def recount_claim(reason, flow, log):
    """Return the stated count and the count in `log`."""
    amount, unit = SPAN.search(reason).groups()
    is_near = (pl.col("time") - flow["time"]).abs() <= int(amount) * (60 if unit == "minute" else 1)
    port = "without a port" if flow["dst_port"] is None else "to this port"
    for template, keys, measure in CLAIMS:
        if match := re.match(
            template.replace("PORT", port).replace("N", r"(\d+)") + " within", reason
        ):
            rows = log.filter(is_near, *(pl.col(key).eq_missing(flow[key]) for key in keys))
            total = pl.col(measure).drop_nulls().n_unique() if isinstance(measure, str) else measure
            return int(match[1]), rows.select(total).item()
    raise AssertionError(f"{reason!r} matches no claim")


def assert_reasons_recount(detector, path):
    event_type = detector.model.event_type
    frames = map(event_type.conform_batch, keenwatch.read(path))
    log = pl.concat(TransformChain(event_type).transform_frames(frames))
    rows = log.gather_every(len(log) // 600 + 1)
    reasons = event_type.create_explainer(detector.state.baseline).explain_rows(rows)
    claim_count = 0
    for flow, flow_reasons in zip(rows.iter_rows(named=True), reasons, strict=True):
        for reason in flow_reasons:
            if SPAN.search(reason):
                stated, counted = recount_claim(reason, flow, log)
                assert stated <= counted, reason
                claim_count += 1
            elif match := re.match(r"(\w+) is (about )?(\d[\d,.e-]*), ", reason):
                stated = float(match[3].replace(",", ""))
                assert stated == pytest.approx(float(flow[match[1]]), rel=0.005), reason
            else:
                assert re.match(r"\w+ is |\D+$", reason), reason
    return claim_count


@pytest.mark.parametrize("delay_seconds", [0, 400])
def test_counts_in_simulated_attacks_can_be_recounted(flow_model, write_log, delay_seconds):
    log = flows.simulate(1500, attacks=dict.fromkeys(flows.ATTACKS, 150), seed=3)
    delays = np.random.default_rng(0).choice([0, delay_seconds / 2, delay_seconds], len(log))
    path = write_log(log.sort(pl.col("ts") + delays, maintain_order=True))
    assert assert_reasons_recount(keenwatch.Detector.load(flow_model), path) > 100


def test_counts_in_real_logs_can_be_recounted(flow_model, data):
    detector = keenwatch.Detector.load(flow_model)
    assert sum(assert_reasons_recount(detector, path) for path in data.glob("iot23/*.gz")) > 500


def make_flows(targets):
    """Return unanswered flows from one source, given each one's host, protocol and port."""
    rows = pl.DataFrame(targets, ["id.resp_h", "proto", "id.resp_p"], orient="row")
    log = flows.simulate(0, attacks={"port-scan": len(rows)}).with_columns(rows)
    return log.with_columns(orig_bytes=50_000, conn_state=pl.lit("S0"), history=pl.lit("DDD"))


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([("10.9.0.1", "udp", 53), ("10.9.0.1", "icmp", 0)], "10.9.0.1 port 53 or no port"),
        ([("10.9.0.1", "udp", 53), ("10.9.0.1", "udp", 123)], "10.9.0.1 port 53 or 123"),
        ([("10.9.0.1", "udp", 53), ("10.9.0.2", "udp", 53)], "10.9.0.1 or 10.9.0.2 port 53"),
        ([("10.9.0.1", "udp", port) for port in range(1, 9)], "10.9.0.1, many ports"),
        ([(f"10.9.0.{host}", "icmp", 0) for host in range(8)], "many hosts"),
    ],
)
def test_a_title_says_many_only_of_many(flow_model, write_log, run_scan, targets, expected):
    (finding,) = run_scan(flow_model, write_log(make_flows(targets * 10)))
    assert finding["finding_info"]["title"].endswith(f" -> {expected}")


def test_a_group_with_icmp_is_not_described_by_a_port_alone(flow_model, write_log):
    log = write_log(make_flows([("10.9.0.1", "udp", 53), ("10.9.0.1", "icmp", 0)]))
    event_type = keenwatch.Detector.load(flow_model).model.event_type
    rows = event_type.conform_batch(next(iter(keenwatch.read(log))))
    assert event_type.describe_group(rows) == ", some without a port"


@pytest.mark.parametrize("sensor", ["zeek", "table"])
def test_icmp_has_no_port_in_any_output(cli, run_scan, write_log, tmp_path, sensor):
    def write_flows(log, name):
        if sensor == "zeek":
            return write_log(log, name)
        log.select("ts", "proto", "orig_bytes", pl.col("^id.*$")).write_csv(tmp_path / name)
        return tmp_path / name

    model = tmp_path / "model"
    cli("learn", model, write_flows(flows.simulate(3000), "normal")).ok()
    sweep = make_flows([(f"10.9.0.{host}", "icmp", 8) for host in range(100)])
    findings = run_scan(model, write_flows(sweep, "sweep"))
    groups = json.loads(cli("review", model, "--json").ok().out)
    text = json.dumps([findings, [(g["description"], g["reasons"]) for g in groups[:1]]])
    assert "flows without a port" in text
    assert not re.search(r"(?<!without a )\b(dst_)?ports?\b", text)


@pytest.mark.parametrize("change", [["ptrace"], ["close", "close", "close"]])
def test_a_trace_reason_quotes_the_changed_calls(change):
    rng = np.random.default_rng(0)
    jobs = [["open", "read", "close"], ["stat", "open", "write", "close"], ["mmap", "munmap"]]

    def make_calls(job_count):
        return [call for job in rng.integers(3, size=job_count) for call in jobs[job]]

    def make_batch(traces):
        return keenwatch.readers.from_frame(pl.DataFrame({"calls": traces}))

    detector = keenwatch.Detector()
    detector.learn(make_batch([make_calls(30) for _ in range(200)]))
    event_type = detector.model.event_type
    traces = [[*make_calls(20), *change, *make_calls(20)] for _ in range(30)]
    rows = event_type.conform_batch(make_batch(traces))
    reasons = event_type.create_explainer(detector.state.baseline).explain_rows(rows)
    for calls, (*_, reason) in zip(traces, reasons, strict=True):
        start, end, quoted = re.match(
            r"calls (\d+) to (\d+) .* never seen .*: (.*)", reason
        ).groups()
        assert quoted.split() == calls[int(start) - 1 : int(end)]
        assert " ".join(change) in quoted
        assert len(quoted.split()) <= len(change) + 3
