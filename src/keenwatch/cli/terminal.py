"""Terminal output. Text from logs is escaped, and never interpreted as markup or control codes."""

import io
import json
import sys
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from keenwatch.cli.log import log_notes
from keenwatch.text import escape_unprintable

PROGRESS_INTERVAL_SECONDS = 3.0  # Between progress lines when standard error is not a terminal.


def write_stdout(text: str) -> None:
    """Write already escaped text to standard output, as UTF-8 in any locale."""
    remaining = memoryview(text.encode())
    while remaining:  # Under PYTHONUNBUFFERED a write can be partial.
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.flush()


def print_lines(*lines: str) -> None:
    write_stdout("".join(f"{escape_unprintable(line)}\n" for line in lines))


def print_json(value: object) -> None:
    write_stdout(json.dumps(value, indent=2) + "\n")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Container[int] = ()
) -> None:
    """Print a table. A blank `header` is omitted, and `numeric` columns are right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        title = Text(escape_unprintable(name))
        table.add_column(title, justify="right" if index in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    buffer, is_tty = io.StringIO(), sys.stdout.isatty()
    Console(file=buffer, force_terminal=is_tty, width=None if is_tty else 200).print(table)
    write_stdout("".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines()))


@contextmanager
def show_progress() -> Iterator[Callable[[str], None]]:
    """Yield a callback that reports progress on standard error.

    A terminal gets a spinner. Otherwise the latest message is logged every few seconds, so that a
    command that fails quickly prints only its error.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("Starting") as status:
            yield lambda message: status.update(Text(escape_unprintable(message)))
        return
    pending: list[str] = []
    finished = threading.Event()

    def log_periodically() -> None:
        while not finished.wait(PROGRESS_INTERVAL_SECONDS):
            if pending:
                log_notes(pending.pop())

    thread = threading.Thread(target=log_periodically)

    def report_progress(message: str) -> None:
        pending[:] = [message]
        if thread.ident is None:
            thread.start()

    try:
        yield report_progress
    finally:
        finished.set()
