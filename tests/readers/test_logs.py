import gzip
import os
import subprocess
import sys
import threading

import pytest
from readers.flow_samples import KDD_ROW, TABLE, get_content, load, save, zeek_tsv

from keenwatch.errors import (
    EmptyInputError,
    InvalidArgumentError,
)
from keenwatch.readers import open_log, read, read_label_map
from keenwatch.readers.errors import (
    CorruptFileError,
    EncodingError,
    FileAccessError,
    InvalidLabelMapError,
    UnknownFormatError,
)


def test_a_directory_is_read_in_natural_order_and_other_logs_are_counted(tmp_path):
    for name in ("conn.10.log", "conn.9.log", "a/conn.log", ".hidden"):
        save(tmp_path, zeek_tsv(), name)
    for name in ("dns.1.log", "dns.2.log"):
        save(tmp_path, zeek_tsv([{"ts": 1, "query": "example.org"}], path="dns"), name)
    save(tmp_path, "Connection summary\n  Ports | Sources\n  80 50.0% | 10.0.0.1 9%\n", "summary")
    (tmp_path / "loop").symlink_to(tmp_path)

    logs = read(tmp_path)
    sources = [
        source for batch in logs for source in batch.rows["source"].unique(maintain_order=True)
    ]

    assert sources == [str(tmp_path / name) for name in ("a/conn.log", "conn.9.log", "conn.10.log")]
    assert len(logs.files) == 6
    dns, summary = logs.notes()
    assert dns.startswith("skipped 2 files") and "'dns' log" in dns
    assert summary.startswith("skipped 1 file,")
    assert [len(batch) for batch in logs.read_file(logs.files[0])] == [3]
    assert list(logs.read_file(logs.files[-1])) == []


def test_incompatible_files_never_share_a_batch(tmp_path):
    texts = [zeek_tsv(), zeek_tsv(), TABLE, KDD_ROW]
    logs = read(*(save(tmp_path, text, str(at)) for at, text in enumerate(texts)))
    assert [(b.sensor, len(b)) for b in logs] == [("zeek", 6), ("table", 3), ("table", 1)]


def test_a_directory_without_a_usable_log_is_an_error(tmp_path):
    with pytest.raises(EmptyInputError):
        read(tmp_path)
    save(tmp_path, "Dear diary\n")
    with pytest.raises(UnknownFormatError):
        list(read(tmp_path))


@pytest.mark.parametrize(
    ("data", "error_class"),
    [
        (b"", EmptyInputError),
        (gzip.compress(b" \n"), EmptyInputError),
        (b"\x7fELF\0\0\1", UnknownFormatError),
        (TABLE.encode("cp1252"), EncodingError),
        (TABLE.replace("\n", "\r"), EncodingError),
        ("\x1b[31mhello\n", UnknownFormatError),
        ('{"a": 1}\n', UnknownFormatError),
        (gzip.compress(TABLE.encode())[:15], CorruptFileError),
        (zeek_tsv().split("1700")[0], EmptyInputError),
        (zeek_tsv().split("Ca")[0], EmptyInputError),
        (b"PAR1\x15 and no more", CorruptFileError),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_named_file_that_cannot_be_used_is_an_error(tmp_path, data, error_class):
    path = save(tmp_path, data)
    with pytest.raises(error_class) as error:
        list(read(path))
    assert error.value.file == str(path)


def test_a_missing_file_or_format_is_an_error(tmp_path):
    with pytest.raises(FileAccessError):
        list(read(tmp_path / "absent"))
    with pytest.raises(InvalidArgumentError):
        read(tmp_path, format="xml")


def test_a_given_format_overrides_the_content(tmp_path):
    path = save(tmp_path, "copied by hand\n" + zeek_tsv())
    logs = read(path, format="zeek")
    assert [len(batch) for batch in logs] == [3]
    assert logs.notes() == [f"{path}: 1 unreadable record, first on line 1"]


def test_gzip_is_known_by_content_and_may_have_several_members(tmp_path):
    text = zeek_tsv().encode()
    path = save(tmp_path, gzip.compress(text) * 2)
    assert len(load(path)[0]) == 6
    with open_log(path) as stream:
        assert stream.read() == text * 2


def test_a_truncated_gzip_gives_its_whole_lines_and_a_note(tmp_path):
    compressed = gzip.compress(f"{KDD_ROW},normal.\n".encode() * 3, compresslevel=0)
    batch, notes = load(save(tmp_path, compressed[:-12]))
    assert batch.rows["label"].to_list() == ["normal", "normal"]
    assert notes == ["the compressed data is cut off or damaged"]


def test_a_large_file_comes_in_several_batches(tmp_path):
    path = save(tmp_path, f"{KDD_ROW},normal.\n" * 70_000 + "2,tcp,ht")
    logs = read(path)
    batches = list(logs)
    assert len(batches) > 1
    assert [line for batch in batches for line in batch.rows["line"]] == list(range(1, 70_001))
    assert logs.notes() == [f"{path}: 1 unreadable record, first on line 70001"]


def test_notes_are_bounded(tmp_path):
    for n, name in enumerate("abcdefghijklmn"):
        save(tmp_path, zeek_tsv() + "cut\n", f"conn.{n}")
        save(tmp_path, f"{name},{name}\n1,2\n", f"other.{n}")
    logs = read(tmp_path)
    assert sum(len(batch) for batch in logs) == 42
    assert len(logs.notes()) == 22
    assert logs.notes()[10] == "4 more files had such damage"


def test_standard_input_may_hold_all_of_zeeks_logs():
    script = "from keenwatch.readers import read; print([b.rows.row(2)[:2] for b in read('-')])"
    compressed = gzip.compress((zeek_tsv([{"ts": 1}], path="dns") + zeek_tsv()).encode())
    run = subprocess.run([sys.executable, "-c", script], input=compressed, capture_output=True)
    assert run.stdout == b"[('-', 'Cc')]\n"


def test_a_named_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[TABLE.encode()], daemon=True).start()
    assert get_content(load(pipe)[0]) == get_content(load(save(tmp_path, TABLE))[0])


def test_a_label_map_takes_any_usual_separator(tmp_path):
    text = '\ufeffback. DoS\r\n\nDoS Hulk  dos\nBENIGN,Benign\nWeb Attack;web attack\n"a, b"\tc\n'
    assert read_label_map(save(tmp_path, text)) == {
        **{"back": "dos", "dos hulk": "dos", "normal": "normal"},
        **{"web attack": "web attack", "a, b": "c"},
    }


@pytest.mark.parametrize(
    ("text", "error_class", "line"),
    [
        ("", EmptyInputError, None),
        ("a b\nc\n", InvalidLabelMapError, 2),
        ("a,b,c\n", InvalidLabelMapError, 1),
        ("a b\nA. c\n", InvalidLabelMapError, 2),
        ("a unknown\n", InvalidLabelMapError, 1),
    ],
)
def test_a_bad_label_map_is_an_error(tmp_path, text, error_class, line):
    with pytest.raises(error_class) as error:
        read_label_map(save(tmp_path, text))
    assert error.value.line == line
