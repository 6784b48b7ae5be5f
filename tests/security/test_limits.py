"""Each limit in docs/limits.md, tested just below and just above it."""

import gzip
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from readers.flow_samples import ZEEK_RECORDS, json_lines, load, save, zeek_tsv

from keenwatch import Detector
from keenwatch.detector.config import DetectorConfig, SamplingConfig
from keenwatch.detector.labels import validate_labels
from keenwatch.errors import LabelCountError, LabelLengthError, LimitExceededError
from keenwatch.readers import from_frame, read, read_label_map, step
from keenwatch.readers.errors import UnknownFormatError

CURRENT_DIRECTORY = Path()
ROWS = "a,b\n1,x\n2,y\n"
DECOMPRESSION_LIMIT = "32 MiB plus 500 times its size"


def get_read_error(content, error_class=LimitExceededError):
    with pytest.raises(error_class) as error:
        list(read(content if isinstance(content, Path) else save(CURRENT_DIRECTORY, content)))
    return error.value


def test_line_length_limit():
    row = "3," + "z" * ((16 << 20) - 2)
    assert len(load(save(CURRENT_DIRECTORY, f"{ROWS}{row}\n"))[0]) == 3
    error = get_read_error(f"{ROWS}{row}z\n")
    assert (error.file, error.line, error.details["limit"]) == ("log", 4, 16 << 20)


@pytest.mark.parametrize(("size", "flow_count"), [(65_000, 3), (66_000, 2)])
def test_multiline_row_size_limit(size, flow_count):
    batch, notes = load(save(CURRENT_DIRECTORY, f'{ROWS}3,"{"z" * size}\nz"\n'))
    assert (len(batch), bool(notes)) == (flow_count, flow_count == 2)


def test_column_count_limit():
    table = pl.DataFrame({f"c{n}": [n] for n in range(2001)})
    assert len(from_frame(table.drop("c0")).evidence) == 2000
    expected = {"quantity": "columns", "limit": 2000}
    assert get_read_error(table.write_csv()).details == expected
    with pytest.raises(LimitExceededError) as error:
        from_frame(table)
    assert error.value.details == expected


def test_text_column_count_limit():
    table = pl.DataFrame({f"c{n}": ["x"] for n in range(101)})
    assert Detector().learn(table.drop("c0")).learned == {"normal": 1}
    with pytest.raises(LimitExceededError) as error:
        Detector().learn(table)
    assert error.value.details == {"quantity": "text columns", "limit": 100}


def test_title_line_count_limit():
    assert len(load(save(CURRENT_DIRECTORY, "Title\n" * 19 + ROWS))[0]) == 2
    assert get_read_error("Title\n" * 20 + ROWS, UnknownFormatError).file == "log"


def test_gzip_size_limit_in_read_and_watch(cli, watch_until):
    padding = b"#" + b" " * (1 << 20) + b"\n"
    start = gzip.compress(zeek_tsv().encode())
    assert len(load(save(CURRENT_DIRECTORY, start + gzip.compress(padding) * 31))[0]) == 3
    cli("learn", "model", save(CURRENT_DIRECTORY, start)).ok()
    bomb = save(
        CURRENT_DIRECTORY, start + gzip.compress(padding) * 10_000, "logs/conn.log.gz"
    )  # 10 GB decompressed.
    assert get_read_error(bomb).file == str(bomb)
    watch_until(lambda messages: any(DECOMPRESSION_LIMIT in message for message in messages))


def test_parquet_size_limit():
    pl.select(a=pl.repeat("x" * 1000, 100_000)).write_parquet("bomb")
    assert get_read_error(Path("bomb")).file == "bomb"


def test_parquet_memory_limit():
    pl.select(a=pl.repeat(0, 100_000, dtype=pl.Int64)).write_parquet("valid")
    script = (
        "from keenwatch.readers.flows import parquet_validation as script; import time;"
        "script.BASE_MEMORY_BYTES = 1 << 20;"
        "script.validate_file('valid', '1000000', ''); time.sleep(60)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode and "memory limit of 1 MiB plus 100 times its size" in process.stdout


def test_label_map_size_limit():
    text = "a,b\n".ljust(1 << 20)
    assert read_label_map(save(CURRENT_DIRECTORY, text)) == {"a": "b"}
    with pytest.raises(LimitExceededError) as error:
        read_label_map(save(CURRENT_DIRECTORY, text + " "))
    assert error.value.details == {"quantity": "bytes", "limit": 1 << 20}


@pytest.mark.parametrize("subcommand", ["learn", "evaluate"])
@pytest.mark.parametrize(
    ("labels", "error_class"),
    [([f"attack {n}" for n in range(201)], LabelCountError), (["x" * 201], LabelLengthError)],
)
def test_label_count_and_length_limits(cli, subcommand, labels, error_class):
    cli("learn", "model", save(CURRENT_DIRECTORY, "a,b\n1,2\n")).ok()
    table = pl.DataFrame({"a": 1, "b": 2, "label": labels})
    error = cli(subcommand, "model", save(CURRENT_DIRECTORY, table.write_csv())).assert_error(
        error_class
    )
    assert (error.file, error.details) == ("log", {"limit": 200})
    validate_labels([label[:200] for label in labels[:200]], "log")


def test_call_limits_apply_to_learning_but_not_to_scoring():
    def make_traces(count, name=str):
        calls = [name(n) for n in range(count)]
        return pl.DataFrame(
            {"calls": [calls[start : start + 5000] for start in range(0, count, 5000)]}
        )

    detector = Detector()
    detector.learn(make_traces(20_000))
    with pytest.raises(LimitExceededError) as error:
        detector.learn(make_traces(20_001))
    assert error.value.details["limit"] == 20_000
    with pytest.raises(LimitExceededError) as error:
        detector.learn(make_traces(1, lambda _: "1" * 201))
    assert error.value.details["limit"] == 200
    assert detector.score(make_traces(30_000))["score"].is_finite().all()


def test_long_text_is_truncated_and_counts_toward_the_sample_cost():
    detector = Detector(config=DetectorConfig(sampling=SamplingConfig(max_cost=10_000)))
    detector.learn(pl.DataFrame({"size": range(500), "service": "é" * 5000}))
    buffer = detector.state.replay_buffer.collect()
    assert set(buffer["service"]) == {"é" * 500}
    assert 50 < len(buffer) < 100


@pytest.mark.parametrize(
    "text",
    [
        zeek_tsv() * 3 + "damage\n",
        json_lines(ZEEK_RECORDS * 3) + "{}\n",
        ROWS + '3,"x\n\ny"\n' * 5,
        "1 2\n3 4\n?\n" * 5,
    ],
    ids=["zeek", "json", "table", "unm"],
)
def test_chunked_parsing_gives_the_same_result(monkeypatch, text):
    expected, notes = load(path := save(CURRENT_DIRECTORY, text))
    monkeypatch.setattr(step, "MAX_CHUNK_LINES", 4)
    chunked, chunked_notes = load(path)
    assert chunked.rows.equals(expected.rows) and chunked_notes == notes


def test_a_flood_of_short_lines_fits_in_memory():
    save(CURRENT_DIRECTORY, json_lines(ZEEK_RECORDS) + "{}\n" * 1_800_000)
    script = (
        "from keenwatch import read; list(read('log')); print(open('/proc/self/status').read())"
    )
    status = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert int(status.split("VmHWM:")[1].split()[0]) < 10**6  # In kB.
