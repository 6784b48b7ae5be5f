"""When `HealthMonitor` opens and resolves health findings."""

import msgspec
import polars as pl
import pytest

from keenwatch.detector.site import PRIMARY_KEY
from keenwatch.operations.pipeline.item_stream import BatchResult
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.operations.watch.health import (
    OVERRUN,
    STOPPED,
    UNREADABLE,
    HealthMonitor,
    HealthState,
)
from keenwatch.readers import read
from keenwatch.readers.errors import MalformedRecordError
from keenwatch.readers.tail.decoder import ReadResult
from keenwatch.samples import flows
from keenwatch.store import findings
from keenwatch.store.directory import ModelDirectory

HOUR_SECONDS = 3600


@pytest.fixture
def site(tmp_path, cli):
    flows.write_log(flows.simulate(500), tmp_path / "conn.log")
    cli("learn", tmp_path / "model", tmp_path / "conn.log").ok()
    (batch,) = read(tmp_path / "conn.log")
    return Pipeline(ModelDirectory(tmp_path / "model")), batch


def reload_state(monitor):
    return msgspec.convert(msgspec.to_builtins(monitor.state), HealthState)


def list_open_findings(pipeline):
    pipeline.commit()
    with pipeline.directory.open_transaction() as db:
        return [
            (finding.verdict, finding.entity["subject"]) for finding in findings.list_newest(db)
        ]


def test_the_silence_timeout_adapts_to_each_path(site):
    pipeline, batch = site
    monitor = HealthMonitor(pipeline, ["busy", "hourly"], HealthState(), 0)
    for now in range(10, 6 * HOUR_SECONDS + 1, 10):
        monitor.record_read(ReadResult(batch, line_count=1, watched_path="busy"), now)
        if now % HOUR_SECONDS == 0:
            monitor.record_read(ReadResult(batch, line_count=1, watched_path="hourly"), now)
    monitor.check_silence(6 * HOUR_SECONDS + 50, [])
    assert list_open_findings(pipeline) == []
    monitor.check_silence(8 * HOUR_SECONDS, [])
    assert list_open_findings(pipeline) == [(STOPPED, "busy")]

    restarted = HealthMonitor(pipeline, ["hourly"], reload_state(monitor), 100 * HOUR_SECONDS)
    restarted.check_silence(102 * HOUR_SECONDS, [])
    assert (STOPPED, "hourly") not in list_open_findings(pipeline)
    restarted.check_silence(106 * HOUR_SECONDS, [])
    assert (STOPPED, "hourly") in list_open_findings(pipeline)


def test_occasional_malformed_records_open_no_finding(site):
    pipeline, batch = site
    monitor = HealthMonitor(pipeline, ["log"], HealthState(), 0)
    for now in range(200):
        monitor.record_read(
            ReadResult(batch, 1, MalformedRecordError("truncated"), 100, "log"), now
        )
    assert list_open_findings(pipeline) == []
    monitor.record_read(
        ReadResult(batch, 5000, MalformedRecordError("truncated"), 20_000, "log"), 200
    )
    assert list_open_findings(pipeline) == [(UNREADABLE, "log")]


def test_findings_of_a_path_that_is_no_longer_watched_are_resolved(site):
    pipeline, _ = site
    monitor = HealthMonitor(pipeline, ["old"], HealthState(), 0)
    monitor.check_silence(HOUR_SECONDS, [])
    assert list_open_findings(pipeline) == [(STOPPED, "old")]
    HealthMonitor(pipeline, ["new"], reload_state(monitor), HOUR_SECONDS)
    assert list_open_findings(pipeline) == []


def test_overrun_is_relative_to_the_finest_calibrated_rate(site):
    pipeline, _ = site
    finest_rate = pipeline.model.calibration.finest_rate
    assert finest_rate > 10 * pipeline.model.budget.compute_rate(pipeline.model.config.budget)
    monitor, scores = (
        HealthMonitor(pipeline, ["log"], HealthState(), 0),
        pl.zeros(100_000, eager=True),
    )
    monitor.record_scores(BatchResult(PRIMARY_KEY, scores, int(finest_rate * len(scores)), 0))
    assert list_open_findings(pipeline) == []
    monitor.record_scores(BatchResult(PRIMARY_KEY, scores, len(scores) // 2, 0))
    assert list_open_findings(pipeline) == [(OVERRUN, "model")]
