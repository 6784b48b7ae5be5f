import gzip
import json
import os
import subprocess
import sys
import time

import pytest
from distributed import Client

from keenwatch.readers import partitions
from keenwatch.samples import flows, traces

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
ENVIRONMENT = os.environ | {
    "OPENBLAS_NUM_THREADS": "1",
    "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",  # A task runs where it was sent.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
# A worker's preload, which target_pid a process when its first task starts.
SIGNAL_PRELOAD = """
import os, signal
from distributed import WorkerPlugin

class SignalPlugin(WorkerPlugin):
    def transition(self, key, start, finish, **_):
        if finish == "executing" and key.startswith("call"):
            os.kill({pid}, signal.{name})

async def dask_setup(worker):
    await worker.plugin_add(SignalPlugin())
"""


class LocalCluster:
    """A scheduler and workers, each a process of its own, in a directory that holds no logs."""

    def __init__(self, directory):
        self.directory, self.processes = directory, []
        self.scheduler = self._start_process(
            "scheduler", "--port", "0", "--scheduler-file", "address"
        )
        while not (directory / "address").exists() or not (directory / "address").stat().st_size:
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads((directory / "address").read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def start_worker(self, target_pid=None, signal="SIGKILL"):
        """`target_pid` is the PID that receives `signal`, or an expression for it."""
        count = len(self.client.nthreads())
        preload = (
            ["--preload", SIGNAL_PRELOAD.format(pid=target_pid, name=signal)] if target_pid else []
        )
        process = self._start_process(
            "worker", self.address, "--no-nanny", "--nthreads", "1", *preload
        )
        self.client.wait_for_workers(count + 1, timeout=120)
        return process

    def stop_worker(self, worker):
        count = len(self.client.nthreads())
        worker.kill()
        while len(self.client.nthreads()) == count:
            time.sleep(0.05)

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()

    def _start_process(self, role, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{role}",
            *LOOPBACK_OPTIONS,
            *arguments,
        ]
        environment = ENVIRONMENT | {"DASK_TEMPORARY_DIRECTORY": str(self.directory)}
        self.processes.append(subprocess.Popen(command, cwd=self.directory, env=environment))
        return self.processes[-1]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A cluster of one worker. A test that adds another must stop it."""
    cluster = LocalCluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start_worker()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def empty_cluster(tmp_path_factory):
    """A scheduler without workers, which a test may kill."""
    cluster = LocalCluster(tmp_path_factory.mktemp("empty_cluster"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def logs(tmp_path_factory, cli):
    """Directories `flows` and `traces`, each with a model and a normal log named after it."""
    directory = tmp_path_factory.mktemp("site")
    flows.write_log(flows.simulate(6000, rate=200), directory / "flows.normal")
    (directory / "traces.normal").write_bytes(traces.NORMAL.read_bytes())
    for kind in ("flows", "traces"):
        model, normal = directory / f"{kind}.model", directory / f"{kind}.normal"
        cli("learn", model, normal, "--false-alarm-rate", 0.002).ok()
        (directory / kind).mkdir()

    # One busy stream, whose attacks and series span every file boundary.
    log = flows.simulate(150_000, attacks={"port-scan": 3000, "beacon": 25}, rate=200, seed=1)
    boundaries = [0, 72_000, 72_010, 76_000, 148_000, len(log)]
    for number, start in enumerate(boundaries[:-1]):
        flows.write_log(
            log[start : boundaries[number + 1]], directory / "flows" / f"conn-{number}.log"
        )
    with (directory / "flows/conn-0.log").open("a") as file:
        file.write("not\ta\tflow\n")
    (directory / "flows/conn-0.txt").write_text("Not a log.\n")
    (directory / "flows/conn-2.strace").write_bytes(traces.FIRST.work.read_bytes())
    plain = directory / "flows/conn-3.log"
    plain.with_suffix(".log.gz").write_bytes(gzip.compress(plain.read_bytes(), 1)[:-100])
    plain.unlink()

    # A recording that was rotated in mid-process.
    recordings = traces.FIRST.work, traces.FIRST.misbehaving, traces.SECOND.work
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in recordings).splitlines(True)
    size = len(lines) // 3 + 1
    for number, name in enumerate(["calls.log.2.gz", "calls.log.1", "calls.log"]):
        text = b"".join(lines[number * size : (number + 1) * size])
        (directory / "traces" / name).write_bytes(text if number else gzip.compress(text))
    for number, path in enumerate(recordings):  # A rotated log alone is one partition.
        (directory / "traces" / f"run{number}.gz").write_bytes(path.read_bytes())
    return directory


@pytest.fixture
def site(logs, monkeypatch):
    """Change to the logs, with partitions so small that each directory has several."""
    monkeypatch.chdir(logs)
    monkeypatch.setattr(partitions, "FILE_OVERHEAD_BYTES", 10 << 20)
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 30 << 20)
    return logs
