import csv
import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readers.flow_samples import (
    KDD_ROW,
    TABLE,
    ZEEK_RECORDS,
    eve_event,
    json_lines,
    load,
    save,
    zeek_tsv,
)

from keenwatch.errors import (
    InputError,
)
from keenwatch.readers import Position, advance
from keenwatch.readers.errors import (
    CorruptCheckpointError,
)
from keenwatch.readers.format import HEAD_BYTES, State, concatenate_batches

NOISE = [b"", b"\n", b"\r", b'"', b",", b"\t", b" ", b"\xff", b"x", b"9", b"{"]
SAMPLES = {
    "zeek": zeek_tsv() + zeek_tsv([dict(reversed(r.items())) for r in ZEEK_RECORDS], unset="~"),
    "zeek-json": json_lines(ZEEK_RECORDS),
    "suricata": json_lines([eve_event(), eve_event(event_type="dns"), eve_event(src_port="7")]),
    "kdd": f"{KDD_ROW},normal.\n{KDD_ROW},smurf.\n",
    "table": TABLE,
}


def corrupt(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 12)):
        at = rng.randrange(len(data))
        noise = rng.choice(NOISE)
        data[at : at + rng.choice([0, 1, 1, 30])] = noise
    return bytes(data)


def parse_in_chunks(data, cuts):
    """The rows, and the count and first line of unreadable records, with a restart at each cut."""
    stored, steps = Position().to_bytes(), []
    for cut in [*sorted(cuts), None]:
        position = Position.from_bytes(stored)
        steps.append(advance("-", data[position.offset : cut], position, last=cut is None))
        stored = steps[-1].position.to_bytes()
    assert steps[-1].position.offset == len(data)
    first = next((step.first_unreadable_line for step in steps if step.unreadable_count), None)
    rows = concatenate_batches([step.batch for step in steps if step.batch]).rows
    return rows, sum(step.unreadable_count for step in steps), first


@pytest.mark.parametrize("name", SAMPLES)
@settings(derandomize=True, database=None, deadline=None, max_examples=6)
@given(draws=st.data())
def test_results_do_not_depend_on_chunk_boundaries_or_restarts(name, draws):
    sample = SAMPLES[name].encode()
    row = [line for line in sample.splitlines(keepends=True) if not line.startswith(b"#")][-1]
    head, tail = sample + row * (HEAD_BYTES // len(row)), bytearray(sample * 6)
    offsets = st.integers(0, len(tail) - 1)
    edits = st.tuples(offsets, st.sampled_from([0, 1, 30]), st.sampled_from(NOISE))
    for offset, length, noise in draws.draw(st.lists(edits, min_size=1, max_size=12)):
        tail[offset : offset + length] = noise
    cuts = draws.draw(st.lists(st.integers(0, len(head)), max_size=3))
    cuts += [len(head) + n for n in draws.draw(st.lists(offsets, min_size=2, max_size=8))]

    def get_outcome(cuts):
        try:
            rows, *losses = parse_in_chunks(bytes(head + tail), cuts)
        except InputError as error:  # Such as a corrupted repetition of the header.
            return type(error), error.line
        return rows.schema, rows.rows(), losses

    assert get_outcome(cuts) == get_outcome([])


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_finite_evidence_or_one_line_of_error(name):
    rng = random.Random(0)
    for _ in range(40):
        try:
            step = advance("log", corrupt(SAMPLES[name].encode() * 2, rng), Position(), last=True)
        except InputError as error:
            assert str(error).startswith("log") and "\n" not in str(error)
            continue
        for column in step.batch.rows.select(step.batch.evidence) if step.batch else []:
            assert column.dtype == pl.String or (
                column.dtype == pl.Float32 and column.is_finite().all()
            )


def test_quoting_agrees_with_the_csv_module(tmp_path):
    rng = random.Random(0)
    lines = ["".join(rng.choices('ab,"', [3, 3, 1, 2], k=rng.randint(1, 9))) for _ in range(3000)]
    text = "n,x,y\n" + "0,a,b\n" * 60 + "".join(f"1,{line}\n0,a,b\n" for line in lines)
    batch, _ = load(save(tmp_path, text))
    found = {
        (line - 62) // 2: [x or "", y or ""]
        for line, x, y in batch.rows.filter(n=1)["line", "x", "y"].rows()
    }

    assert len(found) > 200
    for at, cells in found.items():
        assert cells == next(csv.reader([lines[at]], strict=True))
    cell = r'([ab]*|"([ab,]|"")*")'
    assert list(found) == pl.Series(lines).str.contains(f"^{cell},{cell}$").arg_true().to_list()


def test_a_quoted_cell_may_span_lines_and_chunks():
    start = b"n,service\n" + b"1,plain\n" * (HEAD_BYTES // 8)
    data = start + b'2,"a\r\n\r\n""b""\n"\n3,"stray\n4,c\n5,d"\n6,"e\nf"\n7,"open\n'
    for cuts in ([], range(len(start), len(data), 3)):
        rows, unreadable, first = parse_in_chunks(data, cuts)
        assert rows["n", "service"].tail(3).rows() == [(2, 'a "b"'), (4, "c"), (6, "e f")]
        assert (unreadable, first) == (3, rows["line"][-3] + 4)


def test_a_live_log_is_read_once_idle_and_only_in_whole_lines():
    data = json_lines(ZEEK_RECORDS).encode()
    assert advance("log", data, Position()).position == Position()
    assert advance("log", data[:50], Position(), idle=True).position == Position()

    step = advance("log", data[:-1], Position(), idle=True)
    assert step.batch.rows["item"].to_list() == ["Ca", "Cb"]
    assert (step.position.line, step.position.format) == (3, "zeek-json")

    step = advance("log", data[step.position.offset :], step.position)
    assert step.batch.rows["item", "line"].rows() == [("Cc", 3)]


def test_a_position_keeps_its_tables_and_damage_is_noticed():
    table = pl.DataFrame({"pid": [7], "calls": [["read", "close"]]})
    stored = Position(9, 2, "strace", State({"host": "a\nb"}, {"open": table})).to_bytes()
    position = Position.from_bytes(stored)
    assert (position.offset, position.line, position.state.facts) == (9, 2, {"host": "a\nb"})
    assert position.state.tables["open"].equals(table)
    with pytest.raises(CorruptCheckpointError):
        Position.from_bytes(stored[:-20])
