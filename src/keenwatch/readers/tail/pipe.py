"""Standard input and named pipes, which can be read only once and so have no checkpoint."""

import os
import queue
import stat
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from keenwatch.errors import InputError
from keenwatch.readers.files import STDIN, decode_path, open_log
from keenwatch.readers.format import HEAD_BYTES
from keenwatch.readers.step import MAX_LINE_BYTES, make_line_length_error
from keenwatch.readers.tail.decoder import Decoder, ReadResult

_READ_BYTES = 1 << 16
_MAX_QUEUED_BYTES = 4 << 20  # Above this, the writer blocks.


def is_pipe(path: str) -> bool:
    try:
        return path == STDIN or stat.S_ISFIFO(os.stat(path).st_mode)  # noqa: PTH116
    except OSError:
        return False


class Pipe:
    def __init__(self, path: str, decoder: Decoder) -> None:
        self._path, self._source, self._decoder = path, decode_path(path), decoder
        self._queue: queue.SimpleQueue[bytes | InputError] = queue.SimpleQueue()
        self._enqueued_bytes = self._dequeued_bytes = 0  # Each is written by one thread only.
        self._buffer, self._line, self._detection_bytes = b"", 1, 0
        self.has_ended = False
        threading.Thread(target=self._fill_queue, daemon=True).start()

    @property
    def has_backlog(self) -> bool:
        return self._enqueued_bytes - self._dequeued_bytes > _MAX_QUEUED_BYTES // 2

    def poll(self, is_last: bool = False) -> Iterator[ReadResult]:
        """Parse the queued data. Raise if the pipe ends before a format is detected.

        The pipe's end and the last poll close all open items, because no state is stored.
        """
        blocks = []
        for _ in range(self._queue.qsize()):
            block = self._queue.get()
            if isinstance(block, InputError):
                raise block
            blocks.append(block)
            self._dequeued_bytes += len(block)
            self.has_ended = not block
        self._buffer = b"".join([self._buffer, *blocks])
        if self.has_ended and self._buffer and not self._buffer.endswith(b"\n"):
            self._buffer += b"\n"
        for result in self._parse_buffer():
            yield replace(result, watched_path=self._path)
        log = self._decoder.logs.get(self._path)
        if (is_last or self.has_ended) and log and log.last_write_time:
            yield self._decoder.flush(self._path)

    def _parse_buffer(self) -> Iterator[ReadResult]:
        end = self._buffer.rfind(b"\n") + 1
        if not end and len(self._buffer) > MAX_LINE_BYTES:
            self._buffer = b""
            yield ReadResult(None, 1, make_line_length_error(self._source, self._line), 1)
        if end and (self._line > 1 or self._start_log(self._buffer[:end])):
            lines, self._buffer = self._buffer[:end], self._buffer[end:]
            result = self._decoder.read(self._path, self._source, lines, self._line, time.time())
            self._line += result.line_count
            yield result

    def _start_log(self, lines: bytes) -> bool:
        if len(lines) == self._detection_bytes and not self.has_ended:
            return False
        self._detection_bytes = len(lines)
        try:
            return self._decoder.start_file(self._path, self._source, lines)
        except InputError:
            if self.has_ended or len(lines) >= HEAD_BYTES:
                raise
            return False  # Detection may succeed with more lines.

    def _fill_queue(self) -> None:
        try:
            with open_log(self._path) as stream:
                while block := stream.read1(_READ_BYTES):
                    self._enqueued_bytes += len(block)
                    self._queue.put(block)
                    while self._enqueued_bytes - self._dequeued_bytes > _MAX_QUEUED_BYTES:
                        time.sleep(0.005)
            self._queue.put(b"")
        except InputError as error:
            self._queue.put(error)
