import shutil
import time
from itertools import count

import pytest
from support.events import parse_events, select_entity_events
from support.site_log import SiteLog, make_times

from keenwatch.operations.watch import watcher
from keenwatch.store import totals
from keenwatch.store.directory import ModelDirectory

TIMEOUT_SECONDS = 60


@pytest.fixture
def hunt(cli, tmp_path):
    """Return the events of a hunt through a `SiteLog` or a path, the most suspicious first."""
    numbers = count()

    def run_hunt(log, *arguments):
        if isinstance(log, SiteLog):
            log = log.write_zeek(tmp_path / f"hunted-{next(numbers)}")
        return parse_events(cli("hunt", log, *arguments))

    return run_hunt


@pytest.fixture(scope="session")
def scan_entities(cli):
    """Return the events of a scan that are about host pairs and DNS domains."""
    return lambda *arguments: select_entity_events(parse_events(cli("scan", *arguments)))


@pytest.fixture(scope="session")
def first_day(tmp_path_factory, cli):
    """A directory with `logs` that hold a beacon to port 4444, and a `model` learned from them."""
    directory = tmp_path_factory.mktemp("first_day")
    log = SiteLog().add_browsing().add_connections(make_times(200, 300, 0.1), port=4444)
    cli("learn", directory / "model", log.write_zeek(directory / "logs")).ok()
    return directory


@pytest.fixture
def model(first_day, tmp_path):
    return shutil.copytree(first_day / "model", tmp_path / "model")


@pytest.fixture
def run_watch(monkeypatch):
    """Watch a directory until `goal`: a condition, or the model's total of scored items."""
    for name in ("POLL_SECONDS", "REFRESH_SECONDS", "URGENT_COMMIT_SECONDS", "IDLE_COMMIT_SECONDS"):
        monkeypatch.setattr(watcher, name, 0.01)

    def watch_until(model, logs, goal):
        deadline = time.monotonic() + TIMEOUT_SECONDS

        def should_stop():
            with ModelDirectory(model).open_transaction() as db:
                scored_count = totals.get_counters(db).get("items_scored", 0)
            assert time.monotonic() < deadline, f"timeout with {scored_count} items scored"
            return goal() if callable(goal) else scored_count >= goal

        output = model.with_suffix(".json")
        watcher.watch_logs(model, [str(logs)], output, should_stop=should_stop)
        return output.read_text()

    return watch_until
