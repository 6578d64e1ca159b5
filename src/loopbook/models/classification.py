"""Classifies a provider's error response by its status, codes, headers and message."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from .._internal.clock import get_clock
from .failures import ErrorBody, Failure, parse_error_body

# Hosts agree on neither statuses nor codes, so these patterns are matched against an error's message and codes.
OVERFLOW_PATTERN = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|prompt) length|(prompt|input) (is )?too long"
    r"|exceeds? (the )?(maximum number of tokens|context (window|limit)|available context)|too_many_prompt_tokens"
    r"|(longer|greater) than the (maximum model|(model's )?context) length|reduce the length of the messages"
    r"|exceeded model token limit|context length (is|of) only"
    r"|context.?(window|length|size|limit).?(is |was |has been )?exceed",
    re.IGNORECASE,
)
REASONING_PATTERN = re.compile(
    r"bound to a different conversation|invalid_encrypted_content|thought.?signature|invalid `?signature`? in"
    r"|thinking`? blocks .*cannot be modified|required (following|'reasoning') item|decrypt the .*encrypted_content",
    re.IGNORECASE,
)
MEDIA_PATTERN = re.compile(r"image|\bpdf\b|\bdocument\b|media.?type|\bvision\b|modal|file_data", re.IGNORECASE)
NO_CREDIT_PATTERN = re.compile(
    r"spend_limit_|insufficient_quota|credit.balance|usage_limit_exceeded|billing_error|all available credits"
    r"|exceeded_current_quota|[Ii]nsufficient balance"
)
INVALID_KEY_PATTERN = re.compile(r"API key not valid|Incorrect API key|authentication_error")
RATE_LIMIT_CODE_PATTERN = re.compile(r"rate.?limit|too.?many.?requests|throttl", re.IGNORECASE)
TOKEN_RATE_PATTERN = re.compile(
    r"tokens per min.*?Limit:? (?P<limit>\d[\d,]*)(?:.*?Requested:? (?P<requested>\d[\d,]*))?", re.IGNORECASE
)
DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|millisecond|h|hour|m|min|minute|s|sec|second)s?(?![a-z])"
STATED_WAIT_PATTERN = re.compile(rf"(?:(?:try again|retry) (?:in|after)|wait(?: for)?) ((?:{DURATION_PART} ?)+)")
SECONDS_BY_UNIT = {"ms": 0.001, "millisecond": 0.001, "h": 3_600, "hour": 3_600, "m": 60, "min": 60, "minute": 60}
PERMANENT_CODE_PATTERN = re.compile(
    r"invalid_|_policy|permission_error|not_found|image_|request_too_large|content_filter"
)
# These patterns are matched against the entire body.
WINDOW_SIZE_PATTERN = re.compile(
    r'(?:"n_ctx": ?|maximum (?:context|prompt|model) length (?:is|of) |tokens > |tokens allowed \(?'
    r"|context window of |model token limit: )(\d{3,})"
)
DAILY_QUOTA_PATTERN = re.compile(r'"quotaId": ?"[^"]*PerDay')
TOKEN_QUOTA_PATTERN = re.compile(r'"quotaId": ?"[^"]*InputTokens[^"]*PerMinute.*?"quotaValue": ?"(\d+)"', re.DOTALL)
RETRY_DELAY_PATTERN = re.compile(r'"retryDelay": ?"(\d+(?:\.\d+)?)s"')
HINTS_BY_STATUS = {
    401: "Check the API key.",
    402: "The account's credit or quota is exhausted. Increase it, or use another model.",
    403: "Check that the API key has access to this model.",
    404: "Check the model's name and the base URL.",
    413: "The request exceeds a limit in bytes, which may be that of a proxy.",
    **dict.fromkeys((301, 302, 307, 308), "Redirects are not followed. Set the base URL to the redirect's target."),
}


def classify_embedded_error(body: bytes) -> Failure:
    """Classify an error inside a response whose status is 200."""
    return classify_error_response(200, {}, body)


def classify_error_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """Return the failure for an error response. The keys of `headers` are looked up in lowercase."""
    error = parse_error_body(body)
    normalized_status = _normalize_status(status, error)
    message = _format_error_message(status, normalized_status, error)
    failure = _classify_error(message, normalized_status, headers, error)
    failure.status = normalized_status
    failure.description = " ".join([error.message_and_codes, *error.parameters])
    return failure


def _classify_error(message: str, status: int, headers: Mapping[str, str], error: ErrorBody) -> Failure:
    description = error.message_and_codes
    if status != 429 and OVERFLOW_PATTERN.search(description):
        window_match = WINDOW_SIZE_PATTERN.search(error.text)
        return Failure(message, "overflow", window=int(window_match[1]) if window_match else None)
    if status == 413 or "request_too_large" in error.codes:
        return Failure(message, "overflow", exceeds_byte_limit=True)
    if status == 400 and REASONING_PATTERN.search(description):
        return Failure(message, "reasoning")
    is_media_error = status in (400, 404, 415, 422) and MEDIA_PATTERN.search(description)
    if is_media_error or "image input is not supported" in description:
        return Failure(message, "media")
    if _is_retryable(status, headers):
        failure = Failure(message, retry_after=_parse_retry_after(headers, error))
    else:
        failure = Failure(message, "fatal", is_invalid_request=status in (400, 415, 422))
    if status == 429:
        _add_token_rate_limit(failure, error)
    return failure


def _add_token_rate_limit(failure: Failure, error: ErrorBody) -> None:
    if rate_match := TOKEN_RATE_PATTERN.search(error.message):
        failure.tokens_per_minute = int(rate_match["limit"].replace(",", ""))
        if rate_match["requested"]:
            failure.check_token_rate_limit(int(rate_match["requested"].replace(",", "")))
            failure.tokens_per_minute = None  # the server's count overrules an estimate
    elif quota_match := TOKEN_QUOTA_PATTERN.search(error.text):
        failure.tokens_per_minute = int(quota_match[1])


def _normalize_status(status: int, error: ErrorBody) -> int:
    """Return the HTTP status that most hosts use for `error`."""
    description = error.message_and_codes
    if NO_CREDIT_PATTERN.search(description) or DAILY_QUOTA_PATTERN.search(error.text):
        return 402
    if status in (200, 400) and INVALID_KEY_PATTERN.search(description):
        return 401
    if "model_not_found" in error.codes:
        return 404
    is_rate_limit = RATE_LIMIT_CODE_PATTERN.search(" ".join(error.codes)) or TOKEN_RATE_PATTERN.search(error.message)
    if status in (200, 400, 413) and is_rate_limit:
        return 429
    if status != 200:
        return status
    for code in error.codes:
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
    if "overloaded_error" in error.codes:
        return 529
    if RATE_LIMIT_CODE_PATTERN.search(error.message):
        return 429
    return 400 if PERMANENT_CODE_PATTERN.search(" ".join(error.codes)) else 500


def _format_error_message(status: int, normalized_status: int, error: ErrorBody) -> str:
    label = "Error in the response" if status == 200 else f"HTTP {status}"
    sentence = error.message if error.message.endswith((".", "!", "?")) else f"{error.message}."
    return f"{label}: {sentence} {HINTS_BY_STATUS.get(normalized_status, '')}".strip()


def _is_retryable(status: int, headers: Mapping[str, str]) -> bool:
    if status == 402:
        return False
    should_retry = headers.get("x-should-retry")
    if should_retry in ("true", "false"):
        return should_retry == "true"
    return status in (408, 409, 429) or status >= 500


def _parse_retry_after(headers: Mapping[str, str], error: ErrorBody) -> float | None:
    """Return the delay in seconds that the server requests, if any."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1_000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - get_clock().time()
    if delay_match := RETRY_DELAY_PATTERN.search(error.text):
        return float(delay_match[1])
    if wait_match := STATED_WAIT_PATTERN.search(error.message.lower()):
        parts = re.findall(DURATION_PART, wait_match[1])
        return sum(float(number) * SECONDS_BY_UNIT.get(unit, 1) for number, unit in parts)
    return None
