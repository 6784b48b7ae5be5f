-- Format 1. A released migration is never edited.
CREATE TABLE versions (
    number INTEGER PRIMARY KEY, parent INTEGER, time REAL, summary TEXT, sha256 TEXT
);
CREATE TABLE state (current INTEGER);
INSERT INTO state VALUES (NULL);
CREATE TABLE learned (
    version INTEGER, stamp TEXT, head TEXT, size INTEGER, sha256 TEXT, line INTEGER, labels TEXT
);
CREATE TABLE findings (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, kind TEXT, verdict TEXT, who TEXT, state TEXT,
    count INTEGER, first REAL, last REAL, score REAL, threshold REAL, behaviour TEXT, source TEXT,
    line INTEGER, updated REAL, reasons TEXT, examples TEXT
);
CREATE INDEX findings_by_state ON findings (state);
CREATE INDEX health ON findings (verdict, state) WHERE kind = 'health';
CREATE TABLE samples (id TEXT, place INTEGER, item TEXT, PRIMARY KEY (id, place));
CREATE TABLE outbox (id TEXT PRIMARY KEY, changes INTEGER, sent REAL);
CREATE INDEX unsent ON outbox (sent) WHERE changes > 0;
CREATE TABLE suppressions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fields TEXT UNIQUE, expires REAL, reason TEXT,
    alerts INTEGER
);
CREATE TABLE offers (number INTEGER PRIMARY KEY, id TEXT UNIQUE, description TEXT, rows BLOB);
CREATE TABLE labels (
    number INTEGER PRIMARY KEY, id TEXT, name TEXT, description TEXT, time REAL, block INTEGER,
    version INTEGER, standing INTEGER, undone TEXT
);
CREATE TABLE covered (label INTEGER, finding TEXT, item TEXT, taught INTEGER);
CREATE INDEX covered_items ON covered (item);
CREATE TABLE counters (name TEXT PRIMARY KEY, total INTEGER);
CREATE TABLE hours (
    start INTEGER PRIMARY KEY, items INTEGER, alerts INTEGER, findings INTEGER, updated REAL
);
CREATE TABLE positions (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE watcher (facts TEXT);
INSERT INTO watcher VALUES ('null');
