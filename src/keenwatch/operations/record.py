"""`record`: capture a program's system calls with strace."""

import os
import shutil
import signal
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from keenwatch.errors import DependencyError, InvalidArgumentError, OutputError
from keenwatch.readers.processes.calls import OPERATIONS

# strace reads nothing from the program's memory except paths and socket addresses. With `?`, a call
# that this architecture lacks is no error.
_DECODED_CALLS = ",".join(f"?{call}" for call in OPERATIONS)
STRACE_OPTIONS = ["-f", "-ttt", "-a", "0", "-e", f"raw=!{_DECODED_CALLS}"]
STRACE_OPTIONS += ["-e", "verbose=connect,bind,?openat2"]
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def record_trace(command: list[str], output: Path) -> int:
    """Run `command` until it and all its descendants have exited, and return its exit status.

    SIGTERM and SIGINT are forwarded to the program, so this must be called in the main thread.
    """
    strace = _find_strace()
    if not command:
        raise InvalidArgumentError("there is no command to record; give one after '--'")
    if shutil.which(command[0]) is None:
        raise InvalidArgumentError("no such command, or it is not executable", command[0])
    _create_private_file(output)

    received: list[int] = []
    handlers = {
        s: signal.signal(s, lambda signum, _: received.append(signum)) for s in _FORWARDED_SIGNALS
    }
    try:
        # The path is absolute because strace runs an output name that starts with | or !.
        tracer = subprocess.Popen(
            [strace, *STRACE_OPTIONS, "-o", output.absolute(), "--", *command]
        )
        while tracer.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                tracer.wait(0.1)
            if received and _send_to_tracees(received[0], tracer.pid):
                del received[0]
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)
    return tracer.returncode if tracer.returncode >= 0 else 128 - tracer.returncode


def _find_strace() -> str:
    strace = shutil.which("strace")
    if strace is None:
        raise DependencyError("recording needs strace, which is not installed or not on the PATH")
    probe = [strace, *STRACE_OPTIONS, "-o", os.devnull, "--", strace, "-V"]
    result = subprocess.run(probe, capture_output=True, stdin=subprocess.DEVNULL, text=True)
    if result.returncode != 0:
        reason = result.stderr.strip().rpartition("\n")[2]
        raise DependencyError(f"strace failed; it needs permission to use ptrace ({reason})")
    return strace


def _create_private_file(output: Path) -> None:
    try:
        with open(output, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode):
                if status.st_size:  # A recording cannot be regenerated.
                    raise OutputError("is not empty; remove it or choose another file", str(output))
                os.fchmod(file.fileno(), 0o600)
    except OSError as error:
        raise OutputError(f"cannot be written: {error.strerror}", str(output)) from None


def _send_to_tracees(signum: int, tracer_pid: int) -> bool:
    """Signal the traced processes that have no traced parent: the program, or its daemons.

    strace itself ignores these signals. Return False if the program has not started yet.
    """
    parent_pids = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # The process has ended.
            lines = path.read_text(errors="replace").split("\n")
            status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
            if status["TracerPid"] == str(tracer_pid) and status["Name"] != "strace":
                parent_pids[int(status["Pid"])] = int(status["PPid"])
    for pid, parent in parent_pids.items():
        with suppress(ProcessLookupError):
            delivered = signum == signal.SIGINT and os.getpgid(pid) == _get_foreground_group()
            if parent not in parent_pids and not delivered:
                os.kill(pid, signum)
    return bool(parent_pids)


def _get_foreground_group() -> int:
    """Return the process group that receives Ctrl-C directly from the terminal, or -1."""
    return int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[5])
