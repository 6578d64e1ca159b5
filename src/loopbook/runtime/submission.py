"""Submitting a run or a message for a worker. The input is checked first, so that a rejected one is never stored."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from msgspec.structs import replace as replace_event

from .._internal.threads import run_in_thread
from ..core.events import Started
from ..core.metadata import validate_metadata
from ..errors import UsageError
from ..journal import Journal
from ..journal.messages import IfBusy, MessageQueue, MessageSubmission, compute_digest, load_run
from ..journal.run import Run
from ..tools.context import RunContext, build_run_context, copy_deps
from .callbacks import run_check_input
from .config import AgentConfig
from .request import RunRequest
from .resources import ResourceScope
from .service import LimitOverrides, RunService

MAX_IDEMPOTENCY_KEY_CHARS = 500


async def submit_run(
    config: AgentConfig, journal: Journal, request: RunRequest, limits: LimitOverrides = None
) -> Run[Any]:
    """Queue the run that `request` starts, and return it."""
    started = request.started
    assert started
    checked_request = replace(request, started=await check_prompt(config, request.id, started), is_input_checked=True)
    run = await run_in_thread(lambda: RunService(journal).submit(checked_request, limits))
    return _add_output_parser(run, config)


async def check_prompt(config: AgentConfig, run_id: str, started: Started) -> Started:
    """Return `started` with the text to store. Raises `InputRejected` if the agent's `check_input` does."""
    context: RunContext[Any] = RunContext(run_id, copy_deps(started.deps), metadata=started.metadata)
    return replace_event(started, text=await _check_input(config, started.text, context))


async def submit_message(
    agent: AgentConfig | str,
    journal: Journal,
    request: RunRequest,
    idempotency_key: str | None,
    if_busy: IfBusy,
    metadata: Mapping[str, str] | None,
) -> Run[Any]:
    """Queue the message that `request` sends, and return the run. `agent` may be just a name."""
    assert request.sent
    config = None if isinstance(agent, str) else agent
    agent_name = agent if isinstance(agent, str) else agent.name
    if config and config.program:
        request.check_needs_no_model()
    if if_busy not in get_args(IfBusy.__value__):
        raise UsageError(f"if_busy must be 'queue', 'interrupt' or 'reject', not {if_busy!r:.60}.")
    key = os.urandom(16).hex() if idempotency_key is None else _validate_idempotency_key(idempotency_key)
    sent = replace_event(request.sent, key=key, interrupts=if_busy == "interrupt", is_unchecked=config is None)
    submission = MessageSubmission(
        request.id, agent_name, sent, validate_metadata(metadata), if_busy == "reject", compute_digest(sent)
    )
    messages = MessageQueue(journal.store)
    if config and config.check_input:
        run, is_duplicate = await messages.preview(submission)
        if run and is_duplicate:  # submitting would store unchecked text if the run were deleted meanwhile
            await journal.db.sync()
            return _add_output_parser(run, config)
        text = await _check_input(config, sent.text, _build_message_context(submission, run))
        submission = replace(submission, sent=replace_event(sent, text=text))
    await messages.submit(submission)
    return _add_output_parser(await run_in_thread(lambda: load_run(journal.db, request.id)), config)


def _validate_idempotency_key(key: object) -> str:
    if not (isinstance(key, str) and key.isprintable() and 1 <= len(key) <= MAX_IDEMPOTENCY_KEY_CHARS):
        raise UsageError(
            f"idempotency_key must be printable text of 1 to {MAX_IDEMPOTENCY_KEY_CHARS} characters, not {key!r:.60}."
        )
    return key


def _build_message_context(submission: MessageSubmission, run: Run[Any] | None) -> RunContext[Any]:
    deps = copy_deps(submission.sent.deps)
    if run is None:
        return RunContext(submission.run_id, deps, metadata=submission.metadata)
    context = build_run_context(run.view, None)
    return context if deps is None else replace(context, deps=deps)


async def _check_input(config: AgentConfig, text: str, context: RunContext[Any]) -> str:
    """Return the text to store. The agent's resources are open while `check_input` runs."""
    if config.check_input is None:
        return text
    resources = ResourceScope(config.resources, None)
    try:
        await resources.open(lambda: context)
        return await run_check_input(config.check_input, text, replace(context, resources=resources.value))
    finally:
        await resources.close(sys.exception())


def _add_output_parser(run: Run[Any], config: AgentConfig | None) -> Run[Any]:
    run._parse = config.parse_output if config else None
    return run
