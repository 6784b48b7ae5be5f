"""Models and commands for fault injection, and the invariants that must hold after a fault."""

import json
import shutil
import signal
import sqlite3
import tarfile
from collections import Counter
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
from faults import injection

from keenwatch import Detector
from keenwatch.errors import ModelError, OutputError
from keenwatch.samples import flows
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.migrations import FORMAT

FORMAT_1_ARCHIVE = Path(__file__).parents[1] / "released" / "scenarios-1.tar.xz"

#: These depend on the wall clock, or on the number of commits that `watch` made.
_VOLATILE_COLUMNS = {"time", "updated", "sent", "changes"}
_VOLATILE_WATCH_COLUMNS = {"health", "value"}
#: The id of a health finding depends on the wall clock.
_ROW_FILTERS = {
    "findings": "kind != 'health'",
    "outbox": "id NOT IN (SELECT id FROM findings WHERE kind = 'health')",
}
_COLUMNS_QUERY = """
    SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'
"""
_WATCH_INVARIANTS = ("scores", "versions.", "state.", "labels.", "covered.", "suppressions.fields")


class Site:
    """For each named command: its initial model, and the state before and after a clean run."""

    def __init__(self, directory, model_name, test_log):
        self.directory = directory.resolve()
        self.model, self.output = self.directory / model_name, self.directory / "findings.json"
        self.test_log = self.directory / test_log
        self.commands, self.before, self.after, self._write_calls = {}, {}, {}, {}

    def run_command(self, name):
        with chdir(self.directory):
            return injection.run_command(*self.commands[name])

    def record_command(self, name, verb, *arguments):
        """Run a command without faults, and keep its initial model and expected states."""
        if self.model.exists():
            shutil.copytree(self.model, self.directory / name)
        self.commands[name] = [verb, self.model, *arguments]
        self.before[name] = self.read_state(name)
        self.run_command(name).ok()
        self.after[name] = self.read_state(name)
        assert self.after[name] != self.before[name]
        if verb == "watch":
            self.expected_output = self.read_output()
            assert self.expected_output

    def reset_model(self, name):
        shutil.rmtree(self.model, ignore_errors=True)
        self.output.unlink(missing_ok=True)
        if (self.directory / name).exists():
            shutil.copytree(self.directory / name, self.model)

    def write_log(self, name, day, attacks=None):
        log = flows.simulate(300, attacks=attacks, start=flows.START + day * 86_400, seed=day)
        flows.write_log(log, self.directory / name)
        return self.directory / name

    def read_state(self, name):
        """Return the scores and each column's values, in the current format. None if no model."""
        directory = ModelDirectory(self.model)
        if not directory.has_model():
            return None
        state = {"scores": Detector.load(self.model).score(self.test_log)["score"].to_list()}
        assert not versions.find_corrupt_versions(directory)
        ignored = _VOLATILE_COLUMNS | (_VOLATILE_WATCH_COLUMNS if name == "watch" else set())
        with directory.open_transaction() as db:
            for table, column in db.execute(_COLUMNS_QUERY).fetchall():
                if column not in ignored:
                    query = f"SELECT {column} FROM {table} WHERE {_ROW_FILTERS.get(table, 1)}"
                    state[f"{table}.{column}"] = Counter(db.execute(query))
        return state

    def read_output(self):
        """Return the count and message of each finding's last line."""
        return {
            event["finding_info"]["uid"]: (event["count"], event["message"])
            for event in map(json.loads, self.output.read_text().splitlines())
            if event["unmapped"]["kind"] != "health"
        }

    def list_write_calls(self, name):
        if name not in self._write_calls:
            result, strace_output = self._trace_command(name, [])
            assert result.ok() and self.read_state(name) == self.after[name]
            self._write_calls[name] = injection.parse_write_calls(strace_output)
        return self._write_calls[name]

    def inject_fault(self, fork_server, name, write_call, fault):
        """Run a command with a fault, and return its result."""
        options = write_call.build_strace_options(fault)
        if fault == injection.KILL:
            result, _ = self._trace_command(name, options, fork_server)
            assert result.status == -signal.SIGKILL, result.err
            return result
        result, strace_output = self._trace_command(name, options)
        assert "(INJECTED)" in strace_output
        if result.status:
            assert result.status == 1 and isinstance(result.error, ModelError | OutputError)
            assert result.error.file in (str(self.model), str(self.output))
            assert result.err.endswith(f"keenwatch: {result.error}\n")
        assert "Traceback" not in result.err and result.err.count("keenwatch: ") <= 1
        return result

    def assert_recovery(self, name, result):
        """Check the model, then retry the command. Return "before", "between" or "after"."""
        state, before, after = self.read_state(name), self.before[name], self.after[name]
        outcome = "before" if state == before else "after" if state == after else "between"
        assert result.status or outcome == "after", "the command reported a false success"
        if outcome == "between":
            changed = [key for key in before if state[key] != before[key]]
            assert name == "watch", changed
            assert not [key for key in changed if key.startswith(_WATCH_INVARIANTS)]

        if outcome != "after" or name not in ("budget", "suppress"):  # They are not idempotent.
            retry = self.run_command(name)
            assert retry.status == 0 or (outcome == "after" and "label" in name), retry.err
            assert self.read_state(name) == after
        assert name != "watch" or self.read_output() == self.expected_output
        return outcome

    def _trace_command(self, name, options, fork_server=None):
        self.reset_model(name)
        entries = ["keenwatch.db", "keenwatch.db-journal", "watch.lock", "versions"]
        paths = [self.output, self.model, *(self.model / entry for entry in entries)]
        paths += map(ModelDirectory(self.model).get_version_path, range(1, 9))
        arguments = self.directory, self.commands[name], paths, options
        if fork_server:
            return fork_server.submit(injection.trace_forked, *arguments).result()
        return injection.trace_in_process(*arguments)


def create_site(directory):
    """Each command starts from the model that the previous one left."""
    site = Site(directory, "model", "first.log")
    (site.directory / "logs").mkdir()
    site.write_log("logs/conn.1.log", 2, {"password-guessing": 30})
    site.write_log("logs/conn.log", 3, {"exfiltration": 20})
    first_log = site.write_log("first.log", 0)
    site.record_command("first learn", "learn", first_log, "--false-alarm-rate", 0.005)
    site.record_command("learn", "learn", site.write_log("second.log", 1))
    site.record_command("watch", "watch", site.directory / "logs", "--output", site.output)
    groups = json.loads(injection.run_command("review", site.model, "--json").ok().out)
    site.group_ids = [group["id"] for group in groups]
    site.record_command("label", "label", site.group_ids[0], "attack")
    site.record_command("unlabel", "unlabel", site.group_ids[0])
    site.record_command("rollback", "rollback", 1)
    return site


def create_format_1_site(directory):
    """Each command is the first write to the released model, whose log has grown since."""
    with tarfile.open(FORMAT_1_ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    site = Site(directory, "flows", "flows-test.log")
    with (directory / "flows-live.log").open("ab") as live_log:
        live_log.write((directory / "flows-live.rest").read_bytes())
    site.released_rows = dump_database(site.model)
    for verb, *arguments in (
        ["budget", "--false-alarm-rate", 0.05],  # It commits a version, as `learn` does.
        ["scan", "flows-live.log"],
        ["suppress", "dst_port=22"],
        ["watch", "flows-live.log", "--output", site.output],
    ):
        site.record_command(verb, verb, *arguments)
        assert ModelDirectory(site.model).read_format() == FORMAT
        site.reset_model(verb)

    expected = json.loads((directory / "flows-expected.json").read_text())
    np.testing.assert_allclose(site.before["budget"]["scores"], expected["scores"], atol=1e-4)
    counts = {uid: count for uid, (count, _) in site.expected_output.items()}
    assert counts == {uid: finding[0] for uid, finding in expected["watch_findings"].items()}
    return site


def dump_database(model):
    with closing(sqlite3.connect(model / "keenwatch.db")) as db:
        return list(db.iterdump())
