"""What every authenticated route has in common: the principal, the limit on the body, and error responses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from .._internal.threads import call_user_function
from ..errors import UsageError
from .conversations import Conversation, ConversationService
from .principal import Authenticate, Principal
from .refusals import Refusal, convert_error

type Handler = Callable[[ClientRequest], Awaitable[Response]]


@dataclass(frozen=True)
class ClientRequest:
    """An authenticated request."""

    http: Request
    principal: Principal
    service: ConversationService
    max_body_bytes: int

    def check_content_type(self) -> None:
        """A page on another origin can post other media types with the user's cookies, and without a CORS preflight."""
        if self.http.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Content-Type must be application/json.")

    async def read_json_body(self) -> bytes:
        self.check_content_type()
        declared_length = self.http.headers.get("content-length", "")
        if declared_length.isdecimal():
            self._check_body_length(int(declared_length))
        body = bytearray()
        async for chunk in self.http.stream():
            body += chunk
            self._check_body_length(len(body))
        return bytes(body)

    def open_conversation(self, conversation_id: str) -> Conversation:
        return self.service.open_conversation(self.principal, conversation_id)

    async def load_conversation(self) -> Conversation:
        """Load the conversation that the path parameter `id` names."""
        conversation = self.open_conversation(self.http.path_params["id"])
        await conversation.load()
        return conversation

    def _check_body_length(self, byte_count: int) -> None:
        if byte_count > self.max_body_bytes:
            raise Refusal(413, f"The request body may have at most {self.max_body_bytes:,} bytes.")


@dataclass(frozen=True)
class EndpointFactory:
    service: ConversationService
    authenticate: Authenticate
    max_body_bytes: int

    def build_endpoint(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def handle_request(request: Request) -> Response:
            try:
                principal = await self._authenticate(request)
                return await handler(ClientRequest(request, principal, self.service, self.max_body_bytes))
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception as error:
                return build_error_response(convert_error(error))

        return handle_request

    async def _authenticate(self, request: Request) -> Principal:
        try:
            principal = await call_user_function(self.authenticate, request)
        except HTTPException as error:  # FastAPI's security helpers raise it
            raise Refusal(error.status_code, str(error.detail)) from None
        if principal is None:
            raise Refusal(401, "The credentials are missing or invalid.")
        if not isinstance(principal, Principal):
            raise UsageError(f"authenticate must return a Principal or None, not a {type(principal).__name__}.")
        return principal


async def cancel_conversation(request: ClientRequest) -> Response:
    headers = request.http.headers
    is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_cross_origin and not headers.get("authorization", "").lower().startswith("bearer "):
        request.check_content_type()  # neither a bearer token nor JSON can be sent without a CORS preflight
    await request.open_conversation(request.http.path_params["id"]).cancel()
    return Response(status_code=204)


def build_json_response(value: object, status_code: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status_code, {"cache-control": "no-store"}, "application/json")


def build_error_response(refusal: Refusal) -> Response:
    response = build_json_response({"error": str(refusal)}, refusal.status_code)
    if refusal.status_code == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
