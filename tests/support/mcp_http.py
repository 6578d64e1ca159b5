"""Serves `mcp_server` on loopback, optionally behind the SDK's OAuth authorization server."""

import json
import secrets
import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qs

import httpx2
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse

from .mcp_server import build_server

SERVICE_SECRET = "CANARY-service-secret"


@dataclass
class Provider:
    """Approves each authorization as `next_user`. Every secret that it issues begins with CANARY."""

    next_user: str | None = "ann"
    clients: dict = field(default_factory=dict)
    codes: dict = field(default_factory=dict)
    access_tokens: dict = field(default_factory=dict)
    refresh_tokens: dict = field(default_factory=dict)
    refresh_count: int = 0

    def issue_tokens(self, user, client_id="test"):
        access, refresh = (f"CANARY{secrets.token_hex(8)}" for _ in range(2))
        self.access_tokens[access] = AccessToken(token=access, client_id=client_id, scopes=[], subject=user)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, client_id=client_id, scopes=[], subject=user)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3_600)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.next_user is None:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(8)
        self.codes[code] = AuthorizationCode(
            **params.model_dump(include={"code_challenge", "redirect_uri", "redirect_uri_provided_explicitly"}),
            code=code,
            scopes=[],
            expires_at=time.time() + 300,
            client_id=client.client_id,
            subject=self.next_user,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue_tokens(authorization_code.subject, client.client_id)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh_tokens.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refresh_count += 1
        del self.refresh_tokens[refresh_token.token]
        return self.issue_tokens(refresh_token.subject, client.client_id)

    async def load_access_token(self, token):
        return self.access_tokens.get(token)

    async def revoke_token(self, token):
        self.access_tokens.pop(token.token, None)
        self.refresh_tokens.pop(token.token, None)


@dataclass
class HttpServer:
    """An ASGI application. It sends `refusal` in place of the response to each of `refused_methods`."""

    origin: str
    url: str
    provider: Provider
    mcp: object = None
    app: object = None
    refusal: object = None
    refused_methods: tuple = ("tools/call",)

    async def __call__(self, scope, receive, send):
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        body = await Request(scope, receive).body()
        messages = [{"type": "http.request", "body": body}]

        async def replay_body():
            return messages.pop() if messages else await receive()

        await self._select_handler(scope["path"], body)(scope, replay_body, send)

    def _select_handler(self, path, body):
        form = parse_qs(body.decode())
        if path == "/token" and form.get("grant_type") == ["client_credentials"]:  # the SDK's server lacks this grant
            if form.get("client_secret") != [SERVICE_SECRET]:
                return JSONResponse({"error": "invalid_client", "error_description": body.decode()}, 401)
            return JSONResponse(self.provider.issue_tokens("service").model_dump(exclude_none=True))
        if self.refusal and body.startswith(b"{") and json.loads(body).get("method") in self.refused_methods:
            return self.refusal
        return self.app


async def list_tools_by_user(context, call_next):
    """Only Ann sees the tool `cook`."""
    result = await call_next(context)
    if context.method == "tools/list" and get_access_token().subject != "ann":
        result["tools"] = [tool for tool in result["tools"] if tool["name"] != "cook"]
    return result


@contextmanager
def run_http_server(*, is_legacy=False, has_oauth=False, is_sse=False):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = HttpServer(origin, f"{origin}/sse" if is_sse else f"{origin}/mcp", Provider())
        settings = {}
        if has_oauth:
            settings["auth_server_provider"] = server.provider
            settings["auth"] = AuthSettings(
                issuer_url=origin,
                resource_server_url=server.url,
                validate_token_resource=False,
                client_registration_options=ClientRegistrationOptions(enabled=True),
                revocation_options=RevocationOptions(enabled=True),
            )
        server.mcp = build_server(is_legacy, **settings)
        if has_oauth:
            server.mcp.middleware.append(list_tools_by_user)
        server.app = server.mcp.sse_app() if is_sse else server.mcp.streamable_http_app()
        config = uvicorn.Config(server, interface="asgi3", log_config=None, timeout_graceful_shutdown=1)
        uvicorn_server = uvicorn.Server(config)
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            uvicorn_server.should_exit = True
            thread.join()


def visit_url(url):
    """Follow the redirects, as a browser does."""
    httpx2.get(url, follow_redirects=True, trust_env=False)
