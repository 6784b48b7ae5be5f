"""The tutorial's commands against the output that it shows. `...` is any text."""

import re
import shlex
import subprocess
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()


def extract_blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_the_commands_print_the_documented_output(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    exec(extract_blocks("python"), {})

    steps, group = (
        re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", extract_blocks("console"), re.MULTILINE),
        "ID",
    )
    assert len(steps) == PAGE.count("\n$ ")
    for line, expected in steps:
        command_line, _, pipeline = line.replace("ID", group).partition(" | ")
        program, *arguments = shlex.split(command_line)
        assert program == "keenwatch"
        output = cli(*arguments).ok().out
        if pipeline:
            output = subprocess.check_output(pipeline, shell=True, input=output, text=True)
        if line.startswith("keenwatch review"):
            group = re.search(r"^[0-9a-f]{8}", output, re.MULTILINE)[0]
        parts = [" ".join(part.split()) for part in expected.replace("ID", group).split("...")]
        printed = " ".join(output.split())
        assert re.fullmatch(".*".join(map(re.escape, parts)), printed), f"{line}: {output}"
