"""One trace in each file: call numbers or names, separated by white space, as in ADFA-LD.

Such files are small and come in thousands, so a small one is parsed without a Polars query.
"""

import re
import string
from functools import cache

import numpy as np
import polars as pl

from keenwatch.items import MAX_SEGMENT_CALLS, TRACE_SCHEMA, Batch
from keenwatch.readers.format import Chunk, Format, ParseResult, State
from keenwatch.readers.traces.clock import IDLE_TIMEOUT_SECONDS
from keenwatch.readers.traces.names import ALIASES, CALL_NAMES, CALL_NUMBERS, KNOWN_CALLS

_WHITESPACE = string.whitespace.encode()
_ALPHABETS = {CALL_NUMBERS: string.digits, CALL_NAMES: f"{string.ascii_letters}{string.digits}_"}
_NUMBERS = re.compile(r"\s*(?:[0-9]{1,6}(?:\s+|$))+")
_COLUMN_INDICES = {name: index for index, name in enumerate(TRACE_SCHEMA)}
_TO_SPACES = bytes.maketrans(_WHITESPACE, b" " * len(_WHITESPACE))
_MIN_POLARS_BYTES = 1 << 14  # Below this, `str.split` takes less time than starting a query.


def _detect_format(head: str) -> bool:
    head = head[:2000]
    tokens = head.split()
    if len(tokens) < 3:  # Such as a PID file.
        return False
    if _NUMBERS.fullmatch(head):
        rows = head.strip().split("\n")
        return len(rows) == 1 or not all(
            "\t" in row.strip() for row in rows[:-1]
        )  # Not a TSV file.
    is_call_list = len(tokens) > 50 and len(set(tokens)) > 0.7 * len(tokens)
    return sum(token in KNOWN_CALLS for token in tokens) > 0.8 * len(tokens) and not is_call_list


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    data, invalid_count, invalid_line = chunk.data, 0, None
    first_sensor = CALL_NUMBERS if data.lstrip()[:1].isdigit() else CALL_NAMES
    sensor = state.facts.get("sensor", first_sensor)
    if data.translate(None, _ALPHABETS[sensor].encode() + _WHITESPACE):
        invalid = rf"[{_ALPHABETS[sensor]}]*[^{_ALPHABETS[sensor]}[:space:]][[:^space:]]*"
        text = pl.Series([data.decode("latin-1")]).str
        invalid_line = chunk.first_line + data.count(b"\n", 0, text.find(invalid)[0])
        invalid_count, data = (
            text.count_matches(invalid)[0],
            text.replace_all(invalid, "")[0].encode(),
        )
    calls = _split_tokens(data).replace(ALIASES) if sensor == CALL_NAMES else _split_tokens(data)

    open_calls = state.tables["open"]["calls"] if state.tables else calls.clear()
    item_starts = range(-len(open_calls) % MAX_SEGMENT_CALLS, len(calls), MAX_SEGMENT_CALLS)
    lines = _find_token_lines(data, item_starts, chunk.first_line)
    if len(open_calls):
        calls, lines = pl.concat([open_calls, calls]), [state.facts["line"], *lines]
    count = len(lines) if chunk.is_last else len(calls) // MAX_SEGMENT_CALLS
    previous_count, batch = state.facts.get("item_count", 0), None
    facts = {"sensor": sensor, "item_count": previous_count + count}
    if count:
        rows = _build_items(chunk.source, previous_count, lines[:count], calls)
        batch, state = Batch("traces", sensor, rows), State(facts)
    if count < len(lines):
        open_item = calls.slice(count * MAX_SEGMENT_CALLS).to_frame()
        state = State(facts | {"line": lines[count]}, {"open": open_item})
    return ParseResult(batch, state, invalid_count, invalid_line)


def _split_tokens(data: bytes) -> pl.Series:
    if len(data) < _MIN_POLARS_BYTES:
        return pl.Series("calls", data.decode().split(), pl.String)
    tokens: pl.Series = pl.Series([data.translate(_TO_SPACES).decode()]).str.split(" ")[0]
    return tokens.filter(tokens != "").alias("calls")


def _find_token_lines(data: bytes, indices: range, first_line: int) -> list[int]:
    if b"\n" not in data.rstrip():
        return [first_line] * len(indices)
    codes = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(np.diff(codes > ord(" "), prepend=False))[::2]
    newlines = np.flatnonzero(codes == ord("\n"))
    return [first_line + line for line in np.searchsorted(newlines, starts[indices]).tolist()]


def _build_items(
    source: str, previous_count: int, lines: list[int], calls: pl.Series
) -> pl.DataFrame:
    count = len(lines)
    rows = _get_null_row().clone() if count == 1 else _get_null_row().clear(count)
    for column in (
        pl.Series("source", [source] * count, pl.String),
        pl.Series("item", [str(previous_count + n + 1) for n in range(count)], pl.String),
        pl.Series("line", lines, pl.Int64),
        pl.Series(
            "calls", [calls.slice(n * MAX_SEGMENT_CALLS, MAX_SEGMENT_CALLS) for n in range(count)]
        ),
    ):
        rows.replace_column(_COLUMN_INDICES[column.name], column)
    return rows


@cache
def _get_null_row() -> pl.DataFrame:
    """Built on first use: it starts Polars' threads, after which a process cannot fork safely."""
    return pl.DataFrame(schema=TRACE_SCHEMA).clear(1)


FORMAT = Format("trace", _detect_format, _parse_chunk, IDLE_TIMEOUT_SECONDS, has_fixed_schema=True)
