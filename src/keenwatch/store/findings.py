"""Findings, their sampled items and the outbox. Each function works in the caller's transaction."""

import json
import sqlite3
from collections.abc import Iterable
from typing import Any

import msgspec
import polars as pl

from keenwatch.protocols import EventType
from keenwatch.store.serialization import decode_rows

OPEN, SUPPRESSED, LABELLED, RESOLVED = "open", "suppressed", "labelled", "resolved"
HEALTH = "health"

MAX_FINDINGS = 200_000
MAX_DATABASE_BYTES = 1 << 30
EVICTION_SHARE = 0.05

IN_JSON_LIST = "IN (SELECT value FROM json_each(?))"

Scalars = dict[str, str | bool | int | float | None]


class Finding(msgspec.Struct):
    """Aggregated alerts, or a health condition of `watch`. Each field is a column."""

    id: str
    kind: str  # The key of an event type, or HEALTH.
    verdict: str  # For HEALTH, the condition.
    entity: Scalars  # The entity columns on which all its items agree.
    state: str = OPEN
    count: int = 0
    first_time: float | None = None  # By the log's clock, or by the wall clock for HEALTH.
    last_time: float | None = None
    score: float = 0.0  # The highest.
    threshold: float = 0.0  # The score that the first alert had to exceed.
    behaviour: str | None = None  # What its items share if the log names no entity.
    source: str | None = None  # The location of the first alert.
    line: int | None = None
    reasons: list[str] = []
    examples: list[Scalars] = []  # The origins of the highest scores.
    #: The first distinct values of each entity column, one more than a title names.
    entity_values: dict[str, list[str | int | None]] = {}
    novelty: int = 0  # The highest `Explainer.rate_novelty` of its alerts.
    updated: float = 0.0  # By the wall clock.
    detector: str = ""  # Its key in the site.
    times_sent: int = 0  # 1 once the outbox has delivered it. Not a column.
    incident: str | None = None  # Set by `assign_incidents`. Not a column.

    def __post_init__(self) -> None:
        if not all(isinstance(example.get("score"), int | float) for example in self.examples):
            raise ValueError("an example has no score")


_COLUMNS = [name for name in Finding.__struct_fields__ if name not in ("times_sent", "incident")]
_JSON_COLUMNS = ("entity", "reasons", "examples", "entity_values")


def select_findings(db: sqlite3.Connection, clauses: str = "", *values: Any) -> list[Finding]:
    is_sent = "EXISTS (SELECT 1 FROM outbox WHERE outbox.id = findings.id AND sent IS NOT NULL)"
    cursor = db.execute(f"SELECT *, {is_sent} AS times_sent FROM findings {clauses}", values)
    return decode_rows(Finding, cursor, _JSON_COLUMNS)


def get_findings(db: sqlite3.Connection, ids: Iterable[str]) -> list[Finding]:
    return select_findings(db, f"WHERE id {IN_JSON_LIST} ORDER BY number", json.dumps(list(ids)))


def list_newest(db: sqlite3.Connection, state: str = OPEN, limit: int = 100) -> list[Finding]:
    return select_findings(db, "WHERE state = ? ORDER BY number DESC LIMIT ?", state, limit)


def list_open_health(db: sqlite3.Connection) -> list[Finding]:
    clauses = "INDEXED BY health WHERE kind = 'health' AND state = ? ORDER BY number"
    return select_findings(db, clauses, OPEN)


def load_summaries(
    db: sqlite3.Connection, event_class: type[EventType], state: str = OPEN
) -> pl.DataFrame:
    """Return one event type's findings as a frame for matching, with its entity columns."""
    texts = dict.fromkeys(["id", "detector", "entity", "verdict", "behaviour"], pl.String)
    numbers = dict.fromkeys(["count", "first_time", "last_time", "score", "threshold"], pl.Float64)
    query = f"SELECT {', '.join([*texts, *numbers])} FROM findings WHERE state = ? AND kind = ?"
    rows = pl.DataFrame(
        db.execute(query, (state, event_class.get_key())).fetchall(),
        {**texts, **numbers},
        orient="row",
    )
    entity = (*event_class.keys.entity, *event_class.keys.attributes)
    fields = {c.name: pl.Int32 if c.value_type == "port" else pl.String for c in entity}
    return rows.with_columns(pl.col("entity").str.json_decode(pl.Struct(fields))).unnest("entity")


def count_by_state(db: sqlite3.Connection) -> dict[str, int]:
    return dict(db.execute("SELECT state, count(*) FROM findings GROUP BY state"))


def find_closed(db: sqlite3.Connection, ids: Iterable[str]) -> set[str]:
    query = f"SELECT id FROM findings WHERE id {IN_JSON_LIST} AND state != ?"
    return {id for (id,) in db.execute(query, [json.dumps(list(ids)), OPEN])}


def save_findings(db: sqlite3.Connection, findings: Iterable[Finding]) -> None:
    names, values = ", ".join(_COLUMNS), ", ".join(f":{name}" for name in _COLUMNS)
    db.executemany(
        f"INSERT INTO findings ({names}) VALUES ({values}) "
        f"ON CONFLICT (id) DO UPDATE SET ({names}) = ({values})",
        (
            row | {name: json.dumps(row[name]) for name in _JSON_COLUMNS}
            for row in map(msgspec.structs.asdict, findings)
        ),
    )


def set_state(db: sqlite3.Connection, ids: Iterable[str], state: str) -> None:
    """Set the state. A finding that was already sent becomes due again at once."""
    rows = [(state, id) for id in ids]
    db.executemany("UPDATE findings SET state = ? WHERE id = ?", rows)
    db.executemany("UPDATE outbox SET changes = changes + 1 WHERE id = ?2", rows)
    mark_urgent(db, (id for _, id in rows))


def save_samples(db: sqlite3.Connection, rows: Iterable[tuple[str, int, str]]) -> None:
    """Store rows of a finding's id, a slot in its sample, and an item as JSON."""
    db.executemany("INSERT OR REPLACE INTO samples VALUES (?, ?, ?)", sorted(rows))


def load_samples(db: sqlite3.Connection, ids: Iterable[str]) -> list[tuple[str, str]]:
    query = f"SELECT id, item FROM samples WHERE id {IN_JSON_LIST} ORDER BY id, slot"
    return db.execute(query, [json.dumps(list(ids))]).fetchall()


def add_to_outbox(db: sqlite3.Connection, ids: Iterable[str]) -> None:
    query = "INSERT INTO outbox VALUES (?, 1, NULL) ON CONFLICT DO UPDATE SET changes = changes + 1"
    db.executemany(query, ((id,) for id in ids))


def mark_urgent(db: sqlite3.Connection, ids: Iterable[str]) -> None:
    """Make the findings' changes due, however recently they were sent."""
    db.executemany("UPDATE outbox SET sent = 0 WHERE id = ? AND sent > 0", ((id,) for id in ids))


def list_due(db: sqlite3.Connection, now: float, interval: float, limit: int) -> dict[str, int]:
    """Return the findings to send, new ones first, with the number of changes in each."""
    query = """
        SELECT id, changes FROM outbox WHERE changes > 0 AND (sent IS NULL OR abs(? - sent) >= ?)
        ORDER BY sent LIMIT ?
    """
    return dict(db.execute(query, (now, interval, limit)))


def mark_sent(db: sqlite3.Connection, changes: dict[str, int], now: float) -> None:
    query = "UPDATE outbox SET sent = ?, changes = max(changes - ?, 0) WHERE id = ?"
    db.executemany(query, ((now, count, id) for id, count in changes.items()))


def evict_findings(db: sqlite3.Connection) -> int:
    """Keep the store within its limits, and return the number of findings evicted.

    Closed findings go first. Then the hours with the most findings lose their smallest, so that a
    flood evicts its own findings.
    """
    count, size = db.execute("""
        SELECT (SELECT count(*) FROM findings), (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size
    """).fetchone()
    if count <= MAX_FINDINGS and size <= MAX_DATABASE_BYTES:
        return 0
    query = """
        SELECT id FROM findings ORDER BY state = 'open', row_number() OVER (
            PARTITION BY state, kind, CAST(coalesce(first_time, updated) / 3600 AS INTEGER)
            ORDER BY count DESC, number
        ) DESC, number LIMIT ?
    """
    limit = max(count - MAX_FINDINGS, 0) + int(count * EVICTION_SHARE) + 1
    ids = db.execute(query, [limit]).fetchall()
    for table in ("findings", "samples", "outbox", "ranks"):
        db.executemany(f"DELETE FROM {table} WHERE id = ?", ids)
    return len(ids)
