"""Runs numbered cases, each a mutated sample, in a process with CPU and memory limits.

A case must give items or a `KeenwatchError`. Anything else is a fault.
"""

import multiprocessing
import re
import resource
import signal
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from random import Random

import polars as pl
from fuzz import mutations
from fuzz.planted import SECRET
from fuzz.samples import BINARY_SAMPLES, LABEL_MAP, PARQUET, PROTOCOL_SAMPLES, load_samples

from keenwatch import Detector
from keenwatch.errors import KeenwatchError
from keenwatch.readers import Position, advance, read, read_label_map
from keenwatch.readers.step import FORMATS

MAX_CPU_SECONDS = 60  # A case may have to compile kernels.
MAX_MEMORY_BYTES = 10**9

_detectors = {}


def run_cases(cases: range) -> tuple[Counter, dict[int, str]]:
    """Return the outcome counts, and each fault by case number. A dead worker is replaced."""
    counts, faults, spawn = Counter(), {}, multiprocessing.get_context("spawn")
    while cases:
        receiver, sender = spawn.Pipe(duplex=False)
        worker = spawn.Process(target=_run_worker, args=(cases, sender), daemon=True)
        worker.start()
        sender.close()
        for case in cases:
            cases = cases[1:]
            try:
                outcomes, fault = receiver.recv()
            except EOFError:
                worker.join()
                outcomes, fault = None, f"the process ended with status {worker.exitcode}"
            counts.update(["inputs", *(outcomes or [])])
            faults |= {case: fault} if fault else {}
            if outcomes is None:
                break
        worker.join()
    return counts, faults


def _run_worker(cases, results):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(
        resource.RLIMIT_DATA, (8 * MAX_MEMORY_BYTES, 8 * MAX_MEMORY_BYTES)
    )  # Mostly never touched.
    with tempfile.TemporaryDirectory() as directory:
        for case in cases:
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # Its signal ends the process.
            outcomes, fault = [], None
            try:
                outcomes += check_case(case, Path(directory))
            except (Exception, pl.exceptions.PanicException):  # noqa: BLE001  Reported as a fault.
                fault = traceback.format_exc()
            if read_peak_memory() > MAX_MEMORY_BYTES:
                results.send((None, f"{read_peak_memory():,} bytes of memory were used"))
                return
            results.send((outcomes, fault))


def read_peak_memory():
    """Unlike `getrusage`, this excludes the peak of the parent process."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def generate_case(case):
    """Return the sample's name, the input, the forced format, and whether fields are intact."""
    rng = Random(case)
    name, data = list(load_samples().items())[case % len(load_samples())]
    is_intact, format = rng.random() < 0.2, None
    if name == PARQUET and rng.random() < 0.7:
        data = mutations.change_table(data, rng)
    elif name in BINARY_SAMPLES:
        data = rng.choice([mutations.truncate_data, mutations.change_bytes])(data, rng)
    else:
        for _ in range(rng.choice([1, 1, 2, 3, 6])):
            data = rng.choice(mutations.LINE_MUTATIONS if is_intact else mutations.TEXT_MUTATIONS)(
                data, rng
            )
        if not is_intact and rng.random() < 0.3:
            sample_format = name.partition(",")[0]
            format = (
                sample_format
                if sample_format in FORMATS and rng.random() < 0.6
                else rng.choice(list(FORMATS))
            )
    return (
        name,
        mutations.compress_data(data, rng) if rng.random() < 0.1 else data,
        format,
        is_intact,
    )


def check_case(case, directory):
    """Yield the outcomes of a case."""
    name, data, format, is_intact = generate_case(case)
    rng, path = Random(-case), directory / "log"
    path.write_bytes(data)
    has_protocols = name in PROTOCOL_SAMPLES
    logs, batches = read(path, format=format, protocol_records=has_protocols), []
    try:
        if name == LABEL_MAP:
            output = str(read_label_map(path))
        else:
            batches = list(logs)
            output = str([logs.notes(), *(batch.rows.to_dicts() for batch in batches)])
        yield "read"
    except KeenwatchError as error:
        output = str(error)
        assert error.file == str(path) and output.isprintable() and len(output) < 500, output[:600]
        yield "rejected"
    assert not (is_intact and SECRET in output), output[:600]
    if name not in (LABEL_MAP, *BINARY_SAMPLES) and rng.random() < 0.25:
        first, *others = sorted(rng.randrange(len(data) + 1) for _ in range(4))
        first = data.find(b"\n", first) + 1  # These lines decide the format, in both readings.
        offsets = [first, *(max(first, other) for other in others)]
        if expected := _read_in_chunks(data, format, [first], has_protocols):
            assert _read_in_chunks(data, format, offsets, has_protocols) == expected, offsets
            yield "read in chunks"
    if batches and not has_protocols and rng.random() < 0.3:
        yield from _score_batches(name, batches, directory, learn=rng.random() < 0.15)


def _read_in_chunks(data, format, offsets, protocol_records):
    """Return the items and the unreadable count, or None if the input is rejected."""
    position, items, unreadable = Position(format=format), {}, 0
    for end in [*offsets, None]:
        try:
            step = advance(
                "log",
                data[position.offset : end],
                position,
                last=end is None,
                idle=True,
                protocol_records=protocol_records,
            )
        except KeenwatchError:
            return None
        position = Position.from_bytes(step.position.to_bytes())
        if not position.offset and end is not None:
            return None
        for batch in step.batches:
            items.setdefault(batch.kind, []).extend(batch.rows.rows())
        unreadable += step.unreadable_count
    return items, unreadable


def _score_batches(name, batches, directory, learn):
    """Score with a model of the valid sample, or with one that has learned the mutated one."""
    try:
        detector = Detector() if learn else _get_detector(name, directory)
        if learn:
            detector.learn(batches)
        scores = detector.score(batches)["score"]
    except KeenwatchError:
        yield "rejected by the detector"
        return
    assert scores.is_finite().sum() == sum(map(len, batches)), scores
    yield "learned and scored" if learn else "scored"


def _get_detector(name, directory):
    if name not in _detectors:
        (path := directory / "valid").write_bytes(load_samples()[name])
        _detectors[name] = Detector()
        _detectors[name].learn(path)
    return _detectors[name]
