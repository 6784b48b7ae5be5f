"""CPU time per flow of each process of a Dask cluster, which bounds how far it scales.

python -m benchmarks.cluster [FLOWS]
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl
import psutil
from distributed import Client

from benchmarks.tables import print_table
from keenwatch.samples import flows

KEENWATCH = Path(sysconfig.get_path("scripts"), "keenwatch")
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WORKER_COUNT = 2
FLOWS_PER_FILE = 250_000
FLOWS_PER_SECOND = 500
TARGET_FLOWS_PER_SECOND = 1e9 / 86_400  # A billion a day.

# A child's peak memory starts at its parent's, so a small process runs the command.
METER_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=open(sys.argv[1], "w"))
sys.exit(bool(status))
"""


def write_logs(directory: Path, file_count: int) -> None:
    """Every file holds a port scan, of a thousandth of its flows."""
    flows.write_log(flows.simulate(100_000, rate=FLOWS_PER_SECOND), directory / "normal.log")
    attack = flows.simulate(0, attacks={"exfiltration": 200})
    flows.write_log(attack, directory / "attack.log", labelled=True)
    for log in ("normal.log", "attack.log"):
        subprocess.run(
            [KEENWATCH, "learn", "model", log], cwd=directory, stdout=sys.stderr, check=True
        )
    (directory / "logs").mkdir()
    for number in range(1, file_count + 1):
        start, scan = (
            flows.START + number * FLOWS_PER_FILE / FLOWS_PER_SECOND,
            FLOWS_PER_FILE // 1000,
        )
        log = flows.simulate(
            FLOWS_PER_FILE - scan,
            attacks={"port-scan": scan},
            start=start,
            rate=FLOWS_PER_SECOND,
            seed=number,
        )
        flows.write_log(log, directory / "logs" / f"conn-{number}.log")
    flows.write_log(flows.simulate(100, seed=1), directory / "tiny.log")


@contextmanager
def start_cluster(directory: Path) -> Iterator[tuple[str, list[psutil.Process]]]:
    """Yield the scheduler's address, and its process followed by the workers'."""
    with ExitStack() as stack:

        def start_process(role: str, *arguments: str) -> psutil.Process:
            command = [
                sys.executable,
                "-m",
                f"distributed.cli.dask_{role}",
                *LOOPBACK_OPTIONS,
                *arguments,
            ]
            process = subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return psutil.Process(process.pid)

        file = directory / "scheduler.json"
        processes = [start_process("scheduler", "--port", "0", "--scheduler-file", str(file))]
        with Client(scheduler_file=file) as client:
            address = json.loads(file.read_text())["address"]
            processes += [
                start_process("worker", address, "--no-nanny", "--nthreads", "1")
                for _ in range(WORKER_COUNT)
            ]
            client.wait_for_workers(WORKER_COUNT, timeout=120)
        yield address, processes


def measure_command(
    directory: Path, name: str, logs: str, options: list[str], processes: list[psutil.Process]
):
    """Return wall seconds, CPU seconds of the client and `processes`, peak MB and a digest."""
    shutil.copytree(directory / "model", directory / "copy")
    command = [sys.executable, "-c", METER_SCRIPT, "usage", KEENWATCH, name, "copy", logs, *options]
    before, start_time = [sum(process.cpu_times()[:2]) for process in processes], time.monotonic()
    with (directory / "output").open("w+b") as output:
        subprocess.run(command, cwd=directory, stdout=output, check=True)
        wall_seconds = time.monotonic() - start_time
        cpu_seconds = [
            sum(o.cpu_times()[:2]) - old for o, old in zip(processes, before, strict=True)
        ]
        output.seek(0)
        digest = hashlib.file_digest(output, "sha256").digest()
    shutil.rmtree(directory / "copy")
    cpu, kilobytes = map(float, (directory / "usage").read_text().split())
    return wall_seconds, [cpu, *cpu_seconds], kilobytes / 1024, digest


def read_peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def compare_with_local(
    directory: Path, name: str, flow_count: int, address: str, processes: list[psutil.Process]
):
    """A run on 100 flows gives the startup cost, which is subtracted from the client's."""
    remote = ["--scheduler", address]
    measure_command(
        directory, name, "logs", remote, processes
    )  # Workers import and compile on their first task.
    local_startup, cluster_startup = (
        measure_command(directory, name, "tiny.log", o, [])[1][0] for o in ([], remote)
    )
    local_wall_seconds, [local], local_megabytes, expected = measure_command(
        directory, name, "logs", [], []
    )
    wall_seconds, [client, scheduler, *workers], megabytes, actual = measure_command(
        directory, name, "logs", remote, processes
    )
    if actual != expected:
        raise SystemExit(f"{name} gave other results on the cluster")
    local, client, million_flows = local - local_startup, client - cluster_startup, flow_count / 1e6
    return {
        "local: CPU seconds a million flows": local / million_flows,
        "client: CPU seconds a million flows": client / million_flows,
        "scheduler: CPU seconds a million flows": scheduler / million_flows,
        "workers: CPU seconds a million flows": sum(workers) / million_flows,
        "busiest worker's share": max(workers) / sum(workers),
        "client's share": client / (client + scheduler + sum(workers)),
        "most speed-up over one core": local / max(client, scheduler),
        "most flows a second": flow_count / max(client, scheduler),
        "worker cores for a billion a day": TARGET_FLOWS_PER_SECOND * sum(workers) / flow_count,
        "local: flows a second by the clock": flow_count / local_wall_seconds,
        "cluster: flows a second by the clock": flow_count / wall_seconds,
        "client: CPU seconds to start": cluster_startup,
        "local: peak MB": local_megabytes,
        "client: peak MB": megabytes,
        "scheduler: peak MB": read_peak_megabytes(processes[0]),
        "worker: peak MB": max(map(read_peak_megabytes, processes[1:])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flows", type=int, nargs="?", default=8_000_000)
    file_count = max(parser.parse_args().flows // FLOWS_PER_FILE, 1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_logs(directory, file_count)
        with start_cluster(directory) as (address, processes):
            score, scan = (
                compare_with_local(directory, name, file_count * FLOWS_PER_FILE, address, processes)
                for name in ("score", "scan")
            )
    table = {"metric": list(score), "score": list(score.values()), "scan": list(scan.values())}
    print_table(
        f"{file_count * FLOWS_PER_FILE:,} flows on {WORKER_COUNT} workers, with equal results",
        pl.DataFrame(table),
    )


if __name__ == "__main__":
    main()
