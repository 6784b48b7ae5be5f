import shutil

import pytest

from keenwatch.samples import flows


@pytest.fixture(scope="session")
def write_zeek_log():
    """Write a simulated Zeek log of a given day, and return its path."""

    def write(path, day=0, flow_count=300, labelled=False, **options):
        log = flows.simulate(flow_count, start=flows.START + day * 86_400, seed=day, **options)
        flows.write_log(log, path, labelled=labelled)
        return path

    return write


@pytest.fixture(scope="session")
def first_day(tmp_path_factory, cli, write_zeek_log):
    directory = tmp_path_factory.mktemp("first-day")
    cli("learn", directory / "model", write_zeek_log(directory / "conn.log", flow_count=1000)).ok()
    return directory


@pytest.fixture
def model(first_day, tmp_path, monkeypatch):
    """A model of 1,000 Zeek flows that a test may change. Its parent is the working directory."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(first_day / "model", tmp_path / "model")


@pytest.fixture
def log(model, write_zeek_log):
    """300 flows that the model has not learned."""
    return write_zeek_log(model.with_name("new.log"), day=1)


@pytest.fixture(scope="session")
def snapshot():
    """Return the mode and content of each path in a directory."""

    def take_snapshot(directory):
        paths = [directory, *directory.rglob("*")]
        return {p: (p.lstat().st_mode, p.is_file() and p.read_bytes()) for p in paths}

    return take_snapshot
