"""Formats that are not line-based: Parquet, and packet captures through NFStream."""

import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from io import BufferedReader
from pathlib import Path

import polars as pl

from keenwatch.errors import DependencyError, LimitExceededError
from keenwatch.readers.decoding import DECOMPRESSION_LIMIT_MESSAGE, get_decompression_limit
from keenwatch.readers.errors import CorruptFileError
from keenwatch.readers.flows import flow_meter, parquet_validation
from keenwatch.readers.flows.frame import read_flow_frame
from keenwatch.readers.flows.sensors import nfstream
from keenwatch.readers.format import ParseResult, State
from keenwatch.readers.protocol_records import capture
from keenwatch.readers.protocol_records.packets import PCAPNG_MAGIC
from keenwatch.readers.traces.frames import read_trace_frame

_BATCH_CELLS = 2_000_000
_PCAP_MAGICS = tuple(map(bytes.fromhex, ("d4c3b2a1", "a1b2c3d4", "4d3cb2a1", "a1b23c4d")))


@dataclass(frozen=True)
class BinaryFormat:
    magic: tuple[bytes, ...]
    parse: Callable[[str, Path], Iterator[ParseResult]]
    #: Replaces `parse` when protocol records are requested.
    parse_with_protocol_records: Callable[[str, Path], Iterator[ParseResult]] | None = None

    def read(
        self, source: str, head: bytes, stream: BufferedReader, protocol_records: bool
    ) -> Iterator[ParseResult]:
        """The parsers need a file, so piped or compressed data is copied to a temporary one."""
        parse = (protocol_records and self.parse_with_protocol_records) or self.parse
        if stream.seekable() and stream.name == source:
            yield from parse(source, Path(source).absolute())
            return
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(head)
            shutil.copyfileobj(stream, copy)
            copy.flush()
            yield from parse(source, Path(copy.name).absolute())


def _parse_parquet(source: str, path: Path) -> Iterator[ParseResult]:
    limit = str(get_decompression_limit(path.stat().st_size)), DECOMPRESSION_LIMIT_MESSAGE
    command = [sys.executable, "-P", parquet_validation.__file__, str(path), *limit]
    process = subprocess.run(command, capture_output=True, errors="replace")
    if process.returncode:
        if reason := process.stdout.partition("\n")[0]:
            raise LimitExceededError(f"cannot be read as Parquet: {reason}", source)
        raise CorruptFileError("cannot be read as Parquet: the file is damaged", source)
    try:
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if isinstance(table.collect_schema().get("calls"), pl.List | pl.Array):
            yield ParseResult(read_trace_frame(table.collect(), source), State())
        else:
            yield from read_flow_frame(source, table, _BATCH_CELLS)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise CorruptFileError(f"cannot be read as a table: {reason}", source) from error


def _parse_capture(source: str, path: Path) -> Iterator[ParseResult]:
    if find_spec("nfstream") is None:
        raise DependencyError("a packet capture needs NFStream; install keenwatch[pcap]", source)
    columns = sorted({*nfstream.SENSOR.columns, *nfstream.SENSOR.time_columns})
    command = [sys.executable, "-P", flow_meter.__file__, str(path), *columns]
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, errors="replace")
        if process.returncode:
            reason = process.stderr.strip().rpartition("\n")[2].removeprefix("ValueError: ")
            raise CorruptFileError(f"cannot be read as a packet capture: {reason}", source)
        table = pl.scan_csv(output.name, infer_schema=False)
        yield from read_flow_frame(source, table, _BATCH_CELLS)
    if not _is_complete_capture(path):
        yield ParseResult(None, State(), warning=capture.DAMAGE_WARNING)


def _parse_capture_with_dns(source: str, path: Path) -> Iterator[ParseResult]:
    """A capture that has DNS queries is usable even if its flows cannot be computed."""
    has_queries = False
    for result in capture.read_dns_queries(source, nfstream.SENSOR.name, path):
        has_queries |= bool(result.protocol_batches)
        yield result
    try:
        yield from _parse_capture(source, path)
    except (DependencyError, CorruptFileError) as error:
        if not has_queries:
            raise
        yield ParseResult(None, State(), warning=f"skipped its flows: {error.message}")


def _is_complete_capture(path: Path) -> bool:
    """Compare the records' total length with the file's. NFStream stops silently at corruption."""
    with path.open("rb") as file:
        head, size = file.read(12), path.stat().st_size
        if head.startswith(PCAPNG_MAGIC):  # A block's length is at byte 4 and includes its header.
            offset, header_bytes, layout = 0, 0, ">4xI" if head[8] == 0x1A else "<4xI"
        else:
            offset, header_bytes, layout = 24, 16, ">8xI" if head[0] == 0xA1 else "<8xI"
        length = struct.Struct(layout)
        while offset + length.size <= size:
            file.seek(offset)
            if not (record_bytes := header_bytes + length.unpack(file.read(length.size))[0]):
                return False
            offset += record_bytes
    return offset == size


PARQUET = BinaryFormat((b"PAR1\x15",), _parse_parquet)
PCAP = BinaryFormat((*_PCAP_MAGICS, PCAPNG_MAGIC), _parse_capture, _parse_capture_with_dns)
