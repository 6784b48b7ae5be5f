-- Format 2: STRICT tables with constraints. Columns keep their order, but some are renamed.
DROP INDEX findings_by_state;
DROP INDEX health;
DROP INDEX unsent;
DROP INDEX covered_items;
ALTER TABLE versions RENAME TO old_versions;
ALTER TABLE state RENAME TO old_state;
ALTER TABLE learned RENAME TO old_learned;
ALTER TABLE findings RENAME TO old_findings;
ALTER TABLE samples RENAME TO old_samples;
ALTER TABLE outbox RENAME TO old_outbox;
ALTER TABLE suppressions RENAME TO old_suppressions;
ALTER TABLE offers RENAME TO old_offers;
ALTER TABLE labels RENAME TO old_labels;
ALTER TABLE covered RENAME TO old_covered;
ALTER TABLE counters RENAME TO old_counters;
ALTER TABLE hours RENAME TO old_hours;
ALTER TABLE positions RENAME TO old_positions;
ALTER TABLE watcher RENAME TO old_watcher;

CREATE TABLE versions (
    number INTEGER PRIMARY KEY, parent INTEGER, time REAL NOT NULL, summary TEXT NOT NULL,
    sha256 TEXT NOT NULL
) STRICT;
CREATE TABLE state (current INTEGER) STRICT;
CREATE TABLE learned (
    version INTEGER NOT NULL, file_status TEXT NOT NULL, head_digest TEXT NOT NULL,
    size INTEGER NOT NULL, sha256 TEXT NOT NULL, line INTEGER NOT NULL, labelling TEXT NOT NULL,
    skipped_line INTEGER NOT NULL
) STRICT;
CREATE TABLE scanned (
    head_digest TEXT NOT NULL, size INTEGER NOT NULL, sha256 TEXT NOT NULL, line INTEGER NOT NULL,
    source TEXT NOT NULL, unreadable_count INTEGER NOT NULL, UNIQUE (source, sha256)
) STRICT;
CREATE TABLE findings (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, verdict TEXT NOT NULL,
    entity TEXT NOT NULL, state TEXT NOT NULL, count INTEGER NOT NULL, first_time REAL,
    last_time REAL, score REAL NOT NULL, threshold REAL NOT NULL, behaviour TEXT, source TEXT,
    line INTEGER, updated REAL NOT NULL, reasons TEXT NOT NULL, examples TEXT NOT NULL,
    entity_values TEXT NOT NULL, novelty INTEGER NOT NULL
) STRICT;
CREATE INDEX findings_by_state ON findings (state);
CREATE INDEX health ON findings (verdict, state) WHERE kind = 'health';
CREATE TABLE samples (id TEXT, slot INTEGER, item TEXT NOT NULL, PRIMARY KEY (id, slot)) STRICT;
CREATE TABLE outbox (id TEXT PRIMARY KEY, changes INTEGER NOT NULL, sent REAL) STRICT;
CREATE INDEX unsent ON outbox (sent) WHERE changes > 0;
CREATE TABLE suppressions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fields TEXT NOT NULL UNIQUE, expires REAL,
    reason TEXT NOT NULL, alerts INTEGER NOT NULL
) STRICT;
CREATE TABLE offers (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, description TEXT NOT NULL,
    rows BLOB NOT NULL
) STRICT;
CREATE TABLE labels (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, name TEXT NOT NULL, description TEXT NOT NULL,
    time REAL NOT NULL, block INTEGER NOT NULL, version INTEGER NOT NULL,
    is_active INTEGER NOT NULL, removed_in TEXT NOT NULL
) STRICT;
CREATE TABLE covered (
    label INTEGER NOT NULL, finding TEXT, item TEXT NOT NULL, is_trained INTEGER NOT NULL
) STRICT;
CREATE INDEX covered_items ON covered (item);
CREATE TABLE counters (name TEXT PRIMARY KEY, total INTEGER NOT NULL) STRICT;
CREATE TABLE hours (
    start INTEGER PRIMARY KEY, items INTEGER NOT NULL, alerts INTEGER NOT NULL,
    findings INTEGER NOT NULL, updated REAL NOT NULL
) STRICT;
CREATE TABLE positions (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
CREATE TABLE ranks (
    id TEXT PRIMARY KEY, hour INTEGER NOT NULL, evidence REAL NOT NULL, is_held INTEGER NOT NULL
) STRICT;
CREATE INDEX ranks_by_hour ON ranks (hour, evidence, is_held);
CREATE TABLE watcher (health TEXT NOT NULL) STRICT;

-- The id of a removed suppression is not reused.
UPDATE sqlite_sequence SET name = 'suppressions' WHERE name = 'old_suppressions';
INSERT INTO versions SELECT * FROM old_versions ORDER BY rowid;
DROP TABLE old_versions;
INSERT INTO state SELECT * FROM old_state ORDER BY rowid;
DROP TABLE old_state;
INSERT INTO learned SELECT *, 0 FROM old_learned ORDER BY rowid;
DROP TABLE old_learned;
INSERT INTO findings SELECT *, '{}', 0 FROM old_findings ORDER BY rowid;
DROP TABLE old_findings;
INSERT INTO samples SELECT * FROM old_samples ORDER BY rowid;
DROP TABLE old_samples;
INSERT INTO outbox SELECT * FROM old_outbox ORDER BY rowid;
DROP TABLE old_outbox;
INSERT INTO suppressions SELECT * FROM old_suppressions ORDER BY rowid;
DROP TABLE old_suppressions;
INSERT INTO offers SELECT * FROM old_offers ORDER BY rowid;
DROP TABLE old_offers;
INSERT INTO labels SELECT * FROM old_labels ORDER BY rowid;
DROP TABLE old_labels;
INSERT INTO covered SELECT * FROM old_covered ORDER BY rowid;
DROP TABLE old_covered;
INSERT INTO counters SELECT * FROM old_counters ORDER BY rowid;
DROP TABLE old_counters;
INSERT INTO hours SELECT * FROM old_hours ORDER BY rowid;
DROP TABLE old_hours;
INSERT INTO positions SELECT * FROM old_positions ORDER BY rowid;
DROP TABLE old_positions;
INSERT INTO watcher SELECT * FROM old_watcher ORDER BY rowid;
DROP TABLE old_watcher;
