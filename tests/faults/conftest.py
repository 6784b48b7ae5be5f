import pytest
from faults import injection, sweep


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return sweep.create_site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="session")
def format_1_site(tmp_path_factory):
    return sweep.create_format_1_site(tmp_path_factory.mktemp("format-1"))


@pytest.fixture(scope="session")
def fork_server(site):
    """It depends on `site`, whose commands load the kernels."""
    with injection.start_fork_server() as executor:
        yield executor


@pytest.fixture
def model(site):
    """A model with three versions, findings, read positions and a label."""
    site.reset_model("unlabel")
    return site.model


@pytest.fixture(scope="session")
def all_commands(site):
    model = site.model
    return [
        *(site.commands[name] for name in ("learn", "watch", "unlabel", "rollback")),
        ["label", model, site.group_ids[1], "attack"],
        *([verb, model, site.test_log] for verb in ("score", "scan", "evaluate")),
        *([verb, model] for verb in ("status", "history", "review")),
        ["suppress", model, "dst_port=22"],
        ["budget", model, "--false-alarm-rate", 0.01],
    ]
