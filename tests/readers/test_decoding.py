"""Compressed and UTF-16 logs, which are detected by content."""

import bz2
import codecs
import gzip
import lzma

import pytest
from readers.flow_samples import ZEEK_RECORDS, get_content, load, save, zeek_tsv

from keenwatch.errors import LimitExceededError
from keenwatch.operations.deduplication import LogDeduplicator
from keenwatch.readers import open_log, read
from keenwatch.readers.decoding import zstd
from keenwatch.readers.tail.tailer import Tailer

COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "xz": lzma.compress, "bz2": bz2.compress}
ENCODERS = COMPRESSORS | {
    "utf-16-le": lambda data: codecs.BOM_UTF16_LE + data.decode().encode("utf-16-le"),
    "utf-16-be": lambda data: codecs.BOM_UTF16_BE + data.decode().encode("utf-16-be"),
    "utf-16.xz": lambda data: lzma.compress(data.decode().encode("utf-16")),
}
LOG = zeek_tsv([ZEEK_RECORDS[n % 3] | {"uid": f"Cé{n}"} for n in range(3000)]).encode()


def count_polled_rows(tailer):
    return sum(len(result.batch) for result in tailer.poll() if result.batch)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoded_log_equals_the_plain_one(tmp_path, name):
    path = save(tmp_path, ENCODERS[name](LOG), "encoded")
    with open_log(path) as stream:
        assert stream.read() == LOG
    assert get_content(load(path)[0]) == get_content(load(save(tmp_path, LOG))[0])
    assert count_polled_rows(Tailer([str(path)], {})) == 3000


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_concatenated_streams_are_read_up_to_a_truncation(tmp_path, suffix):
    stream = COMPRESSORS[suffix](LOG)
    batch, notes = load(save(tmp_path, stream * 2 + stream[:20]))
    assert (len(batch), len(notes)) == (6000, 1)


@pytest.mark.parametrize("suffix", ["zst", "xz", "bz2"])
def test_decompression_is_limited(tmp_path, suffix):
    path = save(tmp_path, COMPRESSORS[suffix](b"\n" * (1 << 22)) * 16)
    with pytest.raises(LimitExceededError), open_log(path) as stream:
        stream.read()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_rotation_is_resumed_and_deduplicated(tmp_path, suffix):
    start = b"".join(LOG.splitlines(keepends=True)[:1004])
    path = save(tmp_path, start, "conn.log")
    tailer, first = Tailer([str(path)], {}), LogDeduplicator(read(path), [], [], "")
    assert (count_polled_rows(tailer), sum(map(len, first))) == (1000, 1000)
    path.unlink()
    rotated = save(tmp_path, COMPRESSORS[suffix](LOG), f"conn.log.1.{suffix}")
    assert count_polled_rows(Tailer([str(path)], tailer.drain_checkpoints())) == 2000
    assert sum(map(len, LogDeduplicator(read(rotated), first.records, [], ""))) == 2000


def test_a_growing_utf16_log_waits_for_the_end_of_a_line(tmp_path):
    data = LOG.decode().encode("utf-16")
    path = save(tmp_path, data[:100_001])
    tailer = Tailer([str(path)], {})
    first_count = count_polled_rows(tailer)
    with path.open("ab") as file:
        file.write(data[100_001:])
    assert (first_count > 0, first_count + count_polled_rows(tailer)) == (True, 3000)
