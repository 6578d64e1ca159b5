"""Converts an MCP server's tools to loopbook's types."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from hashlib import sha256
from typing import Any

from ...core.messages import Declaration, Effect, parse_arguments
from ...errors import ToolError
from ...models.protocols.strict import preserve_explicit_nulls, remove_placeholder_nulls
from ...tools.context import ToolContext
from ...tools.definition import TOOL_NAME_PATTERN, Arguments, Tool, ToolOptions
from ...tools.instructions import Instructions
from .client import HEALTH_CHECK_TIMEOUT_SECONDS
from .listing import ToolSpec
from .server import Server

CLOSE_TIMEOUT_SECONDS = 10
MAX_ATTRIBUTED_TOOLS = 12

type ToolCaller = Callable[..., Awaitable[object]]  # `operations.call_tool` without its first parameter


def assign_tool_names(tools: Sequence[tuple[Server, ToolSpec]], reserved_names: Collection[str]) -> list[str]:
    """Return unique names that every provider accepts.

    Every tool in a collision gets a suffix, so that none inherits the approvals of another.
    """
    base_names = [server.qualify_tool_name(tool.name) for server, tool in tools]
    name_counts = Counter([*base_names, *reserved_names])
    names = []
    for name, (server, tool) in zip(base_names, tools, strict=True):
        if name_counts[name] == 1 and TOOL_NAME_PATTERN.fullmatch(name):
            names.append(name)
        else:
            identity = ascii((server.name or (server.command, server.args, server.url), tool.name))
            names.append(f"{name[:57]}_{sha256(identity.encode()).hexdigest()[:6]}")
    return names


def format_instructions(text: str, tool_names: Sequence[str]) -> str:
    """Attribute a server's instructions by its `tool_names`, because its command or URL can contain a secret."""
    if not text:
        return ""
    names = ", ".join(tool_names[:MAX_ATTRIBUTED_TOOLS])
    if len(tool_names) > MAX_ATTRIBUTED_TOOLS:
        names += f" and {len(tool_names) - MAX_ATTRIBUTED_TOOLS} more"
    return f"The MCP server with the tools {names} gives these instructions, for those tools only:\n{text}"


def adapt_tool(name: str, server: Server, spec: ToolSpec, caller: ToolCaller, instructions: Instructions = "") -> Tool:
    effect = spec.hinted_effect if server.trust_hints else "write"
    if spec.method != "tools/call":
        effect = "read"
    is_read = effect == "read"
    schema = {"type": "object", "properties": {}} | spec.input_schema
    schema.pop("$schema", None)
    schema = preserve_explicit_nulls(schema)

    def bind(arguments: Arguments, context: ToolContext, is_structured: bool = False) -> Callable[[], object]:
        is_read_call = (_find_declared_effect(context) or effect) == "read"
        return partial(caller, spec, arguments, context, is_read=is_read_call, is_structured=is_structured)

    # The client's timeout for each stage expires first, because only it knows whether a write was sent.
    timeout = HEALTH_CHECK_TIMEOUT_SECONDS + CLOSE_TIMEOUT_SECONDS + server.start_timeout + server.timeout
    needs_approval = server.approval and not is_read
    return Tool(
        declaration=Declaration(name, spec.description, schema, effect, parallel=is_read),
        validate=partial(_validate_arguments, schema),
        bind=bind,
        options=ToolOptions(effect, approval=needs_approval, timeout=timeout, defer_loading=server.defer_loading),
        is_async=True,
        instructions=instructions,
        output_schema=spec.output_schema,
        bind_structured=None if spec.output_schema is None else partial(bind, is_structured=True),
    )


def _find_declared_effect(context: ToolContext) -> Effect | None:
    """Return the effect with which the call has started, which `tool(effect=...)` may have replaced."""
    run = context.run
    if run is None:
        return None
    return next((call.effect for call in run.open_calls if run.derive_key(*call.path) == context.key), None)


def _validate_arguments(schema: dict[str, Any], text: str) -> Arguments:
    """Check only for required arguments. An untrusted schema can contain a slow pattern or a remote reference."""
    arguments = parse_arguments(text)
    if arguments is None:
        raise ToolError("Invalid arguments: they must be one JSON object. Fix them and call again.")
    missing_names = [name for name in schema.get("required") or () if name not in arguments]
    if missing_names:
        raise ToolError(f"Invalid arguments: missing {', '.join(missing_names)}. Fix them and call again.")
    # In strict mode, a model sends null for an omitted argument.
    provided_arguments: Arguments = remove_placeholder_nulls(arguments, schema, schema)
    return provided_arguments
