"""Tailing of files, directories and pipes through rotation, with checkpoints for resuming."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from keenwatch.errors import InputError
from keenwatch.readers.hosts import infer_hosts
from keenwatch.readers.ordering import parse_log_name, sort_by_period
from keenwatch.readers.serialization import encode_record
from keenwatch.readers.source_selection import BatchValidator
from keenwatch.readers.tail import checkpoints
from keenwatch.readers.tail.decoder import Decoder, ReadResult
from keenwatch.readers.tail.listing import Entry, Listing
from keenwatch.readers.tail.pipe import Pipe, is_pipe
from keenwatch.readers.tail.tailed_file import TailedFile

MAX_OPEN_FILES = 200  # An open file can be read to its end even after it is deleted or moved.
UNLISTED_TIMEOUT_SECONDS = 60.0  # Such a file is closed after this long without a write.
LIVE_TIMEOUT_SECONDS = 86_400.0  # An older file in a directory is finished, so it can be deleted.
LOSS_LISTING_COUNT = 2  # A single listing misses a file that is moved meanwhile.
FAST_LISTING_SECONDS = 0.01  # A slower listing is throttled to a tenth of the time.


class Tailer:
    """Reads each new line of the watched paths once.

    Parameters
    ----------
    paths : list of str
        Files, directories, named pipes, or `-` for standard input.
    saved : mapping
        The accumulated results of `drain_checkpoints`, in order of last update. Other keys are
        ignored.
    format : str, optional
        The name of a text format. By default it is detected.
    accept : callable
        Raises an InputError to reject a batch.
    ignore : callable
        Returns whether to leave a listed file unread.
    last_input_times : mapping, optional
        When an earlier run last read each path, in Unix seconds.
    protocol_records : bool
        Whether to read DNS queries, sessions and open flows too, into
        `ReadResult.protocol_batches`. No flow then precedes such a record that was written earlier.
    """

    def __init__(
        self,
        paths: list[str],
        saved: Mapping[str, bytes],
        *,
        format: str | None = None,
        accept: BatchValidator = lambda _: None,
        ignore: Callable[[Entry], bool] = lambda _: False,
        last_input_times: Mapping[str, float] | None = None,
        protocol_records: bool = False,
    ) -> None:
        self._index, logs, cutoffs, live = checkpoints.decode_checkpoints(saved)
        self._saved = {
            checkpoints.CUTOFFS_KEY: encode_record(cutoffs),
            checkpoints.LIVE_KEY: encode_record(live),
        }
        self._decoder = Decoder(logs, format, accept, protocol_records)
        self._decoder.find_host = self._find_host
        self._hosts: dict[str, str] | None = None  # By log, until a new file is listed.
        self._pipe_decoder = Decoder({}, format, accept, protocol_records)
        pipes = [path for path in dict.fromkeys(paths) if is_pipe(path)]
        self._pipes = [Pipe(path, self._pipe_decoder) for path in pipes]
        self._paths = [path for path in paths if path not in pipes]
        self._listing, self._ignore = Listing(self._paths, cutoffs, last_input_times or {}), ignore
        # The files that were live when the last run ended, and have not been found since.
        self._missing = {
            path: [
                self._index.by_id[id] for id in live.ids.get(path, ()) if id in self._index.by_id
            ]
            for path in self._paths
        }
        self._listing_count = 0  # Of those that were read to the end.
        self._files: dict[tuple[int, int], TailedFile] = {}  # By device and inode.
        self._unlisted_write_times: dict[TailedFile, float] = {}
        self._next_listing_time = 0.0
        self._protocol_records = protocol_records

    @property
    def has_ended(self) -> bool:
        """Whether all paths are pipes that have ended."""
        return not self._paths and all(pipe.has_ended for pipe in self._pipes)

    @property
    def has_backlog(self) -> bool:
        """Whether a pipe's writer may be blocked until the next `poll`."""
        return any(pipe.has_backlog for pipe in self._pipes)

    @property
    def skipped_files(self) -> list[InputError]:
        return [file.rejection for file in self._files.values() if file.rejection]

    @property
    def lag_bytes(self) -> int:
        """An estimate of the unread bytes in the open files."""
        return sum(file.lag_bytes for file in self._files.values())

    @property
    def lost_files(self) -> Mapping[str, list[checkpoints.FileCheckpoint]] | None:
        """By watched path, the files that left during downtime. None until that is known."""
        return self._missing if self._listing_count >= LOSS_LISTING_COUNT else None

    def poll(self) -> Iterator[ReadResult]:
        """Read new lines, oldest file first. Checkpoints cover exactly the results yielded."""
        start_time, should_list = time.time(), time.monotonic() >= self._next_listing_time
        if should_list:
            self._refresh_files()
        for file, max_size in self._plan_reads(should_list):
            if (should_list or file.reader) and file.has_changed():
                yield from self._read_file(file, max_size)
                yield ReadResult()  # Returns control to the caller between files without data.
        yield from self._decoder.flush_idle_logs(start_time)
        for pipe in self._pipes:
            yield from pipe.poll()
        yield from self._pipe_decoder.flush_idle_logs(start_time)
        if should_list:
            self._finish_listing()

    def close(self) -> Iterator[ReadResult]:
        """Close the files, and yield the pipes' remaining items, which have no checkpoint."""
        for file in self._files.values():
            file.close()
        for pipe in self._pipes:
            yield from pipe.poll(is_last=True)

    def drain_checkpoints(self) -> dict[str, bytes | None]:
        """Return the values that changed since the last call. None means delete the key."""
        changes: dict[str, bytes | None] = {}
        for id in self._index.dirty_ids:
            checkpoint = self._index.by_id.get(id)
            changes[f"{checkpoints.FILE_KEY}{id}"] = (
                encode_record(checkpoint) if checkpoint else None
            )
        for name in self._decoder.dirty_logs:
            log = self._decoder.logs.get(name)
            changes[f"{checkpoints.LOG_KEY}{name!a}"] = log.to_bytes(name) if log else None
        for key, record in (
            (checkpoints.CUTOFFS_KEY, self._listing.cutoffs),
            (checkpoints.LIVE_KEY, self._list_live_files()),
        ):
            if (value := encode_record(record)) != self._saved[key]:
                changes[key] = self._saved[key] = value
        self._index.dirty_ids.clear()
        self._decoder.dirty_logs.clear()
        return changes

    def _plan_reads(self, was_listed: bool) -> list[tuple[TailedFile, int | None]]:
        """Return the files in reading order, each with the size up to which it may be read.

        A flow log is limited to a size that it had before the protocol logs were listed and read.
        """
        if not self._protocol_records:
            return [(file, None) for file in self._files.values()]
        sizes = {
            file: file.get_status().st_size
            for file in self._files.values()
            if was_listed and _is_flow_log(file) and file.has_changed()
        }
        if sizes:
            self._refresh_files()
        return [
            (file, sizes.get(file))
            for file in _sort_files(list(self._files.values()))
            if file in sizes or not _is_flow_log(file)
        ]

    def _find_host(self, log: str) -> str | None:
        if self._hosts is None:
            listed = (file.log for file in self._files.values() if file.entry.is_selected)
            self._hosts = infer_hosts({*listed, *self._decoder.logs})
        return self._hosts.get(log)

    def _finish_listing(self) -> None:
        self._listing_count += 1
        if not any(file.has_changed() for file in self._files.values() if file.entry.log):
            self._listing.advance_cutoffs()
        if any(self._missing.values()):
            found_ids = {file.checkpoint_id for file in self._files.values() if not file.is_partial}
            for missing in self._missing.values():
                missing[:] = [
                    self._index.by_id.get(each.id, each)
                    for each in missing
                    if each.id not in found_ids
                ]
        if self._index.evict_absent({file.checkpoint_id for file in self._files.values()}):
            self._decoder.prune_logs({checkpoint.log for checkpoint in self._index.by_id.values()})

    def _list_live_files(self) -> checkpoints.LiveFiles:
        """A missing file stays live until its loss has been reported."""
        unreported = {} if self.lost_files else self._missing
        ids = {path: {each.id for each in missing} for path, missing in unreported.items()}
        oldest_mtime = time.time() - LIVE_TIMEOUT_SECONDS
        for file in self._files.values():
            entry, is_listed = file.entry, file not in self._unlisted_write_times
            is_recent = entry.is_explicit or entry.status.st_mtime > oldest_mtime
            if file.checkpoint_id and is_listed and is_recent and file.log == entry.path:
                ids.setdefault(entry.watched_path, set()).add(file.checkpoint_id)
        return checkpoints.LiveFiles({path: sorted(ids[path]) for path in sorted(ids) if ids[path]})

    def _refresh_files(self) -> None:
        start_cpu_time = time.thread_time()
        listed: dict[tuple[int, int], TailedFile] = {}
        for entry in self._listing:
            key = entry.status.st_dev, entry.status.st_ino
            if not self._ignore(entry) and not (key in listed and listed[key].entry.is_selected):
                listed[key] = self._files.get(key) or TailedFile(entry, self._index, self._decoder)
                listed[key].entry = entry
        now, write_times, unlisted = time.monotonic(), {}, {}
        for key, file in self._files.items():
            if key not in listed and file.reader:
                write_time = (
                    now if file.has_changed() else self._unlisted_write_times.get(file, now)
                )
                if now - write_time < UNLISTED_TIMEOUT_SECONDS:
                    write_times[file], unlisted[key] = write_time, file
                else:
                    file.close()
        if listed.keys() - self._files.keys():
            self._hosts = None
        self._files, self._unlisted_write_times = unlisted | listed, write_times
        cpu_seconds = time.thread_time() - start_cpu_time
        self._next_listing_time = now + 10 * cpu_seconds * (cpu_seconds > FAST_LISTING_SECONDS)

    def _read_file(self, file: TailedFile, max_size: int | None) -> Iterator[ReadResult]:
        open_files = [other for other in self._files.values() if other.reader and other is not file]
        entry, logs, old_rejection = file.entry, self._decoder.logs, file.rejection
        for result in file.read(open_files, max_size):
            yield replace(result, watched_path=entry.watched_path)
        is_rejected = file.rejection and str(file.rejection) != str(old_rejection)
        if is_rejected and entry.is_selected and (entry.is_explicit or file.log in logs):
            yield ReadResult(error=file.rejection, watched_path=entry.watched_path)
        is_active = not file.rejection and (file.checkpoint_id or entry.is_selected)
        if not is_active or (file.reader and file.reader.is_encoded):
            file.close()
        elif len(open_files) >= MAX_OPEN_FILES:
            min(open_files, key=lambda other: other.get_status().st_mtime).close()


def _is_flow_log(file: TailedFile) -> bool:
    name = parse_log_name(file.entry.path)
    return bool(name and not name.is_protocol_log)


def _sort_files(files: list[TailedFile]) -> list[TailedFile]:
    """Sort by period, which keeps a backlog in time order, after the protocol logs in progress.

    Names alone could misplace those: `conn.log` may be rotated before `ssl.log` is.
    """
    files = [files[index] for index in sort_by_period([file.entry.path for file in files])]
    names = {file: name for file in files if (name := parse_log_name(file.entry.path))}
    flow_sites = {name.site for name in names.values() if not name.is_protocol_log}
    logs = {file: file.log for file, name in names.items() if name.is_protocol_log}
    first_logs = {
        log
        for file, log in logs.items()
        if (file.checkpoint_id and file.has_changed())
        or (names[file].is_active and names[file].site not in flow_sites)
    }
    return sorted(files, key=lambda file: logs.get(file) not in first_logs)
