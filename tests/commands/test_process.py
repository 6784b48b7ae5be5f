"""Start-up, help, logging and termination of the command."""

import errno
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import keenwatch
from keenwatch.cli import log as cli_log
from keenwatch.cli import terminal
from keenwatch.cli.app import COMMANDS
from keenwatch.errors import InvalidArgumentError, OutputError


def test_help_and_version(cli):
    assert "rollback" in cli().ok().out
    assert cli("--version").ok().out.startswith("keenwatch 0.")
    result = cli("lean")
    result.assert_error(InvalidArgumentError)
    assert result.status == 2


@pytest.mark.parametrize("command_path", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_shows_flags_without_a_value(cli, command_path):
    output = cli(*command_path, "--help").ok().out
    assert "--help" in output and "<bool>" not in output


def test_help_imports_no_numerical_library(installed):
    imports = installed("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).ok().err
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules and not modules & {"numpy", "polars", "matplotlib", "flask"}


def test_library_log_messages_are_escaped_lines_on_stderr(capsys):
    logger = logging.getLogger("keenwatch.readers")
    with cli_log.log_to_stderr():
        logger.debug("hidden")
        logger.info("100%s\n\x1b[2J")
    logger.info("after the command")
    assert capsys.readouterr() == ("", "100%s\\n\\x1b[2J\n")


def test_only_dask_loggers_are_suppressed():
    script = """
import logging
from keenwatch.cli.log import suppress_dask_logs
suppress_dask_logs()
for name in ("distributed.client", "distributed.new", "tornado.application", "keenwatch"):
    logging.getLogger(name).critical(name)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b"keenwatch\n"
    )


def test_an_error_is_attached_to_its_log_record(cli, tmp_path):
    output = tmp_path / "missing" / "report.html"
    (tmp_path / "log").write_text("a,b\n1,2\n")
    result = cli("evaluate", tmp_path, tmp_path / "log", "--report", output)
    assert result.err == f"keenwatch: {result.assert_error(OutputError)}\n"
    with pytest.raises(AssertionError):
        result.assert_error(InvalidArgumentError)


def test_a_closed_pipe_ends_quietly(installed, model, log):
    reader, writer = os.pipe()
    os.close(reader)
    assert installed("score", model, log, stdout=writer) == (1, "", "")
    assert installed("history", model, stdout=writer) == (1, "", "")
    os.close(writer)


def test_a_closed_standard_stream_does_not_crash(installed, model, log, snapshot):
    def run_with_closed(descriptor, *arguments):
        return installed(*arguments, preexec_fn=lambda: os.close(descriptor))

    before = snapshot(model)
    assert run_with_closed(0, "learn", model, "-").assert_error_line().startswith("keenwatch: -: ")
    assert "standard output" in run_with_closed(1, "learn", model, log).assert_error_line()
    assert snapshot(model) == before
    assert run_with_closed(2, "score", model, "missing.log") == (1, "", "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_line(installed, model, log):
    with Path("/dev/full").open("w") as full:
        for arguments in (["score", model, log], ["--help"]):
            message = installed(*arguments, stdout=full).assert_error_line()
            assert os.strerror(errno.ENOSPC) in message


def test_ctrl_c_while_waiting_for_input_is_quiet_and_leaves_nothing(command, log):
    with subprocess.Popen(
        [command, "learn", "new-model", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(log.read_bytes() * 3)  # Exceeds the pipe buffer, so reading has begun.
        process.stdin.flush()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
        assert process.stderr.read() == b""
    assert not Path("new-model").exists()


def test_slow_work_reports_its_latest_progress(monkeypatch):
    lines, written = [], threading.Event()
    monkeypatch.setattr(terminal, "PROGRESS_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(terminal, "log_notes", lambda line: (lines.append(line), written.set()))
    with terminal.show_progress() as report:
        report("Reading")
        assert written.wait(20)
    assert lines == ["Reading"]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("dashes", [["--"], []])
def test_record_forwards_options_output_and_status(installed, tmp_path, dashes):
    trace = tmp_path / "trace"
    script = ["sh", "-c", 'echo "$0"; exit 3', "--help"]
    assert installed("record", "-o", trace, *dashes, *script) == (3, "--help\n", "")
    (batch,) = keenwatch.read(trace)
    assert "write" in batch.rows["calls"][0]


def test_record_needs_a_file_and_a_command(cli, tmp_path):
    assert "--output" in cli("record", "--", "true").assert_error(InvalidArgumentError).message
    error = cli("record", "-o", tmp_path / "trace").assert_error(InvalidArgumentError)
    assert "COMMAND" in error.message
