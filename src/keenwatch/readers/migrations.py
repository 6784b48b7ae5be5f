"""The upgrade of version 1 checkpoints, applied when they are read.

Version 1 stored JSON arrays in field order. Its keys of call names and of audit hosts were Polars
hashes, which differ between Polars versions.
"""

from typing import Any

import polars as pl

from keenwatch.kernels.hashing import hash_strings
from keenwatch.readers.format import State
from keenwatch.readers.process_keys import ANY_CALL, PID_BITS, PROCESS_TTL_LINES, hash_hosts

_FACT_KEYS = {
    **{"numbered": "has_pids", "broken": "interrupted_call", "family": "process_tree"},
    **{"items": "item_count", "skip": "header_line", "held": "partial_row"},
}
_NESTED_KEYS = {
    **{"known": "sensor", "numbers": "numeric_columns", "texts": "text_columns"},
    **{"root": "root_pid", "busy": "has_unfinished_call"},
}
_TABLE_KEYS = {"unwitnessed": "unconfirmed", "waiting": "pending", "named": "named_pids"}
_COLUMNS = {
    **{"above": "parent_process", "mentioned": "last_line", "heard": "last_call_time"},
    **{"awaited": "needs_result", "name": "call_hash"},
}
_REKEY_UNTIL_LINE = "rekey_until_line"  # The fact that is set while version 1 keys may remain.


def upgrade_position(values: list[Any]) -> dict[str, Any]:
    return dict(zip(("offset", "line", "format", "facts", "table_sizes"), values, strict=True))


def upgrade_file_checkpoint(values: list[Any]) -> dict[str, Any]:
    keys = "id", "log", "source", "offset", "line", "head_checksums", "tail_digest"
    return dict(zip(keys, values, strict=True))


def upgrade_log_checkpoint(values: list[Any]) -> dict[str, Any]:
    return dict(zip(("log", "line_shift", "last_write_time"), values, strict=True))


def upgrade_rotation_cutoffs(cutoffs: dict[str, int]) -> dict[str, Any]:
    return {"mtimes_ns": cutoffs}


def is_version_1_position(stored: bytes) -> bool:
    return stored.startswith(b"[")


def upgrade_state(state: State, format: str | None, line: int) -> State:
    """Rename the keys and columns of a parser's state, and replace its hashes."""
    facts = _rename_keys(state.facts, _FACT_KEYS)
    for old_key, key in (("layout", "schema"), ("process_tree", "process_tree")):
        if isinstance(facts.get(old_key), dict):  # sysdig's `layout` is a string, and stays.
            facts[key] = _rename_keys(facts.pop(old_key), _NESTED_KEYS)
    tables = {name: rows.rename(_COLUMNS, strict=False) for name, rows in state.tables.items()}
    state = State(facts, _rename_keys(tables, _TABLE_KEYS))
    if format in ("suricata", "zeek-json"):  # The head, which shows the excluded keys, is past.
        state = state.with_facts(excluded=[], excluded_flow=[])
    if "unfinished" in tables:
        state = state.with_tables(unfinished=_rehash_calls(tables["unfinished"]))
    if format == "auditd" and "open" in tables:
        # An open item of a host's latest boot gives that boot's key under any Polars version.
        hosts = tables["open"].join(tables["boots"], "host", "left", nulls_equal=True)
        hosts = hosts.filter(pl.col("line") > pl.col("boot").fill_null(0))
        state = _rekey_processes(state, hosts, pl.col("process") ^ pl.col("pid"))
        state = state.with_facts(**{_REKEY_UNTIL_LINE: line + PROCESS_TTL_LINES})
    return state


def upgrade_process_keys(state: State, records: pl.DataFrame, first_line: int) -> State:
    """Re-key the processes of each `host` and `boot` in a chunk of audit records.

    Version 1 has only the hash of a host without open items, so its processes cannot be re-keyed
    until the log names the host again, or they expire.
    """
    if first_line > state.facts.get(_REKEY_UNTIL_LINE, 0):
        return state
    old_key = pl.struct("host", "boot").hash().reinterpret(signed=True)
    return _rekey_processes(state, records.select("host", "boot").unique(), old_key)


def _rekey_processes(state: State, hosts: pl.DataFrame, old_key: pl.Expr) -> State:
    """A process key is `host key ^ PID`, so its bits above `PID_BITS` identify the host."""
    keys = hosts.select(prefix=old_key // (1 << PID_BITS), mask=old_key ^ hash_hosts(hosts))
    masks = dict(keys.iter_rows())
    key = pl.selectors.by_name("process", "parent_process", require_all=False).as_expr()
    mask = (key // (1 << PID_BITS)).replace_strict(masks, default=0, return_dtype=pl.Int64)
    tables = {name: rows.with_columns(key ^ mask) for name, rows in state.tables.items()}
    return State(state.facts, tables)


def _rehash_calls(unfinished: pl.DataFrame) -> pl.DataFrame:
    """A hash that this Polars version does not give for a known name becomes `ANY_CALL`."""
    from keenwatch.readers.traces.names import KNOWN_CALLS  # `traces` imports this module.

    names = pl.Series(sorted(KNOWN_CALLS))
    old, new = names.hash().reinterpret(signed=True), pl.Series(hash_strings(names).view("int64"))
    return unfinished.with_columns(pl.col("call_hash").replace_strict(old, new, default=ANY_CALL))


def _rename_keys(values: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}
