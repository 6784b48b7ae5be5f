"""python -m benchmarks.processes [--only PROGRAM...] [--seeds N] [--directory D], as root"""

import argparse
import contextlib
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path
from random import Random

import polars as pl

from benchmarks.processes.programs import PEER_PORT, PORT, PROGRAMS, Program, send_request
from benchmarks.tables import print_table
from keenwatch.operations.record import STRACE_OPTIONS

RUN_COUNT = 20
WINDOW_LENGTH = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--directory", type=Path)
    arguments = parser.parse_args()
    rows = []
    with socket.create_server(("127.0.0.1", PEER_PORT)):
        for name in arguments.only:
            for seed in range(arguments.seeds):
                directory = Path(tempfile.mkdtemp(prefix=name, dir=arguments.directory))
                rows.append({"program": name} | measure_program(name, directory, Random(seed)))
    print_table("process events", pl.DataFrame(rows))


def create_site(site: Path) -> None:
    for name in ("pages", "uploads", "secret", "cron", "data", "reports"):
        (site / name).mkdir(parents=True)
        (site / name).chmod(0o777)
    site.parent.chmod(0o755)
    for name in ("index", "about", "news", "help", "old"):
        (site / f"pages/{name}.html").write_text("dummy")
    (site / "reports/a.csv").write_text("dummy")
    (site / "secret/key").write_text("dummy")


def record_run(program: Program, trace: Path, random: Random, action: str = "") -> Path:
    command = ["strace", *STRACE_OPTIONS, "-o", str(trace), "--", *program.command]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=trace.parent / "site", stdout=quiet, stderr=quiet) as tracer:
        try:
            wait_until_listening(tracer)
            # 57P03 is PostgreSQL's error code while it starts up.
            while b"57P03" in send_request(program.generate_request(random)):
                time.sleep(0.01)
            for _ in range(random.randint(4, 20)):
                send_request(program.generate_request(random))
            if action:
                send_request(action)
            time.sleep(0.02)
        finally:
            if tracer.poll() is None:
                os.kill(int(trace.read_text().split(maxsplit=1)[0]), signal.SIGTERM)
    return trace


def wait_until_listening(tracer: subprocess.Popen[bytes]) -> None:
    while tracer.poll() is None:
        with contextlib.suppress(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", PORT)).close()
            return
        time.sleep(0.01)
    raise RuntimeError(f"the server exited before listening on port {PORT}")


def run_keenwatch(*arguments: object) -> str:
    """Run a command in this process, to import the package only once."""
    sys.argv = ["keenwatch", *map(str, arguments)]
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(output):
        entry_points(group="console_scripts")["keenwatch"].load()()
    output.seek(0)
    return output.read()


def scan_trace(model: Path, trace: Path) -> list[str]:
    """Return the OCSF lines from a copy of `model`, so that scans are independent."""
    copy, output = trace.with_suffix(".model"), trace.with_suffix(".jsonl")
    shutil.copytree(model, copy)
    run_keenwatch("scan", copy, trace, "--output", output)
    shutil.rmtree(copy)
    return output.read_text().splitlines() if output.exists() else []


def read_features(trace: Path) -> tuple[set[tuple[str, ...]], set[tuple[str, ...]]]:
    """Return STIDE's windows and the allowlist's (program, operation, object) triples."""
    calls: dict[str, list[str]] = {}
    programs, triples = {}, set()
    for pid, call, rest in re.findall(r"^(\d+) +\S+ (\w+)\((.*)", trace.read_text(), re.M):
        calls.setdefault(pid, []).append(call)
        objects = re.findall(r'"([^"]*)"', rest)[-1:] + re.findall(r"htons\((\d+)", rest)
        if re.fullmatch(r"set(re|res)?[ug]id", call):
            objects = [re.split(r"[) ]", rest)[0]]
        elif not re.match("open|exec|unlink|rename|mkdir|connect|bind", call) or "ENOENT" in rest:
            continue
        operation = "write" if re.search("O_WRONLY|O_RDWR", rest) else call
        triples.add((programs.get(pid, "server"), operation, *objects))
        if call == "execve" and len(calls) > 1:
            programs[pid] = rest.split(",")[0]
    windows = {
        tuple(sequence[index : index + WINDOW_LENGTH])
        for sequence in calls.values()
        for index in range(len(sequence) - WINDOW_LENGTH + 1)
    }
    return windows, triples


def measure_label(program: Program, model: Path, random: Random) -> dict[str, int]:
    """Label one review group of three runs with a new endpoint, and scan three more runs."""
    traces = [
        record_run(
            program, model.with_name(f"endpoint{index}.strace"), random, program.new_endpoint
        )
        for index in range(6)
    ]
    run_keenwatch("scan", model, *traces[:3], "--output", model.with_name("endpoint.jsonl"))
    review = run_keenwatch("review", model)
    model.with_name("review.txt").write_text(review)
    groups = re.findall(r"^([0-9a-f]{8}) (.*)", review, re.M)
    for group_id in [group_id for group_id, title in groups if "reports/" in title][:1]:
        run_keenwatch("label", model, group_id, "normal")
    remaining_count = sum(bool(scan_trace(model, trace)) for trace in traces[3:])
    return {"endpoint groups": len(groups), "runs after label": remaining_count}


def measure_program(name: str, directory: Path, random: Random) -> dict[str, int]:
    create_site(directory / "site")
    program = PROGRAMS[name](directory / "site")
    normal = [
        record_run(program, directory / f"normal{index}.strace", random)
        for index in range(2 * RUN_COUNT)
    ]
    baseline, fresh = normal[:RUN_COUNT], normal[RUN_COUNT:]
    actions = {
        expected: record_run(program, directory / f"action{index}.strace", random, request)
        for index, (expected, request) in enumerate(program.actions.items())
    }
    model = directory / "model"
    run_keenwatch("learn", model, *baseline)
    features = {trace: read_features(trace) for trace in [*normal, *actions.values()]}
    windows = set().union(*(features[trace][0] for trace in baseline))
    triples = set().union(*(features[trace][1] for trace in baseline))
    false_findings = [scan_trace(model, trace) for trace in fresh]
    return {
        "actions": len(actions),
        "in title": sum(
            any(expected in json.loads(f)["finding_info"]["title"] for f in scan_trace(model, t))
            for expected, t in actions.items()
        ),
        "false runs": sum(map(bool, false_findings)),
        "process_event": sum(any("process_event" in f for f in run) for run in false_findings),
        "traces": sum(any("process_event" not in f for f in run) for run in false_findings),
        "false findings": sum(map(len, false_findings)),
        "STIDE hits": sum(bool(features[t][0] - windows) for t in actions.values()),
        "STIDE false runs": sum(bool(features[t][0] - windows) for t in fresh),
        "list hits": sum(bool(features[t][1] - triples) for t in actions.values()),
        "list false runs": sum(bool(features[t][1] - triples) for t in fresh),
        "list false findings": sum(len(features[t][1] - triples) for t in fresh),
    } | measure_label(program, model, random)


if __name__ == "__main__":
    main()
