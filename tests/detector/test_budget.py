import polars as pl
import pytest
from support.synthetic import (
    compute_alert_rate,
    make_flows,
    make_shells,
    make_traces,
    make_uploads,
    train_detector,
)

from keenwatch.samples.flows import START, simulate


@pytest.mark.parametrize("block_count", [1, 4])
@pytest.mark.parametrize("has_attack", [False, True])
def test_the_budget_holds_on_flows(block_count, has_attack):
    normal = [make_flows(160_000 // block_count, seed) for seed in range(block_count)]
    detector = train_detector(*normal, *[(make_uploads(100, 7), "upload")] * has_attack)
    scores = detector.score(make_flows(200_000, 9))["score"]
    for rate, threshold in [(0.001, 3), (0.01, 2), (0.05, 1.30103)]:
        assert 0.65 * rate < (scores > threshold).mean() < 1.2 * rate  # A fifth is reserved.


def test_the_budget_holds_on_traces():
    detector = train_detector(make_traces(4000, 1), (make_shells(50, 2), "shell"))
    assert 0.03 < compute_alert_rate(detector, make_traces(4000, 3), 0.05) < 0.0675


def test_tied_scores_do_not_exceed_the_budget():
    def make_rounded_flows(seed):
        return make_flows(5000, seed).select("service", pl.col("sent").log().round())

    detector = train_detector(make_rounded_flows(1))
    assert compute_alert_rate(detector, make_rounded_flows(2), 0.2) > 0.1
    for rate in (0.01, 0.05, 0.2):
        assert compute_alert_rate(detector, make_rounded_flows(2), rate) <= 1.25 * rate


def test_below_the_finest_rate_only_scores_above_all_calibration_items_alert():
    detector = train_detector(make_flows(500, 1))
    assert len(detector.caveats(0.001)) == 1
    assert detector.caveats(0.05) == []
    test_items = make_flows(5000, 2)
    assert (
        compute_alert_rate(detector, test_items, 1e-3)
        == compute_alert_rate(detector, test_items, 1e-9)
        < 0.02
    )
    assert compute_alert_rate(detector, make_uploads(50, 3), 1e-9) == 1


def test_calibration_sampling_keeps_the_upper_tail():
    detector = train_detector(make_flows(500_000, 1), (make_uploads(20, 2), "upload"))
    calibration_rows = detector.state.replay_buffer.filter(
        pl.col("_role") == "calibration"
    ).collect()
    assert len(calibration_rows) == 20_000
    assert calibration_rows["_weight"].sum() == pytest.approx(100_000, rel=0.03)
    assert detector.model.calibration.finest_rate < 1 / 25_000  # Uniform: 1 / 10,000.


def test_the_default_rate_depends_on_the_item_volume():
    assert train_detector(make_flows(300, 1)).false_alarm_rate == 0.001
    detector = train_detector(simulate(20_000, rate=2.0))
    budget = detector.model.budget
    assert budget.items_per_day == pytest.approx(2 * 86_400, rel=0.02)
    assert 20 / budget.items_per_day <= detector.false_alarm_rate < 40 / budget.items_per_day


def test_an_outlying_timestamp_changes_neither_volume_nor_time_span():
    log = simulate(2000, rate=2.0).with_columns(ts=pl.col("ts").shift(fill_value=5.0))
    state = train_detector(log).state
    assert state.model.budget.items_per_day == pytest.approx(2 * 86_400, rel=0.05)
    assert state.time_span[0] >= START


def test_calibration_items_come_later_than_fitted_ones():
    buffer = train_detector(simulate(3000)).state.replay_buffer.sort("time").collect()
    assert buffer["_role"].rle().struct.field("value").to_list() == 3 * [
        "fit",
        "fusion",
        "calibration",
    ]


def test_a_first_known_attack_does_not_end_the_extrapolation():
    detector = train_detector(make_flows(120_000, 0))
    assert not detector.caveats(2e-5)
    detector.learn(make_uploads(100, 1), "upload")
    assert not detector.caveats(2e-5)
