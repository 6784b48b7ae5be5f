"""KEENWATCH_FUZZ_CASES=START:STOP selects the cases, and pytest's `-s` prints their outcomes.

A case's number determines its input, so `N:N+1` reproduces a fault.
"""

import os

from fuzz.harness import run_cases

DEFAULT_CASE_COUNT = 250
CASES = range(*map(int, os.environ.get("KEENWATCH_FUZZ_CASES", str(DEFAULT_CASE_COUNT)).split(":")))


def test_mutated_input_gives_items_or_an_error_that_names_the_file(capfd):
    counts, faults = run_cases(CASES)
    assert not faults, "\n".join(f"Case {case}: {fault}" for case, fault in faults.items())
    assert capfd.readouterr().err == ""
    print(dict(counts.most_common()))
    assert counts["read"] + counts["rejected"] == len(CASES)
    if len(CASES) >= DEFAULT_CASE_COUNT:
        assert min(counts["read"], counts["rejected"]) > len(CASES) / 5
        assert {"read in chunks", "scored", "learned and scored"} <= counts.keys()
