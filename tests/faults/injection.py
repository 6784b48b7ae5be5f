"""Runs a command while strace injects SIGKILL or ENOSPC at a chosen system call.

A process to be killed is forked from a server that has imported the libraries and loaded the
kernels, but has not started Polars' threads, which a fork would lose. A fault therefore costs
little more than the command's own work.
"""

import ctypes
import gc
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, closing, contextmanager
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from numba.core.dispatcher import Dispatcher

KILL, FULL_DISK = "kill", "full disk"
ALLOCATING_CALLS = ("mkdir", "mkdirat", "write", "pwrite64", "fsync", "fdatasync")
OTHER_CALLS = ("openat", "chmod", "fchmod", "fchmodat", "ftruncate", "unlink", "unlinkat")
COMMAND_TIMEOUT_SECONDS = 60

_PRELOADED_MODULES = (
    *("polars", "sklearn.ensemble", "safetensors.numpy", "rich.table"),
    *("keenwatch.cli.app", "support.commands"),
)
_WATCH_INTERVALS = (
    *("POLL_SECONDS", "REFRESH_SECONDS", "URGENT_COMMIT_SECONDS", "IDLE_COMMIT_SECONDS"),
)
_PR_SET_PTRACER = 0x59616D61


class WriteCall(NamedTuple):
    name: str
    preceding_counts: Counter[str]  # By the name of the system call.

    def build_strace_options(self, fault):
        """A full disk stays full for all later calls."""
        effect = "signal=KILL" if fault == KILL else "error=ENOSPC"
        when = {self.name: str(self.preceding_counts[self.name] + 1)}
        if fault == FULL_DISK:
            when |= {call: f"{self.preceding_counts[call] + 1}+" for call in ALLOCATING_CALLS}
        return [f"--inject=?{call}:{effect}:when={index}" for call, index in when.items()]


def parse_write_calls(strace_output):
    write_calls, counts = [], Counter()
    for name, arguments in re.findall(r"^(\w+)\((.*)", strace_output, re.MULTILINE):
        if name != "openat" or "O_CREAT" in arguments:
            write_calls.append(WriteCall(name, counts.copy()))
        counts[name] += 1
    return write_calls


def run_command(*arguments):
    """Run in this process. `watch` reads the existing input, commits each batch, and exits."""
    from support.commands import run_in_process

    from keenwatch.operations.watch import watcher

    has_ended = mock.PropertyMock(side_effect=chain([False], repeat(True)))
    with (
        mock.patch.multiple(watcher, **dict.fromkeys(_WATCH_INTERVALS, 0)),
        mock.patch.object(watcher.Tailer, "has_ended", has_ended),
    ):
        return run_in_process(*arguments)


@contextmanager
def start_fork_server():
    """Yield an executor for `trace_forked` and `run_concurrently`, with this process's kernels."""
    kernels = {
        (module_name, name): value.signatures
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("keenwatch.")
        for name, value in vars(module).items()
        if isinstance(value, Dispatcher) and value.__module__ == module_name
    }
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        ProcessPoolExecutor(1, spawn, _preload_modules, (kernels, cache_directory)) as executor,
    ):
        yield executor


def trace_in_process(directory, arguments, paths, options):
    """Run a command in `directory`. Return its result, and strace's list of calls on `paths`."""
    _allow_tracer(os.getpid())
    with chdir(directory):
        return _attach_strace(os.getpid(), lambda: run_command(*arguments), paths, options)


def trace_forked(directory, arguments, paths, options):
    """Like `trace_in_process`, but in a child process, which may be killed."""
    with chdir(directory), closing(_ForkedCommand(arguments)) as child:
        return _attach_strace(child.pid, lambda: child.start().wait(), paths, options)


def run_concurrently(*commands):
    """Start the commands at once, each in a process of its own, and return their results."""
    children = [_ForkedCommand(arguments) for arguments in commands]
    for child in children:
        child.start()
    return [child.wait() for child in children]


def _attach_strace(pid, run, paths, options):
    calls = ",".join(f"?{call}" for call in ALLOCATING_CALLS + OTHER_CALLS)
    options = [f"--trace={calls}", *options, *(f"--trace-path={path}" for path in paths)]
    with tempfile.NamedTemporaryFile("r") as output:
        command = ["strace", "-I2", "-o", output.name, "-p", str(pid), *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
            try:
                if not any("attached" in line for line in strace.stderr):
                    raise RuntimeError(f"strace could not attach: {command}")
                result = run()
            finally:
                strace.terminate()
        return result, output.read()


def _allow_tracer(ancestor_pid):
    """Under Yama, a process must name the ancestor of those that may trace it."""
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ancestor_pid, 0, 0, 0)


class _ForkedCommand:
    """A child process that runs its command once `start` is called."""

    def __init__(self, arguments):
        from support.commands import Result

        self._connection, child_connection = multiprocessing.Pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._connection.close()
                signal.alarm(COMMAND_TIMEOUT_SECONDS)
                _allow_tracer(os.getppid())
                child_connection.send("ready")
                child_connection.recv()
                child_connection.send(run_command(*arguments))
            except BaseException:  # noqa: BLE001  The parent process reports it.
                child_connection.send(Result(os.EX_SOFTWARE, "", traceback.format_exc()))
            finally:
                os._exit(0)
        child_connection.close()
        self._connection.recv()

    def close(self):
        self._connection.close()

    def start(self):
        self._connection.send("start")
        return self

    def wait(self):
        """Return the result, whose status is negative after a signal."""
        from support.commands import Result

        try:
            result = self._connection.recv()
        except (EOFError, ConnectionResetError):
            result = None
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return result or Result(status, "", "")


def _preload_modules(kernels, cache_directory):
    for module_name in _PRELOADED_MODULES:
        import_module(module_name)
    for (module_name, name), signatures in kernels.items():
        for signature in signatures:
            getattr(import_module(module_name), name).compile(signature)
    if "polars-0\n" in (name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        raise RuntimeError("an import has started Polars' threads")
    sys.dont_write_bytecode, sys.pycache_prefix = False, cache_directory
    gc.freeze()
