"""A cluster gives the same results as one machine."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import keenwatch
from keenwatch.errors import SchemaMismatchError
from keenwatch.operations import cluster_scoring
from keenwatch.parallel.scheduling import map_partitions
from keenwatch.readers import partitions
from keenwatch.readers.errors import FileAccessError, UnknownFormatError

KINDS = ["flows", "traces"]


@pytest.fixture
def failing_options(cluster):
    """The options for a cluster of two workers, of which one is killed at its first task."""
    worker = cluster.start_worker(target_pid="os.getpid()")
    yield "--scheduler", cluster.address
    assert worker.wait(30) == -signal.SIGKILL


@pytest.mark.parametrize("kind", KINDS)
def test_score_survives_a_killed_worker(kind, site, failing_options, cli):
    local = cli("score", f"{kind}.model", kind).ok()
    assert {"normal", "unknown"} == set(local.rows()["verdict"])
    if kind == "flows":
        for note in ("1 unreadable record", "cut off", "conn-0.txt", "conn-2.strace"):
            assert note in local.err
    assert cli("score", f"{kind}.model", kind, *failing_options) == local


@pytest.mark.parametrize("kind", KINDS)
def test_scan_survives_a_killed_worker(kind, site, failing_options, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("keenwatch.cli.terminal.PROGRESS_INTERVAL_SECONDS", 600)
    local_model, remote_model = (shutil.copytree(f"{kind}.model", tmp_path / name) for name in "ab")
    local = cli("scan", local_model, kind).ok()
    assert local.out
    assert cli("scan", remote_model, kind, *failing_options) == local
    assert cli("status", remote_model, "--json").ok() == cli("status", local_model, "--json")


@pytest.mark.parametrize("kind", KINDS)
def test_learn_survives_a_killed_worker(kind, site, failing_options, cli, tmp_path):
    local = cli("learn", tmp_path / "local", f"{kind}.normal").ok()
    assert cli("learn", tmp_path / "remote", f"{kind}.normal", *failing_options).out == local.out
    first, second = (path.read_bytes() for path in tmp_path.glob("*/versions/*.safetensors"))
    assert first == second


def test_workers_score_all_but_the_warmup_rows(site, cluster, cli, monkeypatch):
    remote_counts = []

    def count_remote_rows(*arguments):
        for partition, reply in map_partitions(*arguments):
            runs = getattr(reply, "runs", {}).values()
            remote_counts.extend(sum(map(len, run.results)) for run in runs if run.results)
            yield partition, reply

    monkeypatch.setattr(cluster_scoring, "map_partitions", count_remote_rows)
    cli("score", "flows.model", "flows", "--scheduler", cluster.address).ok()
    assert len(remote_counts) == 2 and min(remote_counts) > 35_000


def test_any_dask_executor_is_accepted(site, cluster):
    remote = keenwatch.Detector.load("traces.model", cluster.client.get_executor())
    executed_counts = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    local = keenwatch.Detector.load("traces.model").score("traces")
    assert_frame_equal(remote.score("traces"), local, check_exact=True)
    assert (
        cluster.client.run(lambda dask_worker: dask_worker.state.executed_count) != executed_counts
    )


def test_the_model_is_sent_once(site, cluster, cli):
    def count_tasks(dask_scheduler):
        prefixes = dask_scheduler.task_prefixes
        return [prefixes[name].state_counts["memory"] for name in ("function", "call")]

    def run_score():
        cli("score", "traces.model", "traces", "traces", "--scheduler", cluster.address).ok()
        return cluster.client.run_on_scheduler(count_tasks)

    before, after = run_score(), run_score()
    assert [new - old for old, new in zip(before, after, strict=True)] == [1, 6]


def test_standard_input_carries_context_between_files(site, cluster, cli, monkeypatch):
    def run_score(*options):
        with Path("flows/conn-2.log").open() as piped:
            monkeypatch.setattr("sys.stdin", piped)
            return cli(
                "score", "flows.model", "flows/conn-0.log", "-", "flows/conn-4.log", *options
            )

    local, remote = run_score().ok(), run_score("--scheduler", cluster.address).ok()
    assert remote.out == local.out
    assert (
        remote.err
        == f"- is read here, like any other such file: {partitions.REASON_STREAM}\n{local.err}"
    )


@pytest.mark.parametrize("reason", [partitions.REASON_TOO_LARGE, partitions.REASON_NOT_VISIBLE])
def test_each_reason_to_read_locally_is_reported_once(reason, site, cluster, cli, monkeypatch):
    if reason == partitions.REASON_TOO_LARGE:
        monkeypatch.setattr(partitions, "MAX_REMOTE_FILE_BYTES", 1)
    else:  # As if the worker had another file by that name.
        monkeypatch.setattr(
            partitions, "_get_signature", lambda path: (Path(path).stat().st_size, 0)
        )
    local = cli("score", "traces.model", "traces").ok()
    remote = cli("score", "traces.model", "traces", "--scheduler", cluster.address).ok()
    note = f"traces/calls.log.2.gz is read here, like any other such file: {reason}\n"
    assert (remote.out, remote.err) == (local.out, note + local.err)


@pytest.mark.parametrize(
    ("path", "error_class"),
    [
        ("flows/conn-0.txt", UnknownFormatError),
        ("flows/conn-2.strace", SchemaMismatchError),
        ("traces", SchemaMismatchError),
        ("absent", FileAccessError),
    ],
)
def test_invalid_input_gives_the_same_error(path, error_class, site, cluster, cli):
    arguments = "score", "flows.model", "flows/conn-1.log", path
    local, remote = cli(*arguments), cli(*arguments, "--scheduler", cluster.address)
    assert local.assert_error(error_class).file.startswith(path)
    assert remote.assert_error(error_class).file == local.error.file and remote == local


def test_a_file_name_need_not_be_utf8(site, cluster, cli, tmp_path):
    shutil.copy("traces/calls.log", tmp_path / os.fsdecode(b"\xff.log"))
    arguments = "score", "traces.model", tmp_path
    assert cli(*arguments, "--scheduler", cluster.address) == cli(*arguments).ok()
