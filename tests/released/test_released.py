"""Model directories that a release wrote, from our own samples. They are never rewritten."""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name
)
def released_models(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["flows", "traces"])
def test_scores_are_unchanged_and_learning_continues(released_models, cli, kind):
    rows, expected = cli("score", kind, f"{kind}.log.gz").rows(), pl.read_csv(f"{kind}.csv")
    assert rows["verdict"].to_list() == expected["verdict"].to_list()
    assert rows["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-3)
    assert "version 3" in cli("learn", kind, f"{kind}.log.gz", "--label", "more").ok().out
    cli("rollback", kind, 1).ok()
    assert cli("score", kind, f"{kind}.log.gz").rows()["closest"].is_null().all()


def test_findings_and_suppressions_are_kept(released_models, cli):
    status = json.loads(cli("status", "flows", "--json").ok().out)
    assert status["findings"] == {"labelled": 1, "open": 1}
    assert (status["items_scored"], status["suppressions"]) == (150, 1)
    assert json.loads(cli("review", "flows", "--json").ok().out)[0]["verdict"] == "unknown"
