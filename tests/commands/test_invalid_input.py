"""Invalid input gives a one-line error and a non-zero status, and leaves the model unchanged."""

import errno
import os
from pathlib import Path

import pytest

from keenwatch.errors import (
    EmptyInputError,
    InvalidArgumentError,
    InvalidLabelError,
    InvalidRateError,
    LabelLengthError,
    ModelAccessError,
    ModelNotFoundError,
    ReservedLabelError,
    SchemaMismatchError,
    UnsafeDirectoryError,
)
from keenwatch.readers.errors import FileAccessError, UnknownFormatError
from keenwatch.samples import traces

ARGUS = (
    "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,SrcBytes\n"
    "2026/01/05 08:00:00.000000,1.5,tcp,10.0.1.9,40000,->,10.0.0.5,80,FSPA_FSPA,0,0,9,900,400\n"
)


@pytest.fixture
def invalid_logs(log):
    Path("empty").touch()
    Path("binary").write_bytes(bytes(range(256)) * 9)
    Path("prose").write_text("Dear all\nthe logs are elsewhere.\n")
    Path("loop").symlink_to("loop")
    Path("directory").mkdir()
    Path("argus").write_text(ARGUS)
    Path("table.csv").write_text("size,kind\n5,a\n6,a\n")


@pytest.mark.parametrize("verb", ["learn", "score"])
@pytest.mark.parametrize(
    ("arguments", "error_class", "file"),
    [
        (["empty"], EmptyInputError, "empty"),
        (["binary"], UnknownFormatError, "binary"),
        (["prose"], UnknownFormatError, "prose"),
        (["missing"], FileAccessError, "missing"),
        (["loop"], FileAccessError, "loop"),
        (["directory"], EmptyInputError, "directory"),
        (["new.log", "missing"], FileAccessError, "missing"),
        (["table.csv"], SchemaMismatchError, "table.csv"),
        (["new.log", "--format", "morse"], InvalidArgumentError, None),
        (["new.log", "--false-alarm-rate", "0"], InvalidRateError, None),
        (["new.log", "--false-alarm-rate", "5"], InvalidRateError, None),
        (["new.log", "--false-alarm-rate", "nan"], InvalidRateError, None),
    ],
)
def test_invalid_logs_and_options(
    cli, model, invalid_logs, snapshot, verb, arguments, error_class, file
):
    before = snapshot(model)
    assert cli(verb, model, *arguments).assert_error(error_class).file == file
    assert snapshot(model) == before


@pytest.mark.parametrize("verb", ["learn", "score"])
@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        (["new.log", "--false-alarm-rate", "1%"], "--false-alarm-rate"),
        (["new.log", "--fast"], "--fast"),
        (["new.log", "--seed", "-1"], "--seed"),
        ([], "PATH"),
    ],
)
def test_a_usage_error_names_its_parameter(cli, model, log, snapshot, verb, arguments, parameter):
    before, result = snapshot(model), cli(verb, model, *arguments)
    assert parameter in result.assert_error(InvalidArgumentError).message
    assert result.status == 2
    assert snapshot(model) == before


@pytest.mark.parametrize(
    ("option", "value", "error_class", "details"),
    [
        ("--label", "", ReservedLabelError, {"label": ""}),
        ("--label", "Unknown", ReservedLabelError, {"label": "Unknown"}),
        ("--label", "x" * 201, LabelLengthError, {"limit": 200}),
        ("--label", os.fsdecode(b"caf\xe9"), InvalidLabelError, {"label": "caf\udce9"}),
        ("--label-map", "missing", FileAccessError, {"reason": os.strerror(errno.ENOENT)}),
        ("--label-map", "empty", EmptyInputError, {}),
    ],
)
def test_invalid_labels(cli, model, invalid_logs, snapshot, option, value, error_class, details):
    before = snapshot(model)
    error = cli("learn", model, "new.log", option, value).assert_error(error_class)
    assert error.details == details
    assert option == "--label" or error.file == value
    assert snapshot(model) == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read any file")
def test_an_unreadable_file(cli, model, log):
    log.chmod(0)
    error = cli("learn", model, log).assert_error(FileAccessError)
    assert (error.file, error.details) == (str(log), {"reason": os.strerror(errno.EACCES)})


@pytest.mark.parametrize(
    ("learned", "other"),
    [
        ("new.log", "argus"),
        ("new.log", traces.FIRST.misbehaving),
        (traces.FIRST.misbehaving, "new.log"),
    ],
    ids=["other flows", "traces", "flows"],
)
def test_score_rejects_another_sensor_until_it_is_learned(
    cli, invalid_logs, snapshot, learned, other
):
    cli("learn", "site", learned).ok()
    before, scores = snapshot(Path("site")), cli("score", "site", learned).rows()
    assert cli("score", "site", other).assert_error(SchemaMismatchError).file == str(other)
    assert snapshot(Path("site")) == before
    cli("learn", "site", other).ok()
    assert len(cli("score", "site", other).rows())
    assert cli("score", "site", learned).rows().equals(scores)


def test_missing_columns_are_named(cli, model, snapshot):
    Path("all.csv").write_text("size,kind,wait\n" + "".join(f"{n},a,{n % 7}\n" for n in range(99)))
    Path("some.csv").write_text("size,kind\n5,a\n6,a\n")
    cli("learn", "table", "all.csv").ok()
    before = snapshot(Path("table"))
    for verb in ("learn", "score"):
        error = cli(verb, "table", "some.csv").assert_error(SchemaMismatchError)
        assert (error.file, error.details) == ("some.csv", {"columns": ["wait"]})
    assert snapshot(Path("table")) == before


@pytest.mark.parametrize("model_path", ["new", "nested/parents/new", "directory"])
def test_a_failed_first_block_leaves_no_files(cli, invalid_logs, snapshot, tmp_path, model_path):
    before = snapshot(tmp_path)
    assert (
        cli("learn", model_path, "new.log", "binary").assert_error(UnknownFormatError).file
        == "binary"
    )
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("model_path", "error_class"),
    [
        ("new.log", ModelNotFoundError),
        (".", UnsafeDirectoryError),
        ("new.log/model", ModelAccessError),
    ],
)
def test_learn_never_overwrites_other_files(cli, log, snapshot, tmp_path, model_path, error_class):
    before = snapshot(tmp_path)
    assert cli("learn", model_path, log).assert_error(error_class).file == model_path
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("model_path", ["missing", "new.log", "."])
@pytest.mark.parametrize("verb", [["score", "new.log"], ["status"], ["history"], ["rollback"]])
def test_only_learn_creates_a_model(cli, log, snapshot, tmp_path, model_path, verb):
    before = snapshot(tmp_path)
    assert cli(verb[0], model_path, *verb[1:]).assert_error(ModelNotFoundError).file == model_path
    assert snapshot(tmp_path) == before
