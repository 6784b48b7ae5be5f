import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from keenwatch.errors import DependencyError, InvalidArgumentError, OutputError
from keenwatch.operations.record import record_trace
from keenwatch.readers import read

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

RECORD_SCRIPT = """
import pathlib, sys
from keenwatch.operations.record import record_trace
sys.exit(record_trace(sys.argv[2:], pathlib.Path(sys.argv[1])))
"""
WAIT_FOR_SIGNAL_SCRIPT = """
import signal, sys
expected = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, expected)
print("ready", flush=True)
number = signal.sigwait(expected)
sys.exit(99 if signal.sigtimedwait(expected, 0.3) else number)
"""


def build_command(output, *command):
    return [sys.executable, "-c", RECORD_SCRIPT, str(output), *command]


def read_items(path):
    return pl.concat(batch.rows for batch in read(path))


def test_a_recording_is_private_and_has_no_arguments_or_payloads(tmp_path):
    log = tmp_path / "log"
    log.touch()
    log.chmod(0o644)
    assert (
        record_trace(["/bin/sh", "-c", f"/bin/echo secret > {tmp_path}/output; exit 7"], log) == 7
    )
    assert log.stat().st_mode & 0o777 == 0o600
    strings = set(log.read_text().split('"')[1::2])
    assert strings >= {"/bin/sh", "/bin/echo", f"{tmp_path}/output"}
    assert all(string.startswith("/") for string in strings)
    assert "secret" not in log.read_text()
    assert ("/bin/echo", "/bin/sh") in read_items(log).select("program", "parent").rows()


def test_a_killed_program_has_the_shells_status(tmp_path):
    assert record_trace(["sh", "-c", "kill -KILL $$"], tmp_path / "log") == 128 + signal.SIGKILL


@pytest.mark.parametrize("name", ["|touch ran", "!touch ran", "-"])
def test_any_output_name_is_a_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert record_trace(["true"], Path(name)) == 0
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert len(read_items(tmp_path / name)) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_once(tmp_path, number):
    command = build_command(tmp_path / "log", sys.executable, "-c", WAIT_FOR_SIGNAL_SCRIPT)
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(20) == number
    assert read_items(tmp_path / "log")["calls"][-1][-1] == "exit_group"


def test_ctrl_c_at_a_terminal_reaches_the_program_once(tmp_path):
    keyboard, terminal = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        *build_command(tmp_path / "log", sys.executable, "-c", WAIT_FOR_SIGNAL_SCRIPT),
    ]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(20) == signal.SIGINT
    os.close(keyboard)
    os.close(terminal)


def test_a_signal_reaches_a_daemon_whose_parent_has_exited(tmp_path):
    daemon = "import os, time\nfirst = os.getpid()\nif os.fork(): os._exit(0)\n"
    daemon += "while os.getppid() == first: time.sleep(0.01)\n"
    command = build_command(tmp_path / "log", sys.executable, "-c", daemon + WAIT_FOR_SIGNAL_SCRIPT)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(20) == 0
    assert (tmp_path / "log").read_text().endswith("+++ exited with 15 +++\n")


@pytest.mark.parametrize(
    ("command", "output", "error_class", "file"),
    [
        ([], "log", InvalidArgumentError, None),
        (["no-such-program"], "log", InvalidArgumentError, "no-such-program"),
        (["true"], "missing/log", OutputError, "missing/log"),
    ],
)
def test_bad_arguments_leave_no_file(tmp_path, monkeypatch, command, output, error_class, file):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error_class) as raised:
        record_trace(command, Path(output))
    assert raised.value.file == file
    assert list(tmp_path.iterdir()) == []


def test_a_missing_strace_is_a_dependency_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DependencyError):
        record_trace(["/bin/true"], tmp_path / "log")


def test_missing_ptrace_permission_is_a_dependency_error(tmp_path):
    """A process that is already traced may not be traced again."""
    outer = ["strace", "-f", "-e", "trace=none", "-o", os.devnull]
    process = subprocess.run(
        [*outer, *build_command(tmp_path / "log", "true")], capture_output=True
    )
    assert b"DependencyError" in process.stderr
    assert list(tmp_path.iterdir()) == []
