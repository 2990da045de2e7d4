"""Who may ask the server for what."""

import hashlib
import ipaddress
import os
import secrets
from contextlib import suppress

from starlette.requests import Request

from perdure.core.errors import InputError

TOKEN, COOKIE = "PERDURE_UI_TOKEN", "perdure_session"
_SHORTEST_TOKEN = 16
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src "
    "'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def _equal(given: object, secret: str) -> bool:
    return secrets.compare_digest(
        *(hashlib.sha256(str(v).encode()).digest() for v in (given, secret))
    )


class Guard:
    def __init__(self, host: str) -> None:
        self._token = os.environ.get(TOKEN, "")
        if (self._token or not _is_loopback(host)) and len(self._token) < _SHORTEST_TOKEN:
            raise InputError(
                f"Serving on {host} with a login needs a token of {_SHORTEST_TOKEN} characters or "
                f"more in {TOKEN}. Set it, or leave it and --host out."
            )
        self.session, self.form_key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)

    def knows_host(self, request: Request) -> bool:
        """A site that points its own name at this machine would otherwise count as this one."""
        return bool(self._token) or _is_loopback(request.url.hostname)

    def accepts(self, token: object) -> bool:
        return _equal(token, self._token)

    def is_logged_in(self, request: Request) -> bool:
        return not self._token or _equal(request.cookies.get(COOKIE), self.session)

    def is_own_form(self, request: Request, key: object) -> bool:
        site = request.headers.get("sec-fetch-site", "same-origin")
        return site == "same-origin" and _equal(key, self.form_key)
