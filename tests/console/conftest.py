import os
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from flask.testing import FlaskClient
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from keenwatch.console.auth import Authenticator
from keenwatch.console.server import create_app
from keenwatch.operations.review_session import ReviewSession
from keenwatch.samples import flows
from keenwatch.store.directory import ModelDirectory

TIMEOUT_SECONDS = 300
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def open_tab(browser):
    """Open a page in a new profile. Any JavaScript error fails the test."""
    errors = []
    with ExitStack() as stack:

        def open_page(**options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(TIMEOUT_SECONDS * 1000)
            page.on("pageerror", lambda error: errors.append(error))
            return page

        yield open_page
    assert not errors


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition timed out"
            time.sleep(0.1)
        return result

    return wait


@pytest.fixture
def start_command(command):
    """Start the installed command, and kill it when the test ends."""
    with ExitStack() as stack:

        def run(*arguments):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(
                subprocess.Popen([command, *map(str, arguments)], **pipes)
            )
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture(scope="session")
def write_day(tmp_path_factory):
    def write(number, attacks=None, size=1000, labelled=False):
        log = flows.simulate(
            size, attacks=attacks, start=flows.START + number * 86_400, seed=number
        )
        path = tmp_path_factory.mktemp("logs") / f"write_day{number}.log"
        flows.write_log(log, path, labelled=labelled)
        return path

    return write


@pytest.fixture(scope="session")
def baseline_model(tmp_path_factory, cli, write_day):
    """A model that knows only normal flows."""
    model = tmp_path_factory.mktemp("first") / "office"
    cli("learn", model, write_day(0, size=4000), "--false-alarm-rate", 0.005).ok()
    return model


@pytest.fixture(scope="session")
def scanned_model(tmp_path_factory, cli, write_day, baseline_model):
    """A model that has learned password guessing, with open findings of that and of a leak."""
    model = shutil.copytree(baseline_model, tmp_path_factory.mktemp("scanned_model") / "office")
    cli("learn", model, write_day(1, {"password-guessing": 100}, labelled=True)).ok()
    cli("scan", model, write_day(2, {"password-guessing": 100, "exfiltration": 60})).ok()
    return model


@pytest.fixture
def office(scanned_model, tmp_path):
    return shutil.copytree(scanned_model, tmp_path / "office")


class Console(NamedTuple):
    session: ReviewSession
    auth: Authenticator
    client: FlaskClient  # Already authenticated.
    origin: str

    @property
    def login_url(self):
        return f"{self.origin}/?token={self.auth.token}"

    def get(self, path=""):
        return self.client.get(self.auth.url_prefix + path, follow_redirects=True)

    def post(self, path, **form):
        path = path if path.startswith("/") else self.auth.url_prefix + path
        headers = {"Origin": "http://localhost"}
        return self.client.post(path, data=form, headers=headers, follow_redirects=True)

    def find_group(self, text):
        """Return the first queue entry whose description contains `text`."""
        return next(
            entry for entry in self.session.get_queue().snapshots if text in entry.group.description
        )


@pytest.fixture
def serve_wsgi():
    """Serve a WSGI application on a loopback port, and return its origin."""
    with ExitStack() as stack:

        def serve(app):
            server = make_server("127.0.0.1", 0, app, threaded=True)
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.port}"

        yield serve


@pytest.fixture
def open_console(serve_wsgi):
    """Start a console in this process, which saves the import time."""
    with ExitStack() as stack:

        def start_console(model):
            session, auth = (
                stack.enter_context(ReviewSession(ModelDirectory(model))),
                Authenticator(),
            )
            app = create_app(session, auth)
            client = app.test_client()
            client.get(f"/?token={auth.token}")
            return Console(session, auth, client, serve_wsgi(app))

        yield start_console


@pytest.fixture
def console(open_console, office):
    return open_console(office)
