"""The keys of processes and calls in the stored state of trace formats."""

import numpy as np
import polars as pl

from keenwatch.kernels.hashing import combine_hashes, hash_strings

PID_BITS = 34  # A PID has at most ten digits.
PROCESS_TTL_LINES = 1_000_000  # A process is forgotten after this many lines without a mention.
ANY_CALL = 1  # A call hash that matches every name.


def hash_hosts(records: pl.DataFrame) -> pl.Series:
    """Return a stable key of each row's `host` and `boot`. A process key is `host key ^ PID`."""
    boots = records["boot"].fill_null(0).to_numpy().astype(np.uint64)
    return pl.Series(combine_hashes(hash_strings(records["host"]), boots).view(np.int64))
