"""Passes the prompt and the messages of a run through the agent's `check_input` function."""

from dataclasses import replace
from typing import Any

from msgspec import Struct
from msgspec.structs import replace as replace_event

from ..core.events import CheckedInput, Ended, Sent, Started
from ..core.state import RunState
from ..core.view import RunView
from ..errors import InputRejected
from ..tools.context import RunContext, build_run_context, copy_deps
from .callbacks import CheckInput, run_check_input
from .request import RunRequest
from .resources import ResourceScope

REJECTED_INPUT_TEXT = "[This message was rejected and is withheld.]"


class InputChecker(Struct, frozen=True):
    check_input: CheckInput | None
    resources: ResourceScope

    async def check_prompt(self, request: RunRequest) -> RunRequest:
        """Return `request` with its prompt as it is to be stored."""
        started = request.started
        if not (self.check_input and started):
            return request
        context: RunContext[Any] = RunContext(request.id, copy_deps(started.deps), metadata=started.metadata)
        return replace(request, started=replace_event(started, text=await self._check_text(started.text, context)))

    async def check_message(self, request: RunRequest, state: RunState) -> RunRequest:
        """Return `request` with the message of its `send` as it is to be stored."""
        sent = request.sent
        if not (self.check_input and sent) or request.is_input_checked or sent.key in state.conversation.delivered_keys:
            return request
        text = await self._check_text(sent.text, self._build_context(state, sent))
        return replace(request, sent=replace_event(sent, text=text))

    async def check_stored_inputs(
        self, request: RunRequest, state: RunState
    ) -> tuple[tuple[CheckedInput, ...], Ended | None]:
        """Check what was submitted without the agent's code. Also return an ending if the latest input is rejected."""
        checked_inputs = []
        ending = None
        for seq in state.lifecycle.unchecked_seqs:
            event = state.events[seq]
            assert isinstance(event, Started | Sent)
            try:
                text = await self._check_text(event.text, self._build_context(state, event))
            except InputRejected as error:
                checked_inputs.append(CheckedInput(seq, REJECTED_INPUT_TEXT, is_rejected=True))
                if not (request.sent or any(isinstance(later, Sent) for later in state.events[seq + 1 :])):
                    ending = Ended("failed", f"check_input rejected the message. {error}".strip(), "input_rejected")
            else:
                checked_inputs.append(CheckedInput(seq, None if text == event.text else text))
        return tuple(checked_inputs), ending

    def _build_context(self, state: RunState, event: Started | Sent) -> RunContext[Any]:
        context = build_run_context(RunView(state), self.resources.value)
        return context if event.deps is None else replace(context, deps=copy_deps(event.deps))

    async def _check_text(self, text: str, context: RunContext[Any]) -> str:
        if self.check_input is None:
            return text
        await self.resources.open(lambda: context)
        return await run_check_input(self.check_input, text, replace(context, resources=self.resources.value))
