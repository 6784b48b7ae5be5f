import tracemalloc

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

from keenwatch.detector.calibration import LOG_ODDS, RULES
from keenwatch.detector.config import ClassifierConfig, DetectorConfig, ReplayConfig
from keenwatch.detector.score_fusion import Fusion, MemberScores
from keenwatch.errors import BlockNotFoundError


def count_roles(detector):
    return dict(detector.state.replay_buffer.group_by("_role").len().collect().rows())


@pytest.mark.parametrize(
    ("make_normal", "make_attack"), [(make_flows, make_uploads), (make_traces, make_shells)]
)
def test_a_block_may_have_one_item(make_normal, make_attack):
    detector = train_detector(make_normal(1, 1))
    assert detector.caveats()
    assert detector.score(pl.concat([make_normal(1, 1), make_attack(1, 2)]))[
        "verdict"
    ].to_list() == [
        "normal",
        "unknown",
    ]
    detector.learn(make_normal(1000, 3))
    assert "new has 1 of the 20 " in detector.learn(make_attack(1, 2), "new").notes[0]
    assert compute_verdict_share(detector, make_attack(1, 2), "new") == 1


def test_attacks_may_be_learned_before_any_normal_item():
    detector = train_detector((make_uploads(50, 1), "upload"))
    assert "No normal items" in detector.caveats()[0]
    assert compute_verdict_share(detector, make_uploads(50, 2), "upload") > 0.9
    detector.learn(make_flows(2000, 3))
    assert compute_alert_rate(detector, make_flows(1000, 4)) < 0.03
    assert compute_verdict_share(detector, make_uploads(50, 2), "upload") > 0.95


def test_labels_absent_from_later_blocks_are_not_forgotten():
    def make_attack(kind, seed):
        return make_flows(60, seed, {"web": (11 + 2 * (kind % 3), 1 + 3 * (kind // 3))})

    attack_blocks = [(make_attack(kind, kind), f"attack {kind}") for kind in range(9)]
    detector = train_detector(
        make_flows(2000, 1), *attack_blocks, make_flows(500, 2), make_flows(500, 3)
    )
    for kind in range(9):
        assert compute_verdict_share(detector, make_attack(kind, 99), f"attack {kind}") > 0.9
    assert len(detector.model.classifier.voters) <= 8


def test_a_rare_variant_is_retained_beside_a_flood_with_the_same_label():
    mixture = pl.concat([make_uploads(30_000, 2), make_tunnels(15, 3)])
    detector = train_detector(
        make_flows(2000, 1), (mixture, "leak"), *(make_flows(300, seed) for seed in (4, 5, 6))
    )
    assert compute_verdict_share(detector, make_tunnels(100, 7), "leak") > 0.9


def test_a_new_attack_is_unknown_after_other_attacks_are_learned():
    detector = train_detector(make_flows(3000, 1), (make_uploads(200, 2), "upload"))
    assert compute_verdict_share(detector, make_tunnels(100, 3), "unknown") > 0.95


def test_a_small_block_does_not_retrain_the_pool():
    detector = train_detector(make_flows(3000, 1))
    pool = detector.model.pool
    detector.learn(make_uploads(500, 2), "upload")
    detector.learn(make_flows(100, 3))
    assert detector.model.pool is pool
    detector.learn(make_flows(100, 4))  # Small blocks add up.
    assert detector.model.pool is not pool


def test_the_replay_buffer_and_the_pool_are_bounded():
    limits = ReplayConfig(
        normal_fit_items=150, normal_fusion_items=150, normal_calibration_items=150
    )
    blocks = (make_flows(600, seed) for seed in range(8))
    detector = train_detector(*blocks, config=DetectorConfig(replay=limits))
    buffer = detector.state.replay_buffer.filter(pl.col("_due") <= 8).collect()
    assert buffer["_role"].value_counts()["count"].to_list() == [150, 150, 150]
    assert len(detector.model.pool.block_members) == 4


def test_a_repeated_item_keeps_its_role():
    block = make_flows(1000, 1)
    once, twice = train_detector(block), train_detector(block, (block, "normal"))
    assert twice.state.replay_buffer.collect().equals(once.state.replay_buffer.collect())


def test_an_attack_label_overrides_presumed_normal_items():
    block = make_uploads(300, 2)
    detector = train_detector(make_flows(1000, 1), block, (block, "upload"))
    assert compute_verdict_share(detector, make_uploads(100, 3), "upload") > 0.95


def test_a_false_alarm_labelled_in_review_stops_without_moving_thresholds():
    detector = train_detector(make_flows(3000, 1), (make_tunnels(50, 2), "tunnel"))
    before, pool = count_roles(detector), detector.model.pool
    detector.learn(make_uploads(40, 3), "normal", representative=False)
    assert count_roles(detector) == before | {"review": 40}
    assert detector.model.pool is pool
    assert compute_alert_rate(detector, make_uploads(200, 4)) < 0.03
    assert compute_alert_rate(detector, make_flows(100, 5, {"mail": (15, 12)})) > 0.95
    assert compute_verdict_share(detector, make_tunnels(100, 6), "tunnel") > 0.95


def test_forgetting_a_label_keeps_the_later_ones():
    detector = train_detector(make_flows(2000, 1))
    detector.learn(make_uploads(40, 2), "normal", representative=False)
    detector.learn(make_tunnels(40, 3), "tunnel", representative=False)
    detector.learn(make_flows(1000, 4))
    detector.forget(2)
    assert compute_verdict_share(detector, make_uploads(100, 5), "unknown") > 0.95
    assert compute_verdict_share(detector, make_tunnels(100, 6), "tunnel") > 0.95
    with pytest.raises(BlockNotFoundError) as error:
        detector.forget(4)
    assert error.value.details == {"block": 4}


def test_a_vouched_shift_is_learned_and_old_normal_items_expire():
    shifted_services = {"video": (6, 14), "dns": SERVICES["dns"]}
    detector = train_detector(
        make_flows(2000, 1), (make_flows(2000, 2, shifted_services), "normal")
    )
    assert compute_alert_rate(detector, make_flows(3000, 50, shifted_services)) < 0.025
    assert compute_alert_rate(detector, make_flows(3000, 51)) < 0.025
    for seed in range(3, 22):
        detector.learn(make_flows(2000, seed, shifted_services))
    assert compute_alert_rate(detector, make_flows(300, 52, {"mail": SERVICES["mail"]})) == 1


def test_an_attack_in_the_first_block_does_not_become_normal():
    detector = train_detector(pl.concat([make_flows(9900, 1), make_uploads(100, 2)]))
    assert compute_alert_rate(detector, make_uploads(200, 3), 0.03) > 0.9


@pytest.mark.parametrize(("host_count", "is_suspect"), [(1, True), (60, False)])
def test_an_outlier_cluster_is_flagged_unless_many_hosts_share_it(host_count, is_suspect):
    rows = pl.concat([make_flows(4950, 1), make_flows(50, 2, {"ssh": (15, 1)})])
    host = pl.int_range(pl.len()) % pl.when(pl.col("service") == "ssh").then(host_count).otherwise(
        60
    )
    state = train_detector(rows.with_columns(src_ip=pl.format("10.0.0.{}", host))).state
    buffer = state.replay_buffer.collect()
    features = state.model.event_type.extract_features(buffer)
    is_flagged = state.model.compute_member_scores(features, None).is_flagged
    assert is_flagged.tolist() == ((buffer["service"] == "ssh") & is_suspect).to_list()


def test_gradual_poisoning_does_not_become_normal():
    detector = train_detector(make_flows(2000, 0))
    for day in range(1, 16):
        report = detector.learn(
            pl.concat([make_flows(2000, day), make_uploads(10 * day, 100 + day)])
        )
    assert report.set_aside["unknown"] > 100
    assert compute_alert_rate(detector, make_uploads(200, 3), 0.02) > 0.9


def test_a_step_increase_in_a_small_service_is_not_treated_as_poisoning():
    detector = train_detector(
        *(pl.concat([make_flows(1000, day), make_uploads(60, 50 + day)]) for day in range(3))
    )
    for day in range(3, 9):
        report = detector.learn(pl.concat([make_flows(1000, day), make_uploads(400, 50 + day)]))
        assert not report.set_aside
    assert compute_alert_rate(detector, make_uploads(500, 1), 0.01) < 0.05


def test_a_small_new_service_with_constant_volume_becomes_normal():
    detector = train_detector(make_flows(2000, 0))
    for day in range(1, 9):
        detector.learn(pl.concat([make_flows(2000, day), make_uploads(60, 100 + day)]))
    assert compute_alert_rate(detector, make_uploads(200, 3), 0.01) < 0.4  # They are 3% of items.


def test_boolean_fusion_selects_the_member_that_complements_the_classifier():
    rng = np.random.default_rng(0)
    is_attack, config = np.arange(2000) >= 1600, DetectorConfig()
    columns = rng.normal(size=(2000, 5))
    columns[1600:1800, 0] += 5
    columns[1800:, 3] += 5

    def select_scores(*block_indices):
        return MemberScores(
            standing={"standing:score": columns[:, 1]},
            block={f"block.{index}:score": columns[:, 2 + index] for index in block_indices},
            classifier={LOG_ODDS: columns[:, 0] / 2},
            is_flagged=np.zeros(2000, bool),
        )

    scores = select_scores(0, 1, 2)
    fusion = Fusion.fit(scores, np.ones(2000), config).fit_rules(scores, is_attack, config)
    novelty = fusion.compute_novelty(scores, config)
    assert {key for key in fusion.selected_members if key.startswith("block")} == {"block.1"}
    fused = fusion.fuse_scores(select_scores(0, 1, 2), novelty, config)[RULES]
    assert (fused[is_attack] > np.quantile(fused[~is_attack], 0.98)).mean() > 0.95
    after_pruning = fusion.fuse_scores(select_scores(1, 2), novelty, config)[RULES]
    assert np.array_equal(after_pruning, fused)


def test_a_corrected_label_is_removed():
    block = make_uploads(100, 2)
    detector = train_detector(make_flows(2000, 1), (block, "typo"), (block, "upload"))
    assert compute_verdict_share(detector, make_uploads(100, 3), "upload") > 0.95
    assert set(detector.state.label_counts) == {"normal", "upload"}
    detector.learn(block, "normal")
    assert detector.score(block)["closest"].is_null().all()


def test_an_attack_in_one_later_block_never_becomes_normal():
    detector = train_detector(make_flows(3000, 1))
    report = detector.learn(pl.concat([make_flows(3000, 2), make_uploads(100, 3)]))
    assert report.set_aside["unknown"] >= 95
    for seed in range(4, 11):
        detector.learn(make_flows(1000, seed))
    assert compute_alert_rate(detector, make_uploads(100, 20)) > 0.95


def test_an_initially_empty_column_is_not_typed_as_text():
    detector = train_detector(make_flows(500, 1).with_columns(sent=None))
    assert "makes no use of sent" in detector.learn(make_flows(500, 2)).notes[0]
    assert detector.model.event_type.text_columns == ("service",)


def test_inseparable_labels_do_not_prevent_learning_the_others():
    inseparable = [make_tunnels(1, 1).with_columns(label=pl.lit(f"kind {n}")) for n in range(30)]
    separable = make_uploads(50, 2).with_columns(label=pl.lit("upload"))
    detector = train_detector(pl.concat([*inseparable * 20, separable]), make_flows(1000, 3))
    assert len(detector.state.label_counts) == 32
    assert compute_verdict_share(detector, make_uploads(50, 4), "upload") > 0.9
    assert compute_alert_rate(detector, make_tunnels(1, 1)) == 1
    assert compute_alert_rate(detector, make_flows(1000, 5)) < 0.03


def test_many_labels_are_learned_and_scored_in_bounded_memory():
    def make_items(count, seed):
        kinds = np.arange(count) % 100
        sizes = np.exp(kinds / 4 + np.random.default_rng(seed).normal(0, 0.01, count))
        labels = [f"kind {kind}" if kind else "normal" for kind in kinds]
        return pl.DataFrame({"sent": sizes, "label": labels})

    config = DetectorConfig(classifier=ClassifierConfig(max_votes=200_000))
    train_detector(make_items(200, 0)).score(make_items(200, 0))  # Compiling takes memory too.
    block, test_items = make_items(30_000, 1), make_items(30_000, 2)
    tracemalloc.start()
    try:
        verdicts = train_detector(block, config=config).score(test_items)["verdict"]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (verdicts == test_items["label"]).mean() > 0.9
    assert peak_bytes < 100e6
