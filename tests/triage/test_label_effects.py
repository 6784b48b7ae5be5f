"""A label changes the verdicts of its own behaviour, and of nothing else."""

import numpy as np
import polars as pl
import pytest
from support.synthetic import (
    SERVICES,
    compute_alert_rate,
    compute_verdict_share,
    make_flows,
    make_shells,
    make_traces,
    make_tunnels,
    make_uploads,
    train_detector,
)

import keenwatch
from keenwatch.detector.config import DetectorConfig, OpenSetConfig
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.readers import from_frame
from keenwatch.samples.flows import simulate
from keenwatch.store.directory import ModelDirectory

ENDPOINT_CALLS = ["socket", "connect", "sendto", "recvfrom", "close"]


def make_endpoint_runs(count, seed):
    return make_traces(count, seed, ENDPOINT_CALLS)


def scan_items(model, items):
    pipeline = Pipeline(ModelDirectory(model), 0.01)
    pipeline.process_batch(from_frame(items))
    pipeline.commit()


@pytest.mark.parametrize(
    ("make_normal", "make_change", "make_attack"),
    [(make_traces, make_endpoint_runs, make_shells), (make_flows, make_uploads, make_tunnels)],
)
def test_one_normal_label_clears_fresh_items_and_no_attack(
    tmp_path, make_normal, make_change, make_attack
):
    train_detector(make_normal(1500, 1)).save(tmp_path / "model")
    scan_items(tmp_path / "model", make_change(10, 2))
    keenwatch.label(tmp_path / "model", keenwatch.review(tmp_path / "model")[0].id, "normal")
    detector = keenwatch.Detector.load(tmp_path / "model")
    assert compute_alert_rate(detector, make_change(100, 3)) <= 0.1
    assert compute_alert_rate(detector, make_attack(100, 4)) >= 0.95
    assert compute_alert_rate(detector, make_normal(3000, 5)) < 0.015


def test_an_attack_label_keeps_the_detection_of_a_borderline_attack():
    detector = train_detector(make_flows(5000, 1))
    borderline = make_flows(400, 2, {"dns": np.add(SERVICES["dns"], [-1, 0])})
    before = compute_alert_rate(detector, borderline)
    detector.learn(make_uploads(100, 3), "upload")
    assert 0.2 < before < 0.9
    assert compute_alert_rate(detector, borderline) > before - 0.05
    assert compute_alert_rate(detector, make_flows(20_000, 4)) < 0.0125


def test_a_label_on_partly_normal_items_does_not_silence_other_attacks():
    noisy = pl.concat([make_flows(1500, 2), make_uploads(1500, 3)])
    detector = train_detector(make_flows(1500, 1), (noisy, "upload"))
    assert compute_alert_rate(detector, make_tunnels(100, 4)) > 0.95
    assert compute_alert_rate(detector, make_flows(5000, 5)) < 0.02


def test_a_normal_label_does_not_clear_the_behaviour_between_other_hosts():
    config = DetectorConfig(open_set=OpenSetConfig(min_normal_ratio=0))  # A small allowlist.

    def simulate_uploads(seed, client, server):
        log = simulate(1, attacks={"exfiltration": 40}, seed=seed).filter(label="exfiltration")
        hosts = {"id.orig_h": pl.lit(client), "id.resp_h": pl.lit(server)}
        return log.with_columns(**hosts).drop("label")

    detector = train_detector(simulate(4000).drop("label"), config=config)
    detector.learn(simulate_uploads(1, "10.0.1.10", "192.0.2.1"), "normal", representative=False)
    larger = pl.col("orig_bytes", "orig_ip_bytes", "orig_pkts") * 3
    same, other = (
        detector.score(simulate_uploads(2, *hosts).with_columns(larger))["score"].mean()
        for hosts in (("10.0.1.10", "192.0.2.1"), ("10.0.1.11", "192.0.2.2"))
    )
    assert other > same + 0.3


def test_a_new_family_is_unknown_and_keeps_its_resemblance():
    detector = train_detector(make_flows(3000, 1), (make_uploads(200, 2), "upload"))
    relatives = make_flows(200, 3, {"web": (15, 13)})
    assert compute_verdict_share(detector, relatives, "unknown") > 0.9
    assert (detector.score(relatives)["closest"] == "upload").all()


def test_a_largely_anomalous_block_is_held_out_for_review(tmp_path):
    detector = train_detector(make_flows(3000, 1))
    report = detector.learn(pl.concat([make_flows(1000, 2), make_uploads(1000, 3)]))
    assert report.set_aside["unknown"] == pytest.approx(1000, abs=20)
    for seed in range(4, 10):
        detector.learn(make_flows(1000, seed))
    assert compute_alert_rate(detector, make_uploads(100, 20)) == 1

    detector.save(tmp_path / "model")
    group = keenwatch.review(tmp_path / "model")[0]
    assert group.verdict == "unknown" and group.count > 800
    keenwatch.label(tmp_path / "model", group.id, "normal")
    detector = keenwatch.Detector.load(tmp_path / "model")
    assert compute_alert_rate(detector, make_uploads(100, 21)) <= 0.1
    assert all(group.count < 200 for group in keenwatch.review(tmp_path / "model"))
