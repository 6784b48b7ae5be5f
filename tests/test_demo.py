import json
import re
import shlex
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from keenwatch.errors import OutputError
from keenwatch.operations.demo import write_sample_logs

COMMAND_PATTERN = re.compile(r"\$ keenwatch (.*)")
RESULT_PATTERN = re.compile(
    r"found +(\S+) of ([\d,]+)(.*)\n +missed +(\S+)\n +false alarms +(\S+) of (\S+)"
)


def parse_results(transcript):
    """Return each evaluation's found, attacks, missed, false alarms and normal items."""
    return [
        [int(number.replace(",", "")) for number in (found, attacks, *rest)]
        for found, attacks, _, *rest in RESULT_PATTERN.findall(transcript)
    ]


@pytest.fixture(scope="module")
def transcript(tmp_path_factory, cli):
    with patch.object(tempfile, "tempdir", str(tmp_path_factory.mktemp("demo"))):
        return cli("demo").ok().out


def test_an_attack_is_flagged_when_new_and_named_once_learned(transcript):
    verdicts = [re.findall('"(.*?)"', result[2]) for result in RESULT_PATTERN.findall(transcript)]
    assert verdicts[0] == verdicts[2] == ["unknown"]
    assert (verdicts[1][0], verdicts[3][0]) == ("snoop", "password-guessing")
    for found, _, missed, false_alarms, normal in parse_results(transcript):
        assert found > missed
        assert false_alarms < 0.1 * normal


def test_a_new_attack_is_shown_as_a_finding(transcript):
    assert "calls never seen in this program" in transcript
    assert re.search(r"\[high] unknown: \S+ -> \S+ port 22, \d+ alerts", transcript)


def test_the_output_fits_a_narrow_terminal(transcript):
    lines = [line for line in transcript.splitlines() if not re.match(" +(cd|export) ", line)]
    assert max(map(len, lines)) <= 80


def test_the_commands_shown_give_the_counts_shown(transcript, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(write_sample_logs(tmp_path / "new" / "directory"))
    replayed = []
    for arguments in map(shlex.split, COMMAND_PATTERN.findall(transcript)):
        if arguments[0] != "evaluate":
            cli(*arguments).ok()
        else:
            metrics = json.loads(cli(*arguments, "--json").ok().out)
            found, attacks = metrics["found"], metrics["attacks"]
            replayed.append(
                [found, attacks, attacks - found, metrics["false_alarms"], metrics["normal"]]
            )
    assert len(replayed) == 4
    assert replayed == parse_results(transcript)


def test_the_suggested_commands_work(transcript, monkeypatch, cli):
    [directory] = shlex.split(re.search("^ +cd (.*)", transcript, re.MULTILINE)[1])
    monkeypatch.chdir(directory)
    commands = re.findall("^ +keenwatch ((?:status|evaluate) .*)", transcript, re.MULTILINE)
    assert [cli(*shlex.split(command, comments=True)).status for command in commands] == [0, 0]
    assert Path("evaluation.html").exists()
    assert transcript.endswith("keenwatch serve office\n")
    assert json.loads(cli("review", "office", "--json").ok().out)


@pytest.mark.parametrize("path", ["", "existing", "existing/below"])
def test_existing_files_are_preserved(tmp_path, cli, path):
    (tmp_path / "existing").write_text("existing")
    error = cli("demo", "--directory", tmp_path / path).assert_error(OutputError)
    assert error.file == str(tmp_path / path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["existing"]
