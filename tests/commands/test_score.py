"""The output of `score`, its determinism, and the forms of its input."""

import gzip
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from keenwatch.readers.errors import FileAccessError
from keenwatch.samples import flows, traces


def test_score_prints_one_row_per_item_in_order_and_writes_nothing(cli, model, log, snapshot):
    before = snapshot(model)
    rows = cli("score", model, log).rows()
    assert rows.columns == ["source", "item", "score", "verdict", "closest"]
    uids = [line.split("\t")[1] for line in log.read_text().splitlines() if line[0] != "#"]
    assert rows["item"].to_list() == uids
    assert rows["score"].is_finite().all()
    assert rows["closest"].is_null().all()
    assert snapshot(model) == before


def test_a_larger_budget_only_adds_alerts(cli, model, log):
    strict, lenient = (
        cli("score", model, log, "--false-alarm-rate", r).rows() for r in (0.01, 0.3)
    )
    assert strict["score"].equals(lenient["score"])
    assert set(strict.filter(verdict="unknown")["item"]) < set(
        lenient.filter(verdict="unknown")["item"]
    )


@pytest.mark.parametrize("kind", ["flows", "traces"])
def test_the_same_seed_and_blocks_give_the_same_model(cli, installed, log, write_zeek_log, kind):
    normal, attack = traces.FIRST.work, traces.FIRST.misbehaving
    if kind == "flows":
        normal, attack = (
            log,
            write_zeek_log(Path("attack.log"), flow_count=10, attacks={"flood": 90}),
        )
    for name, seed, run in (("one", 7, cli), ("two", 7, installed), ("other", 8, cli)):
        run("learn", name, normal, "--seed", seed).ok()
        cli("learn", name, attack, "--label", "bad").ok()
    one, two, other = (
        Path(name, "versions/000002.safetensors").read_bytes() for name in ("one", "two", "other")
    )
    assert one == two != other
    assert cli("score", "one", normal).ok() == cli("score", "two", normal)


def test_standard_input(cli, installed, model, log):
    piped = installed("score", model, "-", input=log.read_text()).rows()
    assert piped.equals(cli("score", model, log).rows().with_columns(source=pl.lit("-")))
    assert "300 flows" in installed("learn", model, "-", input=log.read_text()).ok().out


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        (os.fsdecode(b"caf\xe9.log"), "caf\ufffd.log"),
        ("two\nlines", "two\\nlines"),
        ('a,"b" [red]*?#%.log', 'a,"b" [red]*?#%.log'),
        ("=1+1", "'=1+1"),
        ("-x", "'-x"),
        ("a;=b;@c", "a;'=b;'@c"),
    ],
)
def test_unusual_file_names(cli, model, name, escaped):
    Path(name).write_text("open read read close\n")
    cli("learn", "--", f"{name}.model", name).ok()
    assert "Nothing new" in cli("learn", "--", f"{name}.model", name).ok().out
    assert cli("score", "--", f"{name}.model", name).rows()["source"].to_list() == [escaped]
    error = cli("score", "--", model, f"{name}.absent").assert_error(FileAccessError)
    assert error.file == f"{name}.absent"


def test_control_characters_and_formulas_are_escaped(cli, model):
    label = "=cmd()[/bold]"
    log = flows.simulate(10, attacks={"flood": 90}).with_columns(
        uid=pl.lit("@sum(1)\x1b]0;title\x07"), label=pl.col("label").replace("flood", label)
    )
    flows.write_log(log, Path("crafted.log"), labelled=True)
    for arguments in (["learn", model, "crafted.log"], ["status", model], ["history", model]):
        _, out, err = cli(*arguments).ok()
        assert label in out
        assert (out + err).replace("\n", "").isprintable()
    rows = cli("score", model, "crafted.log").rows()
    assert set(rows["item"]) == {"'@sum(1)\\x1b]0;title\\x07"}
    assert set(rows["closest"]) == {f"'{label}"}
    assert f"'{label}" in rows["verdict"]


def test_table_dialects_give_the_same_scores(cli, model):
    columns = ["proto", "conn_state", "duration", "orig_bytes", "resp_pkts"]
    names = ["kind", "ending", "wait", "size", "replies"]
    old, new = (flows.simulate(300, seed=n).select(columns) for n in (0, 1))
    old.columns = new.columns = names
    old.write_csv("old.csv")
    cli("learn", "table", "old.csv").ok()

    text = new.write_csv()
    forms = {
        "plain.csv": text,
        "excel.csv": "\ufeff" + text.replace("\n", "\r\n"),
        "unterminated.csv": text.rstrip("\n"),
        "quoted.csv": new.write_csv(quote_style="always"),
        "tabs.tsv": new.write_csv(separator="\t"),
        "european.csv": new.write_csv(separator=";", decimal_comma=True),
        "reordered.csv": new.select(names[::-1]).write_csv(),
        "pandas.csv": new.with_row_index("").write_csv().removeprefix('""'),
        "r.csv": new.write_csv(null_value="NA", quote_style="non_numeric"),
    }
    for name, form in forms.items():
        Path(name).write_bytes(form.encode())
    Path("zipped.gz").write_bytes(gzip.compress(text.encode()))
    new.write_parquet("table.parquet")
    shutil.copy("table.parquet", "no-suffix")
    expected = cli("score", "table", "plain.csv").rows()["score"]
    assert expected.n_unique() > 200
    for name in [*forms, "zipped.gz", "table.parquet", "no-suffix"]:
        assert cli("score", "table", name).rows()["score"].equals(expected), name
    Path("utf16.csv").write_text(text, encoding="utf-16")
    assert cli("score", "table", "utf16.csv").rows()["score"].equals(expected)


def test_another_seed_for_an_existing_model_gets_a_note(cli, log):
    assert "seed" not in cli("learn", "seeded", log, "--seed", 7).ok().err
    assert "seed" not in cli("learn", "seeded", log).ok().err
    assert "keeps its seed of 7" in cli("learn", "seeded", log, "--seed", 0).ok().err
