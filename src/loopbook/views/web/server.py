"""The aiohttp application: static files, the read API with ETags, actions, and the socket for updates."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from ...errors import LoopbookError, NotFound, UsageError
from ...journal import Journal
from ...runtime.service import RunService
from .actions import Action, ActionHandler, TaskAddition
from .api import ReadApi
from .bundler import bundle_script, bundle_stylesheet
from .executor import LaunchedAgent, ServerExecutor
from .query import ApiEndpoint, Query
from .security import SECURITY_HEADERS, Authenticator
from .updates import UpdateHub

CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def create_application(
    journal: Journal, authenticator: Authenticator, launched: LaunchedAgent | None = None
) -> web.Application:
    """With `launched`, the page has a chat, and the server executes the runs of that agent itself."""
    executor = ServerExecutor(launched) if launched else None
    service = RunService(journal, executor)
    action_handler = ActionHandler(service, executor)
    hub = UpdateHub(journal, authenticator.token)
    static_files = _load_static_files()

    @web.middleware
    async def authenticate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        authenticator.check_request(request)
        return await handler(request)

    async def get_static_file(request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if name not in static_files:
            raise web.HTTPNotFound
        content_type = CONTENT_TYPES.get(name.rpartition(".")[2], "text/plain")
        return web.Response(body=static_files[name], content_type=content_type, charset="utf-8")

    async def get_token(_: web.Request) -> web.Response:
        return _build_response(authenticator.token)

    async def run_executor(_: web.Application) -> AsyncIterator[None]:
        if executor:
            await executor.open()
        yield
        if executor:
            await executor.close()

    application = web.Application(middlewares=[authenticate_request, _convert_errors])
    application.on_response_prepare.append(_add_security_headers)
    application.on_shutdown.append(hub.close_sockets)
    application.cleanup_ctx.append(run_executor)
    endpoints = ReadApi(service).build_endpoints() | {"chat": ApiEndpoint(lambda _: _describe_chat(launched))}
    for name, endpoint in endpoints.items():
        application.router.add_get(f"/api/{name}", _create_read_handler(endpoint))
    application.router.add_post("/api/token", get_token)
    application.router.add_post("/api/act", _create_post_handler(Action, action_handler.handle_action))
    application.router.add_post("/api/task", _create_post_handler(TaskAddition, action_handler.add_task))
    application.router.add_get("/updates", hub.handle_socket)
    application.router.add_get("/{name:(?!api/).*}", get_static_file)
    return application


def _load_static_files() -> dict[str, bytes]:
    """The entry points include their imports, because a request for each of 50 modules delays the first paint."""
    static_files = dict(_read_files(files(__package__) / "static"))
    static_files["app.js"] = bundle_script("app").encode()
    for name in ("base.css", "views.css", "app.css"):
        static_files[name] = bundle_stylesheet(name).encode()
    return static_files


def _read_files(directory: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for entry in directory.iterdir():
        if entry.is_dir():
            yield from _read_files(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_bytes()


def _describe_chat(launched: LaunchedAgent | None) -> object:
    """Return None unless the server has an agent that takes messages, which a workflow does not."""
    if launched is None or launched.agent.config.program:
        return None
    return {"agent": launched.agent.name, "model": launched.agent.config.models[0].name}


@web.middleware
async def _convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except NotFound as error:
        return web.Response(status=404, text=str(error))
    except (UsageError, msgspec.DecodeError) as error:
        return web.Response(status=400, text=str(error))
    except LoopbookError as error:
        return web.Response(status=409, text=str(error))


async def _add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


def _create_post_handler[T](body_type: type[T], handle_body: Callable[[T], object]) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        body = msgspec.json.decode(await request.read(), type=body_type)
        return _build_response(await asyncio.to_thread(handle_body, body))

    return handle_request


def _create_read_handler(endpoint: ApiEndpoint) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), Query, strict=False)
        return await asyncio.to_thread(_read_if_modified, endpoint, query, request.headers.get("If-None-Match"))

    return handle_request


def _read_if_modified(endpoint: ApiEndpoint, query: Query, client_etag: str | None) -> web.Response:
    """Respond with 304 if `client_etag` is current. An endpoint with a revision then skips the read."""
    if endpoint.get_revision:
        etag = f'"{endpoint.get_revision(query)}"'
        response = web.Response(status=304) if etag == client_etag else _build_response(endpoint.read(query))
    else:
        response = _build_response(endpoint.read(query))
        assert isinstance(response.body, bytes)
        etag = f'"{sha256(response.body).hexdigest()[:16]}"'
        if etag == client_etag:
            response = web.Response(status=304)
    response.headers["ETag"] = etag
    return response


def _build_response(value: object) -> web.Response:
    if isinstance(value, bytes):
        return web.Response(body=value, content_type="application/octet-stream")
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
