"""SIGINT in an import or a finaliser, and closed pipes."""

import os
import signal
import subprocess
import sys

import pytest

# Raises SIGINT from a finaliser, at the first audit event whose argument has the given suffix.
INTERRUPTING_SCRIPT = """
import os, signal, sys

suffix, event_name = sys.argv.pop(1), sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)

class Interrupter:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def handle_event(event, arguments):
    global suffix
    if event == event_name and suffix and str(arguments[0]).endswith(suffix):
        suffix = None
        Interrupter()

sys.addaudithook(handle_event)
from keenwatch.cli import main
main()
"""


@pytest.mark.parametrize(
    "trigger",
    [("typer", "import"), ("numpy._core.multiarray", "import"), ("mode=rw", "sqlite3.connect")],
)
def test_sigint_in_an_import_or_a_finaliser_exits_silently(model, trigger):
    command = [sys.executable, "-c", INTERRUPTING_SCRIPT, *trigger, "score", model, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert (process.wait(120), process.stderr.read()) == (128 + signal.SIGINT, b"")


def test_a_closed_pipe_on_either_stream_exits_silently(installed):
    reader, writer = os.pipe()
    os.close(reader)
    assert installed("--help", stdout=writer) == (1, "", "")
    assert installed("lean", stderr=writer).status == 1
    os.close(writer)
