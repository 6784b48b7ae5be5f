"""Detection after contamination and poisoning, the naming of attacks, and seed independence."""

import numpy as np
import polars as pl
import pytest
from support.synthetic import (
    compute_alert_rate,
    compute_verdict_share,
    make_flows,
    make_traces,
    make_uploads,
    train_detector,
)

from keenwatch.samples.flows import START, simulate


@pytest.mark.parametrize("attack", ["flood", "password-guessing"])
def test_one_burst_in_the_baseline_does_not_mask_its_repetition(attack):
    detector = train_detector(simulate(10_000, attacks={attack: 100}, seed=11).drop("label"))
    log = simulate(5000, attacks={attack: 200}, start=START + 86_400, seed=12)
    is_alert = detector.score(log.drop("label"), 0.03)["verdict"] != "normal"
    assert is_alert.filter(log["label"] == attack).mean() > 0.8
    assert is_alert.filter(log["label"] == "normal").mean() < 0.03


def test_an_unseen_protocol_alerts_although_normal_flows_have_numeric_outliers():
    def make_protocol_flows(count, seed, protocol):
        errors = np.random.default_rng(seed).random((count, 30)) < 0.001
        flows = make_flows(count, seed).with_columns(protocol_type=pl.lit(protocol))
        return flows.hstack(pl.DataFrame(errors * 1000.0))

    detector = train_detector(make_protocol_flows(1000, 1, "tcp"))
    assert compute_alert_rate(detector, make_protocol_flows(200, 2, "udp"), 0.005) > 0.95


def test_a_growing_attack_stays_held_out_after_it_becomes_a_distribution_shift():
    detector = train_detector(make_flows(2000, 0))
    for day, count in enumerate([20, 40, 60, 80, 130, 140, 150, 160, 170], 1):
        detector.learn(pl.concat([make_flows(1000, day), make_uploads(count, 100 + day)]))
    assert compute_alert_rate(detector, make_uploads(200, 3), 0.01) > 0.95


def test_a_level_part_of_a_growing_attack_stays_held_out():
    def make_attack(count, seed, log_size):
        return make_flows(count, seed, {"web": (log_size, 5)})

    detector = train_detector(make_flows(2000, 0))
    for day in range(1, 10):
        parts = make_attack(20, 100 + day, 15), make_attack(12 * day, 200 + day, 16.5)
        detector.learn(pl.concat([make_flows(1500, day), *parts]))
    buffer = detector.state.replay_buffer.filter(pl.col("sent").log() > 13).collect()
    assert (buffer["_due"] <= detector.state.block_count).mean() < 0.02


def test_a_name_may_share_its_votes_with_one_attack_but_not_with_many():
    def make_attack(seed, log_size=15):
        return make_flows(200, seed, {"web": (log_size, 5)})

    normal = make_flows(1000, 0)
    pair = train_detector(normal, (make_attack(1), "first"), (make_attack(2, 15.3), "second"))
    assert compute_verdict_share(pair, make_attack(8), "unknown") < 0.15
    labelled = [make_attack(n).with_columns(label=pl.lit(f"kind {n}")) for n in range(1, 7)]
    many = train_detector(normal, pl.concat(labelled))
    assert compute_verdict_share(many, make_attack(8), "unknown") > 0.8


def test_the_scores_of_a_small_trace_baseline_do_not_depend_on_the_seed():
    baseline, test_items = make_traces(40, 1), make_traces(100, 2)
    first, second = (train_detector(baseline, seed=n).score(test_items)["score"] for n in (0, 1))
    assert first.to_list() == pytest.approx(second.to_list(), abs=1e-6)
