"""Subdomains, URL paths, queries and user agents stay in the logs."""

import json

import polars as pl
from support.site_log import DAY, START_TIME, SiteLog, make_labels, make_times

from keenwatch.readers.decoding import zstd
from keenwatch.store.checkpoints import load_checkpoints
from keenwatch.store.directory import ModelDirectory

SECRET = "q7secretz9"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def make_log(start):
    times = make_times(200, 300, 0.1, start)
    names = [f"{label}.{SECRET}.tunnel.example" for label in make_labels(200, 40)]
    log = SiteLog().add_browsing(100, start).add_queries(times, names, kind="TXT", answer=SECRET)
    request = {"host": "cdn.implant.example", "uri": f"/{SECRET}?key={SECRET}"}
    log.add_connections(times, port=80, http=request | {"user_agent": SECRET})
    request = {"uri": f"http://user:{SECRET}@proxied.example/{SECRET}", "user_agent": SECRET}
    return log.add_connections(times, dst="10.0.0.80", port=3128, http=request)


def decompress_database(model):
    """Return the checkpoints and the rows of offered groups, which the database compresses."""
    with ModelDirectory(model).open_transaction() as db:
        checkpoints = load_checkpoints(db).values()
        blobs = [c for row in db.execute("SELECT * FROM offers") for c in row if type(c) is bytes]
    return [
        [zstd.decompress(each) if each.startswith(ZSTD_MAGIC) else each for each in checkpoints],
        [pl.read_parquet(blob).write_json().encode() for blob in blobs],
    ]


def test_secrets_reach_no_output_and_no_stored_file(model, cli, run_watch, tmp_path):
    log, logs = make_log(START_TIME + DAY), tmp_path / "logs"
    middle = START_TIME + DAY + 50_000  # A snapshot, and then a journal.
    run_watch(model, log.write_zeek(logs, end=middle), len(log.list_records("conn", end=middle)))
    outputs = [run_watch(model, log.write_zeek(logs, start=middle), 500)]
    later = make_log(START_TIME + 5 * DAY).write_zeek(tmp_path / "later")
    results = [
        cli("hunt", later, "--report", tmp_path / "hunt.html"),
        cli("scan", model, later),
        *(cli("score", model, later, "--type", name) for name in ("host_pair", "dns_domain")),
        review := cli("review", model, "--json"),
    ]
    group = next(group for group in json.loads(review.out) if "tunnel" in group["description"])
    results += [cli("label", model, group["id"], "tunnel"), cli("learn", model, later)]
    outputs += [result.ok().out + result.err for result in results]
    contents = [text.encode() for text in [*outputs, (tmp_path / "hunt.html").read_text()]]
    contents += [path.read_bytes() for path in model.rglob("*") if path.is_file()]
    for stored in decompress_database(model):
        for name in (b"tunnel.example", b"cdn.implant.example", b"proxied.example"):
            assert any(name in content for content in stored), "stored text must be searchable"
        contents += stored
    assert [index for index, content in enumerate(contents) if SECRET.encode() in content] == []
