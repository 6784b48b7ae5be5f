import logging
import time
from pathlib import Path

import pytest

from keenwatch.operations.watch.watcher import watch_logs

TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()


@pytest.fixture
def watch_until(caplog, monkeypatch):
    """Watch `logs` until `condition(messages)`, and return the logged messages.

    Findings are written to `findings.json`.
    """

    def run(condition, **options):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        monkeypatch.setattr(logging.getLogger("keenwatch"), "handlers", [caplog.handler])
        caplog.set_level(logging.INFO, "keenwatch")
        caplog.clear()

        def should_stop():
            assert time.monotonic() < deadline, caplog.messages
            return condition(caplog.messages)

        paths = Path("model"), ["logs"], Path("findings.json")
        watch_logs(*paths, should_stop=should_stop, **options)
        return caplog.messages

    return run
