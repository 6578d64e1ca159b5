"""Checks that an answer cites only URLs that the run has received."""

import re
from urllib.parse import unquote

from ...core.events import Nudged
from ...core.messages import Message
from ...tools.context import ToolContext
from ...tools.hooks import Feedback
from .search import reports_missing_names

UNKNOWN_SOURCE_CODE = "unknown_source"
UNKNOWN_SOURCE_TEXT = "Answer again, citing only addresses that a search or a page gave. These came from neither: "
MISSING_SOURCE_FEEDBACK = Feedback(
    "Give that answer again, and end it with the addresses of the pages that it rests on.", code="missing_source"
)

_URL = re.compile(r"https?://[^\s<>\"`\[\]|，。、；）]+", re.IGNORECASE)  # noqa: RUF001 (Chinese punctuation)


def check_sources(answer: str, context: ToolContext) -> Feedback | None:
    """Reject an `answer` that cites an unknown URL. Reject one that cites nothing, but only once."""
    inputs, last_feedback_code = _read_inputs(context)
    is_retry = last_feedback_code in (UNKNOWN_SOURCE_CODE, MISSING_SOURCE_FEEDBACK.code)
    if not is_retry:
        # An answer may report that a URL failed, so a URL from an error is rejected only once.
        inputs = [message for message in inputs if not message.is_error]

    known_urls = _extract_urls("\n".join(message.text for message in inputs))
    cited_urls = _extract_urls(answer)
    unknown_urls = [url for key, url in cited_urls.items() if key not in known_urls]
    if unknown_urls:
        return Feedback(UNKNOWN_SOURCE_TEXT + ", ".join(unknown_urls[:3]), code=UNKNOWN_SOURCE_CODE)
    if not cited_urls and not is_retry and any(map(_is_citable_result, inputs)):
        return MISSING_SOURCE_FEEDBACK
    return None


def _read_inputs(context: ToolContext) -> tuple[list[Message], str]:
    """Return the messages that can introduce a URL, and the code of the feedback that the answer follows, if any."""
    run = context.run
    assert run is not None
    inputs = []
    last_feedback_code = ""
    for index, message in enumerate(run.messages):
        if message.role == "assistant":
            continue
        event = run.get_source_event(index)
        if isinstance(event, Nudged) and event.cause == "check":  # it quotes the rejected URLs
            last_feedback_code = event.code
        else:
            last_feedback_code = ""
            inputs.append(message)
    return inputs, last_feedback_code


def _is_citable_result(message: Message) -> bool:
    """Results that lack a name from the query may support no answer, so they need no citation."""
    return message.role == "tool" and bool(_URL.search(message.text)) and not reports_missing_names(message.text)


def _extract_urls(text: str) -> dict[str, str]:
    """Return the URLs in `text`, without trailing punctuation, by their normalized form."""
    urls = [match.rstrip(".,;:!?)*_'/") for match in _URL.findall(text)]
    return {_normalize_url(url): url for url in urls}


def _normalize_url(url: str) -> str:
    """Remove the differences in scheme, fragment, case and percent-encoding."""
    without_scheme = url.partition("://")[2]
    without_fragment = without_scheme.partition("#")[0]
    return unquote(without_fragment).rstrip("/)").lower()
