"""Writes the morning's on-call digest, and posts it once."""

import re
from functools import partial
from pathlib import Path

from ..agent import Agent, JournalLocation, Models
from ..core.events import Nudged
from ..core.limits import Limits
from ..core.view import RunView
from ..errors import UsageError
from ..toolkits.oncall import oncall_tools
from ..toolkits.oncall.digest import is_delivery_error
from ..tools.context import ToolContext, is_embedded_model
from ..tools.hooks import Feedback
from .samples_oncall import start_sample_server

SYSTEM_PROMPT = """\
You are the on-call assistant. You know nothing about the services until the tools tell you. Begin with two calls in \
one reply: list_incidents, and check_service for "all". If you were asked a question, then answer it, and \
post nothing. If you were asked for a digest, call post_digest with a line on each service that is not up and on each \
open incident, with its id. Then repeat the digest, and say if it was not posted. Skip any tool that you do not have."""

NOTHING_CHECKED = Feedback(
    'You have checked nothing yet. Call check_service with the name "all" now.', code="nothing_checked"
)
NOTHING_POSTED = Feedback(
    "Nothing is posted yet. If I asked for a digest, call post_digest now. If not, give your answer again.",
    code="nothing_posted",
)
DELIVERY_FAILED = Feedback(
    "The webhook refused the digest, or could not be reached. Call post_digest again.", code="delivery_failed"
)
CALL_INSTRUCTIONS = {
    "check_service": 'Call check_service now. Give the name "all".',
    "list_incidents": "Call list_incidents now.",
    "post_digest": "Call post_digest now. Name each service that is not up, and each open incident with its details.",
}
CALL_REQUIRED = {
    name: Feedback(text, code=f"{name}_required", required_tool=name) for name, text in CALL_INSTRUCTIONS.items()
}

# These classify the user's prompt, so that a reminder does not make the embedded model post what nobody asked for.
_POST_COMMAND = re.compile(r"(?i)\W*(please )?(write|post|send)\b.{0,60}\bdigest\b")
_QUALIFIER = re.compile(r"(?i)\?|n['\u2019]t|dont|\b(no|not|never|without|draft|preview|if|unless|only|me|but)\b")
_QUESTION = re.compile(r"(?i)\?|\btell me\b")
_MENTIONS_POSTING = re.compile(r"(?i)digest|post\b|send|channel")


def build(
    *, model: Models = None, journal: JournalLocation = None, config: Path | str | None = None, sample: bool = False
) -> Agent[str]:
    """Build the on-call agent. Pass either `config` or `sample`.

    Args:
        model: The model or models, as for `Agent`.
        journal: The journal, as for `Agent`.
        config: The path of the TOML file that lists the services, the incident list and the webhook.
        sample: Whether to use sample services on a local server.

    Returns:
        An agent named `oncall`.

    Raises:
        UsageError: If both or neither of `config` and `sample` are given, or the file is unreadable or invalid.
    """
    if sample == bool(config):
        raise UsageError("oncall needs either --set config=FILE.toml or --set sample=true.")
    tools = oncall_tools(config or start_sample_server())
    return Agent(
        model,
        name="oncall",
        system=SYSTEM_PROMPT,
        tools=tools,
        limits=Limits(steps=20),
        journal=journal,
        check_answer=partial(_check_answer, tool_names=[tool.__name__ for tool in tools]),
    )


def _check_answer(answer: str, context: ToolContext, tool_names: list[str]) -> Feedback | None:
    """Reject a digest that was invented or not posted, which nobody would notice in an unattended run."""
    run = context.run
    assert run is not None
    called_tools = {message.tool for message in run.messages}
    if not called_tools & {"check_service", "list_incidents"}:
        return NOTHING_CHECKED
    if "post_digest" not in tool_names:
        return None
    post_results = [message for message in run.messages if message.tool == "post_digest"]
    if not post_results:
        if not is_embedded_model(context):
            return None
        next_tool = next(name for name in tool_names if name not in called_tools)
        return _choose_reminder(run, next_tool)
    if all(result.is_error for result in post_results) and is_delivery_error(post_results[-1]):
        return DELIVERY_FAILED  # if it fails again, the run stops unfinished, and the next scheduled start retries
    return None


def _choose_reminder(run: RunView, next_tool: str) -> Feedback | None:
    """Return the feedback for a run that has not tried to post. Each reminder is sent once."""
    first_index, *later_indexes = [index for index, message in enumerate(run.messages) if message.role == "user"]
    prompt = run.messages[first_index].text
    if _QUESTION.search(prompt) and not _MENTIONS_POSTING.search(prompt):
        return None

    later_codes = {_get_feedback_code(run, index) for index in later_indexes}
    # A call is required only if the prompt is an unqualified command, and the user has sent nothing since.
    is_command = _POST_COMMAND.match(prompt) and not _QUALIFIER.search(prompt)
    call_reminder_codes = {feedback.code for feedback in (NOTHING_CHECKED, *CALL_REQUIRED.values())}
    reminder = CALL_REQUIRED[next_tool] if is_command and later_codes <= call_reminder_codes else NOTHING_POSTED
    return None if reminder.code in later_codes else reminder


def _get_feedback_code(run: RunView, message_index: int) -> str:
    """Return the code of the feedback at `message_index`, or an empty string for any other message."""
    event = run.get_source_event(message_index)
    return event.code if isinstance(event, Nudged) else ""
