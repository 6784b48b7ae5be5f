"""End-to-end scenarios on the project's own samples, driven through the commands.

`build_model` creates a model with every kind of stored state, and `observe_model` returns what the
commands report for it. The golden tests and the released-format fixtures share both.
"""

import gzip
import io
import json
import os
import sysconfig
import time
from pathlib import Path

import numpy as np
import polars as pl

from keenwatch.operations.watch.watcher import watch_logs
from keenwatch.samples import flows, traces
from keenwatch.store import totals
from keenwatch.store.directory import ModelDirectory

COMMAND = Path(sysconfig.get_path("scripts"), "keenwatch")
SCENARIOS = ("flows", "traces", "audit", "site")
WATCH_TIMEOUT_SECONDS = 120

_SUPPRESSIONS = {
    "flows": "dst=10.0.0.4",
    "traces": "program=/bin/none",
    "audit": "host=build",
    "site": "dst=10.0.0.4",
}
_STATUS_KEYS = (
    *("version", "kind", "sensor", "blocks", "labels", "time_span", "false_alarm_rate"),
    *("members", "boolean_fusion", "items_scored", "totals", "findings", "suppressions"),
)


def build_model(run, name):
    """Write the logs and the model `name` in the working directory.

    `run(*arguments)` runs a command and returns its standard output. The model ends with several
    versions, an attack label, a normal label, a suppression, a budget, open findings, and a
    checkpoint in the middle of `{name}-live.log`.
    """
    blocks, live_log = _LOG_WRITERS[name]()
    for block in blocks:
        run("learn", name, *block)
    run("budget", name, "--false-alarm-rate", 0.02)
    run("suppress", name, _SUPPRESSIONS[name], "--reason", "maintenance")
    run("scan", name, f"{name}-test.log")
    # The first group of the audit log is of process events, and the second is of traces.
    for label in ["intrusion"] * (2 if name == "audit" else 1) + ["normal"]:
        groups = json.loads(run("review", name, "--json"))
        unknown = [group for group in groups if group["verdict"] == "unknown"]
        run("label", name, (unknown or groups)[0]["id"], label)
    run("review", name, "--json")

    lines = live_log.splitlines(keepends=True)
    middle = len(lines) // 2
    Path(f"{name}-live.log").write_bytes(b"".join(lines[:middle]))
    Path(f"{name}-live.rest").write_bytes(b"".join(lines[middle:]))
    _watch_to_end(name)


def observe_model(run, name):
    """Return scores, status, review groups, and the findings of a resumed `watch`."""
    scores = pl.read_csv(io.StringIO(run("score", name, f"{name}-test.log")), infer_schema=False)
    status = _get_status(run, name)
    groups = json.loads(run("review", name, "--json"))
    with Path(f"{name}-live.log").open("ab") as live_log:
        live_log.write(Path(f"{name}-live.rest").read_bytes())
    Path(f"{name}-findings.json").unlink()
    _watch_to_end(name)
    return {
        "scores": scores["score"].cast(float).to_list(),
        "verdicts": scores["verdict"].to_list(),
        "closest": scores["closest"].to_list(),
        "status": status,
        "groups": [[group[key] for key in ("id", "verdict", "count")] for group in groups],
        "watch_findings": _summarize_findings(Path(f"{name}-findings.json").read_text()),
        "status_after_watch": _get_status(run, name),
        "scan_findings": _summarize_findings(run("scan", name, f"{name}-test.log")),
    }


def _get_status(run, name):
    status = json.loads(run("status", name, "--json"))
    return {key: status[key] for key in _STATUS_KEYS}


def _summarize_findings(ocsf_lines):
    events = {e["finding_info"]["uid"]: e for e in map(json.loads, ocsf_lines.splitlines())}
    return {
        uid: [event["count"], event["status"], event["severity"]]
        + [event["unmapped"][key] for key in ("verdict", "who", "line")]
        for uid, event in sorted(events.items())
        if event["unmapped"]["kind"] != "health"  # Their ids depend on the wall clock.
    }


def _watch_to_end(name):
    """Run `watch` in this process until it has committed the live log's new lines."""
    log = f"{name}-live.log"
    future = time.time() + 3600  # An old modification time would close the open processes.
    os.utime(log, (future, future))

    def get_scored_count():
        with ModelDirectory(name).open_transaction() as db:
            return totals.get_counters(db).get("items_scored", 0)

    def should_stop():
        assert time.monotonic() < deadline, f"timeout after {WATCH_TIMEOUT_SECONDS} seconds"
        return get_scored_count() > scored_before

    scored_before, deadline = get_scored_count(), time.monotonic() + WATCH_TIMEOUT_SECONDS
    watch_logs(Path(name), [log], Path(f"{name}-findings.json"), should_stop=should_stop)


def _write_flow_logs():
    def write_day(path, day, normal_count, attacks=None):
        log = flows.simulate(
            normal_count, attacks=attacks, start=flows.START + day * 86_400, seed=day
        )
        flows.write_log(log, Path(path))
        return log

    write_day("flows-0.log", 0, 2500)
    write_day("flows-1.log", 1, 1500, {"exfiltration": 25})
    # One label for many unlike outliers, which the classifier alone cannot separate from normal.
    log = flows.simulate(2400, start=flows.START + 2 * 86_400, seed=2)
    is_outlier = pl.int_range(pl.len()) % 4 == 0
    factor = pl.Series(np.random.default_rng(2).choice([1, 6, 40], len(log)))
    log = log.with_columns(
        duration=pl.when(is_outlier).then(pl.col("duration") * factor).otherwise("duration"),
        label=pl.when(is_outlier).then(pl.lit("slow")).otherwise("label"),
    )
    flows.write_log(log, Path("flows-2.log"), labelled=True)
    write_day("flows-test.log", 3, 400, {"port-scan": 40, "password-guessing": 30, "beacon": 20})
    write_day("flows-live.log", 4, 600, {"address-sweep": 200, "flood": 50, "beacon": 150})
    return [[f"flows-{day}.log"] for day in range(3)], Path("flows-live.log").read_bytes()


def _write_site_logs():
    """Write a site of flows, DNS and traces. The strongest findings are of host pairs."""

    def simulate_day(day, beacons=(), attacks=None):
        start = flows.START + day * 86_400
        parts = [flows.simulate(150, attacks=attacks, start=start, rate=0.02, seed=day)]
        for source, port, period_seconds in beacons:
            log = flows.simulate(10, attacks={"beacon": 60}, seed=port).filter(label="beacon")
            endpoints = {"id.orig_h": pl.lit(source), "id.resp_p": port}
            times = start + period_seconds * pl.int_range(pl.len()).cast(float)
            parts.append(log.with_columns(ts=times, **endpoints))
        return pl.concat(parts, how="vertical_relaxed").sort("ts")

    flows.write_log(simulate_day(0), Path("site-0.log"))
    Path("site-dns.log").write_bytes(_simulate_dns_log(0, range(12)))
    beacons = [("10.0.7.1", 4444, 120), ("10.0.7.2", 5555, 45)]
    flows.write_log(simulate_day(1, beacons, {"password-guessing": 30}), Path("site-test.log"))
    # The checkpoint falls within a tunnel, and within a beacon that resembles a labelled one.
    # Each half ends with flows, because `_watch_to_end` waits for those.
    live_flows, live_log = simulate_day(2, [("10.0.7.3", 4444, 120)]), b""
    for half, rows in enumerate(live_flows.iter_slices(len(live_flows) // 2)):
        flows.write_log(rows, Path("site-live.log"))
        live_log += _simulate_dns_log(2, range(60 * half, 60 * half + 60))
        live_log += Path("site-live.log").read_bytes()
    return [["site-dns.log", "site-0.log", traces.FIRST.work]], live_log


def _simulate_dns_log(day, indices):
    """Return Zeek's log of one client's TXT queries for random names in one domain."""
    rng, start = np.random.default_rng([day, indices.start]), flows.START + day * 86_400
    fields = ["ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"]
    fields += ["query", "qtype_name", "rcode_name"]
    lines = ["#separator \\x09", "#unset_field\t-", "#path\tdns", "\t".join(["#fields", *fields])]
    lines += (
        f"{start + 30 * index:.6f}\tD{index}\t10.0.7.9\t40000\t10.0.0.53\t53\t"
        f"{rng.bytes(20).hex()}.day{day}.example\tTXT\tNOERROR"
        for index in indices
    )
    return "".join(f"{line}\n" for line in lines).encode()


def _write_strace_logs():
    def read_recording(path):
        return gzip.decompress(path.read_bytes())

    Path("traces-0.log").write_bytes(read_recording(traces.NORMAL))
    Path("traces-1.log").write_bytes(read_recording(traces.FIRST.work))
    test_log = read_recording(traces.FIRST.misbehaving) + read_recording(traces.SECOND.work)
    Path("traces-test.log").write_bytes(test_log)
    live_log = read_recording(traces.SECOND.work) + read_recording(traces.SECOND.misbehaving)
    return [["traces-0.log"], ["traces-1.log"]], live_log


def _write_audit_logs():
    Path("audit-0.log").write_text(_simulate_audit_log(600, seed=0))
    Path("audit-1.log").write_text(_simulate_audit_log(480, seed=1, odd_share=0.6))
    Path("audit-test.log").write_text(_simulate_audit_log(150, seed=2, odd_share=0.2, shells=0.1))
    live_log = _simulate_audit_log(120, seed=3, odd_share=0.2, shells=0.2)
    return [["audit-0.log"], ["audit-1.log", "--label", "probe"]], live_log.encode()


def _simulate_audit_log(process_count, seed, odd_share=0.0, shells=0.0):
    """Return interleaved processes of three hosts. `odd_share` of them make one random call."""
    rng = np.random.default_rng(seed)
    jobs = [[257, 5, 0, 0, 3], [257, 1, 74, 3], [4, 217, 3], [9, 0, 11]]
    events = [(0.0, host, 58, 10, 1, "/usr/sbin/cron") for host in ("web", "db", "build")]
    for index in range(process_count):
        calls = [call for job in rng.integers(4, size=rng.integers(2, 6)) for call in jobs[job]]
        program = "/usr/bin/job"
        if rng.random() < odd_share:
            calls.insert(rng.integers(len(calls)), int(rng.integers(12, 56)))
        if rng.random() < shells:
            calls, program = [41, 42, 33, 33, *calls], str(rng.choice(["/bin/sh", "/tmp/x"]))
        host = rng.choice(["web", "db", "build"])
        events += [
            (1 + index + step / 4, host, call, 1000 + index, 10, program)
            for step, call in enumerate([59, *calls, 231])
        ]
    start = 1_767_600_000 + seed * 86_400
    return "".join(
        f"node={host} type=SYSCALL msg=audit({start + offset:.3f}:{serial}): arch=c000003e "
        f"syscall={call} success=yes exit=0 a0=0 a1=0 a2=0 a3=0 items=0 ppid={parent} pid={pid} "
        "auid=0 uid=33 gid=33 euid=33 suid=33 fsuid=33 egid=33 sgid=33 fsgid=33 tty=(none) ses=1 "
        f'comm="job" exe="{program}" key=(null)\n'
        for serial, (offset, host, call, pid, parent, program) in enumerate(sorted(events))
    )


_LOG_WRITERS = {
    "flows": _write_flow_logs,
    "traces": _write_strace_logs,
    "audit": _write_audit_logs,
    "site": _write_site_logs,
}


def _drop_severities(observations):
    """Severity is computed on output, so it is no part of a released model."""
    return observations | {
        key: {uid: fields[:2] + fields[3:] for uid, fields in observations[key].items()}
        for key in ("watch_findings", "scan_findings")
    }


def assert_same_observations(actual, expected):
    """Scores may differ in the last digits between processors. All else must be equal."""
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=1e-4)
    actual, expected = _drop_severities(actual), _drop_severities(expected)
    for key in expected.keys() - {"scores"}:
        assert actual[key] == expected[key], f"{key}: {actual[key]} != {expected[key]}"
