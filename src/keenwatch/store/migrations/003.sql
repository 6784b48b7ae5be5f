-- Format 3: a site has several detectors. The empty key is that of its first one.
ALTER TABLE findings ADD COLUMN detector TEXT NOT NULL DEFAULT '';
ALTER TABLE offers ADD COLUMN detector TEXT NOT NULL DEFAULT '';
ALTER TABLE labels ADD COLUMN detector TEXT NOT NULL DEFAULT '';
