"""Fixtures for the tests of findings and of triage."""

import json
import shutil

import pytest

from keenwatch.samples import flows, traces

FALSE_ALARM_RATE = 0.0005


@pytest.fixture(scope="session")
def simulate_day():
    """Simulated flows of a given day, with a label column that is never written."""

    def simulate(day_index, size=2000, **attacks):
        attacks = {name.replace("_", "-"): count for name, count in attacks.items()}
        start = flows.START + day_index * 86_400
        return flows.simulate(size, attacks=attacks, start=start, seed=day_index)

    return simulate


@pytest.fixture
def write_log(tmp_path):
    def write(log, name="conn.log"):
        flows.write_log(log, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def trained_models(tmp_path_factory, cli, simulate_day):
    directory = tmp_path_factory.mktemp("learned")
    flows.write_log(simulate_day(0, 12_000), directory / "conn.log")
    cli(
        "learn",
        directory / "office",
        directory / "conn.log",
        "--false-alarm-rate",
        FALSE_ALARM_RATE,
    ).ok()
    cli("learn", directory / "spool", traces.NORMAL, "--false-alarm-rate", 0.01).ok()
    return directory


@pytest.fixture
def flow_model(trained_models, tmp_path):
    """A model of flows that a test may change."""
    return shutil.copytree(trained_models / "office", tmp_path / "office")


@pytest.fixture
def trace_model(trained_models, tmp_path):
    """A model of traces that a test may change."""
    return shutil.copytree(trained_models / "spool", tmp_path / "spool")


@pytest.fixture(scope="session")
def run_scan(cli):
    """The OCSF events of a scan, the largest first. `kind` selects those of one event type."""

    def run(*arguments, kind=None):
        events = map(json.loads, cli("scan", *arguments).ok().out.splitlines())
        events = (event for event in events if kind in (None, event["unmapped"]["kind"]))
        return sorted(events, key=lambda event: -event["count"])

    return run


@pytest.fixture(scope="session")
def get_status(cli):
    return lambda model: json.loads(cli("status", model, "--json").ok().out)
