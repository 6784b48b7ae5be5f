"""Each failure of a cluster gives a one-line error."""

import os
import signal
import socket
import subprocess
import sys

import dask.config
import pytest

from keenwatch.errors import (
    ClusterConnectionError,
    ClusterVersionError,
    ClusterWorkerError,
    DependencyError,
    InvalidArgumentError,
)

SCORE = "score", "traces.model", "traces", "--scheduler"


@pytest.fixture
def short_timeout():
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        yield


def test_dask_is_not_installed(site, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    cli(*SCORE, "tcp://127.0.0.1:1").assert_error(DependencyError)


@pytest.mark.parametrize("address", ["", "tcp://", "tcp://:", "127.0.0.1"])
def test_an_address_needs_a_host_and_a_port(address, site, cli):
    cli(*SCORE, address).assert_error(InvalidArgumentError)


def test_tls_without_certificates(site, cluster, installed):
    address = cluster.address.replace("tcp", "tls")
    result = installed(*SCORE, address)
    assert result.status == 1 and result.assert_error_line().startswith(f"keenwatch: {address}: ")
    assert "certificates" in result.err


@pytest.mark.parametrize("scheme", ["tcp", "what"])
def test_an_unreachable_scheduler(scheme, site, cli, short_timeout):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        assert cli(*SCORE, address).assert_error(ClusterConnectionError).file == address


def test_no_workers_and_then_no_scheduler(site, empty_cluster, installed, cli, monkeypatch):
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        assert (
            cli(*SCORE, empty_cluster.address).assert_error(ClusterWorkerError).file
            == empty_cluster.address
        )
    empty_cluster.start_worker(target_pid=empty_cluster.scheduler.pid)
    empty_cluster.client.close()
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")
    result = installed(*SCORE, empty_cluster.address)
    assert result.status == 1 and result.assert_error_line().startswith(
        f"keenwatch: {empty_cluster.address}: "
    )
    assert empty_cluster.scheduler.wait(30) == -signal.SIGKILL


@pytest.mark.parametrize("worker_version", ["0.0.1", None])
def test_a_worker_with_another_package_version(worker_version, site, cluster, cli, tmp_path):
    def set_path(path):
        import sys

        sys.path, path = path or sys.path, sys.path
        return path

    if worker_version:
        (tmp_path / f"keenwatch-{worker_version}.dist-info").mkdir()
        (tmp_path / f"keenwatch-{worker_version}.dist-info/METADATA").write_text(
            f"Version: {worker_version}\n"
        )
    [(worker, original_path)] = cluster.client.run(set_path, None).items()
    others = [
        directory
        for directory in original_path
        if worker_version or "site-packages" not in directory
    ]
    cluster.client.run(set_path, [str(tmp_path), *others])
    try:
        error = cli(*SCORE, cluster.address).assert_error(ClusterVersionError)
    finally:
        cluster.client.run(set_path, original_path)
    assert error.file == cluster.address
    assert error.details == {
        "node": f"the worker at {worker}",
        "package": "keenwatch",
        "found": worker_version,
    }


def test_sigint_exits_silently(site, cluster, command, tmp_path):
    """The worker stops itself at its first task, so the command is certain to be waiting."""
    worker = cluster.start_worker(target_pid="os.getpid()", signal="SIGSTOP")
    arguments = "learn", tmp_path / "model", "flows.normal", "--scheduler", cluster.address
    process = subprocess.Popen([command, *arguments], stderr=subprocess.PIPE)
    os.waitpid(worker.pid, os.WUNTRACED)
    process.send_signal(signal.SIGINT)
    lines = process.communicate(timeout=60)[1].decode().splitlines()
    cluster.stop_worker(worker)
    assert process.returncode == 130
    assert all(line.startswith(("Reading", "Learning")) for line in lines), lines
