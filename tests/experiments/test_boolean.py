from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from keenwatch.experiments import boolean, techniques, windows
from keenwatch.experiments.errors import DatasetNotFoundError


def as_set(rows):
    return set(map(tuple, rows.tolist()))


@pytest.fixture(scope="module")
def problem():
    return windows.generate_problem(2, np.random.default_rng(0))


@pytest.mark.parametrize("cre", [0.2, 0.4, 0.9])
def test_the_source_has_the_entropy_asked_for(cre):
    transitions = windows.generate_transitions(50, cre, np.random.default_rng(0))
    values, vectors = np.linalg.eig(transitions.T)
    stationary = vectors[:, values.real.argmax()].real
    entropy = np.average(-(transitions * np.log(transitions)).sum(axis=1), weights=stationary)
    assert entropy / np.log(50) == pytest.approx(cre, abs=1e-3)


def test_the_sets_have_the_papers_sizes_and_share_no_anomaly(problem):
    assert [block.shape for block in problem.blocks] == [(500, 4)] * 2
    (validation, y_validation), (test, y_test) = problem.validation, problem.test
    assert (len(validation), y_validation.sum(), len(test), y_test.sum()) == (2000, 400, 5000, 1000)
    normal = as_set(np.vstack([*problem.blocks, validation[~y_validation], test[~y_test]]))
    assert not as_set(validation[y_validation]) & (as_set(test[y_test]) | normal)
    assert not as_set(test[y_test]) & normal


def test_sendmails_anomalies_are_in_no_normal_trace(data):
    normal, anomalies = windows.load_sendmail(data)
    assert len(anomalies) > 100
    assert not as_set(normal) & as_set(anomalies)
    sample = windows.sample_problem(normal, anomalies, 10, np.random.default_rng(0))
    assert (len(sample.test.windows), sample.test.anomalous.sum()) == (450, 90)


def test_missing_sendmail_directory_is_reported(tmp_path):
    with pytest.raises(DatasetNotFoundError) as caught:
        windows.load_sendmail(tmp_path)
    assert caught.value.file == str(tmp_path / "unm" / "sendmail")


@pytest.mark.parametrize("name", ["fusion", "batch", "online", "incremental"])
def test_alerts_do_not_depend_on_test_labels(problem, name):
    """With the labels swapped the same alerts are raised, so the two rates swap too."""
    trial = techniques.Trial(problem, n_states=(5, 20), restarts=2, seed=0)
    swapped = replace(problem, test=problem.test._replace(anomalous=~problem.test.anomalous))
    job = getattr(techniques, f"evaluate_{name}")
    for true, false in zip(job(trial), job(replace(trial, problem=swapped)), strict=True):
        assert (true.detection, true.false_alarms) == (false.false_alarms, false.detection)
        assert true.area == pytest.approx(1 - false.area)
        assert 0.7 < true.area <= true.auch


def test_a_run_writes_every_technique_at_every_block(tmp_path, monkeypatch):
    monkeypatch.setattr(boolean, "QUICK", boolean.Protocol(1, blocks=2, n_states=(20,), restarts=2))
    messages = []
    with ThreadPoolExecutor(1) as executor:
        boolean.run(None, tmp_path / "out", full=False, executor=executor, progress=messages.append)
    assert "sendmail is left out" in messages[0]
    area = pl.read_csv(tmp_path / "out" / "area.csv")
    assert area["technique"].n_unique() == 12
    assert area.select("1", "2").to_numpy().min() > 0.7
    assert "| synthetic | incrBC | pool | 1 | 2 |" in (tmp_path / "out" / "sizes.md").read_text()
    for number in (1, 2, 3):
        assert (tmp_path / "out" / f"figure-{number}.png").read_bytes().startswith(b"\x89PNG")
