"""Write the fixture of the installed format, once, before that format is released.

Usage: PYTHONPATH=tests python tests/released/write_fixture.py SCENARIO...

Name the scenarios whose stored form has changed, and list them in `test_scenarios.py`.
The archive holds each scenario's model, the logs that `observe_model` reads, and its result.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from support.scenarios import COMMAND, SCENARIOS, build_model, observe_model


def run_command(*arguments):
    return subprocess.check_output([COMMAND, *map(str, arguments)], text=True)


def write_fixture(output_directory, names):
    for name in names:
        build_model(run_command, name)
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(".", copy, dirs_exist_ok=True)
            with chdir(copy):
                expected = observe_model(run_command, name)
        Path(f"{name}-expected.json").write_text(json.dumps(expected))
    format_version = json.loads(run_command("status", name, "--json"))["format"]
    with tarfile.open(output_directory / f"scenarios-{format_version}.tar.xz", "x:xz") as archive:
        for name in names:
            for suffix in ("", "-test.log", "-live.log", "-live.rest", "-findings.json"):
                archive.add(name + suffix)
            archive.add(f"{name}-expected.json")


if __name__ == "__main__":
    fixture_directory = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        write_fixture(fixture_directory, sys.argv[1:] or SCENARIOS)
