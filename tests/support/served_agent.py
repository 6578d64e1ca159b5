"""An agent and an application for the server's tests. The latest user message selects the model's behavior."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import msgspec
import uvicorn

from loopbook import Agent, Deferred, InDoubt, Media, ask_user, tool
from loopbook.models.transport import Response
from loopbook.server import Principal, create_app, frontend_tool
from loopbook.testing import Reply, ScriptedModel, call
from loopbook.testing.scripted import encode_completion, normalize_reply

SECRET = "CONFIDENTIAL"
LONG_TEXT = "The first half of a long answer. And the second half of that answer."
FIRST_HALF = LONG_TEXT[:32]
FIRST_REPLIES = {
    "lookup": Reply("Checking.", [call("look_up", order_id=7)], reasoning="I need the order."),
    "refund": Reply("One moment.", [call("refund", cents=500)]),
    "refund and notify": [call("refund", cents=500), call("notify")],
    "locate": call("get_location"),
    "ask": call("ask_user", question="Which order?"),
    "chart": call("draw_chart"),
    "crash": [call("raise_error"), call("look_up", order_id=0)],
    "webhook": call("start_payment"),
    "doubt": call("transfer"),
    "delegate": call("billing", task="refund"),
    "handoff": call("specialist", task="Hello"),
    "rude": "A rude answer.",
    "long": LONG_TEXT,
    "flaky": Reply(LONG_TEXT, reasoning="Second attempt."),
    "fail": Reply(SECRET, status=400),
}


class RoutedModel(ScriptedModel):
    """The reply to "long" pauses after `FIRST_HALF`, and the first attempt at "flaky" after some text and then fails.

    Each pause ends when the file `release` exists.
    """

    def __init__(self, directory):
        super().__init__(retries=1)
        self.directory = directory
        self.has_failed = False

    async def post(self, body, key, feed):
        self._bodies.append(bytes(body))
        message = msgspec.json.decode(body)["messages"][-1]
        text = message["content"] if isinstance(message["content"], str) else "an attachment"
        if message["role"] == "tool":
            reply = Reply(f"Result: {text}".replace(SECRET, ""))
        else:
            reply = normalize_reply(FIRST_REPLIES.get(text, f"Echo: {text}".replace(SECRET, "")))
        if reply.status != 200:
            return Response(reply.status, {}, msgspec.json.encode({"error": {"message": reply.text}}))
        must_fail = text == "flaky" and not self.has_failed
        if must_fail:
            self.has_failed = True
            reply = Reply("Text of an attempt that is going to fail.", reasoning="First attempt.")
        for index, chunk in enumerate(encode_completion(reply, len(body), stream=True)):
            if index == 3 and text in ("long", "flaky"):
                await self.wait_for_release()
                if must_fail:
                    return Response(503, {"retry-after": "0"}, b"{}")
            feed(chunk)
            await asyncio.sleep(0)
        return Response(200, {})

    async def wait_for_release(self):
        while not (self.directory / "release").exists():
            await asyncio.sleep(0.01)


def build_agent(directory, **options):
    @tool(effect="read")
    def look_up(order_id: int) -> dict:
        return {"order": order_id}

    @tool(approval=True, preview=lambda cents: f"Refund {cents} cents")
    def refund(cents: int) -> str:
        with (directory / "refunds").open("a") as file:
            file.write(f"{cents}\n")
        return "refunded"

    def notify() -> str:
        return "notified"

    @frontend_tool
    def get_location() -> str:
        """Get the location of the user's browser."""

    @tool(effect="read")
    def draw_chart() -> Media:
        return Media(b"chart", "image/png")

    @tool(effect="read")
    def raise_error() -> str:
        raise RuntimeError(SECRET)

    def start_payment() -> str:
        raise Deferred

    def transfer() -> str:
        raise InDoubt(SECRET)

    model = RoutedModel(directory)
    billing = Agent(model, name="billing", tools=[refund]).as_tool()
    specialist = Agent(model, name="specialist").as_tool(handoff=True)
    tools = [look_up, refund, notify, get_location, draw_chart, raise_error, start_payment, transfer, ask_user]
    return Agent(
        model,
        name="shop",
        system=SECRET,
        tools=[*tools, billing, specialist],
        before_call=lambda call: SECRET if call.args.get("order_id") == 0 else None,
        check_answer=lambda answer: f"Be polite.{SECRET}" if "rude" in answer else None,
        **options,
    )


async def authenticate(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Principal(name, {"user": name}, {"tenant": "acme"}, can_approve=name == "manager") if name else None


@contextmanager
def serve_in_thread(application):
    """Yield the base URL of `application`, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(application, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_in_process(listener, directory):
    """Yield a process that serves the agent on `listener`, which outlives it."""
    command = [sys.executable, "-m", "support.served_agent", str(listener.fileno()), str(directory)]
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    with subprocess.Popen(command, pass_fds=[listener.fileno()], env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    application = create_app(build_agent(Path(sys.argv[2])), authenticate=authenticate)
    uvicorn.Server(uvicorn.Config(application, log_level="warning")).run([socket.socket(fileno=int(sys.argv[1]))])
