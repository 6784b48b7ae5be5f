"""Suricata's EVE log: JSON lines of mixed events, which an exporter may have wrapped."""

import polars as pl

from keenwatch.readers.flows.json_lines import (
    JsonSchema,
    find_excluded_columns,
    find_record_path,
    read_json_columns,
)
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.mapping import map_flows
from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.flows.table_schema import parse_header
from keenwatch.readers.format import Chunk, Format, ParseResult, State, decode_head, merge_results
from keenwatch.readers.protocol_records import eve as events

_EVENT_KEYS = ("event_type", "timestamp")
_COUNTERS = [f"{unit}_to{side}" for unit in ("pkts", "bytes") for side in ("server", "client")]
_FLOW_STRINGS: JsonSchema = dict.fromkeys(["start", "end", "state"], pl.String)
_COMMON_SCHEMA: JsonSchema = {
    **dict.fromkeys(["event_type", "flow_id", "src_ip", "dest_ip"], pl.String),
    **dict.fromkeys(["proto", "app_proto", "label"], pl.String),
    **dict.fromkeys(["src_port", "dest_port", "icmp_type", "icmp_code"], pl.Float64),
}
_SCHEMAS: dict[str, JsonSchema] = {
    "flow": {
        "flow": pl.Struct(_FLOW_STRINGS | dict.fromkeys(_COUNTERS, pl.Float64)),
        "tcp": pl.Struct(dict.fromkeys(["tcp_flags_ts", "tcp_flags_tc"], pl.String)),
    },
    "netflow": {
        "netflow": pl.Struct(_FLOW_STRINGS | dict.fromkeys(["pkts", "bytes"], pl.Float64)),
        "tcp": pl.Struct({"tcp_flags": pl.String}),
    },
}
_ALWAYS, _IS_TCP = pl.lit(True), pl.col("proto") == "TCP"
# The conditions under which Suricata sets a key.
_KEY_CONDITIONS = {
    **dict.fromkeys(["flow_end", "flow_state", "netflow_end"], _ALWAYS),
    **dict.fromkeys(["tcp_tcp_flags", "tcp_tcp_flags_ts", "tcp_tcp_flags_tc"], _IS_TCP),
    "dest_port": _IS_TCP,
    "app_proto": (pl.col("proto") == "UDP").sum() >= 20,  # "failed" for an unknown protocol.
}


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    path = state.facts.get("path") or find_record_path(decode_head(chunk.data), _EVENT_KEYS) or "$"
    state, lines = state.with_facts(path=path), Lines.from_bytes(chunk.data, chunk.first_line)
    event_type = "flow"
    keys = _COMMON_SCHEMA | _SCHEMAS["flow"] | (events.SCHEMA if chunk.protocol_records else {})
    rows, unreadable_lines = read_json_columns(lines, keys, path)
    results = events.map_events(chunk.source, rows) if chunk.protocol_records else []
    rows = rows.drop(events.COLUMNS)
    # `netflow` events repeat each direction of a flow, so they count only until a `flow` event.
    if "excluded_flow" not in state.facts:
        event_types = rows["event_type"].unique().to_list()
        if "netflow" in event_types and "flow" not in event_types:
            event_type = "netflow"
            rows, _ = read_json_columns(lines, _COMMON_SCHEMA | _SCHEMAS["netflow"], path)
    fact = f"excluded_{event_type}"
    if fact not in state.facts and len(flows := rows.filter(event_type=event_type)):
        conditions = {name: value for name, value in _KEY_CONDITIONS.items() if name in rows}
        state = state.with_facts(**{fact: find_excluded_columns(lines, flows, conditions)})
    rows = rows.drop(state.facts.get(fact, []))
    schema = parse_header(rows.drop(LINE_COLUMN).columns)
    return merge_results([*results, map_flows(chunk.source, schema, rows, unreadable_lines)], state)


def _detect_format(head: str) -> bool:
    return bool(find_record_path(head, _EVENT_KEYS))


FORMAT = Format("suricata", _detect_format, _parse_chunk, detect_protocol_log=_detect_format)
