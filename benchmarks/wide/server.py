"""A low-overhead model server for all four protocols. It follows the last directive in each request."""

import asyncio
import itertools
import json
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from loopbook import Usage
from loopbook.testing import Reply, call

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.strict import DIALECTS

RESPONSE_TEMPLATE = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b"
TOKEN_COUNT_PLACEHOLDER = 987_654_321
# The prefix and the repeated chunk of each response that never ends.
ENDLESS_RESPONSES = {
    "stream": (b"", b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % (b"word " * 200)),
    "document": (b'{"choices":[', b"[]," * 300),
}
reply_numbers = itertools.count()
connection_indexes = itertools.count()


def format_directive(tool="step", remaining=1, calls=1, size=2_000, delay_ms=0):
    """Ask for `calls` calls of `tool` in each of the `remaining` replies, each with a result of `size` characters."""
    return f"<<{tool},{remaining},{calls},{size},{delay_ms}>>"


def parse_last_directive(body):
    if b"<<" not in body:
        body = format_directive(remaining=0).encode()
    tool, *numbers = body[body.rfind(b"<<") + 2 : body.rfind(b">>")].decode().split(",")
    return tool, *map(int, numbers)


def build_reply(tool, remaining, calls, size, delay_ms):
    if not remaining:
        return Reply(f"Done. {format_directive(remaining=0)}")
    if tool == "child":
        tool_call = call(tool, task=format_directive())
    elif tool == "long":
        tool_call = replace(call("step"), arguments='{"size":' + "1" * size + "}")
    elif tool == "deep":
        tool_call = replace(call("step"), arguments='{"size":' + "[" * size + "}")
    else:
        tool_call = call(tool, size=size, then=[remaining - 1, delay_ms])
    return Reply("Next.", [replace(tool_call, id=f"call_NUMBER_{index}") for index in range(calls)])


@cache
def render_template(path, directive):
    """Return a response body with placeholders. If `directive` is None, the reply is a summary."""
    dialect = DIALECTS[path.split("/")[1]]()
    reply = build_reply(*directive) if directive else Reply("Nothing of note so far.")
    reply = replace(reply, usage=Usage(TOKEN_COUNT_PLACEHOLDER, 20))
    return "".join(dialect.encode_stream(dialect.build_response(path, {"model": dialect.model}, reply, 1))).encode()


async def send_completion(writer, path, body):
    directive = parse_last_directive(body)
    tool, *_, delay_ms = directive
    if tool in ENDLESS_RESPONSES:
        prefix, chunk = ENDLESS_RESPONSES[tool]
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + prefix)
        while True:
            writer.write(chunk * 1_000)
            await writer.drain()
    await asyncio.sleep(delay_ms / 1_000)
    is_summary_request = b"Pause the task" in body[-1_000:]
    data = render_template(path, None if is_summary_request else directive)
    data = data.replace(b"NUMBER", b"%d" % next(reply_numbers))
    data = data.replace(b"%d" % TOKEN_COUNT_PLACEHOLDER, b"%d" % (len(body) // 4))
    writer.write(RESPONSE_TEMPLATE % (len(data), data))


async def handle_connection(reader, writer):
    """Serve completions. A request without a body gets the number of earlier connections."""
    connection_index = next(connection_indexes)
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            content_length = re.search(r"(?i)content-length: (\d+)", head)
            if content_length:
                body = await reader.readexactly(int(content_length[1]))
                await send_completion(writer, head.split()[1], body)
            else:
                data = json.dumps(connection_index).encode()
                writer.write(RESPONSE_TEMPLATE % (len(data), data))
    except ConnectionError, asyncio.IncompleteReadError:
        writer.close()


async def main():
    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0, backlog=8_192)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
