"""The application factory and the loopback server."""

import errno
import logging
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from flask import Flask
from waitress.server import create_server

from keenwatch.console import actions, pages
from keenwatch.console.auth import Authenticator
from keenwatch.console.error_handlers import register_error_handlers
from keenwatch.console.filters import configure_templates
from keenwatch.console.state import ConsoleState
from keenwatch.errors import AddressUnavailableError
from keenwatch.operations.review_session import ReviewSession
from keenwatch.store.directory import ModelDirectory

LOOPBACK = "127.0.0.1"
MAX_FORM_BYTES = 16 << 10
MAX_REQUEST_BYTES = 64 << 10  # Waitress rejects a larger request without reading it.
# A request reacquires the GIL from the grouping thread many times, each after this interval.
GIL_SWITCH_SECONDS = 0.0005


def create_app(session: ReviewSession, auth: Authenticator) -> Flask:
    app = Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_FORM_BYTES
    app.extensions["keenwatch"] = ConsoleState(session)
    configure_templates(app.jinja_env)
    auth.register_hooks(app)
    register_error_handlers(app)
    for blueprint in (pages.blueprint, actions.blueprint):
        app.register_blueprint(blueprint, url_prefix=auth.url_prefix)
    for name in app.jinja_env.list_templates():  # Precompile, so that first requests are fast.
        app.jinja_env.get_template(name)
    return app


def run_server(model: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Run until Ctrl-C or SystemExit. `on_ready` receives the URL once the port is listening."""
    logging.getLogger("waitress").setLevel(logging.ERROR)
    with _open_listener(port) as listener, ReviewSession(ModelDirectory(model)) as session:
        sys.setswitchinterval(GIL_SWITCH_SECONDS)
        auth = Authenticator()
        server = create_server(
            create_app(session, auth),
            sockets=[listener],
            ident="keenwatch",
            max_request_body_size=MAX_REQUEST_BYTES,
            max_request_header_size=MAX_REQUEST_BYTES,
        )
        on_ready(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={auth.token}")
        server.run()


def _open_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        message = f"port {port} {cause}; choose another with --port, or 0 for any"
        raise AddressUnavailableError(message, port=port) from error
