"""Removes the values of private table columns, which format 1 stored, from a model directory."""

import json
import re
import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from keenwatch.arrays import AnyArray
from keenwatch.event_types.flow.event_type import FlowEventType
from keenwatch.event_types.flow.private_columns import is_private
from keenwatch.readers import migrations as reader_migrations
from keenwatch.readers.flows.multiline_fields import redact_row
from keenwatch.readers.flows.table_schema import TableSchema
from keenwatch.readers.format import State
from keenwatch.store import checkpoints
from keenwatch.store.samples import compute_digest, encode_items
from keenwatch.store.serialization import encode_parquet

_SAMPLES_PER_QUERY = 20_000
_QUOTED_VALUE = re.compile(r"""(?<=holds )['"].*?(?=, but the model)|['"].*(?= is not UTF-8;)""")


def convert_state(state: Any, arrays: dict[str, AnyArray]) -> None:
    """Convert an upgraded record in place. Its digests have no key, like its members' hashes."""
    record, name = state["model"]["event_type"], state["replay_buffer"]
    rows = pl.read_parquet(arrays[name].tobytes())
    record["digest_columns"] = [n for n in record["text_columns"] if is_private(rows[n])]
    record["rounded_columns"] = [n for n in record["numeric_columns"] if is_private(rows[n])]
    rows = msgspec.convert(record, FlowEventType).replace_private_values(rows)
    arrays[name] = np.frombuffer(encode_parquet(rows), np.uint8)


def convert_tables(db: sqlite3.Connection, record: Any, replay_rows: pl.LazyFrame) -> None:
    """Convert format 1's tables, given an upgraded event type and the unconverted replay rows."""
    event_type = msgspec.convert(record, FlowEventType)
    _redact_messages(db, event_type.private_columns)
    _redact_checkpoints(db)
    if not event_type.private_columns:
        return
    schema = pl.Schema(event_type.schema | dict.fromkeys(event_type.digest_columns, pl.String()))
    covered = {key for (key,) in db.execute("SELECT item FROM covered")}
    new_keys: dict[str, str] = {}

    def convert_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """Return the converted rows and their JSON, and record the new keys of labelled items."""
        converted = event_type.replace_private_values(rows)
        old, new = (each.select(encode_items(schema)).to_series() for each in (rows, converted))
        for key, text in zip(map(compute_digest, old), new, strict=True):
            if key in covered:
                new_keys[key] = compute_digest(text)
        return converted, new

    if covered:
        convert_rows(replay_rows.select(schema.names()).collect())
    query, last_id = "SELECT rowid, item FROM samples WHERE rowid > ? ORDER BY rowid LIMIT ?", 0
    while samples := db.execute(query, (last_id, _SAMPLES_PER_QUERY)).fetchall():
        ids, items = zip(*samples, strict=True)
        _, texts = convert_rows(pl.Series(items).str.json_decode(pl.Struct(schema)).struct.unnest())
        db.executemany("UPDATE samples SET item = ? WHERE rowid = ?", zip(texts, ids, strict=True))
        last_id = ids[-1]
    for number, content in db.execute("SELECT number, rows FROM offers").fetchall():
        rows, texts = convert_rows(pl.read_parquet(content))
        content = encode_parquet(rows.with_columns(_key=pl.Series(map(compute_digest, texts))))
        db.execute("UPDATE offers SET rows = ? WHERE number = ?", (content, number))
    db.executemany("UPDATE covered SET item = ?2 WHERE item = ?1", new_keys.items())


def _redact_messages(db: sqlite3.Connection, private_columns: Sequence[str]) -> None:
    """Redact the reasons of findings, and the errors that `watch` stored as health conditions."""

    def redact_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redact_value(part) for key, part in value.items()}
        if not isinstance(value, str):
            return list(map(redact_value, value)) if isinstance(value, list) else value
        if (name := value.partition(" is ")[0]) in private_columns:
            return f"{name} has an unusual value"
        return _QUOTED_VALUE.sub("text", value)

    db.create_function("redact", 1, lambda text: json.dumps(redact_value(json.loads(text))))
    db.execute("UPDATE findings SET reasons = redact(reasons)")
    db.execute("UPDATE watcher SET facts = redact(facts)")


def _redact_checkpoints(db: sqlite3.Connection) -> None:
    """A log's checkpoint is a JSON line and then a position, which may hold an unfinished row."""
    try:
        stored = checkpoints.load_checkpoints(db)
    except sqlite3.DataError:  # A damaged checkpoint stops `watch`, but nothing else.
        return
    for name, value in stored.items():
        if re.match(rb'\[.*\n\[.*"held": "[^"]', value):
            head, position, tables = value.split(b"\n", 2)
            _, line, format, facts, _ = fields = json.loads(position)
            table = reader_migrations.upgrade_state(State(facts), format, line).facts
            schema, row = msgspec.convert(table["schema"], TableSchema), facts["held"]
            row = redact_row(row.encode("latin-1"), table["separator"], schema)
            facts["held"] = row.decode("latin-1")
            value = b"\n".join([head, json.dumps(fields).encode(), tables])
            checkpoints.save_checkpoints(db, {name: value})
