import gzip
import re

import polars as pl

from keenwatch.readers import read
from keenwatch.samples.traces import FIRST, NORMAL, SECOND

LOGS = [NORMAL, FIRST.work, FIRST.misbehaving, SECOND.work, SECOND.misbehaving]


def test_each_job_is_an_item_and_only_the_misbehaving_ones_use_sockets():
    for log, jobs in zip(LOGS, [1000, 100, 8, 100, 8], strict=True):
        items = pl.concat(batch.rows for batch in read(log))
        assert items["program"].to_list() == ["./spool"] * jobs
        assert set(items["calls"].list.contains("socketpair")) == {jobs == 8}


def test_recordings_are_small_and_name_only_the_program():
    assert sum(log.stat().st_size for log in LOGS) < 300_000
    for log in LOGS:
        assert set(re.findall(rb'"(.*?)"', gzip.decompress(log.read_bytes()))) == {b"./spool"}
