import shutil
from functools import partial

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import keenwatch
from keenwatch.detector.columns import Scored
from keenwatch.detector.site import PRIMARY_KEY
from keenwatch.errors import CorruptDatabaseError
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.samples import traces
from keenwatch.store import checkpoints, findings, samples, totals
from keenwatch.store.directory import ModelDirectory


def read_batch(*paths):
    batches = list(keenwatch.read(*paths))
    return batches[0].with_rows(pl.concat(batch.rows for batch in batches))


def load_stored(model):
    with ModelDirectory(model).open_transaction() as db:
        stored_findings = [
            replace(each, updated=0)
            for each in findings.select_findings(db, "ORDER BY detector, number")
        ]
        sample = findings.load_samples(db, (each.id for each in stored_findings))
        return stored_findings, sample, totals.get_counters(db), totals.list_hours(db)


def select_flows(stored_findings):
    return [finding for finding in stored_findings if finding.kind == "flows"]


def resume_pipeline(model):
    pipeline = Pipeline(ModelDirectory(model), 0.02)
    with pipeline.directory.open_transaction() as db:
        stored = checkpoints.load_checkpoints(db)
    pipeline.restore_checkpoints(stored)
    return pipeline


@pytest.fixture
def batch(simulate_day, write_log):
    log = simulate_day(1, port_scan=400, address_sweep=300, exfiltration=20, flood=300)
    jitter = np.random.default_rng(0).normal(0, 30, len(log))
    return read_batch(write_log(log.sort(pl.col("ts") + jitter)))


@pytest.mark.parametrize("model_fixture", ["flow_model", "trace_model"])
def test_results_are_independent_of_batch_boundaries_and_restarts(
    model_fixture, request, batch, tmp_path
):
    model = request.getfixturevalue(model_fixture)
    if model_fixture == "trace_model":
        batch = read_batch(traces.FIRST.work, traces.FIRST.misbehaving)
    model_copy = shutil.copytree(model, tmp_path / "copy")
    pipeline = Pipeline(ModelDirectory(model), 0.02)
    expected = pipeline.process_batch(batch).scores
    pipeline.commit()

    boundaries = np.sort(np.random.default_rng(1).integers(len(batch), size=14))
    pipeline, scores = resume_pipeline(model_copy), []
    for index, (start, end) in enumerate(
        zip([0, *boundaries], [*boundaries, len(batch)], strict=True)
    ):
        scores.append(pipeline.process_batch(batch.with_rows(batch.rows[start:end])).scores)
        if index % 2 == 0:
            changes = pipeline.drain_checkpoints()
            pipeline.commit(partial(checkpoints.save_checkpoints, changes=changes))
        if index % 4 == 0:
            pipeline = resume_pipeline(model_copy)
    assert pl.concat(scores).equals(expected, check_names=False)
    assert load_stored(model_copy) == load_stored(model)
    assert load_stored(model)[0]


def test_a_failed_commit_stores_nothing_and_loses_nothing(flow_model, batch):
    pipeline = Pipeline(ModelDirectory(flow_model))
    alert_count = pipeline.process_batch(batch).alert_count
    with pytest.raises(CorruptDatabaseError) as error:
        pipeline.commit(write_extra=lambda db: db.execute("DELETE FROM nowhere"))
    assert error.value.file == str(flow_model)
    assert load_stored(flow_model) == ([], [], {}, [])
    pipeline.commit()
    stored_findings, _, counters, hours = load_stored(flow_model)
    assert (
        sum(each.count for each in select_flows(stored_findings))
        == counters["alerts"]
        == alert_count
    )
    assert np.sum(hours, axis=0)[1:].tolist() == [len(batch), alert_count, len(stored_findings)]


def test_a_finding_is_due_at_once_and_then_at_a_limited_rate(flow_model, simulate_day, write_log):
    batch = read_batch(write_log(simulate_day(1, exfiltration=20).filter(label="exfiltration")))
    pipeline = Pipeline(ModelDirectory(flow_model))
    pipeline.process_batch(batch.with_rows(batch.rows[:5]))
    pipeline.commit()
    (first,) = pipeline.list_due()
    assert Pipeline(ModelDirectory(flow_model)).list_due() == [first]  # As after a crash.
    pipeline.mark_sent([first])
    assert pipeline.list_due(0) == []
    pipeline.process_batch(batch.with_rows(batch.rows[5:6]))
    pipeline.commit()
    assert pipeline.list_due() == []
    assert [(each.id, each.count) for each in pipeline.list_due(0)] == [(first.id, 6)]


def test_a_severity_increase_and_a_suppression_are_due_at_once(
    flow_model, simulate_day, write_log, cli, monkeypatch
):
    monkeypatch.setattr(
        "keenwatch.operations.pipeline.pipeline.compute_severity", lambda f: f.count // 20
    )
    batch = read_batch(write_log(simulate_day(1, exfiltration=20).filter(label="exfiltration")))
    pipeline = Pipeline(ModelDirectory(flow_model))
    for rows, count in ((batch.rows[:5], 5), (batch.rows[5:], 20)):
        pipeline.process_batch(batch.with_rows(rows))
        pipeline.commit()
        (finding,) = select_flows(due := pipeline.list_due())
        assert finding.count == count
        pipeline.mark_sent(due)
    cli("suppress", flow_model, "dst=192.0.2.99").ok()
    due = pipeline.list_due()
    assert len(select_flows(due)) == 1
    assert {(each.state, each.times_sent) for each in due} == {("suppressed", 1)}


def test_a_labelled_finding_stops_growing(flow_model, simulate_day, write_log):
    batch = read_batch(write_log(simulate_day(1, exfiltration=20).filter(label="exfiltration")))
    pipeline = Pipeline(ModelDirectory(flow_model))
    pipeline.process_batch(batch.with_rows(batch.rows[:5]))
    ids = pipeline.commit()
    with ModelDirectory(flow_model).open_transaction(write=True) as db:
        findings.set_state(db, ids, findings.LABELLED)
    pipeline.refresh()
    pipeline.process_batch(batch.with_rows(batch.rows[5:]))
    pipeline.commit()
    assert [(f.state, f.count) for f in select_flows(load_stored(flow_model)[0])] == [
        ("labelled", 5),
        ("open", 15),
    ]


def test_a_health_condition_is_one_finding_until_it_is_resolved(flow_model):
    for message in ("for an hour", "for two hours"):
        pipeline = Pipeline(ModelDirectory(flow_model))
        pipeline.set_health("input stopped", "conn.log", message)
        pipeline.commit()
    pipeline.set_health("input stopped", "conn.log", None)
    pipeline.set_health("input stopped", "other.log", None)
    pipeline.commit()
    assert [(f.state, f.reasons) for f in pipeline.list_due()] == [("resolved", ["for two hours"])]


def test_refresh_loads_a_new_budget(flow_model, cli):
    pipeline = Pipeline(ModelDirectory(flow_model))
    assert not pipeline.refresh()
    cli("budget", flow_model, "--false-alarm-rate", 0.03).ok()
    assert pipeline.refresh()
    assert (pipeline.version, pipeline.false_alarm_rate) == (2, 0.03)


@pytest.mark.parametrize("model_fixture", ["flow_model", "trace_model"])
def test_stored_samples_can_train_without_the_log(model_fixture, request, batch):
    pipeline = Pipeline(ModelDirectory(request.getfixturevalue(model_fixture)))
    batch = read_batch(traces.FIRST.misbehaving) if model_fixture == "trace_model" else batch
    scores = batch.rows.select("item", score=pipeline.process_batch(batch).scores)
    pipeline.commit()
    largest = max(
        (f for f in pipeline.list_due() if f.detector == PRIMARY_KEY), key=lambda f: f.count
    )
    with pipeline.directory.open_transaction() as db:
        rows = samples.load_items(db, pipeline.model.event_type, [largest.id])
    assert len(rows) == min(largest.count, pipeline.model.event_type.finding_sample_size)
    detector = keenwatch.Detector.load(pipeline.directory.path)
    joined = detector.model.score_rows(rows, detector.false_alarm_rate).join(scores, on="item")
    assert len(joined) == len(rows) and joined[Scored.score].equals(joined["score"])
    detector.learn_group(rows, "attack")
    verdicts = detector.model.score_rows(rows, detector.false_alarm_rate)[Scored.verdict]
    assert (verdicts == "attack").mean() > 0.8


def test_a_flood_evicts_its_own_findings(
    flow_model, simulate_day, write_log, run_scan, get_status, monkeypatch
):
    monkeypatch.setattr(findings, "MAX_FINDINGS", 100)
    earlier = run_scan(flow_model, write_log(simulate_day(1, 100, exfiltration=1)))
    noise = simulate_day(2, port_scan=500).filter(label="port-scan").with_columns(orig_pkts=10**7)
    endpoints = {name: pl.col("uid") + name for name in ("id.orig_h", "id.resp_h")}
    run_scan(flow_model, write_log(noise.with_columns(**endpoints)))
    stored_findings, sample, *_ = load_stored(flow_model)
    assert earlier and {e["finding_info"]["uid"] for e in earlier} < {
        each.id for each in stored_findings
    }
    assert len(stored_findings) <= 100
    assert get_status(flow_model)["totals"]["findings_evicted"] == 500 + len(earlier) - len(
        stored_findings
    )
    with ModelDirectory(flow_model).open_transaction() as db:
        assert db.execute("SELECT count(*) FROM samples").fetchone() == (len(sample),)
