"""Arguments and options that several commands share."""

from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from keenwatch.cli.log import suppress_dask_logs


def define_option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    """Define an option with a value. Commands check paths themselves, for exit status 1."""
    return typer.Option(*names, metavar=metavar, help=help, readable=False, **settings)


def define_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, readable=False)


Model = Annotated[Path, define_argument("MODEL", "The model directory.")]
Paths = Annotated[
    list[str], define_argument("PATH", "Log files, directories, or - for standard input.")
]
Format = Annotated[str | None, define_option("NAME", "The log format. Detected by default.")]
Rate = Annotated[float | None, define_option("R", "The false-alarm rate for this run only.")]
SavedRate = Annotated[
    float | None, define_option("R", "Save R as the fraction of normal items that may alert.")
]
Label = Annotated[str | None, define_option("NAME", "Override the label of every item.")]
LabelMap = Annotated[str | None, define_option("FILE", "Two columns: a label and its replacement.")]
Output = Annotated[Path | None, define_option("FILE", "Append OCSF JSON lines to this file.")]
Scheduler = Annotated[str | None, define_option("ADDRESS", "Run on this Dask scheduler's cluster.")]
LocalNetworks = Annotated[
    str | None,
    define_option("CIDR,...", "The site's public networks. By default they are inferred."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def split_networks(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


def connect_cluster(address: str | None) -> AbstractContextManager[Executor | None]:
    """Connect to the cluster that `--scheduler` names, if any."""
    if address is None:
        return nullcontext()
    from keenwatch.cluster import Cluster

    suppress_dask_logs()
    return Cluster(address)
