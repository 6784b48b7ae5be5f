"""The items stored with each finding, as the detector scored them, so they outlast the logs."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable

import polars as pl

from keenwatch.items import Column
from keenwatch.protocols import EventType
from keenwatch.store.findings import IN_JSON_LIST, load_samples

FINDING_ID = Column("_finding", pl.String)


def encode_items(columns: Iterable[str]) -> pl.Expr:
    """Return each row as JSON. NaN and infinity become null, which the detector treats alike."""
    return pl.struct(*columns).struct.json_encode()


def compute_digest(text: str, size_bytes: int = 8) -> str:
    """Return the hexadecimal digest by which an item, a finding or a group is identified."""
    return hashlib.blake2b(text.encode(), digest_size=size_bytes).hexdigest()


def find_by_source(db: sqlite3.Connection, detector: str, sources: Iterable[str]) -> list[str]:
    """Return the ids of a detector's findings that have a stored item from one of `sources`."""
    query = f"""
        SELECT DISTINCT id FROM samples JOIN findings USING (id)
        WHERE detector = ? AND json_extract(item, '$.source') {IN_JSON_LIST}
    """
    return [id for (id,) in db.execute(query, [detector, json.dumps(list(sources))])]


def load_items(db: sqlite3.Connection, event_type: EventType, ids: Iterable[str]) -> pl.DataFrame:
    """Return the stored items of the findings with these `ids`, each with its `FINDING_ID`."""
    schema = {FINDING_ID: pl.String, "item": pl.String}
    stored = pl.DataFrame(load_samples(db, ids), schema, orient="row")
    rows = stored["item"].str.json_decode(pl.Struct(event_type.schema)).struct.unnest()
    return rows.with_columns(stored[FINDING_ID])
