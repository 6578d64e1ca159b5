"""Sub-agents: an agent as a tool, the run that a call to it starts, and what its parent is told."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as replace_event

from ..core.events import (
    CallFinished,
    CallPaused,
    Cancelled,
    Decided,
    FailureCause,
    Replied,
    Requested,
    RequestFailed,
    Sent,
    Started,
)
from ..core.prompts import normalize_history
from ..core.state import CANCELLED
from ..core.tool_calls import ToolCallState
from ..core.view import RunView
from ..errors import ToolError
from ..journal.run import Run
from ..tools.definition import Tool, as_tool, tool
from ..tools.denials import get_denied_tool
from ..tools.outcome import Outcome, build_error_outcome
from .config import AgentConfig
from .request import RunRequest


def build_agent_tool(
    agent: AgentConfig, name: str | None, description: str | None, handoff: bool, approval: bool
) -> Tool:
    def delegate(task: str) -> None:
        """Only its signature is used."""

    is_read_only = all(own_tool.declaration.effect == "read" for own_tool in agent.own_tools.values())
    is_read_only = is_read_only and all(source.get_initial_tools() for source in agent.tool_sources)
    declare = tool(
        effect="read" if is_read_only else "write",
        approval=approval,
        parallel=not handoff,  # sub-agents overlap, but their writes share one lock
        name=name or agent.name,
        description=description or _describe_agent(agent, handoff),
    )
    return replace(as_tool(declare(delegate)), agent=agent, final=handoff)


def _describe_agent(agent: AgentConfig, handoff: bool) -> str:
    purpose = (
        "Hand the conversation over to this agent." if handoff else "Give this agent a task, with all it needs to know."
    )
    first_line = agent.system.strip().partition("\n")[0][:300]
    return f"{purpose} Its brief: {first_line}" if first_line else purpose


def build_child_request(
    parent: RunView, tool: Tool, call: ToolCallState, child_run_id: str, task: str, is_revived: bool
) -> RunRequest:
    if call.is_cancelled and not is_revived:
        return RunRequest(child_run_id)
    if call.follow_up:
        sent = Sent(call.follow_up.text, call.follow_up.media, parent.derive_key(call.handle), deps=parent.deps)
        return RunRequest(child_run_id, sent=sent)
    # A handoff starts from the parent's messages, without the last reply, whose calls are open.
    history = tuple(normalize_history(parent.messages[:-1])) if tool.final else ()
    is_parent_user_facing = parent.started.parent is None or parent.started.handoff
    started = Started(
        tool.agent.name,
        task if task.strip() else "Take it from here.",
        history=history,
        deps=parent.deps,
        metadata=dict(parent.metadata),
        parent=parent.id,
        handoff=tool.final and is_parent_user_facing,
    )
    return RunRequest(child_run_id, started, revive=is_revived)


def build_call_outcome(child: Run[Any], call: ToolCallState, is_shared_limit_reached: bool) -> Outcome | CallPaused:
    """Return the result of the call that ran `child`, or a pause if the child is to continue with its parent."""
    if child.status == "done":
        return Outcome(child.view.answer or "", denied_tool=_find_denied_tool(child.view, call))
    exceeded_limit = child.view.ended.exceeded_limit if child.view.ended else None
    pause = CallPaused(
        call.step, call.position, call.call.tool, child.status, child.reason, child.reason_code, exceeded_limit
    )
    if child.status == "waiting":
        return replace_event(pause, reason=f"{child.agent}: {child.reason}")
    if child.has_write_in_doubt:
        reason = f"{child.agent} is {child.status}, with a write in doubt"
        return CallPaused(call.step, call.position, call.call.tool, "waiting", reason, "write_in_doubt")
    if child.status == "stopped" and is_shared_limit_reached:
        return pause
    # After a handoff, the parent has no model that could be told of a failure.
    if child.status == "failed" and (call.follow_up or _is_outage(child.view)):
        return pause
    cause = CANCELLED if child.status == "cancelled" else f"{child.agent} gave no answer: {child.reason}."
    outcome = build_error_outcome(ToolError(" ".join([cause, *_describe_writes(child)])))
    return outcome._replace(denied_tool=_find_denied_tool(child.view, call))


def _find_denied_tool(child: RunView, call: ToolCallState) -> str:
    if call.follow_up:  # no other call follows it, so the child's earlier turns need no scan
        return ""
    denied_tools = (get_denied_tool(child, child_call) for child_call in child.calls)
    return next(filter(None, denied_tools), "")


def _is_outage(run: RunView) -> bool:
    """Whether a failed run has a resumable sub-agent, or a model whose last error was transient."""
    if any(call.blocked_by and call.blocked_by.status == "failed" for call in run.open_calls):
        return True
    last_cause_by_model: dict[str, FailureCause] = {}
    cause: FailureCause | None = None
    for event in reversed(run.events):
        if isinstance(event, Replied):
            break
        if isinstance(event, RequestFailed):
            cause = event.cause
        elif isinstance(event, Requested) and cause:
            last_cause_by_model.setdefault(event.model, cause)
            cause = None
    return "transient" in last_cause_by_model.values()


def _describe_writes(run: Run[Any]) -> Iterator[str]:
    """Yield one sentence for the successful writes in the tree of `run`, and one for those with an unknown outcome."""
    succeeded: list[str] = []
    unknown: list[str] = []
    for view, call in _iter_writes(run):
        description = f"{call.call.tool} {call.arguments[:200]}"
        if call.result is None:
            if call.is_in_flight:
                unknown.append(description)
        elif not call.result.is_error:
            succeeded.append(description)
        elif is_failure_with_unknown_effect(view, call):
            unknown.append(description)
    if succeeded:
        yield f"It had already done these, so do not repeat them: {'; '.join(succeeded)}."
    if unknown:
        yield f"These may have had an effect, so check before repeating them: {'; '.join(unknown)}."


def is_failure_with_unknown_effect(run: RunView, call: ToolCallState) -> bool:
    """Whether the finished `call` is a write that has an error result, but may have had an effect."""
    assert call.result
    match run.events[call.result_seq]:
        case CallFinished() as event:
            return event.is_error and event.may_have_effect
        case Cancelled() | Decided(verdict="expire"):  # it was deferred if it had started
            return call.result.is_error and call.attempt_count > 0 and call.effect != "read"
        case _:
            return False


def _iter_writes(run: Run[Any]) -> Iterator[tuple[RunView, ToolCallState]]:
    for member in run.walk_tree():
        for call in member.view.calls:
            if call.effect not in (None, "read") and not call.child_run_id:
                yield member.view, call
