import json
import shutil

import pytest
from support.scanning import (  # noqa: F401
    flow_model,
    get_status,
    run_scan,
    simulate_day,
    trace_model,
    trained_models,
    write_log,
)

import keenwatch
from keenwatch.samples import flows


@pytest.fixture(scope="session")
def write_day(tmp_path_factory):
    """Write a simulated day without its labels. Return the path and each item's true label."""

    def write(day_index, attacks=None, size=1000):
        rows = flows.simulate(
            size, attacks=attacks, start=flows.START + day_index * 86_400, seed=day_index
        )
        path = tmp_path_factory.mktemp("logs") / f"day{day_index}.log"
        flows.write_log(rows, path)
        return path, dict(rows.select("uid", "label").rows())

    return write


@pytest.fixture(scope="session")
def list_groups(cli):
    return lambda model: json.loads(cli("review", model, "--json").ok().out)


@pytest.fixture(scope="session")
def scanned_model(tmp_path_factory, cli, write_day, list_groups):
    """A model that has found two attacks in a log that was then deleted, and their groups."""
    model = tmp_path_factory.mktemp("scanned") / "office"
    cli("learn", model, write_day(0, size=4000)[0], "--false-alarm-rate", 0.01).ok()
    path, true_labels = write_day(1, {"password-guessing": 100, "exfiltration": 60})
    cli("scan", model, path).ok()
    path.unlink()
    first, second = (
        {true_labels[e["item"]] for e in g["examples"]} for g in list_groups(model)[:2]
    )
    assert [first, second] in (
        [{"password-guessing"}, {"exfiltration"}],
        [{"exfiltration"}, {"password-guessing"}],
    )
    return model, {
        true_labels[g["examples"][0]["item"]]: g for g in reversed(list_groups(model)[:2])
    }


@pytest.fixture
def model_to_review(scanned_model, tmp_path):
    return shutil.copytree(scanned_model[0], tmp_path / "office")


@pytest.fixture
def guessing_id(scanned_model):
    return scanned_model[1]["password-guessing"]["id"]


@pytest.fixture
def leak_id(scanned_model):
    return scanned_model[1]["exfiltration"]["id"]


@pytest.fixture(scope="session")
def compute_share(write_day):
    """The share of one label's items that get a verdict, on a day when both attacks recur."""
    path, true_labels = write_day(2, {"password-guessing": 100, "exfiltration": 60})

    def compute(model, label, verdict):
        rows = keenwatch.Detector.load(model).score(path)
        return (
            rows["verdict"].filter(rows["item"].replace(true_labels) == label) == verdict
        ).mean()

    return compute
