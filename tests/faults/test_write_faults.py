"""A kill or a full disk at each write system call of each command that changes a model.

KEENWATCH_FAULT_STRIDE=1 selects every call, and pytest's `-s` prints the outcome counts.
"""

import os
import random
import shutil
from collections import Counter

import pytest
from faults.injection import FULL_DISK, KILL
from faults.sweep import dump_database

from keenwatch.store.directory import ModelDirectory
from keenwatch.store.migrations import FORMAT

STRIDE = int(os.environ.get("KEENWATCH_FAULT_STRIDE", 400))

pytestmark = [
    pytest.mark.skipif(not shutil.which("strace"), reason="needs strace"),
    pytest.mark.parametrize("fault", [KILL, FULL_DISK]),
]


def select_write_calls(site, name, fault):
    """Return every STRIDE-th call from a seeded offset, and at least one."""
    write_calls = site.list_write_calls(name)
    assert len(write_calls) > 10
    offset = random.Random(name + fault).randrange(min(STRIDE, len(write_calls)))
    return write_calls[offset::STRIDE]


@pytest.mark.parametrize("name", ["first learn", "learn", "label", "unlabel", "rollback", "watch"])
def test_commits_are_atomic(site, fork_server, name, fault):
    outcomes = Counter()
    for write_call in select_write_calls(site, name, fault):
        result = site.inject_fault(fork_server, name, write_call, fault)
        outcomes[site.assert_recovery(name, result)] += 1
    print(f"\n{name}, {fault}: {dict(outcomes)}")


@pytest.mark.parametrize("name", ["budget", "scan", "watch", "suppress"])
def test_the_migration_from_format_1_is_atomic(format_1_site, fork_server, name, fault):
    site, outcomes = format_1_site, Counter()
    write_calls = site.list_write_calls(name)
    for write_call in [write_calls[0], *select_write_calls(site, name, fault), write_calls[-1]]:
        result = site.inject_fault(fork_server, name, write_call, fault)
        format_version = ModelDirectory(site.model).read_format()
        if format_version == 1:
            assert dump_database(site.model) == site.released_rows
        outcomes[format_version, site.assert_recovery(name, result)] += 1
    print(f"\nformat 1, {name}, {fault}: {dict(outcomes)}")
    assert {format_version for format_version, _ in outcomes} == {1, FORMAT}
