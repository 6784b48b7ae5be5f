"""Error pages."""

from flask import Flask, g, render_template
from werkzeug.exceptions import HTTPException

from keenwatch.console.state import render_page
from keenwatch.errors import KeenwatchError, ModelError, StaleGroupError


def register_error_handlers(app: Flask) -> None:
    app.register_error_handler(HTTPException, _render_http_error)
    app.register_error_handler(KeenwatchError, _render_keenwatch_error)


def _render_http_error(error: HTTPException) -> tuple[str, int]:
    status, message = error.code or 400, error.description
    if "authenticated" not in g:  # The navigation links would reveal the secret URL prefix.
        return render_template("forbidden.html", message=message), status
    return render_page("error", heading=error.name.capitalize(), message=message), status


def _render_keenwatch_error(error: KeenwatchError) -> tuple[str, int]:
    heading, status = "Invalid request", 400
    if isinstance(error, ModelError):
        heading, status = "The model is not available", 409
    if isinstance(error, StaleGroupError):
        heading = "The queue has changed"
    message = f"{error.message[:1].upper()}{error.message[1:]}."
    return render_page("error", heading=heading, message=message), status
