"""`keenwatch reproduce`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from keenwatch.cli.log import log_notes
from keenwatch.cli.options import define_argument, define_option
from keenwatch.cli.terminal import print_lines, print_table
from keenwatch.errors import InvalidArgumentError


def reproduce_experiment(
    experiment: Annotated[
        Literal["boolean", "hybrid"], define_argument("EXPERIMENT", "The paper to reproduce.")
    ],
    data: Annotated[
        Path | None, define_option("DIR", "The directory that contains kdd99/ or unm/sendmail/.")
    ] = None,
    output: Annotated[
        Path | None, define_option("DIR", "The output directory, by default results/EXPERIMENT.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Run the full protocol instead of the quick one.")
    ] = False,
) -> None:
    """Rerun a paper's experiments, and write their tables and plots."""
    from keenwatch.experiments import boolean, hybrid
    from keenwatch.experiments.output import format_cell
    from keenwatch.experiments.workers import WorkerPool

    output = output or Path("results", experiment)
    try:
        if experiment == "hybrid":
            caption = "Rates on the test records after the last block, at a budget of 1%:"
            table = hybrid.run(data, output, full=full, progress=log_notes)
        else:
            caption = "Area under the ROC curve on test data, after each block:"
            with WorkerPool() as executor:
                table = boolean.run(data, output, full=full, executor=executor, progress=log_notes)
    except OSError as error:  # --data cannot be read, or --output cannot be written.
        raise InvalidArgumentError(error.strerror or str(error), error.filename) from error
    print_lines(caption, "")
    rows = [list(map(format_cell, row)) for row in table.rows()]
    print_table(table.columns, rows, numeric=range(2, table.width))
    print_lines("", f"The tables and plots are in {output}")
    if not full:
        log_notes("This was the quick protocol. For results to cite, add --full.")
