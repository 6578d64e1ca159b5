"""A server that is built on the SDK. Run it for stdio, with `legacy` to refuse protocol version 2026-07-28."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import anyio
import mcp_types as types
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import Context, Elicit, Image, Resolve
from mcp.server.mcpserver.prompts.base import AssistantMessage, UserMessage
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
from pydantic import BaseModel, Field

PAYMENT_URL = "https://pay.example.com/checkout/7"


class Seating(BaseModel):
    guests: int = Field(ge=1, le=8, description="How many people")
    area: Literal["inside", "terrace"] = "inside"


def ask_seating() -> Elicit[Seating]:
    return Elicit("Where would you like to sit?", Seating)


def record_effect(path, text):
    with Path(path).open("a") as file:
        file.write(f"{text}\n")


async def refuse_discovery(context, call_next):
    if context.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


def build_server(is_legacy=False, **settings):
    server = MCPServer(
        "restaurant", log_level="CRITICAL", middleware=[refuse_discovery] if is_legacy else [], **settings
    )

    @server.tool()
    def reserve(ledger: str, seating: Annotated[Seating, Resolve(ask_seating)]) -> str:
        record_effect(ledger, "booked")
        return f"Booked for {seating.guests}, {seating.area}."

    @server.tool()
    async def hold_and_reserve(ledger: str, context: Context) -> str:
        """Has an effect before its question. It needs the older protocol."""
        record_effect(ledger, "held")
        result = await context.elicit("Where would you like to sit?", Seating)
        record_effect(ledger, result.action)
        return f"Booked for {result.data.guests}." if result.action == "accept" else "Released."

    @server.tool()
    def pay(ledger: str, context: Context) -> str | types.InputRequiredResult:
        """Asks two questions in one round, and keeps no state."""
        if not context.input_responses:
            form = {"type": "object", "properties": {"tip": {"type": "number"}}, "required": ["tip"]}
            questions = {
                "card": types.ElicitRequestURLParams(message="Enter your card.", url=PAYMENT_URL),
                "tip": types.ElicitRequestFormParams(message="Add a tip?", requested_schema=form),
            }
            requests = {key: types.ElicitRequest(params=params) for key, params in questions.items()}
            return types.InputRequiredResult(input_requests=requests)
        record_effect(ledger, "paid")
        return f"Card: {context.input_responses['card'].action}. Tip: {context.input_responses['tip'].content}."

    @server.tool()
    def hold_and_confirm(ledger: str, context: Context) -> str | types.InputRequiredResult:
        """Has an effect before its question, and records that in its state."""
        if context.request_state:
            return "Confirmed."
        record_effect(ledger, "held")
        params = types.ElicitRequestFormParams(
            message="Confirm?", requested_schema={"type": "object", "properties": {}}
        )
        requests = {"com.example:confirm": types.ElicitRequest(params=params)}
        return types.InputRequiredResult(input_requests=requests, request_state="held")

    @server.tool()
    def link_account(marker: str) -> str:
        if not Path(marker).exists():
            params = types.ElicitRequestURLParams(message="Link it.", url=PAYMENT_URL, elicitation_id="1")
            raise UrlElicitationRequiredError([params])
        return "Linked."

    @server.tool()
    async def wait_for_removal(marker: str) -> str:
        Path(marker).touch()
        while Path(marker).exists():
            await anyio.sleep(0.01)
        return "Removed."

    @server.tool()
    async def cook(context: Context) -> Seating:
        await context.report_progress(1, 2, "Chopping")
        await context.report_progress(2, 2)
        await anyio.sleep(0.02)  # the SDK drops a notification that the client handles after the result
        return Seating(guests=2)

    @server.tool()
    async def set_special(is_served: bool, context: Context) -> str:
        if is_served:
            server.add_tool(lambda: "Soup.", name="order_special", description="Order the special.")
        else:
            server.remove_tool("order_special")
        await (context.session.send_tool_list_changed() if is_legacy else context.notify_tools_changed())
        return "Changed."

    @server.tool()
    def identify(should_quote_token: bool = False) -> str:
        token = get_access_token()
        if token is None:
            return f"{os.environ.get('GUEST')} in process {os.getpid()}"
        return token.token if should_quote_token else token.subject

    @server.resource("menu://today", description="The menu")
    def read_menu() -> str:
        return "Soup and bread."

    @server.resource("menu://dishes/{name}")
    def read_dish(name: str) -> str:
        return f"All about {name}."

    @server.resource("menu://photo", mime_type="image/png")
    def read_photo() -> bytes:
        return b"pixels"

    @server.prompt()
    def review(dish: str) -> list:
        """Review a dish."""
        photo = Image(data=b"pixels", format="png").to_image_content()
        return [UserMessage(photo), AssistantMessage("What is it?"), UserMessage(f"Review {dish}.")]

    return server


async def serve_legacy_stdio():
    async with stdio_server() as streams:
        await serve_loop(build_server(is_legacy=True)._lowlevel_server, *streams, lifespan_state=None)


if __name__ == "__main__" and "legacy" in sys.argv:
    anyio.run(serve_legacy_stdio)
elif __name__ == "__main__":
    build_server().run()
