"""Write `private-table-1.tar.xz`, a table model with secrets in every part of its directory.

Usage, with keenwatch 0.1.0 installed: PYTHONPATH=tests python tests/released/write_private_table.py
"""

import json
import sqlite3
import subprocess
import tarfile
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

from support.private_table import SECRET, make_table
from support.scenarios import COMMAND


def run_command(*arguments):
    return subprocess.check_output([COMMAND, *map(str, arguments)], text=True)


def watch_until_stored(query):
    arguments = [COMMAND, "watch", "model", "live", "--output", "findings.json"]
    with (
        subprocess.Popen(arguments) as watcher,
        closing(sqlite3.connect("model/keenwatch.db")) as db,
    ):
        deadline = time.monotonic() + 90
        while not db.execute(query).fetchall() and time.monotonic() < deadline:
            time.sleep(0.5)
        watcher.terminate()


def write_fixture(archive_path):
    for seed, (row_count, attack_count) in enumerate([(900, 0), (300, 0), (120, 20), (120, 20)]):
        make_table(row_count, seed, attack_count).write_csv(f"{seed}.csv")
    run_command("learn", "model", "0.csv", "--false-alarm-rate", 0.02)
    run_command("learn", "model", "1.csv")
    run_command("scan", "model", "2.csv")
    group = json.loads(run_command("review", "model", "--json"))[0]
    run_command("label", "model", group["id"], "theft")
    run_command("scan", "model", "3.csv")

    Path("live").mkdir()
    rows = make_table(20, 4).write_csv()
    Path("live/open.csv").write_text(
        f'{rows}{rows.splitlines()[-1].rpartition(",")[0]},"{SECRET}\n'
    )
    table = make_table(20, 5)
    table.with_columns(bytes=table["jwt"]).write_csv("live/mismatch.csv")
    watch_until_stored("SELECT 1 FROM positions WHERE instr(value, CAST('hunter' AS BLOB))")

    groups = json.loads(run_command("review", "model", "--json"))
    with closing(sqlite3.connect("model/keenwatch.db")) as db:  # As eviction leaves free pages.
        db.execute("PRAGMA secure_delete = OFF")
        db.executemany("INSERT INTO samples VALUES ('', ?, ?)", enumerate([SECRET * 900] * 200))
        db.commit()
        db.execute("DELETE FROM samples WHERE id = ''")
        db.commit()
    Path("groups.json").write_text(
        json.dumps([[g["id"], g["verdict"], g["count"]] for g in groups])
    )
    Path("scores.csv").write_text(run_command("score", "model", "3.csv"))
    with tarfile.open(archive_path, "x:xz") as archive:
        for name in ("model", "live", "2.csv", "3.csv", "groups.json", "scores.csv"):
            archive.add(name)


if __name__ == "__main__":
    fixture_path = Path(__file__).resolve().with_name("private-table-1.tar.xz")
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        write_fixture(fixture_path)
