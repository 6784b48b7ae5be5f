"""Similar, mildly unusual items alert once their count is improbable."""

import polars as pl
import pytest
from support.synthetic import compute_alert_rate, make_flows, make_traces, train_detector


@pytest.fixture(scope="module", params=[make_flows, make_traces])
def case(request):
    """A detector, normal items, and 1,000 copies of a normal item whose p is about 0.015."""
    detector, normal = train_detector(request.param(1300, 1)), request.param(3000, 2)
    scores = pl.concat(detector.score(part)["score"] for part in normal.iter_slices(500))
    return detector, normal, normal[[(10**-scores - 0.015).abs().arg_min()] * 1000]


def test_one_mildly_unusual_item_passes_and_a_burst_of_them_alerts(case):
    detector, _, burst = case
    is_alert = detector.score(burst, 0.01)["verdict"] == "unknown"
    assert not is_alert[:20].any()
    assert is_alert[150:].all()


def test_a_score_depends_on_earlier_items_only(case):
    detector, _, burst = case
    assert detector.score(burst[:200])["score"].equals(detector.score(burst)["score"][:200])


def test_a_burst_does_not_raise_other_items(case):
    detector, normal, burst = case
    verdicts = detector.score(pl.concat([burst, normal]), 0.01)["verdict"][len(burst) :]
    assert (verdicts != "normal").mean() < compute_alert_rate(detector, normal) + 0.005


@pytest.mark.parametrize("make_items", [make_flows, make_traces])
def test_a_small_baseline_spends_most_of_its_budget(make_items):
    normal = make_items(3000, 9)
    rates = [compute_alert_rate(train_detector(make_items(1300, n)), normal) for n in range(4)]
    assert 0.004 < sum(rates) / 4 < 0.012
