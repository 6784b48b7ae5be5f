"""Process events from strace's lines. Of the arguments, only a path, a peer or an id is kept."""

import polars as pl

from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN, Batch
from keenwatch.readers.format import Chunk, State
from keenwatch.readers.processes import calls
from keenwatch.readers.processes.resolution import EXIT, FORK, format_peer, resolve_events
from keenwatch.readers.traces import call_pairing
from keenwatch.readers.traces.names import CALL_NAMES, FORK_CALLS
from keenwatch.readers.traces.strace_lines import decode_escapes
from keenwatch.readers.traces.text import extract_groups, map_distinct

_STRING = r'(?:[^"\\]|\\.)'
_NAME = r"(?:[a-z_]+=)?"  # With -N.
_AT = rf"{_NAME}(?:AT_FDCWD|(?P<descriptor>-?[0-9]{{1,9}}))(?:<(?P<directory>[^>]*)>)?, "
_PATH = rf'(?:{_AT})?{_NAME}"(?P<path>{_STRING}+)"(?P<rest>[^"]*)'
_PLAIN_PATH = r'^[^"(]*\((?:AT_FDCWD, )?"(?P<path>[^"\\]+)"(?P<rest>[^"]*)$'
_SECOND_PATH = rf'^[^"]*"{_STRING}*"(?:\.\.\.)?, {_PATH}$'
_FIRST_PATH = rf'^[^"]*?[a-z2]\({_PATH}'
_PEER = (
    r'_port=htons\((?P<port>[0-9]{1,5})\), [^"]*"(?P<address>[0-9a-f.:]+|(?:\\x[0-9a-f]{2})+)"'
    rf'|sun_path=(?P<is_abstract>@?)"(?P<socket>{_STRING}+)"'
)
_RESULT = r"\) += (?:-1 (?P<error>E[A-Z0-9]+)|(?P<descriptor>[0-9]{1,9}))[^\"]*$"
_FAILED, _ABSENT = -1, -2  # A search for a file that does not exist touches nothing.
_ERROR_RESULTS = {"ENOENT": _ABSENT, "ENOTDIR": _ABSENT, "EINPROGRESS": 0}
_PAIRING_PREFIX = "event_"  # Of the tables of this module's own pairing.


def parse_events(rows: pl.DataFrame, chunk: Chunk, state: State) -> tuple[tuple[Batch, ...], State]:
    """`rows` are those of `parse_rows`, with a `process`."""
    call, result = pl.col("call"), pl.col("result")
    is_relevant = call.is_in([*calls.OPERATIONS, *FORK_CALLS]) | pl.col("ends")
    rows = _parse_arguments(rows.filter(is_relevant | pl.col("former_process").is_not_null()))
    names = ("unfinished", "pending")
    tables = {n: state.tables[key] for n in names if (key := _PAIRING_PREFIX + n) in state.tables}
    rows, pairing = call_pairing.pair_calls(rows, State(tables=tables), chunk.is_last)
    state = state.with_tables(**{_PAIRING_PREFIX + n: pairing.tables[n] for n in names})

    is_fork, operation = call.is_in(FORK_CALLS).fill_null(False), pl.col("operation")
    is_event = (
        pl.when(is_fork).then(result > 0).otherwise(call.is_not_null() & result.ne_missing(_ABSENT))
    )
    events = rows.filter(is_event | pl.col("ends")).select(
        *("line", "time", "directory", "directory_descriptor"),
        process=pl.when(is_fork).then(result).otherwise("process"),
        parent_process=pl.when(is_fork).then("process"),
        pid=pl.when(is_fork).then(result).otherwise("pid"),
        parent_pid=pl.when(is_fork, pl.col("pid") > 1).then("pid"),
        operation=pl.when(is_fork)
        .then(pl.lit(FORK))
        .when("ends")
        .then(pl.lit(EXIT))
        .otherwise(operation),
        object="path",
        failed=result < 0,
        opened_descriptor=pl.when("is_directory", result >= 0).then(result),
    )
    return resolve_events(CALL_NAMES, chunk.source, events, state)


def _parse_arguments(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace `text` with the operation, its object in `path`, and the call's result."""
    call, text, operation = pl.col("call"), pl.col("text"), pl.col("operation")
    is_entry = pl.col("phase") != call_pairing.EXIT
    rows = rows.with_columns(operation=calls.get_operation(call, pl.lit(False)))

    def select_text(condition: pl.Expr) -> pl.Series:
        return rows.select(pl.when(condition).then(text)).to_series()

    has_peer = operation.is_in([CONNECT, LISTEN])
    has_path = ~has_peer & ~operation.is_in([CHANGE_PRIVILEGE, EXECUTE])
    paths = extract_groups(select_text(is_entry & has_path), _PLAIN_PATH, _SECOND_PATH, _FIRST_PATH)
    peers = select_text(is_entry & has_peer).str.extract_groups(_PEER).struct.unnest()
    results = select_text(operation.is_not_null()).str.extract_groups(_RESULT).struct.unnest()
    address, socket, path, directory = (
        pl.lit(map_distinct(column, decode_escapes))
        for column in (peers["address"], peers["socket"], paths["path"], paths["directory"])
    )
    ids = select_text(is_entry & (operation == CHANGE_PRIVILEGE)).str.extract(
        r"id(?:32)?\(([^)<]*)"
    )
    identity = (
        pl.lit(ids)
        .str.extract_all("-?[0-9a-fx]*[0-9][0-9a-f]*")
        .list.get(call.replace_strict(calls.ID_CALLS, default=0), null_on_oob=True)
    )
    port, flags = pl.lit(peers["port"]), pl.lit(paths["rest"])
    error = pl.lit(
        results["error"].replace_strict(_ERROR_RESULTS, default=_FAILED, return_dtype=pl.Int64)
    )
    own_result = (
        pl.when(results["error"].is_not_null())
        .then(error)
        .otherwise(pl.lit(results["descriptor"]).cast(pl.Int64))
    )
    return rows.select(
        *("line", "time", "process", "former_process", "pid", "call", "phase", "ends"),
        operation=calls.get_operation(call, flags.str.contains(calls.WRITE_FLAGS)),
        needs_result=call.is_in(FORK_CALLS) | operation.is_not_null(),
        result=pl.coalesce(own_result, "result"),
        path=pl.coalesce(
            "path",
            path,
            pl.when(port != "0").then(format_peer(address, port)),
            pl.format("unix:{}{}", pl.lit(peers["is_abstract"]), socket),
            pl.when(identity != "-1").then(calls.format_identity(call, identity)),
        ),
        directory=directory,
        directory_descriptor=pl.lit(paths["descriptor"]).cast(pl.Int64),
        is_directory=flags.str.contains("O_(DIRECTORY|PATH)").fill_null(False),
    ).with_columns(pl.col("needs_result").fill_null(False))
