"""`keenwatch record`."""

from pathlib import Path
from typing import Annotated

import typer

from keenwatch.cli.options import define_argument, define_option


def record_program(
    command: Annotated[
        list[str], define_argument("COMMAND", "The program and its arguments, after --.")
    ],
    output: Annotated[Path, define_option("FILE", "The new trace file.", "--output", "-o")],
) -> None:
    """Record a program's system calls with strace. Exits with its status."""
    from keenwatch.operations.record import record_trace

    raise typer.Exit(record_trace(command, output))
