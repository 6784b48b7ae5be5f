"""Logging for the command line: each message is one escaped line on standard error."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keenwatch.errors import KeenwatchError
from keenwatch.text import escape_unprintable

DASK_LOGGERS = ("dask", "distributed", "tornado", "asyncio")  # The last two run its event loop.

logger = logging.getLogger("keenwatch")


class _StderrHandler(logging.Handler):
    """Unlike `StreamHandler`, follows redirection of `sys.stderr` and propagates write errors."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_unprintable(record.getMessage()), file=sys.stderr, flush=True)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    handler, previous_level = _StderrHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def log_notes(*notes: str) -> None:
    for note in notes:
        logger.info(note)


def log_error(error: KeenwatchError) -> None:
    """Log the error that ends a command, and attach it to the record as `error`."""
    logger.error("keenwatch: %s", error, extra={"error": error})


def suppress_dask_logs() -> None:
    """A cluster failure is reported in one line. Dask would add tracebacks, even at exit."""
    with suppress(ImportError):  # `Cluster` reports a missing package.
        import distributed  # noqa: F401  The import installs Dask's handlers.
    for name in [*DASK_LOGGERS, *logging.root.manager.loggerDict]:
        if name.partition(".")[0] in DASK_LOGGERS:
            logging.getLogger(name).handlers = [logging.NullHandler()]
    warnings.filterwarnings("ignore", module="distributed")
