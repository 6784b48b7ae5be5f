"""`learn`, `score`, `scan`, `label` and `watch` give the recorded results on our own samples.

After an intended change in detection, run with KEENWATCH_UPDATE_GOLDEN=1 and review the diff.
"""

import json
import os
from pathlib import Path

import pytest
from support.scenarios import SCENARIOS, assert_same_observations, build_model, observe_model


@pytest.mark.parametrize("name", SCENARIOS)
def test_commands_give_the_golden_results(name, cli, tmp_path, monkeypatch):
    def run_command(*arguments):
        return cli(*arguments).ok().out

    monkeypatch.chdir(tmp_path)
    build_model(run_command, name)
    actual = observe_model(run_command, name)
    golden_file = Path(__file__).with_name(f"{name}.json")
    if os.environ.get("KEENWATCH_UPDATE_GOLDEN"):
        golden_file.write_text(json.dumps(actual))
    assert_same_observations(actual, json.loads(golden_file.read_text()))
