"""Commands that use one model at the same time."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations_with_replacement

import pytest
from faults.injection import run_concurrently
from msgspec.structs import replace
from support.synthetic import make_flows, train_detector

from keenwatch.detector.site import Site
from keenwatch.errors import ModelBusyError
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory

WRITERS = ("learn", "label", "rollback", "budget", "watch")


@pytest.mark.parametrize("pair", list(combinations_with_replacement(WRITERS, 2)), ids="-".join)
def test_concurrent_writers_lose_no_update(site, fork_server, cli, pair):
    site.reset_model("label")
    model, new_log = site.model, site.directory / "new.log"
    if not new_log.exists():
        site.write_log("new.log", 4), site.write_log("new-2.log", 5)
    commands = {
        "learn": [["learn", model, site.directory / name] for name in ("new.log", "new-2.log")],
        "label": [["label", model, group, "attack"] for group in site.group_ids],
        "rollback": [["rollback", model, 1]] * 2,
        "budget": [["budget", model, "--false-alarm-rate", rate] for rate in (0.01, 0.02)],
        "watch": [["watch", model, new_log]] * 2,
    }
    selected = [commands[name][index] for index, name in enumerate(pair)]
    for result in fork_server.submit(run_concurrently, *selected).result():
        assert result.status == 0 or (
            pair == ("watch", "watch") and isinstance(result.error, ModelBusyError)
        ), result.err

    status = json.loads(cli("status", model, "--json").ok().out)
    new_versions = versions.list_history(ModelDirectory(model))[2:]
    assert len(new_versions) == sum(name in ("learn", "label", "budget") for name in pair)
    assert status["items_scored"] == 650 + 300 * ("watch" in pair)
    if "rollback" in pair:  # Either it ran last, or it set the other command's parent.
        assert status["version"] == 1 or new_versions[0].parent == 1
        return
    assert [version.parent for version in new_versions] == list(range(2, 2 + len(new_versions)))
    assert status["blocks"] == 2 + pair.count("learn") + pair.count("label")
    assert (status["false_alarm_rate"] > 0.005) == ("budget" in pair)


def test_reads_are_consistent_while_versions_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "MAX_KEPT_VERSIONS", 1)
    directory, done = ModelDirectory(tmp_path / "model"), threading.Event()

    state = train_detector(make_flows(200, 0)).state

    def commit_version(number):
        with directory.lock_for_writing():
            versions.commit_version(
                directory, Site().with_detector(replace(state, seed=number)), ""
            )

    def read_versions():
        numbers = []
        while not (numbers and done.is_set()):
            site, number = versions.load_version(directory)
            loaded = site.primary
            assert (loaded.seed, loaded.label_counts) == (number, state.label_counts)
            numbers.append(number)
        return numbers

    commit_version(1)
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read_versions)
        try:
            for number in range(2, 31):
                commit_version(number)
        finally:
            done.set()
    assert reader.result() == sorted(reader.result())
    assert len(list(directory.get_version_path(1).parent.iterdir())) == 2
