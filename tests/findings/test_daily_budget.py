"""A budget in findings holds in `scan` and `watch`, whatever the traffic does."""

import polars as pl
import pytest
from support.synthetic import train_detector

import keenwatch
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.readers import from_frame
from keenwatch.samples.flows import START, simulate
from keenwatch.store.directory import ModelDirectory

DAY_SECONDS = 86_400


def simulate_full_day(day, drift=1, **attacks):
    """10,000 flows in 24 hours. One in 30 has its sizes multiplied by `drift`."""
    log = simulate(10_000, attacks=attacks, start=START + day * DAY_SECONDS, rate=0.116, seed=day)
    factor = pl.when(pl.int_range(pl.len()) % 30 == 0).then(drift).otherwise(1)
    return log.with_columns(pl.col("resp_bytes", "resp_ip_bytes") * factor)


@pytest.fixture(scope="module")
def detector():
    return train_detector(simulate_full_day(0).drop("label"))


@pytest.fixture
def model(detector, tmp_path):
    detector.save(tmp_path / "model")
    return tmp_path / "model"


def test_scan_reports_the_strongest_findings_and_counts_the_rest(
    cli, model, write_log, run_scan, get_status
):
    log = write_log(simulate_full_day(1, drift=1000, exfiltration=30))
    result = cli("scan", model, log).ok()
    reported, held_count = run_scan(model, log), get_status(model)["findings_held_back"]
    assert 20 <= len(reported) <= 27 and held_count > 100
    assert f"Held back {held_count} weaker findings" in result.err
    assert "192.0.2.99" in reported[0]["finding_info"]["title"]
    assert sum(group.findings for group in keenwatch.review(model)) > 100

    cli("budget", model, "--findings-a-day", 1000).ok()
    assert len(run_scan(model, log)) >= len(reported) + held_count


def test_a_rate_is_not_limited_by_the_daily_budget(model, write_log, run_scan):
    log = write_log(simulate_full_day(1, drift=1000))
    assert len(run_scan(model, log, "--false-alarm-rate", 0.002)) > 100


def test_a_stream_keeps_the_budget_and_a_late_attack_still_passes(model):
    pipeline, counts = Pipeline(ModelDirectory(model)), []
    for day in (1, 2, 3):
        log, sent = simulate_full_day(day, drift=1000, **{"port-scan": 200} if day == 3 else {}), {}
        for rows in log.iter_slices(500):
            pipeline.process_batch(from_frame(rows))
            pipeline.commit()
            pipeline.mark_sent(due := pipeline.list_due(0))
            sent |= {finding.id: finding.count for finding in due}
        counts.append(len(sent))
    assert counts[0] < 45 and all(10 <= count <= 30 for count in counts[1:])
    assert max(sent.values()) > 150


def test_a_baseline_of_one_minute_states_its_true_rate(cli, tmp_path, write_log):
    cli("learn", tmp_path / "model", write_log(simulate(934, rate=934 / 60))).ok()
    detector = keenwatch.Detector.load(tmp_path / "model")
    alert_count = 10 ** -detector.model.compute_threshold(detector.false_alarm_rate)
    alert_count *= detector.model.budget.items_per_day
    output = cli("budget", tmp_path / "model").ok().out
    assert alert_count > 1000 and f"about {alert_count:,.0f} false alarms" in output
    assert "the strongest 20" in output


def test_an_attack_alerts_however_high_the_volume():
    detector = train_detector(simulate(120_000, rate=5e6 / DAY_SECONDS).drop("label"))
    assert detector.false_alarm_rate == pytest.approx(detector.model.calibration.finest_rate)
    log = simulate(20_000, attacks={"exfiltration": 20}, rate=5e6 / DAY_SECONDS, seed=1)
    assert (detector.score(log)["verdict"].filter(log["label"] != "normal") == "unknown").sum() > 16
