import gc
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support.commands", "faults.sweep")

from support.commands import Result, run_in_process  # noqa: E402

DATA_DIRECTORY = Path(
    os.environ.get("KEENWATCH_DATA", Path(__file__).parents[2] / "shared" / "data")
)

#: Each of these directories runs on one xdist worker, so its session fixtures are built once.
UNSPLIT_DIRECTORIES = ("tests/cluster/", "tests/console/", "tests/contracts/", "tests/faults/")
#: These run first, so that no long group finishes last. The first two compile different kernels.
FIRST_PATHS = (
    *("tests/estimators/test_contract.py", "tests/console/", "tests/experiments/"),
    *("tests/cluster/", "tests/faults/", "tests/detector/", "tests/fuzz/", "tests/hunting/"),
    *("tests/golden/", "tests/watch/", "tests/released/", "tests/commands/", "tests/"),
)


@pytest.hookimpl(tryfirst=True)  # xdist reads the marks in the same hook.
def pytest_collection_modifyitems(config, items):
    """On xdist workers, group the tests by file or directory, and order the groups."""
    if not hasattr(config, "workerinput"):
        return

    def find_rank(item):
        ranks = (rank for rank, path in enumerate(FIRST_PATHS) if item.nodeid.startswith(path))
        return next(ranks, len(FIRST_PATHS))

    items.sort(key=find_rank)
    for item in items:
        file = item.nodeid.partition("::")[0]
        group = next(filter(file.startswith, UNSPLIT_DIRECTORIES), file)
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    gc.freeze()  # Full collections would otherwise traverse every imported module.


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets. CI must have it."""
    if not DATA_DIRECTORY.is_dir():
        abort = pytest.fail if os.environ.get("CI") else pytest.skip
        abort(f"the public data sets are not at {DATA_DIRECTORY}; set KEENWATCH_DATA")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def command():
    """The path of the installed `keenwatch`."""
    return Path(sysconfig.get_path("scripts"), "keenwatch")


@pytest.fixture(scope="session")
def installed(command):
    """Run the installed command to completion. Keyword arguments go to `subprocess.run`."""

    def run(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        process = subprocess.run([command, *map(str, arguments)], timeout=600, **options)
        return Result(process.returncode, process.stdout or "", process.stderr)

    return run


@pytest.fixture(scope="session")
def cli():
    """Like `installed`, but in this process, which saves the import time."""
    return run_in_process
