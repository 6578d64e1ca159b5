"""Authentication, origin checks and security headers.

The token is sent in a header and never in a cookie, which a browser would also send to every other local port. The
static files contain no data and need no token, so a link can omit it.
"""

import re
import secrets

from aiohttp import web

# Any port is allowed, so that an SSH tunnel works. Other host names are rejected to prevent DNS rebinding.
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
BASE_POLICY = (
    "default-src 'none'; img-src data: blob:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"{BASE_POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Authenticator:
    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self._one_time_token: str | None = None

    def create_one_time_token(self) -> str:
        """Return a secret that can be exchanged once for `token`. Other users can read a browser's command line."""
        self._one_time_token = secrets.token_urlsafe(24)
        return self._one_time_token

    def check_request(self, request: web.Request) -> None:
        """Raise `HTTPForbidden` for a foreign host or origin, and `HTTPUnauthorized` for an invalid token."""
        host = request.headers.get("Host", "")
        if not LOOPBACK_HOST.fullmatch(host):
            raise web.HTTPForbidden(text="The Host header must be 127.0.0.1, [::1] or localhost.")
        expected_origin = f"http://{host}".lower()
        if request.headers.get("Origin", expected_origin).lower() != expected_origin:
            raise web.HTTPForbidden(text=f"The Origin header must be {expected_origin}.")
        if not request.path.startswith("/api/"):
            return
        if request.path == "/api/token" and _has_bearer_token(request, self._one_time_token):
            self._one_time_token = None
        elif not _has_bearer_token(request, self.token):
            raise web.HTTPUnauthorized(text="Missing or invalid token. Open the link that `loopbook ui` printed.")


def _has_bearer_token(request: web.Request, token: str | None) -> bool:
    header = request.headers.get("Authorization", "")
    return token is not None and header.isascii() and secrets.compare_digest(header, f"Bearer {token}")
