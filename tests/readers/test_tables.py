import csv
import io

import pandas as pd
import polars as pl
import pytest
from readers.flow_samples import TABLE, get_content, get_first_row, load, save

from keenwatch.errors import (
    EmptyInputError,
    InvalidArgumentError,
)
from keenwatch.readers import from_frame, read_label_map
from keenwatch.readers.errors import (
    AmbiguousValueError,
    CorruptFileError,
    InvalidColumnError,
    InvalidTimestampError,
    MalformedRecordError,
    UnknownFormatError,
)

CELLS = list(csv.reader(io.StringIO(TABLE)))


def format_csv(rows=CELLS, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def replace_column(column, cells, **dialect):
    at = CELLS[0].index(column)
    rows = [[*r[:at], c, *r[at + 1 :]] for r, c in zip(CELLS, [column, *cells], strict=True)]
    return format_csv(rows, **dialect)


def test_a_table_gives_origin_and_evidence(tmp_path):
    batch, notes = load(save(tmp_path, TABLE))
    assert (batch.sensor, notes) == ("table", [])
    assert batch.rows.row(0)[1:9] == (
        "2",
        2,
        1709287200,
        "normal",
        "10.0.0.1",
        40001,
        "10.0.1.1",
        None,
    )
    assert batch.rows["label"].to_list() == ["normal", "scan", None]
    assert batch.rows.select(batch.evidence).to_dict(as_series=False) == {
        "dst_port": [443, 53, 22],
        "bytes": [1200, 2500000, 80],
        "duration": [0.25, 1234.5, -12],
        "local": [1, 0, 1],
        "protocol": ["tcp", "udp", "tcp"],
        "site": ["zürich", "rome, it", 'the "lab" net'],
    }


FORMS = {
    "windows": "\ufeff" + format_csv(),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "doubled returns": format_csv(quoting=csv.QUOTE_ALL, lineterminator="\r\r\n"),
    "no last newline": TABLE.rstrip(),
    "column order": format_csv([row[::-1] for row in CELLS]),
    "names": format_csv([[f" {n.upper().replace('_', ' ')}" for n in CELLS[0]], *CELLS[1:]]),
    "padding": format_csv([[f" {cell} " for cell in row] for row in CELLS]),
    "title": "sep=,\nFlows, March\n\n" + TABLE,
    "blank rows": TABLE.replace("normal\n", "normal\n\n,,,,,,,,,,\n"),
    "repeated header": format_csv([*CELLS[:2], CELLS[0], *CELLS[2:]]),
    "saved index": format_csv([[at - 1 if at else "", *row] for at, row in enumerate(CELLS)]),
    "trailing separator": format_csv([[*row, ""] for row in CELLS]),
    "decomposed accents": TABLE.replace("ü", "u\u0308"),
    "decimal comma": replace_column("duration", ["0,25", "1.234,5", "-12"], delimiter=";"),
    "thousands": replace_column("bytes", ["1,200", "2,500,000", "80"]),
    "letter case": TABLE.replace("tcp", "TCP").replace("Zürich", "ZÜRICH"),
    "cells of two lines": TABLE.replace("Rome, IT", "Rome,\r\nIT").replace("src_ip", '"src\nip"'),
    "hex ports": replace_column("dst_port", ["0x01bb", "53", "0x16"]),
    "day first": replace_column(
        "time", ["1/3/2024 10:00", "14/3/2024 13:30:05", "25/3/24 23:59:59"]
    ),
    "month first": replace_column(
        "time", ["3/1/24 10:00 AM", "3/14/24 1:30:05 PM", "3/25/24 23:59:59"]
    ),
    "zones": replace_column(
        "time", ["2024-03-01T11:00:00+01:00", "2024-03-14T13:30:05Z", "2024-03-25 18:59:59 -0500"]
    ),
    "epochs": replace_column("time", ["1709287200", "1710423005000", "1711411199000000"]),
    "date and time": TABLE.replace("time,", "date,time,").replace(" 1", ",1").replace(" 2", ",2"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_saved_another_way_is_the_same(tmp_path, form):
    batch, notes = load(save(tmp_path, FORMS[form]))
    assert get_content(batch) == get_content(load(save(tmp_path, TABLE))[0])
    assert notes == []


def test_frames_and_parquet_are_the_same(tmp_path):
    path = save(tmp_path, TABLE)
    expected = get_content(load(path)[0])
    typed = pl.read_csv(path, try_parse_dates=True)
    for frame in (typed, pl.read_csv(path, infer_schema=False), pd.read_csv(path)):
        assert get_content(from_frame(frame)) == expected
    typed.write_parquet(path)
    assert get_content(load(path)[0]) == expected


@pytest.mark.parametrize(
    ("text", "error_class", "details"),
    [
        (
            replace_column("time", ["1/3/2024 10:00"] * 3),
            AmbiguousValueError,
            {"value": "1/3/2024 10:00"},
        ),
        (replace_column("time", ["45352.41"] * 3), AmbiguousValueError, {"value": "45352.41"}),
        (replace_column("time", ["59:50.3"] * 3), InvalidTimestampError, {"value": "59:50.3"}),
        ("a;b\n1,234;5\n", AmbiguousValueError, {"value": "1,234"}),
        ("a;b\n1.234;5\n", AmbiguousValueError, {"value": "1.234"}),
        ("dport,b\n52.324,0.5\n", AmbiguousValueError, {"value": "52.324"}),
        ("a,A\n1,2\n", InvalidColumnError, {"column": "a"}),
        ("a,b\n1,2\n3,4\nb,a\n5,6\n", InvalidColumnError, {}),
        ("id,src,src_port,label\n1,a,2,b\n", EmptyInputError, {}),
        ("src,dst,bytes\n", EmptyInputError, {}),
        ("1,2,3\n4,5,6\n", UnknownFormatError, {"content": "other text"}),
    ],
)
def test_an_ambiguous_table_is_rejected(tmp_path, text, error_class, details):
    with pytest.raises(error_class) as error:
        load(save(tmp_path, text))
    assert (error.value.file, error.value.details) == (str(tmp_path / "log"), details)


def test_malformed_rows_are_counted_and_do_not_affect_others(tmp_path):
    row = TABLE.splitlines()[1]
    bad = [
        row[:30],
        row + ",1",
        row.replace("Zürich", '"open'),
        row.replace("Zürich", '"a"\rb'),
        row.replace("1200", "#DIV/0!"),
        "Total,,,,,,1222.75,2501280,,,",
    ]
    batch, notes = load(save(tmp_path, TABLE + "".join(f"{line}\n{row}\n" for line in bad)))
    assert batch.rows["line"].to_list() == [2, 3, 4, 6, 8, 10, 12, 14, 16]
    assert notes == ["6 unreadable records, first on line 5"]


@pytest.mark.parametrize("total", ["Total,,30", '"Grand total",ab,30', ",TOTAL:,30"])
def test_a_row_of_totals_is_no_flow(tmp_path, total):
    batch, notes = load(save(tmp_path, f",kind,bytes\n0,a,10\n1,total b,20\n{total}\n"))
    assert batch.rows["bytes"].to_list() == [10, 20]
    assert notes == ["1 unreadable record, first on line 4"]


@pytest.mark.parametrize("mark", ".,")
def test_a_grouped_port_shows_how_all_numbers_are_grouped(tmp_path, mark):
    text = "sport;dport;bytes\n52.324;8.080;1.200\n999;80;60\n".replace(".", mark)
    rows = load(save(tmp_path, text))[0].rows
    assert rows["src_port", "dst_port", "bytes"].rows() == [(52324, 8080, 1200), (999, 80, 60)]


def test_damaged_parquet_prints_nothing(tmp_path, capfd):
    pl.read_csv(TABLE.encode()).write_parquet(whole := io.BytesIO(), compression="uncompressed")
    data = bytearray(whole.getvalue())
    data[300] ^= 0x7F  # In a page's header, where Polars panics.
    with pytest.raises(CorruptFileError):
        load(save(tmp_path, bytes(data)))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"label": [0, 1]}, ["normal", "attack"]),
        ({"label": [0.0, 1.0]}, ["normal", "attack"]),
        ({"is_attack": [False, True]}, ["normal", "attack"]),
        ({"label": [0, 1, 1], "attack_cat": ["", "DoS", ""]}, ["normal", "dos", "attack"]),
        ({"Label": [0, 1], "Attack": ["Benign", "DoS"]}, ["normal", "dos"]),
        ({"label": ["normal", "DoS"], "attack": [0, 1]}, ["normal", "dos"]),
    ],
)
def test_binary_labels_have_names(columns, labels):
    batch = from_frame(pl.DataFrame(columns).with_columns(n=1))
    assert batch.rows["label"].to_list() == labels


def test_a_label_map_may_name_binary_labels_as_the_log_does(tmp_path):
    assert read_label_map(save(tmp_path, "0 normal\n1 dos\n")) == {
        "normal": "normal",
        "attack": "dos",
    }


def test_missing_and_infinite_numbers_are_null(tmp_path):
    cells = ["1", "Infinity", "-inf", "NaN", "", "-", "N/A", "1e39"]
    batch, notes = load(save(tmp_path, "kind,n\n" + "".join(f"x^,{cell}\n" for cell in cells)))
    assert (batch.rows["n"].to_list(), notes) == ([1] + [None] * 7, [])


def test_late_and_outlying_times_keep_their_rows(tmp_path):
    batch, _ = load(save(tmp_path, replace_column("time", ["1709287200", "5", "soon"])))
    assert batch.rows["time"].to_list() == [1709287200, 5, None]


def test_identifiers_and_timestamps_are_not_features():
    frame = {
        **{"Flow ID": "a", "Unnamed: 0": 0, "sport": 4, "saddr": "10.0.0.1", "gateway": "fe80::1"},
        **{"nic": "02:00:00:00:00:01", "logged": "2024-03-01 10:00", "close_time": 1709287200},
        **{"difficulty": 21, "alerted": True, "line": 9, "item": "x", "failed": 1, "bytes": 60},
        **{"label": 1, "attack_cat": "Worms", "idle_time": 3},
    }
    batch = from_frame(pl.DataFrame([frame]))
    assert batch.evidence == ["bytes", "failed_", "idle_time", "item_", "line_"]
    assert get_first_row(batch, "item", "line", "src", "src_port", "label") == (
        "1",
        1,
        "10.0.0.1",
        4,
        "worms",
    )


def test_labels_have_one_spelling():
    labels = ["BENIGN", "Normal.", " Smurf. ", "Background", "unknown", "", None]
    batch = from_frame(pd.DataFrame({"n": 1, "Label": labels}))
    assert batch.rows["label"].to_list() == ["normal", "normal", "smurf", None, None, None, None]


def test_a_frame_with_calls_holds_traces():
    batch = from_frame(pd.DataFrame({"calls": [["read", "close"]]}))
    assert (batch.kind, batch.rows["calls"].to_list()) == ("traces", [["read", "close"]])


@pytest.mark.parametrize(
    ("frame", "error_class"),
    [
        (pl.DataFrame({"n": []}), EmptyInputError),
        (pd.DataFrame({"n": [1, 2, "many"]}), MalformedRecordError),
        ([1, 2], InvalidArgumentError),
    ],
)
def test_a_bad_frame_is_an_error(frame, error_class):
    with pytest.raises(error_class):
        from_frame(frame)


def test_a_row_of_totals_in_a_frame_or_parquet_is_no_flow(tmp_path):
    table = pl.DataFrame({"id": [0, 1, None], "kind": ["a", "total", "Total"], "bytes": [1, 2, 3]})
    table.write_parquet(tmp_path / "log")
    batch, notes = load(tmp_path / "log")
    assert batch.rows["bytes"].to_list() == [1, 2]
    assert notes == ["1 unreadable record, first on line 3"]
    summed = pd.DataFrame({"bytes": [1, 2]})
    summed.loc["Total"] = summed.sum()
    for frame in (table, summed):
        with pytest.raises(MalformedRecordError):
            from_frame(frame)


@pytest.mark.parametrize("protocols", [[6, 17], [6.0, 17.0], ["TCP", "17"]])
def test_a_protocol_is_the_same_by_name_and_by_number(tmp_path, protocols):
    table = pl.DataFrame({"Proto": protocols, "bytes": [1, 2]})
    for batch in (from_frame(table), load(save(tmp_path, table.write_csv()))[0]):
        assert batch.rows["proto"].to_list() == ["tcp", "udp"]


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ("SF,0,normal\nS0,1,DDoS\n", ["normal", "ddos"]),
        ("S0,1,ddos\n", ["ddos"]),
        ("SF,0,query\nS0,1,reply\n", ["normal", "attack"]),
        ("S0,1,8\n", ["attack"]),
    ],
)
def test_a_type_column_is_a_label_where_it_agrees_with_the_label(tmp_path, rows, labels):
    batch, _ = load(save(tmp_path, f"conn_state,label,type\n{rows}"))
    assert batch.rows["label"].to_list() == labels
    assert ("type" in batch.evidence) == ("attack" in labels)


def test_text_that_may_hold_secrets_is_no_evidence_but_its_size_is():
    names = ["payload", "http.url", "User Agent", "cmdline", "http_method"]
    table = pl.DataFrame(dict.fromkeys(names, "x") | {"payload_bytes": 5, "password": 1234})
    batch = from_frame(table)
    assert [n for n in batch.evidence if batch.rows[n].count()] == ["http_method", "payload_bytes"]


@pytest.mark.parametrize("dtype", [pl.Datetime("ms"), pl.Datetime("us", "Asia/Tokyo"), pl.Date])
def test_an_out_of_range_time_is_null(dtype):
    ticks = pl.Series([0, 2**31 - 1 if dtype == pl.Date else 2**63 - 1])
    batch = from_frame(pl.DataFrame({"time": ticks.cast(dtype), "bytes": [1, 2]}))
    assert batch.rows["time"].to_list() == [0, None]
