"""One trace a file, UNM and frames, and text that no trace format may detect."""

import datetime

import polars as pl
import pytest
import system_calls

from keenwatch.items import ORIGIN_SCHEMAS, TRACE_SCHEMA
from keenwatch.readers import from_frame, read
from keenwatch.readers.errors import (
    InvalidColumnError,
    MalformedRecordError,
)
from keenwatch.readers.traces import FORMATS


@pytest.mark.parametrize("space", [" ", "\n", "\r\n", "  \n\n", "\t"])
def test_one_trace_has_any_white_space(parse_log, space):
    items = parse_log(space.join(["6", "11", "45", "33", "6"]) + space)
    assert (items.sensor, items("item", "calls")) == ("call numbers", [("1", "6 11 45 33 6")])
    assert dict(items.items.schema) == ORIGIN_SCHEMAS["traces"] | TRACE_SCHEMA


def test_one_trace_of_names_uses_the_names_that_architectures_share(parse_log):
    items = parse_log("open fstat64 mmap2 getuid32 read close never_seen")
    assert items.sensor == "call names"
    assert items("calls") == ["open fstat mmap getuid read close never_seen"]


def test_a_long_trace_is_cut_after_5000_calls(parse_log):
    calls = [str(n % 300) for n in range(12_000)]
    items = parse_log("".join(" ".join(calls[n : n + 3]) + "\n" for n in range(0, 12_000, 3)))
    assert items("item", "line") == [("1", 1), ("2", 1667), ("3", 3334)]
    assert items.items["calls"].to_list() == [calls[:5000], calls[5000:10_000], calls[10_000:]]


def test_damage_in_one_trace_is_counted(parse_log):
    items = parse_log(b"3 4 5\n6 7\xff 8\nx 9\n", format="trace")
    assert (items("calls"), items.unreadable) == (["3 4 5 6 8 9"], (2, 2))


def test_unm_takes_tabs_spaces_blank_lines_and_interleaved_pids(parse_log):
    items = parse_log("8 4  \n9\t2\n\n  8   66\r\n9 5\n8 1")
    assert (items.format, items.sensor, items.unreadable) == ("unm", "call numbers", (0, None))
    assert items("item", "pid", "line", "calls") == [("8", 8, 1, "4 66 1"), ("9", 9, 2, "2 5")]


@pytest.mark.parametrize("damage", ["8", "8 4 4", "8 x", "8 -4", "8.0 4", "9" * 30 + " 4"])
def test_a_damaged_unm_row_is_counted(parse_log, damage):
    items = parse_log(f"8 1\n8 2\n{damage}\n8 3\n")
    assert (items("calls"), items.unreadable) == (["1 2 3"], (1, 3))


def test_a_damaged_unm_file_is_never_taken_for_one_trace(parse_log):
    items = parse_log("4\n" + "8 1\n9 2\n" * 3)
    assert (items("calls"), items.unreadable) == (["1 1 1", "2 2 2"], (1, 1))


@pytest.mark.parametrize(
    "text",
    [
        "Read the manual, then open and close the file.\n",
        "4486\n",
        "bytes\n10\n20\n",
        "1,2,3\n4,5,6\n",
        "1\t2\t3\n4\t5\t6\n",
        "0.5 1.5\n2.5 3.5\n",
        "1700000000\n1700000001\n",
        "int main() {\n  int n;\n  read(0, &n, 4);\n}\n",
        'Notes\n\nWe saw this:\nopen("a", 0) = 3\nIt is harmless.\nNothing to do.\n',
        'malloc(5) = 0x10\nstrlen("a") = 1\nwrite(1, "a", 1) = 1\nfree(0x10) = <void>\n',
        "Jan  2 10:00:00 web sshd[7]: Accepted publickey for ada\n",
        '10.0.0.1 - - [02/Jan/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 5\n',
        '{"message": "type=SYSCALL msg=audit(1.0:1): arch=c000003e"}\n',
        "\n".join(sorted(system_calls.syscalls().names())[:150]),
    ],
)
def test_other_text_is_not_detected_as_a_trace(text):
    assert [format.name for format in FORMATS if format.detect(text)] == []


def test_a_frame_keeps_its_trace_columns():
    noon = datetime.datetime(2026, 1, 2, 12, tzinfo=datetime.UTC)
    given = {"calls": [["mmap2"], ["read"]], "label": ["Benign", "Worm."], "time": [noon, None]}
    batch = from_frame(pl.DataFrame(given | {"program": "sh", "other": 1}), "mine")
    assert (batch.sensor, dict(batch.rows.schema)) == (
        "call names",
        ORIGIN_SCHEMAS["traces"] | TRACE_SCHEMA,
    )
    assert batch.rows.select("item", "calls", "label", "time", "program").rows() == [
        ("1", ["mmap"], "normal", noon.timestamp(), "sh"),
        ("2", ["read"], "worm", None, "sh"),
    ]
    assert from_frame(pl.DataFrame({"calls": [[3, 4]]}), "mine").sensor == "call numbers"


@pytest.mark.parametrize(
    ("columns", "error_class", "details"),
    [
        ({"calls": ["read write"]}, InvalidColumnError, {"column": "calls"}),
        ({"calls": [[1.5]]}, InvalidColumnError, {"column": "calls"}),
        ({"calls": [[1], []]}, MalformedRecordError, {"row": 2}),
        ({"calls": [[1]], "pid": ["x"]}, InvalidColumnError, {"column": "pid"}),
    ],
)
def test_a_bad_frame_is_rejected(columns, error_class, details):
    with pytest.raises(error_class) as error:
        from_frame(pl.DataFrame(columns), "mine")
    assert (error.value.file, error.value.details) == ("mine", details)


def test_adfa_has_an_item_a_file(data):
    directory = data / "adfa-ld" / "Training_Data_Master"
    items = pl.concat(batch.rows for batch in read(directory))
    expected = {str(path): path.read_text().split() for path in directory.iterdir()}
    assert dict(items.select("source", "calls").rows()) == expected


def test_unm_files_keep_every_process_whole(data):
    for path in (data / "unm").glob("*/*/*.int"):
        expected = {}
        for row in filter(None, map(str.split, path.read_text().splitlines())):
            expected.setdefault(int(row[0]), []).append(row[1])
        items = pl.concat(batch.rows for batch in read(path))
        assert len(items) == sum(-(-len(calls) // 5000) for calls in expected.values())
        calls = items.explode("calls").group_by("pid").agg("calls")
        assert dict(calls.rows()) == expected
