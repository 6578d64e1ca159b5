"""Selects the images and PDFs to omit after a server rejects a request."""

from ..core.tokens import BYTES_PER_TOKEN
from ..core.window import ContextWindow, get_message_index
from .failures import Failure


def plan_media_recovery(window: ContextWindow, failure: Failure, initially_omitted: frozenset[int]) -> None:
    """If media may have caused `failure`, set its `cause` and `omitted_media` so that the next attempt omits more.

    If no media remain to omit, `failure` becomes fatal and restores `initially_omitted`.
    """
    if not _may_be_due_to_media(window, failure):
        return
    omitted = window.state.context.omitted_media
    if indexes := _select_media_to_omit(window, failure):
        failure.cause = "media"
        failure.omitted_media = tuple(sorted(omitted | indexes))
    else:
        failure.cause = "fatal"
        if omitted != initially_omitted:
            failure.omitted_media = tuple(sorted(initially_omitted))


def _may_be_due_to_media(window: ContextWindow, failure: Failure) -> bool:
    if failure.exceeds_byte_limit:
        return _is_mostly_media(window)
    return failure.cause == "media" or failure.is_invalid_request


def _is_mostly_media(window: ContextWindow) -> bool:
    """Whether media, encoded as base64, are larger than the text of the request."""
    media_bytes = sum(len(media.data) for message in window.messages for media in message.media)
    text_bytes = window.prefix.estimated_tokens * BYTES_PER_TOKEN
    for message in window.messages:
        text_bytes += len(message.text) + sum(len(call.arguments) for call in message.calls)
    return media_bytes * 4 / 3 > text_bytes


def _select_media_to_omit(window: ContextWindow, failure: Failure) -> set[int]:
    """Return the indexes of the messages whose media the next attempt omits. Empty if there is no candidate.

    The current prompt is never a candidate until the model has replied to it.
    """
    messages = window.state.conversation.messages
    last_reply_index = next(
        (index for index in reversed(range(len(messages))) if messages[index].role == "assistant"), -1
    )
    entries = zip(window.entries, window.messages, strict=True)
    candidates = {
        index for entry, message in entries if message.media and (index := get_message_index(entry)) is not None
    }
    if window.state.conversation.prompt_index > last_reply_index:
        candidates.discard(window.state.conversation.prompt_index)
    accepted = {index for index in candidates if index < last_reply_index}
    if failure.is_invalid_request:  # the cause is unknown, so only media that were never accepted are suspect
        return candidates - accepted
    if failure.exceeds_byte_limit:
        return accepted or candidates
    accepted_user_media = {index for index in accepted if messages[index].role == "user"}
    return (candidates - accepted_user_media) or candidates
