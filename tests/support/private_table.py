"""A table whose unrecognised columns hold secrets, and a search for them in a model directory."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

SECRET = "hunter"  # Every private text value contains it.
TEXT_COLUMNS = ("api_key", "bearer", "jwt", "email", "query")
CARD_PREFIX, SSN_PREFIX = "4111", "5372"  # Of the numbers in `credit_card` and `ssn`.


def make_table(row_count, seed, attack_count=0):
    """The last `attack_count` rows come from one source, with values that no other row has."""
    rng = np.random.default_rng(seed)
    is_attack = np.arange(row_count) >= row_count - attack_count
    users = np.where(is_attack, 90 + seed, rng.integers(8, size=row_count))
    return pl.DataFrame(
        {
            "time": 1_767_600_000 + seed * 86_400 + np.arange(row_count) * 7,
            "src_ip": [f"10.0.0.{user + 1}" for user in users],
            "dst_ip": "10.0.1.1",
            "service": np.where(is_attack, "telnet", rng.choice(["http", "dns"], row_count)),
            "bytes": rng.integers(100, 900, row_count),
            "credit_card": int(CARD_PREFIX) * 10**12 + (users + 1) * 9_876_543_211,
            "ssn": int(SSN_PREFIX) * 10**5 + (users + 1) * 997,
            **{name: [f"{SECRET}-{name}-{user}" for user in users] for name in TEXT_COLUMNS},
        }
    )


def read_stored_tables(directory):
    """Return the Parquet tables of all version files and review groups."""
    contents = [
        array.tobytes()
        for file in Path(directory, "versions").iterdir()
        if file.stat().st_size
        for array in safetensors.numpy.load(file.read_bytes()).values()
    ]
    with closing(sqlite3.connect(Path(directory, "keenwatch.db"))) as db:
        contents += [content for (content,) in db.execute("SELECT rows FROM offers")]
    return [pl.read_parquet(io.BytesIO(each)) for each in contents if each.startswith(b"PAR1")]


def dump_directory(directory):
    """Return the bytes of every file, followed by the decompressed tables as CSV."""
    files = [file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()]
    return b"".join(files + [rows.write_csv().encode() for rows in read_stored_tables(directory)])
