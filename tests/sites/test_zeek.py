"""A directory of simulated Zeek logs, learned daily without labels."""

import pytest

from keenwatch.readers import logs
from keenwatch.samples import flows

ATTACKS = dict.fromkeys(["port-scan", "address-sweep", "flood", "password-guessing", "beacon"], 100)


def simulate_day(number, **options):
    return flows.simulate(20_000, start=flows.START + number * 86_400, seed=number, **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory, cli):
    site = tmp_path_factory.mktemp("zeek")
    for number in range(2):
        directory = site / "logs" / f"2026-01-0{5 + number}"
        directory.mkdir(parents=True)
        flows.write_log(simulate_day(number), directory / "conn.log")
        learned = cli("learn", site / "model", site / "logs", "--false-alarm-rate", 0.005)
        assert "Learned 20,000 flows" in learned.ok().out
    return site / "model"


@pytest.fixture(scope="module")
def scored_day(model, cli):
    """A later day, with each flow's score and verdict."""
    log = simulate_day(2, attacks=ATTACKS)
    flows.write_log(log, model.with_name("conn.log"))
    return log.hstack(cli("score", model, model.with_name("conn.log")).rows())


@pytest.mark.parametrize("attack", ATTACKS)
def test_unlearned_attacks_are_flagged(scored_day, attack):
    """Most flows alert. An attack's first ones cannot, since they have no context yet."""
    assert (scored_day.filter(label=attack)["verdict"] == "unknown").mean() > 0.5


def test_normal_flows_stay_near_the_budget(scored_day):
    assert (scored_day.filter(label="normal")["verdict"] != "normal").mean() <= 0.01


def test_context_carries_across_files_and_batches(model, scored_day, cli, tmp_path, monkeypatch):
    middle = scored_day["label"].eq("password-guessing").arg_true()[50]
    flows.write_log(scored_day[:middle], tmp_path / "conn.9.log")
    flows.write_log(scored_day[middle:], tmp_path / "conn.10.log")
    monkeypatch.setattr(logs, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr("keenwatch.detector.batching.BATCH_COST", 50_000)
    split = cli("score", model, tmp_path).rows()
    assert split.select("item", "verdict").equals(scored_day.select("item", "verdict"))
    assert (split["score"] - scored_day["score"]).abs().max() < 1e-6

    without_context = cli("score", model, tmp_path / "conn.10.log").rows()
    assert without_context["score"][0] < split["score"][middle]
