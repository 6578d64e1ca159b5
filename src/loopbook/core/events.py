"""Everything that can happen in a run.

Events are the stored format (docs/reference/journal.md). A field may be added with a default; any other
change needs a new format version and a migration.
"""

from typing import Any, ClassVar, Literal

from msgspec import Raw, Struct, field

from .._internal.clock import get_clock
from .json_convertible import JsonConvertible
from .limits import Limits
from .messages import NULL, Call, Citation, Effect, Media, Message, Usage

Status = Literal["queued", "running", "waiting", "done", "stopped", "failed", "cancelled", "interrupted"]
StopReason = Literal["done", "continue", "cut_off", "refused", "unknown"]
FailureCause = Literal["transient", "fatal", "overflow", "reasoning", "media"]
WindowSource = Literal["stated", "measured", "inferred"]
PendingKind = Literal["approval", "question", "in_doubt", "deferred"]
ResultFormat = Literal["", "text", "json"]
ReasonCode = Literal[
    # done
    "answered",
    "best_effort",
    # waiting
    "approval_required",
    "answer_required",
    "write_in_doubt",
    "deferred_result",
    # stopped
    "step_limit",
    "token_limit",
    "cost_limit",
    "time_limit",
    "turn_token_limit",
    "turn_cost_limit",
    "turn_time_limit",
    "loop_guard",
    "answer_rejected",
    "wrap_up_failed",
    "reply_refused",
    "reply_cut_off",
    "reply_incomplete",
    "handoff_failed",
    "write_still_running",
    "forked",
    # failed
    "model_unavailable",
    "model_error",
    "context_overflow",
    "dispatch_failed",
    "input_rejected",
    # cancelled, interrupted or queued
    "cancelled",
    "task_cancelled",
    "agent_error",
    "program_error",
    "watcher_error",
    "process_died",
    "worker_shutdown",
]
Verdict = Literal["approve", "deny", "answer", "result", "retry", "error", "expire"]


def _to_snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]


_latest_timestamp = 0.0


def _generate_timestamp() -> float:
    """Timestamps order the events of a run tree, so they increase even where the clock ticks only every 16 ms."""
    global _latest_timestamp
    now = get_clock().time()
    if now <= _latest_timestamp < now + 0.01:
        now = _latest_timestamp + 1e-6
    _latest_timestamp = now
    return now


# An event is never part of a reference cycle, so with `gc=False` a long history does not slow garbage collection.
class _Event(
    JsonConvertible, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag_field="kind", tag=_to_snake_case
):
    """The fields of every event.

    Attributes:
        at: When it happened, in seconds since 1970.
        seq: Its index among the events of its run, from 0. It is -1 until the event is appended.
    """

    at: float = field(default_factory=_generate_timestamp)
    seq: int = -1


class Launch(Struct, frozen=True, omit_defaults=True):
    """How the command line built the agent, so that it can build it again from any directory.

    Attributes:
        agent: The agent's file or module and name, or the name of a ready-made agent.
        folder: The working directory.
        model: The values of `--model`.
        settings: The values of `--set`, without secrets.
        mcp: The paths of the files that list MCP servers.
        skills: The directories of `--skills`.
        temperature: The value of `--temperature`.
        reasoning_effort: The value of `--reasoning-effort`.
    """

    agent: str
    folder: str
    model: tuple[str, ...] = ()
    settings: dict[str, str] = {}
    mcp: tuple[str, ...] = ()
    temperature: float | None = None
    reasoning_effort: str | None = None
    skills: tuple[str, ...] = ()


class Endpoint(Struct, frozen=True):
    """Where the requests for a model go.

    Attributes:
        model: The model, as "host:name".
        url: The URL of the requests.
        headers: The headers, with the names of environment variables in place of keys.
    """

    model: str
    url: str
    headers: dict[str, str]


class CachePricing(Struct, frozen=True):
    """The terms of a model's prompt cache, which decide when old results are evicted.

    Attributes:
        read_ratio: The price of a token that is read from the cache, divided by that of one that is written to it.
        ttl_seconds: The time after a request at which its cache entry has expired, or None if it is assumed to last.
        matches_any_prefix: Whether the messages before a changed one are still read from the cache.
    """

    read_ratio: float
    ttl_seconds: int | None
    matches_any_prefix: bool


class Pin(Struct, frozen=True):
    """The instructions at the start of a result, such as a skill, which compaction keeps whole.

    Attributes:
        chars: Their length in characters.
        digests: A digest of each of them, by name. A later result with the same name supersedes this one.
    """

    chars: int
    digests: dict[str, str]


class ExceededLimit(Struct, frozen=True):
    """The figures of the limit that stopped a run, in the unit of that limit.

    Attributes:
        limit: The limit.
        used: What had been spent.
        required: What the next request would have needed.
    """

    limit: float
    used: float
    required: float = 0


# The run as a whole


class Started(_Event, frozen=True):
    """The first event of every run.

    Attributes:
        agent: The name of the agent.
        text: The prompt.
        media: The images and PDFs of the prompt.
        history: A saved conversation that comes before the prompt.
        system: The system prompt of that conversation.
        deps: The JSON value that tools receive as `context.deps`.
        parent: The id of the parent run, for a sub-agent.
        handoff: Whether this sub-agent has taken over the conversation with the user.
        launch: How the command line built the agent.
        metadata: The labels by which the run can be listed, searched and deleted. Sub-agents inherit them.
        is_unchecked: Whether it was submitted without the agent's code, so that `check_input` has yet to see `text`.
        tool_path: In the fork of a sub-agent's run, the names of the tools that lead to it from the root agent.
    """

    kind: ClassVar[Literal["started"]] = "started"
    agent: str
    text: str
    media: tuple[Media, ...] = ()
    history: tuple[Message, ...] = ()
    system: str = ""
    deps: Any = None
    parent: str | None = None
    handoff: bool = False
    launch: Launch | None = None
    metadata: dict[str, str] = {}  # noqa: RUF012 (msgspec copies an empty default)
    is_unchecked: bool = False
    tool_path: tuple[str, ...] = ()


class CheckedInput(Struct, frozen=True, omit_defaults=True):
    """The outcome of `check_input` for a prompt or a message that was stored unchecked.

    Attributes:
        seq: The `seq` of its `started` or `sent` event.
        text: What the model gets in its place, or None if it is accepted as it is.
        is_rejected: Whether it was rejected, in which case its media are withheld too.
    """

    seq: int
    text: str | None = None
    is_rejected: bool = False


class Resumed(_Event, frozen=True):
    """A process took an existing run, or the run was queued again.

    Attributes:
        limits: Replaces the agent's limits from here on.
        revive: Whether it undoes a cancel.
        launch: Replaces the earlier launch.
        limit_changes: Changes to single limits, by a caller that does not know the others.
        checked_inputs: One entry for each unchecked prompt or message since the last such event.
        changed_calls: The positions of the calls whose waiting sub-agent can proceed. The other waiting sub-agents
            are not resumed. None resumes them all.
        deps: Replaces the `deps` of a sub-agent, after those of its parent have changed.
    """

    kind: ClassVar[Literal["resumed"]] = "resumed"
    limits: Limits | None = None
    revive: bool = False
    launch: Launch | None = None
    limit_changes: dict[str, float | None] = {}  # noqa: RUF012 (msgspec copies an empty default)
    checked_inputs: tuple[CheckedInput, ...] = ()
    changed_calls: tuple[int, ...] | None = None
    deps: Any = None


class Configured(_Event, frozen=True):
    """The models, the system prompt or the tools are new or have changed.

    Attributes:
        endpoints: The models, in the order of fallback.
        system: The digest of the blob that holds the system prompt.
        tools: The digest of the blob that holds the tool declarations.
        result_chars: The length above which a result is truncated for the model.
        cache_pricing: The terms of each model's prompt cache, by "host:name". Without them, the run evicts results
            only when the prompt exceeds its budget, strictly oldest first.
    """

    kind: ClassVar[Literal["configured"]] = "configured"
    endpoints: tuple[Endpoint, ...]
    system: str
    tools: str
    result_chars: int
    cache_pricing: dict[str, CachePricing] = {}  # noqa: RUF012 (msgspec copies an empty default)


class Prepared(_Event, frozen=True):
    """A list of MCP tools, or the outcome of the `system`, `enabled` and `prepare_step` functions, has changed.

    Attributes:
        system: The new system prompt, or None if it is unchanged.
        has_own_system: Whether the run's system prompt comes from a function.
        tools: The names of the tools that the model may call, or None for all of them.
        model: The model, as "host:name", or None for the agent's own.
        tool_choice: "auto", "none", "required" or the name of a tool, or None for the default.
        tool_lists: For each MCP connection, the digest of the blob that holds its servers' lists of tools.
        hidden_stubs: The tools of code mode that `enabled` has rejected, each as "run_code.name".
        forced_tools: The tools that `tool_choice` has named while they were deferred. They stay declared.
    """

    kind: ClassVar[Literal["prepared"]] = "prepared"
    system: str | None = None
    has_own_system: bool = False
    tools: tuple[str, ...] | None = None
    model: str | None = None
    tool_choice: str | None = None
    tool_lists: tuple[str, ...] = ()
    hidden_stubs: tuple[str, ...] = ()
    forced_tools: tuple[str, ...] = ()


class Returned(_Event, frozen=True):
    """A workflow or a script has returned.

    Attributes:
        text: Its output. That of a workflow is JSON.
    """

    kind: ClassVar[Literal["returned"]] = "returned"
    text: str


class Forked(_Event, frozen=True):
    """The events before this one are copies from another run.

    Attributes:
        source: The id of that run.
        step: The last step that was copied.
        has_new_prompt: Whether the text of the prompt was replaced, and not copied.
    """

    kind: ClassVar[Literal["forked"]] = "forked"
    source: str
    step: int
    has_new_prompt: bool = False


class Ended(_Event, frozen=True):
    """The run has ended or waits, and no process holds it.

    Attributes:
        status: The status of the run.
        reason: The cause, for a person.
        reason_code: The cause, for a program.
        exceeded_limit: The figures, if a limit stopped the run.
    """

    kind: ClassVar[Literal["ended"]] = "ended"
    status: Status
    reason: str = ""
    reason_code: ReasonCode | None = None
    exceeded_limit: ExceededLimit | None = None

    def with_current_time(self) -> Ended:
        """Return a copy whose `at` is now."""
        return Ended(self.status, self.reason, self.reason_code, self.exceeded_limit)


# Messages to the model


class Sent(_Event, frozen=True):
    """A message from `send`.

    Attributes:
        text: The text of the message.
        media: Its images and PDFs.
        key: An idempotency key, so that a forwarded or retried message arrives once.
        deps: Replaces the run's `deps` from here on, unless it is None.
        interrupts: Whether it interrupted a reply, whose partial text then joins the conversation.
        is_unchecked: Whether it was submitted without the agent's code, so that `check_input` has yet to see `text`.
    """

    kind: ClassVar[Literal["sent"]] = "sent"
    text: str
    media: tuple[Media, ...] = ()
    key: str = ""
    deps: Any = None
    interrupts: bool = False
    is_unchecked: bool = False


class Nudged(_Event, frozen=True):
    """Feedback to the model from loopbook or from `check_answer`.

    Attributes:
        text: What the model was told.
        cause: The loop guard, a rejected answer, or a request for a best-effort answer.
        code: From the `Feedback` that `check_answer` returned.
        required_tool: From the same `Feedback`.
    """

    kind: ClassVar[Literal["nudged"]] = "nudged"
    text: str
    cause: Literal["repeats", "check", "wrap_up"]
    code: str = ""
    required_tool: str = ""


# The model


class Requested(_Event, frozen=True):
    """A request is about to be sent to a model.

    Attributes:
        model: The model, as "host:name".
        messages: The number of messages in the prompt.
        sha256: The hash of the request's body.
        summary: Whether it asks for a summary, in place of the next step.
        estimated_tokens: The size of the prompt. It is charged if the process dies before an outcome is stored.
        estimated_cost: What the cost limit is charged in that case. It is 0 without a cost limit.
        dropped_features: The optional parts of the request that were omitted, because the provider refuses them.
        is_streamed: Whether it asks for a streamed response.
    """

    kind: ClassVar[Literal["requested"]] = "requested"
    model: str
    messages: int
    sha256: str
    summary: bool = False
    estimated_tokens: int = 0
    estimated_cost: float = 0.0
    dropped_features: tuple[str, ...] = ()
    is_streamed: bool = False


class RequestFailed(_Event, frozen=True):
    """A request failed or was interrupted. Any text that it streamed is void.

    Attributes:
        error: The error message.
        cause: The class of the failure.
        retry_in: The seconds until the next attempt, or None if there is none.
        window: After an overflow, the most tokens that are believed to fit.
        usage: The tokens that were billed.
        cost: US dollars, or None if the price is unknown.
        usage_is_estimated: Whether the response ended before the server reported its usage.
        interrupted: Whether a cancel, a time limit or a shutdown aborted it, in which case the run does not fail.
        window_source: Whether `window` comes from the error's text, a truncated prompt's count or the prompt's size.
        omitted_media: The indexes of all messages that are now sent without their media.
        partial_text: The text that an interrupted request had streamed.
        dropped_features: Optional parts of the request that the provider refused, and that later requests omit.
    """

    kind: ClassVar[Literal["request_failed"]] = "request_failed"
    error: str
    cause: FailureCause
    retry_in: float | None = None
    window: int | None = None
    usage: Usage = Usage()
    cost: float | None = 0.0
    usage_is_estimated: bool = False
    interrupted: bool = False
    window_source: WindowSource | None = None
    omitted_media: tuple[int, ...] | None = None
    partial_text: str = ""
    dropped_features: tuple[str, ...] = ()


class Replied(_Event, frozen=True):
    """A model replied.

    Attributes:
        text: The text of the reply.
        reasoning: Its readable reasoning.
        calls: Its tool calls.
        stop: Why the model stopped.
        detail: The provider's own words for a `stop` other than "done".
        usage: The tokens that were billed.
        cost: US dollars, or None if the price is unknown.
        protocol: The protocol that understands `native`.
        native: Signatures and blocks that must be sent back as they came.
        continuation: A token for the rest of the reply. The reply that completes this one repeats its content.
        estimated_tokens: What the token limit is charged when the server reports no usage.
        estimated_cost: What the cost limit is charged when `cost` is None.
        citations: The sources that the provider's web search gave.
        searches: The queries of the provider's web search.
        billed_search_count: How many searches the provider charges for.
        response_id: The provider's id of the response.
        response_model: The model that the provider says it used.
    """

    kind: ClassVar[Literal["replied"]] = "replied"
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    stop: StopReason = "done"
    detail: str = ""
    usage: Usage = Usage()
    cost: float | None = None
    protocol: str = ""
    native: Raw = NULL
    continuation: str = ""
    estimated_tokens: int = 0
    estimated_cost: float = 0.0
    citations: tuple[Citation, ...] = ()
    response_id: str = ""
    response_model: str = ""
    searches: tuple[str, ...] = ()
    billed_search_count: int = 0


class Compacted(_Event, frozen=True):
    """From here on the model sees `view`, followed by each later message.

    Attributes:
        method: How the prompt was reduced.
        view: Each entry is the index of a message in the transcript, that index with the number of characters to
            show (0 leaves a stub), or a new message such as a summary.
        tokens_before: The estimated size of the prompt before.
        tokens_after: The estimated size of the prompt after.
    """

    kind: ClassVar[Literal["compacted"]] = "compacted"
    method: Literal["evict", "summary", "policy"]
    view: tuple[int | tuple[int, int] | Message, ...]
    tokens_before: int
    tokens_after: int


# Tool calls


class _CallEvent(_Event, frozen=True):
    """The fields of every event about a tool call. Providers repeat and omit call ids, so those are not used.

    Attributes:
        step: The step of the reply that made the call, from 1.
        position: The position of the call in that reply, from 1.
        tool: The name of the tool.
    """

    step: int
    position: int
    tool: str


class CallOpened(_CallEvent, frozen=True):
    """A workflow or a script has made a call. Its `step` is 1, and its `position` counts the calls of the run.

    Attributes:
        name: The name of the call, by which a replay finds it.
        arguments: The arguments, as a JSON object.
        survives_cancel: Whether the call, once deferred, still waits for its result after the run is cancelled.
    """

    kind: ClassVar[Literal["call_opened"]] = "call_opened"
    name: str
    arguments: str
    survives_cancel: bool = False


class CallCleared(_CallEvent, frozen=True):
    """The `before_call` hook and the approval rule have allowed the call.

    Attributes:
        arguments: The JSON arguments, if a repair or the hook changed them.
        repaired_arguments: The model's arguments after a repair, which replace them in the conversation.
    """

    kind: ClassVar[Literal["call_cleared"]] = "call_cleared"
    arguments: str | None = None
    repaired_arguments: str | None = None


class CallStarted(_CallEvent, frozen=True):
    """The tool is about to run. Without a later `call_finished`, it was interrupted.

    Attributes:
        effect: The effect that the tool declared.
        child: The id of the sub-agent's run, if the tool is an agent.
        is_polling: Whether the tool has a `poll_interval`, which exempts the call from the loop guard.
    """

    kind: ClassVar[Literal["call_started"]] = "call_started"
    effect: Effect
    child: str | None = None
    is_polling: bool = False


class CallPaused(_CallEvent, frozen=True):
    """The call cannot proceed until the run is resumed.

    Attributes:
        status: The status of the run if no other call can proceed.
        reason: The cause, for a person.
        reason_code: The cause, for a program.
        exceeded_limit: The figures, if a limit stopped a sub-agent.
    """

    kind: ClassVar[Literal["call_paused"]] = "call_paused"
    status: Status
    reason: str
    reason_code: ReasonCode | None = None
    exceeded_limit: ExceededLimit | None = None


class CallFinished(_CallEvent, frozen=True):
    """The call has its result.

    Attributes:
        text: The result, or the error message for the model.
        media: The images and PDFs of the result.
        is_error: Whether the call failed or was refused.
        traceback: The traceback of an exception. The model does not see it.
        final: Whether the result is the run's answer, unless it is an error.
        edited: Whether the `after_call` hook changed the result.
        may_have_effect: Whether the error leaves open that the write had its effect.
        denied_tool: For a call of a sub-agent, the first tool that a person denied in it or its own sub-agents.
        error_type: In the run of a program, the class of the exception, as "module:name".
        pin: The instructions with which `text` starts, if any.
        result_format: In the run of a script, whether the function's result was a string or was converted to JSON.
    """

    kind: ClassVar[Literal["call_finished"]] = "call_finished"
    text: str
    media: tuple[Media, ...] = ()
    is_error: bool = False
    traceback: str = ""
    final: bool = False
    edited: bool = False
    may_have_effect: bool = False
    denied_tool: str = ""
    error_type: str = ""
    pin: Pin | None = None
    result_format: ResultFormat = ""


class Asked(_CallEvent, frozen=True):
    """A call waits for a person.

    Attributes:
        id: The id of the pending item.
        about: The kind of decision that is needed.
        detail: Why the call is in doubt, the preview of what an approval would do, or a started tool's question.
        arguments: The JSON arguments, if a repair or the `before_call` hook changed them.
        expires_at: When the wait ends without a decision, in seconds since 1970.
        timeout_result: The result of a deferred call in that case. None gives an error result.
        repaired_arguments: The model's arguments after a repair, which replace them in the conversation.
        answer_schema: For the question of a started tool, the JSON Schema of its form.
        continuation: For such a question, what the tool needs to continue after the decision.
        is_edited: Whether an approver has already changed the call's arguments.
    """

    kind: ClassVar[Literal["asked"]] = "asked"
    id: str
    about: PendingKind
    detail: str = ""
    arguments: str | None = None
    expires_at: float | None = None
    timeout_result: str | None = None
    repaired_arguments: str | None = None
    answer_schema: dict[str, Any] | None = None
    continuation: str | None = None
    is_edited: bool = False


class Notified(_CallEvent, frozen=True):
    """The agent's `on_pending` function has received a pending item.

    Attributes:
        id: The id of the pending item.
    """

    kind: ClassVar[Literal["notified"]] = "notified"
    id: str


# Inbox events: any process posts them, and the owner of the run copies them into it


class Decided(_Event, frozen=True):
    """A person decided a pending item.

    Attributes:
        id: The id of the pending item.
        verdict: The decision.
        by: Who made it.
        text: The reason, the answer or the result.
        arguments: The JSON arguments, if the approver edited them.
        media: The images and PDFs of a result.
    """

    kind: ClassVar[Literal["decided"]] = "decided"
    id: str
    verdict: Verdict
    by: str
    text: str = ""
    arguments: str | None = None
    media: tuple[Media, ...] = ()


class Completed(_Event, frozen=True):
    """`Journal.complete` gave a call its result. It may arrive before the tool has raised `Deferred`.

    Attributes:
        step: The step of the reply that made the call, from 1.
        position: The position of the call in that reply, from 1.
        by: Who completed it.
        text: The result, or the error message for the model.
        media: The images and PDFs of the result.
        is_error: Whether the deferred work failed.
        tool: The name of the tool.
    """

    kind: ClassVar[Literal["completed"]] = "completed"
    step: int
    position: int
    by: str
    text: str = ""
    media: tuple[Media, ...] = ()
    is_error: bool = False
    tool: str = ""


class Emitted(_Event, frozen=True):
    """`Journal.emit` sent a workflow an event, for which it may or may not be waiting yet.

    Attributes:
        name: The name of the event.
        payload: Its payload, as JSON.
        by: Who sent it.
    """

    kind: ClassVar[Literal["emitted"]] = "emitted"
    name: str
    payload: str
    by: str


class Steered(_Event, frozen=True):
    """A message from `steer`.

    Attributes:
        text: The text of the message.
        by: Who sent it.
    """

    kind: ClassVar[Literal["steered"]] = "steered"
    text: str
    by: str


class Cancelled(_Event, frozen=True):
    """The run was cancelled.

    Attributes:
        by: Who cancelled it.
    """

    kind: ClassVar[Literal["cancelled"]] = "cancelled"
    by: str


InboxEvent = Decided | Completed | Emitted | Steered | Cancelled
CallEvent = CallOpened | CallCleared | CallStarted | CallPaused | CallFinished | Asked | Notified
ModelEvent = Requested | RequestFailed | Replied | Compacted
Event = (
    Started
    | Resumed
    | Configured
    | Prepared
    | Returned
    | Forked
    | Ended
    | Sent
    | Nudged
    | ModelEvent
    | CallEvent
    | InboxEvent
)


# Deltas are shown live and never stored


class TextDelta(JsonConvertible, frozen=True, gc=False):
    """A part of a reply's text, as it arrives. It is not stored.

    Attributes:
        text: The new text.
    """

    kind: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


class ReasoningDelta(JsonConvertible, frozen=True, gc=False):
    """A part of a reply's reasoning, as it arrives. It is not stored.

    Attributes:
        text: The new text.
    """

    kind: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str


class ToolCallDelta(JsonConvertible, frozen=True, gc=False):
    """A part of the arguments of a tool call, as it arrives. It is not stored.

    Attributes:
        position: The position of the call in the reply, from 1.
        tool: The name of the tool.
        text: The new part of the JSON arguments.
    """

    kind: ClassVar[Literal["tool_call_delta"]] = "tool_call_delta"
    position: int
    tool: str
    text: str


class PartialOutput(JsonConvertible, frozen=True):
    """The typed answer as far as it has arrived. It is not stored.

    Attributes:
        value: The answer so far.
    """

    kind: ClassVar[Literal["partial_output"]] = "partial_output"
    value: Any


class ToolProgress(JsonConvertible, frozen=True, gc=False):
    """A status from `ToolContext.report_progress`. It is not stored.

    Attributes:
        step: The step of the reply that made the call, from 1.
        position: The position of the call in that reply, from 1.
        tool: The name of the tool.
        text: The status.
    """

    kind: ClassVar[Literal["tool_progress"]] = "tool_progress"
    step: int
    position: int
    tool: str
    text: str


Delta = TextDelta | ReasoningDelta | ToolCallDelta | PartialOutput | ToolProgress
