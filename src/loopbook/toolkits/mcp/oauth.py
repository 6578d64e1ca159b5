"""Connects loopbook's credential settings to the SDK's OAuth client."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
from mcp.client import oauth as sdk
from platformdirs import user_data_path

from ..._internal.redaction import redact_secrets, register_secret
from ..._internal.threads import call_user_function
from ...errors import UsageError
from .auth import ClientCredentials, OAuth
from .failures import AuthorizationRequired
from .server import Server

CLIENT_NAME = "loopbook"


def build_http_auth(server: Server) -> httpx2.Auth | None:
    """Return what adds the credentials of `server.auth` to each request. It never opens a browser."""
    try:
        match auth := server.auth:
            case None | httpx2.Auth():
                return auth
            case str():
                return sdk.BearerAuth(auth)
            case OAuth():
                return _build_user_auth(server.url, auth)
            case ClientCredentials():
                register_secret(auth.client_secret)
                return sdk.ClientCredentialsAuth(
                    server.url,
                    issuer=auth.issuer,
                    client_id=auth.client_id,
                    client_secret=auth.client_secret,
                    scopes=auth.scopes,
                )
    except ValueError as error:
        raise UsageError(f"Invalid auth of {server.label}: {redact_secrets(str(error))}") from None
    raise UsageError(
        f"auth of {server.label} must be a token, OAuth, ClientCredentials or httpx2.Auth, not {type(auth).__name__}."
    )


async def log_in(server: Server, open_url: Callable[[str], object] | None) -> None:
    settings = _require_oauth(server)
    auth = _build_user_auth(server.url, settings)
    try:
        if settings.client_id and not settings.issuer:
            discovery = await auth.discover()
            auth = _build_user_auth(server.url, replace(settings, issuer=discovery.authorization_server.issuer))
        open_url_async: Callable[[str], Awaitable[object]] | None = open_url and partial(call_user_function, open_url)
        await sdk.authorize_in_browser(auth, open_url=open_url_async)
    except sdk.PreRegistrationRequiredError as error:
        raise AuthorizationRequired(
            f"Cannot log in to {server.label}: {error.issuer} does not register clients. "
            "Register one there, and set client_id and redirect_uri in the OAuth settings."
        ) from None
    except sdk.OAuthError as error:
        raise AuthorizationRequired(
            f"Cannot log in to {server.label}: {describe_oauth_error(server, error)}."
        ) from None


async def log_out(server: Server) -> bool:
    try:
        return await _build_user_auth(server.url, _require_oauth(server)).delete_tokens()
    except sdk.OAuthError as error:
        raise AuthorizationRequired(
            f"Cannot log out of {server.label}: {describe_oauth_error(server, error)}."
        ) from None


def describe_oauth_error(server: Server, error: sdk.OAuthError) -> str:
    """The authorization server's own description is omitted, because it can quote a credential."""
    text = str(error).rstrip(".").replace(server.url, "its url")
    if error.error_code:
        text += f" ({error.error_code:.80})"
    return redact_secrets(text)


def _require_oauth(server: Server) -> OAuth:
    if not isinstance(server.auth, OAuth):
        raise UsageError(f"{server.label} has no login: it is a program, or it has other credentials than OAuth().")
    return server.auth


def _build_user_auth(url: str, settings: OAuth) -> sdk.UserAuth:
    register_secret(settings.client_secret)
    default_directory = user_data_path("loopbook", appauthor=False) / ".secrets"  # a name that the file tools refuse
    directory = settings.token_directory or os.environ.get("LOOPBOOK_MCP_TOKENS") or default_directory
    store = sdk.FileOAuthStore(Path(directory).expanduser().absolute(), encryption_key=None)

    async def load_server_settings(_context: sdk.AuthContext) -> sdk.ServerSettings:
        """Without `settings.issuer`, the client's secret goes only to the issuer of the stored tokens."""
        if settings.issuer or not settings.client_id:
            return _build_server_settings(settings)
        tokens = await sdk.OAuthApp(CLIENT_NAME, store=store).auth(url, user_id=settings.user).get_tokens()
        return _build_server_settings(replace(settings, issuer=tokens.authorization_server.issuer if tokens else ""))

    try:
        _build_server_settings(settings)
        app = sdk.OAuthApp(CLIENT_NAME, store=store, server_settings=load_server_settings)
        return app.auth(url, user_id=settings.user)
    except ValueError as error:
        raise UsageError(f"Invalid OAuth settings: {redact_secrets(str(error))}") from None


def _build_server_settings(settings: OAuth) -> sdk.ServerSettings:
    client = None
    if settings.client_id and settings.issuer:
        client_secret = settings.client_secret or None
        client = sdk.RegisteredClient(issuer=settings.issuer, client_id=settings.client_id, client_secret=client_secret)
    return sdk.ServerSettings(
        client=client,
        issuer=settings.issuer or None,
        scopes=settings.scopes,
        redirect_uri=settings.redirect_uri or None,
        allow_fixed_redirect_uri=bool(settings.redirect_uri),
    )
