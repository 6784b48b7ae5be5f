import ipaddress

import polars as pl
import pytest

from keenwatch.errors import InvalidArgumentError
from keenwatch.samples.flows import ATTACKS, simulate, write_log

ALL_ATTACKS = dict.fromkeys(ATTACKS, 100)


def test_a_seed_repeats_and_another_differs():
    log = simulate(500, attacks=ALL_ATTACKS, seed=1)
    assert log.equals(simulate(500, attacks=ALL_ATTACKS, seed=1))
    assert not log.equals(simulate(500, attacks=ALL_ATTACKS, seed=2))


@pytest.mark.parametrize("flows", [1, 7, 3000])
def test_counts_and_times_are_as_asked(flows):
    log = simulate(flows, attacks=ALL_ATTACKS, start=1000.0, rate=2.0)
    assert dict(log["label"].value_counts().rows()) == ALL_ATTACKS | {"normal": flows}
    assert log["ts"].is_sorted()
    assert log["ts"].is_between(1000, 1000 + flows / 2).all()


def test_no_address_is_public():
    log = simulate(3000, attacks=ALL_ATTACKS)
    addresses = {*log["id.orig_h"], *log["id.resp_h"]}
    assert not any(ipaddress.ip_address(address).is_global for address in addresses)


def test_attacks_have_their_shapes():
    log = simulate(30_000, attacks=ALL_ATTACKS).partition_by("label", as_dict=True)
    assert log["port-scan",]["id.resp_p"].n_unique() == 100
    assert log["address-sweep",]["id.resp_h"].n_unique() == 100
    assert log["beacon",]["ts"].diff().drop_nulls().is_between(27, 33).all()
    assert log["flood",]["ts"].diff().sum() < 1
    assert log["exfiltration",]["orig_bytes"].median() > log["normal",]["orig_bytes"].max()
    ssh = log["normal",].filter(pl.col("service") == "ssh")["orig_bytes"]
    guess = log["password-guessing",]["orig_bytes"].median()
    assert ssh.quantile(0.1) < guess < ssh.quantile(0.9)


@pytest.mark.parametrize("labelled", [False, True])
def test_the_log_has_a_cell_for_each_field(tmp_path, labelled):
    write_log(simulate(200), tmp_path / "conn.log", labelled=labelled)
    lines = (tmp_path / "conn.log").read_text().splitlines()
    fields = next(line for line in lines if line.startswith("#fields")).split("\t")[1:]
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    assert ("label" in fields) == labelled
    assert len(rows) == 200
    assert all(len(row) == len(fields) and all(row) for row in rows)


def test_an_unknown_attack_is_refused():
    with pytest.raises(InvalidArgumentError) as caught:
        simulate(10, attacks={"worm": 1})
    assert caught.value.details == {"attack": "worm"}
