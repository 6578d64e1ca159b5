"""Exposes an agent as an MCP server. A client can start and continue runs, but cannot decide pending items."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import mcp_types as types
import msgspec
from mcp.server import Server

from ..._internal.threads import run_in_thread
from ...agent import Agent
from ...core.events import CallStarted
from ...errors import LoopbookError, NotFound, ToolError, UsageError
from ...journal.run import Pending, Run
from ...runtime.request import RunRequest
from ...tools.context import ToolContext
from ...tools.definition import build_tool_registry, tool
from ...tools.error_codes import WriteEffect
from ...tools.results import serialize_result
from .failures import build_metadata

RUN_ID_PREFIX = "mcp-"  # clients can access only the runs that have it
COMMAND_BY_PENDING_KIND = {"approval": "approve", "question": "answer", "in_doubt": "resolve"}


def as_server(agent: Agent[Any], prepare: Callable[[RunRequest], RunRequest] = lambda request: request) -> Server[Any]:
    """Create an MCP server for an agent. The server performs no authentication.

    Args:
        agent: The agent to serve.
        prepare: A function that can modify each request before the agent executes it.

    Returns:
        A server of the official SDK, for any of its transports. It has the tools `NAME(task, run_id)` and
        `NAME_resume(run_id)`, where `NAME` is the agent's name.
    """
    handler = _RequestHandler(agent, prepare)
    task_tool_name = re.sub(r"[^\w-]|^(?=[\d-])", "_", agent.name, flags=re.ASCII)[:50]
    resume_tool_name = f"{task_tool_name}_resume"
    description = f"Give a task to the {agent.name} agent. To follow up on an earlier task, pass its run_id."
    task_tool = tool(name=task_tool_name, description=description)(handler.run_task)
    resume_tool = tool(name=resume_tool_name)(handler.resume_run)
    registry = build_tool_registry([task_tool, resume_tool])
    mcp_tools = [
        types.Tool(name=name, description=entry.declaration.description, input_schema=entry.declaration.schema)
        for name, entry in registry.items()
    ]

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=mcp_tools)

    async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            called_tool = registry.get(params.name)
            if called_tool is None:
                raise ToolError(f"There is no such tool. The tools are: {', '.join(registry)}.")
            arguments = called_tool.validate(msgspec.json.encode(params.arguments or {}).decode())
            bound_call: Any = called_tool.bind(arguments, ToolContext())
            return _build_run_result(await bound_call(), resume_tool_name, agent.journal.location)
        except LoopbookError as error:
            return _build_error_result(error)

    return Server(agent.name, version=version("loopbook"), on_list_tools=list_tools, on_call_tool=call_tool)


@dataclass(frozen=True)
class _RequestHandler:
    agent: Agent[Any]
    prepare: Callable[[RunRequest], RunRequest]

    async def run_task(self, task: str, run_id: str | None = None) -> Run[Any]:
        if not run_id:
            request = RunRequest.start(self.agent.name, task, None, None)
            return await self._execute_request(replace(request, id=RUN_ID_PREFIX + request.id))
        run = await self._load_accessible_run(run_id)
        if run.status != "done":
            raise ToolError(f"Run {run_id} is {run.status}. Only a finished run takes a follow-up.")
        return await self._execute_request(RunRequest.send(run_id, task))

    async def resume_run(self, run_id: str) -> Run[Any]:
        """Go on with a run, or fetch its answer, once a person has decided what it was waiting for."""
        await self._load_accessible_run(run_id)
        return await self._execute_request(replace(RunRequest.resume(run_id), revive=False))

    async def _execute_request(self, request: RunRequest) -> Run[Any]:
        return await self.agent.execute(self.prepare(request))

    async def _load_accessible_run(self, run_id: str) -> Run[Any]:
        """The journal also contains its owner's other runs, which a client must not read."""
        try:
            run = await run_in_thread(lambda: self.agent.journal.run(run_id))
        except NotFound:
            run = None
        if run is None or not run_id.startswith(RUN_ID_PREFIX) or run.agent != self.agent.name:
            raise ToolError(f"This server has no run {run_id!r:.80}.")
        return run


def _build_error_result(error: LoopbookError) -> types.CallToolResult:
    effect = WriteEffect.NONE if isinstance(error, ToolError | UsageError) else WriteEffect.UNKNOWN
    content = types.TextContent(text=str(error))
    return types.CallToolResult(content=[content], is_error=True, _meta=build_metadata(effect))


def _build_run_result(run: Run[Any], resume_tool_name: str, journal_location: str) -> types.CallToolResult:
    if run.status == "done":
        text = serialize_result(run.output)[0]
    elif pending_items := run.pending:
        lines = [_describe_pending(item, journal_location) for item in pending_items]
        condition = "the result has arrived" if pending_items[-1].kind == "deferred" else "they have decided"
        text = "\n".join([*lines, f"Tell the user. When {condition}, call {resume_tool_name}."])
    else:
        text = f"The run is {run.status}: {run.reason}"
    is_error = run.status not in ("done", "waiting")
    return types.CallToolResult(
        content=[types.TextContent(text=text), types.TextContent(text=f"[run_id: {run.id}]")],
        structured_content={"run_id": run.id, "status": run.status, "text": text},
        is_error=is_error,
        _meta=build_metadata(_classify_unfinished_run(run)) if is_error else None,
    )


def _classify_unfinished_run(run: Run[Any]) -> WriteEffect:
    """A client that sends the task again starts a new run, which would repeat the writes of `run`."""
    if not _has_started_write(run):
        return WriteEffect.NONE
    return WriteEffect.UNKNOWN if run.status == "failed" else WriteEffect.POSSIBLE


def _has_started_write(run: Run[Any]) -> bool:
    has_own_write = any(isinstance(event, CallStarted) and event.effect != "read" for event in run.events)
    return has_own_write or any(map(_has_started_write, run.children))


def _describe_pending(item: Pending, journal_location: str) -> str:
    """The command names the journal, because the client set this process's options and environment."""
    call = f"{item.tool} {serialize_result(item.args)[0]:.500}"
    if item.kind == "deferred":
        return f"Not finished: {call} waits for its result from another system, as pending item {item.id}."
    command = shlex.join(["loopbook", COMMAND_BY_PENDING_KIND[item.kind], item.id, "--journal", journal_location])
    return f"Not finished: {call} waits for a person to run `{command}`."
