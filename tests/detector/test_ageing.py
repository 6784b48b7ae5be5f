"""The baseline ages by the logs' clock."""

import polars as pl
from support.synthetic import SERVICES, compute_alert_rate, make_flows, train_detector

DAY_SECONDS = 86_400
BACKUP = {"backup": (14, 4)}


def add_times(flows, day, seconds=DAY_SECONDS):
    offsets = pl.int_range(pl.len()).shuffle(0) * seconds / pl.len()
    return flows.with_columns(ts=1.7e9 + day * DAY_SECONDS + offsets).sort("ts")


def test_a_monthly_job_stays_normal_under_nightly_learning():
    first_day = pl.concat([make_flows(1000, 0), make_flows(100, 1, BACKUP)])
    detector = train_detector(add_times(first_day, 0))
    for day in range(1, 31):
        detector.learn(add_times(make_flows(1000, day), day))
    assert compute_alert_rate(detector, add_times(make_flows(100, 99, BACKUP), 31)) < 0.3


def test_frequent_blocks_do_not_age_the_baseline_faster():
    services = {name: SERVICES[name] for name in ("web", "dns")}
    detector = train_detector(add_times(make_flows(1000, 0), 0))
    for hour in range(22):
        detector.learn(add_times(make_flows(1000, hour, services), 1 + hour / 24, 3600))
    mail = make_flows(100, 99, {"mail": SERVICES["mail"]})
    assert compute_alert_rate(detector, add_times(mail, 2)) < 0.3
