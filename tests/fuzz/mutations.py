"""Mutations of lines, fields, JSON values and columns. Each takes bytes and a `Random`."""

import gzip
import json
import re
from contextlib import suppress

import polars as pl
from fuzz.samples import encode_parquet

_NUMBERS = "0 -1 -0 1e38 3.5e38 1e308 1e999 1e-320 nan inf -inf 0x 0xffffffffffffffffff 65536 1,234"
_TIMES = "0000-00-00T00:00:00 9999-12-31T23:59:60.999999999+9999 31/31/31 99:99:99 1.2.3 1:"
_NAMES = "label time date src_ip dst_port calls source item line failed index _line _time type"
_PUNCTUATION = r"""" "" ' \ \u0000 \ud800 \777 # , ; | * ^a$ ( ) { } [ ] <...> null true - x^ +++"""
_SPECIAL_CHARACTERS = [
    "",
    " ",
    "\t",
    "\r",
    "\n",
    "\0",
    "\x1d",
    "\x1b[2J",
    "\ufeff",
    "\u202e",
    "\u0663",
    "\u0130",
]
_LARGE = [2**31, 2**32, 2**63, 2**64, "9" * 400, "9" * 5000, "a" * 70_000, "[" * 100_000]
REPLACEMENTS = [
    *(
        word.encode()
        for word in f"{_NUMBERS} {_TIMES} {_NAMES} {_PUNCTUATION}".split() + _SPECIAL_CHARACTERS
    ),
    *(str(word).encode() for word in _LARGE),
    *(b"\xff", b"\xc3", b"\xed\xa0\x80", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1"),
    b"[" * 50_000 + b"]" * 50_000,
]
_VALUES = [None, True, -1, 1e308, 2**70, "", "x", "\ud800", [], [1, "a"], {}, {"a": {"b": []}}]
_TYPES = [
    *(pl.String, pl.Binary, pl.Boolean, pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Null),
    *(pl.Date, pl.Time, pl.Datetime("ms", "Asia/Tokyo"), pl.Duration("ms"), pl.Categorical),
    *(pl.Decimal(38, 2), pl.List(pl.String), pl.Struct({"a": pl.Int64})),
]
_FIELD = re.compile(rb"[\w.:/+-]+")
_TOKEN = re.compile(rb"\d+|[a-zA-Z_]+|.", re.DOTALL)


def truncate_data(data, rng):
    index = rng.randrange(len(data) + 1)
    return rng.choice([data[:index], data[index:]])


def move_lines(data, rng):
    lines = data.split(b"\n")
    start, end = sorted(rng.randrange(len(lines) + 1) for _ in range(2))
    selected = lines[start:end]
    lines[start:end] = rng.choice(
        [[], selected * 3, selected[::-1], selected[:1] * 200, [b""] * 3 + selected]
    )
    return b"\n".join(lines)


def change_field(data, rng):
    """Replace a field or one of its tokens, most often in the lines that decide the format."""
    prefix_bytes = rng.choice([300, 3000, 100_000])
    fields = list(rng.choice([_FIELD, _TOKEN]).finditer(data[:prefix_bytes]))
    if not fields:
        return data
    field, word = rng.choice(fields), rng.choice([*REPLACEMENTS, *(rng.choice(fields)[0],) * 10])
    if rng.random() < 0.2 and len(word) < 100:
        return data.replace(field[0], word, 1000)
    return data[: field.start()] + word + data[rng.choice(field.span()) :]


def change_column(data, rng):
    """Replace the same field in every line, or in all but the first."""
    lines, column, word = data.split(b"\n")[:200], rng.randrange(25), rng.choice(REPLACEMENTS)[:400]
    for index in range(rng.randrange(2), len(lines)):
        for field in list(_FIELD.finditer(lines[index][:2000]))[column : column + 1]:
            lines[index] = lines[index][: field.start()] + word + lines[index][field.end() :]
    return b"\n".join(lines)


def change_json(data, rng):
    lines = data.split(b"\n")
    index = rng.randrange(len(lines))
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(lines[index]), dict) and record:
            inner = rng.choice([record, *(v for v in record.values() if v and type(v) is dict)])
            inner[rng.choice(list(inner))] = rng.choice(_VALUES)
            lines[index] = json.dumps(record).encode()
            return b"\n".join(lines)
    return change_field(data, rng)


def change_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 3, 20]) if data else 0):
        data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
    return bytes(data)


def change_table(data, rng):
    """Return a valid Parquet file with unusual column names, types and values."""
    table = pl.read_parquet(data)
    for name in rng.sample(table.columns, 3):
        column = rng.choice([table[name], pl.Series([rng.choice([2**62, -(2**62)])] * len(table))])
        with suppress(pl.exceptions.PolarsError):
            column = column.cast(rng.choice(_TYPES), strict=False)
        new = rng.choice([name, rng.choice(REPLACEMENTS).decode(errors="replace")])
        table = pl.DataFrame(table.drop(name).to_dict() | {new: column})
    return encode_parquet(table.head(rng.choice([0, 1, 100, 100, 100])))


def compress_data(data, rng):
    index = rng.randrange(len(data) + 1)
    compressed = gzip.compress(data[:index], mtime=0) + gzip.compress(data[index:], mtime=0)
    return (
        rng.choice([truncate_data, change_bytes])(compressed, rng)
        if rng.random() < 0.7
        else compressed
    )


#: These move no text from one field to another, so a secret must not appear in the output.
LINE_MUTATIONS = [truncate_data, move_lines]
TEXT_MUTATIONS = [
    *LINE_MUTATIONS,
    *[change_field] * 4,
    change_column,
    change_column,
    change_json,
    change_bytes,
]
