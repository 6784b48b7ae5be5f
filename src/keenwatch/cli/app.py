"""The command registry. Commands import their dependencies lazily, which keeps `--help` fast."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from keenwatch.cli import demo, evaluate, hunt, learn, model, record, reproduce, scoring, triage
from keenwatch.cli.log import log_error
from keenwatch.cli.terminal import print_lines
from keenwatch.errors import InvalidArgumentError

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "hunt": hunt.hunt_logs,
    "learn": learn.learn_logs,
    "score": scoring.score_logs,
    "scan": scoring.scan_logs,
    "watch": scoring.watch_logs,
    "evaluate": evaluate.evaluate_logs,
    "review": triage.list_groups,
    "label": triage.label_group,
    "unlabel": triage.unlabel_group,
    "serve": triage.serve_console,
    "suppress": triage.suppress_alerts,
    "budget": model.configure_budget,
    "status": model.show_status,
    "history": model.show_history,
    "rollback": model.restore_version,
    "backup": model.create_backup,
    "reproduce": reproduce.reproduce_experiment,
    "record": record.record_program,
}

# Plain help, because Typer's Rich help shows flags as if they took a `<bool>` value.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, function in COMMANDS.items():
    # Options after a recorded program's name belong to that program, even without `--`.
    app.command(name, context_settings={"allow_interspersed_args": name != "record"})(function)


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print_lines(f"keenwatch {version('keenwatch')}")
        raise typer.Exit


@app.callback()
def prepare_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """An intrusion detector for system calls and network flows that keeps learning."""
    # Polars' SIGINT handler restarts interrupted system calls, so Ctrl-C would not end a pipe read.
    import polars  # noqa: F401

    signal.siginterrupt(signal.SIGINT, True)


def run_app() -> int:
    """Run the command in `sys.argv` and return its exit status."""
    try:
        return int(app(sys.argv[1:] or ["--help"], standalone_mode=False) or 0)
    except typer.TyperException as error:
        log_error(InvalidArgumentError(f"{error.format_message().removesuffix('.')}; see --help"))
        return 2
