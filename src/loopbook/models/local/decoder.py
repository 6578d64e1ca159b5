"""Corrects the two faults in the embedded model's calls that its grammar cannot exclude."""

import re
from collections.abc import Collection, Sequence

from ...core.messages import Call
from ..protocols.chat_decoder import ChatDecoder
from ..protocols.text_calls import TextCallFilter
from .grammar import MAX_CALLS_PER_REPLY

CALL_NAME_PATTERN = re.compile(r'\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"arguments"\s*:')


class LocalCallFilter(TextCallFilter):
    def finish(self, parsed_calls: Sequence[Call]) -> tuple[list[Call], str]:
        """If the model repeated calls until the grammar ended the reply, keep one of each. Fewer may be intended."""
        calls, text = super().finish(parsed_calls)
        if len(calls) < MAX_CALLS_PER_REPLY:
            return calls, text
        return list({(call.tool, call.arguments): call for call in calls}.values()), text

    def _list_tool_names(self, text: str) -> Collection[str]:
        """Include undeclared names, so that such a call gets an error and does not become the run's answer."""
        return {*super()._list_tool_names(text), *CALL_NAME_PATTERN.findall(text)}


class LocalChatDecoder(ChatDecoder):
    call_filter_class = LocalCallFilter
