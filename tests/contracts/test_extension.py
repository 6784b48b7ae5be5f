"""A third event type and a new pool member, defined here alone, work through every command."""

import json
import os
import threading
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from msgspec import field
from msgspec.structs import replace

from keenwatch import Detector, event_types
from keenwatch.arrays import FloatArray
from keenwatch.event_types.base import BaseEventType
from keenwatch.items import COMMON_ORIGIN
from keenwatch.operations.watch.watcher import watch_logs
from keenwatch.protocols import EntityColumn, GroupingKeys
from keenwatch.records import Record

MEASURES = ["attempts", "seconds"]


class LoginFeatures:
    def __init__(self, rows):
        self.embedding = np.log1p(rows.select(MEASURES).fill_null(0).to_numpy()).astype(np.float32)

    def __len__(self):
        return len(self.embedding)


class ZScoreMember(Record, tag="login.z_score"):
    mean: FloatArray = field(name="mean", default=np.zeros(2))
    deviation: FloatArray = field(name="deviation", default=np.ones(2))

    def partial_fit(self, data, rng):
        points = data.event_type.extract_features(data.replay_rows).embedding.astype(float)
        return replace(self, mean=points.mean(axis=0), deviation=points.std(axis=0) + 0.01)

    def score_samples(self, features):
        return {"z": np.abs((features.embedding - self.mean) / self.deviation).max(axis=1)}


class LoginEventType(BaseEventType, tag="logins"):
    item_noun: ClassVar = "login"
    members: ClassVar = (ZScoreMember(),)
    keys: ClassVar = GroupingKeys(
        entity=(EntityColumn("account", "Account", "by", "accounts"),),
        actor="account",
        identity=("account",),
        source="account",
    )

    @classmethod
    def from_batch(cls, batch):
        return cls(batch.sensor) if {"account", *MEASURES} <= set(batch.evidence) else None

    @property
    def schema(self):
        return COMMON_ORIGIN | {"account": pl.String()} | dict.fromkeys(MEASURES, pl.Float32())

    def extract_features(self, rows):
        return LoginFeatures(rows)


def write_logins(path, count, seed, attacker=None):
    """Write normal logins, followed by 25 with many attempts if there is an `attacker`."""
    rng = np.random.default_rng(seed)
    accounts = [*rng.choice(["ada", "bo", "cy"], count), *[attacker] * 25 * bool(attacker)]
    attempts = rng.integers(1, 4, len(accounts))
    attempts[count:] = rng.integers(200, 300, len(accounts) - count)
    times = 1_767_600_000 + seed * 86_400 + 5 * np.arange(len(accounts))
    columns = {"time": times, "account": accounts, "attempts": attempts}
    seconds = np.where(attempts < 200, rng.uniform(5, 60, len(accounts)), 1.0)
    pl.DataFrame(columns | {"seconds": seconds}).write_csv(path)
    return path


@pytest.fixture
def registered_type():
    event_types.EVENT_TYPES.insert(0, LoginEventType)
    yield
    event_types.EVENT_TYPES.remove(LoginEventType)


def test_learn_save_load_scan_label_and_watch(registered_type, cli, tmp_path):
    model, baseline = tmp_path / "model", write_logins(tmp_path / "0.csv", 2000, seed=0)
    assert "2,000 logins" in cli("learn", model, baseline, "--false-alarm-rate", 0.005).ok().out

    attack_log = write_logins(tmp_path / "1.csv", 100, seed=1, attacker="mallory")
    Detector.load(model).save(tmp_path / "copy")
    verdicts = Detector.load(tmp_path / "copy").score(attack_log)["verdict"]
    assert verdicts[100:].to_list() == ["unknown"] * 25
    assert (verdicts[:100] == "normal").sum() >= 97

    events = map(json.loads, cli("scan", model, attack_log).ok().out.splitlines())
    counts = {event["finding_info"]["title"]: event["count"] for event in events}
    assert counts["unknown: account mallory"] == 25
    group = json.loads(cli("review", model, "--json").ok().out)[0]
    assert group["description"] == "25 logins by mallory"
    cli("label", model, group["id"], "guessing").ok()
    cli("suppress", model, "account=ada").ok()

    live_log, delivered = write_logins(tmp_path / "2.csv", 100, seed=2, attacker="eve"), []
    timeout = threading.Timer(60, delivered.append, [None])
    timeout.start()
    watch_logs(model, [os.fspath(live_log)], delivered.extend, should_stop=lambda: bool(delivered))
    timeout.cancel()
    results = [(finding.kind, finding.verdict, finding.entity) for finding in delivered]
    assert ("logins", "guessing", {"account": "eve"}) in results
    status = json.loads(cli("status", model, "--json").ok().out)
    assert (status["kind"], status["items_scored"]) == ("logins", 250)
    assert status["findings"]["labelled"] == 1
