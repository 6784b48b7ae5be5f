"""Authentication and security headers.

The URL token is exchanged for a cookie. Browsers send cookies to every port of a host, so the
cookie is scoped to a random URL prefix, which a server on another port does not know.
"""

import hmac
import re
import secrets

from flask import Flask, abort, g, redirect, request
from werkzeug import Response

COOKIE_NAME = "keenwatch"

_LOCAL_HOST = re.compile(
    r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?"
)  # SSH may forward any port.
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, the console's forms would have no Origin.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Authenticator:
    """Holds the token, the cookie value and the URL prefix, which are new for each process."""

    def __init__(self) -> None:
        self.token, self._cookie = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self.url_prefix = f"/{secrets.token_hex(8)}/"

    def register_hooks(self, app: Flask) -> None:
        app.before_request(self._authenticate_request)
        app.after_request(_add_security_headers)

    def _authenticate_request(self) -> Response | None:
        _require_same_origin()
        if request.endpoint == "static":  # The 403 page needs the stylesheet too.
            return None
        if request.path == "/" and _is_secret(request.args.get("token", ""), self.token):
            response = redirect(self.url_prefix, 303)
            response.set_cookie(
                COOKIE_NAME, self._cookie, path=self.url_prefix, httponly=True, samesite="Strict"
            )
            return response
        # A page on another port can set a second cookie with the same name.
        cookies = request.cookies.getlist(COOKIE_NAME)
        if not any(_is_secret(cookie, self._cookie) for cookie in cookies):
            abort(403, "Open the URL that `keenwatch serve` printed. It changes on each start.")
        g.authenticated = True
        return None


def _require_same_origin() -> None:
    """SameSite cookies do not distinguish ports, so check the origin as well."""
    host = request.headers.get("Host", "")
    if not _LOCAL_HOST.fullmatch(host):
        abort(403, "The host must be localhost. For remote access, forward the port with SSH.")
    own_origin = f"http://{host}"
    origin = request.headers.get(
        "Origin", own_origin if request.method in ("GET", "HEAD") else None
    )
    fetch_site = request.headers.get("Sec-Fetch-Site", "none")
    if origin != own_origin or fetch_site not in ("none", "same-origin"):
        abort(403, "This request came from another site. Paste the URL into the browser.")


def _is_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response
