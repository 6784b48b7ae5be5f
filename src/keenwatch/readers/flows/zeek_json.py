"""Zeek's logs as JSON lines, in which unset keys are absent."""

import re
from pathlib import PurePath

import polars as pl

from keenwatch.readers.errors import UnsupportedLogError
from keenwatch.readers.flows.json_lines import (
    find_excluded_columns,
    find_record_path,
    read_json_columns,
)
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.mapping import map_flows, map_open_flows
from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.flows.sensors.zeek import OPEN_CONNECTION_LOGS, SENSOR
from keenwatch.readers.flows.table_schema import TableSchema
from keenwatch.readers.format import Chunk, Format, ParseResult, State, decode_head, merge_results
from keenwatch.readers.protocol_records import zeek as protocol_logs

_CONNECTION = re.compile(r'^[ \t]*\{.*"conn_state" ?:', re.MULTILINE)
_DOTTED_KEYS = {f"id.{key}": f"id_{key}" for key in ("orig_h", "orig_p", "resp_h", "resp_p")}
_LABELS = ("label", "detailedlabel", "detailed-label", "detailed_label")
_SCHEMA = {
    key: pl.Float64 if _DOTTED_KEYS.get(key, key) in SENSOR.numeric else pl.String
    for key in ["ts", "_path", *_LABELS, *_DOTTED_KEYS, *sorted(SENSOR.columns - {"path"})]
}
_RECORD_KEYS = ("conn_state", "proto")
_SIGNATURES = [signature for log in protocol_logs.LOGS for signature in log.signatures]
_PROTOCOL_SCHEMA = {
    key: pl.List(pl.String) if key in ("answers", "tags") else pl.String
    for keys in [*_SIGNATURES, *(log.own_fields for log in protocol_logs.LOGS)]
    for key in keys
}

_IS_COMPLETED = pl.col("conn_state") == "SF"
_HAS_ANALYZER = pl.col("id_resp_p").cast(pl.Float64, strict=False).is_in([22.0, 53.0, 80.0, 443.0])
# The conditions under which Zeek sets a key.
_KEY_CONDITIONS = {
    **dict.fromkeys(["orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes"], pl.lit(True)),
    **dict.fromkeys(["id_resp_p", "missed_bytes"], pl.lit(True)),
    **dict.fromkeys(["duration", "orig_bytes", "resp_bytes"], _IS_COMPLETED),
    "history": pl.col("conn_state").is_in(["SF", "S0", "S1", "REJ"]),
    "service": (_IS_COMPLETED & _HAS_ANALYZER).sum() >= 20,  # A few may be unidentified.
}


def _detect_format(head: str) -> bool:
    is_unwrapped = '"conn_state"' in head and _CONNECTION.search(head)
    return bool(is_unwrapped or find_record_path(head, _RECORD_KEYS))


def _find_protocol_record_path(head: str) -> str | None:
    """Return the JSONPath of a DNS, TLS or HTTP record. Other logs may precede it."""
    for signature in _SIGNATURES:
        if match := re.search(rf'"{signature[-1]}\\?" ?:', head):
            line = head[head.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
            for address in ("id.orig_h", "id_orig_h"):
                if path := find_record_path(line, ("ts", address, *signature)):
                    return path
    return None


def _detect_any_log(head: str) -> bool:
    return _detect_format(head) or bool(_find_protocol_record_path(head))


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    is_open_log = PurePath(chunk.source).name.startswith(OPEN_CONNECTION_LOGS)
    if is_open_log and not chunk.protocol_records:  # Its keys are those of the connection log.
        raise UnsupportedLogError("not Zeek's connection log; it lists open connections")
    lines = Lines.from_bytes(chunk.data, chunk.first_line)
    if not (path := state.facts.get("path")):
        head = decode_head(chunk.data)
        path = find_record_path(head, _RECORD_KEYS)
        path = path or (chunk.protocol_records and _find_protocol_record_path(head)) or "$"
    keys = _SCHEMA | _PROTOCOL_SCHEMA if chunk.protocol_records else _SCHEMA
    rows, unreadable_lines = read_json_columns(lines, keys, path)
    rows = rows.with_columns(**{name: pl.coalesce(key, name) for key, name in _DOTTED_KEYS.items()})
    is_other_log = pl.col("conn_state").is_null() & pl.col("ts").is_not_null()
    results = []
    if chunk.protocol_records:
        results = _map_protocol_records(chunk.source, rows.filter(is_other_log))
    rows = rows.remove(is_other_log).select(
        *(LINE_COLUMN, "ts", "label", *SENSOR.columns - {"path"}),
        detailed_label=pl.coalesce(_LABELS[1:]),
        path="_path",
    )
    if "excluded" not in state.facts and len(flows := rows.drop_nulls("conn_state")):
        state = state.with_facts(excluded=find_excluded_columns(lines, flows, _KEY_CONDITIONS))
    rows = rows.drop(state.facts.get("excluded", []))
    schema = TableSchema(rows.columns[1:], "zeek")
    is_open = pl.col("path").is_in(OPEN_CONNECTION_LOGS).fill_null(is_open_log)
    if chunk.protocol_records and len(open_rows := rows.filter(is_open)):
        results.append(map_open_flows(chunk.source, schema, open_rows, []))
        rows = rows.remove(is_open)
    results.append(map_flows(chunk.source, schema, rows, unreadable_lines))
    return merge_results(results, state.with_facts(path=path))


def _map_protocol_records(source: str, rows: pl.DataFrame) -> list[ParseResult]:
    """Identify each record's log by its `_path`, or else by its keys."""
    results, path = [], pl.col("_path")
    for log in protocol_logs.LOGS:
        matches = (pl.all_horizontal(pl.col(keys).is_not_null()) for keys in log.signatures)
        has_signature = pl.any_horizontal(matches) & path.str.contains(log.name).fill_null(True)
        is_match = path.is_in(log.paths).fill_null(False) | has_signature
        if len(records := rows.filter(is_match)):
            records = records.with_columns(pl.col("id_resp_p").cast(pl.String))
            results.append(protocol_logs.map_records(source, log, records))
            rows = rows.remove(is_match)
    return results


FORMAT = Format("zeek-json", _detect_format, _parse_chunk, detect_protocol_log=_detect_any_log)
