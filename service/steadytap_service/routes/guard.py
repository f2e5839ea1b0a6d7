"""Who may come in.

With a token, every caller must show it. Without one the server is on loopback, where the danger is a web page
in the user's own browser: that has a foreign Origin or, after DNS rebinding, a foreign Host.
"""

import os
import secrets
from base64 import urlsafe_b64encode
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from steadytap.protocol.wire import TOKEN_SUBPROTOCOL
from steadytap_service import telemetry
from steadytap_service.errors import Refusal
from steadytap_service.routes.problems import problem
from steadytap_service.settings import Settings, is_loopback

# These hold nothing of any user's, and a browser or a probe must reach them without a token.
_OPEN_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")
_OPEN_FOLDERS = ("/page/", "/static-offline-docs/")


def stored_token(folder: Path) -> str:
    """The data folder's token, made on first use and readable by its owner alone."""
    path = folder / "token"
    if not path.exists() or not path.read_text().strip():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(32) + "\n")
    return path.read_text().strip()


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",") if host.strip()}
        self._connections = 0
        telemetry.CONNECTIONS.set_function(lambda: self._connections)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers, is_socket = Headers(scope=scope), scope["type"] == "websocket"
        try:
            self._check_token(scope, headers) if self._token else self._check_origin(headers)
            if is_socket and self._connections >= self._settings.max_connections:
                raise Refusal(429, f"the server has its limit of {self._settings.max_connections} connections")
        except Refusal as refusal:
            return await problem(refusal.status, refusal.message)(scope, receive, send)
        self._connections += is_socket
        try:
            return await self._app(scope, receive, send)
        finally:
            self._connections -= is_socket

    def _check_token(self, scope: Scope, headers: Headers) -> None:
        token = self._token or b""
        if scope["type"] == "http" and (scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDERS)):
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode("latin-1"), token):
            return
        expected = TOKEN_SUBPROTOCOL.encode() + urlsafe_b64encode(token).rstrip(b"=")
        if not any(secrets.compare_digest(offer.strip().encode(), expected) for offer in scope.get("subprotocols", ())):
            raise Refusal(401, "this server needs its token, as 'Authorization: Bearer <token>' (STEADYTAP_TOKEN)")

    def _check_origin(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if "@" in host or not (is_loopback(name) or name in self._hosts):
            raise Refusal(403, "without a token, this server answers only to a loopback name or to allowed_hosts")
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "pages from another origin may not use this server")
