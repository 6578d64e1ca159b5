"""The ASGI application, and the lifecycle of its worker."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import Context
from importlib.util import find_spec
from typing import Any, Literal

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..agent import Agent
from ..core.sink import Watcher
from ..errors import JournalError, UsageError, check_argument_type
from ..runtime.embedded_worker import Worker
from .ag_ui import routes as ag_ui
from .ai_sdk import routes as ai_sdk
from .conversations import ConversationService
from .endpoints import EndpointFactory, Handler, build_error_response, build_json_response, cancel_conversation
from .principal import Authenticate
from .refusals import convert_error

_HANDLERS: list[tuple[str, str, Handler]] = [
    ("POST", "/chat", ai_sdk.post_message),
    ("GET", "/chat/{id:path}/stream", ai_sdk.resume_stream),
    ("GET", "/chat/{id:path}", ai_sdk.get_history),
    ("POST", "/chat/{id:path}/cancel", cancel_conversation),
    ("POST", "/ag-ui", ag_ui.post_run),
    ("GET", "/ag-ui/{id:path}", ag_ui.get_history),
    ("POST", "/ag-ui/{id:path}/cancel", cancel_conversation),
]


class AgentApp:
    """The ASGI application that `create_app` returns."""

    def __init__(self, endpoints: EndpointFactory, worker: Worker, cors_origins: Sequence[str]) -> None:
        self._worker = worker
        self._worker_task: asyncio.Task[None] | None = None
        self._is_in_lifespan = False
        routes = [
            Route(path, endpoints.build_endpoint(handler), methods=[method]) for method, path, handler in _HANDLERS
        ]
        routes.append(Route("/health", self._check_health))
        if find_spec("a2a") and find_spec("sse_starlette"):
            from .a2a.routes import build_routes

            routes += build_routes(endpoints)
        cors = Middleware(
            CORSMiddleware,
            allow_origins=cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials="*" not in cors_origins,
        )
        self._application = Starlette(routes=routes, middleware=[cors] if cors_origins else [], lifespan=self.lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A mounted application receives no lifespan events, so its first request starts the worker.
        has_worker = self._is_in_lifespan or (self._worker_task and not self._worker_task.done())
        if scope["type"] == "http" and not has_worker:
            self._worker_task = asyncio.create_task(self._worker.arun(), context=Context())
        await self._application(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, application: object = None) -> AsyncIterator[None]:
        """Run the worker from startup, and drain it at shutdown. Pass it to the application that mounts this one.

        Args:
            application: The outer application, which is not used.

        Returns:
            An async context manager.

        Raises:
            JournalError: The journal is unusable.
        """
        async with self._worker:
            self._is_in_lifespan = True
            yield

    async def _check_health(self, request: Request) -> Response:
        try:
            await self._worker.journal.aruns(limit=1)
        except JournalError as error:
            return build_error_response(convert_error(error))
        return build_json_response({"status": "ok"})


def create_app(
    agent: Agent[Any],
    *,
    authenticate: Authenticate,
    cors_origins: Sequence[str] = (),
    max_body_bytes: int = 10_000_000,
    max_runs_per_principal: int = 10,
    if_busy: Literal["interrupt", "reject"] = "interrupt",
    concurrency: int = 500,
    drain: float = 20.0,
    watchers: Sequence[Watcher] = (),
) -> AgentApp:
    """Create an ASGI application that serves `agent` over the AI SDK's protocol, AG-UI and, with its extra, A2A.

    Args:
        agent: The agent. Its journal holds the conversations.
        authenticate: A plain or async function of the Starlette request. It returns a `Principal`, or None to refuse.
        cors_origins: The origins whose pages may call the server. By default there are none.
        max_body_bytes: A longer request body is refused with status 413.
        max_runs_per_principal: With this many queued or running conversations, one more is refused with status 429.
        if_busy: Whether a message interrupts an unfinished turn, or is refused with status 409.
        concurrency: The maximum number of runs that the worker executes at once.
        drain: The seconds that running steps get to finish at shutdown.
        watchers: Functions that receive the events of every run.

    Returns:
        The application, which includes a `Worker` for `agent`.

    Raises:
        UsageError: An argument is invalid.
    """
    check_argument_type(agent, Agent, "agent", "an Agent")
    if not callable(authenticate):
        raise UsageError(f"authenticate must be a function of the request, not {authenticate!r:.60}.")
    if isinstance(cors_origins, str):
        raise UsageError(f"cors_origins must be a list of origins, not {cors_origins!r:.60}.")
    for name, limit in {"max_body_bytes": max_body_bytes, "max_runs_per_principal": max_runs_per_principal}.items():
        if not (isinstance(limit, int) and limit > 0):
            raise UsageError(f"{name} must be a positive integer, not {limit!r:.60}.")
    if if_busy not in ("interrupt", "reject"):
        raise UsageError(f"if_busy must be 'interrupt' or 'reject', not {if_busy!r:.60}.")
    service = ConversationService(agent, max_runs_per_principal, if_busy)
    worker = Worker(agent, concurrency=concurrency, drain=drain, watchers=watchers)
    return AgentApp(EndpointFactory(service, authenticate, max_body_bytes), worker, cors_origins)
