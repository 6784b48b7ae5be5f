"""The model directory: typed records, SQLite tables and migrations."""
