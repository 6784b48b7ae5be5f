"""Tables of system calls: the table readers parse the rows, and this groups them into items."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from keenwatch.readers.flows import table
from keenwatch.readers.flows.sensors import calls
from keenwatch.readers.flows.table_schema import detect_sensor
from keenwatch.readers.format import Chunk, Format, ParseResult, State, decode_head
from keenwatch.readers.process_keys import hash_hosts
from keenwatch.readers.traces.clock import IDLE_TIMEOUT_SECONDS
from keenwatch.readers.traces.lineage import resolve_programs
from keenwatch.readers.traces.names import ALIASES, CALL_NAMES, CALL_NUMBERS, EXEC_CALLS
from keenwatch.readers.traces.segments import segment_events

_ROW_SCHEMA = pl.Schema(
    dict.fromkeys([*calls.SENSOR.mapping, "label"], pl.String())
    | {"line": pl.Int64(), "time": pl.Float64()}
)


def segment_call_rows(source: str, results: Iterable[ParseResult]) -> Iterator[ParseResult]:
    """Convert the results of `read_flow_frame` to traces if the rows are calls."""
    state = State()
    for result in results:
        if result.batch and result.batch.sensor == calls.KEY:
            result = _segment_rows(Chunk(source, b"", 1, is_last=False), result, state)
            state = result.state
        yield result
    if state.tables:
        yield _segment_rows(Chunk(source, b"", 1, is_last=True), ParseResult(None, state), state)


def _segment_rows(chunk: Chunk, result: ParseResult, state: State) -> ParseResult:
    rows = pl.DataFrame(schema=_ROW_SCHEMA)
    if result.batch:
        rows = pl.concat([rows, result.batch.rows], how="diagonal")
        if "sensor" not in state.facts:
            has_numbers = rows["syscall"][0].isdigit()
            state = state.with_facts(sensor=CALL_NUMBERS if has_numbers else CALL_NAMES)
    rows = rows.with_columns(
        pl.col("pid", "ppid").cast(pl.Float64, strict=False).cast(pl.Int64, strict=False),
        call=pl.col("syscall").replace(ALIASES),
        host_key=hash_hosts(rows.with_columns(boot=0)),
    )
    events = rows.select(
        *("line", "time", "host", "pid", "user", "label", "call"),
        process=pl.col("host_key") ^ pl.col("pid"),
        parent_process=pl.col("host_key") ^ pl.col("ppid"),
        child=pl.lit(None, pl.Int64),
        starts=pl.col("call").is_in(EXEC_CALLS),
        ends=pl.col("call") == "exit_group",
        executable="program",
        comm=pl.lit(None, pl.String),
    )
    events, state = resolve_programs(events, state)
    items = segment_events(state.facts.get("sensor", CALL_NAMES), events, chunk, state, pl.Series())
    return replace(result, batch=items.batch, state=items.state)


def _find_header(head: str) -> table.Header | None:
    header = table.find_header(head)
    return header if header and detect_sensor(header[2]) == calls.KEY else None


_ROWS = table.create_format(calls.KEY, _find_header, "found no header with a call and a PID")


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    result = _ROWS.parse(chunk, State(state.facts.get("table", {})))
    redacted = {"table": result.state.facts | result.state.redacted_facts}
    state = replace(state.with_facts(table=result.state.facts), redacted_facts=redacted)
    return _segment_rows(chunk, result, state)


def parse_any_table(chunk: Chunk, state: State) -> ParseResult:
    """Parse a table of calls or of flows, because `--format table` may name either."""
    is_calls = "table" in state.facts if state.facts else _ROWS.detect(decode_head(chunk.data))
    return (_parse_chunk if is_calls else table.FORMAT.parse)(chunk, state)


FORMAT = Format(calls.KEY, _ROWS.detect, _parse_chunk, IDLE_TIMEOUT_SECONDS, has_fixed_schema=True)
