"""The command-line interface.

This module imports little, so that the SIGINT handler is installed before any slow import.
"""

import atexit
import errno
import gc
import os
import sys

from keenwatch.cli import interrupts
from keenwatch.errors import KeenwatchError, OutputError


def main() -> None:
    """Run a command. Ctrl-C and a closed pipe end it silently, any other error with one line."""
    try:
        interrupts.install_handler()
        status = _run_command()
    except BrokenPipeError:
        _discard_output(1, 2)
        status = 1
    finally:
        if interrupts.finish_handling():  # Libraries wrap KeyboardInterrupt in other exceptions.
            sys.exit(130)
    sys.exit(status)


def _run_command() -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The executor already uses every core.
    gc.set_threshold(20_000)  # Imports allocate many objects and no garbage.
    atexit.register(gc.freeze)  # A final collection would only delay the exit.
    if sys.stderr is None:  # `print` would otherwise send log messages to standard output.
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    from keenwatch.cli.app import run_app
    from keenwatch.cli.log import log_error, log_to_stderr

    with log_to_stderr():
        try:
            if sys.stdout is None:
                raise OutputError("the output cannot be written: standard output is closed")
            status = run_app()
            sys.stdout.flush()
            return status
        except KeenwatchError as error:
            log_error(error)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            _discard_output(sys.stdout.fileno())
            target = error.filename or "the output"
            log_error(OutputError(f"{target} cannot be written: {error.strerror}"))
    return 1


def _discard_output(*descriptors: int) -> None:
    """Redirect to /dev/null, because Python retries buffered writes at exit."""
    for descriptor in descriptors:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
