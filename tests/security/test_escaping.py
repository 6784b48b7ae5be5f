"""Text from a log, or from its name, is escaped in every output."""

import json
import urllib.request
from pathlib import Path

import polars as pl
import pytest

from keenwatch import read
from keenwatch.readers.errors import FileAccessError
from keenwatch.samples import flows

CONTROL_TEXT = "=2+3\x1b]0;x\x07\x9b2j\u202e[blink]<script>$\\frac{$"
ESCAPED_TEXT = r"=2+3\x1b]0;x\x07\x9b2j\u202e[blink]<script>$\frac{$"


def is_printable(text):
    return text.replace("\n", "").isprintable()


def test_every_output_escapes_log_text(cli, watch_until):
    def write_log(name, **options):
        log = flows.simulate(300, attacks={"flood": 60}, **options)
        injected = pl.when(pl.col("label") == "flood").then(pl.lit(CONTROL_TEXT))
        columns = ("uid", "id.orig_h", "service")
        log = log.with_columns(injected.otherwise(name).alias(name) for name in columns)
        log = log.with_columns(pl.col("label").replace("flood", ESCAPED_TEXT))
        flows.write_log(log, path := Path("logs", f"{CONTROL_TEXT}\n{name}"), labelled=True)
        with path.open("a") as file:
            file.write(f"{CONTROL_TEXT}\n")
        return path

    first, second = write_log("first"), write_log("second", seed=1)
    Path("logs", CONTROL_TEXT).write_text(f"{CONTROL_TEXT}\n" * 2)
    rate = "--false-alarm-rate", 0.05
    for arguments in (
        ["learn", "model", first],
        ["score", "model", "logs"],
        ["scan", "model", second, *rate],
        ["review", "model"],
        ["review", "model", "--json"],
        ["status", "model"],
        ["status", "model", "--json"],
        ["history", "model"],
        ["evaluate", "model", second],
        ["evaluate", "model", second, "--json"],
        ["score", "model", Path("logs", CONTROL_TEXT)],
    ):
        _, out, err = cli(*arguments)
        assert "=2+3" in out + err and is_printable(out + err), arguments

    rows = cli("score", "model", second, *rate).rows()
    assert all(f"'{ESCAPED_TEXT}" in rows[name] for name in ("item", "verdict", "closest"))
    events = map(json.loads, cli("scan", "model", second, *rate).out.splitlines())
    assert [ESCAPED_TEXT] in [event["finding_info"]["types"] for event in events]
    page = Path("evaluation.html").read_text()
    assert is_printable(page) and "<script>" not in page and r"\u202e[blink]&lt;script&gt;" in page

    metrics = []

    def fetch_metrics(messages):
        if any("Skipping" in message for message in messages):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            url = next(
                message.split()[-1] for message in messages if "http://127.0.0.1:" in message
            )
            metrics.append(opener.open(url).read().decode())
        return bool(metrics)

    watch_until(fetch_metrics, metrics_address="0")
    assert "keenwatch_alerts" in metrics[0] and "=2+3" not in metrics[0]
    assert is_printable(Path("findings.json").read_text())


def test_a_library_error_is_one_escaped_line():
    with pytest.raises(FileAccessError) as error:
        list(read(f"{CONTROL_TEXT}\n"))
    assert error.value.file == f"{CONTROL_TEXT}\n"
    assert str(error.value).startswith(ESCAPED_TEXT + r"\n: ")
