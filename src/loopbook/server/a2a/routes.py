"""The agent card and the JSON-RPC route."""

from importlib.metadata import version

from a2a.server.context import ServerCallContext
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from ...core.messages import MEDIA_TYPES
from ..endpoints import ClientRequest, EndpointFactory, build_json_response
from .handler import REQUEST_KEY, TaskHandler

RPC_PATH = "/a2a"


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[REQUEST_KEY] = request.scope[REQUEST_KEY]
        return context


def build_routes(endpoints: EndpointFactory) -> list[Route]:
    dispatcher = JsonRpcDispatcher(request_handler=TaskHandler(), context_builder=_ContextBuilder())
    card = _build_card(endpoints.service.agent.name)

    async def get_card(request: Request) -> Response:
        url = request.url.replace(path=request.scope.get("root_path", "") + RPC_PATH, query="")
        interface = a2a.AgentInterface(url=str(url), protocol_binding="JSONRPC", protocol_version="1.0")
        return build_json_response(MessageToDict(card) | {"supportedInterfaces": [MessageToDict(interface)]})

    async def dispatch_request(request: ClientRequest) -> Response:
        body = await request.read_json_body()

        async def receive_body() -> Message:
            return {"type": "http.request", "body": body}

        return await dispatcher.handle_requests(Request({**request.http.scope, REQUEST_KEY: request}, receive_body))

    return [
        Route(AGENT_CARD_WELL_KNOWN_PATH, get_card),
        Route(RPC_PATH, endpoints.build_endpoint(dispatch_request), methods=["POST"]),
    ]


def _build_card(agent_name: str) -> a2a.AgentCard:
    """The card is public, so it says nothing about the system prompt or the tools."""
    description = f"Give the agent {agent_name} a task."
    bearer_scheme = a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="Bearer"))
    return a2a.AgentCard(
        name=agent_name,
        description=description,
        version=version("loopbook"),
        capabilities=a2a.AgentCapabilities(streaming=True),
        security_schemes={"bearer": bearer_scheme},
        security_requirements=[a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})],
        default_input_modes=["text/plain", "application/json", *MEDIA_TYPES],
        default_output_modes=["text/plain"],
        skills=[a2a.AgentSkill(id=agent_name, name=agent_name, description=description, tags=["agent"])],
    )
